"""Matrices that are views of a flat buffer: element (i, j) is at `at + rows[i] + columns[j]`.

That one rule covers a row-major matrix, its transpose, and the matrix of all the patches of a
batch of images, so none of them is ever copied out.
"""

from typing import NamedTuple

from jitnet.runtime import Floats, Ints, inline, njit


class Axis(NamedTuple):
    """`count` offsets, laid out like the cells of a stack of pages.

    A line has `run` offsets, `step` apart. A page has `lines` lines, `line_step` apart. Pages are
    `page_step` apart.
    """

    count: int  # type: ignore[assignment]
    step: int
    run: int
    line_step: int
    lines: int
    page_step: int


class Matrix(NamedTuple):
    values: Floats
    at: int
    rows: Axis
    columns: Axis


@inline
def evenly(count: int, step: int) -> Axis:
    return Axis(count, step, count, 0, 1, 0)


@inline
def row_major(values: Floats, at: int, rows: int, columns: int, row_step: int) -> Matrix:
    return Matrix(values, at, evenly(rows, row_step), evenly(columns, 1))


@inline
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.values, matrix.at, matrix.columns, matrix.rows)


@inline
def offset_of(axis: Axis, number: int) -> int:
    line, cell = divmod(number, axis.run)
    page, line = divmod(line, axis.lines)
    return page * axis.page_step + line * axis.line_step + cell * axis.step


@njit()
def list_offsets(table: Ints, axis: Axis, origin: int, first: int, count: int) -> None:
    """Write `count` of an axis's offsets, from number `first` on, each plus `origin`."""
    cell, line, page = first, 0, 0
    if first >= axis.run:
        line, cell = divmod(first, axis.run)
        page, line = divmod(line, axis.lines)
    listed = 0
    while listed < count:
        offset = origin + page * axis.page_step + line * axis.line_step + cell * axis.step
        rest_of_line = table[listed : min(listed + axis.run - cell, count)]
        for i in range(rest_of_line.size):
            rest_of_line[i] = offset
            offset += axis.step
        listed += rest_of_line.size
        cell, line = 0, line + 1
        if line == axis.lines:
            line, page = 0, page + 1
