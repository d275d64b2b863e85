"""Moving each sequence's steps: along it, or end for end. Each pass is its own backward pass.

x, y: (steps, width), where sample i has the steps from `starts[i]` on. y is overwritten.
Parallel over samples.
"""

from jitnet.kernels.math import clear, copy
from jitnet.runtime import Chunks, Floats, Ints, njit, prange, span


@njit(parallel=True)
def shift_steps(
    y: Floats, x: Floats, out_starts: Ints, starts: Ints, shift: int, width: int, chunks: Chunks
) -> None:
    """y[t] = x[t - shift], or 0 where x has no such step. y's samples follow `out_starts`."""
    for chunk in prange(chunks.first, chunks.last):
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            start, stop = out_starts[sample], out_starts[sample + 1]
            origin = start + shift  # where x's first step would land
            first = min(max(origin, start), stop)
            last = max(min(origin + starts[sample + 1] - starts[sample], stop), first)
            source = starts[sample] + first - origin
            clear(y, start * width, first * width)
            copy(y, first * width, x, source * width, (last - first) * width)
            clear(y, last * width, stop * width)


@njit(parallel=True)
def reverse_steps(y: Floats, x: Floats, starts: Ints, width: int, chunks: Chunks) -> None:
    """y[t] = x[steps - 1 - t]."""
    for chunk in prange(chunks.first, chunks.last):
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            start, stop = starts[sample], starts[sample + 1]
            for step in range(start, stop):
                copy(y, step * width, x, (start + stop - 1 - step) * width, width)
