"""Assembling a batch from the rows of a data set. Outputs are overwritten. Parallel over samples.

Row i of the batch is row `order[cursor + i]` of the data. With an empty `order`, rows come in turn,
and the last one repeats if the data runs out.
"""

from jitnet.runtime import Bytes, Chunks, Floats, Ints, inline, njit, prange, share, span
from jitnet.runtime.clock import CURSOR, halt
from jitnet.runtime.native.machine import prefetch
from jitnet.runtime.simd import LANES, lane_sum, load, load_bytes, splat, store

ROWS_AHEAD = 64


@inline
def source_at(order: Ints, clock: Ints, sample: int, width: int, size: int) -> int:
    position = clock[CURSOR] + sample
    return int(order[position] * width if order.size else min(position * width, size - width))


@njit(parallel=True)
def gather_floats(
    batch: Floats, data: Floats, order: Ints, clock: Ints, width: int, chunks: Chunks
) -> None:
    """Copy rows of `width` values, and halt the program if any is not finite. It takes parts."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        in_one_piece = not order.size and (clock[CURSOR] + stop) * width <= data.size
        rows = stop - start if in_one_piece else 1
        left, right = share(rows * width, LANES, chunk % chunks.parts, chunks.parts)
        even, odd = splat(0), splat(0)
        for sample in range(start, stop, rows):
            origin = source_at(order, clock, sample, width, data.size)
            if clock[CURSOR] + sample + ROWS_AHEAD < order.size:  # shuffled rows cannot be foreseen
                ahead = source_at(order, clock, sample + ROWS_AHEAD, width, data.size)
                prefetch(data, ahead)
                prefetch(data, ahead + width // 2)
                prefetch(data, ahead + width - 1)
            for i in range(left, right, LANES):
                values = load(data, origin + i, right - i)
                store(batch, sample * width + i, values, right - i)
                even, odd = odd, even + values * 0  # NaN for a NaN or an infinity
        if lane_sum(even + odd) != 0:
            halt(clock)


@njit(parallel=True)
def gather_bytes(
    batch: Floats, data: Bytes, order: Ints, clock: Ints, width: int, chunks: Chunks
) -> None:
    """Convert rows of `width` bytes. It takes parts."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        left, right = share(width, LANES, chunk % chunks.parts, chunks.parts)
        whole = right - (right - left) % LANES
        for sample in range(start, stop):
            origin = source_at(order, clock, sample, width, data.size)
            for i in range(left, whole, LANES):
                store(batch, sample * width + i, load_bytes(data, origin + i))
            for i in range(whole, right):
                batch[sample * width + i] = data[origin + i]


@njit()
def gather_starts(
    starts: Ints, spans: Ints, order: Ints, clock: Ints, capacity: int, spare: int
) -> None:
    """For rows of unequal length: work out where each will start when they are end to end.

    spans: (rows of the data, 2), where each starts and stops there.
    Past the last, rows have the `spare` length.
    """
    starts[0] = 0
    for sample in range(starts.size - 1):
        at, length = source_at(order, clock, sample, 2, spans.size), spare
        if 2 * (clock[CURSOR] + sample) < spans.size:
            length = spans[at + 1] - spans[at]
        starts[sample + 1] = min(starts[sample] + length, capacity)


@njit(parallel=True)
def gather_ragged(
    batch: Floats,
    data: Floats,
    starts: Ints,
    spans: Ints,
    order: Ints,
    clock: Ints,
    width: int,
    chunks: Chunks,
) -> None:
    """Copy those rows, of entries `width` wide, and halt the program if any is not finite."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        probe = splat(0)
        for sample in range(start, stop):
            origin = spans[source_at(order, clock, sample, 2, spans.size)] * width
            at, count = starts[sample] * width, (starts[sample + 1] - starts[sample]) * width
            for i in range(0, count, LANES):
                values = load(data, origin + i, count - i)
                store(batch, at + i, values, count - i)
                probe += values * 0
        if lane_sum(probe) != 0:
            halt(clock)


@njit(parallel=True)
def probe_finite(probes: Floats, data: Floats, chunks: Chunks) -> None:
    """Set each chunk's probe to 0 if all its values are finite, else NaN. Items are values."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        even, odd = splat(0), splat(0)
        for at in range(start, stop, LANES):
            even, odd = odd, even + load(data, at, stop - at) * 0
        probes[chunk] = lane_sum(even + odd)
