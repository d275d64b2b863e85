"""Attention, and the transformer block around it."""

import math
from typing import Any, TypeAlias

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes import attention
from jitnet.graph import Spec
from jitnet.layers.activation import Dropout, activated, checked_activation
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.dense import Dense
from jitnet.layers.gather import Gather
from jitnet.layers.merge import Add
from jitnet.layers.norm import LayerNorm
from jitnet.layers.preprocessing import Rescale
from jitnet.layers.rows import Container
from jitnet.layers.sequence.positions import Rotation
from jitnet.layers.sequence.specs import require_sequence
from jitnet.layers.tracing import Tracer
from jitnet.layers.weighted import Weighted
from jitnet.support import Fixed, arguments

Rates: TypeAlias = float | tuple[float, ...]


class Projection(Dense):
    """A dense layer whose owner says how many `units` it has, once that knows its own input."""

    def __init__(self, *, activation: str | None = None, bias: bool = True) -> None:
        Weighted.__init__(self, activation, None, bias)

    @property
    def units(self) -> int:  # type: ignore[override]
        return self.output_shape[-1]

    def _expand(self, tracer: Tracer, *xs: int, **sizes: Any) -> int:
        return activated(tracer, tracer.node(self, *xs, **sizes), self.activation)

    def _layout(self, x: Spec, units: int = 0) -> Layout:
        return self._weighted_layout(x.shaped(units), (x.size, units))


class Mixing(Fixed, Layer):
    """softmax(`scale` Q Kᵀ) V for each of `heads`: the part of `Attention` between its projections.

    It is called on the queries, the keys and the values, each (steps, heads x a head's width), and
    gives the queries' shape. Keys and values may have fewer heads, each of which then serves
    several neighbouring heads of queries. `scale` is by default 1 / √(a head's width).
    """

    _input_counts = 3, 3

    def __init__(
        self, heads: int, *, causal: bool = False, scale: float | None = None, dropout: float = 0.0
    ) -> None:
        self.heads = arguments.whole(heads, "Mixing: heads")
        self.causal = arguments.flag(causal, "Mixing: causal")
        self.scale = None if scale is None else arguments.real(scale, "Mixing: scale", above=0)
        self.dropout = arguments.real(dropout, "Mixing: dropout", least=0, below=1)

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="x", takes_any_lengths=True, looks_ahead=not self.causal)

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        q, k, v = xs
        queries, keys, _ = specs = list(map(tracer.spec, xs))
        self._layout(*specs)
        width = queries.depth // self.heads
        if keys.depth < queries.depth:
            by_head = np.arange(keys.depth).reshape(-1, width)
            repeated = by_head.repeat(queries.depth // keys.depth, axis=0).ravel()
            k, v = (tracer.node(Gather(repeated), each) for each in (k, v))
        if self.scale:
            q = tracer.node(Rescale(self.scale * math.sqrt(width)), q)
        return tracer.node(self, q, k, v)

    def _layout(self, q: Spec, k: Spec, v: Spec) -> Layout:
        for x in (q, k, v):
            require_sequence(x)
        if q.depth % self.heads:
            raise ValueError(f"{self.heads} heads must divide its queries' width, {q.depth}.")
        if k.depth != v.depth or k.depth % (q.depth // self.heads) or q.depth % k.depth:
            raise ValueError(
                f"its keys and values are {k.depth} and {v.depth} wide, but both must be the same "
                f"number of heads of {q.depth // self.heads}, which divides {self.heads}."
            )
        if not _are_as_long(k, v):
            raise ValueError("its keys and values must come from one sequence.")
        if self.causal and not _are_as_long(q, k):
            raise ValueError("causal is for a sequence that attends to itself.")
        return Layout(q)

    def _wire(self, plan: NodePlan, y: Signal, *qkv: Signal) -> None:
        attention.wire(plan, y, qkv, self.heads, self.causal, self.dropout if plan.train else 0.0)


def _are_as_long(a: Spec, b: Spec) -> bool:
    return a.steps == b.steps and (a.steps > 0 or a.timeline == b.timeline)


class Attention(Container):
    """Multi-head attention, with its projections "query", "key", "value" and "output".

    On one sequence, (steps, width), each step attends to all, or if `causal` only to itself and
    earlier ones. Called on two, the first attends to the second. The output is shaped as the first.
    The number of `heads` must divide the width. `rotary` turns queries and keys by their places,
    and needs an even width for each head. `dropout` is the rate at which attention weights are
    dropped. Without `bias`, the projections have none.

    >>> layer = jn.Attention(4, causal=True).build(jn.Input(32, sequence=True))
    >>> layer.output_shape, layer.params["query.W"].shape
    ((None, 32), (32, 32))
    """

    _input_counts = 1, 2

    def __init__(
        self,
        heads: int,
        *,
        causal: bool = False,
        rotary: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        self.heads = arguments.whole(heads, "Attention: heads")
        self.causal = arguments.flag(causal, "Attention: causal")
        self.rotary = arguments.flag(rotary, "Attention: rotary")
        self.dropout = arguments.real(dropout, "Attention: dropout", least=0, below=1)
        self.bias = arguments.flag(bias, "Attention: bias")
        (self._projections,) = self._adopt([Projection(bias=bias) for _ in range(4)])

    def _children(self) -> dict[str, Layer]:
        return dict(zip(("query", "key", "value", "output"), self._projections, strict=True))

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        for x in xs:
            require_sequence(tracer.spec(x))
        width, (query, key, value, output) = tracer.spec(xs[0]).depth, self._projections
        if width % (self.heads * (1 + self.rotary)) and not tracer.spec(xs[0]).ids:
            even = ", and rotary needs an even width for each" if self.rotary else ""
            raise ValueError(f"{self.heads} heads must divide its width, {width}{even}.")
        if self.causal and len(xs) > 1:
            raise ValueError("causal is for a sequence that attends to itself.")
        q, k = tracer.call(query, xs[0], units=width), tracer.call(key, xs[-1], units=width)
        v = tracer.call(value, xs[-1], units=width)
        if self.rotary:
            q, k = (tracer.node(Rotation(self.heads), each) for each in (q, k))
        mixed = tracer.node(Mixing(self.heads, causal=self.causal, dropout=self.dropout), q, k, v)
        return tracer.call(output, mixed, units=width)


def _checked_rates(dropout: Any) -> Rates:
    if not isinstance(dropout, tuple | list):
        return arguments.real(dropout, "dropout", least=0, below=1)
    if len(dropout) != 4:
        raise ValueError(f"dropout must be one rate or four, got {dropout!r}.")
    return tuple(arguments.real(rate, "dropout", least=0, below=1) for rate in dropout)


class TransformerBlock(Container):
    """Attention and then two dense layers, each part with a layer norm and added to its own input.

    A sequence keeps its shape, (steps, width). `heads`, `causal` and `rotary` are as in
    `Attention`. `hidden` is the width between the dense layers, by default four times the input's,
    and `activation` acts there. The norms come before each part, or without `norm_first` after each
    sum, and `eps` is theirs. Without `bias`, no part has one.

    `dropout` is one rate for the four places where PyTorch has it, or a rate for each: attention's
    weights, attention's output, the first dense layer's output and the second's.

    >>> blocks = [jn.TransformerBlock(4, causal=True) for _ in range(2)]
    >>> layers = [jn.Embedding(32), jn.Positions(64), *blocks, jn.LayerNorm(), jn.Dense(65)]
    >>> jn.Net(jn.Input(ids=65, sequence=True), layers, loss="cross_entropy").output_shape
    (None, 65)
    """

    def __init__(
        self,
        heads: int,
        *,
        hidden: int | None = None,
        causal: bool = False,
        rotary: bool = False,
        norm_first: bool = True,
        activation: str | None = "gelu",
        dropout: Rates = 0.0,
        bias: bool = True,
        eps: float = 1e-5,
    ) -> None:
        with arguments.blaming("TransformerBlock"):
            self.dropout = _checked_rates(dropout)
            self.eps = arguments.real(eps, "eps", above=0)
            rate = self._rates[0]
            inner = Attention(heads, causal=causal, rotary=rotary, dropout=rate, bias=bias)
            self.hidden = None if hidden is None else arguments.whole(hidden, "hidden")
            self.norm_first = arguments.flag(norm_first, "norm_first")
        self.activation = checked_activation(activation, "TransformerBlock")
        self.heads, self.causal, self.rotary = inner.heads, inner.causal, inner.rotary
        self.bias = inner.bias
        dense = Projection(activation=activation, bias=bias), Projection(bias=bias)
        norms = LayerNorm(eps=eps, bias=bias), LayerNorm(eps=eps, bias=bias)
        parts: list[Layer] = [norms[0], inner, norms[1], *dense]
        (self._parts,) = self._adopt(parts if norm_first else [inner, norms[0], *dense, norms[1]])

    @property
    def _rates(self) -> tuple[float, ...]:
        return self.dropout if isinstance(self.dropout, tuple) else (self.dropout,) * 4

    def _children(self) -> dict[str, Layer]:
        """They are in the order in which they run, which is that of their parameters."""
        before, after = "norm1 attention norm2 hidden output", "attention norm1 hidden output norm2"
        return dict(zip((before if self.norm_first else after).split(), self._parts, strict=True))

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        parts, (x,) = self._children(), xs
        require_sequence(tracer.spec(x))
        width, (_, after_attention, after_hidden, after_output) = tracer.spec(x).depth, self._rates

        def dropped(value: int, rate: float) -> int:
            return tracer.node(Dropout(rate), value) if rate else value

        def attended(value: int) -> int:
            return dropped(tracer.call(parts["attention"], value), after_attention)

        def widened(value: int) -> int:
            hidden = tracer.call(parts["hidden"], value, units=self.hidden or 4 * width)
            output = tracer.call(parts["output"], dropped(hidden, after_hidden), units=width)
            return dropped(output, after_output)

        for norm, part in ((parts["norm1"], attended), (parts["norm2"], widened)):
            if self.norm_first:
                x = tracer.node(Add(), part(tracer.call(norm, x)), x)
            else:
                x = tracer.call(norm, tracer.node(Add(), part(x), x))
        return x
