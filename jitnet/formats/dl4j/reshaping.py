"""Between flat rows, images and sequences.

DL4J mostly keeps channels first and we keep them last, so the two flatten in different orders.
Where it can, the dense layer beside a reshaping makes up for that with the order of its weights.
"""

import math
import reprlib

import numpy as np

from jitnet import layers
from jitnet.formats import limits
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import Node
from jitnet.formats.reading import field
from jitnet.graph import VARYING
from jitnet.runtime import Ints
from jitnet.support import Shape, arguments


def flat_order(shape: Shape, channels_last: bool) -> Ints | None:
    """Return where DL4J flattens each of our cells to, or None if it is the same place."""
    depth, places = shape[-1], math.prod(shape[:-1])
    if channels_last or depth == 1 or places == 1:
        return None
    return np.arange(places * depth).reshape(depth, places).T.ravel()


def flattened(b: Builder, x: Signal) -> Signal:
    if x.form == "flat":
        return x
    if x.spec.steps == VARYING:
        raise ValueError("it needs a fixed length; pass input_shape=(steps, features).")
    y = b.add(layers.Flatten() if x.spec.steps else layers.Reshape(x.spec.size), x)
    return y._replace(order=flat_order(x.value.shape, x.channels_last))


def shaped(b: Builder, x: Signal, shape: Shape, channels_last: bool) -> Signal:
    """Make a flat value an image of this shape, or a sequence of (steps, features)."""
    if x.folded:
        raise ValueError("jitnet cannot reshape the steps of a sequence.")
    if math.prod(shape) != x.spec.size:
        raise ValueError(f"its input, {x.spec.shape}, does not have as many values as {shape}.")
    order = flat_order(shape, channels_last)
    if order is None:
        x = b.in_order(x)
    elif x.order is not None or not _reorder_dense(b, x, order):
        cells = order if x.order is None else np.argsort(x.order)[order]
        x = b.add(layers.Gather(cells.tolist()), x)
    layer = layers.Reshape(shape) if len(shape) == 3 else layers.AsSequence(shape[1])
    return b.add(layer, x)._replace(channels_last=channels_last, order=None)


def _reorder_dense(b: Builder, x: Signal, order: Ints) -> bool:
    """Have the dense layer that gave x, if there is one, give its units in this order."""
    value = x.value
    while isinstance(value._layer, layers.Activation | layers.Dropout):
        (value,) = value._sources
    if not (b.is_row and isinstance(value._layer, layers.Dense)):  # in a graph, others may read it
        return False
    weights = b.assembly.weights[value._layer]
    weights.update({name: values[..., order] for name, values in weights.items()})
    return True


def _require_stated_image(node: Node, x: Signal) -> None:
    if any(stated := settings.image_shape(node.spec)) and stated != x.spec.shape:
        raise ValueError(f"it expects an image of {stated}, but gets {x.spec.shape}.")


def image_to_flat(b: Builder, node: Node, x: Signal) -> Signal:
    if x.form == "flat":  # DL4J lets it pass
        return x
    _require_stated_image(node, x)
    x.require("image", settings.channels_last(node.spec))
    if node.kind.startswith("tensorflow"):
        return flattened(b, x._replace(channels_last=True))
    return x if node.before_dense and not x.channels_last else flattened(b, x)


def flat_to_image(b: Builder, node: Node, x: Signal) -> Signal:
    channels_last = settings.channels_last(node.spec)
    if x.form == "flat":
        image = arguments.shape(settings.image_shape(node.spec), "its image")
        return shaped(b, x, image, channels_last)
    x.require("image")
    _require_stated_image(node, x)
    return x


def fold(b: Builder, node: Node, x: Signal) -> Signal:
    """Our layers act on each step as it is."""
    if x.form == "flat":
        return x
    x.require("sequence", settings.channels_last(node.spec))
    return x._replace(folded=True)


def unfold(b: Builder, node: Node, x: Signal) -> Signal:
    """Rows that never were steps become sequences of one step."""
    if x.form == "sequence":
        return x
    channels_last = settings.channels_last(node.spec)
    if x.folded:
        return x._replace(folded=False, channels_last=channels_last)
    return shaped(b, flattened(b, x), (1, x.spec.size), channels_last)


def sequence_to_flat(b: Builder, node: Node, x: Signal) -> Signal:
    return flattened(b, x)


def reshape(b: Builder, node: Node, x: Signal, channels_last: bool) -> Signal:
    """`channels_last` is how the layers after it read the result."""
    if (order := field(node.spec, "reshapeOrder", str, "c")) != "c":
        raise ValueError(f"jitnet cannot reshape in the order {order!r}.")
    is_vertex = node.kind == "reshapevertex"
    stated = field(node.spec, "newShape" if is_vertex else "targetShape", list)
    has_batch = is_vertex or field(node.spec, "hasMiniBatchDimension", bool, False)
    sides = [arguments.whole(side, "a side of its shape") for side in stated[has_batch:][:4]]
    x = flattened(b, x)
    if not 1 <= len(sides) <= 3 or math.prod(sides) != x.spec.size or x.folded:
        raise ValueError(
            f"jitnet cannot make {reprlib.repr(stated)} of samples of {x.value.shape}."
        )
    if len(sides) == 1:
        return x
    return shaped(b, x, tuple(sides if channels_last else [*sides[1:], sides[0]]), channels_last)


def repeat(b: Builder, node: Node, x: Signal) -> Signal:
    x.require("flat")
    steps = arguments.whole(field(node.spec, "n", int), "n", most=limits.MOST_LAYERS)
    y = shaped(b, b.add(layers.Concat(), *[x] * steps), (steps, x.spec.size), True)
    return y._replace(channels_last=settings.channels_last(node.spec))
