"""Transposed convolution: each input pixel stamps a window onto a canvas, and overlaps add up.

That is a convolution's input gradient, so `window` describes the convolution that leads back from
the canvas to x. Its forward pass gives dx, and its weight gradient, with x for dz, gives dW.

x: (n, out_height, out_width, out_depth).  z, the canvas: (n, height, width, depth), overwritten.
w: (size_y, size_x, depth, out_depth).  b: (depth,), or empty.
"""

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue, finished
from jitnet.kernels.math import (
    Matrix,
    Storing,
    add_to,
    adding,
    clear,
    copy,
    multiply,
    overwriting,
    row_major,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.matrix import evenly, offset_of
from jitnet.kernels.window import Window, input_at, output_at, patches
from jitnet.runtime import Chunks, Doubles, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, load, store


@inline
def fill_with_bias(target: Floats | Doubles, start: int, stop: int, b: Floats) -> None:
    if b.size:
        for at in range(start, stop, b.size):
            copy(target, at, b, 0, b.size)
    else:
        clear(target, start, stop)


@inline
def store_finished(
    z: Floats, sums: Floats | Doubles, start: int, stop: int, epilogue: Epilogue
) -> None:
    for at in range(start, stop, LANES):
        store(z, at, finished(load(sums, at, stop - at), epilogue), stop - at)


@inline
def operands(
    z: Floats, x: Floats, w: Floats, window: Window, start: int, stop: int, tap: int, run: int
) -> tuple[Matrix, Matrix, Matrix]:
    """View patches(Z), X and Wᵀ, for the `run` contiguous columns of patches(Z) from `tap` on."""
    _, origin, corners, taps = patches(z, window, start, stop, 0)
    channels = window.out_depth
    Z = Matrix(z, origin + offset_of(taps, tap), corners, evenly(run, 1))
    X = row_major(x, output_at(window, start, 0, 0), corners.count, channels, channels)
    return Z, X, transposed(row_major(w, tap * channels, run, channels, channels))


@njit(parallel=True)
def conv_transpose_forward(
    z: Floats, x: Floats, w: Floats, b: Floats, epilogue: Epilogue, window: Window, chunks: Chunks
) -> None:
    """Z = b, then patches(Z) += X Wᵀ a row of the window at a time, then Z = finished(Z).

    Parallel over samples, because windows overlap only within one.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        z_start, z_stop = input_at(window, start, 0, 0), input_at(window, stop, 0, 0)
        fill_with_bias(z, z_start, z_stop, b)
        run = window.size_x * window.depth
        for row in range(window.size_y):
            Z, X, W = operands(z, x, w, window, start, stop, row * run, run)
            multiply(Z, X, W, adding(z, True), 0, 1)
        if epilogue != NO_EPILOGUE:
            store_finished(z, z, z_start, z_stop, epilogue)


@njit(parallel=True)
def conv_transpose_tiled(
    z: Floats,
    biases: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    chunks: Chunks,
) -> None:
    """patches(Z) = finished(X Wᵀ + b), for windows that cover each cell exactly once.

    Each chunk repeats b along a row of the window, in its own part of `biases`. Parallel over
    samples and parts of them.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        run = window.size_x * window.depth
        fill_with_bias(biases, chunk * run, (chunk + 1) * run, b)
        storing = Storing(biases[chunk * run : (chunk + 1) * run], epilogue, False)
        for row in range(window.size_y):
            Z, X, W = operands(z, x, w, window, start, stop, row * run, run)
            multiply(Z, X, W, storing, chunk % chunks.parts, chunks.parts)


@njit(parallel=True)
def conv_transpose_long(
    z: Floats,
    totals: Doubles,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    chunks: Chunks,
) -> None:
    """The forward pass where a cell takes more additions than float32 can bear.

    One cell of the window at a time is stamped on z, and added from there to `totals`, which is
    shaped like z. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        z_start, z_stop = input_at(window, start, 0, 0), input_at(window, stop, 0, 0)
        fill_with_bias(totals, z_start, z_stop, b)
        depth = window.depth
        for cell in range(window.size_y * window.size_x):
            Z, X, W = operands(z, x, w, window, start, stop, cell * depth, depth)
            multiply(Z, X, W, overwriting(z), 0, 1)
            for pixel in range(Z.rows.count):
                at = Z.at + offset_of(Z.rows, pixel)
                for channel in range(0, depth, LANES):
                    count = depth - channel
                    add_to(totals, at + channel, load(z, at + channel, count), count)
        store_finished(z, totals, z_start, z_stop, epilogue)


@njit(parallel=True)
def conv_transpose_backward_bias(
    partials: Floats, dy: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """db = the sum of dy, (n, pixels, depth), over all pixels.

    Each chunk overwrites its own row of `partials`. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels * depth)
        sum_rows(partials[chunk * depth : (chunk + 1) * depth], dy, start, stop)
