import numba
import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot
from tests.reference import assert_close


class NumpyDense(jn.CustomLayer):
    def __init__(self, units):
        self.units = units

    def setup(self, input_shape, rng):
        self.add_param("W", rng.normal(size=(*input_shape, self.units)))
        self.add_param("b", np.zeros(self.units))
        return self.units

    def output(self, x, train):
        return x @ self.params["W"] + self.params["b"]

    def gradient(self, x, y, dy):
        self.grads["W"], self.grads["b"] = x.T @ dy, dy.sum(axis=0)
        return dy @ self.params["W"].T


@numba.njit
def jitted_tanh(x):
    return np.tanh(x)


class NumbaTanh(jn.CustomLayer):
    def output(self, x, train):
        return jitted_tanh(x)

    def gradient(self, x, y, dy):
        return dy * (1 - y * y)


class RowCounter(jn.CustomLayer):
    def setup(self, input_shape, rng):
        self.add_state("rows", 0)
        return input_shape

    def output(self, x, train):
        self.state["rows"] += len(x) * train
        return x

    def gradient(self, x, y, dy):
        return dy


@pytest.mark.parametrize(("rows", "width"), [(10, 6), (300, 200)], ids=["small", "in chunks"])
def test_own_layers_train_as_the_built_in_ones_do(rows, width):
    def net_of(dense, tanh):
        block = jn.Residual([dense(width), tanh(), jn.Dense(width)])
        layers = [dense(width), jn.Activation("relu"), block, tanh(), jn.Dropout(0.1), dense(3)]
        return jn.Net(5, layers, loss="cross_entropy", seed=0)

    own, built_in = net_of(NumpyDense, NumbaTanh), net_of(jn.Dense, lambda: jn.Activation("tanh"))
    own.params, (x, y) = built_in.params, blobs(2 * rows + 3)
    histories = [
        jn.Trainer(net, jn.SGD(0.05), batch_size=rows, l2=0.1).fit(
            x, y, epochs=2, validation=(x, y)
        )
        for net in (own, built_in)
    ]
    assert_close(histories[0].scores, histories[1].scores)
    assert_close(own.params, built_in.params)
    assert_close(jn.Predictor(own).predict(x), built_in.predict(x))


def test_it_prints_as_its_constructor_and_works_alone():
    layer = NumpyDense(2).build(3, seed=0)
    assert (repr(layer), repr(NumbaTanh())) == ("NumpyDense(2)", "NumbaTanh()")
    assert_close(layer.forward(jn.Vol(1, 1, 3, 1.0)).w, layer.params["W"].sum(axis=0))


def test_state_changes_only_in_training():
    net, (x, y) = mlp(RowCounter()), blobs(11)
    jn.Trainer(net, jn.SGD(0.1), batch_size=4).fit(x, y, epochs=2, validation=(x, y))
    assert net.layers[1].state["rows"] == 22


@pytest.mark.parametrize(
    ("methods", "error", "message"),
    [
        (
            {"output": lambda self, x, train: x[:, :2]},
            ValueError,
            r"Mine's output has shape \(24, 7",
        ),
        ({"output": lambda self, x, train: None}, TypeError, "Mine's output is None"),
        ({"output": lambda self, x, train: x.fill(0)}, ValueError, "read-only"),
        ({"output": lambda self, x, train: x * np.nan}, jn.DivergenceError, "step 0"),
        ({"gradient": lambda self, x, y, dy: dy.T}, ValueError, "Mine's gradient has shape"),
        ({"gradient": lambda self, x, y, dy: 1 / 0}, ZeroDivisionError, "division"),
        ({"gradient": jn.CustomLayer.gradient}, NotImplementedError, "Mine must define gradient"),
    ],
)
def test_a_mistake_is_reported_and_changes_nothing(methods, error, message):
    net = mlp(jn.BatchNorm(), type("Mine", (RowCounter,), methods)())
    before = snapshot(net)
    with pytest.raises(error, match=message):
        jn.Trainer(net, jn.SGD(0.1)).fit(*blobs())
    assert snapshot(net) == before


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        (lambda self, shape, rng: None, "the result of setup must be a whole number"),
        (lambda self, shape, rng: self.add_param("a.b", 0), "an array's name must be a word"),
        (lambda self, shape, rng: [self.add_param("a", 0), self.add_state("a", 0)], ".* twice"),
    ],
)
def test_a_mistake_in_setup_names_the_layer(setup, message):
    with pytest.raises((TypeError, ValueError), match=rf"Mine \(layer 1\): {message}"):
        mlp(type("Mine", (jn.CustomLayer,), {"setup": setup})())


def test_subclassing_the_wrong_base_is_explained():
    with pytest.raises(TypeError, match="must subclass CustomLayer"):
        mlp(type("Mine", (jn.Layer,), {})())


class Centre(jn.CustomLayer):
    """Keeps its input and counts its calls, which does no harm. A file would lose its mean."""

    def __init__(self, learns, first):
        self.learns, self.first, self.calls = learns, first, 0

    def setup(self, input_shape, rng):
        if self.first == "drawn":
            self._mean = rng.normal(size=input_shape)
        elif self.first == "none":
            self._mean = None
        return input_shape

    def output(self, x, train):
        self.calls, self.x = self.calls + 1, x.copy()
        if train and self.learns:
            self._mean = x.mean(axis=0)
        mean = getattr(self, "_mean", None)
        return x if mean is None else x - mean

    def gradient(self, x, y, dy):
        return dy


@pytest.mark.parametrize("first", ["drawn", "none", "missing"])
@pytest.mark.parametrize("learns", [False, True])
def test_what_is_learned_and_not_declared_is_never_silently_lost(tmp_path, rng, learns, first):
    net, x = jn.Net(3, [Centre(learns, first), jn.Dense(1)], loss="mse"), rng.normal(5, 1, (8, 3))
    jn.Trainer(net, jn.SGD()).fit(x, x[:, 0])
    path = tmp_path / "net.safetensors"
    assert_close(jn.Predictor(net).predict(x), net.predict(x))
    if learns:
        with pytest.raises(ValueError, match=r"Centre's output depends on self\._mean.*add_state"):
            jn.save(net, path)
    else:
        jn.save(net, path)
        assert_close(jn.load(path, custom={"Centre": Centre}).predict(x), net.predict(x))


class TiedDecoder(jn.CustomLayer):
    def __init__(self, encoders):
        self.encoders = encoders

    def output(self, x, train):
        return x @ self.encoders[0].params["W"].T


@pytest.mark.parametrize("width", [3, 256])  # the larger is one that a Predictor would pack
def test_a_predictor_leaves_the_weights_that_a_custom_layer_reads_as_they_are(width):
    encoder, norm = jn.Dense(width), jn.BatchNorm()
    net = jn.Net(width, [encoder, norm, TiedDecoder([encoder])], seed=0)
    norm.params["gamma"] = np.linspace(2, 3, width)
    x = np.random.default_rng(0).normal(size=(2, width))
    assert_close(jn.Predictor(net).predict(x), net.predict(x))


def test_a_custom_layer_may_keep_its_own_columns():
    class Swap(jn.CustomLayer):
        def __init__(self):
            self._columns = [1, 0]

        def output(self, x, train):
            return x[:, self._columns]

    assert jn.Net(2, [Swap()]).predict([3, 4]).tolist() == [4, 3]
