"""Windows on images, and changes of their size."""

from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, OnnxWriter
from jitnet.layers.resize import slide, spread


def _conv(writer: OnnxWriter, layer: layers.Conv) -> None:
    writer.channels_first()
    weights, *bias = layer.params.values()
    arrays = writer.weights(layer, weights.transpose(3, 2, 0, 1), *bias)
    writer.apply(
        "Conv", *arrays, dilations=layer.dilation, group=layer.groups, **_window(writer, layer)
    )


def _conv_transpose(writer: OnnxWriter, layer: layers.ConvTranspose) -> None:
    writer.channels_first()
    weights, *bias = layer.params.values()
    geometry = layer.size, layer.stride, layer.pad, layer.output_pad, layer.filters
    window, ((top, bottom), (left, right)) = spread(writer.input_shape, *geometry)
    below = window.height - (window.out_height - 1) * window.stride_y - window.size_y
    beside = window.width - (window.out_width - 1) * window.stride_x - window.size_x
    writer.apply(
        "ConvTranspose",
        *writer.weights(layer, weights.transpose(3, 2, 0, 1), *bias),
        kernel_shape=layer.size,
        strides=layer.stride,
        pads=[top, left, bottom, right],
        output_padding=[below, beside],
    )


def _pool(writer: OnnxWriter, layer: layers.MaxPool | layers.AvgPool) -> None:
    writer.channels_first()
    operator = "MaxPool" if isinstance(layer, layers.MaxPool) else "AveragePool"
    writer.apply(operator, **_window(writer, layer))


def _window(
    writer: OnnxWriter, layer: layers.Conv | layers.MaxPool | layers.AvgPool
) -> dict[str, Any]:
    geometry, dilation = (layer.size, layer.stride, layer.pad), getattr(layer, "dilation", (1, 1))
    _, ((top, bottom), (left, right)) = slide(writer.input_shape, *geometry, dilation=dilation)
    return {"kernel_shape": layer.size, "strides": layer.stride, "pads": [top, left, bottom, right]}


def _global_pool(writer: OnnxWriter, layer: layers.GlobalAvgPool | layers.GlobalMaxPool) -> None:
    operator = "ReduceMax" if isinstance(layer, layers.GlobalMaxPool) else "ReduceMean"
    writer.apply(operator, axes=writer.side_axes, keepdims=0)
    writer.transposed = False


def _pad(writer: OnnxWriter, layer: layers.Pad) -> None:
    """A convolution by 1. ONNX Runtime 1.20 fuses a Pad into the next pool, and loses its zeros."""
    writer.channels_first()
    (top, bottom), (left, right) = layer.cells
    depth = writer.input_shape[2]
    ones = writer.constant(np.ones((depth, 1, 1, 1)))
    writer.apply("Conv", ones, group=depth, pads=[top, left, bottom, right])


def _crop(writer: OnnxWriter, layer: layers.Crop) -> None:
    (top, bottom), (left, right) = layer.cells
    ends = [writer.input_shape[0] - bottom, writer.input_shape[1] - right]
    writer.slice(writer.side_axes, [top, left], ends)


def _upsample(writer: OnnxWriter, layer: layers.Upsample) -> None:
    writer.channels_first()
    if layer.mode == "nearest":
        grid, how = "asymmetric", {"mode": "nearest", "nearest_mode": "floor"}
    else:
        grid, how = "align_corners" if layer.align_corners else "half_pixel", {"mode": "linear"}
    scales = writer.constant([1, 1, *layer.factor])
    writer.apply("Resize", "", scales, coordinate_transformation_mode=grid, **how)


LAYERS: Entries = {
    layers.Conv: _conv,
    layers.ConvTranspose: _conv_transpose,
    layers.MaxPool: _pool,
    layers.AvgPool: _pool,
    layers.GlobalAvgPool: _global_pool,
    layers.GlobalMaxPool: _global_pool,
    layers.Pad: _pad,
    layers.Crop: _crop,
    layers.Upsample: _upsample,
}
