import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.math.spans import sum_partials
from jitnet.kernels.resize import (
    Frame,
    Zoom,
    bilinear_backward,
    bilinear_forward,
    reframe,
    upsample_backward,
    upsample_forward,
)
from jitnet.runtime.chunks import cut
from tests.kernels.harness import Bench, batches, cuts, depths, seeds, sides
from tests.reference import assert_close, layers

few = st.integers(0, 3)


@given(seeds, cuts(), sides, sides, depths, st.tuples(st.tuples(few, few), st.tuples(few, few)))
def test_padding_and_cropping(seed, chunks, height, width, depth, cells):
    bench = Bench(seed)
    x = bench.normal(chunks.total, height, width, depth)
    expected, backward = layers.pad(x, cells)
    frame = Frame(height, width, depth, *expected.shape[1:3], cells[0][0], cells[1][0])
    dy = bench.normal(*expected.shape)

    y, dx = bench.output(dy.size), bench.output(x.size)
    bench.run(reframe, y, bench.input(x), frame, chunks)
    bench.run(reframe, dx, bench.input(dy), frame.inverse(), chunks)
    assert_close(y, expected, 0)
    assert_close(dx, backward(dy), 0)


@given(seeds, cuts(), sides, sides, depths, st.tuples(st.integers(1, 3), st.integers(1, 3)))
def test_upsample(seed, chunks, height, width, depth, factor):
    bench, zoom = Bench(seed), Zoom(height, width, depth, *factor)
    x = bench.normal(chunks.total, height, width, depth)
    expected, backward = layers.upsample(x, factor)
    dy = bench.normal(*expected.shape)

    y, dx = bench.output(dy.size), bench.output(x.size)
    bench.run(upsample_forward, y, bench.input(x), zoom, chunks)
    bench.run(upsample_backward, dx, bench.input(dy), zoom, chunks)
    assert_close(y, expected, 0)
    assert_close(dx, backward(dy), scale=1)


@given(seeds, cuts(), sides, sides, depths, st.tuples(sides, sides), st.booleans())
def test_bilinear(seed, chunks, height, width, depth, factor, align_corners):
    bench, rest = Bench(seed), (Zoom(height, width, depth, *factor), align_corners, chunks)
    x = bench.normal(chunks.total, height, width, depth)
    expected, backward = layers.bilinear(x, factor, align_corners)
    dy = bench.normal(*expected.shape)

    y, dx = bench.output(dy.size), bench.output(x.size)
    lines = bench.output(chunks.last, *dy.shape[2:], dtype=np.float64)
    bench.run(bilinear_forward, y, bench.input(x), *rest)
    bench.run(bilinear_backward, dx, lines, bench.input(dy), *rest)
    assert_close(y, expected, 1e-6)
    assert_close(dx, backward(dy), scale=1)


@given(seeds, depths, depths, batches)
def test_sum_partials(seed, size, span, copies):
    bench = Bench(seed)
    partials, total = bench.normal(copies, size), bench.output(size)
    bench.run(sum_partials, total, bench.input(partials), cut(size, span))
    assert_close(total, partials.sum(axis=0), scale=1)
