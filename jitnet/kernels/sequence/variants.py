"""Cells with any activations, and an LSTM's peepholes.

They call the passes of `kernels/activations.py` on one row at a time. A slope may need what went
into an activation as well as what came out, so these keep more than the cells of `cells.py`.
"""

from collections.abc import Callable
from typing import TypeAlias

from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.math import add_to, clear, copy
from jitnet.kernels.sequence.cells import Step, summed
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, load, store

Pass: TypeAlias = Callable[[Step, int], None]
Activate: TypeAlias = Callable[[Floats, Floats, int], None]
Slope: TypeAlias = Callable[[Floats, Floats, Floats, int], None]

# The rows of the gates that follow `write`, and of their sums in `kept`.
FORGET, CANDIDATE, SHOW = range(1, 4)
OLD, NEW, SQUASHED, LSTM_KEPT = range(4, 8)  # further rows of `kept`: c, the next c, and f of that
PEEPHOLES = 3  # rows of P, for `write`, `forget` and `show`


def row_passes(name: str) -> tuple[Activate, Slope]:
    """Return y = f(x) and dy *= f'(x), each for the first `count` values."""
    forward, backward, _, default = ACTIVATIONS[name]
    alpha = default or 0.0

    @inline
    def activate(y: Floats, x: Floats, count: int) -> None:
        forward(y, x, alpha, 1, Chunks(0, 1, count, count, 1))

    @inline
    def times_slope(dy: Floats, x: Floats, y: Floats, count: int) -> None:
        backward(dy, dy, x, y, alpha, 1, Chunks(0, 1, count, count, 1))

    return activate, times_slope


@inline
def keep_sums(step: Step, count: int) -> None:
    for i in range(0, count, LANES):
        store(step.kept, i, summed(step, i, count - i), count - i)


@inline
def set_product(target: Floats, a: Floats, b: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, i, load(a, i, count - i) * load(b, i, count - i), count - i)


@inline
def add_product(target: Floats, a: Floats, b: Floats, count: int) -> None:
    for i in range(0, count, LANES):
        add_to(target, i, load(a, i, count - i) * load(b, i, count - i), count - i)


def rnn(activation: str) -> tuple[Pass, Pass]:
    activate, times_slope = row_passes(activation)

    @inline
    def forward(step: Step, units: int) -> None:
        """h = f(x W + b + h U)"""
        keep_sums(step, units)
        activate(step.gates, step.kept, units)
        copy(step.h, 0, step.gates, 0, units)

    @inline
    def backward(step: Step, units: int) -> None:
        copy(step.product, 0, step.h, 0, units)
        times_slope(step.product, step.kept, step.gates, units)
        copy(step.dgates, 0, step.product, 0, units)
        clear(step.h, 0, units)

    return forward, backward


def lstm(activation: str, gate_activation: str, peepholes: bool) -> tuple[Pass, Pass]:
    activate, times_slope = row_passes(activation)
    open_gates, times_gate_slope = row_passes(gate_activation)

    @inline
    def forward(step: Step, units: int) -> None:
        """c = forget * c + write * candidate, and h = show * f(c). `show` peeps at the new c."""
        gates, kept, c, p = step.gates, step.kept, step.c, step.p
        f, g, o = FORGET * units, CANDIDATE * units, SHOW * units
        keep_sums(step, 4 * units)
        copy(kept, OLD * units, c, 0, units)
        if peepholes:
            add_product(kept, p, c, units)
            add_product(kept[f:], p[units:], c, units)
        open_gates(gates, kept, 2 * units)
        activate(gates[g:], kept[g:], units)
        set_product(c, c, gates[f:], units)
        add_product(c, gates, gates[g:], units)
        copy(kept, NEW * units, c, 0, units)
        if peepholes:
            add_product(kept[o:], p[2 * units :], c, units)
        open_gates(gates[o:], kept[o:], units)
        activate(kept[SQUASHED * units :], c, units)
        set_product(step.h, gates[o:], kept[SQUASHED * units :], units)

    @inline
    def backward(step: Step, units: int) -> None:
        """The lines above, from the last to the first."""
        gates, kept, p, dz, dh, dc = step.gates, step.kept, step.p, step.product, step.h, step.c
        f, g, o = FORGET * units, CANDIDATE * units, SHOW * units
        squashed = kept[SQUASHED * units :]
        set_product(dz[o:], dh, squashed, units)
        times_gate_slope(dz[o:], kept[o:], gates[o:], units)
        times_slope(dh, kept[NEW * units :], squashed, units)
        add_product(dc, dh, gates[o:], units)
        if peepholes:
            add_product(dc, p[2 * units :], dz[o:], units)
        set_product(dz, dc, gates[g:], units)
        set_product(dz[f:], dc, kept[OLD * units :], units)
        set_product(dz[g:], dc, gates, units)
        set_product(dc, dc, gates[f:], units)
        times_slope(dz[g:], kept[g:], gates[g:], units)
        times_gate_slope(dz, kept, gates, 2 * units)
        if peepholes:
            add_product(dc, p, dz, units)
            add_product(dc, p[units:], dz[f:], units)
        copy(step.dgates, 0, dz, 0, 4 * units)
        clear(dh, 0, units)

    return forward, backward


@njit(parallel=True)
def peepholes_backward(
    partials: Floats, dz: Floats, kept: Floats, units: int, ways: int, chunks: Chunks
) -> None:
    """dP = the sum over steps of a gate's dz times the c that it saw.

    Parallel over blocks of steps, each of which overwrites its own copy of dP in `partials`.
    """
    for chunk in prange(chunks.first, chunks.last):
        size = PEEPHOLES * units
        start, stop = span(chunks, chunk, ways)
        own = partials[chunk * ways * size :]
        clear(own, 0, ways * size)
        for at in range(start, stop):
            dp, dgates = own[at % ways * size :], dz[at * 4 * units :]
            old = kept[(at * LSTM_KEPT + OLD) * units :]
            add_product(dp, dgates, old, units)
            add_product(dp[units:], dgates[FORGET * units :], old, units)
            add_product(dp[2 * units :], dgates[SHOW * units :], old[units:], units)
