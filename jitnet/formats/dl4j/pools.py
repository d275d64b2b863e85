"""Pooling, of images and of sequences."""

from jitnet import layers
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import Node
from jitnet.formats.dl4j.reshaping import shaped
from jitnet.formats.reading import field
from jitnet.graph import VARYING
from jitnet.layers.sliding import slide

WAYS = {"MAX": "max", "AVG": "mean", "SUM": "sum"}


def _way(node: Node, *known: str) -> str:
    if (kind := field(node.spec, "poolingType", str)) not in known:
        raise ValueError(f"jitnet has no {kind} pooling.")
    return WAYS[kind]


def _counts_padding(b: Builder, node: Node, way: str) -> bool:
    """Our pools ignore their padding.

    DL4J's took it for zeros: its maximum before 1.0, and its average unless a file says otherwise.
    """
    counted: bool = field(node.spec, "avgPoolIncludePadInDivisor", bool, True)
    return counted if way == "mean" else b.before_1_0


def _undilated(window: settings.Window) -> settings.Window:
    if window.dilation != (1, 1):
        raise ValueError(f"jitnet's pools have no dilation, and this one's is {window.dilation}.")
    return window


def of_image(b: Builder, node: Node, x: Signal) -> Signal:
    (size, stride, _, pad), way = _undilated(settings.window(node.spec)), _way(node, "MAX", "AVG")
    if _counts_padding(b, node, way):
        _, margins = slide(x.spec.shape, size, stride, pad)
        pad = (0, 0), (0, 0)
        if margins != pad:
            x = b.add(layers.Pad(margins), x)
    pool = layers.AvgPool if way == "mean" else layers.MaxPool
    return b.add(pool(size, stride=stride, pad=pad), x)


def of_sequence(b: Builder, node: Node, x: Signal) -> Signal:
    window, way = _undilated(settings.window_of_steps(node.spec)), _way(node, "MAX", "AVG")
    size, stride = window.size[0], window.stride[0]
    pad = window.pad if isinstance(window.pad, str) else window.pad[0]
    if _counts_padding(b, node, way):
        ends = _same_ends(x, size, stride) if isinstance(pad, str) else pad
        x, pad = b.add(layers.Pad1D(ends), x) if any(ends) else x, (0, 0)
    pool = layers.AvgPool1D if way == "mean" else layers.MaxPool1D
    return b.add(pool(size, stride=stride, pad=pad), x)


def _same_ends(x: Signal, size: int, stride: int) -> tuple[int, int]:
    if stride == 1 or size <= 2:  # the windows then start where they do for any length
        return (size - 1) // 2, size // 2
    if x.spec.steps == VARYING:
        raise ValueError("its zeros depend on the length; pass input_shape=(steps, features).")
    return slide((x.spec.steps, 1, 1), (size, 1), (stride, 1), "same")[1][0]


def of_all(b: Builder, node: Node, x: Signal) -> Signal:
    x.require("sequence" if x.spec.steps else "image")
    way, usual = _way(node, *WAYS), [2] if x.spec.steps else [2, 3]
    axes = field(node.spec, "poolingDimensions", list, usual)
    if axes != [axis - x.channels_last for axis in usual]:
        raise ValueError(f"jitnet pools only over time or height and width, not over axes {axes}.")
    collapsed, depth = field(node.spec, "collapseDimensions", bool, True), x.spec.depth
    if x.spec.steps:
        y = b.add(layers.SequencePool(way), x)
        return y if collapsed else shaped(b, y, (1, depth), x.channels_last)
    height, width, _ = x.spec.shape
    y = b.add(layers.MaxPool((height, width)) if way == "max" else layers.GlobalAvgPool(), x)
    if way == "sum":
        y = b.add(layers.Rescale(x.spec.pixels), y)
    shape = (depth,) if collapsed else (1, 1, depth)
    return y if y.spec.shape == shape else b.add(layers.Reshape(shape), y)
