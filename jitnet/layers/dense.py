"""The dense layer."""

from jitnet.engine import Plan, Signal
from jitnet.engine.routes import dense
from jitnet.graph import Spec
from jitnet.layers.arrays import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted
from jitnet.support import arguments


class Dense(Weighted):
    """activation(X W + b), on the flattened input. `params["W"]` is (inputs, units)."""

    def __init__(
        self, units: int, *, activation: str | None = None, init: Init = None, bias: bool = True
    ) -> None:
        self.units = arguments.whole(units, "Dense: units")
        super().__init__(activation, init, bias)

    def _layout(self, x: Spec) -> Layout:
        return self._weighted_layout(x.shaped(self.units), (x.size, self.units))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        w, b = self._weights_and_bias()
        dense.forward(plan, x, y, w, b)
        dense.backward(plan, x, y, w, plan.grads)
