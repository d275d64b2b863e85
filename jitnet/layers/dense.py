"""The dense layer."""

import math

import numpy as np

from jitnet import arguments
from jitnet.arguments import Shape
from jitnet.engine.plan import Plan, Signal
from jitnet.kernels.chunks import cut
from jitnet.kernels.dense import dense_backward_input, dense_backward_weights, dense_forward
from jitnet.kernels.fast import few_rows
from jitnet.kernels.matmul import NO_FLOOR
from jitnet.kernels.spans import sum_partials
from jitnet.layers.activation import activate
from jitnet.layers.base import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted

PLAIN = dense_forward, dense_backward_input, dense_backward_weights
FEW_ROWS = (
    few_rows.few_rows_forward,
    few_rows.few_rows_backward_input,
    few_rows.few_rows_backward_weights,
)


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
        few = plan.fast and plan.rows <= few_rows.MOST_ROWS
        forward, for_input, for_weights = FEW_ROWS if few else PLAIN
        chunks = plan.cuts.product(cost)
        out = plan.allocate(chunks.parts * z.w.size) if few and chunks.parts > 1 else z.w
        plan.forward(forward.bind(out, x.w, w, b, NO_FLOOR, *sizes, chunks))
        if out is not z.w:
            plan.forward(sum_partials.bind(z.w, out, cut(z.w.size, z.w.size)))
        if x.dw is not None:
            plan.backward(for_input.bind(x.dw, z.gradient, w, *sizes, chunks))
        if plan.learning:
            chunks = plan.cuts.weight_gradient(cost)
            partials = plan.partials(self._grads, chunks), self._grads.size
            plan.weight_gradient(for_weights.bind(*partials, z.gradient, x.w, *sizes, chunks))
        return activate(plan, z, self.activation)
