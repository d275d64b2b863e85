"""Dropout."""

from jitnet.runtime import Chunks, Floats, Ints, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, stream_key
from jitnet.runtime.simd import LANES, load, store, uniform, where


@njit(parallel=True)
def dropout(
    y: Floats, x: Floats, rate: float, clock: Ints, stream: int, width: int, chunks: Chunks
) -> None:
    """y = x * mask, where the mask is 0 with probability `rate` and otherwise 1 / (1 - rate).

    It is its own backward pass: at the same step it draws the same mask, so dx = dy * mask.
    x, y: (n, width). y is overwritten, and may be x. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        key, origin = stream_key(clock, stream), clock[FIRST_ROW] * width
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            mask = where(uniform(key, origin + at) < rate, 0, 1 / (1 - rate))
            store(y, at, load(x, at, stop - at) * mask, stop - at)
