"""Pooling layers."""

import numpy as np

from jitnet.engine.plan import Plan, Signal
from jitnet.kernels import pool
from jitnet.kernels.math.matmul import NO_FLOOR
from jitnet.kernels.window import Window
from jitnet.layers.base import Layer, Layout
from jitnet.layers.sliding import Padding, checked_padding, output_shape, require_image, slide
from jitnet.runtime.arrays import NOTHING, Floats
from jitnet.support import arguments
from jitnet.support.arguments import Pair, Shape
from jitnet.support.configured import Fixed


class Pool(Fixed, Layer):
    def __init__(self, size: Pair, *, stride: Pair | None = None, pad: Padding = 0) -> None:
        kind = type(self).__name__
        self.size = arguments.pair(size, f"{kind}: size")
        self.stride = arguments.pair(size if stride is None else stride, f"{kind}: stride")
        self.pad = checked_padding(pad, f"{kind}: pad")

    def config(self) -> dict[str, object]:
        return super().config() | ({"stride": None} if self.stride == self.size else {})

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        self._window, self._margins = slide(shape, self.size, self.stride, self.pad)
        if any(max(cells) >= side for cells, side in zip(self._margins, self.size, strict=True)):
            raise ValueError(f"its pad, {self.pad}, must be smaller than its size, {self.size}.")
        return Layout(output_shape(self._window))


def max_pool(
    plan: Plan, x: Signal, window: Window, *, gradient: bool = False
) -> tuple[Signal, Floats]:
    """Return the output and the winning cells. `gradient`: give it one, even if x has none."""
    y = plan.signal(output_shape(window), gradient or x.dw is not None)
    winners = NOTHING if y.dw is None else plan.buffer(y.size)
    chunks = plan.cuts.image_rows(x.size)
    plan.forward(pool.max_pool_forward.bind(y.w, winners, x.w, NO_FLOOR, window, chunks))
    if x.dw is not None:
        plan.backward(pool.max_pool_backward.bind(x.dw, y.gradient, winners, window, plan.samples))
    return y, winners


class MaxPool(Pool):
    """The largest value of each window. The stride defaults to the size; padding is ignored."""

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return max_pool(plan, x, self._window)[0]

    def _covered_window(self) -> Window:
        """Return the window over only as much of the input as it reaches."""
        w = self._window
        height = (w.out_height - 1) * w.stride_y + w.size_y - w.pad_top
        width = (w.out_width - 1) * w.stride_x + w.size_x - w.pad_left
        return w._replace(height=min(height, w.height), width=min(width, w.width))


def average(plan: Plan, x: Signal, window: Window, shape: Shape) -> Signal:
    y = plan.output(x, shape)
    plan.forward(pool.avg_pool_forward.bind(y.w, x.w, window, plan.samples))
    if x.dw is not None:
        plan.backward(pool.avg_pool_backward.bind(x.dw, y.gradient, window, plan.samples))
    return y


class AvgPool(Pool):
    """The mean of each window. The stride defaults to the size; padding is not counted."""

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return average(plan, x, self._window, self.output_shape)


class GlobalAvgPool(Fixed, Layer):
    """The mean of each channel over the whole image."""

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        height, width, depth = require_image(shape)
        self._window, _ = slide(shape, (height, width), (1, 1), ((0, 0), (0, 0)))
        return Layout((depth,))

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        return average(plan, x, self._window, self.output_shape)
