"""Sequences that are cut from a sample, and what the layers that move steps refuse."""

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets
from tests.reference import assert_close
from tests.sequences.small import net_of


def pair(*layers, **options):
    """Return a net that cuts images into 6 steps, and the same net on those steps."""
    cutting = net_of((2, 3, 4), jn.AsSequence(4), *layers, **options)
    kept = {"loss": cutting.loss, "seed": 0, "weights": "keep"}
    return cutting, jn.Net(jn.Input(4, steps=6), cutting.layers[1:], **kept)


def test_it_serves_as_a_net_that_is_given_the_steps(rng):
    net, given = pair(jn.Pad1D((1, 0)), jn.Dense(3), loss="cross_entropy")
    x = rng.normal(size=(2100, 2, 3, 4))  # more than a microbatch
    steps, y = x.reshape(-1, 6, 4), rng.integers(0, 3, (2100, 7))
    assert net.output_shape == (7, 3)
    for model in (net, jn.Predictor(net)):
        for rows in (0, slice(1), slice(11), slice(None)):
            np.testing.assert_allclose(
                model.predict(x[rows]), given.predict(steps[rows]), 1e-5, strict=True
            )
    np.testing.assert_array_equal(net.classify(x[:9]), given.classify(steps[:9]), strict=True)
    assert net.evaluate(x, y).accuracy == given.evaluate(steps, y).accuracy
    assert [each.shape for each in net.activations(x[:2])] == [(2, 6, 4), (2, 7, 4), (2, 7, 3)]
    np.testing.assert_array_equal(net.activations(x[0])[0], np.float32(steps[0]))
    tail = net.subnet(net.layers[0], "output")
    assert_close(tail.predict(steps[:3]), net.subnet("input", "output").predict(x[:3]))


def test_it_trains_as_a_net_that_is_given_the_steps(rng):
    x, y = rng.normal(size=(23, 2, 3, 4)), rng.choice(["a", "b", "c"], (23, 6))
    factors = {"sample_weight": rng.random(23), "mask": rng.random((23, 6)) > 0.2}
    both, logs = pair(jn.Dropout(0.2), jn.Dense(3), loss="cross_entropy"), []
    for net, data in zip(both, (x, x.reshape(-1, 6, 4)), strict=True):
        trainer = jn.Trainer(net, jn.SGD(0.1), batch_size=8)
        history = trainer.fit(data, y, epochs=2, validation=0.2, **factors)
        steps = [trainer.step(data[:4], y[:4]) for _ in range(2)]
        logs.append([*history["loss"], *history["val_loss"], *steps, *net.params])
    np.testing.assert_allclose(*logs, rtol=1e-5)


def test_a_softmax_before_it_is_applied_once(rng):
    layers = jn.Activation("softmax"), jn.AsSequence(4)
    net, x = net_of((2, 3, 4), *layers, loss="cross_entropy"), rng.normal(size=(5, 2, 3, 4))
    expected = (np.exp(x) / np.exp(x).sum(-1, keepdims=True)).reshape(5, 6, 4)
    assert_close(net.predict(x), expected)
    assert net.mean_loss(x, np.zeros((5, 6), int)) == pytest.approx(
        -np.log(expected[..., 0]).mean()
    )


def test_a_fixed_length_becomes_an_image_and_steps_again(rng):
    layers = jn.Reverse(), jn.Flatten(), jn.Reshape((2, 3, 4)), jn.Crop((0, 1)), jn.AsSequence(2)
    net, x = net_of(jn.Input(4, steps=6), jn.Dense(4), *layers), rng.normal(size=(11, 6, 4))
    image = net.activations(x)[0][:, ::-1].reshape(11, 2, 3, 4)
    assert_close(net.predict(x), image[:, :, 1].reshape(11, 4, 2))
    assert jn.check_gradients(net, x, rng.normal(size=(11, 4, 2))) < 1e-2


def test_a_sequence_that_is_merged_with_it_must_be_as_long(rng):
    inputs = {"row": jn.Input(14), "steps": jn.Input(2, sequence=True)}
    net = jn.Net.from_graph(inputs, jn.Add()(jn.AsSequence(2)(inputs["row"]), inputs["steps"]))
    row, steps = rng.normal(size=(9, 14)), rng.normal(size=(9, 7, 2))
    assert_close(net.predict({"row": row, "steps": steps}), row.reshape(9, 7, 2) + steps)
    with pytest.raises(ValueError, match="sequences of 7 and 6 steps"):
        net.predict({"row": row, "steps": steps[:, 1:]})


def test_gradients_of_every_layer_that_rearranges():
    assert jn.check_gradients(nets.every_rearranging_layer(), entries=4) < 1e-2


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (jn.Reverse(), (5, 3)),
        (jn.Crop1D(1), (5, 3)),
        (jn.Block([jn.AsSequence(3), jn.Pad1D(1)]), (2, 2, 3)),
    ],
    ids=repr,
)
def test_gradients_of_a_layer_alone(rng, layer, shape):
    assert jn.check_gradients(layer, rng.normal(size=(2, *shape))) < 1e-2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: net_of(7, jn.AsSequence(2)), "7 values, which make no whole number of steps"),
        (lambda: net_of(jn.Input(2, steps=3), jn.AsSequence(2)), "put a Flatten first"),
        (lambda: net_of(jn.Input(ids=3), jn.AsSequence(1)), "put an Embedding first"),
        (lambda: net_of(6, jn.AsSequence(2), jn.Crop1D((1, 2))), "leaves nothing of its 3 steps"),
        (lambda: net_of(6, jn.AsSequence(2), jn.Gather([[[0]]])), "steps must be flat"),
        (lambda: net_of(6, jn.Reverse()), "not a sequence"),
        (lambda: net_of((2, 3, 4), jn.Pad1D(1)), r"add AsSequence\(12\)"),
        (lambda: jn.Pad1D(-1), "steps must be at least 0"),
        (lambda: jn.Crop1D((1, 2, 3)), "one number or two"),
        (lambda: jn.MaxPool1D(2, pad=(0, 2)), "must be smaller than its size"),
        (lambda: jn.AvgPool1D(2, pad="causal"), "pad must be one of same, valid"),
        (
            lambda: net_of(jn.Input(1, sequence=True), jn.Crop1D(1)).predict([[1, 2, 3], [1, 2]]),
            "row 1 has 2 steps, which is too few for Crop1D",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([jn.Reverse()], "looks ahead"),
        ([jn.Pad1D((1, 0))], "changes the number of steps"),
        ([jn.Crop1D((1, 0))], "changes the number of steps"),
        ([jn.MaxPool1D(3, stride=1, pad=(2, 0))], "keeps no earlier steps"),
        ([jn.AvgPool1D(3, stride=1, pad="same")], "keeps no earlier steps"),
    ],
)
def test_sessions_refuse_them(layers, message):
    with pytest.raises(ValueError, match=f"{type(layers[0]).__name__}.* {message}"):
        jn.Predictor(jn.Net(jn.Input(4, sequence=True), layers)).session()


def test_sessions_refuse_steps_that_they_are_not_fed():
    inputs = {"row": jn.Input(6), "steps": jn.Input(2, steps=3)}
    net = jn.Net.from_graph(inputs, jn.Add()(jn.AsSequence(2)(inputs["row"]), inputs["steps"]))
    with pytest.raises(ValueError, match=r"AsSequence.* changes the number of steps"):
        jn.Predictor(net).session()


@pytest.mark.parametrize("layer", [jn.AsSequence(2), jn.Gather([0]), jn.Clip(0, 1)], ids=repr)
def test_convnetjs_refuses_them_by_name(tmp_path, layer):
    with pytest.raises(ValueError, match=f"{type(layer).__name__}.*ConvNetJS cannot express"):
        jn.save(jn.Net(4, [layer]), tmp_path / "net.json")


def test_a_file_cannot_ask_for_endless_padding(tmp_path):
    jn.save(jn.Net(jn.Input(2, sequence=True), [jn.Pad1D(1)]), path := tmp_path / "a.safetensors")
    nets.rewrite(path, lambda file, _: file["net"]["layers"][0]["config"].update(steps=2**30))
    with pytest.raises(jn.FormatError, match="cells for each sample"):
        jn.load(path)
