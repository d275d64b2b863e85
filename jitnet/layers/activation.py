"""Layers that act on each value or each pixel."""

import math

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels import activations, softmax
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.epilogue import Epilogue, clip_backward, clip_forward
from jitnet.kernels.fast import few_classes
from jitnet.kernels.noise import dropout
from jitnet.kernels.sequence.steps import dropout_steps
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.norm import gradient_buffers
from jitnet.layers.tracing import Tracer
from jitnet.runtime import Kernel
from jitnet.support import Fixed, arguments

OVER_CHANNELS = {
    "softmax": (softmax.softmax_forward, softmax.softmax_backward),
    "log_softmax": (softmax.log_softmax_forward, softmax.log_softmax_backward),
}
NAMES = [*ACTIVATIONS, *OVER_CHANNELS]


def checked_activation(name: str | None, owner: str) -> str | None:
    return None if name is None else arguments.choice(name, f"{owner}: activation", NAMES)


class Activation(Fixed, Layer):
    """A function of each value, or a softmax over the channels. The shape is kept.

    `name` is one of these, which a layer's `activation=` takes too: abs, cube, elu, erf, exp, gelu,
    gelu_tanh, hardsigmoid, hardswish, hardtanh, identity, leaky_relu, log, log_softmax, mish, relu,
    relu6, selu, sigmoid, silu, softmax, softplus, softsign, sqrt and tanh. `alpha` scales the
    negative side of leaky_relu (by default 0.01) or of elu (by default 1).

    >>> print(jn.Net(2, [jn.Activation("leaky_relu", alpha=0.25)]).predict([-2, 3]))
    [-0.5  3. ]
    """

    def __init__(self, name: str, *, alpha: float | None = None) -> None:
        self.name = arguments.choice(name, "Activation: name", NAMES)
        if alpha is not None and (name in OVER_CHANNELS or ACTIVATIONS[name].alpha is None):
            raise ValueError(f"Activation: {name} takes no alpha.")
        self.alpha = None if alpha is None else arguments.real(alpha, "Activation: alpha")

    @property
    def _traits(self) -> Traits:
        if self.name == "log_softmax":  # it reads x again after it has written to y
            return Traits("y")
        from_output = self.name == "softmax" or ACTIVATIONS[self.name].in_place
        return Traits("y" if from_output else "x", elementwise=True, by_pixel=True)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if self.name in OVER_CHANNELS:
            forward, backward = OVER_CHANNELS[self.name]
            few = plan.fast and few_classes.applies(plan.samples.size, x.pixels, x.depth)
            if few and self.name == "softmax":
                forward = few_classes.few_softmax_forward
            sizes = x.pixels, x.depth, plan.samples
            plan.forward(forward.bind(y.w, x.w, *sizes))
            if x.dw is not None:
                plan.backward(backward.bind(x.dw, y.gradient, y.w, *sizes))
            return
        passes = ACTIVATIONS[self.name]
        shared = (passes.alpha or 0.0) if self.alpha is None else self.alpha, x.size
        plan.forward(passes.forward.bind(y.w, x.w, *shared, plan.cuts.image_rows(y.shape, y.size)))
        if x.dw is not None:
            kept = y.w if passes.in_place else x.w  # the slope reads one, so the other is free
            plan.backward(passes.backward.bind(x.dw, y.gradient, kept, kept, *shared, plan.samples))


def activated(tracer: Tracer, x: int, name: str | None) -> int:
    """Add a layer's `activation=` to a graph."""
    return x if name is None else tracer.node(Activation(name), x, is_tail=True)


class Clip(Fixed, Layer):
    """Holds each value between two limits. The shape is kept.

    `low` and `high` are the limits, and None is no limit.

    >>> print(jn.Net(3, [jn.Clip(0, 1)]).predict([-2, 0.5, 3]))
    [0.  0.5 1. ]
    """

    _traits = Traits(backward_reads="x", elementwise=True, by_pixel=True)

    def __init__(self, low: float | None, high: float | None) -> None:
        self.low = None if low is None else arguments.real(low, "Clip: low")
        self.high = None if high is None else arguments.real(high, "Clip: high")
        if limits_of(self).low > limits_of(self).high:
            raise ValueError(f"Clip: low must be at most high, got {low} and {high}.")

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = x.w, limits_of(self), x.size, plan.samples
        plan.forward(clip_forward.bind(y.w, *shared))
        if x.dw is not None:
            plan.backward(clip_backward.bind(x.dw, y.gradient, *shared))


def limits_of(clip: Clip) -> Epilogue:
    low, high = clip.low, clip.high
    return Epilogue(-math.inf if low is None else low, math.inf if high is None else high)


class PReLU(Fixed, Layer):
    """A leaky ReLU that learns a slope for each channel. The shape is kept.

    >>> print(jn.PReLU().build((8, 8, 3)).params["slope"])
    [0.25 0.25 0.25]
    """

    _traits = Traits(backward_reads="x", elementwise=True, by_pixel=True)

    def _layout(self, x: Spec) -> Layout:
        return Layout(x, {"slope": Declared((x.depth,), 0.25)})

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = x.w, plan.weights.params, x.pixels, plan.samples
        plan.forward(activations.prelu_forward.bind(y.w, *shared))
        if y.dw is not None:
            dx, partials, sums = gradient_buffers(plan, x)
            plan.backward(activations.prelu_backward.bind(dx, partials, sums, y.gradient, *shared))


class Maxout(Fixed, Layer):
    """The largest of each `group` of neighbouring channels.

    A sample of (..., channels) becomes (..., channels // group). Leftover channels are dropped.

    >>> jn.Net(10, [jn.Dense(12), jn.Maxout(3)]).output_shape
    (4,)
    """

    _traits = Traits(backward_reads="")

    def __init__(self, group: int) -> None:
        self.group = arguments.whole(group, "Maxout: group", most=2**24)

    def _layout(self, x: Spec) -> Layout:
        if x.depth < self.group:
            raise ValueError(f"a group of {self.group} does not fit in {x.depth} channels.")
        return Layout(x.shaped(*x.shape[:-1], x.depth // self.group))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        winners, sizes = plan.per_row(y.size), (x.pixels, x.depth, self.group, plan.samples)
        plan.forward(activations.maxout_forward.bind(y.w, winners, x.w, *sizes))
        if x.dw is not None:
            plan.backward(activations.maxout_backward.bind(x.gradient, y.gradient, winners, *sizes))


class Dropout(Fixed, Layer):
    """Zeroes values at random in training, and otherwise does nothing. The shape is kept.

    `rate` is the chance that a value is zeroed. The rest are scaled by 1 / (1 - rate).

    >>> jn.Net(20, [jn.Dense(64, activation="relu"), jn.Dropout(0.5), jn.Dense(2)]).output_shape
    (2,)
    """

    def __init__(self, rate: float) -> None:
        self.rate = arguments.real(rate, "Dropout: rate", least=0, below=1)

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", elementwise=True, is_view=self.rate == 0, only_trains=True)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        kernel: Kernel[...] = dropout_steps if x.spec.steps else dropout
        starts = [plan.starts_of(x.spec)] if x.spec.steps else []
        mask = self.rate, plan.clock, plan.new_stream(), *starts, x.size, plan.samples
        plan.forward(kernel.bind(y.w, x.w, *mask))
        if x.dw is not None:
            plan.backward(kernel.bind(x.gradient, y.gradient, *mask))
