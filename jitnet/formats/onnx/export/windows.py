"""Windows on images and along sequences, and changes of an image's size."""

from functools import partial
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, OnnxWriter
from jitnet.graph import VARYING
from jitnet.kernels.sequence.steps import Slide, padding_before
from jitnet.support import Margins


def _conv(writer: OnnxWriter, layer: layers.Conv | layers.Conv1D) -> None:
    dilations, arrays = np.ravel(layer.dilation).tolist(), _filters(writer, layer)
    _slide("Conv", writer, layer, *arrays, dilations=dilations, group=layer.groups)


def _filters(writer: OnnxWriter, layer: layers.Layer) -> list[str]:
    """Write the weights with the window's axes last, and any bias."""
    weights, *bias = layer.params.values()
    return writer.weights(layer, np.moveaxis(weights, (-1, -2), (0, 1)), *bias)


def _slide(operator: str, writer: OnnxWriter, layer: Any, *arrays: str, **options: Any) -> None:
    """Apply a convolution or a pool, to an image or along a sequence."""
    if writer.is_image:
        sizes, strides = layer.size, layer.stride
        options["pads"] = _pads(layer._slide(writer.input_shape)[1])
    else:
        slide = layer._slide
        sizes, strides = [slide.size], [slide.stride]
        is_pool = operator != "Conv"
        options |= _pool_padding(writer, slide, operator) if is_pool else _padding(writer, slide)
    with writer.channels_second():
        writer.apply(operator, *arrays, kernel_shape=sizes, strides=strides, **options)


def _pads(margins: Margins) -> list[int]:
    (top, bottom), (left, right) = margins
    return [top, left, bottom, right]


# The padding of sequences


def reach_of(slide: Slide) -> int:
    return (slide.size - 1) * slide.dilation + 1


def _padding(writer: OnnxWriter, slide: Slide) -> dict[str, Any]:
    """Have zeros beyond the real steps, and return the attributes that say how many."""
    spec = writer.input_spec
    if slide.before >= 0:
        writer.x = writer.steps.masked(writer.x, spec)
        return {"pads": [slide.before, slide.after]}
    if spec.steps != VARYING:
        return {"pads": _same_pads(writer, slide)}
    # ONNX Runtime refuses auto_pad with a dilation, and crops where a stride skips steps.
    if not writer.steps.is_padded(spec) and slide.dilation == 1 and slide.size >= slide.stride:
        return {"auto_pad": "SAME_UPPER"}
    _pad_by_length(writer, slide.stride, reach_of(slide))
    return {"pads": [0, 0]}


def _same_pads(writer: OnnxWriter, slide: Slide) -> list[int]:
    """Return what "same" comes to on a fixed length."""
    steps = writer.input_spec.steps
    before = padding_before(slide, steps)
    covered = (writer.output_spec.steps - 1) * slide.stride + reach_of(slide)
    return [before, max(covered - steps - before, 0)]


def _pad_by_length(writer: OnnxWriter, stride: int, reach: int) -> None:
    """With a stride, the zeros that "same" puts before a sequence depend on its own length."""
    node, steps, spec = writer.node, writer.steps, writer.input_spec

    def covered(windows: str) -> str:
        return node("Add", node("Mul", windows, stride), reach - stride)

    zeros = node("Sub", covered(steps.lengths(writer.output_spec)), steps.lengths(spec))
    before = node("Div", node("Max", zeros, 0), 2)
    writer.x = steps.shifted(writer.x, spec, before, covered(steps.total(writer.output_spec)))


def _pool_padding(writer: OnnxWriter, slide: Slide, operator: str) -> dict[str, Any]:
    """Return the attributes of a pool's own pad, and keep it from reading beyond the real steps."""
    spec, is_same = writer.input_spec, slide.before < 0
    if slide.size == 1 or slide.before == slide.after == 0:
        return {}  # a window that touches padding gives a padded step, so nothing needs a mask
    if writer.steps.is_padded(spec) and (is_same or operator != "MaxPool"):
        raise ValueError(
            "ONNX cannot express this pool's pad on an input with a pad id. It can for a MaxPool1D "
            'whose pad is a number or a pair, or "same" at a stride of 1.'
        )
    if not is_same:
        writer.x = writer.steps.masked(writer.x, spec, -np.inf)
        return {"pads": [slide.before, slide.after]}
    if spec.steps != VARYING:
        return {"pads": _same_pads(writer, slide)}
    if slide.stride > slide.size:  # ONNX Runtime would crop
        raise ValueError(
            'ONNX cannot express pad="same" with a stride above the size, unless the length is '
            "fixed; give pad as numbers."
        )
    return {"auto_pad": "SAME_UPPER"}


# Images


def _conv_transpose(writer: OnnxWriter, layer: layers.ConvTranspose) -> None:
    writer.channels_first()
    window, margins = layer._spread(writer.input_shape)
    below = window.height - (window.out_height - 1) * window.stride_y - window.size_y
    beside = window.width - (window.out_width - 1) * window.stride_x - window.size_x
    geometry = {"kernel_shape": layer.size, "strides": layer.stride, "pads": _pads(margins)}
    arrays = _filters(writer, layer)
    writer.apply("ConvTranspose", *arrays, output_padding=[below, beside], **geometry)


def _global_pool(writer: OnnxWriter, layer: layers.GlobalAvgPool | layers.GlobalMaxPool) -> None:
    operator = "ReduceMax" if isinstance(layer, layers.GlobalMaxPool) else "ReduceMean"
    writer.apply(operator, axes=writer.side_axes, keepdims=0)
    writer.transposed = False


def _pad(writer: OnnxWriter, layer: layers.Pad) -> None:
    """A convolution by 1. ONNX Runtime 1.20 fuses a Pad into the next pool, and loses its zeros."""
    writer.channels_first()
    depth = writer.input_shape[2]
    ones = writer.constant(np.ones((depth, 1, 1, 1)))
    writer.apply("Conv", ones, group=depth, pads=_pads(layer.cells))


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
    **dict.fromkeys((layers.Conv, layers.Conv1D), _conv),
    layers.ConvTranspose: _conv_transpose,
    **dict.fromkeys((layers.MaxPool, layers.MaxPool1D), partial(_slide, "MaxPool")),
    **dict.fromkeys((layers.AvgPool, layers.AvgPool1D), partial(_slide, "AveragePool")),
    layers.GlobalAvgPool: _global_pool,
    layers.GlobalMaxPool: _global_pool,
    layers.Pad: _pad,
    layers.Crop: _crop,
    layers.Upsample: _upsample,
}
