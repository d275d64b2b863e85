"""Writing a Net as an ONNX model that takes and gives the same arrays as `predict`."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet import extras, layers
from jitnet.arguments import Shape
from jitnet.formats import limits
from jitnet.formats.exporting import closing_activation, export_row, mean_and_std, plain_classes
from jitnet.kernels.activations import ACTIVATIONS
from jitnet.net import Net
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
    graph = Graph(onnx, net.input_shape)
    export_row(net.layers, LAYERS, graph, "ONNX")
    _activate(graph, closing_activation(net))
    graph.channels_last()
    graph.nodes.append(onnx.helper.make_node("Identity", [graph.x], ["output"]))

    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in (("input", net.input_shape), ("output", net.output_shape))
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "net", inputs, outputs, graph.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jitnet",
        producer_version=VERSION,
    )
    labels = {"classes": plain_classes(net), "columns": net.columns}
    onnx.helper.set_model_props(model, {key: json.dumps(v) for key, v in labels.items() if v})
    return bytes(model.SerializeToString())


class Graph:
    """Nodes in the making. `x` names the current value.

    ONNX's windows want channels first, so an image is transposed only when the next node minds.
    """

    def __init__(self, onnx: Any, shape: Shape) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.x, self.is_image, self.transposed = "input", len(shape) == 3, False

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


def _activate(graph: Graph, name: str | None, alpha: float | None = None) -> None:
    if name in ("leaky_relu", "elu"):
        alpha = ACTIVATIONS[name].alpha if alpha is None else alpha
        graph.apply("Elu" if name == "elu" else "LeakyRelu", alpha=alpha)
    elif name in PLAIN_ACTIVATIONS:
        graph.apply(PLAIN_ACTIVATIONS[name])
    elif name in ("relu6", "hardtanh"):
        graph.apply("Clip", *map(graph.constant, (0, 6) if name == "relu6" else (-1, 1)))
    elif name == "hardsigmoid":
        graph.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
    elif name == "softmax":
        graph.channels_last()
        graph.apply("Softmax", axis=-1)
    elif name is not None:
        x = graph.x
        _gate(graph, name)
        graph.apply("Mul", x)


def _gate(graph: Graph, name: str) -> None:
    """Compute g(x), for an activation of the form x * g(x)."""
    if name == "gelu":
        graph.apply("Div", graph.constant(math.sqrt(2)))
        graph.apply("Erf")
        graph.apply("Add", graph.constant(1))
        graph.apply("Mul", graph.constant(0.5))
    elif name == "silu":
        graph.apply("Sigmoid")
    elif name == "mish":
        graph.apply("Softplus")
        graph.apply("Tanh")
    elif name == "cube":
        graph.apply("Mul", graph.x)
    else:
        raise ValueError(f"ONNX cannot express {name}.")


def _dense(graph: Graph, layer: layers.Dense) -> None:
    if graph.is_image:
        graph.channels_last()
        graph.apply("Flatten")
    graph.apply("Gemm", *map(graph.constant, layer.params.values()))
    graph.is_image = False
    _activate(graph, layer.activation)


def _conv(graph: Graph, layer: layers.Conv) -> None:
    graph.channels_first()
    weights, *bias = layer.params.values()
    arrays = map(graph.constant, [weights.transpose(3, 2, 0, 1), *bias])
    graph.apply("Conv", *arrays, dilations=layer.dilation, group=layer.groups, **_window(layer))
    _activate(graph, layer.activation)


def _pool(graph: Graph, layer: layers.MaxPool | layers.AvgPool) -> None:
    graph.channels_first()
    graph.apply("MaxPool" if isinstance(layer, layers.MaxPool) else "AveragePool", **_window(layer))


def _window(layer: layers.Conv | layers.MaxPool | layers.AvgPool) -> dict[str, Any]:
    (top, bottom), (left, right) = layer._margins
    return {"kernel_shape": layer.size, "strides": layer.stride, "pads": [top, left, bottom, right]}


def _global_average(graph: Graph, layer: layers.GlobalAvgPool) -> None:
    graph.apply("ReduceMean", axes=[2, 3] if graph.transposed else [1, 2], keepdims=0)
    graph.is_image = graph.transposed = False


def _maxout(graph: Graph, layer: layers.Maxout) -> None:
    graph.channels_last()
    _slice(graph, [-1], [0], [layer.output_shape[-1] * layer.group])
    graph.reshape((*layer.output_shape, layer.group))
    graph.apply("ReduceMax", axes=[-1], keepdims=0)


def _batch_norm(graph: Graph, layer: layers.BatchNorm) -> None:
    graph.channels_first()
    arrays = layer.params["gamma"], layer.params["beta"], layer.state["mean"], layer.state["var"]
    graph.apply("BatchNormalization", *map(graph.constant, arrays), epsilon=layer.eps)


def _layer_norm(graph: Graph, layer: layers.LayerNorm) -> None:
    """Centre first: ONNX Runtime 1.20 takes mean(x²) - mean(x)² for the variance, which cancels."""
    graph.channels_last()
    x, mean = graph.x, graph.apply("ReduceMean", axes=[-1])
    graph.x = x
    graph.apply("Sub", mean)
    arrays = layer.params["gamma"], layer.params["beta"]
    graph.apply("LayerNormalization", *map(graph.constant, arrays), epsilon=layer.eps)


def _lrn(graph: Graph, layer: layers.LRN) -> None:
    """ONNX's own LRN leans the other way for even sizes, and ONNX Runtime refuses those."""
    graph.channels_last()
    x, size = graph.x, layer.size
    graph.apply("Mul", x)
    graph.reshape((1, layer.input_shape[-1]))
    taps = graph.constant(np.full((1, 1, size), layer.alpha / size))
    graph.apply("Conv", taps, graph.constant([layer.k]), pads=[size // 2, (size - 1) // 2])
    graph.reshape(layer.input_shape)
    graph.apply("Pow", graph.constant(-layer.beta))
    graph.apply("Mul", x)


def _rescale(graph: Graph, layer: layers.Rescale) -> None:
    graph.apply("Mul", graph.by_channel(layer.scale))
    graph.apply("Add", graph.by_channel(layer.offset))


def _standardize(graph: Graph, layer: layers.Standardize) -> None:
    mean, std = mean_and_std(layer)
    graph.apply("Sub", graph.by_channel(mean))
    graph.apply("Div", graph.by_channel(std))


def _residual(graph: Graph, layer: layers.Residual) -> None:
    start = graph.x, graph.is_image, graph.transposed
    export_row(layer.layers, LAYERS, graph, "ONNX")
    main, transposed = graph.x, graph.transposed
    graph.x, graph.is_image, graph.transposed = start
    export_row(layer.shortcut, LAYERS, graph, "ONNX")
    if transposed:
        graph.channels_first()
    else:
        graph.channels_last()
    graph.apply("Add", main)
    _activate(graph, layer.activation)


def _pad(graph: Graph, layer: layers.Pad) -> None:
    """A convolution by 1. ONNX Runtime 1.20 fuses a Pad into the next pool, and loses its zeros."""
    graph.channels_first()
    (top, bottom), (left, right) = layer.cells
    depth = layer.input_shape[2]
    ones = graph.constant(np.ones((depth, 1, 1, 1)))
    graph.apply("Conv", ones, group=depth, pads=[top, left, bottom, right])


def _crop(graph: Graph, layer: layers.Crop) -> None:
    (top, bottom), (left, right) = layer.cells
    ends = [layer.input_shape[0] - bottom, layer.input_shape[1] - right]
    _slice(graph, [2, 3] if graph.transposed else [1, 2], [top, left], ends)


def _slice(graph: Graph, axes: list[int], starts: list[int], ends: list[int]) -> None:
    graph.apply("Slice", *map(graph.integers, (starts, ends, axes)))


def _upsample(graph: Graph, layer: layers.Upsample) -> None:
    graph.channels_first()
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    graph.apply("Resize", "", graph.constant([1, 1, *layer.factor]), mode="nearest", **nearest)


def _reshape(graph: Graph, layer: layers.Reshape) -> None:
    graph.channels_last()
    graph.reshape(layer.shape)
    graph.is_image = len(layer.shape) == 3


LAYERS: dict[type, Callable[[Graph, Any], None]] = {
    layers.Dense: _dense,
    layers.Conv: _conv,
    layers.MaxPool: _pool,
    layers.AvgPool: _pool,
    layers.GlobalAvgPool: _global_average,
    layers.Activation: lambda graph, layer: _activate(graph, layer.name, layer.alpha),
    layers.Maxout: _maxout,
    layers.Dropout: lambda graph, layer: None,
    layers.BatchNorm: _batch_norm,
    layers.LayerNorm: _layer_norm,
    layers.LRN: _lrn,
    layers.Rescale: _rescale,
    layers.Standardize: _standardize,
    layers.Residual: _residual,
    layers.Pad: _pad,
    layers.Crop: _crop,
    layers.Upsample: _upsample,
    layers.Reshape: _reshape,
}
