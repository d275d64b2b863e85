"""PReLU: y = x where x > 0, and otherwise slope * x, with a slope for each channel.

x, y: (n, pixels, depth).  slopes: (depth,).  Outputs are overwritten. Parallel over samples.
"""

from jitnet.kernels.math import add_to, clear, copy
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.runtime import Chunks, Doubles, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, at_most, load, splat, store, where


@njit(parallel=True)
def prelu_forward(y: Floats, x: Floats, slopes: Floats, pixels: int, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        depth = slopes.size
        start, stop = span(chunks, chunk, pixels * depth)
        for at in range(start, stop, depth):
            for channel in range(0, depth, LANES):
                count = depth - channel
                value, slope = load(x, at + channel, count), load(slopes, channel, count)
                store(y, at + channel, where(value > 0, value, slope * value), count)


@njit(parallel=True)
def prelu_backward(
    dx: Floats,
    partials: Floats,
    sums: Doubles,
    dy: Floats,
    x: Floats,
    slopes: Floats,
    pixels: int,
    chunks: Chunks,
) -> None:
    """dx = dy where x > 0, and otherwise slope * dy.

    Each chunk has a row of `partials`: dslope = sum(dy * min(x, 0)). It adds that up, a few pixels
    at a time, in the same row of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = slopes.size, chunk * slopes.size
        clear(sums, row, row + depth)
        start, stop = span(chunks, chunk, pixels * depth)
        for top in range(start, stop, SUMMED_ROWS * depth):
            bottom = min(top + SUMMED_ROWS * depth, stop)
            for channel in range(0, depth, LANES):
                count, total = depth - channel, splat(0)
                slope = load(slopes, channel, count)
                for at in range(top + channel, bottom, depth):
                    value, gradient = load(x, at, count), load(dy, at, count)
                    total += gradient * at_most(value, 0)
                    store(dx, at, where(value > 0, gradient, slope * gradient), count)
                add_to(sums, row + channel, total, count)
        copy(partials, row, sums, row, depth)
