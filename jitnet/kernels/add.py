"""The sum or difference of two values. All buffers are (n, width). Parallel over samples."""

from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, store


@njit(parallel=True)
def add_forward(
    y: Floats, a: Floats, b: Floats, sign: float, floor: float, width: int, chunks: Chunks
) -> None:
    """y = max(floor, a + sign * b), overwritten. It also joins the gradients of a fork."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            total = load(a, at, stop - at) + sign * load(b, at, stop - at)
            store(y, at, at_least(total, floor), stop - at)


@njit(parallel=True)
def add_backward(dx: Floats, dy: Floats, sign: float, width: int, chunks: Chunks) -> None:
    """dx = sign * dy, overwritten: each term of a sum gets the sum's gradient."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(dx, at, sign * load(dy, at, stop - at), stop - at)
