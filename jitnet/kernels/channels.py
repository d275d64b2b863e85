"""Passes that move channels: joining, slicing, and giving every pixel the same ones.

Parallel over samples.
"""

from typing import NamedTuple

from jitnet.kernels.math import clear, copy, sum_rows
from jitnet.runtime import Chunks, Floats, njit, prange, span


class Move(NamedTuple):
    """In each pixel, `channels` of x's `depth`, from `first` on, go to y's from `out_first` on."""

    pixels: int
    channels: int
    depth: int
    first: int
    out_depth: int
    out_first: int

    def inverse(self) -> "Move":
        """Return the backward pass's move: gradients go back where the values came from."""
        pixels, channels, depth, first, out_depth, out_first = self
        return Move(pixels, channels, out_depth, out_first, depth, first)


@njit(parallel=True)
def move_channels(y: Floats, x: Floats, move: Move, clears: bool, chunks: Chunks) -> None:
    """Copy the channels. The others of y become 0 if `clears`, and are otherwise left alone."""
    for chunk in prange(chunks.first, chunks.last):
        pixels, channels, depth, first, out_depth, out_first = move
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        if clears:
            clear(y, first_pixel * out_depth, last_pixel * out_depth)
        for pixel in range(first_pixel, last_pixel):
            copy(y, pixel * out_depth + out_first, x, pixel * depth + first, channels)


@njit(parallel=True)
def spread_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """y[sample, pixel] = x[sample], overwritten. x: (n, depth).  y: (n, pixels, depth)."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            for pixel in range(sample * pixels, (sample + 1) * pixels):
                copy(y, pixel * depth, x, sample * depth, depth)


@njit(parallel=True)
def spread_backward(dx: Floats, dy: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """dx[sample] = the sum over pixels of dy[sample, pixel], overwritten."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, depth)
        for at in range(start, stop, depth):
            sum_rows(dx[at : at + depth], dy, at * pixels, (at + depth) * pixels)
