"""The embedding: y = W[id]. It is a dense layer on one-hot rows, which are never made.

ids: (n,), whole numbers as floats.  w: (rows, width).  y: (n, width).
"""

from jitnet.kernels.math import add_to, clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.simd import LANES, load

NONE = -1


@inline
def row_of(id_: float, rows: int) -> int:
    """Ids have been checked, but no value at all, NaN included, may become an address outside."""
    return int(id_) if 0 <= id_ < rows else 0


@njit(parallel=True)
def embedding_forward(y: Floats, ids: Floats, w: Floats, width: int, chunks: Chunks) -> None:
    """y = W[ids], overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        rows = w.size // width
        for sample in range(start, stop):
            copy(y, sample * width, w, row_of(ids[sample], rows) * width, width)


@njit()
def clear_used(dw: Floats, latest: Ints, steps: Ints, width: int, start: int, stop: int) -> None:
    """Clear rows `start` to `stop`: all of them, or only those that the last step has used.

    That is enough if `steps[0]` is above 0. It counts the steps in which nothing else wrote to dw.
    """
    if steps[0] == 0:
        clear(dw, start * width, stop * width)
        return
    for row in range(start, stop):
        if latest[row] != NONE:
            clear(dw, row * width, (row + 1) * width)


@njit()
def list_uses(latest: Ints, earlier: Ints, ids: Floats, step: int, start: int, stop: int) -> None:
    """Link up the uses of each of rows `start` to `stop`, among every `step`th of the ids.

    `latest[row]` is the row's last use, and `earlier[use]` the one before that, or NONE.
    """
    latest[start:stop] = NONE
    for use in range(ids.size // step):
        row = row_of(ids[use * step], latest.size)
        if start <= row < stop:
            earlier[use], latest[row] = latest[row], use


@njit(parallel=True)
def embedding_backward(
    dw: Floats,
    sums: Doubles,
    latest: Ints,
    earlier: Ints,
    dy: Floats,
    ids: Floats,
    steps: Ints,
    pad: int,
    samples: Chunks,
    chunks: Chunks,
) -> None:
    """dW[row] = the sum of dy over the samples with that id, overwritten. Row `pad` gets 0.

    Parallel over the table's rows, so no two threads ever add to the same one.
    Each chunk has one row of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        width = dw.size // latest.size
        at = chunk * width
        clear_used(dw, latest, steps, width, start, stop)
        list_uses(latest, earlier, ids[: samples.total], 1, start, stop)
        for row in range(start, stop):
            sample = latest[row]
            if sample == NONE or row == pad:
                continue
            clear(sums, at, at + width)
            while sample != NONE:
                for i in range(0, width, LANES):
                    add_to(sums, at + i, load(dy, sample * width + i, width - i), width - i)
                sample = earlier[sample]
            copy(dw, row * width, sums, at, width)
