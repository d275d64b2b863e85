"""The dense passes for a few samples and only a few units, as in a net's last layer.

A row of W would leave most of a vector empty, so vectors run down its columns instead.
The arguments are the plain passes', with one part.
"""

from jitnet.kernels.math import sum_rows
from jitnet.runtime import Chunks, Floats, njit, prange, span
from jitnet.runtime.simd import (
    LANES,
    at_least,
    lane_sum,
    load,
    load_strided,
    splat,
    store,
    store_strided,
)

MOST_UNITS = 5


@njit(parallel=True)
def few_units_forward(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    floor: float,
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
                store(z, sample * units + unit, at_least(lane_sum(products), floor), 1)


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
