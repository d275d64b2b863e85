"""One step of one sample through a recurrent cell, with PyTorch's formulas and order of gates.

The matrix products are done by then: what is left is element by element, on a `Step`. Each sigmoid
or tanh has a short loop of its own, since the CPU can then work on several vectors at once.
"""

from typing import NamedTuple

from jitnet.kernels.math import Matrix, adding, clear, multiply, row_major, transposed
from jitnet.kernels.math.functions import exp_parts, tanh
from jitnet.runtime import Floats, inline
from jitnet.runtime.simd import LANES, Vector, at_least, load, splat, store, where


class Step(NamedTuple):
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
def summed(step: Step, at: int, count: int) -> Vector:
    return load(step.gates, at, count) + load(step.product, at, count)


@inline
def open_gates(step: Step, start: int, stop: int) -> None:
    """gates = sigmoid(x W + b + h U)"""
    for at in range(start, stop, LANES):
        scale, rest = exp_parts(-summed(step, at, stop - at))
        store(step.gates, at, 1 / (1 + scale + scale * rest), stop - at)


@inline
def squash(target: Floats, source: Floats, start: int, stop: int) -> None:
    for at in range(start, stop, LANES):
        store(target, at, tanh(load(source, at, stop - at)), stop - at)


@inline
def give_gradient(step: Step, at: int, dz: Vector, count: int) -> None:
    """Both terms of a gate's sum get its gradient."""
    store(step.dgates, at, dz, count)
    store(step.product, at, dz, count)


@inline
def tanh_forward(step: Step, units: int) -> None:
    """h = tanh(x W + b + h U)"""
    for i in range(0, units, LANES):
        n = units - i
        h = tanh(summed(step, i, n))
        store(step.gates, i, h, n)
        store(step.h, i, h, n)


@inline
def tanh_backward(step: Step, units: int) -> None:
    for i in range(0, units, LANES):
        n, h = units - i, load(step.gates, i, units - i)
        dz = splat(load(step.h, i, n) * (1 - h * h))
        give_gradient(step, i, dz, n)
        store(step.h, i, 0, n)


@inline
def relu_forward(step: Step, units: int) -> None:
    """h = max(0, x W + b + h U)"""
    for i in range(0, units, LANES):
        n = units - i
        h = at_least(summed(step, i, n), 0)
        store(step.gates, i, h, n)
        store(step.h, i, h, n)


@inline
def relu_backward(step: Step, units: int) -> None:
    for i in range(0, units, LANES):
        n = units - i
        dz = where(load(step.gates, i, n) <= 0, 0, load(step.h, i, n))
        give_gradient(step, i, dz, n)
        store(step.h, i, 0, n)


@inline
def new_memory(step: Step, i: int, units: int) -> Vector:
    n = units - i
    write, forget = load(step.gates, i, n), load(step.gates, units + i, n)
    return forget * load(step.kept, i, n) + splat(write * load(step.gates, 2 * units + i, n))


@inline
def lstm_forward(step: Step, units: int) -> None:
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
def lstm_backward(step: Step, units: int) -> None:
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
def blend(step: Step, units: int) -> None:
    """Either GRU's last line, once the candidate lacks only its tanh."""
    squash(step.gates, step.gates, 2 * units, 3 * units)
    for i in range(0, units, LANES):
        n = units - i
        keep, candidate = load(step.gates, units + i, n), load(step.gates, 2 * units + i, n)
        store(step.h, i, keep * load(step.h, i, n) + (1 - keep) * candidate, n)


@inline
def gru_forward(step: Step, units: int) -> None:
    """h = keep * h + (1 - keep) * tanh(x W + b + reset * (h U + c)). That last sum is kept."""
    open_gates(step, 0, 2 * units)
    for i in range(0, units, LANES):
        n, g = units - i, 2 * units + i
        recalled = load(step.product, g, n)
        store(step.kept, i, recalled, n)
        store(step.gates, g, load(step.gates, g, n) + load(step.gates, i, n) * recalled, n)
    blend(step, units)


@inline
def through_blend(step: Step, i: int, units: int) -> Vector:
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
def gru_backward(step: Step, units: int) -> None:
    for i in range(0, units, LANES):
        n, dinside = units - i, through_blend(step, i, units)
        reset = load(step.gates, i, n)
        give_gradient(step, i, splat(dinside * load(step.kept, i, n) * reset * (1 - reset)), n)
        store(step.product, 2 * units + i, dinside * reset, n)


@inline
def early_gru_forward(step: Step, units: int) -> None:
    """The GRU as first published, with tanh(x W + b + (reset * h) U). `reset * h` is kept."""
    open_gates(step, 0, 2 * units)
    for i in range(0, units, LANES):
        n = units - i
        store(step.kept, i, load(step.gates, i, n) * load(step.h, i, n), n)
    inside, U = row_major(step.gates, 2 * units, 1, units, 0), candidate_weights(step, units)
    multiply(inside, row_major(step.kept, 0, 1, units, 0), U, adding(step.u, True), 0, 1)
    blend(step, units)


@inline
def early_gru_backward(step: Step, units: int) -> None:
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
def candidate_weights(step: Step, units: int) -> Matrix:
    return row_major(step.u, 2 * units, units, units, 3 * units)
