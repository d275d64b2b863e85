"""The 8-bit format and its product."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.fast import int8 as kernels
from jitnet.runtime import NOTHING, cut
from jitnet.weights import int8
from tests.kernels.harness import Bench, seeds
from tests.kernels.test_packed import RELU, widths
from tests.reference.compare import assert_close

lengths = st.sampled_from([1, 5, 31, 32, 33, 70, 128])


def quantized(bench, matrix, plain=True):
    """Return a matrix's strips, and the weights that they stand for. If `plain`, factors are 1."""
    with mock.patch.object(int8, "_factors", ones) if plain else nullcontext():
        blocks = int8.Blocks.of(matrix.astype(np.float32, order="K"))
    packed = int8.PackedBlocks.of(blocks, bench.input(np.zeros(int8.floats_for(*matrix.shape))))
    for ours, again in zip(blocks, packed.blocks(), strict=True):
        np.testing.assert_array_equal(ours, again)
    return packed.strips, packed.supply.values(matrix.shape).astype(np.float64)


def ones(matrix, *_):
    return np.ones((len(matrix), 1), np.float32)


def product(bench, x, w, b=NOTHING, epilogue=NO_EPILOGUE, down=1, across=1):
    coded, z = bench.output(len(x), kernels.coded_width(w.terms)), bench.output(len(x), w.units)
    bench.run(kernels.quantize_rows, coded, bench.input(x), w, cut(len(x), 2))
    chunks = cut(len(x), 9, down * across)
    bench.run(kernels.int8_product, z, coded, w, b, epilogue, across, chunks)
    return z.reshape(len(x), -1)


def steps_of(rows):
    """Return, for each value, the distance between the codes of its block."""
    largest = np.maximum.reduceat(np.abs(rows), range(0, rows.shape[1], 32), axis=1)
    return np.repeat(largest, 32, axis=1)[:, : rows.shape[1]] / 127


@given(seeds, lengths, widths, st.sampled_from("CF"))
def test_each_weight_takes_its_nearest_code(seed, terms, units, order):
    bench = Bench(seed)
    matrix = np.asarray(bench.normal(terms, units) ** 5, order=order)
    matrix[:, 0] = 0
    _, rounded = quantized(bench, matrix)
    assert (np.abs(rounded - matrix) <= 0.5001 * steps_of(matrix.T).T).all()


@given(seeds, lengths, widths)
def test_rows_and_columns_are_looked_up(seed, terms, units):
    bench = Bench(seed, parallel=False)
    matrix = bench.normal(terms, units) * 10 ** bench.normal(terms, 1)
    w, rounded = quantized(bench, matrix, plain=False)
    for kernel, table in (kernels.INT8.rows, rounded), (kernels.INT8.columns, rounded.T):
        y, ids = bench.output(3, table.shape[1]), [0, len(table) // 2, len(table) - 1]
        bench.run(kernel, y, bench.input(ids), w, cut(3, 3))
        np.testing.assert_array_equal(y, table[ids].ravel())


@given(seeds, st.integers(1, 11), lengths, widths, st.booleans())
def test_the_integer_sums_are_exact_even_at_the_largest_codes(seed, rows, terms, units, extreme):
    bench = Bench(seed, parallel=False)
    codes = [-127, 127] if extreme else range(-127, 128)
    x, matrix = bench.rng.choice(codes, (rows, terms)), bench.rng.choice(codes, (terms, units))
    x[:, ::32], matrix[::32] = 127, -127  # so every scale is 1
    x[0], matrix[:, 0] = 127, 127
    np.testing.assert_array_equal(product(bench, x, quantized(bench, matrix)[0]), x @ matrix)


@given(seeds, st.integers(1, 11), lengths, widths, st.integers(1, 3), st.integers(1, 3))
def test_the_product_of_lopsided_values(seed, rows, terms, units, down, across):
    bench = Bench(seed, parallel=False)
    x = np.float32((3 + bench.normal(rows, terms) ** 3) * 10 ** bench.normal(rows, 1))
    (w, rounded), b = quantized(bench, bench.normal(terms, units)), bench.input(bench.normal(units))
    z = product(bench, x, w, b, RELU, down, across)
    error = np.abs(z - np.maximum(x @ rounded + b, 0))
    assert (error <= 0.501 * steps_of(x) @ np.abs(rounded) + 1e-6).all()
    np.testing.assert_array_equal(product(bench, x[-1:], w, b, RELU), z[-1:])  # whatever the batch


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_zeros_give_zeros_and_what_is_not_finite_spoils_its_own_row(bad):
    bench, x = Bench(0, parallel=False), np.zeros((3, 40))
    x[1, 35], x[2] = bad, 1e-38
    z = product(bench, x, quantized(bench, bench.normal(40, 7))[0])
    assert np.isnan(z[1]).all()
    assert_close(z[::2], np.zeros((2, 7)), scale=1e-30)
    with pytest.raises(ValueError, match="NaN or infinite"):
        quantized(bench, x)
