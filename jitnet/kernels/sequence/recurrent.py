"""A recurrent layer's walk through time, and backpropagation through it.

The input's part of every step, z = X W + b, is one dense product beforehand. Here each chunk takes
a few samples through all their steps, in one of one or two directions, or *ways*, which are the
chunks' parts. So threads never meet between steps. The longest sample comes first, and the
others drop out as they end.

z: (steps, ways, gates, units).  before: (steps, ways, units).  kept: (steps, ways, keeps, units).
u: (ways, units, gates, units).  p: (ways, 3, units).
A state is (n, ways, units). Outputs are overwritten, and any that is empty is left out.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jitnet.kernels.math import (
    add_to,
    clear,
    copy,
    multiply,
    overwriting,
    row_major,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.matmul import multiply_panels, pack_panels, panels_size
from jitnet.kernels.sequence import cells
from jitnet.kernels.sequence.cells import LSTM_KEPT, PEEPHOLES, CellStep, Pass
from jitnet.runtime import Chunks, Floats, Ints, Kernel, inline, njit, prange, span
from jitnet.runtime.native import backend
from jitnet.runtime.native.machine import prefetch
from jitnet.runtime.simd import LANES, load


class Walk(NamedTuple):
    units: int
    gates: int
    ways: int
    every_step: bool  # y is (steps, ways, units), and not the last state


class Cell(NamedTuple):
    forward: Kernel[...]
    backward: Kernel[...]
    gates: int
    keeps: int  # rows of `kept` for each step


@inline
def scratch_size(walk: Walk, rows: int) -> int:
    """A chunk has each sample's h, then their c, and then their h U."""
    return rows * (2 + walk.gates) * walk.units


@inline
def length_of(starts: Ints, sample: int) -> int:
    return int(starts[sample + 1] - starts[sample])


@njit()
def longest_first(samples: Ints, starts: Ints, first: int) -> None:
    """List some samples, from `first` on, by falling length."""
    for placed in range(samples.size):
        at = placed
        while at and length_of(starts, samples[at - 1]) < length_of(starts, first + placed):
            samples[at], at = samples[at - 1], at - 1
        samples[at] = first + placed


@njit()
def load_states(own: Floats, states: Floats, samples: Ints, walk: Walk, way: int) -> None:
    units = walk.units
    for row in range(samples.size):
        if states.size:
            copy(own, row * units, states, (samples[row] * walk.ways + way) * units, units)
        else:
            clear(own, row * units, (row + 1) * units)


@njit()
def store_states(states: Floats, own: Floats, samples: Ints, walk: Walk, way: int) -> None:
    units = walk.units
    for row in range(samples.size if states.size else 0):
        copy(states, (samples[row] * walk.ways + way) * units, own, row * units, units)


@inline
def place_at(starts: Ints, sample: int, time: int, walk: Walk, way: int) -> int:
    """Return a sample's step at this time, counting each way of each step."""
    step = starts[sample + 1] - 1 - time if way else starts[sample] + time
    return int(step * walk.ways + way)


@inline
def prefetch_row(values: Floats, at: int, count: int) -> None:
    """Each sample's steps lie far from the others', and the CPU cannot follow so many at once."""
    for i in range(max(at, 0), min(at + count, values.size), 16):
        prefetch(values, i)


@inline
def add_row(target: Floats, at: int, source: Floats, source_at: int, count: int) -> None:
    for i in range(0, count, LANES):
        add_to(target, at + i, load(source, source_at + i, count - i), count - i)


@njit()
def pack_recurrent(panels: Floats, u: Floats, walk: Walk) -> None:
    """Pack each way's U, and then its transpose for the backward pass."""
    units, width = walk.units, walk.gates * walk.units
    for way in range(walk.ways):
        U = row_major(u, way * units * width, units, width, width)
        own = panels[way * way_size(walk) :]
        pack_panels(own, U)
        pack_panels(own[panels_size(units, width) :], transposed(U))


@inline
def way_size(walk: Walk) -> int:
    width = walk.gates * walk.units
    return panels_size(walk.units, width) + panels_size(width, walk.units)


def cell_passes(forward: Pass, backward: Pass, gates: int, keeps: int = 1, name: str = "") -> Cell:
    name = name or forward.__name__.removesuffix("_forward")

    @njit(parallel=True, variant=name)
    def recurrent_forward(
        y: Floats,
        z: Floats,
        before: Floats,
        kept: Floats,
        scratch: Floats,
        order: Ints,
        memory: Floats,
        first_h: Floats,
        first_c: Floats,
        u: Floats,
        p: Floats,
        panels: Floats,
        bias: Floats,
        starts: Ints,
        fed: Ints,
        walk: Walk,
        chunks: Chunks,
    ) -> None:
        """z becomes the gates' values. A session's one sample goes on from its `memory`."""
        for chunk in prange(chunks.first, chunks.last):
            units, width, way = walk.units, gates * walk.units, chunk % walk.ways
            start, stop = span(chunks, chunk, 1)
            samples = order[chunk * chunks.size : chunk * chunks.size + stop - start]
            h = scratch[chunk * scratch_size(walk, chunks.size) :]
            rows = samples.size
            c, product = h[rows * units :], h[2 * rows * units :]
            longest_first(samples, starts, start)
            load_states(h, first_h, samples, walk, way)
            load_states(c, first_c, samples, walk, way)
            if fed[0]:
                copy(h, 0, memory, 0, memory.size)

            for time in range(length_of(starts, samples[0])):
                while length_of(starts, samples[rows - 1]) <= time:
                    rows -= 1
                multiply_panels(
                    product, h, panels[way * way_size(walk) :], rows, units, width, False
                )
                for row in range(rows):
                    at, own = place_at(starts, samples[row], time, walk, way), row * units
                    copy(before, at * units, h, own, units)
                    if bias.size:
                        add_row(product, row * width, bias, way * width, width)
                    step = CellStep(
                        z[at * width :], product[row * width :], h[own:], c[own:],
                        before[at * units :], kept[at * keeps * units :], z,
                        u[way * units * width :], p[way * PEEPHOLES * units :],
                    )  # fmt: skip
                    following = at - walk.ways if way else at + walk.ways
                    prefetch_row(z, following * width, width)
                    prefetch_row(before, following * units, units)
                    prefetch_row(kept, following * keeps * units, keeps * units)
                    forward(step, units)
                    if walk.every_step:
                        copy(y, at * units, h, own, units)

            copy(memory, 0, h, 0, memory.size)
            if not walk.every_step:
                store_states(y, h, samples, walk, way)

    @njit(parallel=True, variant=name)
    def recurrent_backward(
        dz: Floats,
        dproduct: Floats,
        dfirst_h: Floats,
        dfirst_c: Floats,
        scratch: Floats,
        order: Ints,
        dy: Floats,
        z: Floats,
        before: Floats,
        kept: Floats,
        u: Floats,
        p: Floats,
        panels: Floats,
        starts: Ints,
        walk: Walk,
        chunks: Chunks,
    ) -> None:
        """From the last step to the first: dh gets the step's dy, and goes through the cell and U.

        `dproduct` is like dz, and gets the gradient of h U where that is not the same as dz.
        """
        for chunk in prange(chunks.first, chunks.last):
            units, width, way = walk.units, gates * walk.units, chunk % walk.ways
            start, stop = span(chunks, chunk, 1)
            samples = order[chunk * chunks.size : chunk * chunks.size + stop - start]
            dh = scratch[chunk * scratch_size(walk, chunks.size) :]
            dc, product, rows = dh[samples.size * units :], dh[2 * samples.size * units :], 0
            transpose = panels[way * way_size(walk) + panels_size(units, width) :]
            longest_first(samples, starts, start)
            load_states(dh, dy[:0] if walk.every_step else dy, samples, walk, way)
            clear(dc, 0, samples.size * units)

            for time in range(length_of(starts, samples[0]) - 1, -1, -1):
                while rows < samples.size and length_of(starts, samples[rows]) > time:
                    rows += 1
                for row in range(rows):
                    at, own = place_at(starts, samples[row], time, walk, way), row * units
                    if walk.every_step:
                        add_row(dh, own, dy, at * units, units)
                    step = CellStep(
                        z[at * width :], product[row * width :], dh[own:], dc[own:],
                        before[at * units :], kept[at * keeps * units :], dz[at * width :],
                        u[way * units * width :], p[way * PEEPHOLES * units :],
                    )  # fmt: skip
                    following = at + walk.ways if way else at - walk.ways
                    prefetch_row(z, following * width, width)
                    prefetch_row(kept, following * keeps * units, keeps * units)
                    backward(step, units)
                    if dproduct.size:
                        copy(dproduct, at * width, product, row * width, width)
                multiply_panels(dh, product, transpose, rows, width, units, True)

            store_states(dfirst_h, dh, samples, walk, way)
            store_states(dfirst_c, dc, samples, walk, way)

    return Cell(recurrent_forward, recurrent_backward, gates, keeps)


TANH = cell_passes(cells.tanh_forward, cells.tanh_backward, gates=1)
RELU = cell_passes(cells.relu_forward, cells.relu_backward, gates=1)
LSTM = cell_passes(cells.lstm_forward, cells.lstm_backward, gates=4)
GRU = cell_passes(cells.gru_forward, cells.gru_backward, gates=3)
EARLY_GRU = cell_passes(cells.early_gru_forward, cells.early_gru_backward, gates=3)
_CELLS = {"rnn.tanh": TANH, "rnn.relu": RELU, "lstm.tanh.sigmoid": LSTM}


def rnn_cell(activation: str) -> Cell:
    return _made_once(f"rnn.{activation}", partial(cells.rnn, activation), 1, 1)


def lstm_cell(activation: str, gate_activation: str, peepholes: bool) -> Cell:
    name = f"lstm.{activation}.{gate_activation}" + ".peepholes" * peepholes
    passes = partial(cells.lstm, activation, gate_activation, peepholes)
    return _made_once(name, passes, 4, LSTM_KEPT)


def _made_once(name: str, passes: Callable[[], tuple[Pass, Pass]], gates: int, keeps: int) -> Cell:
    if name not in _CELLS:
        with backend.holding_compiler():  # two threads must not both make it
            if name not in _CELLS:
                _CELLS[name] = cell_passes(*passes(), gates, keeps, name)
    return _CELLS[name]


@njit(parallel=True)
def recurrent_backward_weights(
    partials: Floats,
    size: int,
    dproduct: Floats,
    before: Floats,
    reset_before: Floats,
    walk: Walk,
    chunks: Chunks,
) -> None:
    """dU = beforeᵀ dproduct over all steps at once, and then U's own bias, if there is room for it.

    In the early GRU, the last gate's part of U has met `reset_before`. Each block of steps
    overwrites its own `size` values of `partials`. Parallel over those and, in parts, over dU.
    """
    for chunk in prange(chunks.first, chunks.last):
        units, gates, ways, _ = walk
        start, stop = span(chunks, chunk, 1)
        at, part, width = chunk // chunks.parts * size, chunk % chunks.parts, gates * units
        for way in range(ways):
            left, first = 0, start * ways + way
            while left < width:
                right = width - units if reset_before.size and not left else width
                states = reset_before if left else before
                steps, columns = stop - start, right - left
                H = row_major(states, first * units, steps, units, ways * units)
                dZ = row_major(dproduct, first * width + left, steps, columns, ways * width)
                dU = row_major(partials, at + way * units * width + left, units, columns, width)
                multiply(dU, transposed(H), dZ, overwriting(partials), part, chunks.parts)
                left = right
        if part == 0 and size > ways * units * width:
            bias = partials[at + ways * units * width : at + size]
            sum_rows(bias, dproduct, start * ways * width, stop * ways * width)
