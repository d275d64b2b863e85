"""Products of two values, element by element or summed over the channels. Parallel over samples."""

from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, lane_sum, load, store, wide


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
