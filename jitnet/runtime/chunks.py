"""How work is cut up for threads.

The cut follows from the problem's shape and never from the number of threads, and partial sums
are kept by chunk and added in order. So any number of threads gives the same bits.
"""

from typing import NamedTuple

from jitnet.runtime.arrays import Ints
from jitnet.runtime.jit import inline


class Chunks(NamedTuple):
    """Chunks `first` to `last` of `total` items, which are samples unless a pass says otherwise.

    The items are cut into blocks of `size`. Where a block is still too much for one thread, some
    passes cut it again into `parts`, and each part of each block is a chunk.
    """

    first: int
    last: int
    size: int
    total: int
    parts: int


class LiveChunks(Chunks):
    """Chunks of as many items as `live_count[0]` holds when a pass starts, and at most `total`.

    That is how one plan serves sequences of any lengths. The pass itself gets `now()`, in which
    the blocks have shrunk to share the items, and the last ones may be empty.
    """

    live_count: Ints

    @classmethod
    def like(cls, chunks: Chunks, count: Ints) -> "LiveChunks":
        live = cls(*chunks)
        live.live_count = count
        return live

    def now(self) -> Chunks:
        total = int(self.live_count[0])
        return Chunks(0, self.last, ceil_div(total, self.last // self.parts), total, self.parts)


def cut(total: int, size: int, parts: int = 1) -> Chunks:
    """Return all the chunks of `total` items."""
    return Chunks(0, ceil_div(total, size) * parts, size, total, parts)


@inline
def ceil_div(amount: int, divisor: int) -> int:
    return (amount + divisor - 1) // divisor


@inline
def span(chunks: Chunks, chunk: int, width: int) -> tuple[int, int]:
    """Return where a chunk's items start and stop, counting `width` for each."""
    start = min(chunk // chunks.parts * chunks.size, chunks.total)
    return start * width, min(start + chunks.size, chunks.total) * width


@inline
def own_span(chunks: Chunks, chunk: int, width: int) -> tuple[int, int]:
    """Like `span`, but only as much of it as falls to this chunk's part."""
    start, stop = span(chunks, chunk, width)
    first, last = share(stop - start, 1, chunk % chunks.parts, chunks.parts)
    return start + first, start + last


@inline
def share(total: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """Return where one of `parts` nearly equal runs of whole units starts and stops."""
    units = (total + unit - 1) // unit
    return min(units * part // parts * unit, total), min(units * (part + 1) // parts * unit, total)
