"""The convolution layer."""

from collections.abc import Sequence

import numpy as np

from jitnet.engine.plan import Plan, Signal, Wirable
from jitnet.engine.routes import winners
from jitnet.engine.routes.choice import Route
from jitnet.engine.routes.direct import Convolution
from jitnet.kernels.math.matmul import NO_FLOOR
from jitnet.layers.activation import Activation, activate
from jitnet.layers.base import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.pool import MaxPool, max_pool
from jitnet.layers.resize import padded, padded_shape
from jitnet.layers.sliding import Padding, checked_padding, output_shape, slide
from jitnet.layers.weighted import Weighted
from jitnet.support import arguments
from jitnet.support.arguments import Pair, Shape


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
        self._window, self._margins = slide(
            shape,
            self.size,
            self.stride,
            self.pad,
            filters=self.filters,
            dilation=self.dilation,
            groups=self.groups,
        )
        if shape[2] % self.groups or self.filters % self.groups:
            raise ValueError(
                f"{self.groups} groups must divide both its {shape[2]} input channels "
                f"and its {self.filters} filters."
            )
        weight_shape = (*self.size, shape[2] // self.groups, self.filters)
        return self._weighted_layout(output_shape(self._window), weight_shape, self.groups, rng)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        route = Route(self._job(), self._margins, plan, x)
        x = padded(plan, x, route.margins)
        z = plan.output(x, self.output_shape, has_params=True)
        route.forward(x, z)
        route.backward(x, z)
        return activate(plan, z, self.activation)

    def _wire_together(
        self, plan: Plan, x: Signal, following: Sequence[Wirable]
    ) -> tuple[Signal, int] | None:
        """Take in a max pool that follows, directly or after a ReLU."""
        activation, taken = self.activation, 0
        if activation is None and isinstance(following[0], Activation):
            activation, taken = following[0].name, 1
        pool = following[taken] if taken < len(following) else None
        if activation not in (None, "relu") or not isinstance(pool, MaxPool):
            return None
        window = pool._covered_window()
        route = Route(self._job(), self._margins, plan, x, window)
        x, shape = padded(plan, x, route.margins), (window.height, window.width, self.filters)
        z = (
            plan.signal(shape, False)
            if route.by_winners
            else plan.output(x, shape, has_params=True)
        )
        route.forward(x, z)
        route.backward(x, z)
        # A ReLU and a maximum commute, and after the pool there is less to do.
        y, winning_cells = max_pool(plan, z, window, gradient=route.by_winners)
        if not route.by_winners:
            return activate(plan, y, activation), taken + 1
        floor = 0.0 if activation and plan.fold_relu(y) else NO_FLOOR
        winners.backward(route.job, plan, x, y, winning_cells, window, floor)
        return y, taken + 1

    def _job(self) -> Convolution:
        height, width, _ = padded_shape(self.input_shape, self._margins)
        window = self._window._replace(height=height, width=width, pad_top=0, pad_left=0)
        return Convolution(window, *self._weights_and_bias(), self._grads)
