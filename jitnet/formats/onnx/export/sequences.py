"""Windows and pools along a sequence, and layers that rearrange its steps."""

from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Writer
from jitnet.graph import VARYING
from jitnet.kernels.sequence.steps import Slide, padding_before

FURTHEST = 2**63 - 1  # a Slice to here, or to its negative, runs to the end


def _conv(writer: Writer, layer: layers.Conv1D) -> None:
    (weights, *bias), padding = layer.params.values(), _padding(writer, layer._slide)
    with writer.steps_last():
        writer.apply(
            "Conv",
            *writer.weights(layer, weights.T, *bias),
            kernel_shape=[layer.size],
            strides=[layer.stride],
            dilations=[layer.dilation],
            group=layer.groups,
            **padding,
        )


def _padding(writer: Writer, slide: Slide) -> dict[str, Any]:
    """Have zeros beyond the real steps, and return the attributes that say how many."""
    spec, reach = writer.input_spec, (slide.size - 1) * slide.dilation + 1
    if slide.before >= 0:
        writer.x = writer.steps.masked(writer.x, spec)
        return {"pads": [slide.before, slide.after]}
    if spec.steps != VARYING:
        return {"pads": _same_pads(writer, slide, reach)}
    # ONNX Runtime refuses auto_pad with a dilation, and crops where a stride skips steps.
    if not writer.steps.is_padded(spec) and slide.dilation == 1 and slide.size >= slide.stride:
        return {"auto_pad": "SAME_UPPER"}
    _pad_by_length(writer, slide.stride, reach)
    return {"pads": [0, 0]}


def _same_pads(writer: Writer, slide: Slide, reach: int) -> list[int]:
    """Return what "same" comes to on a fixed length."""
    steps = writer.input_spec.steps
    before = padding_before(slide, steps)
    covered = (writer.output_spec.steps - 1) * slide.stride + reach
    return [before, max(covered - steps - before, 0)]


def _pad_by_length(writer: Writer, stride: int, reach: int) -> None:
    """With a stride, the zeros that "same" puts before a sequence depend on its own length."""
    node, steps, spec = writer.node, writer.steps, writer.input_spec

    def covered(windows: str) -> str:
        return node("Add", node("Mul", windows, stride), reach - stride)

    zeros = node("Sub", covered(steps.lengths(writer.output_spec)), steps.lengths(spec))
    before = node("Div", node("Max", zeros, 0), 2)
    writer.x = steps.shifted(writer.x, spec, before, covered(steps.total(writer.output_spec)))


def _pool(writer: Writer, layer: layers.MaxPool1D | layers.AvgPool1D) -> None:
    operator = "MaxPool" if isinstance(layer, layers.MaxPool1D) else "AveragePool"
    slide = layer._slide
    padding = _pool_padding(writer, slide, operator)
    with writer.steps_last():
        writer.apply(operator, kernel_shape=[slide.size], strides=[slide.stride], **padding)


def _pool_padding(writer: Writer, slide: Slide, operator: str) -> dict[str, Any]:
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
        return {"pads": _same_pads(writer, slide, slide.size)}
    if slide.stride > slide.size:  # ONNX Runtime would crop
        raise ValueError(
            'ONNX cannot express pad="same" with a stride above the size, unless the length is '
            "fixed; give pad as numbers."
        )
    return {"auto_pad": "SAME_UPPER"}


def _sequence_pool(writer: Writer, layer: layers.SequencePool) -> None:
    steps, spec = writer.steps, writer.input_spec
    if layer.how == "max":
        writer.x = steps.masked(writer.x, spec, -np.inf)
        writer.apply("ReduceMax", axes=[1], keepdims=0)
    elif layer.how == "sum" or (layer.how == "mean" and steps.is_padded(spec)):
        writer.x = steps.masked(writer.x, spec)
        writer.apply("ReduceSum", writer.integers([1]), keepdims=0)
        if layer.how == "mean":
            writer.apply("Div", writer.cast(steps.lengths(spec), np.float32))
    elif layer.how == "mean":
        writer.apply("ReduceMean", axes=[1], keepdims=0)
    elif layer.how == "last" and steps.is_padded(spec):
        writer.apply("GatherND", writer.node("Sub", steps.lengths(spec), 1), batch_dims=1)
    else:
        writer.apply("Gather", writer.integers(0 if layer.how == "first" else -1), axis=1)


def _as_sequence(writer: Writer, layer: layers.AsSequence) -> None:
    writer.channels_last()
    writer.apply("Reshape", writer.integers([-1, writer.output_spec.steps, layer.features]))


def _pad(writer: Writer, layer: layers.Pad1D) -> None:
    before, after = layer.steps
    writer.x = writer.steps.masked(writer.x, writer.input_spec)
    writer.apply("Pad", writer.integers([0, before, 0, 0, after, 0]))


def _crop(writer: Writer, layer: layers.Crop1D) -> None:
    """In a padded sequence, the real steps that should go stay behind as padding."""
    before, after = layer.steps
    writer.slice([1], [before], [-after or FURTHEST])


def _reverse(writer: Writer, layer: layers.Reverse) -> None:
    steps, spec = writer.steps, writer.input_spec
    if steps.is_padded(spec):
        lengths = writer.squeezed(steps.lengths(spec), 1)
        writer.apply("ReverseSequence", lengths, batch_axis=0, time_axis=1)
    else:
        starts, ends, axes, strides = map(writer.integers, ([-1], [-FURTHEST], [1], [-1]))
        writer.apply("Slice", starts, ends, axes, strides)


LAYERS: Entries = {
    layers.AsSequence: _as_sequence,
    layers.Pad1D: _pad,
    layers.Crop1D: _crop,
    layers.Reverse: _reverse,
    layers.Conv1D: _conv,
    layers.MaxPool1D: _pool,
    layers.AvgPool1D: _pool,
    layers.SequencePool: _sequence_pool,
}
