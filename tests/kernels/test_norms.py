import numpy as np
from hypothesis import assume, example, given
from hypothesis import strategies as st

from jitnet.kernels import affine
from jitnet.kernels import batch_norm as bn
from jitnet.kernels.layer_norm import layer_norm_backward, layer_norm_forward
from jitnet.kernels.lrn import Response, lrn_backward, lrn_forward
from jitnet.kernels.math.matmul import NO_FLOOR
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.runtime.chunks import cut
from tests.kernels.harness import Bench, cuts, depths, seeds, sides, summed
from tests.reference import assert_close, layers

EPS, MOMENTUM = 2**-6, 0.25


@given(seeds, cuts(), sides, depths, st.sampled_from([0, 1000]))
@example(0, cut(2, 1), 2 * SUMMED_ROWS + 3, 3, 0)
def test_batch_norm(seed, chunks, pixels, depth, mean):
    assume(chunks.total * pixels > 1)
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy = np.float32(mean + bench.normal(*shape)).astype(float), bench.normal(*shape)
    params, old_state = bench.normal(2, depth), abs(bench.normal(2, depth))
    expected, backward = layers.batch_norm(x, *params, EPS)
    expected_dx, *expected_grads = backward(dy)
    expected_state = layers.running_moments(x, *old_state, MOMENTUM)

    norm, (x, dy, params) = bn.Norm(pixels, depth, EPS, MOMENTUM), map(bench.input, (x, dy, params))
    sums, moments = bench.output(chunks.last, 3, depth, dtype=np.float64), bench.output(3, depth)
    state, table = bench.writable(old_state), bench.output(affine.coefficients_size(depth))
    y, dx, grads = bench.output(*shape), bench.output(*shape), bench.output(2, depth)
    bench.run(bn.batch_norm_sums, sums, x, norm, chunks)
    bench.run(bn.batch_norm_statistics, moments, state, sums, norm, chunks)
    bench.run(bn.batch_norm_coefficients, table, moments, params, norm)
    bench.run(affine.affine_forward, y, x, table, NO_FLOOR, pixels, depth, chunks)
    np.testing.assert_allclose(state, np.ravel(expected_state), rtol=2e-5, atol=1e-6)
    assert_close(y, expected)

    bench.run(bn.batch_norm_gradient_sums, sums, dy, x, moments, norm, chunks)
    bench.run(bn.batch_norm_backward_params, grads, table, sums, moments, params, norm, chunks)
    bench.run(bn.batch_norm_backward, dx, dy, x, table, norm, chunks)
    assert_close(grads, expected_grads)
    assert_close(dx, expected_dx, scale=1 + abs(expected_dx).max())


@given(seeds, cuts(), sides, depths, st.booleans())
def test_affine(seed, chunks, pixels, depth, relu):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, (scale, offset) = bench.normal(*shape), bench.normal(*shape), bench.normal(2, depth)
    table, floor = bench.input(affine.constant_coefficients(scale, offset)), 0 if relu else NO_FLOOR

    y, dx = bench.output(*shape), bench.output(*shape)
    bench.run(affine.affine_forward, y, bench.input(x), table, floor, pixels, depth, chunks)
    bench.run(affine.affine_backward, dx, bench.input(dy), table, pixels, depth, chunks)
    assert_close(y, np.maximum(x * scale + offset, floor), scale=1)
    assert_close(dx, dy * scale)


@given(seeds, cuts(), depths)
def test_standardizing(seed, chunks, depth):
    bench = Bench(seed)
    x, mean, std = bench.normal(chunks.total, depth), bench.normal(depth), bench.normal(depth) ** 2
    table, y = bench.writable(np.zeros(affine.coefficients_size(depth))), bench.output(x.size)
    bench.run(affine.standardizing_coefficients, table, bench.input(mean), bench.input(std))
    bench.run(affine.affine_forward, y, bench.input(x), table, NO_FLOOR, 1, depth, chunks)
    np.testing.assert_allclose(y, ((x - mean) / std).ravel(), rtol=1e-6)


@given(seeds, cuts(), sides, depths)
def test_layer_norm(seed, chunks, pixels, depth):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, params = bench.normal(*shape), bench.normal(*shape), bench.normal(2, depth)
    expected, backward = layers.layer_norm(x, *params, EPS)
    expected_dx, *expected_grads = backward(dy)

    norm, (x, dy, params) = bn.Norm(pixels, depth, EPS, 0.0), map(bench.input, (x, dy, params))
    y, dx = bench.output(*shape), bench.output(*shape)
    moments, partials = bench.output(chunks.total, pixels, 2), bench.output(chunks.last, 2, depth)
    bench.run(layer_norm_forward, y, moments, x, params, norm, chunks)
    sums = bench.output(partials.size, dtype=np.float64)
    bench.run(layer_norm_backward, dx, partials, sums, dy, x, moments, params, norm, chunks)
    assert_close(y, expected)
    assert_close(dx, expected_dx, scale=1 + abs(expected_dx).max())
    assert_close(summed(partials, chunks), expected_grads)


@given(seeds, cuts(), sides, depths, st.integers(1, 10), st.sampled_from([0.5, 0.75, 2.0]))
def test_lrn(seed, chunks, pixels, depth, size, beta):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, settings = bench.normal(*shape), bench.normal(*shape), (size, 1.5, beta, 2.0)
    expected, backward = layers.lrn(x, *settings)

    response, lines = (
        Response(pixels, depth, *settings),
        bench.output(chunks.last, depth + size - 1),
    )
    x, (y, bases, dx) = bench.input(x), (bench.output(*shape) for _ in range(3))
    bench.run(lrn_forward, y, bases, lines, x, response, chunks)
    bench.run(lrn_backward, dx, lines, bench.input(dy), x, y, bases, response, chunks)
    assert_close(y, expected)
    assert_close(dx, backward(dy))
