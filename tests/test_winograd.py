"""Winograd's convolution beside wild values, and on ordinary data, where it must stay in use."""

import copy
import itertools

import numpy as np
import pytest

import jitnet as jn
from jitnet.kernels.fast import winograd_range
from tests.reference import assert_close

LEAST = np.finfo(np.float32).min


def convolved(x, layer, before):
    """Convolve images or sequences in float64, with `before` cells of padding, to the same size."""
    w, cells = layer.params["W"].astype(np.float64), x.shape[1:-1]
    padded = np.pad(x, [(0, 0), *[(before, len(w) - 1 - before)] * len(cells), (0, 0)])
    z = layer.params["b"]
    for tap in itertools.product(range(len(w)), repeat=len(cells)):
        z = z + padded[(slice(None), *map(slice, tap, np.add(tap, cells)))] @ w[tap]
    return z


def beyond(reach, side, row, column):
    far = np.ones((side, side), bool)
    far[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1] = False
    return far


@pytest.mark.parametrize("value", [1, -999, -9999, -1e6, LEAST])
def test_a_wild_pixel_among_zeros_leaves_the_other_outputs_0(value):
    net = jn.Net((16, 16, 8), [jn.Conv(32, 3, pad="same")], seed=0)
    x = np.zeros((8, 16, 16, 8), np.float32)
    x[:, 5, 5] = value
    assert not net.predict(x)[:, beyond(1, 16, 5, 5)].any()


@pytest.mark.parametrize(
    ("rows", "side", "depth", "size"),
    [(8, 18, 32, 3), (8, 18, 32, 5), (1, 40, 32, 3), (1, 14, 128, 3), (1, 7, 128, 3)],
)
@pytest.mark.parametrize(("scale", "value"), [(1, -9999), (1e-6, 1), (1, 1e30)])
def test_a_wild_pixel_spoils_no_deeper_layer(rows, side, depth, size, scale, value, rng):
    layers = [jn.Conv(depth, size, pad="same") for _ in range(2)]
    net, x = jn.Net((side, side, depth), layers, seed=0), rng.normal(size=(rows, side, side, depth))
    x *= scale
    x[:, 1, 2, 3], far = value, beyond(size - 1, side, 1, 2)
    expected = convolved(convolved(x, net.layers[0], size // 2), net.layers[1], size // 2)
    for model in (net, jn.Predictor(net)):
        outputs = model.predict(x)
        assert_close(outputs, expected)
        assert_close(outputs[:, far] / scale, expected[:, far] / scale)


def test_a_wide_region_of_markers_spoils_nothing_beside_it(rng):
    net = jn.Net((32, 32, 32), [jn.Conv(32, 3, pad="same")], seed=0)
    x = rng.normal(size=(8, 32, 32, 32))
    x[:, :, :22] = -9999
    assert_close(net.predict(x)[:, :, 23:], convolved(x, net.layers[0], 1)[:, :, 23:])


def test_an_infinity_made_inside_stays_in_its_windows(rng):
    net = jn.Net((16, 16, 32), [jn.Conv(32, 3, pad="same") for _ in range(3)], seed=0)
    x = rng.normal(size=(8, 16, 16, 32))
    expected = net.predict(x)
    x[:, 4:7, 4:7], far = LEAST, beyond(4, 16, 5, 5)
    outputs = net.predict(x)
    assert np.isnan(outputs[:, 5, 5]).all()
    assert_close(outputs[:, far], expected[:, far])


@pytest.mark.parametrize("size", [3, 4, 5])
@pytest.mark.parametrize("value", [1e3, 1e6, LEAST])
@pytest.mark.parametrize("later", [slice(11, 12), slice(11, None)])
def test_a_causal_convolution_shows_no_later_step(size, value, later, rng):
    layers = [jn.Conv1D(64, size, pad="causal") for _ in range(2)]
    net, x = jn.Net(jn.Input(64, sequence=True), layers, seed=0), rng.normal(size=(8, 64, 64))
    expected = convolved(convolved(x, net.layers[0], size - 1), net.layers[1], size - 1)
    x[:, later] = value
    for model in (net, jn.Predictor(net)):
        assert_close(np.asarray(model.predict(x))[:, :11], expected[:, :11], 5e-6)


def assert_steps_like_plain(net, x, y):
    expected = copy.deepcopy(net).gradient_and_score(x, y)[0]
    jn.Trainer(net, jn.SGD(0.0)).step(x, y)
    assert not np.array_equal(net.grads, expected.flat)  # so it did take another route
    for layer, gradient in zip(net.layers, expected, strict=True):
        if layer.trainable:
            assert_close(layer.grads["W"], gradient["W"])


images_and_sequences = pytest.mark.parametrize(
    ("kind", "shape", "given"),
    [(jn.Conv, (16, 16, 32), (16, 16, 32)), (jn.Conv1D, (64, 64), jn.Input(64, sequence=True))],
)


@images_and_sequences
@pytest.mark.parametrize("value", [-9999, -1e20])
@pytest.mark.parametrize("trainable", [True, False])
def test_a_marker_that_has_no_gradient_spoils_none(kind, shape, given, value, trainable, rng):
    layers = [kind(shape[-1], 1, bias=False), kind(shape[-1], 3, pad="same", activation="relu")]
    net, (x, y) = jn.Net(given, layers, loss="mse", seed=0), rng.normal(size=(2, 16, *shape))
    net.params[:] = abs(net.params)  # so the marker shuts each ReLU that sees it
    x[::3, 5], net.layers[1].trainable = value, trainable
    assert_steps_like_plain(net, x, y)


@images_and_sequences
def test_a_wild_target_spoils_no_gradient_that_it_does_not_reach(kind, shape, given, rng):
    layers = [kind(shape[-1], 1), kind(shape[-1], 3, pad="same")]
    net, (x, y) = jn.Net(given, layers, loss="mse", seed=0), rng.normal(size=(2, 16, *shape))
    x[:, 4:7], y[::3, 5] = 0, 1e9
    assert_steps_like_plain(net, x, y)


def spoiled_samples(images):
    height, width, depth = images.shape[1:]
    window = winograd_range.window_over(height, width, depth, width - 2, 3, 0)
    window, runs = window._replace(out_height=height - 2, size_y=3), np.zeros((len(images), 2), int)
    tiles = winograd_range.tile_count(window, 4)
    for run, image in zip(runs, images.astype(np.float32), strict=True):
        winograd_range.find_spoiled(run, image.ravel(), window, 4, winograd_range.IMAGES, 0, tiles)
    return np.count_nonzero(runs[:, 1])


@pytest.mark.parametrize("brightest", [1e-3, 1, 255])
def test_digits_on_a_black_ground_keep_the_fast_route_in_every_layer(brightest):
    (digits, _), _ = jn.datasets.digits()
    x = np.zeros((32, 28, 28, 1), np.float32)
    x[:, 6:22, 6:22, 0] = np.kron(digits[:32], np.ones((2, 2))) * brightest / 16
    net = jn.Net((28, 28, 1), [jn.Conv(32, 3, pad=1, activation="relu") for _ in range(2)], seed=0)
    assert [spoiled_samples(np.asarray(maps)) for maps in (x, *net.activations(x))] == [0, 0, 0]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_sparse_maps_keep_the_fast_route_at_any_scale(scale, rng):
    maps = np.maximum(rng.normal(size=(8, 18, 18, 32)) - 1.5, 0) * scale
    assert spoiled_samples(maps) == 0
    maps[:3, 9, 9, 9] = 1e3 * scale
    assert spoiled_samples(maps) == 3


@pytest.mark.parametrize("size", [3, 4, 5])
@pytest.mark.parametrize("pad", ["valid", "same", "causal", (1, 6)])
def test_along_ragged_sequences_it_gives_what_the_plain_passes_do(size, pad, rng):
    layers = [jn.Dense(50), jn.Conv1D(53, size, pad=pad), jn.SequencePool("mean")]
    net = jn.Net(jn.Input(3, sequence=True), layers, loss="mse", seed=0)
    x = [3 + rng.normal(size=(steps, 3)) for steps in (5, 6, 7, 8, 9, 333, 64)]
    y = rng.normal(size=(7, 53))
    expected = copy.deepcopy(net).gradient_and_score(x, y)[0].flat
    jn.Trainer(net, jn.SGD(0.0)).step(x, y)
    assert not np.array_equal(net.grads, expected)
    assert_close(net.grads, expected)
    assert_close(net.predict(x), np.reshape(net.forward(x), y.shape))
