"""One step of one sample through a recurrent cell, with PyTorch's formulas and order of gates.

The matrix products are done by then: what is left is element by element, on a `CellStep`. Each
sigmoid or tanh has a short loop of its own, since the CPU can then work on several vectors at once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.math import Matrix, add_to, adding, clear, copy, multiply, row_major, transposed
from jitnet.kernels.math.functions import exp_parts, tanh
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, at_least, load, splat, store, where


class CellStep(NamedTuple):
    """Each is a row of `units` values, or one such row for each gate, end to end."""

    gates: Floats  # x W + b, which the forward pass turns into the gates' values
    product: Floats  # h U, with any bias of its own. Backward: its gradient, to be written
    h: Floats  # the state, to be moved on. Backward: its gradient, to be moved back
    c: Floats  # likewise for an LSTM's memory
    before: Floats  # h as it was before the step
    kept: Floats  # what else the cell's backward pass needs
    dgates: Floats  # backward: the gradient of x W + b, to be written. It may be `gates`
    u: Floats
    p: Floats  # an LSTM's peepholes


@inline
def summed(step: CellStep, at: int, count: int) -> Vector:
    return load(step.gates, at, count) + load(step.product, at, count)


@inline
def open_gates(step: CellStep, start: int, stop: int) -> None:
    """gates = sigmoid(x W + b + h U)"""
    for at in range(start, stop, LANES):
        scale, rest = exp_parts(-summed(step, at, stop - at))
        store(step.gates, at, 1 / (1 + scale + scale * rest), stop - at)


@inline
def squash(target: Floats, source: Floats, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(target, at, tanh(load(source, at, stop - at)), stop - at)


@inline
def give_gradient(step: CellStep, at: int, dz: Vector, count: int) -> None:
    """Both terms of a gate's sum get its gradient."""
    store(step.dgates, at, dz, count)
    store(step.product, at, dz, count)


@inline
def tanh_forward(step: CellStep, units: int) -> None:
    """h = tanh(x W + b + h U)"""
    for i in range(0, units, LANES):
        n = units - i
        h = tanh(summed(step, i, n))
        store(step.gates, i, h, n)
        store(step.h, i, h, n)


@inline
def tanh_backward(step: CellStep, units: int) -> None:
    for i in range(0, units, LANES):
        n, h = units - i, load(step.gates, i, units - i)
        dz = splat(load(step.h, i, n) * (1 - h * h))
        give_gradient(step, i, dz, n)
        store(step.h, i, 0, n)


@inline
def relu_forward(step: CellStep, units: int) -> None:
    """h = max(0, x W + b + h U)"""
    for i in range(0, units, LANES):
        n = units - i
        h = at_least(summed(step, i, n), 0)
        store(step.gates, i, h, n)
        store(step.h, i, h, n)


@inline
def relu_backward(step: CellStep, units: int) -> None:
    for i in range(0, units, LANES):
        n = units - i
        dz = where(load(step.gates, i, n) <= 0, 0, load(step.h, i, n))
        give_gradient(step, i, dz, n)
        store(step.h, i, 0, n)


@inline
def new_memory(step: CellStep, i: int, units: int) -> Vector:
    n = units - i
    write, forget = load(step.gates, i, n), load(step.gates, units + i, n)
    return forget * load(step.kept, i, n) + splat(write * load(step.gates, 2 * units + i, n))


@inline
def lstm_forward(step: CellStep, units: int) -> None:
    """c = forget * c + write * candidate, and h = show * tanh(c). The old c is kept."""
    open_gates(step, 0, 2 * units)
    open_gates(step, 3 * units, 4 * units)
    for g in range(2 * units, 3 * units, LANES):
        store(step.gates, g, tanh(summed(step, g, 3 * units - g)), 3 * units - g)
    for i in range(0, units, LANES):
        n = units - i
        store(step.kept, i, load(step.c, i, n), n)
        store(step.c, i, new_memory(step, i, units), n)
    squash(step.h, step.c, 0, units)
    for i in range(0, units, LANES):
        n = units - i
        store(step.h, i, load(step.gates, 3 * units + i, n) * load(step.h, i, n), n)


@inline
def lstm_backward(step: CellStep, units: int) -> None:
    """The gradient of c goes back times `forget` alone, which is why it need not vanish."""
    for i in range(0, units, LANES):
        store(step.product, i, tanh(new_memory(step, i, units)), units - i)
    for i in range(0, units, LANES):
        n, f, g, o = units - i, units + i, 2 * units + i, 3 * units + i
        write, forget = load(step.gates, i, n), load(step.gates, f, n)
        candidate, show = load(step.gates, g, n), load(step.gates, o, n)
        old, dh = load(step.kept, i, n), load(step.h, i, n)
        squashed = load(step.product, i, n)
        dc = load(step.c, i, n) + dh * show * (1 - squashed * squashed)
        give_gradient(step, i, splat(dc * candidate * write * (1 - write)), n)
        give_gradient(step, f, splat(dc * old * forget * (1 - forget)), n)
        give_gradient(step, g, splat(dc * write * (1 - candidate * candidate)), n)
        give_gradient(step, o, splat(dh * squashed * show * (1 - show)), n)
        store(step.c, i, dc * forget, n)
        store(step.h, i, 0, n)


@inline
def blend(step: CellStep, units: int) -> None:
    """Either GRU's last line, once the candidate lacks only its tanh."""
    squash(step.gates, step.gates, 2 * units, 3 * units)
    for i in range(0, units, LANES):
        n = units - i
        keep, candidate = load(step.gates, units + i, n), load(step.gates, 2 * units + i, n)
        store(step.h, i, keep * load(step.h, i, n) + (1 - keep) * candidate, n)


@inline
def gru_forward(step: CellStep, units: int) -> None:
    """h = keep * h + (1 - keep) * tanh(x W + b + reset * (h U + c)). That last sum is kept."""
    open_gates(step, 0, 2 * units)
    for i in range(0, units, LANES):
        n, g = units - i, 2 * units + i
        recalled = load(step.product, g, n)
        store(step.kept, i, recalled, n)
        store(step.gates, g, load(step.gates, g, n) + load(step.gates, i, n) * recalled, n)
    blend(step, units)


@inline
def through_blend(step: CellStep, i: int, units: int) -> Vector:
    """Go back through `blend`. Return the gradient inside the candidate's tanh."""
    n, k, g = units - i, units + i, 2 * units + i
    dh, keep, candidate = load(step.h, i, n), load(step.gates, k, n), load(step.gates, g, n)
    dkeep = dh * (load(step.before, i, n) - candidate)
    give_gradient(step, k, splat(dkeep * keep * (1 - keep)), n)
    dinside = splat(dh * (1 - keep) * (1 - candidate * candidate))
    store(step.dgates, g, dinside, n)
    store(step.h, i, dh * keep, n)
    return dinside


@inline
def gru_backward(step: CellStep, units: int) -> None:
    for i in range(0, units, LANES):
        n, dinside = units - i, through_blend(step, i, units)
        reset = load(step.gates, i, n)
        give_gradient(step, i, splat(dinside * load(step.kept, i, n) * reset * (1 - reset)), n)
        store(step.product, 2 * units + i, dinside * reset, n)


@inline
def early_gru_forward(step: CellStep, units: int) -> None:
    """The GRU as first published, with tanh(x W + b + (reset * h) U). `reset * h` is kept."""
    open_gates(step, 0, 2 * units)
    for i in range(0, units, LANES):
        n = units - i
        store(step.kept, i, load(step.gates, i, n) * load(step.h, i, n), n)
    inside, U = row_major(step.gates, 2 * units, 1, units, 0), candidate_weights(step, units)
    multiply(inside, row_major(step.kept, 0, 1, units, 0), U, adding(step.u, True), 0, 1)
    blend(step, units)


@inline
def early_gru_backward(step: CellStep, units: int) -> None:
    for i in range(0, units, LANES):
        through_blend(step, i, units)
    # This GRU has no use for c, so the gradient of `reset * h` can wait there.
    dinside, U = row_major(step.dgates, 2 * units, 1, units, 0), candidate_weights(step, units)
    multiply(row_major(step.c, 0, 1, units, 0), dinside, transposed(U), adding(step.u, False), 0, 1)
    for i in range(0, units, LANES):
        n = units - i
        reset, dkept = load(step.gates, i, n), load(step.c, i, n)
        give_gradient(step, i, splat(dkept * load(step.before, i, n) * reset * (1 - reset)), n)
        store(step.h, i, load(step.h, i, n) + dkept * reset, n)
    clear(step.product, 2 * units, 3 * units)


@inline
def candidate_weights(step: CellStep, units: int) -> Matrix:
    return row_major(step.u, 2 * units, units, units, 3 * units)


# Cells with any activations, and an LSTM's peepholes.
#
# They call the passes of `kernels/activations.py` on one row at a time. A slope may need what went
# into an activation as well as what came out, so these keep more than the cells above.

Pass: TypeAlias = Callable[[CellStep, int], None]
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
def keep_sums(step: CellStep, count: int) -> None:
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
    def forward(step: CellStep, units: int) -> None:
        """h = f(x W + b + h U)"""
        keep_sums(step, units)
        activate(step.gates, step.kept, units)
        copy(step.h, 0, step.gates, 0, units)

    @inline
    def backward(step: CellStep, units: int) -> None:
        copy(step.product, 0, step.h, 0, units)
        times_slope(step.product, step.kept, step.gates, units)
        copy(step.dgates, 0, step.product, 0, units)
        clear(step.h, 0, units)

    return forward, backward


def lstm(activation: str, gate_activation: str, peepholes: bool) -> tuple[Pass, Pass]:
    activate, times_slope = row_passes(activation)
    open_gates, times_gate_slope = row_passes(gate_activation)

    @inline
    def forward(step: CellStep, units: int) -> None:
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
    def backward(step: CellStep, units: int) -> None:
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
