"""Convolution: the dense layer's three products, with the matrix of patches in the place of X.

x: (n, height, width, depth), already padded.  z: (n, out_height, out_width, filters).
w: (size_y, size_x, depth / groups, filters).  b: (filters,), or empty.
"""

from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.math import (
    Matrix,
    Storing,
    adding,
    clear,
    multiply,
    overwriting,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.matrix import evenly, offset_of
from jitnet.kernels.window import Window, by_filter, input_at, output_at, patches
from jitnet.runtime import Chunks, Floats, njit, prange, span


@njit(parallel=True)
def conv_forward(
    z: Floats, x: Floats, w: Floats, b: Floats, epilogue: Epilogue, window: Window, chunks: Chunks
) -> None:
    """Z = finished(patches(X) W + b), overwritten. Parallel over samples and parts of them."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for group in range(window.groups):
            X = patches(x, window, start, stop, group)
            W = by_filter(w, 0, X.columns.count, window, group)
            Z = by_filter(z, output_at(window, start, 0, 0), X.rows.count, window, group)
            bias = b[W.at : W.at + W.columns.count]
            multiply(Z, X, W, Storing(bias, epilogue, False), chunk % chunks.parts, chunks.parts)


@njit(parallel=True)
def conv_backward_input(dx: Floats, dz: Floats, w: Floats, window: Window, chunks: Chunks) -> None:
    """patches(dX) += dZ Wᵀ: each patch's gradient is added back where the patch came from.

    dx is overwritten. Parallel over samples, because patches overlap only within one.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        same_size = window.out_height == window.height and window.out_width == window.width
        one_to_one = same_size and window.size_y * window.size_x == 1
        if not one_to_one:
            clear(dx, input_at(window, start, 0, 0), input_at(window, stop, 0, 0))
        for group in range(window.groups):
            _, origin, corners, taps = patches(dx, window, start, stop, group)
            dZ = by_filter(dz, output_at(window, start, 0, 0), corners.count, window, group)
            # A product's rows must be contiguous, so take one contiguous run of taps at a time.
            for tap in range(0, taps.count, taps.run):
                dX = Matrix(dx, origin + offset_of(taps, tap), corners, evenly(taps.run, 1))
                W = by_filter(w, tap * window.out_depth, taps.run, window, group)
                multiply(dX, dZ, transposed(W), adding(dx, not one_to_one), 0, 1)


@njit(parallel=True)
def conv_backward_weights(
    partials: Floats, size: int, dz: Floats, x: Floats, window: Window, chunks: Chunks
) -> None:
    """dW = patches(X)ᵀ dZ, and db = the sum of dZ over all pixels.

    Each block of samples overwrites its own `size` values of `partials`: dW, then db if there is
    room for it. Parallel over those blocks and, in parts, over dW.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        at, part = chunk // chunks.parts * size, chunk % chunks.parts
        dz_start, dz_stop = output_at(window, start, 0, 0), output_at(window, stop, 0, 0)
        taps = window.size_y * window.size_x * window.depth // window.groups
        for group in range(window.groups):
            X = patches(x, window, start, stop, group)
            dZ = by_filter(dz, dz_start, X.rows.count, window, group)
            dW = by_filter(partials, at, taps, window, group)
            multiply(dW, transposed(X), dZ, overwriting(partials), part, chunks.parts)
        if part == 0 and size > taps * window.out_depth:
            sum_rows(partials[at + taps * window.out_depth : at + size], dz, dz_start, dz_stop)
