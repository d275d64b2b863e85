"""The passes over a matrix that never changes, and so is packed once and for all.

W: (terms, units) is cut into *strips* of `STRIP` columns, the last of which may be narrower. Each
strip is row-major, and they lie end to end, so a product reads W in the order of memory. Vectors
are always read whole, so `STRIP` spare values follow the last strip.

The values may be narrower than float32, and are widened as they are loaded. Every tile adds up its
terms in the same order, so neither the format nor the batch changes a bit of a row's result.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitnet.kernels.embedding import row_of
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue, finished
from jitnet.kernels.math.matmul import (
    BLOCK_ROWS,
    TALLEST_TILE,
    WIDEST_PANEL,
    Panel,
    RowBlock,
    Storing,
    even_blocks,
    multiply_tiles,
    new_row_table,
)
from jitnet.kernels.math.matrix import Matrix, list_offsets
from jitnet.kernels.math.tile import add_outer_with, store_tile, tile_maker
from jitnet.kernels.window import Window, by_filter, output_at, patches
from jitnet.runtime import Chunks, Floats, Ints, Kernel, ceil_div, inline, njit, prange, share, span
from jitnet.runtime.native.machine import prefetch, prefetch_to_l2, stack_array
from jitnet.runtime.native.target import REGISTERS
from jitnet.runtime.simd import (
    LANES,
    Vector,
    load,
    load_bfloat16,
    load_float16,
    splat,
    store,
    wide,
)

STRIP = 4 * LANES
TALL, SHORT = (6, 4) if REGISTERS == 32 else (3, 2)  # the rows of a strip's two tiles
PANEL_TERMS = 512  # the rows of a strip that are summed in registers
MOST_TERMS = 512 * PANEL_TERMS  # so that no sum takes more than MOST_ADDITIONS
FEW_ROWS = 6 * SHORT  # up to this many, each tile widens the weights for itself
ABREAST = 3  # strips that a lone row reads side by side, as memory then gives them faster
LINE = 16  # the floats in a cache line

Loader = Callable[[Floats, int], Vector]

new_term_table = stack_array(np.int64, PANEL_TERMS)
new_panel = stack_array(np.float32, PANEL_TERMS * STRIP)
new_bias = stack_array(np.float32, STRIP)


class Strips(NamedTuple):
    values: Floats  # as raw memory: an element may hold several values
    terms: int
    units: int


class Ahead(NamedTuple):
    """What a tile fetches while it works: `step` floats for each term, from `at` on."""

    values: Floats
    at: int
    step: int


class PackedPasses(NamedTuple):
    """All that reads a matrix of one format."""

    product: Kernel[...]
    row_product: Kernel[...]
    sparse_product: Kernel[...]
    rows: Kernel[...]
    columns: Kernel[...]


@inline
def fetch_half_row(values: Floats, at: int) -> None:
    for line in range(0, STRIP // 2, LINE):
        prefetch_to_l2(values, at + line)


def _tile_loop(
    height: int, name: str, load_weights: Loader
) -> Kernel[[RowBlock, Panel, Storing, Ahead, int, int]]:
    new_tile = tile_maker(height, STRIP // LANES)

    @njit(variant=f"{height}.{name}")
    def multiply_strip(
        block: RowBlock, panel: Panel, storing: Storing, ahead: Ahead, top: int, bottom: int
    ) -> None:
        """The loop in which a Predictor spends nearly all of its time."""
        c, c_rows, a, a_rows, a_columns, rows, terms = block
        b, b_start, b_step, column, width, _ = panel
        (bias, (low, high), add), coming = storing, ahead.at
        for row in range(top, bottom, height):
            for i in range(row, min(row + height, rows)):
                for lane in range(0, STRIP, LINE):
                    prefetch(c, c_rows[i] + column + lane)
            tile, at = new_tile(bias), b_start
            for term in range(terms):
                b_row = (
                    load_weights(b, at),
                    load_weights(b, at + LANES),
                    load_weights(b, at + 2 * LANES),
                    load_weights(b, at + 3 * LANES),
                )
                tile = add_outer_with(tile, a, a_rows, row, a_columns[term], b_row)
                fetch_half_row(ahead.values, coming)
                at, coming = at + b_step, coming + ahead.step
            store_tile(tile, c, c_rows, row, rows, column, width, add, low, high)

    return multiply_strip


multiply_tall = _tile_loop(TALL, "float32", load)


def _row_loop(
    strips: int, name: str, load_weights: Loader
) -> Kernel[[Floats, Floats, Strips, Floats, Epilogue, int, int]]:
    size, new_sums = strips * STRIP, stack_array(np.float32, strips * STRIP)

    @njit(variant=f"{strips}.{name}")
    def multiply_row(
        z: Floats, x: Floats, w: Strips, b: Floats, epilogue: Epilogue, left: int, right: int
    ) -> None:
        """Columns `left` to `right` of z = finished(x W + b). The sums stay in registers."""
        (values, terms, units), sums = w, new_sums()
        block_terms = even_blocks(terms, PANEL_TERMS, LANES)
        for column in range(left, right, size):
            width, at = min(STRIP, units - column), column * terms
            for first in range(0, terms, block_terms):
                last = min(first + block_terms, terms)
                for lane in range(0, size, LANES):
                    count = 0 if first else b.size - column - lane
                    store(sums, lane, load(b, column + lane, count) if count > 0 else splat(0))
                for term in range(first, last):
                    factor = splat(x[term])
                    for strip in range(0, size, STRIP):
                        for lane in range(0, STRIP, LANES):
                            weights = load_weights(values, at + strip * terms + lane)
                            store(sums, strip + lane, load(sums, strip + lane) + factor * weights)
                    at += width
                for lane in range(0, size, LANES):
                    total, count = load(sums, lane), units - column - lane
                    if count > 0:
                        if first:
                            total = total + load(z, column + lane, count)
                        if last == terms:
                            total = finished(total, epilogue)
                        store(z, column + lane, total, count)

    return multiply_row


@inline
def count_tall_tiles(rows: int) -> int:
    """Leave the last rows to one or two short tiles, if fewer are then computed in vain."""
    spare_rows = -rows % TALL
    return max(ceil_div(rows, TALL) - spare_rows // (TALL - SHORT), 0)


def _passes(name: str, load_weights: Loader, per_float: int) -> PackedPasses:
    """`load_weights` reads one vector, and `per_float` values take the room of one float32."""
    multiply_short = _tile_loop(SHORT, name, load_weights)
    multiply_abreast, multiply_singly = (_row_loop(n, name, load_weights) for n in (ABREAST, 1))

    @njit(variant=name)
    def multiply_strips(
        block: RowBlock, w: Strips, term: int, left: int, right: int, storing: Storing
    ) -> None:
        """Multiply a block by columns `left` to `right` of W, from row `term` on."""
        bias, is_narrow = new_bias(), per_float > 1
        tall = 0 if is_narrow and block.rows <= FEW_ROWS else count_tall_tiles(block.rows)
        tiles = tall + ceil_div(max(block.rows - tall * TALL, 0), SHORT)
        # A lone tile cannot fetch all that it reads, and the CPU then does better by itself.
        step = ceil_div(STRIP, per_float * tiles) if per_float * tiles > 1 else 0
        for column in range(left, right, STRIP):
            width = min(STRIP, w.units - column)
            at = column * w.terms + term * width
            panel = in_float32 = Panel(w.values, at, width, column, width, at)
            if is_narrow and (tall or width <= WIDEST_PANEL):  # widened once for all the tiles
                widened = new_panel()
                for i in range(0, block.terms * width + STRIP - width, LANES):
                    store(widened, i, load_weights(w.values, at + i))
                in_float32 = Panel(widened, 0, width, column, width, 0)
            for lane in range(0, width, LANES):
                store(bias, lane, 0)
                if storing.bias.size:
                    store(bias, lane, load(storing.bias, column + lane, width - lane))
            own = Storing(bias, storing.epilogue, storing.add)
            if width <= WIDEST_PANEL:
                multiply_tiles(block, in_float32, own)
                continue
            # Between them, the tiles fetch the next panel: to the right, or else the first below.
            below = left * w.terms + (term + block.terms) * STRIP
            coming = (at + STRIP * w.terms if column + STRIP < right else below) // per_float
            multiply_tall(block, in_float32, own, Ahead(w.values, coming, step), 0, tall * TALL)
            rest = Ahead(w.values, coming + tall * block.terms * step, step)
            multiply_short(block, panel, own, rest, tall * TALL, block.rows)

    @njit(variant=name)
    def multiply_packed(
        c: Matrix, a: Matrix, w: Strips, storing: Storing, part: int, down: int, across: int
    ) -> None:
        """Compute one of `down` by `across` rectangles of C = A W."""
        top, bottom = share(c.rows.count, TALL, part // across, down)
        left, right = share(w.units, STRIP, part % across, across)
        c_rows, a_rows, a_columns = new_row_table(), new_row_table(), new_term_table()
        block_rows = even_blocks(bottom - top, BLOCK_ROWS, 24)
        block_terms = even_blocks(w.terms, PANEL_TERMS, LANES)
        row = top
        while row < bottom:
            rows = min(block_rows, bottom - row)
            list_offsets(c_rows, c.rows, c.at, row, rows)
            list_offsets(a_rows, a.rows, a.at, row, rows)
            for spare in range(TALLEST_TILE):  # a short last tile computes its last row again
                a_rows[rows + spare] = a_rows[rows - 1]
            for term in range(0, w.terms, block_terms):
                terms = min(block_terms, w.terms - term)
                list_offsets(a_columns, a.columns, 0, term, terms)
                block = RowBlock(c.values, c_rows, a.values, a_rows, a_columns, rows, terms)
                bias = storing.bias if term == 0 else storing.bias[:0]
                epilogue = storing.epilogue if term + terms == w.terms else NO_EPILOGUE
                multiply_strips(block, w, term, left, right, Storing(bias, epilogue, term > 0))
            row += rows

    @njit(parallel=True, variant=name)
    def packed_product(
        z: Floats,
        x: Floats,
        w: Strips,
        b: Floats,
        epilogue: Epilogue,
        window: Window,
        across: int,
        chunks: Chunks,
    ) -> None:
        """What `conv_forward` computes for one group, or `dense_forward` for one pixel.

        Parallel over samples and, in parts, over a grid that is `across` parts wide.
        """
        for chunk in prange(chunks.first, chunks.last):
            start, stop = span(chunks, chunk, 1)
            X = patches(x, window, start, stop, 0)
            Z = by_filter(z, output_at(window, start, 0, 0), X.rows.count, window, 0)
            part, down = chunk % chunks.parts, chunks.parts // across
            multiply_packed(Z, X, w, Storing(b, epilogue, False), part, down, across)

    @njit(parallel=True, variant=name)
    def packed_row_product(
        z: Floats, x: Floats, w: Strips, b: Floats, epilogue: Epilogue, chunks: Chunks
    ) -> None:
        """`dense_forward`, a row at a time. Parallel over samples and, in parts, over strips."""
        for chunk in prange(chunks.first, chunks.last):
            start, stop = span(chunks, chunk, 1)
            left, right = share(w.units, STRIP, chunk % chunks.parts, chunks.parts)
            rest = right - (right - left) % (ABREAST * STRIP)
            for sample in range(start, stop):
                own_z, own_x = z[sample * w.units :], x[sample * w.terms :]
                multiply_abreast(own_z, own_x, w, b, epilogue, left, rest)
                multiply_singly(own_z, own_x, w, b, epilogue, rest, right)

    @inline
    def load_row(w: Strips, term: int, unit: int) -> Vector:
        left = unit - unit % STRIP
        at = left * w.terms + term * min(STRIP, w.units - left) + unit - left
        return load_weights(w.values, at)

    return PackedPasses(packed_product, packed_row_product, *row_passes(name, load_row))


def row_passes(
    name: str, load_row: Callable[[Strips, int, int], Vector]
) -> tuple[Kernel[...], Kernel[...], Kernel[...]]:
    """Make the passes that read a few rows. `load_row(w, term, unit)` gives one from there on."""

    @njit(parallel=True, variant=name)
    def packed_sparse_product(
        z: Floats,
        entries: Floats,
        starts: Ints,
        w: Strips,
        b: Floats,
        epilogue: Epilogue,
        chunks: Chunks,
    ) -> None:
        """What `sparse_forward` computes. Parallel over samples."""
        for chunk in prange(chunks.first, chunks.last):
            start, stop = span(chunks, chunk, 1)
            for sample in range(start, stop):
                for unit in range(0, w.units, LANES):
                    count = w.units - unit
                    total = wide(load(b, unit, count)) if b.size else wide(0)
                    for entry in range(starts[sample], starts[sample + 1]):
                        row = row_of(entries[2 * entry], w.terms)
                        total += entries[2 * entry + 1] * load_row(w, row, unit)
                    store(z, sample * w.units + unit, finished(total, epilogue), count)

    @njit(parallel=True, variant=name)
    def packed_rows(y: Floats, ids: Floats, w: Strips, chunks: Chunks) -> None:
        """y = W[ids], overwritten. Parallel over samples."""
        for chunk in prange(chunks.first, chunks.last):
            start, stop = span(chunks, chunk, 1)
            for sample in range(start, stop):
                row = row_of(ids[sample], w.terms)
                for unit in range(0, w.units, LANES):
                    store(y, sample * w.units + unit, load_row(w, row, unit), w.units - unit)

    @njit(parallel=True, variant=name)
    def packed_columns(y: Floats, ids: Floats, w: Strips, chunks: Chunks) -> None:
        """y = Wᵀ[ids], for a table that is packed as its transpose. Parallel over samples."""
        for chunk in prange(chunks.first, chunks.last):
            start, stop = span(chunks, chunk, 1)
            for sample in range(start, stop):
                unit = row_of(ids[sample], w.units)
                for term in range(w.terms):
                    store(y, sample * w.terms + term, load_row(w, term, unit), 1)

    return packed_sparse_product, packed_rows, packed_columns


FLOAT32 = _passes("float32", load, 1)
FLOAT16 = _passes("float16", load_float16, 2)
BFLOAT16 = _passes("bfloat16", load_bfloat16, 2)
