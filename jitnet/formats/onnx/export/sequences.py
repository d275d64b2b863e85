"""Windows and pools along a sequence."""

from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Writer
from jitnet.graph import VARYING
from jitnet.kernels.sequence.steps import Slide, padding_before


def _conv(writer: Writer, layer: layers.Conv1D) -> None:
    (weights, *bias), padding = layer.params.values(), _padding(writer, layer._slide)
    with writer.steps_last():
        writer.apply(
            "Conv",
            *map(writer.constant, [weights.T, *bias]),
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
        before = padding_before(slide, spec.steps)
        covered = (writer.output_spec.steps - 1) * slide.stride + reach
        return {"pads": [before, max(covered - spec.steps - before, 0)]}
    # ONNX Runtime refuses auto_pad with a dilation, and crops where a stride skips steps.
    if not writer.steps.is_padded(spec) and slide.dilation == 1 and slide.size >= slide.stride:
        return {"auto_pad": "SAME_UPPER"}
    _pad_by_length(writer, slide.stride, reach)
    return {"pads": [0, 0]}


def _pad_by_length(writer: Writer, stride: int, reach: int) -> None:
    """With a stride, the zeros that "same" puts before a sequence depend on its own length."""
    node, steps, spec = writer.node, writer.steps, writer.input_spec

    def covered(windows: str) -> str:
        return node("Add", node("Mul", windows, stride), reach - stride)

    zeros = node("Sub", covered(steps.lengths(writer.output_spec)), steps.lengths(spec))
    before = node("Div", node("Max", zeros, 0), 2)
    writer.x = steps.shifted(writer.x, spec, before, covered(steps.total(writer.output_spec)))


def _pool(writer: Writer, layer: layers.MaxPool1D | layers.AvgPool1D) -> None:
    """A window that touches padding gives a padded step, so nothing needs a mask."""
    operator = "MaxPool" if isinstance(layer, layers.MaxPool1D) else "AveragePool"
    with writer.steps_last():
        writer.apply(operator, kernel_shape=[layer.size], strides=[layer.stride or layer.size])


def _sequence_pool(writer: Writer, layer: layers.SequencePool) -> None:
    steps, spec = writer.steps, writer.input_spec
    if layer.how == "max":
        writer.x = steps.masked(writer.x, spec, -np.inf)
        writer.apply("ReduceMax", axes=[1], keepdims=0)
    elif layer.how == "mean" and steps.is_padded(spec):
        writer.x = steps.masked(writer.x, spec)
        writer.apply("ReduceSum", writer.integers([1]), keepdims=0)
        writer.apply("Div", writer.cast(steps.lengths(spec), np.float32))
    elif layer.how == "mean":
        writer.apply("ReduceMean", axes=[1], keepdims=0)
    elif layer.how == "last" and steps.is_padded(spec):
        writer.apply("GatherND", writer.node("Sub", steps.lengths(spec), 1), batch_dims=1)
    else:
        writer.apply("Gather", writer.integers(0 if layer.how == "first" else -1), axis=1)


LAYERS: Entries = {
    layers.Conv1D: _conv,
    layers.MaxPool1D: _pool,
    layers.AvgPool1D: _pool,
    layers.SequencePool: _sequence_pool,
}
