"""The dense layer: Z = X W + b.

x: (n, inputs).  w: (inputs, units).  b: (units,), or empty.  z: (n, units).
"""

from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.math import Storing, multiply, overwriting, row_major, sum_rows, transposed
from jitnet.runtime import Chunks, Floats, njit, prange, span


@njit(parallel=True)
def dense_forward(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    inputs: int,
    units: int,
    chunks: Chunks,
) -> None:
    """Z = finished(X W + b), overwritten. Parallel over samples and, in parts, units."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        Z = row_major(z, start * units, stop - start, units, units)
        X = row_major(x, start * inputs, stop - start, inputs, inputs)
        W = row_major(w, 0, inputs, units, units)
        multiply(Z, X, W, Storing(b, epilogue, False), chunk % chunks.parts, chunks.parts)


@njit(parallel=True)
def dense_backward_input(
    dx: Floats, dz: Floats, w: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """dX = dZ Wᵀ, overwritten. Parallel over samples and, in parts, inputs."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        dX = row_major(dx, start * inputs, stop - start, inputs, inputs)
        dZ = row_major(dz, start * units, stop - start, units, units)
        W = row_major(w, 0, inputs, units, units)
        multiply(dX, dZ, transposed(W), overwriting(dx), chunk % chunks.parts, chunks.parts)


@njit(parallel=True)
def dense_backward_weights(
    partials: Floats, size: int, dz: Floats, x: Floats, inputs: int, units: int, chunks: Chunks
) -> None:
    """dW = Xᵀ dZ, and db = the sum of the rows of dZ.

    Each block of samples overwrites its own `size` values of `partials`: dW, then db if there is
    room for it. Parallel over those blocks and, in parts, over dW.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        at, part = chunk // chunks.parts * size, chunk % chunks.parts
        dW = row_major(partials, at, inputs, units, units)
        X = row_major(x, start * inputs, stop - start, inputs, inputs)
        dZ = row_major(dz, start * units, stop - start, units, units)
        multiply(dW, transposed(X), dZ, overwriting(partials), part, chunks.parts)
        if part == 0 and size > inputs * units:
            sum_rows(partials[at + inputs * units : at + size], dz, start * units, stop * units)
