"""Max and average pooling. Cells of a window that fall in the padding are ignored.

x: (n, height, width, depth).  y: (n, out_height, out_width, depth).  Outputs are overwritten.
Parallel over samples, because windows overlap only within one. Vectors run over channels.
"""

from jitnet.kernels.math.spans import add_to, clear
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime.arrays import Floats
from jitnet.runtime.chunks import Chunks, own_span, span
from jitnet.runtime.jit import inline, njit, prange
from jitnet.runtime.simd import LANES, Vector, at_least, load, splat, store, where, wide


@inline
def covered(window: Window, y: int, x: int) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of the input cells under one output cell."""
    top, left = y * window.stride_y - window.pad_top, x * window.stride_x - window.pad_left
    bottom = min(top + window.size_y, window.height)
    right = min(left + window.size_x, window.width)
    return max(top, 0), bottom, max(left, 0), right


@inline
def largest(
    x: Floats, at: int, rows: int, columns: int, window: Window, count: int
) -> tuple[Vector, Vector]:
    """Return the largest of some cells and its number. A NaN wins, and the first of equals."""
    best, winner, cell = load(x, at, count), splat(0), splat(0)
    for row in range(rows):
        for column in range(columns):
            value = load(x, at + (row * window.width + column) * window.depth, count)
            wins = (value > best) | (value != value)
            best, winner = where(wins, value, best), where(wins, cell, winner)
            cell = cell + 1
    return best, winner


@njit(parallel=True)
def max_pool_forward(
    y: Floats, winners: Floats, x: Floats, floor: float, window: Window, chunks: Chunks
) -> None:
    """y = the largest value in each window, and at least `floor`.

    `winners`, unless empty, is shaped like y and gets the number of each winning cell.
    """
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = own_span(chunks, chunk, window.out_height)
        for out_row in range(first_row, last_row):
            sample, out_y = divmod(out_row, window.out_height)
            for channel in range(0, window.depth, LANES):
                count, y_at = window.depth - channel, output_at(window, sample, out_y, 0) + channel
                for out_x in range(window.out_width):
                    top, bottom, left, right = covered(window, out_y, out_x)
                    x_at, rows, columns = (
                        input_at(window, sample, top, left) + channel,
                        bottom - top,
                        right - left,
                    )
                    if rows == columns == 2 and count >= LANES:  # the usual case, unrolled
                        best, winner = largest(x, x_at, 2, 2, window, LANES)
                    else:
                        best, winner = largest(x, x_at, rows, columns, window, count)
                    store(y, y_at, at_least(best, floor), count)
                    if winners.size:
                        store(winners, y_at, winner, count)
                    y_at += window.depth


@njit(parallel=True)
def max_pool_backward(
    dx: Floats, dy: Floats, winners: Floats, window: Window, chunks: Chunks
) -> None:
    """Give each output's gradient to the cell that won it."""
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = span(chunks, chunk, window.out_height)
        for out_row in range(first_row, last_row):
            sample, out_y = divmod(out_row, window.out_height)
            if out_y == 0:
                clear(dx, input_at(window, sample, 0, 0), input_at(window, sample + 1, 0, 0))
            for out_x in range(window.out_width):
                top, bottom, left, right = covered(window, out_y, out_x)
                y_at = output_at(window, sample, out_y, out_x)
                for channel in range(0, window.depth, LANES):
                    count, cell = window.depth - channel, splat(0)
                    gradient = load(dy, y_at + channel, count)
                    winner = load(winners, y_at + channel, count)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            x_at = input_at(window, sample, row, column) + channel
                            add_to(dx, x_at, where(winner == cell, gradient, 0), count)
                            cell = cell + 1


@njit(parallel=True)
def avg_pool_forward(y: Floats, x: Floats, window: Window, chunks: Chunks) -> None:
    """y = the mean of each window."""
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = span(chunks, chunk, window.out_height)
        for out_row in range(first_row, last_row):
            sample, out_y = divmod(out_row, window.out_height)
            for out_x in range(window.out_width):
                top, bottom, left, right = covered(window, out_y, out_x)
                y_at, cells = (
                    output_at(window, sample, out_y, out_x),
                    (bottom - top) * (right - left),
                )
                for channel in range(0, window.depth, LANES):
                    count, total = window.depth - channel, wide(0)
                    for row in range(top, bottom):
                        for column in range(left, right):
                            total += load(x, input_at(window, sample, row, column) + channel, count)
                    store(y, y_at + channel, total / cells, count)


@njit(parallel=True)
def avg_pool_backward(dx: Floats, dy: Floats, window: Window, chunks: Chunks) -> None:
    """Share each output's gradient equally among the cells it averaged."""
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = span(chunks, chunk, window.out_height)
        for out_row in range(first_row, last_row):
            sample, out_y = divmod(out_row, window.out_height)
            if out_y == 0:
                clear(dx, input_at(window, sample, 0, 0), input_at(window, sample + 1, 0, 0))
            for out_x in range(window.out_width):
                top, bottom, left, right = covered(window, out_y, out_x)
                y_at, cells = (
                    output_at(window, sample, out_y, out_x),
                    (bottom - top) * (right - left),
                )
                for channel in range(0, window.depth, LANES):
                    count = window.depth - channel
                    each = load(dy, y_at + channel, count) / cells
                    for row in range(top, bottom):
                        for column in range(left, right):
                            add_to(dx, input_at(window, sample, row, column) + channel, each, count)
