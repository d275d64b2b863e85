"""For a pretrained model, a padded array leads to the decisions that a list does."""

import pickle

import numpy as np
import pytest
from scipy.special import softmax

import jitnet as jn
from tests.reference import assert_close

ROWS = [[3, 1, 4], [5], [2, 6, 5, 3]]
PADDED = np.array([[3, 1, 4, 0, 0], [0, 0, 5, 0, 0], [0, 2, 6, 5, 3]])
TOKENS = {"key": "input_ids"}


def all_negative(*after, loss=None, classes=None, tokens=TOKENS):
    layers = [jn.Embedding(4), jn.Dense(2), *after]
    ids = jn.Input(ids=7, sequence=True, pad=0, tokens=tokens)
    net = jn.Net(ids, layers, loss=loss, classes=classes, seed=0)
    net.layers[1].params["b"] = [-3, -5]
    return net


@pytest.mark.parametrize(
    ("after", "loss"),
    [
        ([], None),
        ([], "mse"),
        ([], "svm"),
        ([jn.Activation("log_softmax")], None),
        ([jn.Dropout(0.1), jn.Rescale(1e6), jn.Slice(0, 1)], None),
    ],
)
def test_no_choice_among_steps_falls_on_padding(after, loss):
    net = all_negative(*after, loss=loss)
    for model in (net, jn.Predictor(net), pickle.loads(pickle.dumps(net))):
        for ids, row, alone in zip(PADDED, model.predict(PADDED), net.predict(ROWS), strict=True):
            assert (row.argmax(0) == np.flatnonzero(ids)[alone.argmax(0)]).all()
            assert_close(softmax(row, axis=0)[ids > 0], softmax(alone, axis=0))
            assert_close((row**2 * (ids > 0)[:, np.newaxis]).sum(0), (alone**2).sum(0))


def test_probabilities_and_hidden_states_add_up_over_the_steps():
    hidden = all_negative(jn.LayerNorm())
    for net in (hidden, all_negative(loss="cross_entropy"), all_negative(tokens=None)):
        assert_close(net.predict(PADDED).sum(1), [row.sum(0) for row in net.predict(ROWS)])


@pytest.mark.parametrize(
    ("classes", "filler"),
    [
        (None, -1),
        ([0, 7], -1),
        ([-1, 0], -2),
        (["a", "b"], ""),
        (["", "b"], None),
        ([False, True], None),
    ],
)
def test_padding_is_of_no_class(classes, filler):
    net = all_negative(loss="cross_entropy", classes=classes)
    labels = net.classify(PADDED)
    assert labels[PADDED > 0].tolist() == np.concatenate(net.classify(ROWS)).tolist()
    assert set(labels[PADDED == 0].tolist()) == {filler}


@pytest.mark.parametrize("loss", [None, "cross_entropy"])
def test_the_logits_of_a_forward_pass_are_lowest_at_the_padding(loss):
    net = all_negative(loss=loss)
    alone = [net.forward(row).to_array().argmax(0) for row in ROWS]
    assert np.array_equal(net.forward(ROWS).to_array().argmax(1), alone)
