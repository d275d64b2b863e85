"""The layers that take images."""

from jitnet import layers
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import Builder, Signal, stated_inputs
from jitnet.formats.dl4j.description import Node
from jitnet.formats.reading import field


def convolution(b: Builder, node: Node, x: Signal) -> Signal:
    channels, filters = stated_inputs(node.spec, x.spec.depth), field(node.spec, "nout", int)
    window = settings.window(node.spec)
    y, weights = b.weighted(node, b.dropout(node, x), layers.Conv, filters, **window._asdict())
    weights |= b.bias(node.spec, filters)
    weights["W"] = b.take(filters, channels, *window.size).transpose(2, 3, 1, 0)
    return y


def depthwise(b: Builder, node: Node, x: Signal) -> Signal:
    channels, window = stated_inputs(node.spec, x.spec.depth), settings.window(node.spec)
    filters = channels * field(node.spec, "depthMultiplier", int, 1)
    options = window._asdict() | {"groups": channels}
    y, weights = b.weighted(node, b.dropout(node, x), layers.Conv, filters, **options)
    weights |= b.bias(node.spec, filters)
    weights["W"] = b.take(*window.size, 1, filters)
    return y


def separable(b: Builder, node: Node, x: Signal) -> Signal:
    channels, window = stated_inputs(node.spec, x.spec.depth), settings.window(node.spec)
    copies, filters = field(node.spec, "depthMultiplier", int, 1), field(node.spec, "nout", int)
    first = layers.Conv(channels * copies, **window._asdict(), groups=channels, bias=False)
    between = b.add(first, b.dropout(node, x))
    y, pointwise = b.weighted(node, between, layers.Conv, filters, size=1)
    pointwise |= b.bias(node.spec, filters)
    taps = b.take(copies, channels, *window.size).transpose(2, 3, 1, 0)
    b.weights(between)["W"] = taps.reshape(*window.size, 1, channels * copies)
    pointwise["W"] = b.take(filters, channels * copies, 1, 1).transpose(2, 3, 1, 0)
    return y


def padding(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Pad(settings.margins(node.spec, "padding")), x)


def cropping(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Crop(settings.margins(node.spec, "cropping")), x)


def without_first_lines(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Crop(((1, 0), (1, 0))), x)


def upsampling(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Upsample(settings.upsampling(node.spec)), x)
