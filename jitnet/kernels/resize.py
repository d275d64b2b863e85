"""Passes that move an image's pixels: padding, cropping and upsampling.

x: (n, height, width, depth).  y: (n, out_height, out_width, depth).  Outputs are overwritten.
Parallel over samples.
"""

import math
from typing import NamedTuple

from jitnet.kernels.math import add_to, clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, inline, njit, own_span, prange, span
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


# Bilinear upsampling: each output is a blend of the four input pixels around it.
#
# Along one axis, an output lies at some position among the input's pixels, and a pixel's weight in
# it is 1 less their distance, or else 0. Positions are float64, which holds them at any size.
#
# x: (n, height, width, depth).  y: (n, height * factor_y, width * factor_x, depth).
# Outputs are overwritten. Parallel over samples.


class Ruler(NamedTuple):
    """Along one axis, output i lies at `origin + i * step`, but never outside the input."""

    inputs: int
    outputs: int
    origin: float
    step: float


@inline
def ruler(side: int, factor: int, align_corners: bool) -> Ruler:
    """Line up the centres of the outermost pixels, or else their outer edges."""
    if align_corners and side > 1:
        return Ruler(side, side * factor, 0.0, (side - 1) / (side * factor - 1))
    return Ruler(side, side * factor, 0.5 / factor - 0.5, 1 / factor)


@inline
def position(axis: Ruler, output: int) -> float:
    return min(max(axis.origin + output * axis.step, 0.0), axis.inputs - 1.0)


@inline
def neighbours(axis: Ruler, output: int) -> tuple[int, int, float]:
    """Return the pixels before and after an output, and the weight of the second."""
    place = position(axis, output)
    before = int(place)
    return before, min(before + 1, axis.inputs - 1), place - before


@inline
def reach(axis: Ruler, pixel: int) -> tuple[int, int]:
    """Return where the outputs that are less than 1 away from a pixel start and stop."""
    first = math.floor((pixel - 1 - axis.origin) / axis.step) + 1
    return max(first, 0), min(math.ceil((pixel + 1 - axis.origin) / axis.step), axis.outputs)


@inline
def weight(axis: Ruler, pixel: int, output: int) -> float:
    return 1 - abs(position(axis, output) - pixel)


@njit(parallel=True)
def bilinear_forward(y: Floats, x: Floats, zoom: Zoom, align_corners: bool, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        height, width, depth, factor_y, factor_x = zoom
        down, across = ruler(height, factor_y, align_corners), ruler(width, factor_x, align_corners)
        first_row, last_row = span(chunks, chunk, down.outputs)
        for out_row in range(first_row, last_row):
            sample, out_y = divmod(out_row, down.outputs)
            top, bottom, v = neighbours(down, out_y)
            upper, lower = (sample * height + top) * width, (sample * height + bottom) * width
            for out_x in range(across.outputs):
                left, right, u = neighbours(across, out_x)
                y_at = (out_row * across.outputs + out_x) * depth
                for channel in range(0, depth, LANES):
                    count = depth - channel
                    blend = load(x, (upper + left) * depth + channel, count) * ((1 - v) * (1 - u))
                    blend += load(x, (upper + right) * depth + channel, count) * ((1 - v) * u)
                    blend += load(x, (lower + left) * depth + channel, count) * (v * (1 - u))
                    blend += load(x, (lower + right) * depth + channel, count) * (v * u)
                    store(y, y_at + channel, blend, count)


@njit(parallel=True)
def bilinear_backward(
    dx: Floats, lines: Doubles, dy: Floats, zoom: Zoom, align_corners: bool, chunks: Chunks
) -> None:
    """Each pixel's gradient is the sum of dy over the outputs that it reaches, by its weights.

    For each row of dx, sum down into the chunk's row of `lines`, as long as one of dy, then across.
    """
    for chunk in prange(chunks.first, chunks.last):
        height, width, depth, factor_y, factor_x = zoom
        down, across = ruler(height, factor_y, align_corners), ruler(width, factor_x, align_corners)
        length = across.outputs * depth
        line_at = chunk * length
        first_row, last_row = span(chunks, chunk, height)
        for row in range(first_row, last_row):
            sample, in_y = divmod(row, height)
            clear(lines, line_at, line_at + length)
            top, bottom = reach(down, in_y)
            for out_y in range(top, bottom):
                dy_at, v = (sample * down.outputs + out_y) * length, weight(down, in_y, out_y)
                for i in range(0, length, LANES):
                    add_to(lines, line_at + i, load(dy, dy_at + i, length - i) * v, length - i)
            for in_x in range(width):
                left, right = reach(across, in_x)
                for channel in range(0, depth, LANES):
                    count, total = depth - channel, wide(0)
                    for out_x in range(left, right):
                        column = load(lines, line_at + out_x * depth + channel, count)
                        total += column * weight(across, in_x, out_x)
                    store(dx, (row * width + in_x) * depth + channel, total, count)
