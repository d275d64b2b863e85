"""Layers as a Net holds them, and layers that are made of others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from jitnet.layers.activation import activated, checked_activation
from jitnet.layers.base import Layer
from jitnet.layers.merge import Add
from jitnet.layers.tracing import Tracer
from jitnet.support import Fixed, arguments

MOST_DEPTH = 64  # Python copies and pickles by recursion, a dozen calls for each level at most


def as_layers(layers: Any, name: str) -> list[Layer]:
    if isinstance(layers, str) or not isinstance(layers, Iterable):
        raise TypeError(f"{name} must be a list of layers, got {layers!r}.")
    row = list(layers)
    for number, layer in enumerate(row):
        if not isinstance(layer, Layer):
            raise TypeError(f"{name}: entry {number} must be a layer, got {layer!r}.")
    return row


def require_distinct(layers: Sequence[Layer], owner: str) -> None:
    """Refuse one object in two places: the user would expect them to share their weights."""

    def as_given(layer: Layer) -> Iterator[Layer]:
        yield layer
        for child in getattr(layer, "_given", ()) or layer._children().values():
            yield from as_given(child)

    seen: set[int] = set()
    for number, layer in enumerate(layers):
        for part in as_given(layer):
            if id(part) in seen:
                raise ValueError(
                    f"{owner}: layer {number} uses the same {type(part).__name__} object as an "
                    "earlier place; make a new one for each. To share weights, call one layer "
                    "or Block on several values, and use Net.from_graph."
                )
            seen.add(id(part))


def sharing_arrays(layers: Sequence[Layer]) -> dict[int, Any]:
    """Return a memo with which `deepcopy` gives these layers' copies the originals' arrays."""
    parts = (part for layer in layers for part in layer._walk())
    return {id(array): array for part in parts for array in part._own_weights[1:4]}


def adopted(layers: Sequence[Layer], memo: dict[int, Any] | None = None) -> tuple[Layer, ...]:
    """Return the free layers themselves, and copies of those that have an owner."""
    copies = memo or {}  # one memo for all, so that a tie leads to the other's copy

    def taken(layer: Layer) -> Layer:
        is_tied_to_a_copy = any(id(tie) in copies for part in layer._walk() for tie in part._ties())
        return layer._copy_for_another(copies) if layer._owned or is_tied_to_a_copy else layer

    return tuple(map(taken, layers))


def depth_of(layer: Layer) -> int:
    """Count the levels of layers within it."""
    return 1 + max(map(depth_of, layer._children().values()), default=-1)


class Container(Fixed, Layer):
    """A layer that contains others, and owns them."""

    _given: Sequence[Layer] = ()
    _contents: Mapping[str, Layer] = {}  # in the order in which they run, and have their parameters

    def _adopt(self, contents: Mapping[str, Layer]) -> None:
        self._given = list(contents.values())
        if (depth := 1 + max(map(depth_of, self._given), default=0)) > MOST_DEPTH:
            raise ValueError(
                f"{type(self).__name__}: blocks are nested {depth} deep here, and the limit is "
                f"{MOST_DEPTH}. A graph has no limit: call the layers, join their results with "
                "jn.Add(), and use Net.from_graph."
            )
        require_distinct(self._given, type(self).__name__)
        self._contents = dict(zip(contents, adopted(self._given), strict=True))
        for layer in self._contents.values():
            layer._take_ownership()

    def _children(self) -> Mapping[str, Layer]:
        return self._contents

    def _row(self, name: str) -> list[Layer]:
        return [layer for path, layer in self._contents.items() if path.startswith(f"{name}.")]


def numbered(name: str, row: Iterable[Layer]) -> dict[str, Layer]:
    return {f"{name}.{number}": layer for number, layer in enumerate(row)}


def wants_fresh_weights(layers: Sequence[Layer], weights: str | None) -> bool:
    """Read the `weights` option, which layers that another net has trained cannot do without."""
    if weights is not None:
        return arguments.choice(weights, "weights", ["keep", "fresh"]) == "fresh"
    for number, layer in enumerate(layers):
        if any(part._has_learned for part in layer._walk()):
            raise ValueError(
                f"{type(layer).__name__} (layer {number}) has been trained in another net. Pass "
                'weights="fresh" to start anew, as each fold of a cross-validation must, or '
                'weights="keep" to go on from what it has learned.'
            )
    return False


class Block(Container):
    """A row of `layers` as one layer, which has the first's input and the last's output.

    Called on several values in turn, it shares its weights.

    >>> tower = jn.Block([jn.Dense(16, activation="relu"), jn.Dense(4)])
    >>> a, b = jn.Input(10), jn.Input(10)
    >>> net = jn.Net.from_graph({"a": a, "b": b}, jn.Dot()(tower(a), tower(b)))
    >>> list(tower.params)
    ['layers.0.W', 'layers.0.b', 'layers.1.W', 'layers.1.b']
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._adopt(numbered("layers", as_layers(layers, "Block: layers")))

    @property
    def layers(self) -> list[Layer]:
        """The layers that it contains, in order."""
        return self._row("layers")

    @property
    def _input_counts(self) -> tuple[int, float]:  # type: ignore[override]
        return self.layers[0]._input_counts if self._contents else (1, 1)

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        return tracer.row(self.layers, *xs)


class Residual(Container):
    """A skip connection: activation(layers(x) + shortcut(x)).

    `layers` and `shortcut` are lists of layers, which must give the same shape. Without a shortcut,
    x itself is added. `activation` is a name that `Activation` takes.

    >>> block = jn.Residual([jn.Conv(16, 3, pad="same")], shortcut=[jn.Conv(16, 1)])
    >>> block.build((8, 8, 3)).output_shape
    (8, 8, 16)
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        *,
        shortcut: Sequence[Layer] | None = None,
        activation: str | None = None,
    ) -> None:
        main = as_layers(layers, "Residual: layers")
        side = [] if shortcut is None else as_layers(shortcut, "Residual: shortcut")
        self.activation = checked_activation(activation, "Residual")
        self._adopt(numbered("layers", main) | numbered("shortcut", side))

    @property
    def layers(self) -> list[Layer]:
        """The layers of the main path, in order."""
        return self._row("layers")

    @property
    def shortcut(self) -> list[Layer]:
        """The layers of the shortcut, in order. There are none if x itself is added."""
        return self._row("shortcut")

    def config(self) -> dict[str, Any]:
        return super().config() | {"shortcut": self.shortcut or None}

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        main = tracer.row(self.layers, *xs)
        with tracer.naming("shortcut"):
            side = tracer.row(self.shortcut, *xs)
        if tracer.spec(main).described() != tracer.spec(side).described():
            raise ValueError(
                f"its layers give {tracer.spec(main).described()} but its shortcut gives "
                f"{tracer.spec(side).described()}; they must match."
            )
        return activated(tracer, tracer.node(Add(), main, side), self.activation)
