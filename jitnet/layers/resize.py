"""Layers that change a signal's shape and leave its values as they are."""

import math

from jitnet.engine import Plan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.resize import Frame, Zoom, reframe, upsample_backward, upsample_forward
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.sliding import require_image
from jitnet.support import Fixed, Margins, Pair, Shape, arguments

NO_MARGINS = (0, 0), (0, 0)


def padded_shape(shape: Shape, margins: Margins) -> tuple[int, int, int]:
    height, width, depth = require_image(shape)
    return height + sum(margins[0]), width + sum(margins[1]), depth


def reframed(plan: Plan, y: Signal, x: Signal, margins: Margins) -> None:
    """Add the calls that give x a border of zeros. Negative margins crop."""
    frame = Frame(*require_image(x.shape), y.shape[0], y.shape[1], margins[0][0], margins[1][0])
    plan.forward(reframe.bind(y.w, x.w, frame, plan.cuts.image_rows(y.size)))
    if x.dw is not None:
        plan.backward(reframe.bind(x.dw, y.gradient, frame.inverse(), plan.samples))


def padded(plan: Plan, x: Signal, margins: Margins) -> Signal:
    if margins == NO_MARGINS:
        return x
    y = plan.signal(x.spec.shaped(*padded_shape(x.shape, margins)), x.dw is not None)
    reframed(plan, y, x, margins)
    return y


class Border(Fixed, Layer):
    _sign = 1

    def __init__(self, cells: Pair | Margins) -> None:
        self.cells = arguments.margins(cells, f"{type(self).__name__}: cells")

    @property
    def _margins(self) -> Margins:
        (top, bottom), (left, right) = self.cells
        return (self._sign * top, self._sign * bottom), (self._sign * left, self._sign * right)

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", is_view=self.cells == NO_MARGINS)

    def _layout(self, x: Spec) -> Layout:
        if min(shape := padded_shape(x.shape, self._margins)) < 1:
            raise ValueError(f"cropping {self.cells} leaves nothing of its input, {x.shape}.")
        return Layout(x.shaped(*shape))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        reframed(plan, y, x, self._margins)


class Pad(Border):
    """A border of zeros: a number, (vertical, horizontal) or ((top, bottom), (left, right))."""


class Crop(Border):
    """Cuts off a border: a number, (vertical, horizontal) or ((top, bottom), (left, right))."""

    _sign = -1


class Upsample(Fixed, Layer):
    """Repeats each pixel `factor` times down and across."""

    _traits = Traits(backward_reads="")

    def __init__(self, factor: Pair) -> None:
        self.factor = arguments.pair(factor, "Upsample: factor")

    def _layout(self, x: Spec) -> Layout:
        height, width, depth = require_image(x.shape)
        return Layout(x.shaped(height * self.factor[0], width * self.factor[1], depth))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        zoom = Zoom(*require_image(x.shape), *self.factor)
        plan.forward(upsample_forward.bind(y.w, x.w, zoom, plan.samples))
        if x.dw is not None:
            plan.backward(upsample_backward.bind(x.dw, y.gradient, zoom, plan.samples))


class Reshape(Fixed, Layer):
    """The same values in the same order, as a size or as (height, width, channels)."""

    _traits = Traits(is_view=True)

    def __init__(self, shape: int | Shape) -> None:
        self.shape = arguments.shape(shape, "Reshape: shape")

    def _layout(self, x: Spec) -> Layout:
        if x.size != math.prod(self.shape):
            raise ValueError(f"its input, {x.shape}, does not have as many values as {self.shape}.")
        return Layout(x.shaped(*self.shape))
