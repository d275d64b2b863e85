"""Copies and sums over runs of a buffer, which many passes share."""

from jitnet.kernels.buffers import Floats
from jitnet.kernels.chunks import Chunks, span
from jitnet.kernels.jit import inline, njit, prange
from jitnet.kernels.simd import LANES, load, splat, store

SUMMED_ROWS = 64


@inline
def clear(target: Floats, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(target, at, 0, stop - at)


@inline
def copy(target: Floats, target_at: int, source: Floats, source_at: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, target_at + i, load(source, source_at + i, count - i), count - i)


@inline
def add_to(target: Floats, at: int, vector: Floats, count: int) -> None:
    store(target, at, load(target, at, count) + vector, count)


@njit()
def sum_rows(sums: Floats, values: Floats, start: int, stop: int) -> None:
    """Overwrite `sums` with the sum of the rows, each as long as it, from `start` to `stop`."""
    width = sums.size
    if stop - start == width:
        copy(sums, 0, values, start, width)
        return
    clear(sums, 0, width)
    # A few rows at a time, which stay in the cache while each of their vectors is summed.
    for top in range(start, stop, SUMMED_ROWS * width):
        bottom = min(top + SUMMED_ROWS * width, stop)
        for column in range(0, width, LANES):
            total, at = splat(0), top + column
            while at < bottom:
                total += load(values, at, width - column)
                at += width
            add_to(sums, column, total, width - column)


@njit(parallel=True)
def sum_partials(total: Floats, partials: Floats, chunks: Chunks) -> None:
    """Overwrite `total` with the sum, in order, of the copies of it that `partials` holds.

    Parallel over the elements of `total`.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        clear(total, start, stop)
        for origin in range(0, partials.size, total.size):
            for at in range(start, stop, LANES):
                add_to(total, at, load(partials, origin + at, stop - at), stop - at)
