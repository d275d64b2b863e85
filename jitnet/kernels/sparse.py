"""The dense layer on sparse rows: Z = X W + b, where only the entries of X that are not 0 work.

entries: (count, 2), a column and a value.  starts: (n + 1,), where each row's entries begin.
w: (inputs, units).  b: (units,), or empty.  z: (n, units).  Outputs are overwritten.
"""

from jitnet.kernels.embedding import NONE, clear_used, list_uses, row_of
from jitnet.kernels.math import add_to, clear, copy, sum_rows
from jitnet.kernels.math.spans import sample_of
from jitnet.runtime import Chunks, Doubles, Floats, Ints, njit, prange, span
from jitnet.runtime.simd import LANES, at_least, load, store, wide


@njit(parallel=True)
def sparse_forward(
    z: Floats,
    entries: Floats,
    starts: Ints,
    w: Floats,
    b: Floats,
    floor: float,
    units: int,
    chunks: Chunks,
) -> None:
    """z = max(floor, b + the sum over entries of value * W[column]). Parallel over samples."""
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
                store(z, sample * units + unit, at_least(total, floor), count)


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
