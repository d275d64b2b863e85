"""A model's outputs as a net's: batch first, channels last, and labels as classes."""

from typing import Any

import numpy as np

from jitnet.formats.onnx.reader.arranging import arranged
from jitnet.formats.onnx.reader.inputs import AxisOrder, Inputs, sample_shape
from jitnet.formats.onnx.reader.operators.labels import Likeliest
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Tensor
from jitnet.layers import Activation, Reshape
from jitnet.net.fillers import LOWEST_SCORE
from jitnet.support import blaming


class Outputs:
    """The source and layout of each output by name, and the labels of those that have some."""

    def __init__(self, tensors: dict[str, Any], inputs: Inputs, notes: list[str]) -> None:
        self.sources: dict[str, Source] = {}
        self.layouts: dict[str, AxisOrder] = {}
        self.classes: dict[str, Any] = {}
        for name, y in tensors.items():
            with blaming(f"The output {name!r}"):
                if not isinstance(y, Tensor) or y.is_constant:
                    raise ValueError("it must be an array that depends on the input.")
                if isinstance(y.source, Likeliest):
                    self.classes[_scored_by(y.source, tensors)] = y.source.labels
                    continue
                y = _by_sample(y)
                self.layouts[name] = layout = _layout(y, inputs)
                self.sources[name] = _delivered(y, layout, f"the output {name!r}", notes)

    @property
    def losses(self) -> dict[str, str]:
        """A softmax gives classes. A loss that implies it changes no prediction."""
        return {name: "cross_entropy" for name, y in self.sources.items() if _is_softmax(y)}


def _scored_by(label: Likeliest, tensors: dict[str, Any]) -> str:
    for name, y in tensors.items():
        if isinstance(y, Tensor) and label.is_of(y):
            return name
    raise ValueError(
        "it is the number of the largest score, and a net gives the scores themselves. Export "
        "them too, and call classify."
    )


def _by_sample(y: Tensor) -> Tensor:
    """skl2onnx makes one column of all a regressor's targets, sample after sample."""
    if y.rank == 2 and len(y.marks) == 1 and y.marks[0].is_batch:
        (batch,), (rows, columns) = y.marks, y.cells.shape
        if batch.inside == rows > columns == 1 and batch.axis == 0:
            return y.reshaped([batch.size, rows])
    return y


def _layout(y: Tensor, inputs: Inputs) -> AxisOrder:
    """Put the steps first or the channels last."""
    marked = [mark.axis for mark in y.marks if mark.is_batch]
    lone = [axis for axis in marked or range(y.rank) if y.cells.shape[axis] == 1]
    batch = next((axis for axis in lone if not y.steps or axis != y.steps.axis), None)
    if marked and batch is None:
        raise ValueError(
            "it has no axis for the batch alone, as a net's outputs do; export it without the "
            "reshape that merges the batch with another axis."
        )
    order, channels = [axis for axis in range(y.rank) if axis != batch], y.channels
    if inputs.is_ours:
        return AxisOrder(batch, order)
    if channels is None and len(order) == 3:
        channels = inputs.channels_like([y.shape[axis] for axis in order], order)
    if steps := y.steps:
        return AxisOrder(batch, sorted(order, key=lambda axis: axis != steps.axis))
    return AxisOrder(batch, sorted(order, key=lambda axis: axis == channels and len(order) < 4))


def _delivered(y: Tensor, layout: AxisOrder, what: str, notes: list[str]) -> Source:
    """Return a result that holds y in this layout."""
    source = y.computed
    cells = y.cells.transpose([*{*range(y.rank)} - {*layout.order}, *layout.order])
    sides = [y.cells.shape[axis] for axis in layout.order]
    if not y.steps:
        return arranged(source, cells.reshape(sample_shape(sides, what, notes)))
    if not source.varies or sides[0] > 1:
        y.require_fixed(y.steps.axis)
    if y.steps.real and (y.steps.offset or y.filling not in (0, float(np.float32(LOWEST_SCORE)))):
        raise ValueError("it depends on the padding of its sequence, and a net's outputs never do.")
    if sum(side > 1 for side in sides) > 1:
        notes.append(f"A step is flat, so {what} has {cells.size} features, and not {sides[1:]}.")
    return arranged(source, cells.ravel())


def _is_softmax(y: Source) -> bool:
    depth = y.spec.depth
    while isinstance(y.maker, Reshape) and y.spec.depth == depth:
        y = y.inputs[0]
    return (
        isinstance(y.maker, Activation) and y.maker.name == "softmax" and y.spec.depth == depth > 1
    )
