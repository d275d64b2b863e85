import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.channels import Move, move_channels, spread_backward, spread_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.merge import (
    add_backward,
    add_forward,
    dot_backward,
    dot_forward,
    multiply_elements,
)
from jitnet.kernels.normalize import normalize_backward, normalize_forward
from jitnet.runtime.chunks import cut
from tests.kernels.harness import CLAMP, Bench, cuts, depths, seeds, sides
from tests.reference import assert_close, layers

few = st.integers(0, 9)


@given(seeds, cuts(), depths, st.sampled_from([1.0, -1.0]), st.sampled_from([NO_EPILOGUE, CLAMP]))
def test_add_and_subtract(seed, chunks, width, sign, epilogue):
    bench = Bench(seed)
    a, b, dy = bench.normal(3, chunks.total, width)
    expected, backward = (layers.add if sign > 0 else layers.subtract)(a, b)
    y, db = bench.output(*a.shape), bench.output(*a.shape)
    bench.run(add_forward, y, bench.input(a), bench.input(b), sign, epilogue, width, chunks)
    bench.run(add_backward, db, bench.input(dy), sign, width, chunks)
    assert_close(y, np.clip(expected, *epilogue), 1e-6)
    assert_close(db, backward(dy)[1], 0)


@given(seeds, cuts(), depths)
def test_multiply(seed, chunks, width):
    bench = Bench(seed)
    a, b = bench.normal(2, chunks.total, width)
    y = bench.output(*a.shape)
    bench.run(multiply_elements, y, bench.input(a), bench.input(b), width, chunks)
    assert_close(y, a * b, 1e-6)


@given(seeds, cuts(), sides, depths)
def test_dot(seed, chunks, pixels, depth):
    bench = Bench(seed)
    (a, b), dy = bench.normal(2, chunks.total, pixels, depth), bench.normal(chunks.total, pixels, 1)
    expected, backward = layers.dot(a, b)
    y, da, sizes = bench.output(*dy.shape), bench.output(*a.shape), (pixels, depth, chunks)
    bench.run(dot_forward, y, bench.input(a), bench.input(b), *sizes)
    bench.run(dot_backward, da, bench.input(dy), bench.input(b), *sizes)
    assert_close(y, expected, 1e-6)
    assert_close(da, backward(dy)[0], 1e-6)


@given(seeds, cuts(), sides, depths, st.sampled_from([1, 0, 1e-20, 1e25]))
def test_normalize_even_what_float32_cannot_square(seed, chunks, pixels, depth, scale):
    bench = Bench(seed)
    x, dy = bench.normal(2, chunks.total, pixels, depth)
    x = (x * scale).astype(np.float32).astype(float)
    expected, backward = layers.normalize(x)
    y, dx, sizes = bench.output(*x.shape), bench.output(*x.shape), (pixels, depth, chunks)
    lengths = bench.output(chunks.total, pixels, dtype=np.float64)
    bench.run(normalize_forward, y, lengths, bench.input(x), *sizes)
    bench.run(normalize_backward, dx, bench.input(dy), y, lengths, *sizes)
    np.testing.assert_allclose(y, expected.ravel(), rtol=1e-6)
    divisors = np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), layers.SHORTEST)
    assert_close(dx.reshape(x.shape) * divisors, backward(dy) * divisors, scale=abs(dy).max())


@given(seeds, cuts(), sides, depths, few, few)
def test_a_slice_and_its_gradient(seed, chunks, pixels, channels, before, after):
    bench, depth = Bench(seed), before + channels + after
    x, dy = bench.normal(chunks.total, pixels, depth), bench.normal(chunks.total, pixels, channels)
    expected, backward = layers.channels(x, before, before + channels)
    move = Move(pixels, channels, depth, before, channels, 0)
    y, dx, joined = bench.output(*dy.shape), bench.output(*x.shape), bench.writable(x)
    bench.run(move_channels, y, bench.input(x), move, False, chunks)
    bench.run(move_channels, dx, bench.input(dy), move.inverse(), True, chunks)
    bench.run(move_channels, joined, bench.input(dy), move.inverse(), False, chunks)
    assert_close(y, expected, 0)
    assert_close(dx, backward(dy), 0)
    assert_close(joined, layers.concat(x[..., :before], dy, x[..., before + channels :])[0], 0)


@given(seeds, cuts(), sides, depths)
def test_spread(seed, chunks, pixels, depth):
    bench = Bench(seed)
    x, dy = bench.normal(chunks.total, depth), bench.normal(chunks.total, 1, pixels, depth)
    expected, backward = layers.spread(x, dy)
    y, dx = bench.output(*dy.shape), bench.output(*x.shape)
    bench.run(spread_forward, y, bench.input(x), pixels, depth, chunks)
    bench.run(spread_backward, dx, bench.input(dy), pixels, depth, chunks)
    assert_close(y, expected, 0)
    assert_close(dx, backward(dy), 1e-6, scale=abs(dy).max())


@pytest.mark.parametrize("at", [0, 16])
def test_a_nan_is_not_swallowed(at):
    x, lengths = np.ones(17, np.float32), np.zeros(1)
    x[at], y = np.nan, np.zeros(17, np.float32)
    add_forward(y, x, x, 1.0, CLAMP, 17, cut(1, 1))
    assert np.flatnonzero(np.isnan(y)).tolist() == [at]
    normalize_forward(y, lengths, x, 1, 17, cut(1, 1))
    assert np.isnan(y).all()
