"""Writing a Net as an ONNX model that takes and gives the same arrays as `predict`."""

import functools
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jitnet import layers
from jitnet.data.table_input import Table
from jitnet.formats import limits
from jitnet.formats.exporting import entries_for, mean_and_std, plain_classes, predicting_graph
from jitnet.graph import Spec
from jitnet.kernels.activations import ACTIVATIONS, GELU_CUBIC, GELU_SCALE
from jitnet.kernels.normalize import SHORTEST
from jitnet.layers.embedding import TableProduct
from jitnet.layers.merge import Spread
from jitnet.net import Net
from jitnet.support import Shape, blaming, extras
from jitnet.version import VERSION

OPSET, IR_VERSION = 17, 8
MOST_WEIGHTS = 500_000_000  # a protobuf message ends at 2 GiB
PLAIN_ACTIVATIONS = {
    "exp": "Exp",
    "hardswish": "HardSwish",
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
    writer, graph, values, inputs = Writer(onnx), predicting_graph(net), {}, []
    for name, number in graph.inputs.items():
        if isinstance(net._wiring.inputs[name], Table):
            raise ValueError("ONNX cannot express a Table; save the net as .safetensors.")
        spec = graph.nodes[number].spec
        values[number] = Value(name, len(spec.shape) == 3, False)
        inputs.append(writer.declared(name, spec))
    for number, (node, write_layer) in entries_for(graph, LAYERS, "ONNX").items():
        writer.value, *others = (values[source] for source in node.inputs)
        writer.input_shape, writer.output_shape = graph.specs_into(node)[0].shape, node.spec.shape
        with blaming(node.label):
            write_layer(writer, node.op, *others)
        values[number] = writer.value
    outputs: list[Any] = []
    for name in map(str, graph.outputs):
        writer.value, spec = values[graph.outputs[name]], graph.nodes[graph.outputs[name]].spec
        writer.channels_last()
        while name in [each.name for each in inputs + outputs]:  # ONNX has one set of names
            name += "_out"
        writer.nodes.append(onnx.helper.make_node("Identity", [writer.x], [name]))
        outputs.append(writer.declared(name, spec))

    model = onnx.helper.make_model(
        onnx.helper.make_graph(writer.nodes, "net", inputs, outputs, writer.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jitnet",
        producer_version=VERSION,
    )
    labels = {"classes": plain_classes(net), "columns": net.columns, "metadata": net.metadata}
    with blaming("metadata"):
        texts = {key: json.dumps(v, default=_as_list) for key, v in labels.items() if v}
    onnx.helper.set_model_props(model, texts)
    return bytes(model.SerializeToString())


def _as_list(value: object) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"ONNX keeps it as JSON, which cannot hold a {type(value).__name__}.")
    return value.tolist()


class Value(NamedTuple):
    name: str
    is_image: bool
    transposed: bool  # its channels come first


class Writer:
    """Nodes in the making. `x` names the current value.

    ONNX's windows want channels first, so an image is transposed only when the next node minds.
    """

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.x, self.is_image, self.transposed = "", False, False
        self.input_shape: Shape = ()  # of the layer that is being written
        self.output_shape: Shape = ()

    def declared(self, name: str, spec: Spec) -> Any:
        """Describe an input or an output of the model."""
        types = self._onnx.TensorProto
        kind, shape = (types.INT64, ()) if spec.ids else (types.FLOAT, spec.shape)
        return self._onnx.helper.make_tensor_value_info(name, kind, ["batch", *shape])

    @property
    def value(self) -> Value:
        return Value(self.x, self.is_image, self.transposed)

    @value.setter
    def value(self, value: Value) -> None:
        self.x, self.is_image, self.transposed = value

    def constant(self, values: ArrayLike, dtype: type = np.float32) -> str:
        name = f"/constant_{len(self.constants)}"
        array: Any = np.array(values, dtype, order="C")
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def integers(self, values: ArrayLike) -> str:
        return self.constant(values, np.int64)

    def by_channel(self, values: ArrayLike) -> str:
        return self.constant(np.reshape(values, (-1, 1, 1) if self.transposed else -1))

    def apply(self, operator: str, *others: str, **attributes: Any) -> str:
        """Replace the current value by `operator(x, *others)`, and return its name."""
        name = f"/{operator}_{len(self.nodes)}"
        node = self._onnx.helper.make_node(operator, [self.x, *others], [name], name, **attributes)
        self.nodes.append(node)
        self.x = name
        return name

    def reshape(self, shape: Shape) -> None:
        self.apply("Reshape", self.integers([-1, *shape]))

    @property
    def channel_axis(self) -> int:
        return 1 if self.transposed else -1

    def alike(self, other: Value) -> str:
        """Return the name of another value, with its channels where the current one has them."""
        current, self.value = self.value, other
        if current.transposed:
            self.channels_first()
        else:
            self.channels_last()
        name, self.value = self.x, current
        return name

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
    elif name == "gelu_tanh":
        x = writer.x
        writer.apply("Mul", x)
        writer.apply("Mul", writer.constant(2 * GELU_SCALE * GELU_CUBIC))
        writer.apply("Add", writer.constant(2 * GELU_SCALE))
        writer.apply("Mul", x)
        writer.apply("Sigmoid")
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


def _conv_transpose(writer: Writer, layer: layers.ConvTranspose) -> None:
    writer.channels_first()
    weights, *bias = layer.params.values()
    window, ((top, bottom), (left, right)) = layer._spread(writer.input_shape)
    below = window.height - (window.out_height - 1) * window.stride_y - window.size_y
    beside = window.width - (window.out_width - 1) * window.stride_x - window.size_x
    writer.apply(
        "ConvTranspose",
        *map(writer.constant, [weights.transpose(3, 2, 0, 1), *bias]),
        kernel_shape=layer.size,
        strides=layer.stride,
        pads=[top, left, bottom, right],
        output_padding=[below, beside],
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


def _global_max(writer: Writer, layer: layers.GlobalMaxPool) -> None:
    writer.apply("ReduceMax", axes=[2, 3] if writer.transposed else [1, 2], keepdims=0)
    writer.is_image = writer.transposed = False


def _prelu(writer: Writer, layer: layers.PReLU) -> None:
    writer.apply("PRelu", writer.by_channel(layer.params["slope"]))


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


def _divide_by_rms(writer: Writer, eps: float) -> None:
    """Along the last axis. Opset 17 has neither RMSNormalization nor GroupNormalization."""
    x = writer.x
    writer.apply("Mul", x)
    writer.apply("ReduceMean", axes=[-1])
    writer.apply("Add", writer.constant(eps))
    rms, writer.x = writer.apply("Sqrt"), x
    writer.apply("Div", rms)


def _rms_norm(writer: Writer, layer: layers.RMSNorm) -> None:
    writer.channels_last()
    _divide_by_rms(writer, layer.eps)
    writer.apply("Mul", writer.by_channel(layer.params["gamma"]))


def _group_norm(writer: Writer, layer: layers.GroupNorm) -> None:
    writer.channels_first()
    *sides, depth = writer.input_shape
    writer.reshape((layer.groups, math.prod(writer.input_shape) // layer.groups))
    for _ in range(2):  # the second takes off what rounding left of a large mean
        x, mean = writer.x, writer.apply("ReduceMean", axes=[-1])
        writer.x = x
        writer.apply("Sub", mean)
    _divide_by_rms(writer, layer.eps)
    writer.reshape((depth, *sides))
    writer.apply("Mul", writer.by_channel(layer.params["gamma"]))
    writer.apply("Add", writer.by_channel(layer.params["beta"]))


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


def _elementwise(operator: str, writer: Writer, layer: layers.Layer, other: Value) -> None:
    writer.apply(operator, writer.alike(other))


def _dot(writer: Writer, layer: layers.Dot, other: Value) -> None:
    writer.apply("Mul", writer.alike(other))
    writer.apply("ReduceSum", writer.integers([writer.channel_axis]))


def _concat(writer: Writer, layer: layers.Concat, *others: Value) -> None:
    writer.apply("Concat", *map(writer.alike, others), axis=writer.channel_axis)


def _spread(writer: Writer, layer: Spread) -> None:
    writer.reshape((1, 1, writer.output_shape[-1]))
    writer.apply("Expand", writer.integers([1, *writer.output_shape]))
    writer.is_image, writer.transposed = True, False


def _channels(writer: Writer, layer: layers.Slice | layers.GaussianSample) -> None:
    first = layer._channels(writer.input_shape[-1]).start if isinstance(layer, layers.Slice) else 0
    _slice(writer, [writer.channel_axis], [first], [first + writer.output_shape[-1]])


def _normalize(writer: Writer, layer: layers.Normalize) -> None:
    x = writer.x
    writer.apply("ReduceL2", axes=[writer.channel_axis])
    length, writer.x = writer.apply("Max", writer.constant(SHORTEST)), x
    writer.apply("Div", length)


def _embedding(writer: Writer, layer: layers.Embedding) -> None:
    ids, writer.x = writer.x, writer.constant(layer.params["W"])
    writer.apply("Gather", ids)


def _table_product(writer: Writer, op: TableProduct) -> None:
    writer.apply("MatMul", writer.constant(op.embedding.params["W"].T))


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
    if layer.mode == "nearest":
        grid, how = "asymmetric", {"mode": "nearest", "nearest_mode": "floor"}
    else:
        grid, how = "align_corners" if layer.align_corners else "half_pixel", {"mode": "linear"}
    scales = writer.constant([1, 1, *layer.factor])
    writer.apply("Resize", "", scales, coordinate_transformation_mode=grid, **how)


def _reshape(writer: Writer, layer: layers.Reshape | layers.Flatten) -> None:
    writer.channels_last()
    writer.reshape(writer.output_shape)
    writer.is_image = len(writer.output_shape) == 3


LAYERS: dict[type, Callable[..., None]] = {
    layers.Dense: _dense,
    layers.Conv: _conv,
    layers.ConvTranspose: _conv_transpose,
    layers.MaxPool: _pool,
    layers.AvgPool: _pool,
    layers.GlobalAvgPool: _global_average,
    layers.GlobalMaxPool: _global_max,
    layers.Activation: lambda writer, layer: _activate(writer, layer.name, layer.alpha),
    layers.PReLU: _prelu,
    layers.Maxout: _maxout,
    layers.Dropout: lambda writer, layer: None,
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
    layers.RMSNorm: _rms_norm,
    layers.GroupNorm: _group_norm,
    layers.LRN: _lrn,
    layers.Rescale: _rescale,
    layers.Standardize: _standardize,
    layers.Add: functools.partial(_elementwise, "Add"),
    layers.Subtract: functools.partial(_elementwise, "Sub"),
    layers.Multiply: functools.partial(_elementwise, "Mul"),
    layers.Dot: _dot,
    layers.Concat: _concat,
    Spread: _spread,
    layers.Slice: _channels,
    layers.GaussianSample: _channels,
    layers.Normalize: _normalize,
    layers.Embedding: _embedding,
    TableProduct: _table_product,
    layers.Flatten: _reshape,
    layers.Pad: _pad,
    layers.Crop: _crop,
    layers.Upsample: _upsample,
    layers.Reshape: _reshape,
}
