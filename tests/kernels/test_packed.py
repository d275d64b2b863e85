"""Packing a matrix in each format, and the passes that read it."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.fast.packed import FEW_ROWS, MOST_TERMS, PANEL_TERMS, STRIP
from jitnet.kernels.window import Window
from jitnet.runtime import NOTHING, cut
from jitnet.runtime.native.target import JIT_DISABLED
from jitnet.runtime.simd import LANES
from jitnet.weights.formats import FORMATS, pack, packed_size
from tests.kernels.harness import Bench, cuts, depths, seeds
from tests.reference.compare import assert_close

RELU = Epilogue(0.0, np.inf)
each_format = pytest.mark.parametrize("format", FORMATS)
# Whole strips, and a last one for each width of tile.
widths = st.builds(
    lambda strips, rest: strips * STRIP + rest,
    st.integers(0, 3 if JIT_DISABLED else 7),
    st.sampled_from([1, LANES, LANES + 3, 3 * LANES, 3 * LANES + 1, STRIP - 1, STRIP]),
)


def exact_in(format, values):
    values = np.asarray(values, np.float32)
    if format == "bfloat16":
        return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return values.astype(format).astype(np.float32)


def guarded(bench, matrix, format):
    """Pack into memory whose spare values, like its guards, are NaN."""
    memory = bench.input(np.zeros(packed_size(*matrix.shape, format)))
    memory.view(np.int32)[:] = -1
    return pack(matrix, format, memory)


def product(bench, x, w, b, epilogue=NO_EPILOGUE, *, block=None, down=1, across=1):
    pixel = Window(1, 1, w.terms, 1, 1, w.units, 1, 1, 1, 1, 0, 0, 1, 1, 1)
    z, chunks = bench.output(len(x), w.units), cut(len(x), block or len(x), down * across)
    bench.run(w.passes.product, z, bench.input(x), w.strips, b, epilogue, pixel, across, chunks)
    return z.reshape(len(x), -1)


def row_product(bench, x, w, b, epilogue=NO_EPILOGUE, *, block=None, parts=1):
    z, chunks = bench.output(len(x), w.units), cut(len(x), block or len(x), parts)
    bench.run(w.passes.row_product, z, bench.input(x), w.strips, b, epilogue, chunks)
    return z.reshape(len(x), -1)


@each_format
@given(seeds, depths, widths, st.booleans(), st.booleans())
def test_unpacking_gives_back_the_matrix(format, seed, terms, units, from_view, to_view):
    matrix = exact_in(format, Bench(seed).normal(terms, units))
    w = pack(np.asfortranarray(matrix) if from_view else matrix, format)
    w.unpack(out := np.empty_like(matrix, order="F" if to_view else "C"))
    np.testing.assert_array_equal(out, matrix)
    with pytest.raises(ValueError, match="expected float32"):
        w.unpack(np.empty((terms + 1, units), np.float32))


@each_format
@pytest.mark.parametrize("order", "CF")
def test_packing_takes_little_more_memory_than_the_values(format, order):
    matrix = np.ones((1001, 1003), np.float32, order)
    tracemalloc.start()
    w = pack(matrix, format)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    least = matrix.nbytes // (1 if format == "float32" else 2)
    assert least <= w.nbytes <= peak < 1.05 * least


@pytest.mark.parametrize("format", ["float16", "bfloat16"])
def test_every_16_bit_value_is_widened_exactly(format):
    bits = np.arange(2**16, dtype=np.uint32).reshape(2, -1)
    table = (bits << 16).view(np.float32)
    if format == "float16":
        table = bits.astype(np.uint16).view(np.float16).astype(np.float32)
    with np.errstate(invalid="ignore"):
        w, y = pack(table, format), np.zeros(table.size, np.float32)
    w.passes.rows(y, np.float32([0, 1]), w.strips, cut(2, 2))
    is_number = ~np.isnan(table.ravel())
    assert np.isnan(y[~is_number]).all()
    assert y[is_number].tobytes() == table.ravel()[is_number].tobytes()


@each_format
@given(
    seed=seeds,
    rows=st.integers(1, 14) | st.integers(FEW_ROWS, FEW_ROWS + 8),
    terms=depths if JIT_DISABLED else depths | st.integers(PANEL_TERMS, 3 * PANEL_TERMS),
    units=widths,
    bias=st.booleans(),
    epilogue=st.sampled_from([NO_EPILOGUE, RELU, Epilogue(-1.0, 2.0)]),
    grid=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    block=st.sampled_from([None, None, 5]),
)
def test_both_products(format, seed, rows, terms, units, bias, epilogue, grid, block):
    bench = Bench(seed, parallel=False)
    x, matrix = 2 + bench.normal(rows, terms), exact_in(format, bench.normal(terms, units))
    b = bench.input(bench.normal(units)) if bias else NOTHING
    w, (down, across) = guarded(bench, matrix, format), grid
    z = product(bench, x, w, b, epilogue, block=block, down=down, across=across)
    sums = x @ matrix + (b if bias else 0)
    assert_close(z, np.clip(sums, *epilogue), 3e-6, scale=np.abs(x).sum(axis=1).max())
    # Neither the tile, the cut nor the format changes a bit.
    np.testing.assert_array_equal(row_product(bench, x[:3], w, b, epilogue, parts=across), z[:3])
    np.testing.assert_array_equal(product(bench, x, pack(matrix, "float32"), b, epilogue), z)


@each_format
@pytest.mark.parametrize(("rows", "terms"), [(1100, 3), (7, PANEL_TERMS + 20)])
def test_more_than_one_block_of_rows_or_of_terms(format, rows, terms):
    bench = Bench(0, parallel=False)
    x, matrix = bench.normal(rows, terms), exact_in(format, bench.normal(terms, STRIP + 5))
    w, b = guarded(bench, matrix, format), bench.input(bench.normal(STRIP + 5))
    expected = np.maximum(x @ matrix + b, 0)
    assert_close(product(bench, x, w, b, RELU), expected)
    assert_close(row_product(bench, x[:2], w, b, RELU), expected[:2])


def test_the_longest_sum_of_like_terms_is_accurate():
    terms = 3 * PANEL_TERMS if JIT_DISABLED else MOST_TERMS
    bench, x = Bench(0, parallel=False), np.full((1, terms), 0.1, np.float32)
    w = pack(np.full((terms, 3 * LANES + 1), 0.7, np.float32), "float32")
    for z in (product(bench, x, w, NOTHING), row_product(bench, x, w, NOTHING)):
        np.testing.assert_allclose(z, 0.07 * terms, rtol=2e-5)


@each_format
def test_a_nan_stays_in_its_row_and_its_column(format):
    bench = Bench(0, parallel=False)
    x, matrix = bench.normal(3, 5), exact_in(format, bench.normal(5, STRIP + 3))
    x[1, 2] = matrix[4, STRIP] = np.nan
    w = guarded(bench, matrix, format)
    for z in (product(bench, x, w, NOTHING, RELU), row_product(bench, x, w, NOTHING, RELU)):
        np.testing.assert_array_equal(np.isnan(z), np.isnan(x @ matrix))


@each_format
@given(seeds, cuts(), depths, widths, st.booleans())
def test_the_product_of_sparse_rows(format, seed, chunks, terms, units, bias):
    bench = Bench(seed, parallel=False)
    x = bench.normal(chunks.total, terms) * (bench.normal(chunks.total, terms) > 0)
    entries = bench.input(np.column_stack([x.nonzero()[1], x[x != 0]]))
    starts = np.append(0, np.count_nonzero(x, axis=1).cumsum()).astype(np.int64)
    matrix, z = exact_in(format, bench.normal(terms, units)), bench.output(len(x), units)
    w, b = guarded(bench, matrix, format), bench.input(bench.normal(units)) if bias else NOTHING
    bench.run(w.passes.sparse_product, z, entries, starts, w.strips, b, RELU, chunks)
    assert_close(z, np.maximum(x @ matrix + (b if bias else 0), 0), scale=1)


@each_format
@given(seeds, cuts(), depths, widths)
def test_looking_up_rows_and_columns(format, seed, chunks, terms, units):
    bench = Bench(seed, parallel=False)
    matrix = exact_in(format, bench.normal(terms, units))
    w = guarded(bench, matrix, format)
    for kernel, table in ((w.passes.rows, matrix), (w.passes.columns, matrix.T)):
        ids = np.append(bench.rng.integers(len(table), size=chunks.total - 1), len(table) - 1)
        y = bench.output(chunks.total, table.shape[1])
        bench.run(kernel, y, bench.input(ids), w.strips, chunks)
        np.testing.assert_array_equal(y, table[ids].ravel())
        bench.run(kernel, y[: table.shape[1]], bench.input([np.nan]), w.strips, cut(1, 1))
        np.testing.assert_array_equal(y[: table.shape[1]], table[0])  # no id leads outside
