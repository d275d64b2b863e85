"""Pooling along a sequence."""

import numpy as np

from jitnet.engine import Plan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.sequence import pool as kernels
from jitnet.kernels.sequence.pool import FIRST, LAST, MAX, MEAN, Pooling
from jitnet.kernels.sequence.steps import Slide
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.sequence.specs import require_sequence, slid
from jitnet.runtime import NOTHING
from jitnet.support import Fixed, arguments

WAYS = {"mean": MEAN, "max": MAX, "first": FIRST, "last": LAST}


def _pool(plan: Plan, y: Signal, x: Signal, pooling: Pooling) -> None:
    winners = plan.buffer(y.size) if pooling.how == MAX and x.dw is not None else NOTHING
    shared = plan.starts_of(x.spec), plan.starts_of(y.spec), pooling, plan.batch.samples
    plan.forward(kernels.pool_steps_forward.bind(y.w, winners, x.w, *shared))
    if x.dw is not None:
        plan.backward(kernels.pool_steps_backward.bind(x.dw, y.gradient, winners, *shared))


class Pool1D(Fixed, Layer):
    _traits = Traits(backward_reads="")
    _how: int

    def __init__(self, size: int, *, stride: int | None = None) -> None:
        kind = type(self).__name__
        self.size = arguments.whole(size, f"{kind}: size")
        self.stride = None if stride is None else arguments.whole(stride, f"{kind}: stride")

    @property
    def _slide(self) -> Slide:
        return Slide(self.size, self.stride or self.size, 1, 0, 0)

    def _layout(self, x: Spec) -> Layout:
        return Layout(slid(x, self._slide, x.depth))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        _pool(plan, y, x, Pooling(self._how, x.depth, self.size, self.stride or self.size))


class MaxPool1D(Pool1D):
    """The largest value in each window of steps. The stride defaults to the size."""

    _how = MAX


class AvgPool1D(Pool1D):
    """The mean of each window of steps. The stride defaults to the size."""

    _how = MEAN


class SequencePool(Fixed, Layer):
    """One row for a sequence: the "mean" or "max" of its real steps, or its "first" or "last"."""

    _traits = Traits(backward_reads="")

    def __init__(self, how: str) -> None:
        self.how = arguments.choice(how, "SequencePool: how", WAYS)

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        return Layout(Spec(x.shape))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        _pool(plan, y, x, Pooling(WAYS[self.how], x.depth))
        if plan.session_steps:
            memory, starts = plan.remembered(x.depth, np.float64), plan.starts_of(x.spec)
            plan.forward(kernels.pool_so_far.bind(y.w, memory, starts, plan.fed, WAYS[self.how]))
