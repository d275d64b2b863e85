"""The residual block."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jitnet.engine.cuts import Cost
from jitnet.engine.plan import Plan, Signal
from jitnet.kernels.add import add_backward, add_forward
from jitnet.kernels.math.matmul import NO_FLOOR
from jitnet.layers.activation import activate, checked_activation
from jitnet.layers.base import Layer, Layout, blaming
from jitnet.layers.rows import adopted, as_layers, build_row, require_distinct
from jitnet.support.arguments import Shape
from jitnet.support.configured import Fixed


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
            child._owned = True

    def _children(self) -> dict[str, Layer]:
        rows = {"layers": self._main, "shortcut": self._side}
        return {f"{name}.{i}": layer for name, row in rows.items() for i, layer in enumerate(row)}

    def _layout(self, shape: Shape, rng: np.random.Generator) -> Layout:
        main = build_row(self._main, shape, rng)
        with blaming("shortcut"):
            side = build_row(self._side, shape, rng)
        if main != side:
            raise ValueError(
                f"its layers give {main} but its shortcut gives {side}; they must match."
            )
        return Layout(main)

    def _costs(self) -> list[Cost]:
        inner = [cost for child in self._main + self._side for cost in child._costs()]
        return [*inner, Cost(math.prod(self.output_shape))]

    def _wire(self, plan: Plan, x: Signal) -> Signal:
        # Both branches read x. Each has its own gradient of it, and the two are added at the end.
        main_dw = None
        if x.dw is not None:
            main_dw = plan.buffer(x.size)
            plan.backward(add_forward.bind(x.dw, x.dw, main_dw, NO_FLOOR, x.size, plan.samples))
        main = plan.add(self._main, Signal(x.shape, x.w, main_dw, spare=False))
        side = plan.add(self._side, Signal(x.shape, x.w, x.dw, spare=False))

        needed = [branch.dw for branch in (main, side) if branch.dw is not None]
        y = Signal(main.shape, plan.buffer(main.size), None)
        if needed:
            y.dw = needed.pop(0) if plan.fast else plan.buffer(y.size)
        plan.forward(add_forward.bind(y.w, main.w, side.w, NO_FLOOR, y.size, plan.samples))
        plan.backward(*(add_backward.bind(dw, y.gradient, y.size, plan.samples) for dw in needed))
        return activate(plan, y, self.activation)
