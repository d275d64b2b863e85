import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from jitnet.kernels import pool
from jitnet.kernels.activations import maxout_backward, maxout_forward
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.pool import global_max_pool_backward, global_max_pool_forward
from jitnet.kernels.window import Window
from jitnet.runtime.arrays import NOTHING
from jitnet.runtime.chunks import cut
from tests.kernels.harness import CLAMP, Bench, cuts, depths, seeds, sides
from tests.reference import assert_close, layers


@st.composite
def axes(draw):
    """One direction of a pool: the input's side, the window's, the stride and both pads."""
    size = draw(st.integers(1, 4))
    pads = draw(st.integers(0, size - 1)), draw(st.integers(0, size - 1))
    return max(draw(sides), size - sum(pads)), size, draw(st.integers(1, 4)), pads


def pooled(operation, x, size, stride, pads):
    y, backward = operation(x, size, stride, pads)
    window = Window(*x.shape[1:], *y.shape[1:], *size, *stride, pads[0][0], pads[1][0], 1, 1, 1)
    return y, backward, window


@given(seeds, cuts(parts=3), axes(), axes(), depths)
@example(0, cut(1, 1), (4, 2, 2, (0, 0)), (5, 2, 2, (0, 1)), 17)
def test_max_pool(seed, chunks, down, across, depth):
    bench, (image, *geometry) = Bench(seed), zip(down, across, strict=True)
    x = bench.normal(chunks.total, *image, depth).round() - 1  # with ties, and mostly below zero
    expected, backward, window = pooled(layers.max_pool, x, *geometry)
    dy = bench.normal(*expected.shape)

    winners, dx = bench.output(dy.size), bench.output(x.size)
    for kept, epilogue in ((NOTHING, CLAMP), (winners, NO_EPILOGUE)):
        y = bench.output(dy.size)
        bench.run(pool.max_pool_forward, y, kept, bench.input(x), epilogue, window, chunks)
        assert_close(y, np.clip(expected, *epilogue), 0)
    samples = cut(chunks.total, chunks.size)
    bench.run(pool.max_pool_backward, bench.input(dy), winners, dx, NO_EPILOGUE, window, samples)
    assert_close(dx, backward(dy))


@given(seeds, cuts(), axes(), axes(), depths)
def test_avg_pool(seed, chunks, down, across, depth):
    bench, (image, *geometry) = Bench(seed), zip(down, across, strict=True)
    x = bench.normal(chunks.total, *image, depth)
    expected, backward, window = pooled(layers.avg_pool, x, *geometry)
    dy = bench.normal(*expected.shape)

    y, dx = bench.output(dy.size), bench.output(x.size)
    bench.run(pool.avg_pool_forward, y, NOTHING, bench.input(x), NO_EPILOGUE, window, chunks)
    bench.run(pool.avg_pool_backward, bench.input(dy), NOTHING, dx, NO_EPILOGUE, window, chunks)
    assert_close(y, expected, scale=1)
    assert_close(dx, backward(dy), scale=1)


@given(seeds, cuts(), sides, depths, st.integers(1, 4), st.integers(0, 3))
def test_maxout(seed, chunks, pixels, outputs, group, leftover):
    bench, depth = Bench(seed), outputs * group + leftover % group
    x = np.round(bench.normal(chunks.total, pixels, depth))
    expected, backward = layers.maxout(x, group)
    dy = bench.normal(*expected.shape)

    y, winners, dx = bench.output(dy.size), bench.output(dy.size), bench.output(x.size)
    bench.run(maxout_forward, y, winners, bench.input(x), pixels, depth, group, chunks)
    bench.run(maxout_backward, dx, bench.input(dy), winners, pixels, depth, group, chunks)
    assert_close(y, expected, 0)
    assert_close(dx, backward(dy), 0)


@given(seeds, cuts(), sides, depths, st.sampled_from([0, -np.inf, np.inf, np.nan]))
def test_global_max_pool_with_ties_and_odd_values(seed, chunks, pixels, depth, odd):
    bench = Bench(seed)
    x, dy = np.round(bench.normal(chunks.total, pixels, depth)), bench.normal(chunks.total, depth)
    x[bench.normal(*x.shape) > 0.7] = odd
    expected, backward = layers.global_max_pool(x)

    x, y, dx = bench.input(x), bench.output(dy.size), bench.output(x.size)
    bench.run(global_max_pool_forward, y, x, pixels, depth, chunks)
    bench.run(global_max_pool_backward, dx, bench.input(dy), x, y, pixels, depth, chunks)
    np.testing.assert_array_equal(y, expected.ravel())
    assert_close(dx, backward(dy), 0)
