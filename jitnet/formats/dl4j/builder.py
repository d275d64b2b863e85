"""What all of the converters share: the graph so far, and the weights that are left."""

import math
from typing import Any, NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats.assembly import GraphAssembly, Weights
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.description import Node
from jitnet.formats.limits import LimitedTracer
from jitnet.formats.reading import Record, field, require_stated
from jitnet.graph import Spec
from jitnet.layers.values import Input, Value
from jitnet.runtime import Floats, Ints

HARD_SIGMOID_SCALE = 1.2  # DL4J's 0.2 x + 0.5 is our x / 6 + 0.5 of 1.2 x


class Signal(NamedTuple):
    """One of our values, and how DL4J holds the same numbers."""

    value: Value
    spec: Spec
    channels_last: bool = False  # of an image or a sequence: NHWC or NWC
    order: Ints | None = None  # of a flat value: DL4J's index for each of our cells
    folded: bool = False  # of a sequence: each step is a row of the batch
    loss: str | None = None

    @property
    def form(self) -> str:
        """What DL4J takes it for."""
        if self.spec.steps and not self.folded:
            return "sequence"
        return "image" if len(self.spec.shape) == 3 else "flat"

    def require(self, form: str, channels_last: bool | None = None) -> None:
        if self.form != form:
            raise ValueError(
                f"it takes {form} data, but gets {self.form} data, {self.value.shape}."
            )
        if form != "flat" and channels_last not in (None, self.channels_last):
            wanted, given = ("last", "first") if channels_last else ("first", "last")
            raise ValueError(f"it takes its channels {wanted}, but gets them {given}.")


class Builder:
    """Each layer is held to the limits as it comes, and takes weights from the vector's front."""

    def __init__(self, weights: Floats, notes: list[str], before_1_0: bool, is_row: bool) -> None:
        self.assembly, self.notes, self.unused = GraphAssembly(), notes, weights
        self.before_1_0, self.is_row = before_1_0, is_row
        self._survey, self._numbers = LimitedTracer(weights.size), dict[Value, int]()

    def input(self, name: str, value: Input, channels_last: bool) -> Signal:
        self._numbers[value] = number = self._survey.input(name, value._spec)
        return Signal(value, self._survey.spec(number), channels_last)

    def add(self, layer: layers.Layer, x: Signal, *others: Signal) -> Signal:
        """Call a layer. DL4J is taken to hold the result as it holds x."""
        values = [each.value for each in (x, *others)]
        number = self._survey.call(layer, *map(self._numbers.__getitem__, values))
        value, spec = self.assembly.add(layer, *values), self._survey.spec(number)
        self._numbers[value] = number
        return x._replace(value=value, spec=spec, loss=None)

    def weights(self, y: Signal) -> Weights:
        """Return the dict for the arrays of the layer that gave y."""
        return self.assembly.weights[y.value._layer]

    def take(self, *shape: int) -> Floats:
        count = math.prod(shape)
        if count > self.unused.size:
            raise ValueError(f"it needs {count:,} more weights, and {self.unused.size:,} remain.")
        taken, self.unused = self.unused[:count], self.unused[count:]
        return taken.reshape(shape)

    def bias(self, spec: Record, size: int) -> Weights:
        return {"b": self.take(size)} if field(spec, "hasBias", bool, True) else {}

    def as_long_as(self, name: str) -> Signal:
        """Return some sequence of numbers that has the steps of this input."""
        for value, number in self._numbers.items():
            if (spec := self._survey.spec(number)).timeline == (name,) and not spec.ids:
                return Signal(value, spec)
        raise ValueError(f"it repeats for each step of {name!r}, which is no input sequence.")

    def in_order(self, x: Signal) -> Signal:
        """Put a flat value's cells where DL4J has them."""
        if x.order is None:
            return x
        return self.add(layers.Gather(np.argsort(x.order).tolist()), x)._replace(order=None)

    def dropout(self, node: Node, x: Signal) -> Signal:
        """A layer's dropout acts on its input, and its number is the share that is kept."""
        kept = settings.number(node.spec, "dropOut")
        if node.spec.get("idropout") is not None:
            dropout = settings.typed(node.spec["idropout"])
            if dropout.key() != "dropout":
                self.notes.append(f"{dropout.name} is left out, which changes only training.")
                return x
            kept = settings.number(dropout.fields, "p")
        return self.add(layers.Dropout(round(1 - kept, 12)), x) if kept and kept != 1 else x

    def activation(self, node: Node, x: Signal) -> Signal:
        function = settings.activation(node.spec)
        _require_known_axis(node, function, x)
        if function.name == "hardsigmoid":
            x = self.add(layers.Rescale(HARD_SIGMOID_SCALE), x)
        return x if function.name == "identity" else self.add(function, x)

    def weighted(
        self, node: Node, x: Signal, cls: type, outputs: int, **options: Any
    ) -> tuple[Signal, Weights]:
        """Add a layer and its activation, and return the dict for its weights too."""
        function, bias = settings.activation(node.spec), field(node.spec, "hasBias", bool, True)
        is_own = function.alpha is None and function.name not in ("identity", "hardsigmoid")
        layer = cls(outputs, activation=function.name if is_own else None, bias=bias, **options)
        y = self.add(layer, x)
        _require_known_axis(node, function, y)
        return (y if is_own else self.activation(node, y)), self.weights(y)


def _require_known_axis(node: Node, function: layers.Activation, x: Signal) -> None:
    """Some releases take a softmax over the last axis, whatever it holds, and others do not."""
    # One release's 1-D convolution moves the channels first, whatever its format.
    are_channels_last = x.channels_last and node.kind != "convolution1d"
    is_by_channel = x.form == "flat" or are_channels_last or node.kind == "cnnloss"
    if function.name == "softmax" and not is_by_channel:
        end = "a CnnLossLayer" if x.form == "image" else "an RnnLossLayer"
        raise ValueError(
            f"DL4J's releases disagree on the axis of a softmax over this {x.form}; for one over "
            f"the channels, move it into {end}."
        )


def stated_inputs(spec: Record, actual: int) -> int:
    require_stated(spec, "nin", actual)
    return actual
