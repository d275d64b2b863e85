"""Holding each value between two limits. All arrays are (n, width). Parallel over samples."""

from jitnet.kernels.math.functions import clip
from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, load, store, where


@njit(parallel=True)
def clip_forward(y: Floats, x: Floats, low: float, high: float, width: int, chunks: Chunks) -> None:
    """y = min(max(x, low), high), overwritten. A NaN stays."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(y, at, clip(load(x, at, stop - at), low, high), stop - at)


@njit(parallel=True)
def clip_backward(
    dx: Floats, dy: Floats, x: Floats, low: float, high: float, width: int, chunks: Chunks
) -> None:
    """dx = 0 where x is beyond a limit, and otherwise dy, overwritten."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            count = stop - at
            inputs = load(x, at, count)
            store(dx, at, where((inputs < low) | (inputs > high), 0, load(dy, at, count)), count)
