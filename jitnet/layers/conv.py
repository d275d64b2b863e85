"""Convolution of images, and its transpose."""

import math

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.routes import conv as routes
from jitnet.engine.routes.fast_conv import Route
from jitnet.graph import Spec
from jitnet.kernels.window import Window
from jitnet.layers import resize
from jitnet.layers.arrays import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.resize import NO_MARGINS, Padding
from jitnet.layers.weighted import Weighted
from jitnet.support import Margins, Pair, Shape, arguments


class Conv(Weighted):
    """2-D convolution, from (height, width, channels) to (new height, new width, `filters`).

    The window has `size` taps that are `dilation` apart, and moves by `stride`. Each is a number or
    (vertical, horizontal). `pad` is a border of zeros, given as to `Pad`, or "valid" for none, or
    "same" for ceil(side / stride) outputs. With `groups`, each filter sees only its own group of
    the channels. `activation`, `init` and `bias` are as in `Dense`.

    `params["W"]` is (size_y, size_x, channels / groups, filters).

    >>> layer = jn.Conv(16, 3, stride=2, pad="same", activation="relu").build((28, 28, 1))
    >>> layer.output_shape, layer.params["W"].shape
    ((14, 14, 16), (3, 3, 1, 16))
    """

    def __init__(
        self,
        filters: int,
        size: Pair,
        *,
        stride: Pair = 1,
        pad: Padding = 0,
        dilation: Pair = 1,
        groups: int = 1,
        activation: str | None = None,
        init: Init = None,
        bias: bool = True,
    ) -> None:
        self.filters = arguments.whole(filters, "Conv: filters")
        self.size = arguments.pair(size, "Conv: size")
        self.stride = arguments.pair(stride, "Conv: stride")
        self.pad = resize.checked_padding(pad, "Conv: pad")
        self.dilation = arguments.pair(dilation, "Conv: dilation")
        self.groups = arguments.whole(groups, "Conv: groups")
        super().__init__(activation, init, bias)

    @property
    def _traits(self) -> Traits:  # type: ignore[override]
        by_pixel = self.size == self.stride == (1, 1) and self.pad in ("same", resize.NO_MARGINS)
        return Weighted._traits._replace(by_pixel=by_pixel)

    def _slide(self, shape: Shape) -> tuple[Window, Margins]:
        geometry = self.size, self.stride, self.pad
        return resize.slide(shape, *geometry, self.filters, self.dilation, self.groups)

    def _layout(self, x: Spec) -> Layout:
        window, _ = self._slide(x.shape)
        shape = self._grouped(x, self.size, self.filters, self.groups)
        return self._weighted_layout(x.shaped(*resize.output_shape(window)), shape, self.groups)

    def _route(self, plan: NodePlan, x: Signal, pool: Window | None = None) -> Route:
        window, margins = self._slide(x.shape)
        if routes.is_depthwise(window):  # its passes leave the padding out by themselves
            margins = NO_MARGINS
        else:
            height, width, _ = resize.padded_shape(x.shape, margins)
            window = window._replace(height=height, width=width, pad_top=0, pad_left=0)
        w, b = plan.weights.flat("W", "b")
        job = routes.Convolution(window, w, b, plan.grads)
        return Route(job, margins, plan, x, pool)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        route = self._route(plan, x)
        route.wire(resize.padded(plan, x, route.margins), y)


class ConvTranspose(Weighted):
    """2-D transposed convolution, from (height, width, channels) to an image of `filters` channels.

    Each pixel stamps a window of `size` onto a canvas, `stride` apart, and overlaps add up.
    `output_pad` extends the canvas below and on the right, and `pad` is then cut off its edges. So
    a side becomes (side - 1) * stride + size + output_pad - 2 * pad, or with "same" for pad, side *
    stride. `activation`, `init` and `bias` are as in `Dense`.

    `params["W"]` is (size_y, size_x, filters, channels).

    >>> jn.ConvTranspose(8, 4, stride=2, pad=1).build((7, 7, 16)).output_shape
    (14, 14, 8)
    """

    def __init__(
        self,
        filters: int,
        size: Pair,
        *,
        stride: Pair = 1,
        pad: Padding = 0,
        output_pad: Pair = 0,
        activation: str | None = None,
        init: Init = None,
        bias: bool = True,
    ) -> None:
        self.filters = arguments.whole(filters, "ConvTranspose: filters")
        self.size = arguments.pair(size, "ConvTranspose: size")
        self.stride = arguments.pair(stride, "ConvTranspose: stride")
        self.pad = resize.checked_padding(pad, "ConvTranspose: pad")
        self.output_pad = arguments.pair(output_pad, "ConvTranspose: output_pad", least=0)
        if any(extra >= step for extra, step in zip(self.output_pad, self.stride, strict=True)):
            raise ValueError(
                f"ConvTranspose: output_pad must be below the stride, {stride}, got {output_pad}."
            )
        if self.pad == "same" and any(self.output_pad):
            raise ValueError('ConvTranspose: pad="same" sets the size itself; remove output_pad.')
        super().__init__(activation, init, bias)

    def _spread(self, shape: Shape) -> tuple[Window, Margins]:
        return resize.spread(shape, self.size, self.stride, self.pad, self.output_pad, self.filters)

    def _layout(self, x: Spec) -> Layout:
        window, margins = self._spread(x.shape)
        y = x.shaped(*resize.padded_shape(resize.canvas_shape(window), resize.negated(margins)))
        # An output is under only size / stride windows along each axis.
        overlap = math.prod(max(a / b, 1) for a, b in zip(self.size, self.stride, strict=True))
        fans = overlap * x.depth, math.prod(self.size) * self.filters
        return self._weighted_layout(y, (*self.size, self.filters, x.depth), fans=fans)

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        return super()._cost(y, *xs)._replace(pixels=xs[0].pixels)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        window, margins = self._spread(x.shape)
        w, b = plan.weights.flat("W", "b")
        job, canvas = routes.Convolution(window, w, b, plan.grads), y
        if margins != NO_MARGINS:
            spec = y.spec.shaped(*resize.canvas_shape(window))
            canvas = plan.signal(spec, y.dw is not None)._replace(epilogue=y.epilogue)
        routes.transposed_forward(job, plan, x, canvas)
        if y.dw is not None:
            routes.transposed_backward(job, plan, x, canvas)
        if canvas is not y:
            resize.reframed(plan, y, canvas, resize.negated(margins))
