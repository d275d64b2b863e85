import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels import conv_transpose as passes
from jitnet.kernels.math import NO_FLOOR
from jitnet.layers.sliding import spread
from tests.kernels.harness import Bench, cuts, depths, seeds, sides, summed
from tests.reference import assert_close, layers

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
images = st.tuples(sides, sides, depths)
floors = st.sampled_from([0.0, NO_FLOOR])


def case(bench, chunks, image, filters, size, stride, extra, bias, floor):
    """Return a forward pass's last arguments, and what it should give."""
    x, w = bench.normal(chunks.total, *image), bench.normal(*size, filters, image[-1])
    b = bench.normal(filters * bias)
    window, _ = spread(image, size, stride, layers.NO_PAD, extra, filters)
    z, _ = layers.conv_transpose(x, w, b if bias else 0, stride, layers.NO_PAD, extra)
    return (*map(bench.input, (x, w, b)), floor, window, chunks), np.maximum(z, floor), abs(z).max()


@pytest.mark.parametrize("long", [False, True])
@given(seeds, cuts(), images, depths, pairs, pairs, st.booleans(), floors)
def test_any_windows(long, seed, chunks, image, filters, size, stride, bias, floor):
    bench, extra = Bench(seed), (seed % stride[0], seed % stride[1])
    rest, expected, scale = case(bench, chunks, image, filters, size, stride, extra, bias, floor)
    z = bench.output(expected.size)
    if long:
        bench.run(passes.conv_transpose_long, z, bench.output(z.size, dtype=np.float64), *rest)
    else:
        bench.run(passes.conv_transpose_forward, z, *rest)
    assert_close(z, expected, scale=scale)


@given(seeds, cuts(parts=4), images, depths, pairs, st.booleans(), floors)
def test_windows_that_tile(seed, chunks, image, filters, size, bias, floor):
    bench = Bench(seed)
    rest, expected, scale = case(bench, chunks, image, filters, size, size, (0, 0), bias, floor)
    z, biases = bench.output(expected.size), bench.output(chunks.last, size[1], filters)
    bench.run(passes.conv_transpose_tiled, z, biases, *rest)
    assert_close(z, expected, scale=scale)


@given(seeds, cuts(), sides, depths)
def test_the_bias_gradient(seed, chunks, pixels, depth):
    bench = Bench(seed)
    dy, partials = bench.normal(chunks.total, pixels, depth), bench.output(chunks.last, depth)
    bench.run(passes.conv_transpose_backward_bias, partials, bench.input(dy), pixels, depth, chunks)
    assert_close(summed(partials, chunks), dy.sum(axis=(0, 1)), scale=1)
