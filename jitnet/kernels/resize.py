"""Passes that move an image's pixels: padding, cropping and upsampling.

x: (n, height, width, depth).  y: (n, out_height, out_width, depth).  Outputs are overwritten.
Parallel over samples.
"""

from typing import NamedTuple

from jitnet.kernels.math import clear, copy
from jitnet.runtime import Chunks, Floats, njit, own_span, prange, span
from jitnet.runtime.simd import LANES, load, store, wide


class Frame(NamedTuple):
    """The input's first pixel goes to (top, left) of the output. Negative values crop."""

    height: int
    width: int
    depth: int
    out_height: int
    out_width: int
    top: int
    left: int

    def inverse(self) -> "Frame":
        """Return the backward pass's frame: cropping is padding's gradient, and the reverse."""
        height, width, depth, out_height, out_width, top, left = self
        return Frame(out_height, out_width, depth, height, width, -top, -left)


class Zoom(NamedTuple):
    height: int
    width: int
    depth: int
    factor_y: int
    factor_x: int


@njit()
def reframe_rows(y: Floats, x: Floats, frame: Frame, first_row: int, last_row: int) -> None:
    """Fill some rows of y, counted through the batch."""
    height, width, depth, out_height, out_width, top, left = frame
    first_column, line = max(left, 0), out_width * depth
    count = (min(left + width, out_width) - first_column) * depth
    sample, row = divmod(first_row, out_height)
    written = first_row * line
    for out_row in range(first_row, last_row):
        if count > 0 and 0 <= row - top < height:
            y_at = out_row * line + first_column * depth
            clear(y, written, y_at)
            x_at = ((sample * height + row - top) * width + first_column - left) * depth
            copy(y, y_at, x, x_at, count)
            written = y_at + count
        sample, row = (sample, row + 1) if row + 1 < out_height else (sample + 1, 0)
    clear(y, written, last_row * line)


@njit(parallel=True)
def reframe(y: Floats, x: Floats, frame: Frame, chunks: Chunks) -> None:
    """y[row, column] = x[row - top, column - left], or 0 where that is outside x."""
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = own_span(chunks, chunk, frame.out_height)
        reframe_rows(y, x, frame, first_row, last_row)


@njit(parallel=True)
def upsample_forward(y: Floats, x: Floats, zoom: Zoom, chunks: Chunks) -> None:
    """Repeat each pixel over a block of `factor_y` by `factor_x`."""
    for chunk in prange(chunks.first, chunks.last):
        height, width, depth, factor_y, factor_x = zoom
        first_row, last_row = span(chunks, chunk, height * factor_y)
        for row in range(first_row, last_row):
            x_at, y_at = row // factor_y * width * depth, row * width * factor_x * depth
            for column in range(width):
                for _ in range(factor_x):
                    copy(y, y_at, x, x_at + column * depth, depth)
                    y_at += depth


@njit(parallel=True)
def upsample_backward(dx: Floats, dy: Floats, zoom: Zoom, chunks: Chunks) -> None:
    """Each pixel's gradient is the sum over its block."""
    for chunk in prange(chunks.first, chunks.last):
        height, width, depth, factor_y, factor_x = zoom
        first_pixel, last_pixel = span(chunks, chunk, height * width)
        for pixel in range(first_pixel, last_pixel):
            row, column = divmod(pixel, width)
            for channel in range(0, depth, LANES):
                total = wide(0)
                for out_row in range(row * factor_y, (row + 1) * factor_y):
                    block_at = (out_row * width + column) * factor_x * depth + channel
                    for across in range(factor_x):
                        total += load(dy, block_at + across * depth, depth - channel)
                store(dx, pixel * depth + channel, total, depth - channel)
