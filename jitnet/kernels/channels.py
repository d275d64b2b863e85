"""Passes that move a sample's values: by runs of channels, or by any indices."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.kernels.math import add_to, clear, copy, sum_rows
from jitnet.runtime import Chunks, Doubles, Floats, Ints, njit, own_span, prange, span
from jitnet.runtime.simd import LANES, load

# Passes that move channels: joining, slicing, and giving every pixel the same ones.
#
# Parallel over samples.


class Move(NamedTuple):
    """In each pixel, `channels` of x's `depth`, from `first` on, go to y's from `out_first` on."""

    pixels: int
    channels: int
    depth: int
    first: int
    out_depth: int
    out_first: int

    def inverse(self) -> "Move":
        """Return the backward pass's move: gradients go back where the values came from."""
        pixels, channels, depth, first, out_depth, out_first = self
        return Move(pixels, channels, out_depth, out_first, depth, first)


@njit(parallel=True)
def move_channels(y: Floats, x: Floats, move: Move, clears: bool, chunks: Chunks) -> None:
    """Copy the channels. The others of y become 0 if `clears`, and are otherwise left alone."""
    for chunk in prange(chunks.first, chunks.last):
        pixels, channels, depth, first, out_depth, out_first = move
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        if clears:
            clear(y, first_pixel * out_depth, last_pixel * out_depth)
        for pixel in range(first_pixel, last_pixel):
            copy(y, pixel * out_depth + out_first, x, pixel * depth + first, channels)


@njit(parallel=True)
def spread_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """y[sample, pixel] = x[sample], overwritten. x: (n, depth).  y: (n, pixels, depth)."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = own_span(chunks, chunk, pixels)
        for pixel in range(start, stop):
            copy(y, pixel * depth, x, pixel // pixels * depth, depth)


@njit(parallel=True)
def spread_backward(dx: Floats, dy: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """dx[sample] = the sum over pixels of dy[sample, pixel], overwritten."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, depth)
        for at in range(start, stop, depth):
            sum_rows(dx[at : at + depth], dy, at * pixels, (at + depth) * pixels)


# Taking a sample's values by their indices: y[i] = x[indices[i]], or 0 for an index of -1.
#
# x: (n, size).  y: (n, out_size). Outputs are overwritten. Parallel over samples.
#
# Consecutive indices form a run, which is moved by vectors: run r fills y from `bounds[r]` to
# `bounds[r + 1]` with x from `sources[r]` on. With no `bounds`, each value is a run of its own.

SHORTEST_RUNS = 3  # on average; with shorter ones, single values move faster


def runs_of(indices: NDArray[np.int32]) -> tuple[Ints, Ints]:
    """Return the `sources` and the `bounds` of flat indices."""
    goes_on = indices[1:] == indices[:-1] + (indices[:-1] >= 0)
    firsts = np.flatnonzero(np.append(True, ~goes_on))
    if indices.size < SHORTEST_RUNS * firsts.size:
        return indices.astype(np.int64), np.zeros(0, np.int64)
    return indices[firsts].astype(np.int64), np.append(firsts, indices.size).astype(np.int64)


@njit(parallel=True)
def gather_forward(
    y: Floats, x: Floats, sources: Ints, bounds: Ints, size: int, out_size: int, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            x_at, y_at = sample * size, sample * out_size
            if not bounds.size:
                for i in range(out_size):
                    y[y_at + i] = x[x_at + sources[i]] if sources[i] >= 0 else np.float32(0)
            for run in range(bounds.size - 1):
                at, length = y_at + bounds[run], bounds[run + 1] - bounds[run]
                if sources[run] >= 0:
                    copy(y, at, x, x_at + sources[run], length)
                else:
                    clear(y, at, at + length)


@njit(parallel=True)
def gather_backward(
    dx: Floats,
    totals: Doubles,
    dy: Floats,
    sources: Ints,
    bounds: Ints,
    size: int,
    out_size: int,
    chunks: Chunks,
) -> None:
    """dx[j] = the sum of dy[i] over all i whose index is j. `totals` is scratch: (chunks, size)."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        own = chunk * size
        for sample in range(start, stop):
            y_at = sample * out_size
            clear(totals, own, own + size)
            if not bounds.size:
                for i in range(out_size):
                    if sources[i] >= 0:
                        totals[own + sources[i]] += dy[y_at + i]
            for run in range(bounds.size - 1):
                at, length = y_at + bounds[run], bounds[run + 1] - bounds[run]
                for i in range(0, length if sources[run] >= 0 else 0, LANES):
                    add_to(totals, own + sources[run] + i, load(dy, at + i, length - i), length - i)
            copy(dx, sample * size, totals, own, size)
