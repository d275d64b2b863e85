"""What a family's functions build with: layers, each with the tensors that hold its weights."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitnet.data.inputs import IDS, TYPES
from jitnet.formats.builder import Builder
from jitnet.formats.huggingface.config import Config
from jitnet.formats.huggingface.tensors import Stored
from jitnet.layers import (
    Add,
    Dense,
    Dropout,
    Embedding,
    Layer,
    Rescale,
    Slice,
    Unembedding,
)
from jitnet.layers.values import Input, Value
from jitnet.net.blueprint import Blueprint
from jitnet.runtime import Doubles, Floats
from jitnet.support import Shape
from jitnet.weights import Supply

# How the names in "architectures" end.
BARE = "Model"
SEQUENCE = "ForSequenceClassification"
TOKENS = "ForTokenClassification"
ANSWERS = "ForQuestionAnswering"
MASKED = "ForMaskedLM"

ENDINGS = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}
Step: TypeAlias = Callable[["Model", Value], Value]
Modules: TypeAlias = Mapping[str, str | Stored]  # by the path of a layer within another


def normal(c: Config, name: str, shape: Shape, rng: np.random.Generator) -> Doubles:
    return rng.normal(0, c.get("initializer_range", float) or 0.02, shape)


class Family(NamedTuple):
    stem: str  # of the names in "architectures"
    prefix: str  # that a model with a head puts before the names of its body
    modules: tuple[str, ...]  # of the body
    defaults: Mapping[str, Any]
    body: Step  # from ids to hidden states
    heads: Mapping[str, Step]
    words: str  # the module of the ids' table
    word_scores: str  # and that of the head's, which may be tied to it
    aliases: Mapping[str, str] = {}
    only: Mapping[str, Any] = {}  # its own options of which one value alone is supported
    draw: Callable[[Config, str, Shape, np.random.Generator], Doubles] = normal  # a new matrix
    is_decoder: bool = False
    has_pooler: bool = False  # even without a head
    has_types: bool = False
    places_follow_pad: bool = False  # the first place is the pad id plus 1

    def drawn(self, config: Config, name: str, shape: Shape, rng: np.random.Generator) -> Floats:
        """Return a tensor as transformers starts it. A weight that is a vector is a norm's gain."""
        if len(shape) == 1:
            return np.full(shape, name.endswith("weight"), np.float32)
        return self.draw(config, name, shape, rng).astype(np.float32)


class Model:
    """A model so far. `names` says where a folder keeps each weight of each of its layers.

    `unheld` has the shapes of the further tensors that transformers expects there.
    """

    table: Embedding

    def __init__(
        self, family: Family, config: Config, supply: Callable[[Stored, Shape], Supply]
    ) -> None:
        self.family, self.config, self._supply = family, config, supply
        self.builder = Builder(sys.maxsize)  # `supply` holds each weight to a tensor of its own
        self.names: dict[Layer, dict[str, Stored]] = {}
        self.unheld: dict[str, Shape] = {}
        self.types: Value | None = None

    def build(self, inputs: Mapping[str, Input], task: str) -> Blueprint:
        by_key = {x.tokens.key: self.builder.input(n, x) for n, x in inputs.items() if x.tokens}
        self.types = by_key.get(TYPES)
        y = self.family.body(self, by_key[IDS])
        if task != BARE:
            y = self.family.heads[task](self, y)
        elif self.family.has_pooler:
            width = y.shape[-1]
            self.unheld |= {"pooler.dense.weight": (width, width), "pooler.dense.bias": (width,)}
        return self.builder.blueprint(inputs if self.types else by_key[IDS], y)

    def add_stored(self, layer: Layer, x: Value, stored: Callable[[str], Stored]) -> Value:
        y = self.builder.add(layer, x)
        shapes = self.builder.shapes[layer]
        names = self.names[layer] = {name: stored(name) for name in shapes}
        self.builder.weights[layer] |= {n: self._supply(names[n], shapes[n]) for n in names}
        return y

    def add(self, layer: Layer, x: Value, at: str = "", modules: Modules | None = None) -> Value:
        """Add the module `at`. If the layer contains others, these are its `modules`."""

        def stored(name: str) -> Stored:
            path, _, role = name.rpartition(".")
            module = modules[path] if modules else ""
            module = Stored(module, transposed=True) if isinstance(module, str) else module
            return module._replace(name=".".join(filter(None, [at, module.name, ENDINGS[role]])))

        return self.add_stored(layer, x, stored)

    def add_table(self, layer: Layer, x: Value, at: str, **arrangement: Any) -> Value:
        return self.add_stored(layer, x, lambda _: Stored(f"{at}.weight", **arrangement))

    def dropout(self, *keys: str) -> list[Layer]:
        """Return a layer for the first of these rates that is set, unless it is 0."""
        return [Dropout(rate)] if (rate := self.config.rate(*keys)) else []

    def dropped(self, x: Value, *keys: str) -> Value:
        return next((self.add(layer, x) for layer in self.dropout(*keys)), x)

    def blocks(self, at: str, count: str = "num_hidden_layers") -> Iterator[str]:
        return (f"{at}.{number}" for number in range(self.config.size(count)))

    def words(self, ids: Value, width: str = "hidden_size") -> Value:
        self.table = Embedding(self.config.size(width))
        return self.add_table(self.table, ids, self.family.words)

    def word_scores(self, x: Value, bias: str = "") -> Value:
        """Score each id. `bias` is the module that may hold a bias in the place of the table's."""
        ids, at = self.config.size("vocab_size"), self.family.word_scores
        offsets = Stored(f"{bias}.bias", rather=f"{at}.bias")
        if not self.config.flag("tie_word_embeddings"):
            names = {"W": Stored(f"{at}.weight", transposed=True), "b": offsets}
            return self.add_stored(Dense(ids, bias=bool(bias)), x, names.__getitem__)
        scores = self.add(Unembedding(self.table), x)
        if not bias:
            return scores
        # An Unembedding has no bias. This is one that learns: a constant 1, times a row of weights.
        one = self.add(Rescale(0, 1), self.add(Slice(0, 1), x))
        row = self.add_stored(Dense(ids, bias=False), one, lambda _: offsets._replace(as_row=True))
        return self.builder.add(Add(), scores, row)


def within(path: str, modules: Modules) -> dict[str, str | Stored]:
    """Return the modules of a layer's parts, as seen from a layer that has it at this path."""
    return {f"{path}.{part}": module for part, module in modules.items()}


def projections(*names: str | Stored) -> Modules:
    return dict(zip(("query", "key", "value", "output"), names, strict=True))


def block_modules(*names: str | Stored) -> Modules:
    """For a TransformerBlock."""
    others = zip(("norm1", "hidden", "output", "norm2"), names[4:], strict=True)
    return within("attention", projections(*names[:4])) | dict(others)


def thirds(name: str, transposed: bool) -> list[Stored]:
    """One module has the queries', the keys' and the values' projections side by side."""
    return [Stored(name, transposed, part, 3) for part in range(3)]


def token_scores(m: Model, x: Value, rates: tuple[str, ...], at: str = "classifier") -> Value:
    return m.add(Dense(m.config.labels), m.dropped(x, *rates), at)


def answer_scores(m: Model, x: Value, rates: tuple[str, ...] = ()) -> Value:
    return m.add(Dense(2), m.dropped(x, *rates), "qa_outputs")
