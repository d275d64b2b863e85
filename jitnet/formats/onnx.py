"""Writing a Net as an ONNX model that takes and gives the same arrays as `predict`."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jitnet import layers
from jitnet.formats import limits
from jitnet.formats.exporting import entries_for, mean_and_std, plain_classes, predicting_graph
from jitnet.graph import INPUT, OUTPUT
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.layers.merge import Add
from jitnet.net import Net
from jitnet.support import Shape, blaming, extras
from jitnet.version import VERSION

OPSET, IR_VERSION = 17, 8
MOST_WEIGHTS = 500_000_000  # a protobuf message ends at 2 GiB
PLAIN_ACTIVATIONS = {
    "identity": "Identity",
    "relu": "Relu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "tanh": "Tanh",
}


def write(net: Net) -> bytes:
    onnx = extras.require("onnx", "onnx")
    limits.require_at_most(net.params.size, MOST_WEIGHTS, "parameters")
    writer = Writer(onnx, net.input_shape)
    graph = predicting_graph(net)
    values = {graph.inputs[INPUT]: writer.value}
    for number, (node, write_layer) in entries_for(graph, LAYERS, "ONNX").items():
        writer.value, *others = (values[source] for source in node.inputs)
        writer.input_shape, writer.output_shape = graph.specs_into(node)[0].shape, node.spec.shape
        with blaming(node.label):
            write_layer(writer, node.op, *others)
        values[number] = writer.value
    writer.value = values[graph.outputs[OUTPUT]]
    writer.channels_last()
    writer.nodes.append(onnx.helper.make_node("Identity", [writer.x], ["output"]))

    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (("input", net.input_shape), ("output", net.output_shape))
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph(writer.nodes, "net", inputs, outputs, writer.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jitnet",
        producer_version=VERSION,
    )
    labels = {"classes": plain_classes(net), "columns": net.columns}
    onnx.helper.set_model_props(model, {key: json.dumps(v) for key, v in labels.items() if v})
    return bytes(model.SerializeToString())


class Value(NamedTuple):
    name: str
    is_image: bool
    transposed: bool  # its channels come first


class Writer:
    """Nodes in the making. `x` names the current value.

    ONNX's windows want channels first, so an image is transposed only when the next node minds.
    """

    def __init__(self, onnx: Any, shape: Shape) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.x, self.is_image, self.transposed = "input", len(shape) == 3, False
        self.input_shape = self.output_shape = shape  # of the layer that is being written

    @property
    def value(self) -> Value:
        return Value(self.x, self.is_image, self.transposed)

    @value.setter
    def value(self, value: Value) -> None:
        self.x, self.is_image, self.transposed = value

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"constant_{len(self.constants)}"
        array: Any = np.array(values, dtype, order="C")
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def by_channel(self, values: ArrayLike) -> str:
        return self.constant(np.reshape(values, (-1, 1, 1) if self.transposed else -1))

    def apply(self, operator: str, *others: str, **attributes: Any) -> str:
        """Replace the current value by `operator(x, *others)`, and return its name."""
        name = f"{operator}_{len(self.nodes)}"
        node = self._onnx.helper.make_node(operator, [self.x, *others], [name], name, **attributes)
        self.nodes.append(node)
        self.x = name
        return name

    def reshape(self, shape: Shape) -> None:
        self.apply("Reshape", self.integers([-1, *shape]))

    def channels_first(self) -> None:
        if self.is_image and not self.transposed:
            self.apply("Transpose", perm=[0, 3, 1, 2])
            self.transposed = True

    def channels_last(self) -> None:
        if self.transposed:
            self.apply("Transpose", perm=[0, 2, 3, 1])
            self.transposed = False


def _activate(writer: Writer, name: str | None, alpha: float | None = None) -> None:
    if name in ("leaky_relu", "elu"):
        alpha = ACTIVATIONS[name].alpha if alpha is None else alpha
        writer.apply("Elu" if name == "elu" else "LeakyRelu", alpha=alpha)
    elif name in PLAIN_ACTIVATIONS:
        writer.apply(PLAIN_ACTIVATIONS[name])
    elif name in ("relu6", "hardtanh"):
        writer.apply("Clip", *map(writer.constant, (0, 6) if name == "relu6" else (-1, 1)))
    elif name == "hardsigmoid":
        writer.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
    elif name == "softmax":
        writer.channels_last()
        writer.apply("Softmax", axis=-1)
    elif name is not None:
        x = writer.x
        _gate(writer, name)
        writer.apply("Mul", x)


def _gate(writer: Writer, name: str) -> None:
    """Compute g(x), for an activation of the form x * g(x)."""
    if name == "gelu":
        writer.apply("Div", writer.constant(math.sqrt(2)))
        writer.apply("Erf")
        writer.apply("Add", writer.constant(1))
        writer.apply("Mul", writer.constant(0.5))
    elif name == "silu":
        writer.apply("Sigmoid")
    elif name == "mish":
        writer.apply("Softplus")
        writer.apply("Tanh")
    elif name == "cube":
        writer.apply("Mul", writer.x)
    else:
        raise ValueError(f"ONNX cannot express {name}.")


def _dense(writer: Writer, layer: layers.Dense) -> None:
    if writer.is_image:
        writer.channels_last()
        writer.apply("Flatten")
    writer.apply("Gemm", *map(writer.constant, layer.params.values()))
    writer.is_image = False


def _conv(writer: Writer, layer: layers.Conv) -> None:
    writer.channels_first()
    weights, *bias = layer.params.values()
    arrays = map(writer.constant, [weights.transpose(3, 2, 0, 1), *bias])
    writer.apply(
        "Conv", *arrays, dilations=layer.dilation, group=layer.groups, **_window(writer, layer)
    )


def _pool(writer: Writer, layer: layers.MaxPool | layers.AvgPool) -> None:
    writer.channels_first()
    writer.apply(
        "MaxPool" if isinstance(layer, layers.MaxPool) else "AveragePool", **_window(writer, layer)
    )


def _window(writer: Writer, layer: layers.Conv | layers.MaxPool | layers.AvgPool) -> dict[str, Any]:
    (top, bottom), (left, right) = layer._slide(writer.input_shape)[1]
    return {"kernel_shape": layer.size, "strides": layer.stride, "pads": [top, left, bottom, right]}


def _global_average(writer: Writer, layer: layers.GlobalAvgPool) -> None:
    writer.apply("ReduceMean", axes=[2, 3] if writer.transposed else [1, 2], keepdims=0)
    writer.is_image = writer.transposed = False


def _maxout(writer: Writer, layer: layers.Maxout) -> None:
    writer.channels_last()
    _slice(writer, [-1], [0], [writer.output_shape[-1] * layer.group])
    writer.reshape((*writer.output_shape, layer.group))
    writer.apply("ReduceMax", axes=[-1], keepdims=0)


def _batch_norm(writer: Writer, layer: layers.BatchNorm) -> None:
    writer.channels_first()
    arrays = layer.params["gamma"], layer.params["beta"], layer.state["mean"], layer.state["var"]
    writer.apply("BatchNormalization", *map(writer.constant, arrays), epsilon=layer.eps)


def _layer_norm(writer: Writer, layer: layers.LayerNorm) -> None:
    """Centre first: ONNX Runtime 1.20 takes mean(x²) - mean(x)² for the variance, which cancels."""
    writer.channels_last()
    x, mean = writer.x, writer.apply("ReduceMean", axes=[-1])
    writer.x = x
    writer.apply("Sub", mean)
    arrays = layer.params["gamma"], layer.params["beta"]
    writer.apply("LayerNormalization", *map(writer.constant, arrays), epsilon=layer.eps)


def _lrn(writer: Writer, layer: layers.LRN) -> None:
    """ONNX's own LRN leans the other way for even sizes, and ONNX Runtime refuses those."""
    writer.channels_last()
    x, size = writer.x, layer.size
    writer.apply("Mul", x)
    writer.reshape((1, writer.input_shape[-1]))
    taps = writer.constant(np.full((1, 1, size), layer.alpha / size))
    writer.apply("Conv", taps, writer.constant([layer.k]), pads=[size // 2, (size - 1) // 2])
    writer.reshape(writer.input_shape)
    writer.apply("Pow", writer.constant(-layer.beta))
    writer.apply("Mul", x)


def _rescale(writer: Writer, layer: layers.Rescale) -> None:
    writer.apply("Mul", writer.by_channel(layer.scale))
    writer.apply("Add", writer.by_channel(layer.offset))


def _standardize(writer: Writer, layer: layers.Standardize) -> None:
    mean, std = mean_and_std(layer)
    writer.apply("Sub", writer.by_channel(mean))
    writer.apply("Div", writer.by_channel(std))


def _add(writer: Writer, layer: Add, other: Value) -> None:
    first, writer.value = writer.value, other
    if first.transposed:
        writer.channels_first()
    else:
        writer.channels_last()
    writer.apply("Add", first.name)


def _pad(writer: Writer, layer: layers.Pad) -> None:
    """A convolution by 1. ONNX Runtime 1.20 fuses a Pad into the next pool, and loses its zeros."""
    writer.channels_first()
    (top, bottom), (left, right) = layer.cells
    depth = writer.input_shape[2]
    ones = writer.constant(np.ones((depth, 1, 1, 1)))
    writer.apply("Conv", ones, group=depth, pads=[top, left, bottom, right])


def _crop(writer: Writer, layer: layers.Crop) -> None:
    (top, bottom), (left, right) = layer.cells
    ends = [writer.input_shape[0] - bottom, writer.input_shape[1] - right]
    _slice(writer, [2, 3] if writer.transposed else [1, 2], [top, left], ends)


def _slice(writer: Writer, axes: list[int], starts: list[int], ends: list[int]) -> None:
    writer.apply("Slice", *map(writer.integers, (starts, ends, axes)))


def _upsample(writer: Writer, layer: layers.Upsample) -> None:
    writer.channels_first()
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    writer.apply("Resize", "", writer.constant([1, 1, *layer.factor]), mode="nearest", **nearest)


def _reshape(writer: Writer, layer: layers.Reshape) -> None:
    writer.channels_last()
    writer.reshape(layer.shape)
    writer.is_image = len(layer.shape) == 3


LAYERS: dict[type, Callable[..., None]] = {
    layers.Dense: _dense,
    layers.Conv: _conv,
    layers.MaxPool: _pool,
    layers.AvgPool: _pool,
    layers.GlobalAvgPool: _global_average,
    layers.Activation: lambda writer, layer: _activate(writer, layer.name, layer.alpha),
    layers.Maxout: _maxout,
    layers.Dropout: lambda writer, layer: None,
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
    layers.LRN: _lrn,
    layers.Rescale: _rescale,
    layers.Standardize: _standardize,
    Add: _add,
    layers.Pad: _pad,
    layers.Crop: _crop,
    layers.Upsample: _upsample,
    layers.Reshape: _reshape,
}
