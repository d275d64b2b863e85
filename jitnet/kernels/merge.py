"""Two values merged into one: their sum, product, quotient, maximum or dot product.

All arrays are (n, width), unless a pass says otherwise. Parallel over samples.
"""

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Mask, Vector, lane_sum, load, store, where, wide


@njit(parallel=True)
def add_forward(
    y: Floats, a: Floats, b: Floats, sign: float, epilogue: Epilogue, width: int, chunks: Chunks
) -> None:
    """y = finished(a + sign * b), overwritten. It also joins the gradients of a fork."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            total = load(a, at, stop - at) + sign * load(b, at, stop - at)
            store(y, at, finished(total, epilogue), stop - at)


@njit(parallel=True)
def add_backward(dx: Floats, dy: Floats, sign: float, width: int, chunks: Chunks) -> None:
    """dx = sign * dy, overwritten: each term of a sum gets the sum's gradient."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(dx, at, sign * load(dy, at, stop - at), stop - at)


@njit(parallel=True)
def multiply_elements(y: Floats, a: Floats, b: Floats, width: int, chunks: Chunks) -> None:
    """y = a * b, overwritten. All are (n, width). It is its own backward pass: da = dy * b."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            store(y, at, load(a, at, stop - at) * load(b, at, stop - at), stop - at)


@njit(parallel=True)
def dot_forward(y: Floats, a: Floats, b: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """y = sum(a * b), overwritten. a, b: (n, pixels, depth).  y: (n, pixels)."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            stop, total = (pixel + 1) * depth, wide(0)
            for at in range(pixel * depth, stop, LANES):
                total += wide(load(a, at, stop - at)) * load(b, at, stop - at)
            y[pixel] = lane_sum(total)


@njit(parallel=True)
def dot_backward(
    da: Floats, dy: Floats, b: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """da = dy * b, overwritten. With a in the place of b, it gives db."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            stop = (pixel + 1) * depth
            for at in range(pixel * depth, stop, LANES):
                store(da, at, dy[pixel] * load(b, at, stop - at), stop - at)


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
