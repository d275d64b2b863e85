"""The dense layer."""

import math

import numpy as np

from jitnet.engine.plan import Plan, Signal
from jitnet.engine.routes import dense
from jitnet.layers.activation import activate
from jitnet.layers.base import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted
from jitnet.support import arguments
from jitnet.support.arguments import Shape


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
        z, (w, b) = plan.output(x, self.output_shape, has_params=True), self._weights_and_bias()
        dense.forward(plan, x, z, w, b)
        dense.backward(plan, x, z, w, self._grads)
        return activate(plan, z, self.activation)
