"""One value over another, element by element. All arrays are (n, width). Parallel over samples."""

from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, load, store


@njit(parallel=True)
def divide_elements(y: Floats, a: Floats, b: Floats, width: int, chunks: Chunks) -> None:
    """y = a / b, overwritten. It is its own backward pass for a: da = dy / b."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(y, at, load(a, at, stop - at) / load(b, at, stop - at), stop - at)


@njit(parallel=True)
def divisor_backward(
    db: Floats, dy: Floats, a: Floats, b: Floats, width: int, chunks: Chunks
) -> None:
    """db = -dy a / b², overwritten. It divides twice, since b² could overflow or vanish."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            count = stop - at
            divisor = load(b, at, count)
            store(db, at, -(load(dy, at, count) / divisor) * (load(a, at, count) / divisor), count)
