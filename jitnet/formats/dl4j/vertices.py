"""The vertices of a ComputationGraph that join, cut or scale values."""

from jitnet import layers
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import Node
from jitnet.formats.dl4j.reshaping import flattened
from jitnet.formats.reading import field
from jitnet.kernels.normalize import SHORTEST
from jitnet.support import arguments

OPERATIONS: dict[str, type[layers.Layer]] = {
    "Add": layers.Add,
    "Average": layers.Add,
    "Max": layers.Maximum,
    "Product": layers.Multiply,
    "Subtract": layers.Subtract,
}


def _require_alike(x: Signal, others: tuple[Signal, ...]) -> None:
    for other in others:
        other.require(x.form, x.channels_last)
        if other.folded != x.folded:
            raise ValueError("it joins rows that are steps with rows that are samples.")


def merge(b: Builder, node: Node, x: Signal, *others: Signal) -> Signal:
    _require_alike(x, others)
    axis = field(node.spec, "mergeAxis", int, 1)
    if x.form != "flat" and axis not in ((len(x.value.shape), -1) if x.channels_last else (1,)):
        raise ValueError(f"jitnet joins only along the channels, not along axis {axis}.")
    return b.add(layers.Concat(), x, *others) if others else x


def element_wise(b: Builder, node: Node, x: Signal, *others: Signal) -> Signal:
    _require_alike(x, others)
    operation = arguments.choice(field(node.spec, "op", str), "op", OPERATIONS)
    if not others:
        return x
    y = b.add(OPERATIONS[operation](), x, *others)
    return b.add(layers.Rescale(1 / (1 + len(others))), y) if operation == "Average" else y


def distance(b: Builder, node: Node, x: Signal, *others: Signal) -> Signal:
    """A vector's length is its dot product with its own direction."""
    _require_alike(x, others)
    difference = flattened(b, b.add(layers.Subtract(), x, *others))._replace(order=None)
    return b.add(layers.Dot(), difference, b.add(layers.Normalize(), difference))


def subset(b: Builder, node: Node, x: Signal) -> Signal:
    x.require(x.form, False)
    first, last = (
        arguments.whole(field(node.spec, key, int), key, least=0) for key in ("from", "to")
    )
    return b.add(layers.Slice(first, last + 1), x)


def scale(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Rescale(field(node.spec, "scaleFactor", float)), x)


def shift(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Rescale(1, field(node.spec, "shiftFactor", float)), x)


def normalize(b: Builder, node: Node, x: Signal) -> Signal:
    """x / max(its length, eps), over a whole sample."""
    axes = field(node.spec, "dimension", list, [])
    if x.form == "sequence" or axes not in ([], list(range(1, 1 + len(x.spec.shape)))):
        raise ValueError("jitnet gives unit length only to a whole row or image.")
    eps = arguments.real(field(node.spec, "eps", float, 1e-8), "eps", least=SHORTEST)
    y = b.add(layers.Rescale(SHORTEST / eps), flattened(b, x))  # which makes our floor DL4J's
    y = b.add(layers.Normalize(), y)._replace(order=None)
    return b.add(layers.Reshape(x.spec.shape), y) if x.form == "image" else y
