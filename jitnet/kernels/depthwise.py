"""Depthwise convolution: each channel has one filter of its own, so vectors run over channels.

x: (n, height, width, depth), already padded.  z: (n, out_height, out_width, depth).
w: (size_y, size_x, depth).  b: (depth,), or empty.  All passes are parallel over samples.
Each works on one row of the output at a time, which stays in the L1 cache for all the taps.
"""

from jitnet.kernels.math import NO_FLOOR, add_to, clear, copy, sum_rows
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.kernels.window import Window, input_at
from jitnet.runtime import Chunks, Doubles, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, splat, store


@inline
def tap_at(window: Window, row: int, tap: int) -> int:
    """Return what one tap sees for the first pixel of an output row, counted through the batch."""
    sample, y = divmod(row, window.out_height)
    down, across = divmod(tap, window.size_x)
    top = y * window.stride_y + down * window.dilation_y
    return input_at(window, sample, top, across * window.dilation_x)


@njit(parallel=True)
def depthwise_forward(
    z: Floats, x: Floats, w: Floats, b: Floats, floor: float, window: Window, chunks: Chunks
) -> None:
    """z = max(floor, b + the sum over taps of w[tap] * x[pixel + tap]), overwritten."""
    for chunk in prange(chunks.first, chunks.last):
        depth, taps = window.depth, window.size_y * window.size_x
        first_row, last_row = span(chunks, chunk, window.out_height)
        for row in range(first_row, last_row):
            for tap in range(taps):
                origin = tap_at(window, row, tap)
                tap_floor = splat(floor if tap == taps - 1 else NO_FLOOR)
                for channel in range(0, depth, LANES):
                    count = depth - channel
                    weight = load(w, tap * depth + channel, count)
                    bias = load(b, channel, count) if b.size else splat(0)
                    x_at, z_at = origin + channel, row * window.out_width * depth + channel
                    for _ in range(window.out_width):
                        total = load(z, z_at, count) if tap else bias
                        total = total + weight * load(x, x_at, count)
                        store(z, z_at, at_least(total, tap_floor), count)
                        x_at, z_at = x_at + window.stride_x * depth, z_at + depth


@njit(parallel=True)
def depthwise_backward_input(
    dx: Floats, dz: Floats, w: Floats, window: Window, chunks: Chunks
) -> None:
    """dx[pixel + tap] += w[tap] * dz[pixel], from zero."""
    for chunk in prange(chunks.first, chunks.last):
        depth = window.depth
        start, stop = span(chunks, chunk, window.height * window.width * depth)
        clear(dx, start, stop)
        first_row, last_row = span(chunks, chunk, window.out_height)
        for row in range(first_row, last_row):
            for tap in range(window.size_y * window.size_x):
                origin = tap_at(window, row, tap)
                for channel in range(0, depth, LANES):
                    count = depth - channel
                    weight = load(w, tap * depth + channel, count)
                    x_at, z_at = origin + channel, row * window.out_width * depth + channel
                    for _ in range(window.out_width):
                        add_to(dx, x_at, weight * load(dz, z_at, count), count)
                        x_at, z_at = x_at + window.stride_x * depth, z_at + depth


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
    It adds up dw in the same place of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, taps, at = window.depth, window.size_y * window.size_x, chunk * size
        clear(sums, at, at + taps * depth)
        first_row, last_row = span(chunks, chunk, window.out_height)
        line = window.out_width * depth
        for row in range(first_row, last_row):
            for tap in range(taps):
                origin = tap_at(window, row, tap)
                for channel in range(0, depth, LANES):
                    count, x_at, z_at = depth - channel, origin + channel, row * line + channel
                    for left in range(0, window.out_width, SUMMED_ROWS):
                        even, odd = splat(0), splat(0)
                        for _ in range(min(SUMMED_ROWS, window.out_width - left)):
                            even, odd = odd, even + load(x, x_at, count) * load(dz, z_at, count)
                            x_at, z_at = x_at + window.stride_x * depth, z_at + depth
                        add_to(sums, at + tap * depth + channel, even + odd, count)
        copy(partials, at, sums, at, taps * depth)
        if size > taps * depth:
            sum_rows(partials[at + taps * depth : at + size], dz, first_row * line, last_row * line)
