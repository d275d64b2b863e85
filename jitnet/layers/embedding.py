"""Layers over a table with a row for each id."""

import functools

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.engine.routes import dense, tables
from jitnet.graph import Spec
from jitnet.kernels.math.spans import clear_all
from jitnet.layers import initializers
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Tracer
from jitnet.runtime import Floats
from jitnet.support import Fixed, arguments

FIRST_DEVIATION = 0.05  # larger rows are noise that a rarely seen id never unlearns


def draw_small(table: Floats, rng: np.random.Generator) -> None:
    rng.standard_normal(dtype=np.float32, out=table)
    table *= FIRST_DEVIATION


class Embedding(Fixed, Layer):
    """A learned row of `width` numbers for each id of an `Input(ids=...)`.

    An id becomes (width,), and a sequence of them (steps, width). `params["W"]` is (ids, width).
    `init` is as in `Dense`; without it, the rows start as noise of deviation 0.05.

    >>> layer = jn.Embedding(16).build(jn.Input(ids=1000, steps=20))
    >>> layer.output_shape, layer.params["W"].shape
    ((20, 16), (1000, 16))
    """

    _traits = Traits(backward_reads="x", takes_ids=True)

    def __init__(self, width: int, *, init: initializers.Init = None) -> None:
        self.width = arguments.whole(width, "Embedding: width")
        self.init = initializers.checked(init, "Embedding: init")

    def _layout(self, x: Spec) -> Layout:
        if not x.ids:
            raise ValueError("its input must be ids; start with jn.Input(ids=their count).")
        table = Declared((x.ids, self.width), functools.partial(self._draw, x.pad), penalised=True)
        return Layout(x.shaped(self.width), {"W": table})

    def _draw(self, pad: int | None, table: Floats, rng: np.random.Generator) -> None:
        if self.init is None:
            draw_small(table, rng)
        else:
            initializers.draw(self.init, None, 1, table, rng)
        if pad is not None:
            table[pad] = 0

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if x.spec.steps and x.spec.pad is not None:
            plan.timeline(x.spec).padded_ids = x.w, x.spec.pad
        (table,) = plan.weights.flat("W")
        tables.lookup(plan, x.w, y, table, x.spec.pad)


class Unembedding(Fixed, Layer):
    """A score for each id: X Wᵀ, where W is the very table of an `embedding` before it.

    A sample or step of (width,) becomes (ids,). The layer has no weights of its own.

    >>> words = jn.Embedding(16)
    >>> layers = [words, jn.GRU(16, sequences=True), jn.Unembedding(words)]
    >>> jn.Net(jn.Input(ids=1000, sequence=True), layers).output_shape
    (None, 1000)
    """

    def __init__(self, embedding: Embedding) -> None:
        if not isinstance(embedding, Embedding):
            raise TypeError(f"Unembedding takes an Embedding layer, got {embedding!r}.")
        self.embedding = embedding

    def _ties(self) -> tuple[Layer, ...]:
        return (self.embedding,)

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        use = tracer.earlier_use(self.embedding, "embedding")
        return tracer.node(TableProduct(self.embedding, use.specs[0]), *xs, tied_to=use)


class TableProduct:
    """The op of an `Unembedding`. To the engine, it is one more use of the embedding."""

    _traits = Traits(backward_reads="x")

    def __init__(self, embedding: Embedding, ids: Spec) -> None:
        self.embedding, self.ids = embedding, ids

    def _layout(self, x: Spec) -> Layout:
        if x.shape != (self.embedding.width,):
            raise ValueError(f"its input must be {self.embedding.width} wide, got {x.shape}.")
        return Layout(x.shaped(self.ids.ids))

    def _cost(self, y: Spec, x: Spec) -> Cost:
        return Cost(y.size, 1, y.size * x.size)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        dense.transposed_product(plan, x, y, *plan.weights.flat("W"))
        if plan.learning and (pad := self.ids.pad) is not None:
            plan.convert_gradient(clear_all.bind(plan.grads[pad * x.size : (pad + 1) * x.size]))
