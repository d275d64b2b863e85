"""Writing a Net as JSON for ConvNetJS's `fromJSON`, so that it predicts the same there.

ConvNetJS has no layer for `x * scale + shift`. Such a map goes back into the weights before it if
it can, and otherwise waits for the weights after it. Where something blocks both ways, it becomes
a layer of its own.
"""

import itertools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet import layers
from jitnet.data.table_input import Table
from jitnet.formats import limits
from jitnet.formats.convnetjs.layers import ACTIVATIONS
from jitnet.formats.convnetjs.reader import OUTPUT_SIDES, is_known_output
from jitnet.formats.reading import Record, as_weights
from jitnet.formats.writing import entries_for, mean_and_std, plain_classes
from jitnet.graph import as_image
from jitnet.layers import Layer
from jitnet.layers.preprocessing import TargetScale
from jitnet.layers.resize import NO_MARGINS
from jitnet.losses import SVM
from jitnet.net import Net
from jitnet.net.adapters import without_adapters
from jitnet.runtime import Doubles
from jitnet.support import Margins, Shape, blaming

MOST_ADDED_WEIGHTS = 1 << 24
ELEMENTWISE = *ACTIVATIONS, "dropout"


def write(net: Net) -> bytes:
    if any(isinstance(each, Table) for each in net._wiring.inputs.values()):
        raise ValueError("ConvNetJS cannot express a Table; save the net as .safetensors.")
    if any(each._spec.steps for each in net._wiring.inputs.values()):
        raise ValueError("ConvNetJS has no sequences; save the net as .safetensors or .onnx.")
    if not net._wiring.is_row or net.inputs.ids:
        raise ValueError("ConvNetJS has only layers in a row, on one input of numbers.")
    net = without_adapters(net)
    row, graph = Writer(net), net._inference.graph
    # No entry has two inputs, so a graph whose nodes all have one is a row.
    for node, write_layer in entries_for(graph, LAYERS, "ConvNetJS").values():
        row.input_shape, row.output_shape = graph.specs_into(node)[0].shape, node.spec.shape
        with blaming(node.label or "the output"):
            write_layer(row, node.op)
    with blaming("the output"):
        row.settle()
    if net.loss is not None and row.entries[-1].kind != "softmax":
        _add_flat(row, "svm" if isinstance(net.loss, SVM) else "regression")
    document: Record = {"layers": [_as_json(entry) for entry in row.entries]}
    if classes := plain_classes(net):
        document["jitnet"] = {"classes": classes}  # ConvNetJS ignores it
    content = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
    limits.require_at_most(len(content), limits.MOST_JSON_BYTES, "bytes of JSON")
    return content


@dataclass
class Entry:
    """One ConvNetJS layer. `weights` is (*filter shape, filters)."""

    kind: str
    shape: tuple[int, int, int]  # of its output
    fields: Record = field(default_factory=dict)
    weights: Any = None
    bias: Any = None


def require_few(weights: int) -> None:
    if weights > MOST_ADDED_WEIGHTS:
        raise ValueError(f"ConvNetJS would need {weights:,} weights to express it.")


class FoldedLayers:
    """`entries`, followed by the waiting map, which has a scale and a shift for every cell."""

    _scale: Doubles
    _shift: Doubles

    def __init__(self, input_shape: Shape) -> None:
        self.entries = [Entry("input", as_image(input_shape))]
        self._clear()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.entries[-1].shape

    def reshape_input(self, shape: Shape) -> None:
        self.entries[0].shape = as_image(shape)
        self._scale, self._shift = self._scale.reshape(self.shape), self._shift.reshape(self.shape)

    def rescale(self, scale: ArrayLike, shift: ArrayLike, shape: Shape) -> None:
        """Apply a map for each channel of our `shape`, which has the same cells as the row's."""
        scales, shifts = (np.full(shape, v, np.float64).reshape(self.shape) for v in (scale, shift))
        self._scale, self._shift = self._scale * scales, self._shift * scales + shifts
        for entry in reversed(self.entries):
            if entry.weights is not None and self.is_by_channel():
                entry.weights = entry.weights * self._scale[0, 0]
                entry.bias = entry.bias * self._scale[0, 0] + self._shift[0, 0]
                self._clear()
            if not self._commutes_with(entry.kind):
                break

    def add(self, entry: Entry) -> None:
        if entry.kind == "fc":
            self._fold_into(entry, self._scale.ravel(), self._shift.ravel())
        elif entry.kind == "conv" and self.is_by_channel() and not self._shifts_padding(entry):
            self._fold_into(entry, self._scale[0, 0], self._shift[0, 0])
        elif not self._commutes_with(entry.kind):
            self.settle()
        if entry.kind in ELEMENTWISE:  # settling may have flattened its input
            entry.shape = self.shape
        scale, shift = self._scale[0, 0], self._shift[0, 0]
        self.entries.append(entry)
        self._clear()
        if not self._is_identity(scale, shift):  # it has passed through, and waits on
            self._scale, self._shift = self._scale * scale, self._shift + shift

    def settle(self) -> None:
        """Make the waiting map a layer: a 1x1 convolution, or else a dense layer."""
        if self._is_identity(self._scale, self._shift):
            return
        depth, cells = self.shape[2], math.prod(self.shape)
        if self.is_by_channel() and cells > depth:
            require_few(depth * depth)
            identity = np.eye(depth).reshape(1, 1, depth, depth)
            self.add(Entry("conv", self.shape, {"stride": 1, "pad": 0}, identity, np.zeros(depth)))
        else:
            require_few(cells * cells)
            self.add(Entry("fc", (1, 1, cells), {}, np.eye(cells), np.zeros(cells)))

    def _clear(self) -> None:
        self._scale = np.ones(self.shape)
        self._shift = np.zeros(self.shape)

    def _fold_into(self, entry: Entry, scale: Doubles, shift: Doubles) -> None:
        """W (scale x + shift) + b = (W scale) x + (W shift + b)."""
        shifted = entry.weights * shift[:, np.newaxis]
        entry.bias = entry.bias + shifted.reshape(-1, entry.bias.size).sum(axis=0)
        entry.weights = entry.weights * scale[:, np.newaxis]
        self._clear()

    @staticmethod
    def _is_identity(scale: Doubles, shift: Doubles) -> bool:
        return bool((scale == 1).all() and not shift.any())

    def is_by_channel(self) -> bool:
        return all((values == values[0, 0]).all() for values in (self._scale, self._shift))

    def _shifts_padding(self, conv: Entry) -> bool:
        """Padding stays zero, so a shift that is folded into the bias would be wrong there."""
        return bool(conv.fields["pad"] and self._shift.any())

    def _commutes_with(self, kind: str) -> bool:
        """A rising map keeps the largest value the largest. Without a shift, it keeps signs too."""
        rising = self.is_by_channel() and bool((self._scale >= 0).all())
        return rising and (
            kind == "pool" or (kind in ("relu", "dropout") and not self._shift.any())
        )


class Writer(FoldedLayers):
    def __init__(self, net: Net) -> None:
        super().__init__(net.input_shape)
        self.input_shape = self.output_shape = net.input_shape  # of the layer being written
        # ConvNetJS's dropout multiplies its predictions by the rate, as such a pair does.
        self.dropout_scales = [
            second
            for first, second in itertools.pairwise(net.layers)
            if isinstance(first, layers.Dropout)
            and isinstance(second, layers.Rescale)
            and (second.scale, second.offset) == (first.rate, 0)
        ]


# Layers with weights, and those that a convolution can stand in for


def _dense(row: Writer, layer: layers.Dense) -> None:
    weights, bias = _weights_and_bias(layer)
    row.add(Entry("fc", (1, 1, layer.units), _penalties(layer), weights, bias))


def _conv(row: Writer, layer: layers.Conv) -> None:
    grouped, bias = _weights_and_bias(layer)
    (tall, wide), (down, across) = layer.size, layer.dilation
    shape = (tall - 1) * down + 1, (wide - 1) * across + 1, row.input_shape[2], layer.filters
    require_few(math.prod(shape) - grouped.size)
    weights = np.zeros(shape)  # zeros fill the gaps of a dilation, and part the groups
    channels, filters = grouped.shape[2], layer.filters // layer.groups
    for group in range(layer.groups):
        inputs = slice(group * channels, (group + 1) * channels)
        outputs = slice(group * filters, (group + 1) * filters)
        weights[::down, ::across, inputs, outputs] = grouped[..., outputs]
    _add_conv(row, layer, weights, bias, layer.stride, layer._slide(row.input_shape)[1])


def _average(row: Writer, layer: layers.AvgPool | layers.GlobalAvgPool) -> None:
    window, margins = layer._slide(row.input_shape)
    if margins != NO_MARGINS:
        raise ValueError("ConvNetJS cannot express an average that ignores padding.")
    size, stride = (window.size_y, window.size_x), (window.stride_y, window.stride_x)
    _add_channelwise(row, layer, np.full(size, 1 / math.prod(size)), stride, NO_MARGINS)


def _pad_or_crop(row: Writer, layer: layers.Pad | layers.Crop) -> None:
    _add_channelwise(row, layer, np.ones((1, 1)), (1, 1), layer._margins)


def _add_channelwise(
    row: Writer, layer: Layer, taps: Doubles, stride: tuple[int, int], margins: Margins
) -> None:
    depth = row.input_shape[2]
    require_few(taps.size * depth * depth)
    _add_conv(row, layer, np.multiply.outer(taps, np.eye(depth)), np.zeros(depth), stride, margins)


def _add_conv(
    row: Writer,
    layer: Layer,
    weights: Doubles,
    bias: Doubles,
    stride: tuple[int, int],
    margins: Margins,
) -> None:
    """ConvNetJS pads all sides alike. A side with less padding gets zeros in the filter instead."""
    pad = max(*margins[0], *margins[1], 0)
    (top, bottom), (left, right) = borders = pad - np.array(margins)
    tall, wide = top + weights.shape[0] + bottom, left + weights.shape[1] + right
    require_few(int(tall) * int(wide) * weights[0, 0].size - weights.size)
    fields = {"stride": _one_stride(row, stride), "pad": pad} | _penalties(layer)
    filters = np.pad(weights, [*borders, (0, 0), (0, 0)])
    _add_spatial(row, "conv", fields, filters, bias)


def _weights_and_bias(layer: layers.Dense | layers.Conv) -> tuple[Doubles, Doubles]:
    bias = layer.params["b"] if layer.bias else np.zeros(layer.params["W"].shape[-1])
    return as_weights(layer.params["W"]).astype(np.float64), as_weights(bias).astype(np.float64)


def _penalties(layer: Layer) -> Record:
    return {"l2_decay_mul": float(layer.penalty_multiplier)}


# Layers that ConvNetJS has


def _max_pool(row: Writer, layer: layers.MaxPool) -> None:
    (pad, _), (left, _) = margins = layer._slide(row.input_shape)[1]
    stride = _one_stride(row, layer.stride)
    sides = zip(row.output_shape, row.input_shape, layer.size, strict=False)
    if pad != left or not all(is_known_output(*sizes, stride, pad) for sizes in sides):
        raise ValueError(f"ConvNetJS pads all sides alike, and this pad is {margins}.")
    fields = {"sy": layer.size[0], "sx": layer.size[1], "stride": stride, "pad": pad}
    _add_spatial(row, "pool", fields | {"in_depth": row.input_shape[2]})


def _maxout(row: Writer, layer: layers.Maxout) -> None:
    _add_spatial(row, "maxout", {"group_size": layer.group})


def _lrn(row: Writer, layer: layers.LRN) -> None:
    if layer.size % 2 == 0:
        raise ValueError(f"ConvNetJS cannot express an even size, {layer.size}.")
    fields = {"n": layer.size, "k": layer.k, "alpha": layer.alpha, "beta": layer.beta}
    _add_spatial(row, "lrn", fields)


def _activation(row: Writer, layer: layers.Activation) -> None:
    name = layer.name
    if name in ACTIVATIONS:
        row.add(Entry(name, row.shape))
    elif name == "softmax" and row.input_shape[-1] == math.prod(row.shape):
        _add_flat(row, "softmax")
    elif name == "softmax":
        raise ValueError("ConvNetJS cannot express a softmax for each pixel.")
    elif name != "identity":
        raise ValueError(f"ConvNetJS cannot express {name}; it has {', '.join(ACTIVATIONS)}.")


def _add_flat(row: Writer, kind: str) -> None:
    cells = math.prod(row.shape)
    row.add(Entry(kind, (1, 1, cells), {"num_inputs": cells}))


def _add_spatial(row: Writer, kind: str, fields: Record, *arrays: Doubles) -> None:
    if not row.is_by_channel():
        row.settle()
    if row.shape != as_image(row.input_shape):
        raise ValueError(f"ConvNetJS cannot express the Reshape to {row.input_shape} before it.")
    row.add(Entry(kind, as_image(row.output_shape), fields, *arrays))


def _one_stride(row: Writer, stride: tuple[int, int]) -> int:
    """An axis with one output has no use for its stride, as long as the other's is no smaller."""
    sides = as_image(row.output_shape)
    largest = max(stride)
    if any(step != largest and side > 1 for step, side in zip(stride, sides, strict=False)):
        raise ValueError(f"ConvNetJS has one stride for both axes, and this is {stride}.")
    return largest


# Layers that leave no trace of their own


def _rescale(row: Writer, layer: layers.Rescale) -> None:
    if layer in row.dropout_scales:
        row.add(Entry("dropout", row.shape, {"drop_prob": layer.scale}))
    else:
        row.rescale(layer.scale, layer.offset, row.input_shape)


def _standardize(row: Writer, layer: layers.Standardize) -> None:
    mean, std = mean_and_std(layer)
    row.rescale(1 / std, -mean / std, row.input_shape)


def _batch_norm(row: Writer, layer: layers.BatchNorm) -> None:
    scale = layer.params["gamma"] / np.sqrt(layer.state["var"].astype(np.float64) + layer.eps)
    row.rescale(scale, layer.params["beta"] - layer.state["mean"] * scale, row.input_shape)


def _reshape(row: Writer, layer: layers.Reshape) -> None:
    if len(row.entries) == 1 and len(layer.shape) == 3:
        row.reshape_input(layer.shape)


LAYERS: dict[type, Callable[[Any, Any], None]] = {
    layers.Dense: _dense,
    layers.Conv: _conv,
    layers.AvgPool: _average,
    layers.GlobalAvgPool: _average,
    layers.Pad: _pad_or_crop,
    layers.Crop: _pad_or_crop,
    layers.MaxPool: _max_pool,
    layers.Maxout: _maxout,
    layers.LRN: _lrn,
    layers.Activation: _activation,
    layers.Rescale: _rescale,
    TargetScale: _rescale,
    layers.Standardize: _standardize,
    layers.BatchNorm: _batch_norm,
    layers.Reshape: _reshape,
    layers.Dropout: lambda row, layer: None,
}


def _as_json(entry: Entry) -> Record:
    record: Record = {"layer_type": entry.kind, **dict(zip(OUTPUT_SIDES, entry.shape, strict=True))}
    if entry.weights is not None:
        sy, sx, depth = as_image(entry.weights.shape[:-1])
        conv, fc = {"sy": sy, "sx": sx, "in_depth": depth}, {"num_inputs": depth}
        record |= (conv if entry.kind == "conv" else fc) | {"l1_decay_mul": 0, "l2_decay_mul": 1}
        record["filters"] = [_vol(values) for values in np.moveaxis(entry.weights, -1, 0)]
        record["biases"] = _vol(entry.bias)
    return record | entry.fields


def _vol(values: Doubles) -> Record:
    """Folded weights keep all their digits. The others need only as many as float32 has."""
    single = as_weights(values)
    shortest = single.astype(str).astype(np.float64) if (single == values).all() else values
    sy, sx, depth = as_image(values.shape)
    return {"sx": sx, "sy": sy, "depth": depth, "w": shortest.ravel().tolist()}
