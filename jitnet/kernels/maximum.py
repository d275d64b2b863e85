"""The larger of two values, element by element. All are (n, width). Parallel over samples."""

from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Mask, Vector, load, store, where


@inline
def second_wins(a: Vector, b: Vector) -> Mask:
    """Of equal values the first wins, and a NaN beats all."""
    return (b > a) | (b != b)


@njit(parallel=True)
def maximum_forward(y: Floats, a: Floats, b: Floats, width: int, chunks: Chunks) -> None:
    """y = max(a, b), overwritten."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            first, second = load(a, at, stop - at), load(b, at, stop - at)
            store(y, at, where(second_wins(first, second), second, first), stop - at)


@njit(parallel=True)
def maximum_backward(
    dx: Floats, dy: Floats, a: Floats, b: Floats, is_second: bool, width: int, chunks: Chunks
) -> None:
    """dx = dy where x won, and otherwise 0, overwritten. x is a, or b if `is_second`."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            count = stop - at
            wins, share = second_wins(load(a, at, count), load(b, at, count)), load(dy, at, count)
            store(dx, at, where(wins, share, 0) if is_second else where(wins, 0, share), count)
