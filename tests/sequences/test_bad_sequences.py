"""Bad sequences get an error that names the row and the step, and change nothing."""

import re

import numpy as np
import pytest

import jitnet as jn
from tests.sequences.small import net_of, regressor, tagger

NAN, ROW = np.nan, [1.0, 2.0, 3.0]
GOOD, TAGS = [[1, 2, 3], [0, 4, 5, 0]], [[0, 1, 2], [9, 0, 1, 9]]


def assert_refused(net, message, x, y, error=ValueError, **factors):
    trainer, before = jn.Trainer(net, jn.SGD(0.1)), (net.params.copy(), net.classes)
    with pytest.raises(error, match=re.escape(message)):
        trainer.fit(x, y, **factors)
    np.testing.assert_equal((net.params, net.classes), before)
    assert trainer.steps == 0


@pytest.mark.parametrize(
    ("make", "x", "message"),
    [
        (tagger, [[1, 2], []], "x: row 1 has no steps"),
        (tagger, [[], [1, 2]], "x: row 0 has no steps"),
        (regressor, [[], [ROW]], "x: row 0 has no steps"),
        (regressor, np.zeros((2, 0, 3)), "x: row 0 has 0 steps; the net takes at least one"),
        (tagger, np.array([[1, 2], [0, 0]]), "x: row 1 is all padding"),
        (tagger, [[1], [0, 2, 3, 0, 4]], "x: row 1, step 3, holds the padding id 0 between"),
        (tagger, [[1], [0, 2, 9]], "x: row 1, step 2, holds the id 9"),
        (tagger, np.array([[1, 1], [1.5, 2]]), "x: row 1, step 0, holds the id 1.5"),
        (regressor, [[ROW], [ROW, [0, NAN, 0]]], "x: row 1, step 1, holds NaN"),
        (regressor, [[ROW], [ROW, [1.0]]], "x: row 1 is ragged: step 1"),
        (regressor, [[ROW], [[1, 2]]], "x: row 1 has shape (1, 2), but row 0 has (1, 3)"),
        (regressor, [[[1, 2]], [[1, 2]] * 3], "x: row 0 has shape (1, 2), but the net takes"),
        (regressor, np.zeros((2, 3, 5)), "x has shape (2, 3, 5), but the net takes sequences"),
        (regressor, jn.Vol.from_array(np.ones((2, 4, 3))), "Vol.from_array(array[:, np.newaxis])"),
        (lambda: tagger(jn.Positions(3)), [[1], [1] * 4], "x: row 1 has 4 steps at Positions"),
        (lambda: tagger(jn.MaxPool1D(3)), [[1] * 3, [1, 1, 0]], "row 1 has 2 steps, which is too"),
        (
            lambda: net_of(jn.Input(3, steps=2), jn.Dense(2)),
            [[ROW] * 2, [ROW]],
            "x: row 1 has 1 steps; the net takes exactly 2",
        ),
    ],
)
def test_bad_inputs(make, x, message):
    assert_refused(net := make(), message, x, [[0], [0]])
    for use in net.predict, net.forward, net.activations, jn.Predictor(net).classify:
        with pytest.raises(ValueError, match=re.escape(message)):
            use(x)


@pytest.mark.parametrize(
    ("y", "factors", "message"),
    [
        ([[0, 1, 2], [0, 1, 2]], {}, "y: row 1 has 3 steps, but the net gives 4"),
        (np.zeros((2, 5)), {}, "y: row 0 has 5 steps, but the net gives 3"),
        (TAGS[:1], {}, "x has 2 rows, but y has 1"),
        ([0, 1], {}, "y must have a value for each step"),
        ([[0, 1, 2], [0, 0, 3, 0]], {}, "y: row 1, step 2, holds 3"),
        ([[0, 1, 2], [0, 0, 3, 0]], {"mask": [[1, 0, 0], [0, 1]]}, "y: row 1, step 2, holds 3"),
        ([["a", "b", "c"], ["", "a", 7, ""]], {}, "y: row 1, step 2, holds 7"),
        (np.zeros((2, 4, 2)), {}, "y has 2 values for each step; expected 1 or 3"),
        (TAGS, {"mask": np.ones((2, 4, 2))}, "mask has 2 values for each step; expected 1 or 3"),
        (TAGS, {"mask": [[1, 1, 1], [1, -1, 1, 1]]}, "mask: row 1, step 1, holds -1"),
        (TAGS, {"sample_weight": [[1, NAN, 1], [1, 1]]}, "sample_weight: row 0, step 1, holds NaN"),
        (TAGS, {"sample_weight": [1, 1, 1]}, "sample_weight has shape (3,); expected (2,)"),
        (TAGS, {"class_weight": [1, 1, -1]}, "class_weight: row 2 holds -1"),
        (TAGS, {"validation": (GOOD, [[0], [0]])}, "y: row 0 has 1 steps"),
    ],
)
def test_bad_targets(y, factors, message):
    assert_refused(tagger(), message, GOOD, y, **factors)


def test_what_is_no_number_is_named_by_its_step():
    assert_refused(tagger(), "x: row 1, step 2, holds None", [[1], [1, 2, None]], TAGS, TypeError)
    with pytest.raises(TypeError, match="y is None"):
        tagger().mean_loss(GOOD, None)


def test_a_gap_in_a_series_is_named_by_its_first_window():
    values = np.ones((30, 3))
    values[11, 1] = NAN
    x, y = jn.datasets.windows(values, 5, stride=2, targets=np.ones((30, 2)), every_step=True)
    assert_refused(regressor(), "x: row 4, step 3, holds NaN", x, y)


def test_merged_sequences_must_be_equally_long():
    a, b = jn.Input(3, sequence=True), jn.Input(3, sequence=True)
    net = jn.Net.from_graph({"a": a, "b": b}, jn.Add()(a, b))
    with pytest.raises(ValueError, match=r"in row 1, Add.* sequences of 2 and 1 steps"):
        net.predict({"a": [[ROW], [ROW, ROW]], "b": [[ROW], [ROW]]})


@pytest.mark.parametrize(
    "layer", [jn.LSTM(4), jn.Conv1D(4, 3), jn.SequencePool("max"), jn.TransformerBlock(1)], ids=repr
)
def test_a_sequence_layer_on_an_image_says_what_to_write(layer):
    with pytest.raises(ValueError, match=re.escape("jn.Input(3, steps=96)")):
        jn.Net((96, 3), [jn.Standardize(), layer])


def test_a_pair_is_still_a_grey_image(rng):
    net = jn.Net((96, 3), [jn.Standardize(), jn.Dense(1)], loss="mse")
    jn.Trainer(net, jn.SGD()).fit(rng.normal(size=(4, 96, 3)), np.zeros(4))
    assert net.layers[0].state["mean"].shape == (1,)
    for other in net, jn.Net(3, [jn.Dense(1)]):
        with pytest.raises(ValueError, match=re.escape("jn.Input(3, steps=50)")):
            other.predict(np.zeros((4, 50, 3)))


@pytest.mark.parametrize("kind", [jn.Attention, jn.TransformerBlock])
def test_heads_must_divide_the_width(kind):
    with pytest.raises(ValueError, match="3 heads must divide its width, 8"):
        jn.Net(jn.Input(8, sequence=True), [kind(3)])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"horizon": 3}, "need 11"), ({"targets": np.ones(9)}, "targets"), ({"stride": 0}, "stride")],
)
def test_bad_windows(options, message):
    with pytest.raises(ValueError, match=message):
        jn.datasets.windows(np.ones(10), 8, **options)


def test_errors_lead_from_other_libraries_habits():
    for make in jn.Input, lambda shape: jn.Net(shape, [jn.GRU(2)]):
        with pytest.raises(TypeError, match=re.escape("jn.Input(3, sequence=True)")):
            make((None, 3))
    assert_refused(tagger(), "a mask that is 0 where y is -100", [[1, 2, 3]], [[0, -100, 1]])

    words, kinds = jn.Input(ids=9, sequence=True, pad=0), jn.Input(ids=2, sequence=True)
    both = jn.Add()(jn.Embedding(2)(words), jn.Embedding(2)(kinds))
    net = jn.Net.from_graph({"words": words, "kinds": kinds}, both)
    with pytest.raises(ValueError, match="as a list of its real steps"):
        net.predict({"words": np.array([[1, 2, 0]]), "kinds": np.array([[0, 1, 0]])})
    assert net.predict({"words": np.array([[1, 2, 0]]), "kinds": [[0, 1]]}).shape == (1, 3, 2)
