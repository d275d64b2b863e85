"""Scaling and shifting each channel, as batch norm and the preprocessing layers do.

Coefficients come in rows of `depth + LANES` values: one for each channel, and then the same again
from the start. A vector read from any `channel` on thus lines up with the data, whatever the depth.
"""

import numpy as np

from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, at_least, load, store

CENTER, SCALE, OFFSET, SLOPE = range(4)


@inline
def coefficients_size(depth: int) -> int:
    return (SLOPE + 1) * (depth + LANES)


def constant_coefficients(scale: Floats, offset: Floats) -> Floats:
    table = np.zeros((SLOPE + 1, scale.size + LANES), np.float32)
    table[SCALE] = np.resize(scale, table.shape[1])
    table[OFFSET] = np.resize(offset, table.shape[1])
    return table.ravel()


@inline
def set_coefficient(coefficients: Floats, row: int, channel: int, depth: int, value: float) -> None:
    for column in range(channel, depth + LANES, depth):
        coefficients[row * (depth + LANES) + column] = value


@inline
def coefficient(coefficients: Floats, row: int, channel: int, depth: int) -> Vector:
    return load(coefficients, row * (depth + LANES) + channel)


@inline
def wrapped(channel: int, depth: int) -> int:
    return channel - depth if channel >= depth else channel


@njit(parallel=True)
def affine_forward(
    y: Floats, x: Floats, table: Floats, floor: float, pixels: int, depth: int, chunks: Chunks
) -> None:
    """y = max(floor, (x - center) * scale + offset), overwritten.

    x, y: (n, pixels, depth). Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels * depth)
        channel, advance = 0, LANES % depth
        for at in range(start, stop, LANES):
            centered = load(x, at, stop - at) - coefficient(table, CENTER, channel, depth)
            scaled = centered * coefficient(table, SCALE, channel, depth)
            shifted = scaled + coefficient(table, OFFSET, channel, depth)
            store(y, at, at_least(shifted, floor), stop - at)
            channel = wrapped(channel + advance, depth)


@njit(parallel=True)
def affine_backward(
    dx: Floats, dy: Floats, table: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """dx = dy * scale, overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels * depth)
        channel, advance = 0, LANES % depth
        for at in range(start, stop, LANES):
            scale = coefficient(table, SCALE, channel, depth)
            store(dx, at, load(dy, at, stop - at) * scale, stop - at)
            channel = wrapped(channel + advance, depth)


@njit()
def standardizing_coefficients(table: Floats, mean: Floats, std: Floats) -> None:
    """Fill the table for y = (x - mean) / std."""
    for channel in range(mean.size):
        set_coefficient(table, CENTER, channel, mean.size, mean[channel])
        set_coefficient(table, SCALE, channel, mean.size, 1 / std[channel])
