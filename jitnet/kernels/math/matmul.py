"""The matrix product that every dense and convolution pass comes down to.

`multiply` cuts C = A B into blocks that fit the caches. Within a block, a *panel* of a few
vectors' worth of B's columns stays in the L1 cache while register tiles run down the rows of A.
"""

from typing import NamedTuple

import numpy as np

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue, finished
from jitnet.kernels.math.matrix import Matrix, list_offsets, offset_of
from jitnet.kernels.math.spans import MOST_ADDITIONS, clear, copy
from jitnet.kernels.math.tile import add_outer, store_tile, tile_maker
from jitnet.runtime import Floats, Ints, Kernel, ceil_div, inline, njit, share
from jitnet.runtime.native.machine import prefetch, stack_array
from jitnet.runtime.native.target import REGISTERS
from jitnet.runtime.simd import LANES, load, load_strided, splat, store, transpose_square

TALLEST_TILE = 8
WIDEST_PANEL = 3 * LANES
BLOCK_ROWS = 528
BLOCK_TERMS = 256 if LANES <= 8 else 128  # a panel of this many rows fits the L1 cache
L1_FLOATS = 6 * 1024
MOST_TERMS = 256 * BLOCK_TERMS  # so that a sum in float32 has at most 512 blocks
TOTALS_ROWS, TOTALS_COLUMNS = 72, 96
COPIED_ROWS = 144  # an odd number of cache lines, so that a copy uses all the cache's sets

new_row_table = stack_array(np.int64, BLOCK_ROWS + TALLEST_TILE)
new_column_table = stack_array(np.int64, BLOCK_TERMS)
new_panel = stack_array(np.float32, BLOCK_TERMS * WIDEST_PANEL)
new_block = stack_array(np.float32, COPIED_ROWS * BLOCK_TERMS // 2)
new_panel_row = stack_array(np.float32, WIDEST_PANEL)
new_totals = stack_array(np.float64, TOTALS_ROWS * TOTALS_COLUMNS)


class Storing(NamedTuple):
    """How a product reaches C: C = finished(A B + bias + (C if add else 0))."""

    bias: Floats  # one value for each column, or empty
    epilogue: Epilogue
    add: bool


class Region(NamedTuple):
    """A rectangle of C, and a stretch of the terms of its sums."""

    top: int
    bottom: int
    left: int
    right: int
    first_term: int
    last_term: int


class RowBlock(NamedTuple):
    """Some rows of A and C, and some of the terms of their sums, as tables of offsets."""

    c: Floats
    c_rows: Ints
    a: Floats
    a_rows: Ints
    a_columns: Ints
    rows: int
    terms: int


class Panel(NamedTuple):
    """Columns `column` to `column + width` of B. Rows are `step` apart and fill whole vectors."""

    values: Floats
    at: int
    step: int
    column: int
    width: int
    ahead: int  # where the next panel starts, if it is to be fetched meanwhile; or else `at`


def _tile_loop(height: int, vectors: int) -> Kernel[[RowBlock, Panel, Storing]]:
    new_tile = tile_maker(height, vectors)

    @njit(variant=f"{height}x{vectors}")
    def multiply_panel(block: RowBlock, panel: Panel, storing: Storing) -> None:
        """The loop in which nearly all of the time is spent."""
        c, c_rows, a, a_rows, a_columns, rows, terms = block
        b, b_start, b_step, column, width, ahead = panel
        bias, (low, high), add = storing
        # Between them, the tiles fetch the whole of the next panel.
        ahead_step = 0 if ahead == b_start else ceil_div(b_step, ceil_div(rows, height))
        for row in range(0, rows, height):
            if terms >= 64 and row + height <= rows:  # long enough for C to arrive meanwhile
                for i in range(height):
                    prefetch(c, c_rows[row + i] + column)
                    prefetch(c, c_rows[row + i] + column + width - 1)
            tile = new_tile(bias)
            b_at = b_start
            for term in range(terms):
                tile = add_outer(tile, a, a_rows, row, a_columns[term], b, b_at)
                if vectors == 2:  # the width of a packed strip
                    prefetch(b, ahead)
                b_at, ahead = b_at + b_step, ahead + ahead_step
            store_tile(tile, c, c_rows, row, rows, column, width, add, low, high)

    return multiply_panel


# Each tile is as tall as the registers allow, beside one row of B and one value of A.
multiply_one_vector = _tile_loop(TALLEST_TILE, 1)
multiply_two_vectors = _tile_loop(6 if REGISTERS == 16 else TALLEST_TILE, 2)
multiply_two_vectors_short = _tile_loop(4, 2)
multiply_three_vectors = _tile_loop(4 if REGISTERS == 16 else TALLEST_TILE, 3)


@njit()
def pack_panel(packed: Floats, b: Matrix, at: int, terms: int, width: int, step: int) -> None:
    """Copy `terms` rows and `width` columns of B, from `at` on, into rows that are `step` apart."""
    values, row_step, column_step = b.values, b.rows.step, b.columns.step
    if column_step == 1:
        for term in range(terms):
            for ahead in (width + LANES, 2 * width - 1):  # the next panel's part of this row
                prefetch(values, at + term * row_step + ahead)
            for column in range(0, WIDEST_PANEL, LANES):
                if column < width:
                    vector = load(values, at + term * row_step + column, width - column)
                    store(packed, term * step + column, vector)
        return
    # B is a transpose: turn it a square at a time, and what is left over value by value.
    for column in range(0, width, LANES):
        columns, start = min(LANES, width - column), at + column * column_step
        squared = terms // LANES * LANES if columns == LANES else 0
        for term in range(0, squared, LANES):
            transpose_square(packed, term * step + column, step, values, start + term, column_step)
        for term in range(squared, terms):
            vector = load_strided(values, start + term, column_step, columns)
            store(packed, term * step + column, vector)


@inline
def next_panel_width(columns_left: int) -> int:
    """Prefer the widest tile, but cut four vectors in halves: one alone is the slowest."""
    if WIDEST_PANEL < columns_left <= 4 * LANES:
        return 2 * LANES
    return min(columns_left, WIDEST_PANEL)


@inline
def multiply_tiles(block: RowBlock, panel: Panel, storing: Storing) -> None:
    """Run the tile that suits a panel's width down the rows."""
    if panel.width <= LANES:
        multiply_one_vector(block, panel, storing)
    elif panel.width > 2 * LANES:
        multiply_three_vectors(block, panel, storing)
    elif block.rows <= 32 and -block.rows % 4 < -block.rows % 6:
        multiply_two_vectors_short(block, panel, storing)
    else:
        multiply_two_vectors(block, panel, storing)


@njit()
def multiply_block(
    block: RowBlock, b: Matrix, b_at: int, left: int, right: int, storing: Storing
) -> None:
    """Multiply a block by columns `left` to `right` of B, whose first term's row is at `b_at`."""
    packed, bias = new_panel(), new_panel_row()
    # Rows of B that lie far apart evict each other from the cache, unless each is read only once.
    compact = block.terms * b.rows.step <= L1_FLOATS or block.rows <= TALLEST_TILE
    column = left
    while column < right:
        width, at = next_panel_width(right - column), b_at + column * b.columns.step
        ahead = at
        if b.columns.run < b.columns.count:  # it is packed, in strips of one panel each
            width, at = min(right - column, b.columns.run), b_at + column * b.rows.count
            next_block = b_at + left * b.rows.count + block.terms * b.rows.step
            ahead = at + width * b.rows.count if column + width < right else next_block
        padded = ceil_div(width, LANES) * LANES
        readable = at + (block.terms - 1) * b.rows.step + padded <= b.values.size
        if compact and readable and b.columns.step == 1:
            panel = Panel(b.values, at, b.rows.step, column, width, ahead)
        else:
            pack_panel(packed, b, at, block.terms, width, padded)
            panel = Panel(packed, 0, padded, column, width, 0)

        for lane in range(0, width, LANES):
            store(bias, lane, 0)
            if storing.bias.size:
                store(bias, lane, load(storing.bias, column + lane, width - lane))
        multiply_tiles(block, panel, Storing(bias, storing.epilogue, storing.add))
        column += width


@inline
def even_blocks(total: int, most: int, unit: int) -> int:
    """Return the size, in whole units, of the fewest equal blocks of at most `most`."""
    return total if total <= most else ceil_div(total, ceil_div(total, most) * unit) * unit


@inline
def rectangle(rows: int, columns: int, part: int, parts: int) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of a part. Parts are tall, since each packs its B."""
    down, across = 1, 1
    while parts % (2 * down * across) == 0:
        width = columns // across
        if width >= 4 * LANES and 2 * width >= rows // down:
            across *= 2
        else:
            down *= 2
    down = parts // across
    return share(rows, 4, part // across, down) + share(columns, 2 * LANES, part % across, across)


@njit()
def multiply_part(c: Matrix, a: Matrix, b: Matrix, storing: Storing, part: Region) -> None:
    top, bottom, left, right, first_term, last_term = part
    c_rows, a_rows, a_columns = new_row_table(), new_row_table(), new_column_table()
    # Where A is a transpose, each of its terms takes a cache line of its own.
    most_terms = BLOCK_TERMS if a.columns.step == 1 else BLOCK_TERMS // 2
    block_terms = even_blocks(last_term - first_term, most_terms, LANES)
    # Lines that are a multiple of 512 bytes apart evict each other, so such an A is copied.
    is_copied = a.rows.step == 1 and a.rows.run == a.rows.count and a.columns.step % 128 == 0
    is_copied, copied = is_copied and right - left >= 4 * WIDEST_PANEL, new_block()
    block_rows = even_blocks(bottom - top, COPIED_ROWS if is_copied else BLOCK_ROWS, 24)
    row = top
    while row < bottom:
        rows = min(block_rows, bottom - row)
        list_offsets(c_rows, c.rows, c.at, row, rows)
        list_offsets(a_rows, a.rows, -row if is_copied else a.at, row, rows)
        for spare in range(TALLEST_TILE):  # a short last tile computes its last row again
            a_rows[rows + spare] = a_rows[rows - 1]

        term = first_term
        while term < last_term:
            terms = min(block_terms, last_term - term)
            list_offsets(a_columns, a.columns, 0, term, terms)
            for i in range(terms if is_copied else 0):
                copy(copied, i * COPIED_ROWS, a.values, a.at + row + a_columns[i], rows)
                a_columns[i] = i * COPIED_ROWS
            values = copied if is_copied else a.values
            block = RowBlock(c.values, c_rows, values, a_rows, a_columns, rows, terms)
            bias = storing.bias if term == 0 else storing.bias[:0]
            epilogue = storing.epilogue if term + terms == last_term else NO_EPILOGUE
            block_storing = Storing(bias, epilogue, storing.add or term > first_term)
            multiply_block(block, b, b.at + term * b.rows.step, left, right, block_storing)
            term += terms
        row += rows


@njit()
def multiply_long_part(c: Matrix, a: Matrix, b: Matrix, storing: Storing, part: Region) -> None:
    """Take very long sums a stretch at a time, and add up the stretches in float64."""
    top, bottom, left, right, _, terms = part
    totals, unfinished = new_totals(), Storing(storing.bias, NO_EPILOGUE, False)
    for row in range(top, bottom, TOTALS_ROWS):
        for column in range(left, right, TOTALS_COLUMNS):
            rows, columns = min(TOTALS_ROWS, bottom - row), min(TOTALS_COLUMNS, right - column)
            totals[:] = 0
            for term in range(0, terms, MOST_TERMS):
                last = min(term + MOST_TERMS, terms)
                stretch = Region(row, row + rows, column, column + columns, term, last)
                multiply_part(c, a, b, unfinished, stretch)
                for i in range(rows):
                    c_at = c.at + offset_of(c.rows, row + i) + column
                    for j in range(0, columns, LANES):
                        total = load(totals, i * TOTALS_COLUMNS + j)
                        total = total + load(c.values, c_at + j, columns - j)
                        store(totals, i * TOTALS_COLUMNS + j, total)
                        store(c.values, c_at + j, finished(total, storing.epilogue), columns - j)


@njit()
def multiply(c: Matrix, a: Matrix, b: Matrix, storing: Storing, part: int, parts: int) -> None:
    """Compute one of `parts` rectangles of C = A B.

    A may be any matrix. B is row-major, the transpose of that, or in strips. Each row of C is
    contiguous, and under `storing.add` its rows may overlap.
    """
    top, bottom, left, right, terms = 0, c.rows.count, 0, c.columns.count, a.columns.count
    if parts > 1:
        top, bottom, left, right = rectangle(bottom, right, part, parts)
    if terms == 0 and not storing.add:  # as for the gradient of a chunk that has no steps
        for row in range(top, bottom):
            for column in range(left, right, LANES):
                store(c.values, c.at + offset_of(c.rows, row) + column, 0, right - column)
    elif terms <= MOST_TERMS or storing.add:
        multiply_part(c, a, b, storing, Region(top, bottom, left, right, 0, terms))
    else:
        multiply_long_part(c, a, b, storing, Region(top, bottom, left, right, 0, terms))


@inline
def overwriting(any_buffer: Floats) -> Storing:
    """Store C = A B. It needs a buffer only to cut an empty bias from."""
    return Storing(any_buffer[:0], NO_EPILOGUE, False)


@inline
def adding(any_buffer: Floats, add: bool) -> Storing:
    """Store C += A B, or C = A B unless `add`."""
    return Storing(any_buffer[:0], NO_EPILOGUE, add)


# The product of a few rows with a matrix that is packed once, and then used again and again.


@inline
def panels_size(terms: int, columns: int) -> int:
    return terms * ceil_div(columns, LANES) * LANES


@njit()
def pack_panels(panels: Floats, b: Matrix) -> None:
    """Write B as strips of a few columns, each of which is contiguous."""
    terms, column = b.rows.count, 0
    while column < b.columns.count:
        width = next_panel_width(b.columns.count - column)
        at, step = b.at + column * b.columns.step, ceil_div(width, LANES) * LANES
        pack_panel(panels[column * terms :], b, at, terms, width, step)
        column += width


@njit()
def multiply_one_row(
    c: Floats, a: Floats, panels: Floats, terms: int, columns: int, add: bool
) -> None:
    """A tile would do a lone row four times. Odd and even terms have sums of their own."""
    column = 0
    while column < columns:
        width = next_panel_width(columns - column)
        step = ceil_div(width, LANES) * LANES
        second, third = min(LANES, step - LANES), step - LANES  # a narrow panel repeats a vector
        i, j, k, odd_i, odd_j, odd_k = splat(0), splat(0), splat(0), splat(0), splat(0), splat(0)
        for term in range(terms):
            at, value = column * terms + term * step, splat(a[term])
            i, odd_i = odd_i, i + value * load(panels, at)
            j, odd_j = odd_j, j + value * load(panels, at + second)
            k, odd_k = odd_k, k + value * load(panels, at + third)
        sums = i + odd_i, j + odd_j, k + odd_k
        for vector in range(step // LANES):
            at, count = column + vector * LANES, width - vector * LANES
            store(c, at, sums[vector] + (load(c, at, count) if add else splat(0)), count)
        column += width


@njit()
def multiply_panels(
    c: Floats, a: Floats, panels: Floats, rows: int, terms: int, columns: int, add: bool
) -> None:
    """C = A B, or C += A B. Both are row-major, and have at most BLOCK_ROWS rows."""
    if rows == 1 and terms <= 2 * MOST_ADDITIONS:
        multiply_one_row(c, a, panels, terms, columns, add)
        return
    c_rows, a_rows, a_columns = new_row_table(), new_row_table(), new_column_table()
    zeros = new_panel_row()
    clear(zeros, 0, WIDEST_PANEL)
    for row in range(rows + TALLEST_TILE):  # a short last tile computes its last row again
        c_rows[row], a_rows[row] = row * columns, min(row, rows - 1) * terms
    for first in range(0, terms, BLOCK_TERMS):
        block = RowBlock(c, c_rows, a, a_rows, a_columns, rows, min(BLOCK_TERMS, terms - first))
        for term in range(block.terms):
            a_columns[term] = first + term
        column, storing = 0, Storing(zeros, NO_EPILOGUE, add or first > 0)
        while column < columns:
            width = next_panel_width(columns - column)
            step = ceil_div(width, LANES) * LANES
            at = column * terms + first * step
            multiply_tiles(block, Panel(panels, at, step, column, width, at), storing)
            column += width
