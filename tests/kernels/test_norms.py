import numpy as np
from hypothesis import assume, example, given
from hypothesis import strategies as st

from jitnet.kernels import batch_norm as bn
from jitnet.kernels.activations import prelu_backward, prelu_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.group_norm import group_norm_backward, group_norm_forward
from jitnet.kernels.layer_norm import (
    layer_norm_backward,
    layer_norm_forward,
    rms_norm_backward,
    rms_norm_forward,
)
from jitnet.kernels.lrn import Response, lrn_backward, lrn_forward
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.runtime.chunks import cut
from tests.kernels.harness import CLAMP, Bench, cuts, depths, seeds, sides, summed
from tests.reference import assert_close, layers

EPS, MOMENTUM = 2**-6, 0.25
ENDS_IN_EMPTY_CHUNKS = cut(4, 1)._replace(total=2)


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
    state, table = bench.writable(old_state), bench.output(bn.coefficients_size(depth))
    y, dx, grads = bench.output(*shape), bench.output(*shape), bench.output(2, depth)
    bench.run(bn.batch_norm_sums, sums, x, norm, chunks)
    bench.run(bn.batch_norm_statistics, moments, state, sums, norm, chunks)
    bench.run(bn.batch_norm_coefficients, table, moments, params, norm)
    bench.run(bn.affine_forward, y, x, table, NO_EPILOGUE, pixels, depth, chunks)
    np.testing.assert_allclose(state, np.ravel(expected_state), rtol=2e-5, atol=1e-6)
    assert_close(y, expected)

    bench.run(bn.batch_norm_gradient_sums, sums, dy, x, moments, norm, chunks)
    bench.run(bn.batch_norm_backward_params, grads, table, sums, moments, params, norm, chunks)
    bench.run(bn.batch_norm_backward, dx, dy, x, table, norm, chunks)
    assert_close(grads, expected_grads)
    assert_close(dx, expected_dx, scale=1 + abs(expected_dx).max())


@given(seeds, cuts(), sides, depths, st.booleans())
def test_affine(seed, chunks, pixels, depth, clamped):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, (scale, offset) = bench.normal(*shape), bench.normal(*shape), bench.normal(2, depth)
    table, epilogue = (
        bench.input(bn.constant_coefficients(scale, offset)),
        CLAMP if clamped else NO_EPILOGUE,
    )

    y, dx = bench.output(*shape), bench.output(*shape)
    bench.run(bn.affine_forward, y, bench.input(x), table, epilogue, pixels, depth, chunks)
    bench.run(bn.affine_backward, dx, bench.input(dy), table, pixels, depth, chunks)
    assert_close(y, np.clip(x * scale + offset, *epilogue), scale=1)
    assert_close(dx, dy * scale)


@given(seeds, cuts(), depths)
def test_standardizing(seed, chunks, depth):
    bench = Bench(seed)
    x, mean, std = bench.normal(chunks.total, depth), bench.normal(depth), bench.normal(depth) ** 2
    table, y = bench.writable(np.zeros(bn.coefficients_size(depth))), bench.output(x.size)
    bench.run(bn.standardizing_coefficients, table, bench.input(mean), bench.input(std))
    bench.run(bn.affine_forward, y, bench.input(x), table, NO_EPILOGUE, 1, depth, chunks)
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


def gradient_buffers(bench, shape, size, chunks):
    sums = bench.output(chunks.last, size, dtype=np.float64)
    return bench.output(*shape), bench.output(chunks.last, size), sums


@given(seeds, cuts(), sides, depths, st.sampled_from([1, 2.0**80]))
@example(0, ENDS_IN_EMPTY_CHUNKS, 1, 5, 1)
def test_rms_norm(seed, chunks, pixels, depth, size):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, gamma = size * bench.normal(*shape), bench.normal(*shape), bench.normal(depth)
    expected, backward = layers.rms_norm(x, gamma, EPS)
    expected_dx, expected_dgamma = backward(dy)
    terms = abs(dy * gamma / np.sqrt((x**2).mean(axis=-1, keepdims=True) + EPS)).max()

    norm, (x, dy, gamma) = bn.Norm(pixels, depth, EPS, 0.0), map(bench.input, (x, dy, gamma))
    y, shrinks = bench.output(*shape), bench.output(chunks.total, pixels)
    dx, partials, sums = gradient_buffers(bench, shape, depth, chunks)
    bench.run(rms_norm_forward, y, shrinks, x, gamma, norm, chunks)
    bench.run(rms_norm_backward, dx, partials, sums, dy, x, shrinks, gamma, norm, chunks)
    assert_close(y, expected)
    assert_close(dx, expected_dx, 2e-6, scale=terms)
    assert_close(summed(partials, chunks), expected_dgamma)


@given(seeds, cuts(), sides, st.integers(1, 3), depths, st.sampled_from([0, 1000]), st.booleans())
@example(0, cut(2, 1), 2 * SUMMED_ROWS + 3, 2, 3, 1000, False)
@example(0, ENDS_IN_EMPTY_CHUNKS, 1, 3, 1, 0, False)
def test_group_norm(seed, chunks, pixels, groups, channels, mean, clamped):
    depth, epilogue = groups * channels, CLAMP if clamped else NO_EPILOGUE
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy = np.float32(mean + bench.normal(*shape)).astype(float), bench.normal(*shape)
    params = bench.normal(2, depth)
    expected, backward = layers.group_norm(x, *params, groups, EPS)
    expected_dx, *expected_grads = backward(dy)

    x, dy, params = map(bench.input, (x, dy, params))
    y, moments = bench.output(*shape), bench.output(chunks.total, groups, 2, dtype=np.float64)
    sums = bench.output(chunks.last, 3, depth, dtype=np.float64)
    scratch = sums, bench.output(chunks.last, bn.coefficients_size(depth))
    dx, partials, totals = gradient_buffers(bench, shape, 2 * depth, chunks)
    rest = bn.Norm(pixels, depth, EPS, 0.0), groups, chunks
    bench.run(group_norm_forward, y, moments, *scratch, x, params, epilogue, *rest)
    bench.run(group_norm_backward, dx, partials, totals, *scratch, dy, x, moments, params, *rest)
    assert_close(y, np.clip(expected, *epilogue), scale=abs(expected).max())
    assert_close(dx, expected_dx, scale=1 + abs(expected_dx).max())
    assert_close(summed(partials, chunks), expected_grads)
    assert pixels * channels > 1 or not dx.any()


@given(seeds, cuts(), sides, depths)
@example(0, cut(2, 1), 2 * SUMMED_ROWS + 3, 3)
@example(0, ENDS_IN_EMPTY_CHUNKS, 1, 5)
def test_prelu(seed, chunks, pixels, depth):
    bench, shape = Bench(seed), (chunks.total, pixels, depth)
    x, dy, slopes = np.round(4 * bench.normal(*shape)), bench.normal(*shape), bench.normal(depth)
    expected, backward = layers.prelu(x, slopes)
    expected_dx, expected_dslopes = backward(dy)

    y, (x, dy, slopes) = bench.output(*shape), map(bench.input, (x, dy, slopes))
    dx, partials, sums = gradient_buffers(bench, shape, depth, chunks)
    bench.run(prelu_forward, y, x, slopes, pixels, chunks)
    bench.run(prelu_backward, dx, partials, sums, dy, x, slopes, pixels, chunks)
    assert_close(y, expected, 1e-7)
    assert_close(dx, expected_dx, 1e-7)
    assert_close(summed(partials, chunks), expected_dslopes)
