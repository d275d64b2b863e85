"""The state of a conversion, and how values pass between flat rows, images and sequences.

DL4J mostly keeps channels first and we keep them last, so the two flatten in different orders.
Where it can, the dense layer beside a reshaping makes up for that with the order of its weights.
"""

import math
import reprlib
from typing import Any, NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats import limits
from jitnet.formats.builder import Arrays, Builder
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.description import Vertex
from jitnet.formats.reading import Record, field
from jitnet.graph import VARYING, Spec
from jitnet.layers.values import Value
from jitnet.runtime import Floats, Ints
from jitnet.support import Shape, arguments

HARD_SIGMOID_SCALE = 1.2  # DL4J's 0.2 x + 0.5 is our x / 6 + 0.5 of 1.2 x


class Activations(NamedTuple):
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


class Conversion:
    """What all the converters share: the graph so far, and the weights that none has taken yet."""

    def __init__(self, weights: Floats, notes: list[str], before_1_0: bool, is_row: bool) -> None:
        self.builder, self.notes, self.unused = Builder(weights.size), notes, weights
        self.before_1_0, self.is_row = before_1_0, is_row

    def add(self, layer: layers.Layer, x: Activations, *others: Activations) -> Activations:
        """Call a layer. DL4J is taken to hold the result as it holds x."""
        value = self.builder.add(layer, *(each.value for each in (x, *others)))
        return x._replace(value=value, spec=self.builder.specs[value], loss=None)

    def weights(self, y: Activations) -> Arrays:
        """Return the dict for the arrays of the layer that gave y."""
        return self.builder.weights[y.value._layer]

    def take(self, *shape: int) -> Floats:
        count = math.prod(shape)
        if count > self.unused.size:
            raise ValueError(f"it needs {count:,} more weights, and {self.unused.size:,} remain.")
        taken, self.unused = self.unused[:count], self.unused[count:]
        return taken.reshape(shape)

    def bias(self, spec: Record, size: int) -> Arrays:
        return {"b": self.take(size)} if field(spec, "hasBias", bool, True) else {}

    def as_long_as(self, name: str) -> Activations:
        """Return some sequence of numbers that has the steps of this input."""
        for value, spec in self.builder.specs.items():
            if spec.timeline == (name,) and not spec.ids:
                return Activations(value, spec)
        raise ValueError(f"it repeats for each step of {name!r}, which is no input sequence.")

    def in_order(self, x: Activations) -> Activations:
        """Put a flat value's cells where DL4J has them."""
        if x.order is None:
            return x
        return self.add(layers.Gather(np.argsort(x.order).tolist()), x)._replace(order=None)

    def dropout(self, vertex: Vertex, x: Activations) -> Activations:
        """A layer's dropout acts on its input, and its number is the share that is kept."""
        kept = settings.number(vertex.spec, "dropOut")
        if vertex.spec.get("idropout") is not None:
            dropout = settings.typed(vertex.spec["idropout"])
            if dropout.key() != "dropout":
                self.notes.append(f"{dropout.name} is left out, which changes only training.")
                return x
            kept = settings.number(dropout.fields, "p")
        return self.add(layers.Dropout(round(1 - kept, 12)), x) if kept and kept != 1 else x

    def activation(self, vertex: Vertex, x: Activations) -> Activations:
        function = settings.activation(vertex.spec)
        _require_known_axis(vertex, function, x)
        if function.name == "hardsigmoid":
            x = self.add(layers.Rescale(HARD_SIGMOID_SCALE), x)
        return x if function.name == "identity" else self.add(function, x)

    def weighted(
        self, vertex: Vertex, x: Activations, cls: type, outputs: int, **options: Any
    ) -> tuple[Activations, Arrays]:
        """Add a layer and its activation, and return the dict for its weights too."""
        function, bias = settings.activation(vertex.spec), field(vertex.spec, "hasBias", bool, True)
        is_own = function.alpha is None and function.name not in ("identity", "hardsigmoid")
        layer = cls(outputs, activation=function.name if is_own else None, bias=bias, **options)
        y = self.add(layer, x)
        _require_known_axis(vertex, function, y)
        return (y if is_own else self.activation(vertex, y)), self.weights(y)


def _require_known_axis(vertex: Vertex, function: layers.Activation, x: Activations) -> None:
    """Some releases take a softmax over the last axis, whatever it holds, and others do not."""
    # One release's 1-D convolution moves the channels first, whatever its format.
    are_channels_last = x.channels_last and vertex.kind != "convolution1d"
    is_by_channel = x.form == "flat" or are_channels_last or vertex.kind == "cnnloss"
    if function.name == "softmax" and not is_by_channel:
        end = "a CnnLossLayer" if x.form == "image" else "an RnnLossLayer"
        raise ValueError(
            f"DL4J's releases disagree on the axis of a softmax over this {x.form}; for one over "
            f"the channels, move it into {end}."
        )


# Reshaping


def flat_order(shape: Shape, channels_last: bool) -> Ints | None:
    """Return where DL4J flattens each of our cells to, or None if it is the same place."""
    depth, places = shape[-1], math.prod(shape[:-1])
    if channels_last or depth == 1 or places == 1:
        return None
    return np.arange(places * depth).reshape(depth, places).T.ravel()


def flattened(c: Conversion, x: Activations) -> Activations:
    if x.form == "flat":
        return x
    if x.spec.steps == VARYING:
        raise ValueError("it needs a fixed length; pass input_shape=(steps, features).")
    y = c.add(layers.Flatten() if x.spec.steps else layers.Reshape(x.spec.size), x)
    return y._replace(order=flat_order(x.value.shape, x.channels_last))


def shaped(c: Conversion, x: Activations, shape: Shape, channels_last: bool) -> Activations:
    """Make a flat value an image of this shape, or a sequence of (steps, features)."""
    if x.folded:
        raise ValueError("jitnet cannot reshape the steps of a sequence.")
    if math.prod(shape) != x.spec.size:
        raise ValueError(f"its input, {x.spec.shape}, does not have as many values as {shape}.")
    order = flat_order(shape, channels_last)
    if order is None:
        x = c.in_order(x)
    elif x.order is not None or not _reorder_dense(c, x, order):
        cells = order if x.order is None else np.argsort(x.order)[order]
        x = c.add(layers.Gather(cells.tolist()), x)
    layer = layers.Reshape(shape) if len(shape) == 3 else layers.AsSequence(shape[1])
    return c.add(layer, x)._replace(channels_last=channels_last, order=None)


def _reorder_dense(c: Conversion, x: Activations, order: Ints) -> bool:
    """Have the dense layer that gave x, if there is one, give its units in this order."""
    value = x.value
    while isinstance(value._layer, layers.Activation | layers.Dropout):
        (value,) = value._sources
    if not (c.is_row and isinstance(value._layer, layers.Dense)):  # in a graph, others may read it
        return False
    weights = c.builder.weights[value._layer]
    weights.update({name: values[..., order] for name, values in weights.items()})
    return True


def _require_stated_image(vertex: Vertex, x: Activations) -> None:
    if any(stated := settings.image_shape(vertex.spec)) and stated != x.spec.shape:
        raise ValueError(f"it expects an image of {stated}, but gets {x.spec.shape}.")


def image_to_flat(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    if x.form == "flat":  # DL4J lets it pass
        return x
    _require_stated_image(vertex, x)
    x.require("image", settings.channels_last(vertex.spec))
    if vertex.kind.startswith("tensorflow"):
        return flattened(c, x._replace(channels_last=True))
    return x if vertex.before_dense and not x.channels_last else flattened(c, x)


def flat_to_image(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    channels_last = settings.channels_last(vertex.spec)
    if x.form == "flat":
        image = arguments.shape(settings.image_shape(vertex.spec), "its image")
        return shaped(c, x, image, channels_last)
    x.require("image")
    _require_stated_image(vertex, x)
    return x


def fold(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """Our layers act on each step as it is."""
    if x.form == "flat":
        return x
    x.require("sequence", settings.channels_last(vertex.spec))
    return x._replace(folded=True)


def unfold(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """Rows that never were steps become sequences of one step."""
    if x.form == "sequence":
        return x
    channels_last = settings.channels_last(vertex.spec)
    if x.folded:
        return x._replace(folded=False, channels_last=channels_last)
    return shaped(c, flattened(c, x), (1, x.spec.size), channels_last)


def reshape(c: Conversion, vertex: Vertex, x: Activations, channels_last: bool) -> Activations:
    """`channels_last` is how the layers after it read the result."""
    if (order := field(vertex.spec, "reshapeOrder", str, "c")) != "c":
        raise ValueError(f"jitnet cannot reshape in the order {order!r}.")
    is_vertex = vertex.kind == "reshapevertex"
    stated = field(vertex.spec, "newShape" if is_vertex else "targetShape", list)
    has_batch = is_vertex or field(vertex.spec, "hasMiniBatchDimension", bool, False)
    sides = [arguments.whole(side, "a side of its shape") for side in stated[has_batch:][:4]]
    x = flattened(c, x)
    if not 1 <= len(sides) <= 3 or math.prod(sides) != x.spec.size or x.folded:
        raise ValueError(
            f"jitnet cannot make {reprlib.repr(stated)} of samples of {x.value.shape}."
        )
    if len(sides) == 1:
        return x
    return shaped(c, x, tuple(sides if channels_last else [*sides[1:], sides[0]]), channels_last)


def repeat(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    x.require("flat")
    steps = arguments.whole(field(vertex.spec, "n", int), "n", most=limits.MOST_LAYERS)
    y = shaped(c, c.add(layers.Concat(), *[x] * steps), (steps, x.spec.size), True)
    return y._replace(channels_last=settings.channels_last(vertex.spec))
