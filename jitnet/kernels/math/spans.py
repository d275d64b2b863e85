"""Copies and sums over runs of a buffer, which many passes share."""

import numpy as np

from jitnet.runtime import Chunks, Doubles, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, Vector, load, splat, store

# The most additions that one float32 sum may take. Its error is then under 3e-5 of the sum of its
# terms' sizes, and usually under 1e-6.
MOST_ADDITIONS = 1024
SUMMED_ROWS, SUMMED_COLUMNS = 64, 512
WIDE_ROWS = 256  # so far apart, they evict each other from the cache, and are read one by one
new_column_part = stack_array(np.float32, SUMMED_COLUMNS)
new_column_totals = stack_array(np.float64, SUMMED_COLUMNS)


@inline
def clear(target: Floats | Doubles, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(target, at, 0, stop - at)


@inline
def copy(
    target: Floats | Doubles, target_at: int, source: Floats | Doubles, source_at: int, count: int
) -> None:
    for i in range(0, count, LANES):
        store(target, target_at + i, load(source, source_at + i, count - i), count - i)


@inline
def add_to(target: Floats | Doubles, at: int, vector: Vector, count: int) -> None:
    store(target, at, load(target, at, count) + vector, count)


@inline
def sample_of(starts: Ints, entry: int) -> int:
    """Return the sample that an entry belongs to, given where each sample's entries start."""
    low, high = 0, starts.size - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if starts[middle] <= entry else (low, middle)
    return low


@njit()
def sum_rows(sums: Floats, values: Floats, start: int, stop: int) -> None:
    """Overwrite `sums` with the sum of the rows, each as long as it, from `start` to `stop`."""
    width, totals, part = sums.size, new_column_totals(), new_column_part()
    if stop - start == width:
        copy(sums, 0, values, start, width)
        return
    for left in range(0, width, SUMMED_COLUMNS):
        columns = min(SUMMED_COLUMNS, width - left)
        clear(totals, 0, min(columns + LANES, SUMMED_COLUMNS))
        # A few rows at a time, which stay in the cache while each of their vectors is summed.
        for top in range(start, stop, SUMMED_ROWS * width):
            bottom = min(top + SUMMED_ROWS * width, stop)
            if width >= WIDE_ROWS:
                clear(part, 0, SUMMED_COLUMNS)
                for at in range(top + left, bottom, width):
                    for column in range(0, columns, LANES):
                        add_to(part, column, load(values, at + column, columns - column), LANES)
                for column in range(0, columns, LANES):
                    add_to(totals, column, load(part, column), LANES)
                continue
            for column in range(0, columns, LANES):
                total, at = splat(0), top + left + column
                while at < bottom:
                    total += load(values, at, columns - column)
                    at += width
                add_to(totals, column, total, LANES)
        copy(sums, left, totals, 0, columns)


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


@njit()
def clear_all(values: Floats) -> None:
    clear(values, 0, values.size)
