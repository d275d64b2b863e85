"""The convolution layer."""

from jitnet.engine import NodePlan, Signal
from jitnet.engine.routes.conv import Convolution, is_depthwise
from jitnet.engine.routes.fast_conv import Route
from jitnet.graph import Spec
from jitnet.kernels.window import Window
from jitnet.layers.arrays import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.resize import NO_MARGINS, padded, padded_shape
from jitnet.layers.sliding import Padding, checked_padding, output_shape, slide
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
        self.pad = checked_padding(pad, "Conv: pad")
        self.dilation = arguments.pair(dilation, "Conv: dilation")
        self.groups = arguments.whole(groups, "Conv: groups")
        super().__init__(activation, init, bias)

    def _slide(self, shape: Shape) -> tuple[Window, Margins]:
        geometry = self.size, self.stride, self.pad
        return slide(shape, *geometry, self.filters, self.dilation, self.groups)

    def _layout(self, x: Spec) -> Layout:
        window, _ = self._slide(x.shape)
        shape = self._grouped(x, self.size, self.filters, self.groups)
        return self._weighted_layout(x.shaped(*output_shape(window)), shape, self.groups)

    def _route(self, plan: NodePlan, x: Signal, pool: Window | None = None) -> Route:
        window, margins = self._slide(x.shape)
        if is_depthwise(window):  # its passes leave the padding out by themselves
            margins = NO_MARGINS
        else:
            height, width, _ = padded_shape(x.shape, margins)
            window = window._replace(height=height, width=width, pad_top=0, pad_left=0)
        w, b = plan.weights.flat("W", "b")
        job = Convolution(window, w, b, plan.grads)
        return Route(job, margins, plan, x, pool)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        route = self._route(plan, x)
        route.wire(padded(plan, x, route.margins), y)
