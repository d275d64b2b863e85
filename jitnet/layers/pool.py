"""Pooling layers."""

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels import pool
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.window import Window
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.resize import Padding, checked_padding, output_shape, require_image, slide
from jitnet.runtime import NOTHING, Floats
from jitnet.support import Fixed, Margins, Pair, Shape, arguments


class Pool(Fixed, Layer):
    def __init__(self, size: Pair, *, stride: Pair | None = None, pad: Padding = 0) -> None:
        kind = type(self).__name__
        self.size = arguments.pair(size, f"{kind}: size")
        self.stride = arguments.pair(size if stride is None else stride, f"{kind}: stride")
        self.pad = checked_padding(pad, f"{kind}: pad")

    def config(self) -> dict[str, object]:
        return super().config() | ({"stride": None} if self.stride == self.size else {})

    def _slide(self, shape: Shape) -> tuple[Window, Margins]:
        return slide(shape, self.size, self.stride, self.pad)

    def _layout(self, x: Spec) -> Layout:
        window, margins = self._slide(x.shape)
        if any(max(cells) >= side for cells, side in zip(margins, self.size, strict=True)):
            raise ValueError(f"its pad, {self.pad}, must be smaller than its size, {self.size}.")
        return Layout(x.shaped(*output_shape(window)))


def max_pool(plan: NodePlan, y: Signal, x: Signal, window: Window) -> Floats:
    """Add the calls of a max pool, and return the buffer of the winning cells."""
    winners = NOTHING if y.dw is None else plan.per_row(y.size)
    chunks, samples = plan.cuts.image_rows(y.shape, x.size), plan.samples
    plan.forward(pool.max_pool_forward.bind(y.w, winners, x.w, y.epilogue, window, chunks))
    if x.dw is not None:
        plan.backward(
            pool.max_pool_backward.bind(y.gradient, winners, x.dw, NO_EPILOGUE, window, samples)
        )
    return winners


class MaxPool(Pool):
    """The largest value of each window of an image, (height, width, channels), in each channel.

    The window's `size` and `stride` are each a number or (vertical, horizontal), and the stride
    defaults to the size. `pad` is as in `Conv`, but padding never wins.

    >>> jn.MaxPool(2).build((28, 28, 8)).output_shape
    (14, 14, 8)
    """

    _traits = Traits(backward_reads="", takes_epilogue=True)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        max_pool(plan, y, x, self._slide(x.shape)[0])


class Average(Layer):
    _traits = Traits(backward_reads="", takes_epilogue=True)

    def _slide(self, shape: Shape) -> tuple[Window, Margins]:
        raise NotImplementedError

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        geometry = self._slide(x.shape)[0], plan.samples
        plan.forward(pool.avg_pool_forward.bind(y.w, NOTHING, x.w, y.epilogue, *geometry))
        if x.dw is not None:
            plan.backward(
                pool.avg_pool_backward.bind(y.gradient, NOTHING, x.dw, NO_EPILOGUE, *geometry)
            )


class AvgPool(Pool, Average):
    """The mean of each window of an image, (height, width, channels), in each channel.

    `size`, `stride` and `pad` place the windows as in `MaxPool`. Padding is not counted.

    >>> jn.AvgPool(3, stride=2, pad="same").build((28, 28, 8)).output_shape
    (14, 14, 8)
    """


class GlobalAvgPool(Fixed, Average):
    """The mean of each channel over a whole image: (height, width, channels) to (channels,).

    >>> jn.GlobalAvgPool().build((7, 7, 64)).output_shape
    (64,)
    """

    def _slide(self, shape: Shape) -> tuple[Window, Margins]:
        return slide(shape, require_image(shape)[:2], (1, 1), ((0, 0), (0, 0)))

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(require_image(x.shape)[2]))


class GlobalMaxPool(Fixed, Layer):
    """The largest value of each channel of an image: (height, width, channels) to (channels,).

    >>> jn.Net((28, 28, 1), [jn.Conv(32, 3), jn.GlobalMaxPool()]).output_shape
    (32,)
    """

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(require_image(x.shape)[2]))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        sizes = x.pixels, x.depth, plan.samples
        plan.forward(pool.global_max_pool_forward.bind(y.w, x.w, *sizes))
        if x.dw is not None:
            plan.backward(pool.global_max_pool_backward.bind(x.dw, y.gradient, x.w, y.w, *sizes))
