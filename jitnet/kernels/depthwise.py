"""Depthwise convolution: each channel has one filter of its own, so vectors run over channels.

x: (n, height, width, depth).  z: (n, out_height, out_width, depth).  w: (size_y, size_x, depth).
b: (depth,), or empty. Taps that fall in the padding are left out, so x needs no border of zeros.

The three passes take the same walk. It cuts a row of outputs into *runs* of pixels that have the
same taps, and goes along a run with a *band* of up to nine taps in the CPU's registers. The usual
filter has a quicker walk, in `fast.sliding`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue, finished
from jitnet.kernels.fast.sliding import longest_run, slide_filter, slide_gradient, slides
from jitnet.kernels.math import add_to, clear, copy, sum_rows
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime import (
    Chunks,
    Doubles,
    Floats,
    Ints,
    Kernel,
    ceil_div,
    inline,
    njit,
    own_span,
    prange,
    span,
)
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, load, splat, store

BAND = 9
new_offsets = stack_array(np.int64, BAND)
new_registers = stack_array(np.float32, (BAND + 1) * LANES)


class Arrays(NamedTuple):
    z: Floats
    x: Floats
    w: Floats
    b: Floats
    epilogue: Epilogue


class Band(NamedTuple):
    """Some taps along one run. Beyond the first `taps`, the last one repeats with no weight.

    With no taps at all, they point at the run's own sample, which no other thread writes.
    """

    x_at: Ints  # for the run's first pixel
    w_at: Ints
    taps: int
    z_at: int
    pixels: int
    is_first: bool
    epilogue: Epilogue


# Given the arrays, a band, its vectors, one vector's offsets in x and z, and how many lanes count.
AtPixel: TypeAlias = Callable[[Arrays, Band, Floats, int, int, int], None]


@inline
def taps_inside(start: int, size: int, dilation: int, side: int) -> tuple[int, int]:
    """Along one axis, return where the taps that are not in the padding start and stop."""
    if dilation == 1:  # a division takes as long as several pixels
        return max(-start, 0), max(min(size, side - start), -start, 0)
    first = ceil_div(max(-start, 0), dilation)
    return first, max(min(size, ceil_div(side - start, dilation)), first)


def row_walk(at_pixel: AtPixel) -> Kernel[[Arrays, Window, int]]:
    """Make the kernel that does something for every band and pixel of one row of outputs."""
    name, at_pixel = at_pixel.__name__, inline(at_pixel)
    gives_weights = name == "to_weights"

    @inline
    def along_run(arrays: Arrays, window: Window, band: Band, channel: int, count: int) -> None:
        held = new_registers()  # a weight or a gradient for each tap, and then the bias
        for tap in range(BAND):
            is_weight = tap < band.taps and not gives_weights
            weight = load(arrays.w, band.w_at[tap] + channel, count) if is_weight else splat(0)
            store(held, tap * LANES, weight)
        store(held, BAND * LANES, load(arrays.b, channel, count) if arrays.b.size else splat(0))
        for pixel in range(band.pixels):
            x_at, z_at = channel + pixel * window.stride_x * window.depth, pixel * window.depth
            at_pixel(arrays, band, held, x_at, band.z_at + z_at + channel, count)
        for tap in range(BAND if gives_weights else 0):
            if tap < band.taps:
                add_to(arrays.w, band.w_at[tap] + channel, load(held, tap * LANES), count)

    @njit(variant=name)
    def depthwise_row(arrays: Arrays, window: Window, out_row: int) -> None:
        (sample, out_y), depth = divmod(out_row, window.out_height), window.depth
        x_at, w_at, out_x = new_offsets(), new_offsets(), 0
        longest = longest_run(depth)
        top = out_y * window.stride_y - window.pad_top
        first_row, last_row = taps_inside(top, window.size_y, window.dilation_y, window.height)
        while out_x < window.out_width:
            left, pixels = out_x * window.stride_x - window.pad_left, 1
            first, last = taps_inside(left, window.size_x, window.dilation_x, window.width)
            if last - first == window.size_x:
                room = window.width - 1 - left - (window.size_x - 1) * window.dilation_x
                pixels = min(room // window.stride_x + 1, window.out_width - out_x, longest)
            total, row, column = (last_row - first_row) * (last - first), first_row, first
            for done in range(0, max(total, 1), BAND):
                taps = min(BAND, total - done)
                for tap in range(BAND):
                    x_at[tap] = x_at[tap - 1] if tap else input_at(window, sample, 0, 0)
                    if tap < taps:
                        y, x = top + row * window.dilation_y, left + column * window.dilation_x
                        x_at[tap] = input_at(window, sample, y, x)
                        w_at[tap] = (row * window.size_x + column) * depth
                        row, column = (row, column + 1) if column + 1 < last else (row + 1, first)
                z_at = output_at(window, sample, out_y, out_x)
                epilogue = arrays.epilogue if done + BAND >= total else NO_EPILOGUE
                band = Band(x_at, w_at, taps, z_at, pixels, done == 0, epilogue)
                for channel in range(0, depth - LANES + 1, LANES):
                    along_run(arrays, window, band, channel, LANES)
                if depth % LANES:
                    along_run(arrays, window, band, depth - depth % LANES, depth % LANES)
            out_x += pixels

    return depthwise_row


@row_walk
def to_output(arrays: Arrays, band: Band, w: Floats, x_at: int, z_at: int, count: int) -> None:
    one = load(w, BAND * LANES) if band.is_first else load(arrays.z, z_at, count)
    two = splat(load(w, 0) * load(arrays.x, band.x_at[0] + x_at, count))
    for tap in range(1, BAND):  # two sums, so that neither waits for the other
        one, two = two, one + load(w, tap * LANES) * load(arrays.x, band.x_at[tap] + x_at, count)
    store(arrays.z, z_at, finished(one + two, band.epilogue), count)


@row_walk
def to_input(arrays: Arrays, band: Band, w: Floats, x_at: int, z_at: int, count: int) -> None:
    dz = load(arrays.z, z_at, count)
    for tap in range(BAND):
        add_to(arrays.x, band.x_at[tap] + x_at, dz * load(w, tap * LANES), count)


@row_walk
def to_weights(arrays: Arrays, band: Band, dw: Floats, x_at: int, z_at: int, count: int) -> None:
    dz = load(arrays.z, z_at, count)
    for tap in range(BAND):
        add_to(dw, tap * LANES, dz * load(arrays.x, band.x_at[tap] + x_at, count), LANES)


@njit(parallel=True)
def depthwise_forward(
    z: Floats, x: Floats, w: Floats, b: Floats, epilogue: Epilogue, window: Window, chunks: Chunks
) -> None:
    """z = finished(b + the sum over taps of w[tap] * x[pixel + tap]), overwritten.

    Parallel over samples and, in parts, their rows.
    """
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = own_span(chunks, chunk, window.out_height)
        for row in range(first_row, last_row):
            if slides(window):
                slide_filter(z, x, w, b, epilogue, window, row, False)
            else:
                to_output(Arrays(z, x, w, b, epilogue), window, row)


@njit(parallel=True)
def depthwise_backward_input(
    dx: Floats, dz: Floats, w: Floats, window: Window, chunks: Chunks
) -> None:
    """dx[pixel + tap] += w[tap] * dz[pixel], from zero. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        first_row, last_row = span(chunks, chunk, window.out_height)
        for row in range(first_row, last_row):
            if slides(window):
                slide_filter(dx, dz, w, w[:0], NO_EPILOGUE, window, row, True)
                continue
            if row % window.out_height == 0:
                sample = row // window.out_height
                clear(dx, input_at(window, sample, 0, 0), input_at(window, sample + 1, 0, 0))
            to_input(Arrays(dz, dx, w, w[:0], NO_EPILOGUE), window, row)


@njit(parallel=True)
def depthwise_backward_weights(
    partials: Floats,
    size: int,
    sums: Doubles,
    dz: Floats,
    x: Floats,
    window: Window,
    chunks: Chunks,
) -> None:
    """dw[tap] = the sum over pixels of x[pixel + tap] * dz[pixel], and db = the sum of dz.

    Each chunk overwrites its own `size` values of `partials`: dw, then db if there is room for it.
    It adds each row's dw into the same place of `sums`. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        weights, at = window.size_y * window.size_x * window.depth, chunk * size
        dw, line = partials[at : at + weights], window.out_width * window.depth
        clear(sums, at, at + weights)
        first_row, last_row = span(chunks, chunk, window.out_height)
        for row in range(first_row, last_row):
            clear(dw, 0, weights)
            if slides(window):
                slide_gradient(dw, dz, x, window, row)
            else:
                to_weights(Arrays(dz, x, dw, dw[:0], NO_EPILOGUE), window, row)
            for i in range(0, weights, LANES):
                add_to(sums, at + i, load(dw, i, weights - i), weights - i)
        copy(dw, 0, sums, at, weights)
        if size > weights:
            sum_rows(partials[at + weights : at + size], dz, first_row * line, last_row * line)
