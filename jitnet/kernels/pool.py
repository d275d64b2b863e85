"""Max and average pooling. Cells of a window that fall in the padding are ignored.

x: (n, height, width, depth).  y, winners: (n, out_height, out_width, depth).
Every pass takes `(y, winners, x, floor, window, chunks)`; a backward one is given the gradients,
and overwrites dx. Parallel over samples, because windows overlap only within one.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jitnet.kernels.math import add_to, clear
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime import Chunks, Floats, Kernel, inline, njit, own_span, prange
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


PoolPass: TypeAlias = Kernel[[Floats, Floats, Floats, float, Window, Chunks]]
Visit: TypeAlias = Callable[[Floats, Floats, Floats, float, Spot], None]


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
        y: Floats, winners: Floats, x: Floats, floor: float, window: Window, chunks: Chunks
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
                            visit(y, winners, x, floor, spot)
                        else:
                            spot = Spot(y_at, x_at, rows, columns, down, window.depth, count)
                            visit(y, winners, x, floor, spot)

    return pool


@pool_pass
def max_pool_forward(y: Floats, winners: Floats, x: Floats, floor: float, spot: Spot) -> None:
    """y = the largest cell, and at least `floor`. A NaN wins, and the first of equals.

    `winners`, unless empty, gets the number of the winning cell.
    """
    best, winner, cell = load(x, spot.x_at, spot.count), splat(0), splat(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            value = load(x, cell_at(spot, row, column), spot.count)
            wins = (value > best) | (value != value)
            best, winner = where(wins, value, best), where(wins, cell, winner)
            cell = cell + 1
    store(y, spot.y_at, at_least(best, floor), spot.count)
    if winners.size:
        store(winners, spot.y_at, winner, spot.count)


@pool_pass
def max_pool_backward(dy: Floats, winners: Floats, dx: Floats, _: float, spot: Spot) -> None:
    """Give each output's gradient to the cell that won it."""
    gradient, winner = load(dy, spot.y_at, spot.count), load(winners, spot.y_at, spot.count)
    cell = splat(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            add_to(dx, cell_at(spot, row, column), where(winner == cell, gradient, 0), spot.count)
            cell = cell + 1


@pool_pass
def avg_pool_forward(y: Floats, _: Floats, x: Floats, floor: float, spot: Spot) -> None:
    """y = the mean of the cells, and at least `floor`."""
    total = wide(0)
    for row in range(spot.rows):
        for column in range(spot.columns):
            total += load(x, cell_at(spot, row, column), spot.count)
    store(y, spot.y_at, at_least(total / (spot.rows * spot.columns), floor), spot.count)


@pool_pass
def avg_pool_backward(dy: Floats, _: Floats, dx: Floats, __: float, spot: Spot) -> None:
    """Share each output's gradient equally among the cells it averaged."""
    each = load(dy, spot.y_at, spot.count) / (spot.rows * spot.columns)
    for row in range(spot.rows):
        for column in range(spot.columns):
            add_to(dx, cell_at(spot, row, column), each, spot.count)
