"""Max and average pooling. Cells of a window that fall in the padding are ignored.

x: (n, height, width, depth).  y, winners: (n, out_height, out_width, depth).
Every pass takes `(y, winners, x, epilogue, window, chunks)`; a backward one is given the gradients,
and overwrites dx. Parallel over samples, because windows overlap only within one.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.math import add_to, clear
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime import Chunks, Floats, Kernel, inline, njit, own_span, prange, span
from jitnet.runtime.simd import LANES, at_least, load, splat, store, where, wide


class Spot(NamedTuple):
    """One vector of channels of one output, and the rectangle of the input that lies under it."""

    y_at: int
    x_at: int
    rows: int
    columns: int
    down: int
    across: int
    count: int  # type: ignore[assignment]


PoolPass: TypeAlias = Kernel[[Floats, Floats, Floats, Epilogue, Window, Chunks]]
Visit: TypeAlias = Callable[[Floats, Floats, Floats, Epilogue, Spot], None]


@inline
def cell_at(spot: Spot, row: int, column: int) -> int:
    return spot.x_at + row * spot.down + column * spot.across


@inline
def covered(window: Window, y: int, x: int) -> tuple[int, int, int, int]:
    """Return the top, left, height and width of the input cells under one output."""
    top, left = y * window.stride_y - window.pad_top, x * window.stride_x - window.pad_left
    bottom, right = min(top + window.size_y, window.height), min(left + window.size_x, window.width)
    return max(top, 0), max(left, 0), bottom - max(top, 0), right - max(left, 0)


def pool_pass(visit: Visit) -> PoolPass:
    """Make a pass from what it does at one spot."""
    is_backward, visit = visit.__name__.endswith("backward"), inline(visit)

    @njit(parallel=True, variant=visit.__name__)
    def pool(
        y: Floats, winners: Floats, x: Floats, epilogue: Epilogue, window: Window, chunks: Chunks
    ) -> None:
        for chunk in prange(chunks.first, chunks.last):
            first_row, last_row = own_span(chunks, chunk, window.out_height)
            for out_row in range(first_row, last_row):
                sample, out_y = divmod(out_row, window.out_height)
                if is_backward and out_y == 0:
                    clear(x, input_at(window, sample, 0, 0), input_at(window, sample + 1, 0, 0))
                for out_x in range(window.out_width):
                    top, left, rows, columns = covered(window, out_y, out_x)
                    for channel in range(0, window.depth, LANES):
                        down, count = window.width * window.depth, window.depth - channel
                        y_at = output_at(window, sample, out_y, out_x) + channel
                        x_at = input_at(window, sample, top, left) + channel
                        if rows == columns == 2 and count >= LANES:  # the usual case, unrolled
                            spot = Spot(y_at, x_at, 2, 2, down, window.depth, LANES)
                            visit(y, winners, x, epilogue, spot)
                        else:
                            spot = Spot(y_at, x_at, rows, columns, down, window.depth, count)
                            visit(y, winners, x, epilogue, spot)

    return pool


@pool_pass
def max_pool_forward(y: Floats, winners: Floats, x: Floats, epilogue: Epilogue, spot: Spot) -> None:
    """y = finished(the largest cell). A NaN wins, and the first of equals.

    `winners`, unless empty, gets the number of the winning cell.
    """
    best, winner, cell = load(x, spot.x_at, spot.count), splat(0), splat(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            value = load(x, cell_at(spot, row, column), spot.count)
            wins = (value > best) | (value != value)
            best, winner = where(wins, value, best), where(wins, cell, winner)
            cell = cell + 1
    store(y, spot.y_at, finished(best, epilogue), spot.count)
    if winners.size:
        store(winners, spot.y_at, winner, spot.count)


@pool_pass
def max_pool_backward(dy: Floats, winners: Floats, dx: Floats, _: Epilogue, spot: Spot) -> None:
    """Give each output's gradient to the cell that won it."""
    gradient, winner = load(dy, spot.y_at, spot.count), load(winners, spot.y_at, spot.count)
    cell = splat(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            add_to(dx, cell_at(spot, row, column), where(winner == cell, gradient, 0), spot.count)
            cell = cell + 1


@pool_pass
def avg_pool_forward(y: Floats, _: Floats, x: Floats, epilogue: Epilogue, spot: Spot) -> None:
    """y = finished(the mean of the cells)."""
    total = wide(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            total += load(x, cell_at(spot, row, column), spot.count)
    store(y, spot.y_at, finished(total / (spot.rows * spot.columns), epilogue), spot.count)


@pool_pass
def avg_pool_backward(dy: Floats, _: Floats, dx: Floats, __: Epilogue, spot: Spot) -> None:
    """Share each output's gradient equally among the cells it averaged."""
    each = load(dy, spot.y_at, spot.count) / (spot.rows * spot.columns)
    for row in range(spot.rows):
        for column in range(spot.columns):
            add_to(dx, cell_at(spot, row, column), each, spot.count)


# Global max pooling: the largest value of each channel. A NaN wins, and the first of equals.
#
# x: (n, pixels, depth).  y: (n, depth).  Outputs are overwritten. Parallel over samples.


@njit(parallel=True)
def global_max_pool_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            for channel in range(0, depth, LANES):
                count, best = depth - channel, splat(-np.inf)
                for pixel in range(sample * pixels, (sample + 1) * pixels):
                    value = load(x, pixel * depth + channel, count)
                    best = where(value != value, value, at_least(best, value))
                store(y, sample * depth + channel, best, count)


@njit(parallel=True)
def global_max_pool_backward(
    dx: Floats, dy: Floats, x: Floats, y: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """Give each output's gradient to the first pixel that equals it.

    The winner is found by its value, since float32 could not hold its number beyond 2**24.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            for channel in range(0, depth, LANES):
                at, count = sample * depth + channel, depth - channel
                best, unclaimed = load(y, at, count), load(dy, at, count)
                for pixel in range(sample * pixels, (sample + 1) * pixels):
                    value = load(x, pixel * depth + channel, count)
                    wins = (value == best) | (value != value)
                    store(dx, pixel * depth + channel, where(wins, unclaimed, 0), count)
                    unclaimed = where(wins, 0, unclaimed)
