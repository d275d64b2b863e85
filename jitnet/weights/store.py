"""The store, which holds each layer's weights under the name that a graph's nodes give."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jitnet.runtime import NOTHING, Floats
from jitnet.support import Shape
from jitnet.weights.memory import zeros


class Supply(NamedTuple):
    """Where one array's numbers will come from, once there is room for them."""

    fill: Callable[[Floats], object]  # overwrites a contiguous array of its shape
    stored_as: str = "float32"  # the narrowest type that is known to hold them exactly
    blocks: Callable[[], Any] | None = None  # if that is int8, reads them as `int8.Blocks`

    @classmethod
    def of(cls, values: ArrayLike) -> "Supply":
        return cls(lambda out: np.copyto(out, values, casting="unsafe"))

    def values(self, shape: Shape) -> Floats:
        self.fill(array := np.empty(shape, np.float32))
        return array


class Shapes(NamedTuple):
    """Those of a layer's own arrays, by role: "W" and "b", say, or "mean" and "var"."""

    params: Mapping[str, Shape] = {}
    state: Mapping[str, Shape] = {}  # learned, but not from gradients

    @property
    def all(self) -> dict[str, Shape]:
        return {**self.params, **self.state}


def size_of(shapes: Mapping[str, Shape]) -> int:
    return sum(map(math.prod, shapes.values()))


def views_of(flat: Floats, shapes: Mapping[str, Shape]) -> dict[str, Floats]:
    """Cut a buffer into arrays that lie end to end."""
    views, at = {}, 0
    for role, shape in shapes.items():
        views[role] = flat[at : (at := at + math.prod(shape))].reshape(shape)
    return views


class Weights(NamedTuple):
    """One layer's arrays, end to end in three buffers. Where nothing learns, `grads` is empty.

    A Predictor holds some `apart` from those buffers: packed, or as another layer's array.
    """

    shapes: Shapes
    params: Floats
    state: Floats
    grads: Floats = NOTHING
    apart: Mapping[str, Any] = {}

    @classmethod
    def blank(cls, shapes: Shapes, apart: Mapping[str, Any] = {}) -> "Weights":
        size = size_of({role: each for role, each in shapes.params.items() if role not in apart})
        return cls(shapes, zeros(size), zeros(size_of(shapes.state)), apart=apart)

    @property
    def arrays(self) -> dict[str, Floats]:
        """Those that lie in its buffers."""
        params = {role: each for role, each in self.shapes.params.items() if role not in self.apart}
        return views_of(self.params, params) | views_of(self.state, self.shapes.state)

    @property
    def supplies(self) -> dict[str, Supply]:
        """Those that give its arrays again, in a layer's own weights."""
        packed = {role: held.supply for role, held in self.apart.items()}
        return {role: Supply.of(array) for role, array in self.arrays.items()} | packed

    def fill(self, supplies: Mapping[str, Supply]) -> None:
        for role, array in self.arrays.items():
            supplies[role].fill(array)

    def flat(self, *roles: str) -> list[Any]:
        """Return these arrays as passes take them. One that the layer lacks is empty."""
        held = {role: array.reshape(-1) for role, array in self.arrays.items()} | dict(self.apart)
        return [held.get(role, NOTHING) for role in roles]


NO_WEIGHTS = Weights(Shapes(), NOTHING, NOTHING)
Store: TypeAlias = Mapping[str, Weights]
Supplies: TypeAlias = Mapping[str, Mapping[str, Supply]]  # by a name in a store, and then by role
