"""Scaling to unit length: y = x / max(|x|, SHORTEST), over the channels of each pixel.

x, y: (n, pixels, depth).  lengths: (n, pixels).  Outputs are overwritten. Parallel over samples.
"""

import math

from jitnet.runtime import Chunks, Doubles, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, lane_sum, load, store, wide

SHORTEST = 1e-12


@njit(parallel=True)
def normalize_forward(
    y: Floats, lengths: Doubles, x: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop, squares = pixel * depth, (pixel + 1) * depth, wide(0)
            for at in range(start, stop, LANES):
                value = wide(load(x, at, stop - at))
                squares += value * value
            length = lengths[pixel] = math.sqrt(lane_sum(squares))
            shrink = 1 / (SHORTEST if length < SHORTEST else length)
            for at in range(start, stop, LANES):
                store(y, at, load(x, at, stop - at) * shrink, stop - at)


@njit(parallel=True)
def normalize_backward(
    dx: Floats, dy: Floats, y: Floats, lengths: Doubles, pixels: int, depth: int, chunks: Chunks
) -> None:
    """dx = (dy - y sum(y * dy)) / |x|: only the part of dy across y moves a unit vector."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop, products = pixel * depth, (pixel + 1) * depth, wide(0)
            for at in range(start, stop, LANES):
                products += load(y, at, stop - at) * load(dy, at, stop - at)
            along, shrink = lane_sum(products), 1 / lengths[pixel]
            if lengths[pixel] < SHORTEST:  # the divisor is then a constant
                along, shrink = 0.0, 1 / SHORTEST
            for at in range(start, stop, LANES):
                count = stop - at
                store(dx, at, (load(dy, at, count) - along * load(y, at, count)) * shrink, count)
