"""Layers that are made of rows of other layers."""

from collections.abc import Sequence
from typing import Any

from jitnet.layers.activation import activated, checked_activation
from jitnet.layers.base import Layer
from jitnet.layers.merge import Add
from jitnet.layers.rows import Container, as_layers
from jitnet.layers.tracing import Tracer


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
        (self._main,) = self._adopt(as_layers(layers, "Block: layers"))

    @property
    def layers(self) -> list[Layer]:
        """The layers that it contains, in order."""
        return list(self._main)

    @property
    def _input_counts(self) -> tuple[int, float]:  # type: ignore[override]
        return self._main[0]._input_counts if self._main else (1, 1)

    def _children(self) -> dict[str, Layer]:
        return {f"layers.{i}": layer for i, layer in enumerate(self._main)}

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        return tracer.row(self._main, *xs)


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
        self._main, self._side = self._adopt(main, side)

    @property
    def layers(self) -> list[Layer]:
        """The layers of the main path, in order."""
        return list(self._main)

    @property
    def shortcut(self) -> list[Layer]:
        """The layers of the shortcut, in order. There are none if x itself is added."""
        return list(self._side)

    def config(self) -> dict[str, Any]:
        return super().config() | {"shortcut": self.shortcut or None}

    def _children(self) -> dict[str, Layer]:
        rows = {"layers": self._main, "shortcut": self._side}
        return {f"{name}.{i}": layer for name, row in rows.items() for i, layer in enumerate(row)}

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        main = tracer.row(self._main, *xs)
        with tracer.naming("shortcut"):
            side = tracer.row(self._side, *xs)
        if tracer.spec(main).described() != tracer.spec(side).described():
            raise ValueError(
                f"its layers give {tracer.spec(main).described()} but its shortcut gives "
                f"{tracer.spec(side).described()}; they must match."
            )
        return activated(tracer, tracer.node(Add(), main, side), self.activation)
