"""The usual depthwise convolution: 3x3, with a stride of 1 and a border of 1, on whole vectors.

It slides along a row of outputs and loads each *column* of three inputs once, for the three pixels
that it belongs to. The arrays are those of `kernels.depthwise`, and it too takes a row in runs.
"""

from typing import TypeAlias

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.math import add_to
from jitnet.kernels.window import Window
from jitnet.runtime import Floats, inline, njit
from jitnet.runtime.simd import LANES, Vector, load, splat, store

RUN_FLOATS = 1024  # in each row under a run, which the L1 cache then keeps for all the channels
Column: TypeAlias = tuple[Vector, Vector, Vector]  # from the top down


@inline
def longest_run(depth: int) -> int:
    return max(RUN_FLOATS // depth, 16)


@inline
def slides(window: Window) -> bool:
    height, width, depth = window.height, window.width, window.depth
    usual = Window(height, width, depth, height, width, depth, 3, 3, 1, 1, 1, 1, 1, 1, depth)
    return window == usual and depth % LANES == 0


@inline
def neighbours(window: Window, row: int) -> tuple[int, int]:
    """Return the offsets of the rows above and below. 0 stands for one that is in the border."""
    line, y = window.width * window.depth, row % window.height
    return -line if y else 0, line if y + 1 < window.height else 0


@inline
def column_at(values: Floats, at: int, up: int, down: int) -> Column:
    return load(values, at + up), load(values, at), load(values, at + down)


@inline
def taps_at(w: Floats, at: int, step: int, up: int, down: int) -> Column:
    """Read a column of the filter. A tap that falls in the border has no weight."""
    top, middle, bottom = column_at(w, at, -step, step)
    return top if up else splat(0), middle, bottom if down else splat(0)


@inline
def add_dot(total: Vector, taps: Column, x: Column) -> Vector:
    return total + taps[0] * x[0] + taps[1] * x[1] + taps[2] * x[2]


@inline
def add_scaled(totals: Column, factor: Vector, x: Column) -> Column:
    return totals[0] + factor * x[0], totals[1] + factor * x[1], totals[2] + factor * x[2]


@njit()
def slide_filter(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    row: int,
    turned: bool,
) -> None:
    """Overwrite one row of z. With the filter `turned` by 180°, this takes dz to dx."""
    width, depth, (up, down) = window.width, window.depth, neighbours(window, row)
    step = -depth if turned else depth
    for first in range(0, width, longest_run(depth)):
        last = min(first + longest_run(depth), width)
        for channel in range(0, depth, LANES):
            centre, start = 4 * depth + channel, row * width * depth + channel
            left = taps_at(w, centre - step, 3 * step, up, down)
            middle = taps_at(w, centre, 3 * step, up, down)
            right = taps_at(w, centre + step, 3 * step, up, down)
            bias = here = ahead = load(b, channel) if b.size else splat(0)
            for pixel in range(max(first - 1, 0), min(last + 1, width)):
                at = start + pixel * depth
                inputs = column_at(x, at, up, down)
                if pixel > first:
                    store(z, at - depth, finished(add_dot(here, right, inputs), epilogue))
                here, ahead = add_dot(ahead, middle, inputs), add_dot(bias, left, inputs)
            if last == width:
                store(z, start + (width - 1) * depth, finished(here, epilogue))


@njit()
def slide_gradient(dw: Floats, dz: Floats, x: Floats, window: Window, row: int) -> None:
    """Add one row's share to dw."""
    width, depth, (up, down) = window.width, window.depth, neighbours(window, row)
    for first in range(0, width, longest_run(depth)):
        for channel in range(0, depth, LANES):
            start = row * width * depth + channel
            left = middle = right = splat(0), splat(0), splat(0)
            for pixel in range(first, min(first + longest_run(depth), width)):
                at = start + pixel * depth
                inputs = column_at(x, at, up, down)
                middle = add_scaled(middle, load(dz, at), inputs)
                if pixel + 1 < width:
                    left = add_scaled(left, load(dz, at + depth), inputs)
                if pixel:
                    right = add_scaled(right, load(dz, at - depth), inputs)
            for y in range(0 if up else 1, 3 if down else 2):
                add_to(dw, 3 * y * depth + channel, left[y], LANES)
                add_to(dw, (3 * y + 1) * depth + channel, middle[y], LANES)
                add_to(dw, (3 * y + 2) * depth + channel, right[y], LANES)
