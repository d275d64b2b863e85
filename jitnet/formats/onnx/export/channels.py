"""Layers that work within each pixel or step: activations, products, merges and norms."""

import functools
import math
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, OnnxWriter, Written
from jitnet.formats.writing import mean_and_std
from jitnet.kernels.activations import ACTIVATIONS, GELU_CUBIC, GELU_SCALE
from jitnet.kernels.normalize import SHORTEST
from jitnet.layers.embedding import TableProduct
from jitnet.layers.merge import Spread
from jitnet.layers.preprocessing import TargetScale
from jitnet.layers.sequence.attention import HeadNorm, Projection

# ruff: noqa: SIM905
# The operators that are an activation of the same name in lower case.
PLAIN = "Abs Erf Exp HardSwish Log Relu Sigmoid Softplus Softsign Sqrt Tanh".split()
X = "the activation's input"
QUADRATIC = ["Mul", X], ["Mul", 2 * GELU_SCALE * GELU_CUBIC], ["Add", 2 * GELU_SCALE]
# Each step is an operator, and its inputs after the result so far.
FORMULAS: dict[str, list[Any]] = {
    **{operator.lower(): [[operator]] for operator in (*PLAIN, "Identity", "Selu")},
    "relu6": [["Clip", 0, 6]],
    "hardtanh": [["Clip", -1, 1]],
    "cube": [["Mul", X], ["Mul", X]],
    "silu": [["Sigmoid"], ["Mul", X]],
    "mish": [["Softplus"], ["Tanh"], ["Mul", X]],
    "gelu": [["Div", math.sqrt(2)], ["Erf"], ["Add", 1], ["Mul", 0.5], ["Mul", X]],
    "gelu_tanh": [*QUADRATIC, ["Mul", X], ["Sigmoid"], ["Mul", X]],
}


def _activation(writer: OnnxWriter, layer: layers.Activation) -> None:
    name, x = layer.name, writer.x
    if name in FORMULAS:
        for operator, *others in FORMULAS[name]:
            writer.apply(operator, *(x if each is X else writer.constant(each) for each in others))
    elif name in ("leaky_relu", "elu"):
        alpha = ACTIVATIONS[name].alpha if layer.alpha is None else layer.alpha
        writer.apply("Elu" if name == "elu" else "LeakyRelu", alpha=alpha)
    elif name == "hardsigmoid":
        writer.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
    elif name in ("softmax", "log_softmax"):
        writer.channels_last()
        writer.apply("Softmax" if name == "softmax" else "LogSoftmax", axis=-1)
    else:
        raise ValueError(f"ONNX cannot express {name}.")


def _clip(writer: OnnxWriter, layer: layers.Clip) -> None:
    limits = ("" if limit is None else writer.constant(limit) for limit in (layer.low, layer.high))
    writer.apply("Clip", *limits)


def _prelu(writer: OnnxWriter, layer: layers.PReLU) -> None:
    (slope,) = writer.weights(layer, layer.params["slope"])
    writer.apply("PRelu", writer.by_channel(slope))


def _rescale(writer: OnnxWriter, layer: layers.Rescale) -> None:
    scale, offset = writer.weights(layer, np.ravel(layer.scale), np.ravel(layer.offset))
    writer.apply("Mul", writer.by_channel(scale))
    writer.apply("Add", writer.by_channel(offset))


def _standardize(writer: OnnxWriter, layer: layers.Standardize) -> None:
    mean, std = writer.weights(layer, *map(np.ravel, mean_and_std(layer)))
    writer.apply("Sub", writer.by_channel(mean))
    writer.apply("Div", writer.by_channel(std))


def _dense(writer: OnnxWriter, layer: layers.Dense) -> None:
    if writer.is_image:
        writer.channels_last()
        writer.apply("Flatten")
    weights, *bias = writer.weights(layer, *layer.params.values())
    if not writer.input_spec.steps:
        writer.apply("Gemm", weights, *bias)
        return
    writer.apply("MatMul", weights)  # Gemm takes only matrices
    if bias:
        writer.apply("Add", *bias)


def _embedding(writer: OnnxWriter, layer: layers.Embedding) -> None:
    writer.x = writer.node("Gather", *writer.weights(layer, layer.params["W"]), writer.x)


def _table_product(writer: OnnxWriter, op: TableProduct) -> None:
    (table,) = writer.weights(op.embedding, op.embedding.params["W"])
    writer.apply("MatMul", writer.node("Transpose", table, perm=[1, 0]))


def _maxout(writer: OnnxWriter, layer: layers.Maxout) -> None:
    writer.channels_last()
    writer.slice([-1], [0], [writer.output_shape[-1] * layer.group])
    writer.reshape((*writer.output_shape, layer.group))
    writer.apply("ReduceMax", axes=[-1], keepdims=0)


def _elementwise(operator: str, writer: OnnxWriter, layer: layers.Layer, other: Written) -> None:
    writer.apply(operator, writer.alike(other))


def _dot(writer: OnnxWriter, layer: layers.Dot, other: Written) -> None:
    writer.apply("Mul", writer.alike(other))
    writer.apply("ReduceSum", writer.integers([writer.channel_axis]))


def _concat(writer: OnnxWriter, layer: layers.Concat, *others: Written) -> None:
    writer.apply("Concat", *map(writer.alike, others), axis=writer.channel_axis)


def _spread(writer: OnnxWriter, layer: Spread) -> None:
    spec = writer.output_spec
    if spec.steps:
        one, total = writer.integers([1]), writer.steps.total(spec)
        writer.apply("Reshape", writer.integers([-1, 1, spec.depth]))
        writer.apply("Expand", writer.node("Concat", one, total, one, axis=0))
    else:
        writer.reshape((1, 1, spec.depth))
        writer.apply("Expand", writer.integers([1, *spec.shape]))
    writer.transposed = False


def _channels(writer: OnnxWriter, layer: layers.Slice | layers.GaussianSample) -> None:
    first = (layer.start or 0) % writer.input_shape[-1] if isinstance(layer, layers.Slice) else 0
    writer.slice([writer.channel_axis], [first], [first + writer.output_shape[-1]])


def _reshape(writer: OnnxWriter, layer: layers.Reshape | layers.Flatten) -> None:
    writer.channels_last()
    writer.reshape(writer.output_shape)


def _gather(writer: OnnxWriter, layer: layers.Gather) -> None:
    indices, spec = layer.indices, writer.input_spec
    axis = 2 if spec.steps else 1
    if writer.is_image:
        writer.channels_last()
        writer.reshape((spec.size,))
    if indices.min() < 0:  # one zero after the values serves every -1
        writer.apply("Pad", writer.integers([0] * (2 * axis + 1) + [1]))
        indices = np.where(indices < 0, spec.size, indices)
    writer.apply("Gather", writer.constant(indices, np.int32), axis=axis)


def _batch_norm(writer: OnnxWriter, layer: layers.BatchNorm) -> None:
    arrays = layer.params["gamma"], layer.params["beta"], layer.state["mean"], layer.state["var"]
    with writer.channels_second():
        writer.apply("BatchNormalization", *writer.weights(layer, *arrays), epsilon=layer.eps)


def _centre(writer: OnnxWriter) -> None:
    writer.apply("Sub", writer.node("ReduceMean", writer.x, axes=[-1]))


def _layer_norm(writer: OnnxWriter, layer: layers.LayerNorm) -> None:
    """Centre first: ONNX Runtime 1.20 takes mean(x²) - mean(x)² for the variance, which cancels."""
    writer.channels_last()
    _centre(writer)
    arrays = writer.weights(layer, *layer.params.values())
    writer.apply("LayerNormalization", *arrays, epsilon=layer.eps)


def _divide_by_rms(writer: OnnxWriter, eps: float) -> None:
    """Along the last axis. Opset 17 has neither RMSNormalization nor GroupNormalization."""
    node, x = writer.node, writer.x
    mean_square = node("ReduceMean", node("Mul", x, x), axes=[-1])
    writer.apply("Div", node("Sqrt", node("Add", mean_square, writer.constant(eps))))


def _rms_norm(writer: OnnxWriter, layer: layers.RMSNorm) -> None:
    writer.channels_last()
    _divide_by_rms(writer, layer.eps)
    writer.apply("Mul", *writer.weights(layer, layer.params["gamma"]))


def _head_norm(writer: OnnxWriter, layer: HeadNorm) -> None:
    writer.channels_last()
    width = layer.params["gamma"].size
    writer.reshape((writer.input_spec.depth // width, width))
    _rms_norm(writer, layer)
    writer.reshape(writer.output_shape)


def _group_norm(writer: OnnxWriter, layer: layers.GroupNorm) -> None:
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


def _lrn(writer: OnnxWriter, layer: layers.LRN) -> None:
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


def _normalize(writer: OnnxWriter, layer: layers.Normalize) -> None:
    length = writer.node("ReduceL2", writer.x, axes=[writer.channel_axis])
    writer.apply("Div", writer.node("Max", length, writer.constant(SHORTEST)))


LAYERS: Entries = {
    layers.Activation: _activation,
    layers.Clip: _clip,
    layers.PReLU: _prelu,
    layers.Dropout: lambda writer, layer: None,
    layers.Rescale: _rescale,
    TargetScale: _rescale,
    layers.Standardize: _standardize,
    layers.Dense: _dense,
    layers.Maxout: _maxout,
    layers.Add: functools.partial(_elementwise, "Add"),
    layers.Subtract: functools.partial(_elementwise, "Sub"),
    layers.Multiply: functools.partial(_elementwise, "Mul"),
    layers.Divide: functools.partial(_elementwise, "Div"),
    layers.Maximum: functools.partial(_elementwise, "Max"),
    layers.Dot: _dot,
    layers.Concat: _concat,
    Spread: _spread,
    layers.Slice: _channels,
    layers.GaussianSample: _channels,
    layers.Embedding: _embedding,
    TableProduct: _table_product,
    layers.Gather: _gather,
    layers.Flatten: _reshape,
    layers.Reshape: _reshape,
    Projection: _dense,
    HeadNorm: _head_norm,
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
    layers.RMSNorm: _rms_norm,
    layers.GroupNorm: _group_norm,
    layers.LRN: _lrn,
    layers.Normalize: _normalize,
}
