"""A layer's arrays: how it declares them, and the named views that users see."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.graph import Spec
from jitnet.runtime import Floats
from jitnet.support import Shape, as_numeric
from jitnet.weights import Shapes


class Declared(NamedTuple):
    """An array that is yet to be made. `first` is its values, or `first(out, rng)` draws them."""

    shape: Shape
    first: Any | Callable[[Floats, np.random.Generator], None] = 0.0
    penalised: bool = False  # by L1 and L2

    def fill(self, out: Floats, rng: np.random.Generator) -> None:
        if callable(self.first):
            self.first(out, rng)
        else:
            out[...] = self.first


class Layout(NamedTuple):
    """What a layer makes of its inputs. Working it out allocates nothing and changes nothing."""

    output: Spec
    params: Mapping[str, Declared] = {}
    state: Mapping[str, Declared] = {}

    @property
    def arrays(self) -> dict[str, Declared]:
        return {**self.params, **self.state}

    @property
    def shapes(self) -> Shapes:
        kinds = self.params, self.state
        return Shapes(*({role: array.shape for role, array in kind.items()} for kind in kinds))


def assign(target: Floats, values: Any, name: str) -> None:
    """Copy a user's values into a buffer that must stay where it is."""
    array = as_numeric(values, name)
    if array.shape != target.shape:
        raise ValueError(f"{name} has shape {target.shape}, got values of shape {array.shape}.")
    target[...] = array


class Views(dict[str, Floats]):
    """Named, writable views of a flat buffer. Assigning to a name copies into its view."""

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
