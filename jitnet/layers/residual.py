"""The residual block."""

from collections.abc import Sequence
from typing import Any

from jitnet.layers.activation import activated, checked_activation
from jitnet.layers.base import Layer
from jitnet.layers.merge import Add
from jitnet.layers.rows import adopted, as_layers, require_distinct
from jitnet.layers.tracing import Tracer
from jitnet.support import Fixed


class Residual(Fixed, Layer):
    """activation(layers(x) + shortcut(x)). Without a shortcut, x itself is added."""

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
        self._given = main + side
        require_distinct(self._given, "Residual")
        self._main, self._side = adopted(main), adopted(side)
        self._own_children()

    @property
    def layers(self) -> list[Layer]:
        return list(self._main)

    @property
    def shortcut(self) -> list[Layer]:
        return list(self._side)

    def config(self) -> dict[str, Any]:
        return super().config() | {"shortcut": self.shortcut or None}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_given": []}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        self._own_children()

    def _own_children(self) -> None:
        for child in self._main + self._side:
            child._take_ownership()

    def _children(self) -> dict[str, Layer]:
        rows = {"layers": self._main, "shortcut": self._side}
        return {f"{name}.{i}": layer for name, row in rows.items() for i, layer in enumerate(row)}

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        main = tracer.row(self._main, *xs)
        with tracer.naming("shortcut"):
            side = tracer.row(self._side, *xs)
        if tracer.spec(main) != tracer.spec(side):
            raise ValueError(
                f"its layers give {tracer.spec(main).shape} but its shortcut gives "
                f"{tracer.spec(side).shape}; they must match."
            )
        return activated(tracer, tracer.node(Add(), main, side), self.activation)
