"""The product of a few rows with a matrix that is packed once, and then used again and again."""

from numba import float32

from jitnet.kernels.math.matmul import (
    BLOCK_TERMS,
    NO_FLOOR,
    TALLEST_TILE,
    WIDEST_PANEL,
    Finish,
    Panel,
    RowBlock,
    multiply_tiles,
    new_column_table,
    new_panel_row,
    new_row_table,
    next_panel_width,
    pack_panel,
)
from jitnet.kernels.math.matrix import Matrix
from jitnet.kernels.math.spans import MOST_ADDITIONS, clear
from jitnet.runtime import Floats, ceil_div, inline, njit
from jitnet.runtime.simd import LANES, load, splat, store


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
        column, finish = 0, Finish(zeros, float32(NO_FLOOR), add or first > 0)
        while column < columns:
            width = next_panel_width(columns - column)
            step = ceil_div(width, LANES) * LANES
            at = column * terms + first * step
            multiply_tiles(block, Panel(panels, at, step, column, width, at), finish)
            column += width
