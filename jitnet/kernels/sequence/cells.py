"""One step of one sample through a recurrent cell, with PyTorch's formulas and order of gates.

The matrix products are done by then: what is left is element by element, on a `Step`.
"""

from typing import NamedTuple

from jitnet.kernels.math import Matrix, adding, clear, multiply, row_major, transposed
from jitnet.kernels.math.functions import sigmoid, tanh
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


@inline
def summed(step: Step, at: int, count: int) -> Vector:
    return load(step.gates, at, count) + load(step.product, at, count)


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
def lstm_forward(step: Step, units: int) -> None:
    """c = forget * c + write * candidate, and h = show * tanh(c). The old c is kept."""
    for i in range(0, units, LANES):
        n, f, g, o = units - i, units + i, 2 * units + i, 3 * units + i
        write, forget = sigmoid(summed(step, i, n)), sigmoid(summed(step, f, n))
        candidate, show = tanh(summed(step, g, n)), sigmoid(summed(step, o, n))
        old = load(step.c, i, n)
        c = forget * old + splat(write * candidate)
        store(step.gates, i, write, n)
        store(step.gates, f, forget, n)
        store(step.gates, g, candidate, n)
        store(step.gates, o, show, n)
        store(step.kept, i, old, n)
        store(step.c, i, c, n)
        store(step.h, i, show * tanh(c), n)


@inline
def lstm_backward(step: Step, units: int) -> None:
    """The gradient of c goes back times `forget` alone, which is why it need not vanish."""
    for i in range(0, units, LANES):
        n, f, g, o = units - i, units + i, 2 * units + i, 3 * units + i
        write, forget = load(step.gates, i, n), load(step.gates, f, n)
        candidate, show = load(step.gates, g, n), load(step.gates, o, n)
        old, dh = load(step.kept, i, n), load(step.h, i, n)
        squashed = tanh(forget * old + splat(write * candidate))
        dc = load(step.c, i, n) + dh * show * (1 - squashed * squashed)
        give_gradient(step, i, splat(dc * candidate * write * (1 - write)), n)
        give_gradient(step, f, splat(dc * old * forget * (1 - forget)), n)
        give_gradient(step, g, splat(dc * write * (1 - candidate * candidate)), n)
        give_gradient(step, o, splat(dh * squashed * show * (1 - show)), n)
        store(step.c, i, dc * forget, n)
        store(step.h, i, 0, n)


@inline
def gru_forward(step: Step, units: int) -> None:
    """h = keep * h + (1 - keep) * tanh(x W + b + reset * (h U + c)). That last sum is kept."""
    for i in range(0, units, LANES):
        n, k, g = units - i, units + i, 2 * units + i
        reset, keep = sigmoid(summed(step, i, n)), sigmoid(summed(step, k, n))
        recalled = load(step.product, g, n)
        candidate = tanh(load(step.gates, g, n) + reset * recalled)
        store(step.gates, i, reset, n)
        store(step.gates, k, keep, n)
        store(step.gates, g, candidate, n)
        store(step.kept, i, recalled, n)
        store(step.h, i, keep * load(step.h, i, n) + (1 - keep) * candidate, n)


@inline
def through_blend(step: Step, i: int, units: int) -> Vector:
    """Go back through either GRU's last line. Return the gradient inside the candidate's tanh."""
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
    for i in range(0, units, LANES):
        n = units - i
        reset = sigmoid(summed(step, i, n))
        store(step.gates, i, reset, n)
        store(step.kept, i, reset * load(step.h, i, n), n)
    inside, U = row_major(step.gates, 2 * units, 1, units, 0), candidate_weights(step, units)
    multiply(inside, row_major(step.kept, 0, 1, units, 0), U, adding(step.u, True), 0, 1)
    for i in range(0, units, LANES):
        n, k, g = units - i, units + i, 2 * units + i
        keep, candidate = sigmoid(summed(step, k, n)), tanh(load(step.gates, g, n))
        store(step.gates, k, keep, n)
        store(step.gates, g, candidate, n)
        store(step.h, i, keep * load(step.h, i, n) + (1 - keep) * candidate, n)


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
