"""Piecewise-linear bins: a number fills a row of bins from the left, as water fills a trough.

    y[bin] = GAIN * (clip((x - low[bin]) / width[bin], 0, 1) - mean[bin])

A dense layer on them can learn any curve of x, with a corner at each edge (Gorishniy and others,
2022). x: (n, inputs).  y: (n, bins).  starts: (inputs + 1,), where each input's bins begin.
table: (3, bins), the lows, the widths' inverses and the means.  Outputs are overwritten.
Parallel over samples.
"""

from jitnet.kernels.math.functions import clip
from jitnet.runtime import Chunks, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, lane_sum, load, splat, store, where

GAIN = 0.5  # a number has many bins, which together would outweigh the other inputs


@inline
def unclipped_fill(value: float, table: Floats, bin_: int, count: int) -> Vector:
    return (value - load(table, bin_, count)) * load(table, table.size // 3 + bin_, count)


@njit(parallel=True)
def bins_forward(y: Floats, x: Floats, table: Floats, starts: Ints, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        inputs, bins = starts.size - 1, table.size // 3
        for sample in range(start, stop):
            for i in range(inputs):
                for bin_ in range(starts[i], starts[i + 1], LANES):
                    count = starts[i + 1] - bin_
                    fill = clip(unclipped_fill(x[sample * inputs + i], table, bin_, count), 0, 1)
                    centred = fill - load(table, 2 * bins + bin_, count)
                    store(y, sample * bins + bin_, GAIN * centred, count)


@njit(parallel=True)
def bins_backward(
    dx: Floats, dy: Floats, x: Floats, table: Floats, starts: Ints, chunks: Chunks
) -> None:
    """dx = GAIN * dy[bin] / width[bin], of the one bin that x lies in."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        inputs, bins = starts.size - 1, table.size // 3
        for sample in range(start, stop):
            for i in range(inputs):
                total = splat(0)
                for bin_ in range(starts[i], starts[i + 1], LANES):
                    count = starts[i + 1] - bin_
                    fill = unclipped_fill(x[sample * inputs + i], table, bin_, count)
                    term = load(dy, sample * bins + bin_, count) * load(table, bins + bin_, count)
                    total = total + where((fill >= 0) & (fill < 1), term, 0)
                dx[sample * inputs + i] = GAIN * lane_sum(total)
