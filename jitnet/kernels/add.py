"""The sum of two values. All buffers are (n, width). Parallel over samples."""

from jitnet.kernels.math import copy
from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, store


@njit(parallel=True)
def add_forward(y: Floats, a: Floats, b: Floats, floor: float, width: int, chunks: Chunks) -> None:
    """y = max(floor, a + b), overwritten. It also joins the gradients where the branches fork."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            total = load(a, at, stop - at) + load(b, at, stop - at)
            store(y, at, at_least(total, floor), stop - at)


@njit(parallel=True)
def add_backward(da: Floats, dy: Floats, width: int, chunks: Chunks) -> None:
    """da = dy, overwritten: each term of a sum gets the sum's gradient."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        copy(da, start, dy, start, stop - start)
