import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from jitnet.kernels import conv, depthwise
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.window import Window
from jitnet.runtime.chunks import cut
from jitnet.runtime.native.target import JIT_DISABLED
from jitnet.runtime.simd import LANES
from tests.kernels.harness import CLAMP, Bench, blocks, cuts, depths, seeds, sides, summed
from tests.reference import assert_close, layers

PASSES = {
    "conv": (conv.conv_forward, conv.conv_backward_input, conv.conv_backward_weights),
    "depthwise": (
        depthwise.depthwise_forward,
        depthwise.depthwise_backward_input,
        depthwise.depthwise_backward_weights,
    ),
}


def pairs(values):
    return st.tuples(values, values)


# The filter's size, its stride, its dilation, and how much larger than its reach the input is.
geometries = st.tuples(
    pairs(st.integers(1, 2 if JIT_DISABLED else 5)),
    pairs(st.integers(1, 3)),
    pairs(st.integers(1, 2)),
    pairs(sides.map(lambda side: side - 1)),
)


def check(
    kind, seed, chunks, geometry, groups, channels, filters, bias, clamped, pad=layers.NO_PAD
):
    forward, backward_input, backward_weights = PASSES[kind]
    bench, (size, stride, dilation, slack) = Bench(seed), geometry
    height, width = (np.subtract(size, 1) * dilation + 1 + slack).tolist()
    x = bench.normal(chunks.total, height, width, groups * channels)
    w, b = bench.normal(*size, channels, groups * filters), bench.normal(groups * filters * bias)
    expected, backward = layers.conv(x, w, b if bias else 0, stride, pad, dilation, groups)
    dz = bench.normal(*expected.shape)
    expected_dx, expected_dw, expected_db = backward(dz)
    window = Window(
        *x.shape[1:], *expected.shape[1:], *size, *stride, pad[0][0], pad[1][0], *dilation, groups
    )
    x, w, b, dz = map(bench.input, (x, w, b, dz))

    z, epilogue = bench.output(dz.size), CLAMP if clamped else NO_EPILOGUE
    bench.run(forward, z, x, w, b, epilogue, window, chunks)
    assert_close(z, np.clip(expected, *epilogue), scale=1 + abs(expected).max())

    dx = bench.output(x.size)
    bench.run(backward_input, dx, dz, w, window, cut(chunks.total, chunks.size))
    assert_close(dx, expected_dx)

    count = w.size + b.size
    partials = bench.output(blocks(chunks), count)
    sums = [bench.output(partials.size, dtype=np.float64)] * (kind == "depthwise")
    bench.run(backward_weights, partials, count, *sums, dz, x, window, chunks)
    assert_close(summed(partials, chunks), np.append(expected_dw, expected_db)[:count])


@given(
    seeds,
    cuts(parts=3),
    geometries,
    st.integers(1, 3),
    depths,
    depths,
    st.booleans(),
    st.booleans(),
)
@example(0, cut(2, 2), ((1, 1), (1, 1), (1, 1), (11, 12)), 1, 3, 2, True, False)
@example(0, cut(1, 1, 2), ((7, 7), (2, 2), (1, 1), (1, 2)), 1, 6, 2, False, True)
def test_conv(seed, chunks, geometry, groups, channels, filters, bias, clamped):
    check("conv", seed, chunks, geometry, groups, channels, filters, bias, clamped)


@given(
    seeds, cuts(), geometries, depths, st.booleans(), st.booleans(), pairs(pairs(st.integers(0, 4)))
)
@example(0, cut(1, 1), ((2, 5), (1, 1), (1, 1), (0, 40)), 67, True, True, ((1, 0), (2, 2)))
def test_depthwise(seed, chunks, geometry, depth, bias, clamped, pad):
    check("depthwise", seed, chunks, geometry, depth, 1, 1, bias, clamped, pad)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 2), (2, 1), (4, 7), (3, 70)])
@pytest.mark.parametrize("bias", [False, True])
def test_the_usual_depthwise_filter(height, width, bias):
    geometry, depth = ((3, 3), (1, 1), (1, 1), (height - 3, width - 3)), 2 * LANES
    check("depthwise", 0, cut(3, 2), geometry, depth, 1, 1, bias, bias, ((1, 1), (1, 1)))
