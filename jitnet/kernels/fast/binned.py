"""A dense layer on piecewise-linear bins, which are never made.

A number fills all its bins below some bin j, a share f of that one, and none above. So their part
of Z is GAIN * (W[first] + ... + W[j - 1] + f W[j]), less a constant for the centring. With the
running sums at hand, a number costs two rows of W, however many bins it has.

x, table, starts: as in `kernels.bins`.  w, sums: (bins, units).  z: (n, units).
binned: the inputs that have bins.  places: (n, binned, 2), the j and f of each of those.
"""

from jitnet.kernels.bins import GAIN, unclipped_fill
from jitnet.kernels.embedding import row_of
from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.math import add_to, clear, sum_rows
from jitnet.kernels.math.functions import clip
from jitnet.runtime import Chunks, Floats, Ints, njit, prange, share, span
from jitnet.runtime.simd import LANES, lane_sum, load, splat, store


@njit()
def running_sums(sums: Floats, w: Floats, table: Floats, starts: Ints, units: int) -> None:
    """sums[j] = the part of Z of a number that lies at the lower edge of bin j."""
    means = table[2 * table.size // 3 :]
    for i in range(starts.size - 1):
        for unit in range(0, units, LANES):
            total, count = splat(0), units - unit
            for bin_ in range(starts[i], starts[i + 1]):
                total = total - means[bin_] * load(w, bin_ * units + unit, count)
            for bin_ in range(starts[i], starts[i + 1]):
                store(sums, bin_ * units + unit, GAIN * total, count)
                total = total + load(w, bin_ * units + unit, count)


@njit(parallel=True)
def binned_forward(
    z: Floats,
    places: Floats,
    x: Floats,
    w: Floats,
    sums: Floats,
    table: Floats,
    starts: Ints,
    binned: Ints,
    epilogue: Epilogue,
    chunks: Chunks,
) -> None:
    """Z = finished(Z + bins(X) W). Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        inputs, bins = starts.size - 1, table.size // 3
        units = w.size // bins
        for sample in range(start, stop):
            at = 2 * sample * binned.size
            for number in range(binned.size):
                i = binned[number]
                value, filled = x[sample * inputs + i], splat(0)
                for bin_ in range(starts[i], starts[i + 1], LANES):
                    fill = unclipped_fill(value, table, bin_, starts[i + 1] - bin_)
                    filled = filled + clip(fill, 0, 1)
                j = min(starts[i] + row_of(lane_sum(filled), bins + 1), starts[i + 1] - 1)
                places[at + 2 * number] = j
                places[at + 2 * number + 1] = min(max((value - table[j]) * table[bins + j], 0), 1)
            for unit in range(0, units, LANES):
                count = units - unit
                total = load(z, sample * units + unit, count)
                for place in range(at, at + 2 * binned.size, 2):
                    row, rising = int(places[place]) * units + unit, GAIN * places[place + 1]
                    total = total + splat(load(sums, row, count) + rising * load(w, row, count))
                store(z, sample * units + unit, finished(total, epilogue), count)


@njit(parallel=True)
def binned_backward_weights(
    partials: Floats,
    size: int,
    reached: Floats,
    dz: Floats,
    places: Floats,
    table: Floats,
    starts: Ints,
    binned: Ints,
    most: int,
    units: int,
    chunks: Chunks,
) -> None:
    """dW[j] = GAIN * (dz of the samples above bin j + f dz of those in it - mean[j] * all dz).

    Each block of samples overwrites its own `size` values of `partials`: dW, then db if there is
    room for it. Parallel over those blocks and, in parts, over the inputs. A chunk's share of
    `reached` is scratch for the sums of dz in each of one input's bins, of which it has at `most`.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        bins, part = table.size // 3, chunk % chunks.parts
        dw, own = partials[chunk // chunks.parts * size :], chunk * most * units
        first_number, last_number = share(binned.size, 1, part, chunks.parts)
        for number in range(first_number, last_number):
            first, last = starts[binned[number]], starts[binned[number] + 1]
            shift = own - first * units  # from a row of dW to its row of `reached`
            clear(dw, first * units, last * units)
            clear(reached, own, shift + last * units)
            for sample in range(start, stop):
                place = 2 * (sample * binned.size + number)
                row, fill = int(places[place]) * units, places[place + 1]
                for unit in range(0, units, LANES):
                    error = load(dz, sample * units + unit, units - unit)
                    add_to(reached, shift + row + unit, error, units - unit)
                    add_to(dw, row + unit, fill * error, units - unit)
            for unit in range(0, units, LANES):
                total, above, count = splat(0), splat(0), units - unit
                for bin_ in range(first, last):
                    total = total + load(reached, shift + bin_ * units + unit, count)
                for bin_ in range(last - 1, first - 1, -1):
                    at = bin_ * units + unit
                    uncentred = above + load(dw, at, count)
                    store(dw, at, GAIN * (uncentred - table[2 * bins + bin_] * total), count)
                    above = above + load(reached, shift + at, count)
        if part == 0 and size > bins * units:
            sum_rows(dw[bins * units : size], dz, start * units, stop * units)
