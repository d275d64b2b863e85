"""Layers that change a signal's shape and leave its values as they are."""

import math

import numpy as np

from jitnet.engine.plan import Plan, Signal
from jitnet.kernels.resize import Frame, Zoom, reframe, upsample_backward, upsample_forward
from jitnet.layers.base import Layer, Layout
from jitnet.layers.sliding import require_image
from jitnet.support import arguments
from jitnet.support.arguments import Margins, Pair, Shape
from jitnet.support.configured import Fixed


def padded_shape(shape: Shape, margins: Margins) -> tuple[int, int, int]:
    height, width, depth = require_image(shape)
    return height + sum(margins[0]), width + sum(margins[1]), depth


def padded(plan: Plan, x: Signal, margins: Margins) -> Signal:
    """Add a border of zeros to a plan. Negative margins crop."""
    if margins == ((0, 0), (0, 0)):
        return x.viewed_as(x.shape)
    y = plan.output(x, padded_shape(x.shape, margins))
    frame = Frame(*require_image(x.shape), y.shape[0], y.shape[1], margins[0][0], margins[1][0])
    plan.forward(reframe.bind(y.w, x.w, frame, plan.cuts.image_rows(y.size)))
    if x.dw is not None:
        plan.backward(reframe.bind(x.dw, y.gradient, frame.inverse(), plan.samples))
    return y


class Pad(Fixed, Layer):
    """A border of zeros: a number, (vertical, horizontal) or ((top, bottom), (left, right))."""

    def __init__(self, cells: Pair | Margins) -> None:
        self.cells = arguments.margins(cells, "Pad: cells")

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        return Layout(padded_shape(shape, self.cells))

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return padded(plan, x, self.cells)


class Crop(Fixed, Layer):
    """Cuts off a border: a number, (vertical, horizontal) or ((top, bottom), (left, right))."""

    def __init__(self, cells: Pair | Margins) -> None:
        self.cells = (top, bottom), (left, right) = arguments.margins(cells, "Crop: cells")
        self._margins = (-top, -bottom), (-left, -right)

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        cropped = padded_shape(shape, self._margins)
        if min(cropped) < 1:
            raise ValueError(f"cropping {self.cells} leaves nothing of its input, {shape}.")
        return Layout(cropped)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return padded(plan, x, self._margins)


class Upsample(Fixed, Layer):
    """Repeats each pixel `factor` times down and across."""

    def __init__(self, factor: Pair) -> None:
        self.factor = arguments.pair(factor, "Upsample: factor")

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        height, width, depth = require_image(shape)
        return Layout((height * self.factor[0], width * self.factor[1], depth))

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        y, zoom = plan.output(x, self.output_shape), Zoom(*require_image(x.shape), *self.factor)
        plan.forward(upsample_forward.bind(y.w, x.w, zoom, plan.samples))
        if x.dw is not None:
            plan.backward(upsample_backward.bind(x.dw, y.gradient, zoom, plan.samples))
        return y


class Reshape(Fixed, Layer):
    """The same values in the same order, as a size or as (height, width, channels)."""

    def __init__(self, shape: int | Shape) -> None:
        self.shape = arguments.shape(shape, "Reshape: shape")

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"its input, {shape}, does not have as many values as {self.shape}.")
        return Layout(self.shape)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        y = x.viewed_as(self.shape)
        if x.activated_from and self._commutes_with(x.activated_from[0]):
            name, source = x.activated_from  # so that a loss can still merge with it
            y.activated_from = name, source.viewed_as(self.shape)
        return y

    def _commutes_with(self, activation: str) -> bool:
        return activation != "softmax" or self.shape[-1] == self.input_shape[-1]
