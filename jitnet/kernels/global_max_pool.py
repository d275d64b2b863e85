"""Global max pooling: the largest value of each channel. A NaN wins, and the first of equals.

x: (n, pixels, depth).  y: (n, depth).  Outputs are overwritten. Parallel over samples.
"""

import numpy as np

from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, splat, store, where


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
