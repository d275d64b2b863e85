"""The product in 8 bits. Both sides have a scale for each *block* of 32 terms of the sum.

A value is its scale times a *code* from -127 to 127, and a 32-bit *word* holds four terms' codes.
So a block of a column of W is nine words: eight of codes, and the scale. Each of the nine has its
own *plane* of (blocks, units) words, since memory gives several streams faster than one. A plane
lies in strips, as in `packed`, though here the last strip is padded to full width. After the planes
comes a *factor* for each term, which was taken out of its row of W, and is put into X instead.

x86 multiplies bytes only if one side is unsigned. Each way to make it so leaves a block's sum wrong
by an amount that depends on X alone, so a block of X has a tenth word, from which its sums start:

    VNNI    x w = x (w + 128) - 128 x
    AVX2    x w = |x| ~w + |x|   where x < 0, since flipping w's bits gives ~w = -w - 1

No scale is shared between rows, so a row's result does not depend on the batch.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.core import types

from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.fast.packed import STRIP, PackedPasses, Strips, fetch_half_row, row_passes
from jitnet.kernels.math import MOST_ADDITIONS, clear, copy
from jitnet.kernels.math.tile import Tile, store_tile, tile_maker
from jitnet.runtime import Chunks, Floats, Ints, Kernel, ceil_div, inline, njit, prange, share, span
from jitnet.runtime.native import codes as llvm
from jitnet.runtime.native.codes import (
    BLOCK,
    CODE_WORDS,
    FLIPS,
    FLIPS_BITS,
    RAISED_BY,
    SCALE,
    START,
    ZERO,
)
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.native.primitive import primitive
from jitnet.runtime.native.target import REGISTERS
from jitnet.runtime.native.tiles import TileType
from jitnet.runtime.native.vectors import vector_type
from jitnet.runtime.simd import (
    LANES,
    Vector,
    load,
    splat,
    store,
    where,
)

LARGEST_CODE = np.float32(127)
STEP, SMALLEST_RANGE = np.float32(1 / 127), np.float32(1e-30)  # whose inverse is finite
W_WORDS, X_WORDS = SCALE + 1, FLIPS + CODE_WORDS * FLIPS_BITS
MOST_TERMS = BLOCK * MOST_ADDITIONS
STAGGER = 128  # words, which cover an eighth of the L1 cache's sets
HEIGHT = 4 if REGISTERS == 32 else 2

new_table = stack_array(np.int64, HEIGHT)
new_block = stack_array(np.float32, BLOCK)
new_row = stack_array(np.float32, STRIP)
new_edge = stack_array(np.float32, HEIGHT * STRIP)


@primitive(types.float32, llvm.largest_magnitude)
def largest_magnitude(block: Floats) -> np.float32:
    """It is found among the values' bits, in which a NaN is larger than infinity."""
    return np.float32(np.abs(block).view(np.int32).max().view(np.float32))


@primitive(types.none, llvm.store_codes)
def store_codes(coded: Floats, at: int, block: Floats, inverse_scale: np.float32) -> None:
    """Round a block of X, and write its codes as this CPU's instruction wants them."""
    codes = np.rint(block * inverse_scale).astype(np.int8)
    missing = -RAISED_BY * codes.sum()
    if FLIPS_BITS:
        coded[at + FLIPS : at + X_WORDS].view(np.int8)[:] = np.where(codes < 0, -1, 0)
        codes, missing = np.abs(codes), -codes[codes < 0].sum()
    coded[at : at + CODE_WORDS].view(np.int8)[:] = codes
    coded[at + START] = ZERO + missing


@primitive(vector_type, llvm.byte_of)
def byte_of(words: Vector, number: int) -> Vector:
    """Return one of each lane's four bytes, as a number from 0 to 255."""
    return splat(words.view(np.uint8)[number::4])


def _column_repeater(height: int) -> Callable[[Floats, Ints, int, int], Tile]:
    tile_type = TileType(height, STRIP // LANES)

    @primitive(tile_type, functools.partial(llvm.repeat_column, tile_type))
    def repeat_column(a: Floats, a_rows: Ints, first: int, at: int) -> Tile:
        return np.repeat(a[a_rows[first : first + height, np.newaxis] + at], STRIP, axis=1)

    return repeat_column


@primitive(lambda tile, *_: tile, llvm.add_dots)
def add_dots(
    tile: Tile, a: Floats, a_rows: Ints, first: int, at: int, w: Floats, w_at: int
) -> Tile:
    """Add to each cell's bits the dot product of a word of its row with a word of its column."""
    words = a_rows[first : first + len(tile), np.newaxis, np.newaxis] + at
    w_codes = w[w_at + np.arange(STRIP)].view(np.uint8 if RAISED_BY else np.int8).reshape(-1, 4)
    if FLIPS_BITS:
        w_codes = w_codes ^ a[words + FLIPS].view(np.int8)
    dots = (a[words].view(np.int8).astype(np.int32) * w_codes).sum(axis=2, dtype=np.int32)
    return (tile.view(np.int32) + dots).view(np.float32)


@primitive(lambda tile, *_: tile, llvm.add_scaled)
def add_scaled(
    tile: Tile,
    dots: Tile,
    a: Floats,
    a_rows: Ints,
    first: int,
    at: int,
    w: Floats,
    w_at: int,
    zero: float,
) -> Tile:
    """Return the tile plus `dots - zero` times the scales of each cell's row and column."""
    a_scales = a[a_rows[first : first + len(tile), np.newaxis] + at]
    return tile + (dots - zero) * a_scales * w[w_at + np.arange(STRIP)]


@inline
def coded_width(terms: int) -> int:
    """Return how many words a row of X becomes."""
    return ceil_div(terms, BLOCK) * X_WORDS


@inline
def plane_size(terms: int, units: int) -> int:
    """Return an odd number of `STAGGER`s, so that the planes do not evict each other."""
    words = ceil_div(terms, BLOCK) * ceil_div(units, STRIP) * STRIP
    return (ceil_div(words, STAGGER) | 1) * STAGGER


@njit(parallel=True)
def quantize_rows(coded: Floats, x: Floats, w: Strips, chunks: Chunks) -> None:
    """Overwrite `coded` with the blocks of each row of X, for a product with W.

    Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            quantize_row(coded, sample * coded_width(w.terms), x, sample * w.terms, w)


@njit()
def quantize_row(coded: Floats, at: int, x: Floats, x_at: int, w: Strips) -> None:
    factors, block = W_WORDS * plane_size(w.terms, w.units), new_block()
    for first in range(0, w.terms, BLOCK):
        for i in range(0, BLOCK, LANES):
            term, count = first + i, w.terms - first - i
            values = load(x, x_at + term, count) if count > 0 else splat(0)
            store(block, i, values * load(w.values, factors + term))
        largest = largest_magnitude(block) + SMALLEST_RANGE
        store_codes(coded, at, block, LARGEST_CODE / largest)
        coded[at + SCALE] = largest * STEP + (largest - largest)  # NaN, unless it is finite
        at += X_WORDS


class Product(NamedTuple):
    """One strip of Z = finished(X W + bias)."""

    z: Floats
    coded: Floats
    w: Strips
    bias: Floats  # of this strip
    epilogue: Epilogue
    column: int


def _tile_loop(height: int) -> Kernel[[Product, int, int]]:
    new_tile, repeat_column = tile_maker(height, STRIP // LANES), _column_repeater(height)

    @njit(variant=str(height))
    def multiply_codes(product: Product, top: int, bottom: int) -> None:
        z, coded, (w, terms, units), bias, (low, high), column = product
        blocks, width = ceil_div(terms, BLOCK), min(STRIP, units - column)
        x_rows, z_rows, edge = new_table(), new_table(), new_edge()
        plane, tiles = plane_size(terms, units), (bottom - top) // height
        # Between them, the tiles fetch the next strip.
        coming, step = (column + STRIP) * blocks, ceil_div(STRIP, tiles) if tiles > 1 else 0
        for row in range(top, bottom, height):
            for i in range(height):
                x_rows[i] = (row + i) * blocks * X_WORDS
                z_rows[i] = (row + i) * units + column if width == STRIP else i * STRIP
            tile, at = new_tile(bias), column * blocks
            for x_at in range(0, blocks * X_WORDS, X_WORDS):
                dots = repeat_column(coded, x_rows, 0, x_at + START)
                for word in range(CODE_WORDS):
                    dots = add_dots(dots, coded, x_rows, 0, x_at + word, w, at + word * plane)
                    if height > 1:
                        fetch_half_row(w, coming + word * plane)
                scales = at + SCALE * plane
                tile = add_scaled(tile, dots, coded, x_rows, 0, x_at + SCALE, w, scales, ZERO)
                at, coming = at + STRIP, coming + step
            store_tile(
                tile, z if width == STRIP else edge, z_rows, 0, height, 0, STRIP, False, low, high
            )
            for i in range(height if width < STRIP else 0):
                copy(z, (row + i) * units + column, edge, i * STRIP, width)

    return multiply_codes


multiply_rows, multiply_lone_rows = _tile_loop(HEIGHT), _tile_loop(1)


@njit()
def multiply_strip_of_codes(product: Product, top: int, bottom: int) -> None:
    z, coded, w, b, epilogue, column = product
    bias, lone = new_row(), bottom - (bottom - top) % HEIGHT
    clear(bias, 0, STRIP)
    copy(bias, 0, b, column, min(STRIP, b.size - column))
    multiply_rows(Product(z, coded, w, bias, epilogue, column), top, lone)
    multiply_lone_rows(Product(z, coded, w, bias, epilogue, column), lone, bottom)


@njit(parallel=True)
def int8_product(
    z: Floats, coded: Floats, w: Strips, b: Floats, epilogue: Epilogue, across: int, chunks: Chunks
) -> None:
    """Z = finished(X W + b), from what `quantize_rows` made of X.

    Parallel over samples and, in parts, over a grid that is `across` parts wide.
    """
    for chunk in prange(chunks.first, chunks.last):
        (start, stop), part = span(chunks, chunk, 1), chunk % chunks.parts
        top, bottom = share(stop - start, HEIGHT, part // across, chunks.parts // across)
        left, right = share(w.units, STRIP, part % across, across)
        for column in range(left, right, STRIP):
            product = Product(z, coded, w, b, epilogue, column)
            multiply_strip_of_codes(product, start + top, start + bottom)


@inline
def load_row(w: Strips, term: int, unit: int) -> Vector:
    """Return the weights that a row's codes stand for, from one unit on."""
    plane = plane_size(w.terms, w.units)
    at = (unit // STRIP * ceil_div(w.terms, BLOCK) + term // BLOCK) * STRIP + unit % STRIP
    codes = byte_of(load(w.values, at + term % BLOCK // 4 * plane), term % 4) - RAISED_BY
    codes = where(codes > LARGEST_CODE, codes - 256, codes)
    factor = w.values[W_WORDS * plane + term]
    return splat(codes * load(w.values, at + SCALE * plane) * factor)


INT8 = PackedPasses(int8_product, int8_product, *row_passes("int8", load_row))
