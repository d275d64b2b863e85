"""Layers that slide along a sequence, pool it, or make, add, drop or reorder its steps."""

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.routes.sequence import wire_conv1d
from jitnet.graph import VARYING, Spec
from jitnet.kernels.sequence import pool as kernels
from jitnet.kernels.sequence.pool import FIRST, LAST, MAX, MEAN, SUM, Pooling
from jitnet.kernels.sequence.steps import Slide, output_steps, reverse_steps, shift_steps
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted
from jitnet.runtime import NOTHING
from jitnet.support import Fixed, Pair, arguments


def require_sequence(x: Spec) -> None:
    if x.steps:
        return
    if len(x.shape) == 3:
        steps, features = x.shape[0], x.size // x.shape[0]
        raise ValueError(
            f"its input is an image of shape {x.shape}, and not a sequence. For {steps} steps of "
            f"{features} features, start the net with jn.Input({features}, steps={steps}), "
            f"or add AsSequence({features})."
        )
    raise ValueError(
        f"its input is one row of {x.size} values, and not a sequence. Start the net with "
        "jn.Input(..., sequence=True), and give a recurrent layer before this one sequences=True."
    )


def checked_pad(pad: Pair | str, name: str, *words: str) -> tuple[int, int] | str:
    if isinstance(pad, str):
        return arguments.choice(pad, name, words)
    return arguments.pair(pad, name, least=0)


def slide_of(size: int, stride: int, dilation: int, pad: tuple[int, int] | str) -> Slide:
    spare = (size - 1) * dilation
    same = (spare // 2, spare - spare // 2) if stride == 1 else (-1, -1)
    named = {"same": same, "causal": (spare, 0), "valid": (0, 0)}
    return Slide(size, stride, dilation, *(named[pad] if isinstance(pad, str) else pad))


def slid(x: Spec, slide: Slide, depth: int) -> Spec:
    """Return the spec of a value that has a step for each of a window's places along x."""
    require_sequence(x)
    if slide.stride == 1 and output_steps(slide, 1) == 1:
        return x.shaped(depth)
    steps = VARYING if x.steps == VARYING else output_steps(slide, x.steps)
    if x.steps != VARYING and steps < 1:
        raise ValueError(f"its window does not fit in {x.steps} steps; add pad or remove a pool.")
    return x.shaped(depth)._replace(steps=steps, timeline=(*x.timeline, tuple(slide)))


class Conv1D(Weighted):
    """Convolution along a sequence, from (steps, features) to (new steps, `filters`).

    `pad` is the steps of zeros at each end, (before, after), "valid" or "same". With "causal" they
    all come before, so that no output depends on a later step. `size`, `stride`, `dilation` and
    `groups` mean what they do in `Conv`, on one axis. `activation`, `init` and `bias` are as in
    `Dense`.

    `params["W"]` is (size, features / groups, filters).

    >>> jn.Conv1D(16, 3, dilation=2, pad="causal").build(jn.Input(3, steps=96)).output_shape
    (96, 16)
    """

    def __init__(
        self,
        filters: int,
        size: int,
        *,
        stride: int = 1,
        pad: Pair | str = 0,
        dilation: int = 1,
        groups: int = 1,
        activation: str | None = None,
        init: Init = None,
        bias: bool = True,
    ) -> None:
        self.filters = arguments.whole(filters, "Conv1D: filters")
        self.size = arguments.whole(size, "Conv1D: size")
        self.stride = arguments.whole(stride, "Conv1D: stride")
        self.pad = checked_pad(pad, "Conv1D: pad", "same", "causal", "valid")
        self.dilation = arguments.whole(dilation, "Conv1D: dilation")
        self.groups = arguments.whole(groups, "Conv1D: groups")
        super().__init__(activation, init, bias)

    @property
    def _slide(self) -> Slide:
        return slide_of(self.size, self.stride, self.dilation, self.pad)

    @property
    def _traits(self) -> Traits:  # type: ignore[override]
        return Traits(backward_reads="x", takes_epilogue=True, looks_ahead=self._slide.after != 0)

    def _layout(self, x: Spec) -> Layout:
        output = slid(x, self._slide, self.filters)
        shape = self._grouped(x, (self.size,), self.filters, self.groups)
        return self._weighted_layout(output, shape, self.groups)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        w, b = plan.weights.flat("W", "b")
        wire_conv1d(plan, x, y, w, b, self._slide, self.groups)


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


class AsSequence(Fixed, Layer):
    """The same values in the same order, as a sequence of (steps, `features`). It undoes `Flatten`.

    >>> jn.AsSequence(16).build((7, 7, 16)).output_shape  # a step for each pixel
    (49, 16)
    """

    _traits = Traits(is_view=True)

    def __init__(self, features: int) -> None:
        self.features = arguments.whole(features, "AsSequence: features")

    def _layout(self, x: Spec) -> Layout:
        if x.steps:
            raise ValueError("its input is a sequence already; put a Flatten first.")
        steps, left_over = divmod(x.size, self.features)
        if left_over:
            raise ValueError(
                f"its input, {x.shape}, has {x.size} values, which make no whole number of steps "
                f"of {self.features}."
            )
        return Layout(Spec((self.features,), steps=steps, timeline=(steps,)))

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        return Cost(y.size)  # of one step, though its input is all of them


class Ends(Fixed, Layer):
    _crops = False

    def __init__(self, steps: Pair) -> None:
        self.steps = arguments.pair(steps, f"{type(self).__name__}: steps", least=0)

    @property
    def _slide(self) -> Slide:
        """A window that has as many places as the output has steps."""
        size, pad = (1 + sum(self.steps), (0, 0)) if self._crops else (1, self.steps)
        return Slide(size, 1, 1, *pad)

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", is_view=self.steps == (0, 0))

    def _layout(self, x: Spec) -> Layout:
        if self._crops and 0 < x.steps <= sum(self.steps):
            raise ValueError(f"cropping {self.steps} leaves nothing of its {x.steps} steps.")
        return Layout(slid(x, self._slide, x.depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        old, new = plan.starts_of(x.spec), plan.starts_of(y.spec)
        delay = -self.steps[0] if self._crops else self.steps[0]
        sizes = x.depth, plan.batch.samples
        plan.forward(shift_steps.bind(y.w, x.w, new, old, delay, *sizes))
        if x.dw is not None:
            plan.backward(shift_steps.bind(x.dw, y.gradient, old, new, -delay, *sizes))


class Pad1D(Ends):
    """Adds steps of zeros at each end of a sequence, (steps, features), next to its real steps.

    `steps` says how many: a number, or (before, after).

    >>> jn.Pad1D((4, 0)).build(jn.Input(3, steps=96)).output_shape
    (100, 3)
    """


class Crop1D(Ends):
    """Cuts real steps off each end of a sequence, (steps, features).

    `steps` says how many: a number, or (before, after).

    >>> jn.Crop1D(8).build(jn.Input(3, steps=96)).output_shape
    (80, 3)
    """

    _crops = True


class Reverse(Fixed, Layer):
    """Each sequence's real steps, from the last to the first. The shape is kept.

    >>> net = jn.Net(jn.Input(1, steps=3), [jn.Reverse()])
    >>> net.predict(np.array([[[1], [2], [3]]])).tolist()
    [[[3.0], [2.0], [1.0]]]
    """

    _traits = Traits(backward_reads="", looks_ahead=True)

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        return Layout(x)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = plan.starts_of(x.spec), x.depth, plan.batch.samples
        plan.forward(reverse_steps.bind(y.w, x.w, *shared))
        if x.dw is not None:
            plan.backward(reverse_steps.bind(x.dw, y.gradient, *shared))
