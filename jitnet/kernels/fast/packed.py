"""The dense forward pass on weights that never change, and so are packed once and for all.

panels: (units / PANEL, inputs, PANEL), the columns of W in strips that are each contiguous.
`multiply` reads such a strip where it lies, which saves packing it again for every chunk.
"""

from jitnet.kernels.math import Finish, copy, multiply, row_major
from jitnet.runtime import Chunks, Floats, ceil_div, njit, prange, share, span
from jitnet.runtime.simd import LANES

PANEL = 2 * LANES


def packed_size(inputs: int, units: int) -> int:
    return inputs * ceil_div(units, PANEL) * PANEL


@njit()
def pack_weights(panels: Floats, w: Floats, inputs: int, units: int) -> None:
    for row in range(inputs):
        for unit in range(0, units, PANEL):
            width = min(PANEL, units - unit)
            copy(panels, unit * inputs + row * PANEL, w, row * units + unit, width)


@njit(parallel=True)
def packed_forward(
    z: Floats,
    x: Floats,
    panels: Floats,
    b: Floats,
    floor: float,
    inputs: int,
    units: int,
    chunks: Chunks,
) -> None:
    """What `dense_forward` computes. Parallel over samples and, in parts, units."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        left, right = share(units, PANEL, chunk % chunks.parts, chunks.parts)
        X = row_major(x, start * inputs, stop - start, inputs, inputs)
        for unit in range(left, right, PANEL):
            width = min(PANEL, right - unit)
            Z = row_major(z, start * units + unit, stop - start, width, units)
            W = row_major(panels, unit * inputs, inputs, width, PANEL)
            multiply(Z, X, W, Finish(b[unit : unit + width], floor, False), 0, 1)
