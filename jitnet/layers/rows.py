"""Layers as a Net holds them, and as a layer that contains others does."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jitnet.layers.base import Layer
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


def adopted(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Return the free layers themselves, and copies of those that have an owner."""
    copies: dict[int, Any] = {}  # one memo for all, so that a tie leads to the other's copy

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

    def _adopt(self, *rows: Sequence[Layer]) -> list[tuple[Layer, ...]]:
        self._given = [layer for row in rows for layer in row]
        if (depth := 1 + max(map(depth_of, self._given), default=0)) > MOST_DEPTH:
            raise ValueError(
                f"{type(self).__name__}: blocks are nested {depth} deep here, and the limit is "
                f"{MOST_DEPTH}. A graph has no limit: call the layers, join their results with "
                "jn.Add(), and use Net.from_graph."
            )
        require_distinct(self._given, type(self).__name__)
        own = adopted(self._given)
        for layer in own:
            layer._take_ownership()
        ends = itertools.accumulate(map(len, rows), initial=0)
        return [own[start:stop] for start, stop in itertools.pairwise(ends)]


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
