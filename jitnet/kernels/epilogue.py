"""The epilogue: what a pass does to each result as it stores it.

That costs next to nothing, where a pass of its own would read and write every value again. So a
ReLU, a ReLU6 or a Clip usually has none. All arrays are (n, width). Parallel over samples.
"""

from typing import NamedTuple

import numpy as np

from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, at_least, at_most, load, store, where


class Epilogue(NamedTuple):
    """Results are held between two limits. A ReLU has 0 and infinity."""

    low: float
    high: float


# In float32, as a kernel's arguments are, so that kernels may use it too.
NO_EPILOGUE = Epilogue(*np.array([-np.inf, np.inf], np.float32))


@inline
def finished(result: Vector, epilogue: Epilogue) -> Vector:
    """min(max(result, low), high). A NaN stays."""
    return at_most(at_least(result, epilogue.low), epilogue.high)


@njit(parallel=True)
def epilogue_backward(
    dy: Floats, y: Floats, epilogue: Epilogue, width: int, chunks: Chunks
) -> None:
    """In place, dy = 0 where y is at a limit: the gradient of the result before its epilogue."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            count = stop - at
            outputs = load(y, at, count)
            slope = where((outputs <= epilogue.low) | (outputs >= epilogue.high), 0, 1)
            store(dy, at, load(dy, at, count) * slope, count)


@njit(parallel=True)
def clip_forward(y: Floats, x: Floats, limits: Epilogue, width: int, chunks: Chunks) -> None:
    """y = finished(x), overwritten: an epilogue as a pass of its own."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(y, at, finished(load(x, at, stop - at), limits), stop - at)


@njit(parallel=True)
def clip_backward(
    dx: Floats, dy: Floats, x: Floats, limits: Epilogue, width: int, chunks: Chunks
) -> None:
    """dx = 0 where x is beyond a limit, and otherwise dy, overwritten. A limit itself is within."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            count = stop - at
            inputs = load(x, at, count)
            is_beyond = (inputs < limits.low) | (inputs > limits.high)
            store(dx, at, where(is_beyond, 0, load(dy, at, count)), count)
