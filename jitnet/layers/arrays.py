"""A layer's arrays: how it declares them, and the named views that users see."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.graph import Spec
from jitnet.runtime import Floats
from jitnet.support import Shape, as_numeric, require_finite


class Declared(NamedTuple):
    """An array that is yet to be made. `first` is its values, or `first(out, rng)` draws them."""

    shape: Shape
    first: Any | Callable[[Floats, np.random.Generator], None] = 0.0
    penalised: bool = False  # by L1 and L2


class Layout(NamedTuple):
    """What a layer makes of its inputs. Working it out allocates nothing and changes nothing."""

    output: Spec
    params: Mapping[str, Declared] = {}
    state: Mapping[str, Declared] = {}

    @property
    def shapes(self) -> tuple[dict[str, Shape], dict[str, Shape]]:
        return shapes_of(self.params), shapes_of(self.state)


def shapes_of(arrays: Mapping[str, Declared]) -> dict[str, Shape]:
    return {name: array.shape for name, array in arrays.items()}


def size_of(arrays: Mapping[str, Declared]) -> int:
    return sum(math.prod(array.shape) for array in arrays.values())


def fill(flat: Floats, arrays: Mapping[str, Declared], rng: np.random.Generator) -> None:
    for name, view in Views.over(flat, shapes_of(arrays)).items():
        if callable(first := arrays[name].first):
            first(view, rng)
        else:
            require_finite(np.asarray(first), name)
            view[...] = first


def assign(target: Floats, values: Any, name: str) -> None:
    """Copy a user's values into a buffer that must stay where it is."""
    array = as_numeric(values, name)
    if array.shape != target.shape:
        raise ValueError(f"{name} has shape {target.shape}, got values of shape {array.shape}.")
    target[...] = array


class Views(dict[str, Floats]):
    """Named, writable views of a flat buffer. Assigning to a name copies into its view."""

    @classmethod
    def over(cls, flat: Floats, shapes: Mapping[str, Shape]) -> "Views":
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=np.int64)
        pieces = zip(shapes.items(), np.split(flat, ends), strict=False)
        return cls({name: piece.reshape(shape) for (name, shape), piece in pieces})

    def __missing__(self, name: str) -> Floats:
        if not self:
            raise KeyError(
                f"There is no {name!r}: the layer has no such arrays, or is not built yet. "
                "Put it in a Net or call build, and then set them."
            )
        raise KeyError(f"There is no {name!r}, only {', '.join(map(repr, self))}.")

    def __setitem__(self, name: str, values: Any) -> None:
        assign(self[name], values, name)

    def update(self, *others: Any, **named: Any) -> None:
        for name, values in dict(*others, **named).items():
            self[name] = values

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)
