"""Maxout: each output is the largest of `group` neighbouring channels. Leftover ones are dropped.

x: (n, pixels, depth).  y, winners: (n, pixels, depth // group).  Outputs are overwritten.
Parallel over samples.
"""

import numpy as np

from jitnet.kernels.math import clear
from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, load, load_strided, splat, store, store_strided, where


@njit(parallel=True)
def maxout_forward(
    y: Floats, winners: Floats, x: Floats, pixels: int, depth: int, group: int, chunks: Chunks
) -> None:
    """A NaN wins, and the lowest channel of equals."""
    for chunk in prange(chunks.first, chunks.last):
        outputs = depth // group
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            for output in range(0, outputs, LANES):
                count, best, winner = outputs - output, splat(-np.inf), splat(0)
                for member in range(group):
                    value = load_strided(x, pixel * depth + output * group + member, group, count)
                    wins = (value > best) | (value != value)
                    best, winner = where(wins, value, best), where(wins, member, winner)
                store(y, pixel * outputs + output, best, count)
                store(winners, pixel * outputs + output, winner, count)


@njit(parallel=True)
def maxout_backward(
    dx: Floats, dy: Floats, winners: Floats, pixels: int, depth: int, group: int, chunks: Chunks
) -> None:
    """Give each output's gradient to the channel that won it."""
    for chunk in prange(chunks.first, chunks.last):
        outputs = depth // group
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            for output in range(0, outputs, LANES):
                at, count = pixel * outputs + output, outputs - output
                for member in range(group):
                    share = where(load(winners, at, count) == member, load(dy, at, count), 0)
                    store_strided(share, dx, pixel * depth + output * group + member, group, count)
            clear(dx, pixel * depth + outputs * group, (pixel + 1) * depth)
