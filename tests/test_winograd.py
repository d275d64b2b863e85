"""What Winograd's convolution costs in accuracy, and the option that turns it off."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close


def spotted(fill, rng):
    """Return images with one no-data pixel, and which outputs of a 3x3 filter do not see it."""
    x, far = rng.normal(size=(8, 32, 32, 32)).astype(np.float32), np.ones((32, 32), bool)
    x[:, 13, 13], far[12:15, 12:15] = fill, False
    return x, far


@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("fill", [1, -1e6, 1e20])
def test_the_stated_bound_holds(size, fill, rng):
    net = jn.Net((32, 32, 32), [jn.Conv(32, size, pad="same")], seed=0)
    x = spotted(fill, rng)[0] + np.float32(100)
    error = abs(net.predict(x) - reference.run(net, x).output)
    reach = 4 if size == 3 else 3
    padded = np.pad(abs(x).max(axis=3), ((0, 0), (reach, reach), (reach, reach)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(1, 2))
    weights = abs(net.layers[0].params["W"]).sum(axis=(0, 1, 2))
    assert (error <= 1e-6 * windows.max(axis=(3, 4))[..., np.newaxis] * weights).all()


def test_without_it_no_output_feels_a_pixel_outside_its_window(rng, tmp_path):
    net, (x, far) = jn.Net((32, 32, 32), [jn.Conv(32, 3, pad="same")], seed=0), spotted(-1e6, rng)
    expected = reference.run(net, x).output[:, far]
    assert abs(net.predict(x)[:, far] - expected).max() > 1e-3
    net.winograd = False
    jn.save(net, tmp_path / "net.safetensors")
    kept = jn.load(tmp_path / "net.safetensors"), pickle.loads(pickle.dumps(net))
    for model in (net, jn.Predictor(net), *kept):
        assert_close(model.predict(x)[:, far], expected)


def test_without_it_a_zero_background_opens_no_relu():
    (digits, y), _ = jn.datasets.digits()
    x, y = np.zeros((64, 28, 28, 1), np.float32), y[:64]
    x[:, 6:22, 6:22, 0] = np.kron(digits[:64], np.ones((2, 2))) / 16
    layers = [*(jn.Conv(32, 3, pad=1, activation="relu") for _ in range(2)), jn.Dense(10)]
    net = jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=0)
    expected = copy.deepcopy(net).gradient_and_score(x, y)[0][1]["b"]
    trainer = jn.Trainer(net, jn.SGD(0.0))
    trainer.step(x, y)
    net.winograd = False  # seen by the next step
    trainer.step(x, y)
    assert_close(net.layers[1].grads["b"], expected)


@pytest.mark.parametrize("size", [3, 4, 5])
@pytest.mark.parametrize("pad", ["valid", "same", "causal", (1, 6)])
def test_along_ragged_sequences_it_gives_what_the_plain_passes_do(size, pad, rng):
    layers = [jn.Dense(50), jn.Conv1D(53, size, pad=pad), jn.SequencePool("mean")]
    net = jn.Net(jn.Input(3, sequence=True), layers, loss="mse", seed=0)
    x = [3 + rng.normal(size=(steps, 3)) for steps in (5, 6, 7, 8, 9, 333, 64)]
    y, plain = rng.normal(size=(7, 53)), copy.deepcopy(net)
    plain.winograd = False
    for each in (net, plain):
        jn.Trainer(each, jn.SGD(0.0)).step(x, y)
    assert not np.array_equal(net.grads, plain.grads)
    assert_close(net.grads, plain.grads)
    assert_close(net.predict(x), plain.predict(x))
