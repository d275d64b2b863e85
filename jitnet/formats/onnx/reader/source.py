"""The layers that a model has turned into so far, and the supplies of their weights."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from jitnet.formats.builder import Arrays, Builder
from jitnet.formats.reading import as_weights
from jitnet.graph import VARYING, Spec
from jitnet.layers import AsSequence, Dense, Embedding, Flatten, Layer, Reshape, Unembedding
from jitnet.layers.values import Input, Value
from jitnet.runtime import Floats
from jitnet.support import Shape
from jitnet.weights import Supply

ROWS = "rows"  # beside a matrix "W": the row of the layer's matrix that each of its own is
_serial_numbers = itertools.count()


class Source:
    """An input, or one call of a layer. Calls that reach no output cost nothing."""

    def __init__(self, maker: Layer | Input, *inputs: "Source", weights: Arrays | None = None):
        self.maker: Any = maker
        self.inputs, self.weights = inputs, weights or {}
        made = maker if isinstance(maker, Input) else maker(*(Value(x.spec) for x in inputs))
        self.spec: Spec = made._spec
        self.is_shared = False  # several nodes read it
        self.owner = ""  # the layer that the file names its weights after
        self.serial_number = next(_serial_numbers)
        # So that readers of the same numbers have one source. A cycle would keep the file mapped.
        self.picks = WeakValueDictionary[Any, Source]()

    @property
    def varies(self) -> bool:
        return self.spec.steps == VARYING

    @property
    def shape(self) -> Shape:
        """That of one sample, where two sides mean a sequence; or if lengths vary, of one step."""
        return self.spec.shape if self.varies else self.spec.described()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def then(self, layer: Layer, **weights: Any) -> "Source":
        return Source(layer, self, weights=weights)

    def can_take_in(self, *kinds: type) -> bool:
        """Whether this is such a layer, and may be changed to do its one reader's work too."""
        return isinstance(self.maker, kinds) and not self.is_shared

    def amended(self, weights: Arrays, **options: Any) -> "Source":
        layer = type(self.maker)(**self.maker.config() | options)
        return Source(layer, *self.inputs, weights=self.weights | weights)

    def reshaped(self, shape: Shape) -> "Source":
        if shape == self.shape:
            return self
        if self.varies:
            raise ValueError(
                f"it works on parts of each step, {shape}, which jitnet can do only if the number "
                "of steps is fixed; pass input_shape=(steps, features)."
            )
        if isinstance(self.maker, Reshape | Flatten | AsSequence):
            return self.inputs[0].reshaped(shape)
        view = self.then(Flatten()) if self.spec.steps or len(shape) == 1 else self
        if len(shape) > 1:
            view = view.then(AsSequence(shape[1]) if len(shape) == 2 else Reshape(shape))
        return self.picks.setdefault(shape, view)


def upstream(outputs: Iterable[Source]) -> list[Source]:
    """Return all that leads to these outputs, oldest first."""
    needed = set(waiting := list(outputs))
    while waiting:
        waiting += (new := set(waiting.pop().inputs) - needed)
        needed |= new
    return sorted(needed, key=lambda source: source.serial_number)


def add_layers(
    builder: Builder,
    sources: list[Source],
    values: dict[Source, Value],
    release: Callable[[], None],
) -> None:
    """Extend the inputs' `values` to all sources. Layers with the very same weights become one."""
    glimpses = Counter(_identity(source, _glimpse) for source in sources)
    layers: dict[Any, Layer] = {}
    tables: dict[Source, dict[Source, Embedding]] = {}  # those that each value is made of
    for source in sources:
        tables[source] = {k: v for each in source.inputs for k, v in tables[each].items()}
        if source in values:
            continue
        layer, supplies = source.maker, _supplies(source.weights, release)
        if glimpses[_identity(source, _glimpse)] > 1 and _may_be_shared(source):
            layer = layers.setdefault(_identity(source, fingerprint), layer)
        if isinstance(layer, Embedding):
            tables[source][source] = layer
        if tied := next((v for k, v in tables[source].items() if _is_tied(source, k)), None):
            layer, supplies = Unembedding(tied), {}
        values[source] = builder.add(layer, *(values[x] for x in source.inputs), weights=supplies)
        release()


def _supplies(weights: Arrays, release: Callable[[], None]) -> dict[str, Supply]:
    """Only a supply reads its array, and it then has `release` give that memory back."""

    def supply(array: NDArray[Any], rows: Any) -> Supply:
        def fill(out: Floats) -> None:
            if out.shape != array.shape:
                raise ValueError(f"it has weights of shape {array.shape} where {out.shape} fits.")
            with np.errstate(over="ignore", invalid="ignore"):
                out[rows] = array
            release()
            as_weights(out)

        return Supply(fill, array.dtype.name if array.itemsize == 2 else "float32")

    arrays = dict(weights)
    rows = arrays.pop(ROWS, ...)
    return {name: supply(array, rows if name == "W" else ...) for name, array in arrays.items()}


def _may_be_shared(source: Source) -> bool:
    """Equal vectors, or matrices of one number, may be first values and no sign of sharing."""
    arrays = source.weights.values()
    return any(source.owner or (a.ndim > 1 and (a != a.flat[0]).any()) for a in arrays)


def _identity(source: Source, summary: Callable[[NDArray[Any]], Any]) -> Any:
    arrays = source.weights
    maker = repr(source.maker) if arrays else None
    return source.owner, maker, *arrays, *map(summary, arrays.values())


def _glimpse(array: NDArray[Any]) -> Any:
    return array.shape, array.flat[:16].tobytes()


def fingerprint(array: NDArray[Any]) -> tuple[Shape, bytes]:
    return array.shape, hashlib.sha256(np.ascontiguousarray(array).view(np.uint8).data).digest()


def _is_tied(source: Source, embedding: Source) -> bool:
    is_bare = isinstance(source.maker, Dense) and list(source.weights) == ["W"]
    return (
        is_bare
        and len(source.inputs[0].spec.shape) == 1
        and np.array_equal(source.weights["W"].T, embedding.weights["W"])
    )
