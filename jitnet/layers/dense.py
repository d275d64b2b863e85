"""The dense layer."""

import math

import numpy as np

from jitnet import arguments
from jitnet.arguments import Shape
from jitnet.engine.plan import Plan, Signal
from jitnet.kernels.dense import dense_backward_input, dense_backward_weights, dense_forward
from jitnet.kernels.matmul import NO_FLOOR
from jitnet.layers.activation import activate
from jitnet.layers.base import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted


class Dense(Weighted):
    """activation(X W + b), on the flattened input. `params["W"]` is (inputs, units)."""

    def __init__(
        self, units: int, *, activation: str | None = None, init: Init = None, bias: bool = True
    ) -> None:
        self.units = arguments.whole(units, "Dense: units")
        super().__init__(activation, init, bias)

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        return self._weighted_layout((self.units,), (math.prod(shape), self.units), 1, rng)

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        z = plan.output(x, self.output_shape, has_params=True)
        (w, b), (cost,), sizes = self._weights_and_bias(), self._costs(), (x.size, self.units)
        chunks = plan.cuts.product(cost)
        plan.forward(dense_forward.bind(z.w, x.w, w, b, NO_FLOOR, *sizes, chunks))
        if x.dw is not None:
            plan.backward(dense_backward_input.bind(x.dw, z.dw, w, *sizes, chunks))
        if plan.learning:
            chunks = plan.cuts.weight_gradient(cost)
            partials = plan.partials(self._grads, chunks), self._grads.size
            plan.weight_gradient(dense_backward_weights.bind(*partials, z.dw, x.w, *sizes, chunks))
        return activate(plan, z, self.activation)
