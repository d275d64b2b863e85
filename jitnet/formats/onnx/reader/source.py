"""The layers that a model has turned into so far, and the net that they finally make."""

import hashlib
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.formats.assembly import GraphAssembly, Weights
from jitnet.graph import VARYING, Spec
from jitnet.layers import AsSequence, Dense, Embedding, Flatten, Layer, Reshape, Unembedding
from jitnet.layers.values import Input, Value
from jitnet.support import Shape

_serial_numbers = itertools.count()


class Source:
    """An input, or one call of a layer. Calls that reach no output cost nothing."""

    def __init__(self, maker: Layer | Input, *inputs: "Source", weights: Weights | None = None):
        self.maker: Any = maker
        self.inputs, self.weights = inputs, weights or {}
        made = maker if isinstance(maker, Input) else maker(*(Value(x.spec) for x in inputs))
        self.spec: Spec = made._spec
        self.is_shared = False  # several nodes read it
        self.owner = ""  # the layer that the file names its weights after
        self.serial_number = next(_serial_numbers)
        self.picks: dict[Any, Source] = {}  # so that readers of the same numbers have one source
        self._views: dict[Shape, Source] = {}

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

    def amended(self, weights: Weights, **options: Any) -> "Source":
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
        if shape not in self._views:
            flat = self.then(Flatten()) if self.spec.steps or len(shape) == 1 else self
            if len(shape) > 1:
                flat = flat.then(AsSequence(shape[1]) if len(shape) == 2 else Reshape(shape))
            self._views[shape] = flat
        return self._views[shape]


def assembled(outputs: Iterable[Source]) -> tuple[GraphAssembly, dict[Source, Value]]:
    """Call the layers that lead to these outputs. Those with the very same weights become one."""
    needed = set(waiting := list(outputs))
    while waiting:
        waiting += (new := set(waiting.pop().inputs) - needed)
        needed |= new

    assembly, values = GraphAssembly(), dict[Source, Value]()
    layers: dict[Any, Layer] = {}
    tables: dict[Source, set[Source]] = {}  # the embeddings that each value is made of
    for source in sorted(needed, key=lambda source: source.serial_number):
        tables[source] = set().union(*(tables[each] for each in source.inputs))
        if isinstance(source.maker, Input):
            values[source] = source.maker
            continue
        if isinstance(source.maker, Embedding):
            tables[source].add(source)
        layer, weights = layers.setdefault(_identity(source), source.maker), source.weights
        if table := next((each for each in tables[source] if _is_tied(source, each)), None):
            layer, weights = Unembedding(values[table]._layer), {}
        values[source] = assembly.add(
            layer, *map(values.__getitem__, source.inputs), weights=weights
        )
    return assembly, values


def _identity(source: Source) -> Any:
    """Equal vectors, or matrices of one number, may be first values and no sign of sharing."""
    arrays = source.weights.values()
    if not any(source.owner or (array.ndim > 1 and np.ptp(array)) for array in arrays):
        return source
    return source.owner, repr(source.maker), *source.weights, *map(fingerprint, arrays)


def fingerprint(array: NDArray[Any]) -> tuple[Shape, bytes]:
    return array.shape, hashlib.sha256(np.ascontiguousarray(array).data).digest()


def _is_tied(source: Source, embedding: Source) -> bool:
    is_bare = isinstance(source.maker, Dense) and list(source.weights) == ["W"]
    return (
        is_bare
        and len(source.inputs[0].spec.shape) == 1
        and np.array_equal(source.weights["W"].T, embedding.weights["W"])
    )
