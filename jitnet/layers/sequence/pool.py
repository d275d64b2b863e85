"""Pooling along a sequence."""

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.sequence import pool as kernels
from jitnet.kernels.sequence.pool import FIRST, LAST, MAX, MEAN, SUM, Pooling
from jitnet.kernels.sequence.steps import Slide
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.sequence.specs import checked_pad, require_sequence, slid, slide_of
from jitnet.runtime import NOTHING
from jitnet.support import Fixed, Pair, arguments

WAYS = {"mean": MEAN, "sum": SUM, "max": MAX, "first": FIRST, "last": LAST}


def _pool(plan: NodePlan, y: Signal, x: Signal, pooling: Pooling) -> None:
    winners = plan.per_row(y.size) if pooling.how == MAX and x.dw is not None else NOTHING
    shared = plan.starts_of(x.spec), plan.starts_of(y.spec), pooling, plan.batch.samples
    plan.forward(kernels.pool_steps_forward.bind(y.w, winners, x.w, *shared))
    if x.dw is not None:
        plan.backward(kernels.pool_steps_backward.bind(x.dw, y.gradient, winners, *shared))


class Pool1D(Fixed, Layer):
    _how: int

    def __init__(self, size: int, *, stride: int | None = None, pad: Pair | str = 0) -> None:
        kind = type(self).__name__
        self.size = arguments.whole(size, f"{kind}: size")
        self.stride = None if stride is None else arguments.whole(stride, f"{kind}: stride")
        self.pad = checked_pad(pad, f"{kind}: pad", "same", "valid")
        if max(self._slide.before, self._slide.after) >= self.size:
            raise ValueError(f"{kind}: its pad, {pad}, must be smaller than its size, {size}.")

    @property
    def _slide(self) -> Slide:
        return slide_of(self.size, self.stride or self.size, 1, self.pad)

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", forgets_steps=self.size > 1)

    def _layout(self, x: Spec) -> Layout:
        return Layout(slid(x, self._slide, x.depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        size, stride, _, before, _ = self._slide
        _pool(plan, y, x, Pooling(self._how, x.depth, size, stride, before))


class MaxPool1D(Pool1D):
    """The largest value of each feature in each window of a sequence, (steps, features).

    A window has `size` steps and moves by `stride`, which defaults to the size. `pad` is the steps
    added at each end, (before, after), "valid" or "same". Padding never wins.

    >>> jn.MaxPool1D(2).build(jn.Input(8, steps=96)).output_shape
    (48, 8)
    """

    _how = MAX


class AvgPool1D(Pool1D):
    """The mean of each feature in each window of a sequence, (steps, features).

    `size`, `stride` and `pad` place the windows as in `MaxPool1D`. Padding is not counted.

    >>> jn.AvgPool1D(24, stride=1).build(jn.Input(3, steps=96)).output_shape
    (73, 3)
    """

    _how = MEAN


class SequencePool(Fixed, Layer):
    """One row for a whole sequence: (steps, features) to (features,).

    `how` takes the "mean", "sum", "max", "first" or "last" of the steps that are not padding.

    >>> text = jn.Input(ids=5000, sequence=True, pad=0)
    >>> jn.Net(text, [jn.Embedding(16), jn.SequencePool("mean")]).output_shape
    (16,)
    """

    _traits = Traits(backward_reads="")

    def __init__(self, how: str) -> None:
        self.how = arguments.choice(how, "SequencePool: how", WAYS)

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        return Layout(Spec(x.shape))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        _pool(plan, y, x, Pooling(WAYS[self.how], x.depth))
        if plan.session.room and self.how != "last":
            memory, starts = plan.session.keep(x.depth, np.float64), plan.starts_of(x.spec)
            plan.forward(
                kernels.pool_so_far.bind(y.w, memory, starts, plan.session.fed, WAYS[self.how])
            )
