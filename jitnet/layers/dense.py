"""The dense layer, and the low-rank adapter that it may have."""

from functools import partial
from typing import Any

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.routes import dense, tables
from jitnet.graph import Spec
from jitnet.kernels.merge import add_backward
from jitnet.layers.activation import activated
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.initializers import Init, draw
from jitnet.layers.merge import Add
from jitnet.layers.tracing import Tracer
from jitnet.layers.weighted import Weighted
from jitnet.runtime import NOTHING
from jitnet.support import Fixed, arguments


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

    def _adapt(self, adapter: "Adapter | None") -> None:
        self._adapter = adapter

    def _children(self) -> dict[str, Layer]:
        return {"adapter": self._adapter} if self._adapter else {}

    def _expand(self, tracer: Tracer, *xs: int, **sizes: Any) -> int:
        z = tracer.node(self, *xs, **sizes)
        if self._adapter:
            z = tracer.node(Add(), z, tracer.call(self._adapter, *xs, units=tracer.spec(z).size))
        return activated(tracer, z, self.activation)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        w, b = plan.weights.flat("W", "b")
        if x.sparse is not None:
            tables.sparse_product(plan, x, y, w, b)
            return
        dense.forward(plan, x, y, w, b)
        dense.backward(plan, x, y, w, plan.grads)


class Adapter(Fixed, Layer):
    """What LoRA adds to a dense layer's product: (`alpha` / `rank`) X A B.

    A is (inputs, `rank`), and starts uniform within ±1 / √inputs. B is (`rank`, units), and starts
    at 0. While a layer has an adapter, its own W and b do not learn.
    """

    _traits = Traits(backward_reads="x")

    def __init__(self, rank: int, alpha: float) -> None:
        self.rank = arguments.whole(rank, "rank")
        self.alpha = arguments.real(alpha, "alpha", above=0)

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def _layout(self, x: Spec, units: int = 0) -> Layout:
        uniform = partial(draw, "lecun_uniform", None, 1, fans=(3 * x.size, self.rank))
        a = Declared((x.size, self.rank), uniform, penalised=True)
        return Layout(x.shaped(units), {"A": a, "B": Declared((self.rank, units), penalised=True)})

    def _cost(self, y: Spec, x: Spec) -> Cost:  # type: ignore[override]
        return Cost(y.size, 1, self.rank * (x.size + y.size))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        a, b = plan.weights.flat("A", "B")
        h = plan.signal(x.spec.shaped(self.rank), gradient=y.dw is not None)
        dense.forward(plan, x, h, a, NOTHING)
        dense.backward(plan, x, h, a, plan.grads[: a.size])
        # Scaling is cheapest here, where the values are few, and is its own backward pass.
        scaling = self.scale, self.rank, plan.samples
        plan.forward(add_backward.bind(h.w, h.w, *scaling))
        if h.dw is not None:
            plan.backward(add_backward.bind(h.dw, h.dw, *scaling))
        dense.forward(plan, h, y, b, NOTHING)
        dense.backward(plan, h, y, b, plan.grads[a.size :])
