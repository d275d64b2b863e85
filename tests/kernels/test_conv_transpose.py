import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels import conv_transpose as passes
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.layers.resize import spread
from tests.kernels.harness import CLAMP, Bench, cuts, depths, seeds, sides, summed
from tests.reference import assert_close, layers

pairs = st.tuples(st.integers(1, 3), st.integers(1, 3))
images = st.tuples(sides, sides, depths)
epilogues = st.sampled_from([NO_EPILOGUE, CLAMP])


def case(bench, chunks, image, filters, size, stride, extra, bias, epilogue):
    """Return a forward pass's last arguments, and what it should give."""
    x, w = bench.normal(chunks.total, *image), bench.normal(*size, filters, image[-1])
    b = bench.normal(filters * bias)
    window, _ = spread(image, size, stride, layers.NO_PAD, extra, filters)
    z, _ = layers.conv_transpose(x, w, b if bias else 0, stride, layers.NO_PAD, extra)
    return (
        (*map(bench.input, (x, w, b)), epilogue, window, chunks),
        np.clip(z, *epilogue),
        abs(z).max(),
    )


@pytest.mark.parametrize("long", [False, True])
@given(seeds, cuts(), images, depths, pairs, pairs, st.booleans(), epilogues)
def test_any_windows(long, seed, chunks, image, filters, size, stride, bias, epilogue):
    bench, extra = Bench(seed), (seed % stride[0], seed % stride[1])
    rest, expected, scale = case(bench, chunks, image, filters, size, stride, extra, bias, epilogue)
    z = bench.output(expected.size)
    if long:
        bench.run(passes.conv_transpose_long, z, bench.output(z.size, dtype=np.float64), *rest)
    else:
        bench.run(passes.conv_transpose_forward, z, *rest)
    assert_close(z, expected, scale=scale)


@given(seeds, cuts(parts=4), images, depths, pairs, st.booleans(), epilogues)
def test_windows_that_tile(seed, chunks, image, filters, size, bias, epilogue):
    bench = Bench(seed)
    rest, expected, scale = case(bench, chunks, image, filters, size, size, (0, 0), bias, epilogue)
    z, biases = bench.output(expected.size), bench.output(chunks.last, size[1], filters)
    bench.run(passes.conv_transpose_tiled, z, biases, *rest)
    assert_close(z, expected, scale=scale)


@given(seeds, cuts(), sides, depths)
def test_the_bias_gradient(seed, chunks, pixels, depth):
    bench = Bench(seed)
    dy, partials = bench.normal(chunks.total, pixels, depth), bench.output(chunks.last, depth)
    bench.run(passes.conv_transpose_backward_bias, partials, bench.input(dy), pixels, depth, chunks)
    assert_close(summed(partials, chunks), dy.sum(axis=(0, 1)), scale=1)
