"""The dense layer."""

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes import dense, tables
from jitnet.graph import Spec
from jitnet.layers.arrays import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.weighted import Weighted
from jitnet.support import arguments


class Dense(Weighted):
    """A fully connected layer: activation(X W + b), on the flattened input.

    A sample of any shape becomes (`units`,), and so does each step of a sequence. `activation` is a
    name that `Activation` takes, or None. Without `bias` there is no b.

    `init` gives the first weights. It is "he", "xavier" or "lecun", which may end in "_normal" or
    "_uniform"; a constant; or a `function(shape, rng)`. The default is "he" with an activation of
    the ReLU family, and otherwise "xavier".

    >>> layer = jn.Dense(32, activation="relu").build((8, 8, 1))
    >>> layer.output_shape, layer.params["W"].shape, layer.params["b"].shape
    ((32,), (64, 32), (32,))
    """

    _traits = Traits(backward_reads="x", takes_epilogue=True, takes_sparse=True)

    def __init__(
        self, units: int, *, activation: str | None = None, init: Init = None, bias: bool = True
    ) -> None:
        self.units = arguments.whole(units, "Dense: units")
        super().__init__(activation, init, bias)

    def _layout(self, x: Spec) -> Layout:
        return self._weighted_layout(x.shaped(self.units), (x.size, self.units))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        w, b = plan.weights.flat("W", "b")
        if x.sparse is not None:
            tables.sparse_product(plan, x, y, w, b)
            return
        dense.forward(plan, x, y, w, b)
        dense.backward(plan, x, y, w, plan.grads)
