"""Each fast route against the plain passes, forced onto shapes where it would not be chosen."""

import copy
import math
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import jitnet as jn
from jitnet.engine import cuts
from jitnet.engine.routes import fast_conv, packed, sequence
from jitnet.engine.routes.fast_conv import Winograd
from jitnet.kernels.fast import few_rows
from jitnet.runtime.native.target import JIT_DISABLED
from jitnet.runtime.simd import LANES
from tests.engine.plans import kernels_in, plan_of
from tests.kernels.harness import batches, depths, seeds
from tests.reference import assert_close

sides = st.integers(1, 6 if JIT_DISABLED else 19)
widths = depths | st.integers(4 * LANES, 20 * LANES)
small = st.integers(1, 3)
pairs = st.tuples(small, small)


def forcing(*, winograd=False, by_winners=False, shared=False):
    """Make routes free or endless, and with `shared`, cut even the smallest work into chunks."""
    stack = ExitStack()
    for *estimate, chosen in (
        (Winograd, "cycles", winograd),
        (fast_conv, "winners_cycles", by_winners),
    ):
        stack.enter_context(mock.patch.object(*estimate, return_value=0 if chosen else 1e99))
    if shared:
        stack.enter_context(
            mock.patch.multiple(cuts, SERIAL_WORK=0, TASK_WORK=2000, SPAN_FLOATS=64)
        )
    return stack


def kernels_of(net, rows):
    return kernels_in(plan_of(net, rows)[0])


def random_net(shape, layers, seed, loss="mse"):
    try:
        net = jn.Net(shape, layers, loss=loss, seed=seed)
    except ValueError:  # a window does not fit
        assume(False)
    net.params[:] += np.random.default_rng(seed).normal(0, 0.1, net.params.size)
    return net


def assert_like_plain(net, rows, kernel):
    assert kernel is None or kernel in kernels_of(net, rows)
    rng, fast = np.random.default_rng(net.seed), copy.deepcopy(net)
    x, y = rng.normal(size=(rows, *net.input_shape)), rng.random((rows, *net.output_shape))
    y = y / y.sum(axis=1, keepdims=True) if net.loss.task == "classes" else y
    gradient, score = net.gradient_and_score(x, y)
    assert jn.Trainer(fast, jn.SGD(0.0)).step(x, y) == pytest.approx(score, rel=2e-5)
    for layer, expected in zip(fast.layers, gradient, strict=True):
        for name in layer.grads if layer.trainable else ():
            assert_close(layer.grads[name], expected[name], 2e-5, scale=abs(gradient.flat).max())
    if net.loss.task == "values":
        assert_close(
            jn.Predictor(fast).predict(x), np.asarray(net.forward(x)).reshape(y.shape), 2e-5
        )


@given(st.data(), seeds, batches, st.sampled_from([3, 5]), st.booleans(), st.booleans())
def test_winograd(data, seed, rows, size, bias, shared):
    shape, filters = data.draw(st.tuples(sides, sides, depths)), data.draw(depths)
    conv = jn.Conv(filters, size, pad=data.draw(st.sampled_from([0, 1, "same"])), bias=bias)
    # With a layer before it, it needs dx. Frozen, it needs nothing else.
    before, conv.trainable = data.draw(st.sampled_from([(0, True), (1, True), (1, False)]))
    net = random_net(shape, [jn.Conv(shape[2], 1)] * before + [conv], seed)
    with forcing(winograd=True, shared=shared):
        assert_like_plain(net, rows, "winograd_backward")


@given(st.data(), seeds, batches, st.sampled_from([None, "relu"]), st.booleans(), st.booleans())
def test_winners(data, seed, rows, activation, bias, shared):
    shape, filters = data.draw(st.tuples(sides, sides, depths)), data.draw(depths)
    stride, dilation = data.draw(st.sampled_from([(1, 1), ((2, 1), 1), (2, (2, 1))]))
    options = {"stride": stride, "dilation": dilation, "activation": activation, "bias": bias}
    conv = jn.Conv(filters, data.draw(pairs), pad=data.draw(st.integers(0, 2)), **options)
    pool = jn.MaxPool(data.draw(pairs), stride=data.draw(st.none() | pairs))
    net = random_net(shape, [jn.Conv(shape[2], 1)] * data.draw(st.booleans()) + [conv, pool], seed)
    with forcing(by_winners=True, shared=shared):
        assert_like_plain(net, rows, "winners_backward")


@given(seeds, st.tuples(sides, sides, small), st.booleans(), st.booleans(), st.integers(0, 1))
def test_a_pool_that_leaves_out_the_last_rows_and_columns(seed, shape, winograd, by_winners, pad):
    layers = [jn.Conv(5, 1), jn.Conv(9, 3, pad=1), jn.Activation("relu"), jn.MaxPool(3, pad=pad)]
    with forcing(winograd=winograd, by_winners=by_winners, shared=True):
        assert_like_plain(random_net(shape, layers, seed), 2, None)


@given(seeds, small, depths, depths, st.booleans(), st.booleans())
def test_few_rows(seed, rows, inputs, units, bias, shared):
    layers = [jn.Dense(units, activation="relu", bias=bias), jn.Dense(inputs, bias=bias)]
    with forcing(shared=shared), mock.patch.object(few_rows, "MOST_UNITS", 0):
        assert_like_plain(random_net(inputs, layers, seed), rows, "few_rows_backward_input")


@given(seeds, small, depths, st.integers(1, few_rows.MOST_UNITS), st.booleans())
def test_few_units(seed, rows, inputs, units, bias):
    layers = [jn.Dense(inputs), jn.Dense(units, activation="relu", bias=bias), jn.Dense(2)]
    assert_like_plain(random_net(3, layers, seed), rows, "few_units_backward_input")


@given(seeds, st.integers(1, 12) | st.just(100), depths, widths, st.booleans(), st.booleans())
def test_packed_weights(seed, rows, inputs, units, bias, shared):
    net = random_net(inputs, [jn.Dense(units, activation="relu", bias=bias)], seed)
    x = np.random.default_rng(seed).normal(size=(rows, inputs))
    with forcing(shared=shared), mock.patch.object(packed, "suits", return_value=True):
        outputs = jn.Predictor(net).predict(x)
    assert_close(outputs, net.activations(x)[0])


@given(seeds, st.integers(LANES, 3 * LANES), st.integers(2, 32), st.sampled_from([0, 0.2]))
def test_few_classes(seed, rows, classes, smoothing):
    loss = jn.losses.CrossEntropy(label_smoothing=smoothing)
    net = random_net(3, [jn.Dense(classes)], seed, loss)
    assert_like_plain(net, rows, None)
    x = np.random.default_rng(seed).normal(0, 30, (rows, 3))
    logits = net.activations(x)[0].astype(np.float64)
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    assert_close(net.predict(x), powers / powers.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    ("shape", "layers", "kernel"),
    [
        ((14, 14, 64), [jn.Conv(64, 3, pad=1)], "winograd_backward"),
        ((14, 14, 1), [jn.Conv(64, 3, pad=1)], "conv_backward_weights"),
        ((14, 14, 64), [jn.Conv(64, 3, stride=2)], "conv_backward_weights"),
        ((14, 14, 8), [jn.Conv(16, 5, activation="relu"), jn.MaxPool(3)], "winners_backward"),
    ],
)
def test_the_estimates_choose_the_route_that_suits_a_shape(shape, layers, kernel):
    assert kernel in kernels_of(jn.Net(shape, layers), 64)


def test_large_work_is_cut_for_many_cores():
    def chunks(rows, work_per_row):
        return cuts.Cuts(rows, [cuts.Cost(1000, 1000, work_per_row // 2000)], True).samples.last

    assert [chunks(8, 4000), chunks(64, 10**6), chunks(64, 2 * 10**8)] == [1, 16, 64]
    wide = cuts.Cost(4096, 1, 4096 * 4096)
    assert cuts.Cuts(1024, [wide], True).weight_gradient(wide)[1:] == (64, 1024, 1024, 64)
    assert math.log2(cuts.Cuts(1, [wide], False).product(wide).last) >= 4


def test_cells_that_a_pool_leaves_out_keep_no_gradient_from_the_last_step():
    layers = [jn.Conv(3, 1), jn.BatchNorm(), jn.Conv(4, 1), jn.MaxPool(2)]
    net, rng = jn.Net((3, 3, 2), layers, loss="mse", seed=0), np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3, 3, 2)), rng.normal(size=(2, 1, 1, 4))
    expected = net.gradient_and_score(x, y, train=True)[0].flat
    trainer = jn.Trainer(net, jn.SGD(0.0))
    with forcing():
        for _ in range(2):
            trainer.step(x, y)
            assert_close(net.grads, expected, 2e-5)


@given(seeds, small, st.tuples(sides, sides, depths), widths, pairs, pairs, st.booleans())
def test_packed_filters(seed, rows, shape, filters, size, stride, shared):
    net = random_net(shape, [jn.Conv(filters, size, stride=stride, pad=1, activation="relu")], seed)
    x = np.random.default_rng(seed).normal(size=(rows, *shape))
    with forcing(shared=shared), mock.patch.object(packed, "suits", return_value=True):
        assert_close(jn.Predictor(net).predict(x), net.activations(x)[0])


@given(seeds, small, st.tuples(sides, sides, depths), depths, st.sampled_from([3, 5]))
def test_winograd_with_its_points_shared_out(seed, rows, shape, filters, size):
    net = random_net(shape, [jn.Conv(shape[2], 1), jn.Conv(filters, size, pad="same")], seed)
    with forcing(winograd=True), mock.patch.object(Winograd, "_shares_points", True):
        assert_like_plain(net, rows, "winograd_products")


@given(seeds, small, st.tuples(sides, sides, depths), depths, st.sampled_from(["same", 2]))
def test_winograd_on_small_tiles(seed, rows, shape, filters, pad):
    net = random_net(shape, [jn.Conv(filters, 3, pad=pad, activation="relu")], seed)
    x = 3 + np.random.default_rng(seed).normal(size=(rows, *shape))
    forced = mock.patch.multiple(Winograd, _shares_points=True, _takes_small_tiles=True)
    with forcing(winograd=True), forced:
        served = jn.Predictor(net).predict(x)
    assert_close(served, net.activations(x)[0])


wild_values = st.sampled_from([-9999, 1e6, 1e20, -1e36])


def assert_wild_cells_spoil_nothing(net, x, value, rng):
    """Make a cell of every other sample wild, and compare with the plain passes."""
    tame = [np.asarray(net.forward(sample[np.newaxis]))[0].copy() for sample in x]
    for sample in x[::2]:
        sample[tuple(rng.integers(sample.shape[:-1]))] = value
    expected = np.array([np.asarray(net.forward(sample[np.newaxis]))[0].copy() for sample in x])
    far = np.broadcast_to((expected == tame).all(axis=-1, keepdims=True), expected.shape)
    for model in (net, jn.Predictor(net)):
        outputs = np.reshape(model.predict(x), expected.shape)
        assert_close(outputs, expected)
        assert_close(outputs[far], expected[far], scale=abs(np.array(tame)).max())


@given(st.data(), seeds, small, st.sampled_from([3, 5]), wild_values, st.booleans())
def test_winograd_beside_wild_pixels(data, seed, rows, size, value, shared):
    shape, filters = data.draw(st.tuples(sides, sides, depths)), data.draw(depths)
    conv = jn.Conv(filters, size, pad=data.draw(st.sampled_from([0, "same", 5])))
    net, rng = random_net(shape, [conv], seed), np.random.default_rng(seed)
    by_points, small_tiles = data.draw(st.sampled_from([(0, 0), (1, 0), (1, size == 3)]))
    route = mock.patch.multiple(Winograd, _shares_points=by_points, _takes_small_tiles=small_tiles)
    with forcing(winograd=True, shared=shared), route:
        assert_wild_cells_spoil_nothing(net, rng.normal(size=(rows, *shape)), value, rng)


@given(st.data(), seeds, small, st.integers(3, 5), wild_values, st.booleans())
def test_winograd_beside_wild_steps(data, seed, rows, size, value, shared):
    steps, depth, filters = data.draw(st.tuples(sides, depths, depths))
    conv = jn.Conv1D(filters, size, pad=data.draw(st.sampled_from(["causal", 0, "same", (7, 6)])))
    net = random_net(jn.Input(depth, sequence=True), [conv], seed)
    rng = np.random.default_rng(seed)
    with forcing(shared=shared), mock.patch.object(sequence, "_suits_winograd", return_value=True):
        assert_wild_cells_spoil_nothing(net, rng.normal(size=(rows, 5 * steps, depth)), value, rng)


@given(st.data(), seeds, st.sampled_from([3, 5]), st.booleans(), st.booleans(), st.booleans())
def test_winograd_backward_with_some_samples_taken_directly(
    data, seed, size, is_sequence, trainable, shared
):
    height, width, depth, filters = data.draw(st.tuples(sides, sides, depths, depths))
    cells, kind = ((5 * width,), jn.Conv1D) if is_sequence else ((height, width), jn.Conv)
    layers = [kind(depth, 1), kind(filters, size, pad="same")]
    layers[1].trainable = trainable
    net = random_net(jn.Input(2, sequence=True) if is_sequence else (*cells, 2), layers, seed)
    rng, trainer = np.random.default_rng(seed), jn.Trainer(copy.deepcopy(net), jn.SGD(0.0))
    suits = mock.patch.object(
        sequence, "_suits_winograd", lambda plan, s, _: plan.fast and s.size > 1
    )
    for wild in (
        rng.random(5) < 0.5,
        np.zeros(5, bool),
    ):  # step 1 must leave nothing behind
        x, y = rng.normal(size=(5, *cells, 2)), rng.normal(size=(5, *cells, filters))
        x[(wild, *rng.integers(cells))] = 1e5
        with forcing(winograd=True, shared=shared), suits:
            trainer.step(x, y)
        for layer, expected in zip(
            trainer.net.layers, net.gradient_and_score(x, y)[0], strict=True
        ):
            if layer.trainable:
                assert_close(layer.grads["W"], expected["W"], 1e-4)
