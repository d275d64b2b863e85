"""Pooling layers."""

import numpy as np

from jitnet import arguments
from jitnet.arguments import Pair, Shape
from jitnet.configured import Fixed
from jitnet.engine.plan import Plan, Signal
from jitnet.kernels import pool
from jitnet.kernels.buffers import NOTHING
from jitnet.kernels.window import Window
from jitnet.layers.base import Layer, Layout
from jitnet.layers.sliding import Padding, checked_padding, output_shape, require_image, slide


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


class MaxPool(Pool):
    """The largest value of each window. The stride defaults to the size; padding is ignored."""

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        y = plan.output(x, self.output_shape)
        winners = NOTHING if x.dw is None else plan.buffer(y.size)
        plan.forward(pool.max_pool_forward.bind(y.w, winners, x.w, self._window, plan.samples))
        if x.dw is not None:
            plan.backward(
                pool.max_pool_backward.bind(x.dw, y.dw, winners, self._window, plan.samples)
            )
        return y


def average(plan: Plan, x: Signal, window: Window, shape: Shape) -> Signal:
    y = plan.output(x, shape)
    plan.forward(pool.avg_pool_forward.bind(y.w, x.w, window, plan.samples))
    if x.dw is not None:
        plan.backward(pool.avg_pool_backward.bind(x.dw, y.dw, window, plan.samples))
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
