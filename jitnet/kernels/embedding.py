"""Products that use only some rows of W: an embedding, and a dense layer on sparse rows."""

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.math import add_to, clear, copy, sum_rows
from jitnet.kernels.math.spans import sample_of
from jitnet.runtime import Chunks, Doubles, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.simd import LANES, load, store, wide

# The embedding: y = W[id]. It is a dense layer on one-hot rows, which are never made.
#
# ids: (n,), whole numbers as floats.  w: (rows, width).  y: (n, width).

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


# The dense layer on sparse rows: Z = X W + b, where only the entries of X that are not 0 work.
#
# entries: (count, 2), a column and a value.  starts: (n + 1,), where each row's entries begin.
# w: (inputs, units).  b: (units,), or empty.  z: (n, units).  Outputs are overwritten.


@njit(parallel=True)
def sparse_forward(
    z: Floats,
    entries: Floats,
    starts: Ints,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    units: int,
    chunks: Chunks,
) -> None:
    """z = finished(b + the sum over entries of value * W[column]). Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        inputs = w.size // units
        for sample in range(start, stop):
            for unit in range(0, units, LANES):
                count = units - unit
                total = wide(load(b, unit, count)) if b.size else wide(0)
                for entry in range(starts[sample], starts[sample + 1]):
                    w_at = row_of(entries[2 * entry], inputs) * units + unit
                    total += entries[2 * entry + 1] * load(w, w_at, count)
                store(z, sample * units + unit, finished(total, epilogue), count)


@njit(parallel=True)
def sparse_backward_weights(
    grads: Floats,
    sums: Doubles,
    latest: Ints,
    earlier: Ints,
    dz: Floats,
    entries: Floats,
    starts: Ints,
    steps: Ints,
    units: int,
    chunks: Chunks,
) -> None:
    """dW[column] = the sum over its entries of value * dz[sample], and then db if there is room.

    As in an embedding, it is parallel over the rows of W, and each chunk has one row of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        samples, at = starts.size - 1, chunk * units
        clear_used(grads, latest, steps, units, start, stop)
        list_uses(latest, earlier, entries[: 2 * starts[samples]], 2, start, stop)
        for row in range(start, stop):
            entry = latest[row]
            if entry == NONE:
                continue
            clear(sums, at, at + units)
            while entry != NONE:
                sample, value = sample_of(starts, entry), entries[2 * entry + 1]
                for i in range(0, units, LANES):
                    add_to(sums, at + i, value * load(dz, sample * units + i, units - i), units - i)
                entry = earlier[entry]
            copy(grads, row * units, sums, at, units)
        if start == 0 and grads.size > latest.size * units:
            sum_rows(grads[latest.size * units :], dz, 0, samples * units)


@njit(parallel=True)
def densify(x: Floats, entries: Floats, starts: Ints, width: int, chunks: Chunks) -> None:
    """Write out the rows in full, for a layer that needs them so. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        clear(x, start * width, stop * width)
        for sample in range(start, stop):
            for entry in range(starts[sample], starts[sample + 1]):
                x[sample * width + row_of(entries[2 * entry], width)] += entries[2 * entry + 1]
