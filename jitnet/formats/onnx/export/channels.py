"""Layers that mix, join or choose channels."""

import functools

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Value, Writer
from jitnet.layers.embedding import TableProduct
from jitnet.layers.merge import Spread
from jitnet.layers.sequence.attention import Projection


def _dense(writer: Writer, layer: layers.Dense) -> None:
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


def _embedding(writer: Writer, layer: layers.Embedding) -> None:
    writer.x = writer.node("Gather", *writer.weights(layer, layer.params["W"]), writer.x)


def _table_product(writer: Writer, op: TableProduct) -> None:
    (table,) = writer.weights(op.embedding, op.embedding.params["W"])
    writer.apply("MatMul", writer.node("Transpose", table, perm=[1, 0]))


def _maxout(writer: Writer, layer: layers.Maxout) -> None:
    writer.channels_last()
    writer.slice([-1], [0], [writer.output_shape[-1] * layer.group])
    writer.reshape((*writer.output_shape, layer.group))
    writer.apply("ReduceMax", axes=[-1], keepdims=0)


def _elementwise(operator: str, writer: Writer, layer: layers.Layer, other: Value) -> None:
    writer.apply(operator, writer.alike(other))


def _dot(writer: Writer, layer: layers.Dot, other: Value) -> None:
    writer.apply("Mul", writer.alike(other))
    writer.apply("ReduceSum", writer.integers([writer.channel_axis]))


def _concat(writer: Writer, layer: layers.Concat, *others: Value) -> None:
    writer.apply("Concat", *map(writer.alike, others), axis=writer.channel_axis)


def _spread(writer: Writer, layer: Spread) -> None:
    spec = writer.output_spec
    if spec.steps:
        one, total = writer.integers([1]), writer.steps.total(spec)
        writer.apply("Reshape", writer.integers([-1, 1, spec.depth]))
        writer.apply("Expand", writer.node("Concat", one, total, one, axis=0))
    else:
        writer.reshape((1, 1, spec.depth))
        writer.apply("Expand", writer.integers([1, *spec.shape]))
    writer.transposed = False


def _channels(writer: Writer, layer: layers.Slice | layers.GaussianSample) -> None:
    first = layer._channels(writer.input_shape[-1]).start if isinstance(layer, layers.Slice) else 0
    writer.slice([writer.channel_axis], [first], [first + writer.output_shape[-1]])


def _reshape(writer: Writer, layer: layers.Reshape | layers.Flatten) -> None:
    writer.channels_last()
    writer.reshape(writer.output_shape)


def _gather(writer: Writer, layer: layers.Gather) -> None:
    indices, spec = layer.indices, writer.input_spec
    axis = 2 if spec.steps else 1
    if writer.is_image:
        writer.channels_last()
        writer.reshape((spec.size,))
    if indices.min() < 0:  # one zero after the values serves every -1
        writer.apply("Pad", writer.integers([0] * (2 * axis + 1) + [1]))
        indices = np.where(indices < 0, spec.size, indices)
    writer.apply("Gather", writer.constant(indices, np.int32), axis=axis)


LAYERS: Entries = {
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
}
