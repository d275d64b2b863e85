"""The geometry of images and of sliding windows, and the layers that only change a shape."""

import math
from typing import Any, TypeAlias

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import VARYING, Spec
from jitnet.kernels.resize import (
    Frame,
    Zoom,
    bilinear_backward,
    bilinear_forward,
    reframe,
    upsample_backward,
    upsample_forward,
)
from jitnet.kernels.window import Window
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.support import Fixed, Margins, Pair, Shape, arguments

Padding: TypeAlias = Pair | Margins | str


def checked_padding(pad: Any, name: str) -> Margins | str:
    if not isinstance(pad, str):
        return arguments.margins(pad, name)
    return pad if arguments.choice(pad, name, ["same", "valid"]) == "same" else ((0, 0), (0, 0))


def require_image(shape: Shape) -> tuple[int, int, int]:
    if len(shape) != 3:
        raise ValueError(
            f"its input must be an image, (height, width, channels), got {shape}; add a Reshape. "
            "For a sequence there are Conv1D, MaxPool1D and SequencePool."
        )
    return shape[0], shape[1], shape[2]


def _same_margins(side: int, reach: int, stride: int) -> tuple[int, int]:
    """Pad for ceil(side / stride) outputs. The odd cell goes last."""
    total = max((side - 1) // stride * stride + reach - side, 0)
    return total // 2, total - total // 2


def slide(
    shape: Shape,
    size: tuple[int, int],
    stride: tuple[int, int],
    pad: Margins | str,
    filters: int | None = None,
    dilation: tuple[int, int] = (1, 1),
    groups: int = 1,
) -> tuple[Window, Margins]:
    """Return the window over an input of this shape, and the cells of padding on each side."""
    height, width, depth = require_image(shape)
    tall, wide = ((side - 1) * gap + 1 for side, gap in zip(size, dilation, strict=True))
    if isinstance(pad, str):
        pad = _same_margins(height, tall, stride[0]), _same_margins(width, wide, stride[1])
    (top, bottom), (left, right) = pad
    if tall > top + height + bottom or wide > left + width + right:
        raise ValueError(
            f"a {tall}x{wide} {'filter' if filters else 'window'} does not fit its "
            f"{height}x{width} input; add pad or remove a pool."
        )
    out_height = (top + height + bottom - tall) // stride[0] + 1
    out_width = (left + width + right - wide) // stride[1] + 1
    output = out_height, out_width, filters or depth
    return Window(height, width, depth, *output, *size, *stride, top, left, *dilation, groups), pad


def spread(
    shape: Shape,
    size: tuple[int, int],
    stride: tuple[int, int],
    pad: Margins | str,
    extra: tuple[int, int],
    filters: int,
) -> tuple[Window, Margins]:
    """Return the window that slides from a transposed convolution's canvas back to this shape.

    Also return the cells to cut off each side of the canvas, which has `extra` ones at its ends.
    """
    height, width, depth = require_image(shape)
    if isinstance(pad, str):  # leave side * stride cells
        (size_y, size_x), (down, across) = size, stride
        extra = max(down - size_y, 0), max(across - size_x, 0)
        pad = _same_margins(down, size_y, down), _same_margins(across, size_x, across)
    tall = (height - 1) * stride[0] + size[0] + extra[0]
    wide = (width - 1) * stride[1] + size[1] + extra[1]
    if sum(pad[0]) >= tall or sum(pad[1]) >= wide:
        raise ValueError(f"its pad, {pad}, leaves nothing of its {tall}x{wide} output; use less.")
    return Window(tall, wide, filters, height, width, depth, *size, *stride, 0, 0, 1, 1, 1), pad


def canvas_shape(window: Window) -> Shape:
    return window.height, window.width, window.depth


def output_shape(window: Window) -> Shape:
    return window.out_height, window.out_width, window.out_depth


NO_MARGINS = (0, 0), (0, 0)


def padded_shape(shape: Shape, margins: Margins) -> tuple[int, int, int]:
    height, width, depth = require_image(shape)
    return height + sum(margins[0]), width + sum(margins[1]), depth


def negated(margins: Margins) -> Margins:
    (top, bottom), (left, right) = margins
    return (-top, -bottom), (-left, -right)


def reframed(plan: NodePlan, y: Signal, x: Signal, margins: Margins) -> None:
    """Add the calls that give x a border of zeros. Negative margins crop."""
    frame = Frame(*require_image(x.shape), y.shape[0], y.shape[1], margins[0][0], margins[1][0])
    plan.forward(reframe.bind(y.w, x.w, frame, plan.cuts.image_rows(y.shape, y.size)))
    if x.dw is not None:
        plan.backward(reframe.bind(x.dw, y.gradient, frame.inverse(), plan.samples))


def padded(plan: NodePlan, x: Signal, margins: Margins) -> Signal:
    if margins == NO_MARGINS:
        return x
    y = plan.signal(x.spec.shaped(*padded_shape(x.shape, margins)), x.dw is not None)
    reframed(plan, y, x, margins)
    return y


class Border(Fixed, Layer):
    _crops = False

    def __init__(self, cells: Pair | Margins) -> None:
        self.cells = arguments.margins(cells, f"{type(self).__name__}: cells")

    @property
    def _margins(self) -> Margins:
        return negated(self.cells) if self._crops else self.cells

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", is_view=self.cells == NO_MARGINS)

    def _layout(self, x: Spec) -> Layout:
        if min(shape := padded_shape(x.shape, self._margins)) < 1:
            raise ValueError(f"cropping {self.cells} leaves nothing of its input, {x.shape}.")
        return Layout(x.shaped(*shape))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        reframed(plan, y, x, self._margins)


class Pad(Border):
    """Puts a border of zeros around an image, (height, width, channels).

    `cells` is its width: a number, (vertical, horizontal) or ((top, bottom), (left, right)).

    >>> jn.Pad(2).build((28, 28, 1)).output_shape
    (32, 32, 1)
    """


class Crop(Border):
    """Cuts a border off an image, (height, width, channels).

    `cells` is its width: a number, (vertical, horizontal) or ((top, bottom), (left, right)).

    >>> jn.Crop(((4, 0), (1, 1))).build((32, 32, 3)).output_shape
    (28, 30, 3)
    """

    _crops = True


class Upsample(Fixed, Layer):
    """Makes an image, (height, width, channels), `factor` times as high and as wide.

    The factor is a whole number or (vertical, horizontal). The `mode` "nearest" repeats pixels, and
    "bilinear" blends neighbours. With `align_corners`, a bilinear output's corner pixels are the
    input's.

    >>> jn.Upsample(2, mode="bilinear").build((7, 7, 8)).output_shape
    (14, 14, 8)
    """

    _traits = Traits(backward_reads="")

    def __init__(self, factor: Pair, *, mode: str = "nearest", align_corners: bool = False) -> None:
        self.factor = arguments.pair(factor, "Upsample: factor")
        self.mode = arguments.choice(mode, "Upsample: mode", ["nearest", "bilinear"])
        self.align_corners = arguments.flag(align_corners, "Upsample: align_corners")
        if self.align_corners and self.mode == "nearest":
            raise ValueError('Upsample: align_corners needs mode="bilinear".')

    def _layout(self, x: Spec) -> Layout:
        height, width, depth = require_image(x.shape)
        return Layout(x.shaped(height * self.factor[0], width * self.factor[1], depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        zoom = Zoom(*require_image(x.shape), *self.factor)
        if self.mode == "nearest":
            plan.forward(upsample_forward.bind(y.w, x.w, zoom, plan.samples))
            if x.dw is not None:
                plan.backward(upsample_backward.bind(x.dw, y.gradient, zoom, plan.samples))
            return
        shared = zoom, self.align_corners, plan.samples
        plan.forward(bilinear_forward.bind(y.w, x.w, *shared))
        if x.dw is not None:
            lines = plan.per_chunk(y.shape[1] * y.depth, plan.samples, np.float64)
            plan.backward(bilinear_backward.bind(x.dw, lines, y.gradient, *shared))


class Reshape(Fixed, Layer):
    """The same values in the same order, in another `shape`: a size or (height, width, channels).

    >>> jn.Net(10, [jn.Dense(7 * 7 * 8), jn.Reshape((7, 7, 8))]).output_shape
    (7, 7, 8)
    """

    _traits = Traits(is_view=True)

    def __init__(self, shape: int | Shape) -> None:
        self.shape = arguments.shape(shape, "Reshape: shape")

    def _layout(self, x: Spec) -> Layout:
        if x.size != math.prod(self.shape):
            raise ValueError(f"its input, {x.shape}, does not have as many values as {self.shape}.")
        return Layout(x.shaped(*self.shape))


class Flatten(Fixed, Layer):
    """The same values in the same order, as one row. A sequence must have a fixed length.

    `Dense` flattens an image by itself, but without this it acts on each step of a sequence.

    >>> jn.Flatten().build(jn.Input(3, steps=96)).output_shape
    (288,)
    """

    _traits = Traits(is_view=True)

    def _layout(self, x: Spec) -> Layout:
        if x.steps == VARYING:
            raise ValueError(
                "its input's length varies. Use jn.Input(..., steps=) without pad, or SequencePool."
            )
        return Layout(Spec((x.size * max(x.steps, 1),)))
