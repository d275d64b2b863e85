"""Finding the tiles whose range would spoil Winograd's method, so that they are done directly.

Each output of a tile gets rounding errors of about 2e-7 of the tile's largest value, even if its
own window does not hold that value. Call a pixel or a step a *cell*, and call it *loud* if one of
its channels comes within `RANGE` of the largest value. A tile is *spoiled* if one of its windows
has no loud cell.

By that rule alone, the edge of any bright shape on a dark ground would be spoiled. But errors of
2e-7 of a value that is usual in a sample are ordinary rounding. So tiles are looked at only if the
sample's loud cells are rare, as a spike is, or too large to be data, as a region of -9999 is.
"""

from typing import NamedTuple

import numpy as np

from jitnet.kernels.fast.winograd_transforms import POINTS, SIDE
from jitnet.kernels.window import Window
from jitnet.runtime import Floats, Ints, ceil_div, inline, njit
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, Vector, at_least, lane_max, load, magnitude, splat, where

RANGE = 32
RARE = 16  # loud cells are rare if fewer than one in so many
OVERFLOWING = 1e30  # from here on, the transforms may overflow where the direct sums do not

new_peaks = stack_array(np.float32, POINTS)
new_run = stack_array(np.int64, 2)


class Thresholds(NamedTuple):
    """Values up to `harmless` are always ordinary, and up to `usual` if they are not rare."""

    harmless: int
    usual: int


IMAGES = Thresholds(0, 2048)  # what a few layers make of pixels from 0 to 255
SEQUENCES = Thresholds(0, 256)  # lower, so that no later step shows in a causal output
GRADIENTS = Thresholds(1, 2048)  # a max pool or a mask often leaves them only a few loud cells


@inline
def size_of(vector: Vector) -> Vector:
    """The magnitude, with a NaN as infinity, which no comparison then loses."""
    return where(magnitude(vector) < np.inf, magnitude(vector), np.inf)


@inline
def peak(x: Floats, start: int, stop: int) -> float:
    """Return the largest magnitude. Two maxima are kept, so that neither waits for the other."""
    even, odd, at = splat(0), splat(0), start
    while at + 2 * LANES <= stop:
        even = at_least(even, size_of(load(x, at)))
        odd = at_least(odd, size_of(load(x, at + LANES)))
        at += 2 * LANES
    while at < stop:
        even = at_least(even, size_of(load(x, at, stop - at)))
        at += LANES
    largest: float = lane_max(at_least(even, odd))
    return largest


@inline
def is_ordinary(x: Floats, start: int, stop: int, depth: int, scale: Thresholds) -> bool:
    largest = peak(x, start, stop)
    if not scale.harmless < largest <= scale.usual:
        return largest <= scale.harmless
    # The count begins in the middle, where an image's subject usually is.
    cells = (stop - start) // depth
    wanted, at = cells // RARE + 1, start + cells // 2 * depth
    for _ in range(cells):
        wanted -= RANGE * peak(x, at, at + depth) >= largest
        if wanted == 0:
            return True
        at = at + depth if at + depth < stop else start
    return False


@inline
def is_spoiled(peaks: Floats, rows: int, columns: int, window: Window) -> bool:
    """Judge a tile of so many outputs, from the largest magnitude in each of its cells."""
    largest = 0.0
    for cell in range(POINTS):
        largest = max(largest, peaks[cell])
    loud = seen = 0  # a bit for each cell
    for cell in range(POINTS):
        loud |= (RANGE * peaks[cell] >= largest) << cell
    for row in range(window.size_y):
        seen |= (1 << window.size_x) - 1 << row * SIDE
    for row in range(rows):
        for column in range(columns):
            if not loud & seen << row * SIDE + column:
                return True
    return largest > OVERFLOWING


@inline
def tile_count(window: Window, side: int) -> int:
    """Return a sample's tiles, of `side` outputs each way."""
    return ceil_div(window.out_height, side) * ceil_div(window.out_width, side)


@inline
def corner_of(window: Window, side: int, tile: int) -> tuple[int, int, int]:
    """Return a tile's sample, top and left."""
    sample, place = divmod(tile, tile_count(window, side))
    down, across = divmod(place, ceil_div(window.out_width, side))
    return sample, down * side, across * side


@inline
def window_over(height: int, width: int, depth: int, outputs: int, size: int, pad: int) -> Window:
    """Return a window of one row, which gives each row of cells so many outputs."""
    return Window(height, width, depth, height, outputs, depth, 1, size, 1, 1, 0, pad, 1, 1, 1)


@njit()
def find_spoiled(
    run: Ints, x: Floats, window: Window, side: int, scale: Thresholds, start: int, stop: int
) -> None:
    """Widen the `run` of tiles to hold the spoiled ones from `start` to `stop`, in one sample.

    Only the rows that those tiles cover are read. Cells outside the input are 0.
    """
    depth, line, reach = window.depth, window.width * window.depth, side + window.size_y - 1
    sample, top, _ = corner_of(window, side, start)
    bottom = min(corner_of(window, side, stop - 1)[1] + reach, window.height)
    origin, peaks = sample * window.height * line, new_peaks()
    if is_ordinary(x, origin + top * line, origin + bottom * line, depth, scale):
        return
    for tile in range(start, stop):
        _, top, left = corner_of(window, side, tile)
        first = left - window.pad_left
        for cell in range(POINTS):
            peaks[cell] = 0
        for row in range(min(reach, window.height - top)):
            for column in range(max(first, 0), min(first + side + window.size_x - 1, window.width)):
                at = origin + (top + row) * line + column * depth
                peaks[row * SIDE + column - first] = peak(x, at, at + depth)
        rows, columns = min(side, window.out_height - top), min(side, window.out_width - left)
        if is_spoiled(peaks, rows, columns, window):
            run[0], run[1] = min(run[0], tile), max(run[1], tile + 1)
