"""The forward pass on weights that never change, and so are packed once and for all.

strips: (units / strip, terms, strip), the columns of W in strips that are each contiguous.
`multiply` reads such a strip where it lies, which saves packing it again for every chunk.
"""

from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.math import Matrix, Storing, copy, multiply
from jitnet.kernels.math.matmul import WIDEST_PANEL
from jitnet.kernels.math.matrix import Axis, evenly
from jitnet.kernels.window import Window, by_filter, output_at, patches
from jitnet.runtime import Chunks, Floats, ceil_div, inline, njit, prange, span
from jitnet.runtime.simd import LANES


@inline
def strip_width(units: int) -> int:
    """Three vectors stay together, since a tile of one vector is the slowest."""
    return WIDEST_PANEL if 2 * LANES < units <= WIDEST_PANEL else 2 * LANES


def packed_size(terms: int, units: int) -> int:
    return terms * ceil_div(units, strip_width(units)) * strip_width(units)


@inline
def in_strips(values: Floats, at: int, terms: int, units: int, strip: int) -> Matrix:
    return Matrix(values, at, evenly(terms, strip), Axis(units, 1, strip, terms * strip, units, 0))


@njit()
def pack_weights(strips: Floats, w: Floats, terms: int, units: int) -> None:
    strip = strip_width(units)
    for row in range(terms):
        for unit in range(0, units, strip):
            width = min(strip, units - unit)
            copy(strips, unit * terms + row * strip, w, row * units + unit, width)


@njit(parallel=True)
def packed_forward(
    z: Floats,
    x: Floats,
    strips: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    chunks: Chunks,
) -> None:
    """What `conv_forward` computes for one group, or `dense_forward` for a window of one pixel."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        X = patches(x, window, start, stop, 0)
        W = in_strips(strips, 0, X.columns.count, window.out_depth, strip_width(window.out_depth))
        Z = by_filter(z, output_at(window, start, 0, 0), X.rows.count, window, 0)
        multiply(Z, X, W, Storing(b, epilogue, False), chunk % chunks.parts, chunks.parts)
