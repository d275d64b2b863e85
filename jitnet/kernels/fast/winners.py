"""The backward pass of a convolution and the max pool after it, from the pool's winners alone.

Of the outputs under a k x k pool, only the winner has a gradient, and not even that one if a ReLU
has cut it to 0. For each winner, with gradient g, of filter f:

    dw[f] += g * its patch of x        its patch of dx += g * w[f]        db[f] += g

Here a filter is one row, of the vectors that cover a patch. `offsets` says where each vector lies
from the patch's corner. A row of taps is rounded up to whole vectors, with weights of 0, so the
padded input needs a spare vector after each sample. `taps` says where each weight is in that row.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint32, uint64

from jitnet.kernels.math import clear
from jitnet.kernels.math.matrix import list_offsets
from jitnet.kernels.math.tile import (
    add_gathered,
    add_strip,
    scatter_scaled,
    strip_loader,
    tile_maker,
)
from jitnet.kernels.window import Window, patches
from jitnet.runtime import Chunks, Floats, Ints, Kernel, njit, prange, span
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES

SHORT_STRIP, LONG_STRIP = 5, 10  # vectors of a filter that are held in registers
LARGEST_BAND = 256
APART = 4  # winners are visited this far apart, so that one's stores do not delay the next's loads

new_corners = stack_array(np.int64, LARGEST_BAND)
new_vector = stack_array(np.float32, LANES)
new_gradients = stack_array(np.float32, LARGEST_BAND)


class Winners(NamedTuple):
    """One filter's live winners in a band of pooled pixels."""

    corners: Ints
    gradients: Floats
    size: int
    zeros: Floats  # one vector of them


def _strip_loop(height: int) -> Kernel[[Floats, Floats, Floats, Floats, Ints, Winners]]:
    load_strip, new_strip = strip_loader(height), tile_maker(height, 1)

    @njit(variant=str(height))
    def visit_winners(
        dx: Floats, dw: Floats, x: Floats, w: Floats, offsets: Ints, winners: Winners
    ) -> None:
        """dw, w and offsets start at one strip of a filter."""
        corners, gradients, size, _ = winners
        sums = new_strip(winners.zeros)
        for i in range(size):
            sums = add_gathered(sums, gradients[i], x, offsets, corners[i])
        add_strip(sums, dw)
        if dx.size:
            weights = load_strip(w)
            for i in range(size):
                scatter_scaled(weights, gradients[i], dx, offsets, corners[i])

    return visit_winners


visit_short = _strip_loop(SHORT_STRIP)
visit_long = _strip_loop(LONG_STRIP)


@njit()
def winners_of_chunk(
    dx: Floats,
    partial: Floats,
    dy: Floats,
    winners: Floats,
    x: Floats,
    rows: Floats,
    offsets: Ints,
    cells: Ints,
    fields: Window,
    band: int,
    start: int,
    stop: int,
) -> None:
    filters, width = fields.out_depth, offsets.size * LANES
    field_corners, corners, gradients = new_corners(), new_corners(), new_gradients()
    zeros = new_vector()
    clear(zeros, 0, LANES)
    _, origin, pixels, _ = patches(x, fields, start, stop, 0)
    for first in range(0, pixels.count, band):  # a band's part of x and dx stays in the cache
        count = min(band, pixels.count - first)
        list_offsets(field_corners, pixels, origin, first, count)
        band_at = (start * fields.out_height * fields.out_width + first) * filters
        for f in range(filters):
            live, db = uint64(0), np.float32(0)
            for phase in range(APART):
                for pixel in range(phase, count, APART):
                    at = uint64(band_at + pixel * filters + f)
                    corners[live] = field_corners[uint64(pixel)] + cells[uint32(winners[at])]
                    gradients[live] = dy[at]
                    live += uint64(dy[at] != 0)  # no branch: it could not be predicted
            for i in range(live):
                db += gradients[i]
            partial[filters * width + f] += db
            found = Winners(corners, gradients, int64(live), zeros)
            for vector in range(0, offsets.size, LONG_STRIP):
                at = f * width + vector * LANES
                if offsets.size - vector >= LONG_STRIP:
                    visit_long(dx, partial[at:], x, rows[at:], offsets[vector:], found)
                else:
                    visit_short(dx, partial[at:], x, rows[at:], offsets[vector:], found)


@njit(parallel=True)
def winners_backward(
    dx: Floats,
    partials: Floats,
    size: int,
    dy: Floats,
    winners: Floats,
    x: Floats,
    rows: Floats,
    offsets: Ints,
    cells: Ints,
    fields: Window,
    band: int,
    chunks: Chunks,
) -> None:
    """Overwrite dx, unless it is empty, and each chunk's `size` partials: dw by filter, then db.

    dy, winners: the pool's.  rows: the weights by filter.
    fields: the window that leads from a pooled pixel to the corner of all that it sees in x.
    cells: how far from there each cell of the pool has its patch.  Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        partial = partials[chunk * size : (chunk + 1) * size]
        clear(partial, 0, size)
        if dx.size:
            start, stop = span(chunks, chunk, fields.height * fields.width * fields.depth)
            clear(dx, start, stop)
        start, stop = span(chunks, chunk, 1)
        winners_of_chunk(
            dx, partial, dy, winners, x, rows, offsets, cells, fields, band, start, stop
        )


@njit(parallel=True)
def weights_by_filter(
    rows: Floats, w: Floats, taps: Ints, filters: int, width: int, chunks: Chunks
) -> None:
    """Copy w, which is (taps, filters), into rows of `width`. Items are filters."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for tap in range(taps.size):
            for f in range(start, stop):
                rows[uint64(f * width + taps[tap])] = w[uint64(tap * filters + f)]


@njit(parallel=True)
def gradient_by_tap(
    grads: Floats, rows: Floats, taps: Ints, filters: int, width: int, chunks: Chunks
) -> None:
    """The reverse, for dw, and then db if there is room for it. Items are filters."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for tap in range(taps.size):
            for f in range(start, stop):
                grads[uint64(tap * filters + f)] = rows[uint64(f * width + taps[tap])]
        for f in range(start, stop if grads.size > taps.size * filters else start):
            grads[taps.size * filters + f] = rows[filters * width + f]
