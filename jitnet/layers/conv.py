"""The convolution layer."""

import numpy as np

from jitnet import arguments
from jitnet.arguments import Pair, Shape
from jitnet.engine.plan import Plan, Signal
from jitnet.kernels import conv, depthwise
from jitnet.kernels.matmul import NO_FLOOR
from jitnet.layers.activation import activate
from jitnet.layers.base import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.resize import padded
from jitnet.layers.sliding import Padding, checked_padding, output_shape, slide
from jitnet.layers.weighted import Weighted


class Conv(Weighted):
    """2-D convolution. `params["W"]` is (size_y, size_x, input channels / groups, filters)."""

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

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        options = {"filters": self.filters, "dilation": self.dilation, "groups": self.groups}
        self._window, self._margins = slide(shape, self.size, self.stride, self.pad, **options)
        if shape[2] % self.groups or self.filters % self.groups:
            raise ValueError(
                f"{self.groups} groups must divide both its {shape[2]} input channels "
                f"and its {self.filters} filters."
            )
        weight_shape = (*self.size, shape[2] // self.groups, self.filters)
        return self._weighted_layout(output_shape(self._window), weight_shape, self.groups, rng)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        x = padded(plan, x, self._margins)
        window = self._window._replace(height=x.shape[0], width=x.shape[1], pad_top=0, pad_left=0)
        z = plan.output(x, self.output_shape, has_params=True)
        (w, b), (cost,), cuts = self._weights_and_bias(), self._costs(), plan.cuts
        if 1 < self.groups == self.filters == window.depth:
            passes = depthwise.PASSES
            chunks = [plan.samples] * 3
        else:
            passes = conv.PASSES
            chunks = [cuts.product(cost), cuts.whole_samples(cost), cuts.weight_gradient(cost)]

        plan.forward(passes.forward.bind(z.w, x.w, w, b, NO_FLOOR, window, chunks[0]))
        if x.dw is not None:
            plan.backward(passes.backward_input.bind(x.dw, z.dw, w, window, chunks[1]))
        if plan.learning:
            partials = plan.partials(self._grads, chunks[2]), self._grads.size
            plan.weight_gradient(
                passes.backward_weights.bind(*partials, z.dw, x.w, window, chunks[2])
            )
        return activate(plan, z, self.activation)
