"""The norms."""

import math

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Writer
from jitnet.kernels.normalize import SHORTEST


def _batch_norm(writer: Writer, layer: layers.BatchNorm) -> None:
    writer.channels_first()
    arrays = layer.params["gamma"], layer.params["beta"], layer.state["mean"], layer.state["var"]
    with writer.steps_last():
        writer.apply("BatchNormalization", *writer.weights(layer, *arrays), epsilon=layer.eps)


def _centre(writer: Writer) -> None:
    writer.apply("Sub", writer.node("ReduceMean", writer.x, axes=[-1]))


def _layer_norm(writer: Writer, layer: layers.LayerNorm) -> None:
    """Centre first: ONNX Runtime 1.20 takes mean(x²) - mean(x)² for the variance, which cancels."""
    writer.channels_last()
    _centre(writer)
    writer.apply(
        "LayerNormalization", *writer.weights(layer, *layer.params.values()), epsilon=layer.eps
    )


def _divide_by_rms(writer: Writer, eps: float) -> None:
    """Along the last axis. Opset 17 has neither RMSNormalization nor GroupNormalization."""
    node, x = writer.node, writer.x
    mean_square = node("ReduceMean", node("Mul", x, x), axes=[-1])
    writer.apply("Div", node("Sqrt", node("Add", mean_square, writer.constant(eps))))


def _rms_norm(writer: Writer, layer: layers.RMSNorm) -> None:
    writer.channels_last()
    _divide_by_rms(writer, layer.eps)
    writer.apply("Mul", *writer.weights(layer, layer.params["gamma"]))


def _group_norm(writer: Writer, layer: layers.GroupNorm) -> None:
    writer.channels_first()
    *sides, depth = writer.input_shape
    writer.reshape((layer.groups, math.prod(writer.input_shape) // layer.groups))
    for _ in range(2):  # the second takes off what rounding left of a large mean
        _centre(writer)
    _divide_by_rms(writer, layer.eps)
    writer.reshape((depth, *sides))
    gamma, beta = writer.weights(layer, layer.params["gamma"], layer.params["beta"])
    writer.apply("Mul", writer.by_channel(gamma))
    writer.apply("Add", writer.by_channel(beta))


def _lrn(writer: Writer, layer: layers.LRN) -> None:
    """ONNX's own LRN leans the other way for even sizes, and ONNX Runtime refuses those."""
    writer.channels_last()
    x, size = writer.x, layer.size
    writer.apply("Mul", x)
    writer.apply("Reshape", writer.integers([-1, 1, writer.input_shape[-1]]))
    taps = writer.constant(np.full((1, 1, size), layer.alpha / size))
    writer.apply("Conv", taps, writer.constant([layer.k]), pads=[size // 2, (size - 1) // 2])
    writer.apply("Reshape", writer.node("Shape", x))
    writer.apply("Pow", writer.constant(-layer.beta))
    writer.apply("Mul", x)


def _normalize(writer: Writer, layer: layers.Normalize) -> None:
    length = writer.node("ReduceL2", writer.x, axes=[writer.channel_axis])
    writer.apply("Div", writer.node("Max", length, writer.constant(SHORTEST)))


LAYERS: Entries = {
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
    layers.RMSNorm: _rms_norm,
    layers.GroupNorm: _group_norm,
    layers.LRN: _lrn,
    layers.Normalize: _normalize,
}
