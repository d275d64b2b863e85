"""Layers without parameters that act on each value or each pixel."""

import numpy as np

from jitnet.engine.plan import Plan, Signal
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.kernels.dropout import dropout
from jitnet.kernels.fast import few_classes
from jitnet.kernels.maxout import maxout_backward, maxout_forward
from jitnet.kernels.softmax import softmax_backward, softmax_forward
from jitnet.layers.base import Layer, Layout
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.configured import Fixed

NAMES = [*ACTIVATIONS, "softmax"]


def checked_activation(name: str | None, owner: str) -> str | None:
    return None if name is None else arguments.choice(name, f"{owner}: activation", NAMES)


def activate(plan: Plan, x: Signal, name: str | None, alpha: float | None = None) -> Signal:
    """Add an activation to a plan, as one forward call at most and one group of backward calls."""
    if name is None:
        return x
    passes = ACTIVATIONS.get(name)
    in_place = passes is None or passes.in_place
    y, backward = plan.output_over(x, in_place=in_place), []
    if passes is None:
        few = plan.fast and few_classes.applies(plan.samples.size, x.pixels, x.depth)
        forward = few_classes.few_softmax_forward if few else softmax_forward
        sizes = x.pixels, x.depth, plan.samples
        plan.forward(forward.bind(y.w, x.w, *sizes))
        if x.dw is not None:
            backward = [softmax_backward.bind(x.dw, y.gradient, y.w, *sizes)]
    else:
        shared = (passes.alpha or 0.0) if alpha is None else alpha, x.size, plan.samples
        if not (name == "relu" and y.w is x.w and plan.fold_relu(x)):
            plan.forward(passes.forward.bind(y.w, x.w, *shared))
        if x.dw is not None:
            backward = [passes.backward.bind(x.dw, y.gradient, x.w, y.w, *shared)]
    plan.backward(*backward)
    y.spare = x.dw is None or not in_place
    y.activated_from = name, x
    return y


class Activation(Fixed, Layer):
    """A function of each value, or softmax over the channels. `alpha` is for leaky_relu and elu."""

    def __init__(self, name: str, *, alpha: float | None = None) -> None:
        self.name = arguments.choice(name, "Activation: name", NAMES)
        if alpha is not None and (name == "softmax" or ACTIVATIONS[name].alpha is None):
            raise ValueError(f"Activation: {name} takes no alpha.")
        self.alpha = None if alpha is None else arguments.real(alpha, "Activation: alpha")

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return activate(plan, x, self.name, self.alpha)


class Maxout(Fixed, Layer):
    """The largest of each `group` of neighbouring channels. Leftover channels are dropped."""

    def __init__(self, group: int) -> None:
        self.group = arguments.whole(group, "Maxout: group", most=2**24)

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        if shape[-1] < self.group:
            raise ValueError(f"a group of {self.group} does not fit in {shape[-1]} channels.")
        return Layout((*shape[:-1], shape[-1] // self.group))

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        y = plan.output(x, self.output_shape)
        winners, sizes = plan.buffer(y.size), (x.pixels, x.depth, self.group, plan.samples)
        plan.forward(maxout_forward.bind(y.w, winners, x.w, *sizes))
        if x.dw is not None:
            plan.backward(maxout_backward.bind(x.gradient, y.gradient, winners, *sizes))
        return y


class Dropout(Fixed, Layer):
    """In training, zero values with probability `rate` and scale the rest by 1 / (1 - rate)."""

    def __init__(self, rate: float) -> None:
        self.rate = arguments.real(rate, "Dropout: rate", least=0, below=1)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        if not plan.train or self.rate == 0:
            return x.viewed_as(x.shape)
        y = plan.output_over(x, in_place=True)
        mask = self.rate, plan.clock, plan.new_stream(), x.size, plan.samples
        plan.forward(dropout.bind(y.w, x.w, *mask))
        if x.dw is not None:
            plan.backward(dropout.bind(x.gradient, y.gradient, *mask))
        return y
