"""The dense passes for a batch of only a few samples.

Each weight is then used only a few times, so the time goes on fetching W. These passes read it
once, in the order in which it lies in memory, and all cut it by rows, as the update does, so that
each core keeps the same weights in its cache. Their arguments are the plain passes'.
"""

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue, finished
from jitnet.kernels.math import clear, copy, sum_rows
from jitnet.runtime import Chunks, Floats, inline, njit, prange, share, span
from jitnet.runtime.simd import (
    LANES,
    Vector,
    lane_sum,
    load,
    load_strided,
    splat,
    store,
    store_strided,
)

MOST_ROWS = 3
GROUP = 4  # rows of W that are read side by side


@inline
def group_rows(first: int, last: int) -> tuple[int, int, int, int]:
    """Return the rows of a group. A short group repeats its last one."""
    return first, min(first + 1, last - 1), min(first + 2, last - 1), min(first + 3, last - 1)


@inline
def factor(x: Floats, at: int, row: int, rows: int) -> Vector:
    return splat(x[at + row]) if row < rows else splat(0)


@njit(parallel=True)
def few_rows_forward(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    inputs: int,
    units: int,
    chunks: Chunks,
) -> None:
    """z = b + the sum of W's rows, each times its input. Parallel over samples and inputs.

    With several parts, z has a copy for each, to be added up afterwards, with no epilogue.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        part = chunk % chunks.parts
        top, bottom = share(inputs, GROUP, part, chunks.parts)
        origin = z.size // chunks.parts * part
        for sample in range(start, stop):
            at = origin + sample * units
            if b.size and part == 0:
                copy(z, at, b, 0, units)
            else:
                clear(z, at, at + units)
        for first in range(top, bottom, GROUP):
            i, j, k, m = group_rows(first, bottom)
            if_last = epilogue if m == inputs - 1 else NO_EPILOGUE
            for sample in range(start, stop):
                x_at, at = sample * inputs, origin + sample * units
                xi, xj = factor(x, x_at, first, bottom), factor(x, x_at, first + 1, bottom)
                xk, xm = factor(x, x_at, first + 2, bottom), factor(x, x_at, first + 3, bottom)
                for unit in range(0, units, LANES):
                    n = units - unit
                    total = xi * load(w, i * units + unit, n) + xj * load(w, j * units + unit, n)
                    total += xk * load(w, k * units + unit, n) + xm * load(w, m * units + unit, n)
                    store(z, at + unit, finished(total + load(z, at + unit, n), if_last), n)


@njit(parallel=True)
def few_rows_backward_input(
    dx: Floats, dz: Floats, w: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """dx[i] = the dot product of dz with row i of W. Parallel over samples and inputs."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        top, bottom = share(inputs, GROUP, chunk % chunks.parts, chunks.parts)
        for first in range(top, bottom, GROUP):
            i, j, k, m = group_rows(first, bottom)
            for sample in range(start, stop):
                di, dj, dk, dm = splat(0), splat(0), splat(0), splat(0)
                for unit in range(0, units, LANES):
                    n = units - unit
                    d = load(dz, sample * units + unit, n)
                    di = di + d * load(w, i * units + unit, n)
                    dj = dj + d * load(w, j * units + unit, n)
                    dk = dk + d * load(w, k * units + unit, n)
                    dm = dm + d * load(w, m * units + unit, n)
                at = sample * inputs
                dx[at + i], dx[at + j] = lane_sum(di), lane_sum(dj)
                dx[at + k], dx[at + m] = lane_sum(dk), lane_sum(dm)


@njit(parallel=True)
def few_rows_backward_weights(
    partials: Floats, size: int, dz: Floats, x: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """Row i of dW = the sum over samples of x[i] * dz. Parallel over samples and inputs."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        at, part = chunk // chunks.parts * size, chunk % chunks.parts
        top, bottom = share(inputs, GROUP, part, chunks.parts)
        for row in range(top, bottom):
            for sample in range(start, stop):
                value = splat(x[sample * inputs + row])
                for unit in range(0, units, LANES):
                    n, to = units - unit, at + row * units + unit
                    so_far = load(partials, to, n) if sample > start else splat(0)
                    store(partials, to, so_far + value * load(dz, sample * units + unit, n), n)
        if part == 0 and size > inputs * units:
            sum_rows(partials[at + inputs * units : at + size], dz, start * units, stop * units)


# The dense passes for a few samples and only a few units, as in a net's last layer.
#
# A row of W would leave most of a vector empty, so vectors run down its columns instead.
# The arguments are the plain passes', with one part.

MOST_UNITS = 5


@njit(parallel=True)
def few_units_forward(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    inputs: int,
    units: int,
    chunks: Chunks,
) -> None:
    """z[unit] = b[unit] + the dot product of x with that column of W. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            for unit in range(units):
                products = load(b, unit, 1) if b.size else splat(0)
                for i in range(0, inputs, LANES):
                    column = load_strided(w, i * units + unit, units, inputs - i)
                    products += load(x, sample * inputs + i, inputs - i) * column
                store(z, sample * units + unit, finished(lane_sum(products), epilogue), 1)


@njit(parallel=True)
def few_units_backward_input(
    dx: Floats, dz: Floats, w: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """dx = the sum of W's columns, each times its dz. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            for i in range(0, inputs, LANES):
                total = splat(0)
                for unit in range(units):
                    column = load_strided(w, i * units + unit, units, inputs - i)
                    total += dz[sample * units + unit] * column
                store(dx, sample * inputs + i, total, inputs - i)


@njit(parallel=True)
def few_units_backward_weights(
    partials: Floats, size: int, dz: Floats, x: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """A column of dW = the sum over samples of x * dz[unit]. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        at = chunk * size
        for i in range(0, inputs, LANES):
            for unit in range(units):
                total = splat(0)
                for sample in range(start, stop):
                    total += dz[sample * units + unit] * load(x, sample * inputs + i, inputs - i)
                store_strided(total, partials, at + i * units + unit, units, inputs - i)
        if size > inputs * units:
            sum_rows(partials[at + inputs * units : at + size], dz, start * units, stop * units)
