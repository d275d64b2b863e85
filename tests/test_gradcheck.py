import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot


class Gate(jn.CustomLayer):
    """a * tanh(x), whose gradients are passed through `spoil_dx` and `spoil_da`."""

    def __init__(self, spoil_dx=np.asarray, spoil_da=np.asarray):
        self.spoil_dx, self.spoil_da = spoil_dx, spoil_da

    def setup(self, input_shape, rng):
        self.add_param("a", rng.uniform(0.5, 1.5, input_shape))
        return input_shape

    def output(self, x, train):
        return self.params["a"] * np.tanh(x)

    def gradient(self, x, y, dy):
        self.grads["a"] = self.spoil_da((dy * np.tanh(x)).sum(axis=0))
        return self.spoil_dx(dy * self.params["a"] / np.cosh(x) ** 2)


MISTAKES = {
    "sign": np.negative,
    "5% off": lambda g: 1.05 * g,
    "forgotten": np.zeros_like,
    "misplaced": lambda g: np.roll(g, 1),
    "NaN": lambda g: g * np.nan,
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_derivative_of_a_layer_is_caught(mistake):
    with pytest.raises(AssertionError, match=r"gradient of the input at \(\d, \d\) is"):
        jn.check_gradients(Gate(spoil_dx=MISTAKES[mistake]).build(5, seed=0))
    with pytest.raises(AssertionError, match=r"of a of Gate \(layer 0\) at \(\d,\) is|not finite"):
        jn.check_gradients(Gate(spoil_da=MISTAKES[mistake]).build(5, seed=0))


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_derivative_is_caught_among_kinks_and_dropout(mistake):
    net = mlp(jn.Activation("relu"), Gate(spoil_dx=MISTAKES[mistake]), jn.Dropout(0.3))
    with pytest.raises(AssertionError, match="gradient"):
        jn.check_gradients(net, *blobs(6))


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1e4])
def test_a_wrong_derivative_is_caught_at_any_scale(scale):
    assert jn.check_gradients(jn.Net(5, [Gate(), jn.Rescale(scale)], seed=0)) < 1e-2
    with pytest.raises(AssertionError):
        jn.check_gradients(jn.Net(5, [Gate(lambda g: 1.1 * g), jn.Rescale(scale)], seed=0))


def test_gradients_lost_in_rounding_are_not_called_right():
    net = jn.Net(5, [Gate(np.negative, np.negative), jn.Rescale(1e-6, 100)], seed=0)
    with pytest.warns(UserWarning, match="too small"):
        jn.check_gradients(net)


def test_a_wrong_derivative_of_a_loss_is_caught():
    class Halved(jn.CustomLoss):
        def value(self, output, target):
            return (output - target) ** 2

        def gradient(self, output, target):
            return output - target

    with pytest.raises(AssertionError):
        jn.check_gradients(mlp(loss=Halved()), blobs(4)[0], np.ones((4, 3)))


@pytest.mark.parametrize(
    "layer",
    [
        Gate(),
        jn.Dense(3, activation="softmax"),
        jn.Conv(3, 2, activation="relu"),
        jn.MaxPool(2),
        jn.Maxout(2),
        jn.Dropout(0.5),
        jn.BatchNorm(),
        jn.LayerNorm(),
        jn.Activation("hardtanh"),
        jn.Activation("cube"),
        jn.Residual([jn.Conv(4, 1), jn.BatchNorm()], activation="relu"),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_right_layers_pass(layer, rng):
    assert jn.check_gradients(layer, rng.normal(size=(2, 3, 4, 4))) < 1e-2


@pytest.mark.parametrize("layer", [jn.Activation("relu"), jn.MaxPool(2), jn.Maxout(2)], ids=repr)
def test_inputs_exactly_on_a_kink_pass(layer):
    assert jn.check_gradients(layer, np.zeros((1, 2, 2, 2))) == 0


def kinked_net(seed):
    layers = [jn.Conv(4, 3, pad=1), jn.BatchNorm(), jn.Activation("relu"), jn.MaxPool(2)]
    layers += [jn.Dropout(0.3), jn.Dense(8, activation="relu"), jn.Dense(3)]
    return jn.Net((8, 8, 2), layers, loss="cross_entropy", seed=seed)


@pytest.mark.parametrize("seed", range(4))
def test_a_right_net_passes_and_is_left_as_it_was(seed):
    net, x = kinked_net(seed), np.random.default_rng(seed).normal(size=(4, 8, 8, 2))
    before = snapshot(net)
    assert jn.check_gradients(net, x, [0, 1, 2, 1] if seed % 2 else None, seed=seed) < 1e-2
    assert snapshot(net) == before
    assert not net.grads.any()


def test_bad_arguments():
    with pytest.raises(TypeError, match="a layer or a Net"):
        jn.check_gradients(jn.Dense)
    with pytest.raises(ValueError, match="Dense is not built"):
        jn.check_gradients(jn.Dense(2))
