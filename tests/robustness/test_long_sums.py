"""A long sum stays accurate, whatever its first element, its offset or its length.

Like terms are the hard case, since their rounding errors all lean the same way.
"""

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close

CLOSE = 1e-5
GREY = np.float32(200 / 255)


def by_every_route(net, x, y):
    """Yield the gradient of the plain passes, and then that of a training step."""
    yield net.gradient_and_score(x, y, train=True)[0].flat
    jn.Trainer(net, jn.SGD(0.0)).step(x, y)
    yield net.grads


@pytest.mark.parametrize(("mean", "corner"), [(0, -9999), (288, 0), (1e5, 1e5), (0, 1e7)])
def test_batch_norm_whatever_its_first_pixel(mean, corner, rng):
    x = rng.normal(mean, 1, (4, 512, 512, 3)).astype(np.float32)
    x[0, 0, 0] = corner
    norm = jn.BatchNorm(momentum=1)
    net = jn.Net(x.shape[1:], [norm, jn.GlobalAvgPool()], loss="mse")
    jn.Trainer(net, jn.SGD(0.0)).step(x, np.zeros((4, 3)))
    np.testing.assert_allclose(norm.state["var"], x.var((0, 1, 2), np.float64, ddof=1), CLOSE)
    assert_close(norm.state["mean"], x.mean((0, 1, 2), np.float64), CLOSE)


@pytest.mark.parametrize(("mean", "corner"), [(0, -9999), (288, 0), (1e5, 1e5), (0, 1e7)])
def test_group_norm_whatever_its_first_pixel(mean, corner, rng):
    x, dy = (rng.normal(center, 1, (2, 512, 512, 4)).astype(np.float32) for center in (mean, 0))
    x[0, 0, 0] = corner
    net = jn.Net(x.shape[1:], [jn.GroupNorm(2)], loss="mse")
    expected, vol = reference.run(net, x, dy), jn.Vol.from_array(x)
    np.testing.assert_allclose(net.forward(vol).w, expected.output.ravel(), CLOSE, CLOSE)
    net.backward(dy)
    assert_close(vol.dw, expected.dx, CLOSE)
    assert_close(net.grads, expected.grads, CLOSE)


def test_rms_norm_over_millions_of_channels():
    x = np.where(np.arange(4_000_000) % 3, GREY, np.float32(100.1))[np.newaxis]
    net = jn.Net(x.size, [jn.RMSNorm()])
    assert_close(net.predict(x), reference.run(net, x).prediction, CLOSE)


def test_the_largest_of_more_pixels_than_float32_can_count():
    vol, layer = jn.Vol(4200, 4200, 1), jn.GlobalMaxPool().build((4200, 4200, 1))
    vol.w[:] = 0
    vol.w[[2**24 + 1, 2**24 + 2]] = 3
    out = layer.forward(vol)
    out.dw[:] = 1
    layer.backward()
    assert (out.w.tolist(), np.flatnonzero(vol.dw).tolist()) == ([3], [2**24 + 1])


@pytest.mark.parametrize(("side", "depth"), [(100, 1), (2, 1_000_000)])
def test_a_transposed_convolution_whose_cells_take_many_additions(side, depth):
    net = jn.Net((side, side, depth), [jn.ConvTranspose(1, side, init=0.1, activation="relu")])
    overlaps = np.convolve(np.ones(side), np.ones(side))
    expected = np.outer(overlaps, overlaps) * depth * np.float64(np.float32(0.1)) * GREY
    assert_close(net.predict(np.full((1, *net.input_shape), GREY)).ravel(), expected, 3 * CLOSE)


@pytest.mark.parametrize("side", [1024, 4200])
def test_the_mean_of_a_huge_even_image(side):
    x = np.full((1, side, side, 1), GREY)
    for pool in (jn.GlobalAvgPool(), jn.AvgPool(side)):
        assert_close(jn.Net(x.shape[1:], [pool]).predict(x).ravel(), [GREY], CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [jn.Conv(3, 1, init=0.1)],
        lambda: [jn.Conv(2, 3, groups=2, init=0.1)],
        lambda: [jn.Conv(8, 3, init=0.1, activation="relu"), jn.MaxPool(2)],
        lambda: [jn.Rescale([1, -1]), jn.LayerNorm()],
        lambda: [frozen(jn.Conv(2, 1, init=0.1)), jn.BatchNorm()],
        lambda: [jn.GlobalAvgPool(), jn.Dense(2), jn.Reshape((1, 1, 2)), jn.Upsample(900)],
        lambda: [jn.MaxPool(500), jn.Conv(2, 1), jn.Upsample(450, mode="bilinear")],
        lambda: [jn.ConvTranspose(1, (1, 2), stride=(1, 2), init=0.1)],
        lambda: [jn.ConvTranspose(2, 2, pad="same", init=0.1)],
        lambda: [jn.Rescale([1, -1]), jn.GroupNorm(1)],
        lambda: [jn.RMSNorm()],
        lambda: [jn.Rescale(-1), jn.PReLU()],
    ],
    ids=[
        *("conv", "depthwise", "pooled", "layer norm", "batch norm", "upsample", "bilinear"),
        *("tiled transpose", "transpose", "group norm", "rms norm", "prelu"),
    ],
)
def test_gradients_summed_over_a_million_pixels(layers):
    net = jn.Net((1000, 1000, 2), layers(), loss="mse", seed=0)
    x, y = np.full((1, *net.input_shape), GREY), np.full((1, *net.output_shape), np.float32(-0.7))
    expected = reference.run(net, x, y, train=True).grads
    learned = slice(-net.layers[-1].params.get("beta", expected).size, None)
    for gradient in by_every_route(net, x, y):
        assert_close(gradient[learned], expected[learned], CLOSE)


def frozen(layer):
    layer.trainable = False
    return layer


def test_a_wide_convolutions_gradient_over_a_large_image():
    net = jn.Net((700, 700, 16), [jn.Conv(16, 3, init=0.01)], loss="mse", seed=0)
    x, y = np.full((1, *net.input_shape), GREY), np.zeros((1, *net.output_shape), np.float32)
    slope = 2 * (144 * np.float64(np.float32(0.01)) * GREY) / 16
    for gradient in by_every_route(net, x, y):
        assert_close(gradient, np.r_[np.full(144 * 16, slope * GREY), np.full(16, slope)], CLOSE)


@pytest.mark.parametrize(("rows", "units"), [(1, 1), (1, 9), (5, 9)])
@pytest.mark.parametrize("inputs", [20_000, 3_000_000])
def test_a_dense_layer_with_very_many_inputs(inputs, rows, units):
    net = jn.Net(inputs, [jn.Dense(units, init=0.1, activation="relu")])
    net.layers[0].params["b"][:] = 1000
    x = np.full((rows, inputs), GREY)
    expected = np.full((rows, units), 1000 + inputs * np.float64(np.float32(0.1)) * GREY)
    for got in (net.predict(x), jn.Predictor(net).predict(x), net.forward(x).w):
        assert_close(got, expected, 3 * CLOSE)


def test_a_long_product_of_noise_has_every_term_in_its_place(rng):
    net = jn.Net(70_000, [jn.Dense(101, activation="relu")], seed=0)
    x = rng.normal(size=(75, 70_000)).astype(np.float32)
    assert_close(net.predict(x), reference.run(net, x).prediction, CLOSE)


def test_a_bias_gradient_over_millions_of_rows():
    net, rows = jn.Net(1, [jn.Dense(1, init=0.1)], loss="mse"), 3_000_000
    x, y = np.full(rows, GREY), np.full(rows, np.float32(-0.7))
    for gradient in by_every_route(net, x, y):
        assert_close(gradient, reference.run(net, x[:1], y[:1]).grads, CLOSE)


@pytest.mark.parametrize("loss", ["mse", "mae", "cosine", "cross_entropy", "svm"])
def test_norms_and_losses_over_millions_of_channels(loss):
    width = 4_000_000
    x = np.where(np.arange(width) % 3, GREY, np.float32(100.1))[np.newaxis]
    y = np.arange(width)[np.newaxis] == 5 if loss in ("cross_entropy", "svm") else x + 0.3
    net = jn.Net(width, [jn.LayerNorm()], loss=loss)
    expected = reference.run(net, x, y.astype(np.float32))
    assert_close(net.predict(x), expected.prediction, CLOSE, scale=abs(expected.prediction).max())
    assert net.mean_loss(x, y) == pytest.approx(expected.loss, rel=CLOSE)


def test_the_penalty_and_the_clipped_norm_of_millions_of_weights():
    net = jn.Net(3000, [jn.Dense(3000, init=0.1, bias=False)], loss="mse")
    x, weight = np.zeros((1, 3000)), np.float64(np.float32(0.1))
    score = jn.Trainer(net, jn.SGD(300.0), l2=1, clip_norm=0.5).step(x, x)
    assert score == pytest.approx(9e6 * weight**2 / 2, rel=CLOSE)
    assert_close(net.params[::999], np.full(9010, weight - 300 * 0.5 / 3000), CLOSE)


def test_one_id_a_million_times():
    net, rows = jn.Net(jn.Input(ids=3), [jn.Embedding(2, init=0.1)], loss="mse"), 1_000_000
    for gradient in by_every_route(net, np.ones(rows, int), np.zeros((rows, 2))):
        assert_close(gradient, [0, 0, 0.1, 0.1, 0, 0], CLOSE)


def test_dots_and_lengths_over_millions_of_channels():
    x = jn.Input(size := 4_000_000)
    net = jn.Net.from_graph(x, {"dot": jn.Dot()(x, x), "unit": jn.Normalize()(x)})
    found = net.predict(np.full(size, GREY))
    assert_close(found["dot"], [size * float(GREY) ** 2], CLOSE)
    np.testing.assert_allclose(found["unit"], size**-0.5, CLOSE)


def test_a_flat_value_that_is_added_to_millions_of_pixels():
    image, flat, vol = jn.Input((2000, 2000, 1)), jn.Input(1), jn.Vol(1, 1, 1)
    net = jn.Net.from_graph({"image": image, "flat": flat}, jn.Add()(image, flat))
    net.forward({"image": np.zeros((1, *image.shape), np.float32), "flat": vol})
    net.backward(grad=np.full((1, *image.shape), GREY))
    assert_close(vol.dw, [4_000_000 * float(GREY)], CLOSE)
