"""Attention, the transformer block around it, and the gated dense layers that some have instead."""

import math
from functools import partial
from typing import Any, TypeAlias

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes import attention
from jitnet.graph import Spec
from jitnet.kernels.sequence.attention import ALL, Heads
from jitnet.layers.activation import Dropout, checked_activation
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.blocks import Container
from jitnet.layers.dense import Dense
from jitnet.layers.merge import Add, Multiply
from jitnet.layers.norm import LayerNorm, RMSNorm
from jitnet.layers.sequence.positions import (
    BUCKETS,
    RelativePositions,
    Rotation,
    Scaling,
    checked_scaling,
)
from jitnet.layers.sequence.steps import require_sequence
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

    def _layout(self, x: Spec, units: int = 0) -> Layout:
        return self._weighted_layout(x.shaped(units), (x.size, units))


class HeadNorm(RMSNorm):
    """An RMSNorm of each head by itself, with one scale for all. Its owner gives their width."""

    def _layout(self, x: Spec, width: int = 0) -> Layout:
        return Layout(x, {"gamma": Declared((width,), 1.0)})


def _optional(value: int | None, name: str) -> int | None:
    return None if value is None else arguments.whole(value, name)


class Mixing(Fixed, Layer):
    """softmax(`scale` Q Kᵀ) V for each of `heads`: the part of `Attention` between its projections.

    It is called on the queries, the keys and the values, each (steps, heads x a head's width), and
    gives the queries' shape. Keys and values may have fewer heads, each of which then serves
    several neighbouring heads of queries. `scale` is by default 1 / √(a head's width). The other
    arguments are as in `Attention`.
    """

    _input_counts = 3, 3

    def __init__(
        self,
        heads: int,
        *,
        causal: bool = False,
        window: int | None = None,
        scale: float | None = None,
        relative: RelativePositions | None = None,
        most_steps: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        self.heads = arguments.whole(heads, "heads")
        self.causal, self.window = arguments.flag(causal, "causal"), _optional(window, "window")
        self.scale = None if scale is None else arguments.real(scale, "scale", above=0)
        if not (relative is None or isinstance(relative, RelativePositions)):
            raise TypeError(f"relative must be a RelativePositions layer, got {relative!r}.")
        if relative and relative.heads != heads:
            raise ValueError(f"relative is for {relative.heads} heads, and it has {heads}.")
        self.relative, self.most_steps = relative, _optional(most_steps, "most_steps")
        self.dropout = arguments.real(dropout, "dropout", least=0, below=1)

    @property
    def _traits(self) -> Traits:
        return Traits(
            backward_reads="x",
            takes_any_lengths=True,
            looks_ahead=not self.causal,
            most_steps=self.most_steps or 0,
        )

    @property
    def of_one_sequence(self) -> str | None:
        """The first of its options that compares the places of queries and keys."""
        return next(
            (name for name in ("causal", "window", "relative") if getattr(self, name)), None
        )

    def _ties(self) -> tuple[Layer, ...]:
        return (self.relative,) if self.relative else ()

    def _expand(self, tracer: Tracer, *qkv: int) -> int:
        use = tracer.earlier_use(self.relative, "RelativePositions") if self.relative else None
        return tracer.node(self, *qkv, tied_to=use)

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
        if self.of_one_sequence and not _are_as_long(q, k):
            raise ValueError(f"{self.of_one_sequence} is for a sequence that attends to itself.")
        if self.most_steps and q.steps > self.most_steps:
            raise ValueError(f"it takes at most {self.most_steps} steps, and gets {q.steps}.")
        return Layout(q)

    def _wire(self, plan: NodePlan, y: Signal, *qkv: Signal) -> None:
        width, reach = y.depth // self.heads, (self.window or ALL) - 1
        sizes = self.heads, y.depth // qkv[1].depth, width, self.scale or 1 / math.sqrt(width)
        rate = self.dropout if plan.train else 0.0
        heads = Heads(*sizes, reach, 0 if self.causal else reach, rate)
        attention.wire(plan, y, qkv, heads, BUCKETS)


def _are_as_long(a: Spec, b: Spec) -> bool:
    return a.steps == b.steps and (a.steps > 0 or a.timeline == b.timeline)


class Attention(Container):
    """Multi-head attention, with its projections "query", "key", "value" and "output".

    On one sequence, (steps, width), each step attends to all, or if `causal` only to itself and
    earlier ones. Called on two, the first attends to the second. The output is shaped as the first.

    - Each of the `heads` is `head_width` wide, or by default an equal share of the width.
    - With fewer `kv_heads`, each head of keys and values serves several neighbouring heads.
    - With a `window`, a step sees only those that are fewer than so many steps away.
    - `rotary` turns queries and keys by their places, and needs an even width for each head. The
      slowest turn follows from `rotary_base`. `rotary_scaling` is Llama 3's for long texts:
      (factor, low, high, original steps).
    - `relative` is an earlier `RelativePositions`, whose scores are added.
    - With `head_norm_eps`, each head's queries and keys go through an RMSNorm with that eps.
    - A sequence of more than `most_steps` is an error.
    - `dropout` is the rate at which attention weights are dropped.
    - Without `bias`, the projections have none. `output_bias` decides that for the last alone.

    >>> layer = jn.Attention(4, kv_heads=2, causal=True).build(jn.Input(32, sequence=True))
    >>> layer.output_shape, layer.params["query.W"].shape, layer.params["key.W"].shape
    ((None, 32), (32, 32), (32, 16))
    """

    _input_counts = 1, 2

    def __init__(
        self,
        heads: int,
        *,
        kv_heads: int | None = None,
        head_width: int | None = None,
        causal: bool = False,
        window: int | None = None,
        rotary: bool = False,
        rotary_base: float = 10_000.0,
        rotary_scaling: Scaling | None = None,
        relative: RelativePositions | None = None,
        head_norm_eps: float | None = None,
        most_steps: int | None = None,
        dropout: float = 0.0,
        bias: bool = True,
        output_bias: bool | None = None,
    ) -> None:
        with arguments.blaming("Attention"):
            mixing = Mixing(
                heads,
                causal=causal,
                window=window,
                relative=relative,
                most_steps=most_steps,
                dropout=dropout,
            )
            self.heads, self.causal, self.window = mixing.heads, mixing.causal, mixing.window
            self.relative, self.most_steps = mixing.relative, mixing.most_steps
            self.dropout, self._mixing = mixing.dropout, mixing
            self.kv_heads = _optional(kv_heads, "kv_heads")
            if heads % (kv_heads or 1):
                raise ValueError(f"kv_heads, {kv_heads}, must divide its {heads} heads.")
            self.head_width = _optional(head_width, "head_width")
            self.rotary = arguments.flag(rotary, "rotary")
            self.rotary_base = arguments.real(rotary_base, "rotary_base", least=1)
            self.rotary_scaling = checked_scaling(rotary_scaling, "rotary_scaling")
            if not rotary and (rotary_scaling or rotary_base != 10_000):
                raise ValueError("rotary_base and rotary_scaling need rotary=True.")
            if head_norm_eps is not None:
                head_norm_eps = arguments.real(head_norm_eps, "head_norm_eps", above=0)
            self.head_norm_eps, self.bias = head_norm_eps, arguments.flag(bias, "bias")
            if output_bias is not None:
                output_bias = arguments.flag(output_bias, "output_bias")
            self.output_bias = output_bias
        parts: dict[str, Layer] = {
            name: Projection(bias=bias) for name in ("query", "key", "value")
        }
        if head_norm_eps:
            parts |= {name: HeadNorm(eps=head_norm_eps) for name in ("query_norm", "key_norm")}
        parts["output"] = Projection(bias=bias if output_bias is None else output_bias)
        self._adopt(parts)

    def _ties(self) -> tuple[Layer, ...]:
        return (self.relative,) if self.relative else ()

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        for x in xs:
            require_sequence(tracer.spec(x))
        if self._mixing.of_one_sequence and len(xs) > 1:
            raise ValueError(
                f"{self._mixing.of_one_sequence} is for a sequence that attends to itself."
            )
        parts, width = self._contents, self._width_of_a_head(tracer.spec(xs[0]))
        heads, kv_heads = self.heads, self.kv_heads or self.heads
        q = tracer.call(parts["query"], xs[0], units=heads * width)
        k, v = (tracer.call(parts[n], xs[-1], units=kv_heads * width) for n in ("key", "value"))
        if self.head_norm_eps:
            q = tracer.call(parts["query_norm"], q, width=width)
            k = tracer.call(parts["key_norm"], k, width=width)
        if self.rotary:
            turning = partial(Rotation, base=self.rotary_base, scaling=self.rotary_scaling)
            q, k = tracer.node(turning(heads), q), tracer.node(turning(kv_heads), k)
        mixed = self._mixing._expand(tracer, q, k, v)
        return tracer.call(parts["output"], mixed, units=tracer.spec(xs[0]).depth)

    def _width_of_a_head(self, x: Spec) -> int:
        if self.head_width and self.rotary and self.head_width % 2:
            raise ValueError(f"rotary needs an even head_width, got {self.head_width}.")
        if not (self.head_width or x.ids) and x.depth % (self.heads * (1 + self.rotary)):
            even = ", and rotary needs an even width for each" if self.rotary else ""
            raise ValueError(f"{self.heads} heads must divide its width, {x.depth}{even}.")
        return self.head_width or x.depth // self.heads


class GatedDense(Container):
    """The dense part of a Llama block: output(activation(gate(x)) * hidden(x)).

    "gate" and "hidden" are dense layers of `hidden` units, and "output" gives the input's width
    again. `activation` acts on the gate, and `dropout` on the product. Without `bias`, none of the
    three has one.

    >>> layer = jn.GatedDense(88, bias=False).build(jn.Input(32, sequence=True))
    >>> layer.output_shape, list(layer.params)
    ((None, 32), ['gate.W', 'hidden.W', 'output.W'])
    """

    def __init__(
        self,
        hidden: int,
        *,
        activation: str | None = "silu",
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        self.hidden = arguments.whole(hidden, "GatedDense: hidden")
        self.activation = checked_activation(activation, "GatedDense")
        self.dropout = arguments.real(dropout, "GatedDense: dropout", least=0, below=1)
        self.bias = arguments.flag(bias, "GatedDense: bias")
        gate = Projection(activation=activation, bias=bias)
        self._adopt(
            {"gate": gate, "hidden": Projection(bias=bias), "output": Projection(bias=bias)}
        )

    def _expand(self, tracer: Tracer, x: int) -> int:
        *both, output = self._contents.values()
        y = tracer.node(Multiply(), *(tracer.call(part, x, units=self.hidden) for part in both))
        y = tracer.node(Dropout(self.dropout), y) if self.dropout else y
        return tracer.call(output, y, units=tracer.spec(x).size)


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
            self.hidden = _optional(hidden, "hidden")
            self.norm_first = arguments.flag(norm_first, "norm_first")
        self.activation = checked_activation(activation, "TransformerBlock")
        self.heads, self.causal, self.rotary = inner.heads, inner.causal, inner.rotary
        self.bias = inner.bias
        parts: dict[str, Layer] = {
            "norm1": LayerNorm(eps=eps, bias=bias),
            "attention": inner,
            "norm2": LayerNorm(eps=eps, bias=bias),
            "hidden": Projection(activation=activation, bias=bias),
            "output": Projection(bias=bias),
        }
        norms_last = "attention", "norm1", "hidden", "output", "norm2"
        self._adopt(parts if norm_first else {name: parts[name] for name in norms_last})

    @property
    def _rates(self) -> tuple[float, ...]:
        return self.dropout if isinstance(self.dropout, tuple) else (self.dropout,) * 4

    def _expand(self, tracer: Tracer, x: int) -> int:
        parts = self._contents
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
