"""From a model to a net's blueprint, whose outputs have the batch first and the channels last."""

import contextlib
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jitnet.formats import limits
from jitnet.formats.builder import Builder
from jitnet.formats.onnx.reader import operators  # noqa: F401  (fills the tables)
from jitnet.formats.onnx.reader.arranging import arranged
from jitnet.formats.onnx.reader.file import ModelFile
from jitnet.formats.onnx.reader.inputs import AxisOrder, Inputs, fixing, sample_shape, usage_of
from jitnet.formats.onnx.reader.operators.vendors import Likeliest
from jitnet.formats.onnx.reader.source import Source, add_layers, upstream
from jitnet.formats.onnx.reader.tracked import Tracked, counting
from jitnet.formats.onnx.reader.translation import Refusal, Translation
from jitnet.formats.reading import Shapes, parse_json
from jitnet.graph import INPUT, OUTPUT
from jitnet.layers import Activation, Reshape
from jitnet.layers.sequence.attention import Mixing
from jitnet.net.answers import LOWEST_SCORE
from jitnet.net.blueprint import Blueprint
from jitnet.support import blaming

# A net may have weights that its file only implies, such as a resize's or a repeated constant's.
IMPLIED_WEIGHTS = 1 << 24


class Imported(NamedTuple):
    blueprint: Blueprint
    input_layouts: dict[str, AxisOrder]
    output_layouts: dict[str, AxisOrder]


def read(
    content: BinaryIO,
    path: str,
    input_shape: Shapes,
    notes: list[str],
    constants: Mapping[str, Any] | None = None,
) -> Imported:
    file = ModelFile(content, path)
    file.fix_inputs(constants or {})
    try:
        inputs, outputs = _translated(file, input_shape, notes)
    finally:
        counting.cache_clear()
    if not outputs.sources:
        raise ValueError("it has no output.")
    sources, builder = upstream(outputs.sources.values()), Builder(file.stored + IMPLIED_WEIGHTS)
    used = {name: each for name, each in inputs.sources.items() if each in sources}
    starts = {name: builder.input(name, each.maker) for name, each in used.items()}
    values = {used[name]: start for name, start in starts.items()}
    add_layers(builder, sources, values, file.release)
    ends = {name: values[each] for name, each in outputs.sources.items()}
    for name in (name for name in file.body.inputs if name not in {*starts, *inputs.implied}):
        notes.append(f"Its input {name!r} reaches no output, so the net does not take it.")

    names_inputs = len(inputs.sources) > 1 or (file.is_ours and INPUT not in starts)
    names_outputs = len(ends) > 1 or (file.is_ours and OUTPUT not in ends)
    names_inputs |= "named_inputs" in file.properties  # by the name that a lone one gets anyway
    names_outputs |= "named_outputs" in file.properties
    # A softmax gives classes. A loss that implies it changes no prediction.
    losses = {name: "cross_entropy" for name, y in outputs.sources.items() if _is_softmax(y)}
    for_outputs = (ends, losses, outputs.classes)
    y, loss, classes = (_as_given(each, names_outputs) for each in for_outputs)
    settings = {"loss": loss, "classes": classes} | {
        key: parse_json(file.properties[key], limits.MOST_DESCRIPTION_BYTES)
        for key in file.properties.keys() & {"classes", "columns", "target_columns", "metadata"}
    }
    blueprint = builder.blueprint(_as_given(starts, names_inputs), y, **settings)
    return Imported(blueprint, inputs.layouts, outputs.layouts)


def _translated(file: ModelFile, shapes: Shapes, notes: list[str]) -> tuple[Inputs, "Outputs"]:
    def attempt(batch_axis: int) -> tuple[Inputs, Outputs]:
        inputs = Inputs(file, shapes, own_notes := list[str](), batch_axis)
        outputs = Outputs(Translation(file, inputs.operands).outputs, inputs, own_notes)
        notes.extend(own_notes)
        return inputs, outputs

    try:
        return attempt(0)
    except ValueError as error:
        # PyTorch's attention has the steps first by default, and nothing but its work shows that.
        if {"Softmax", "Attention"} & {node.op for node in file.body.all_nodes()}:
            with contextlib.suppress(ValueError):
                inputs, outputs = attempt(1)
                if any(isinstance(x.maker, Mixing) for x in upstream(outputs.sources.values())):
                    return inputs, outputs
        settings = [name for name in file.body.inputs if _is_setting(file, name)]
        if isinstance(error, Refusal) and settings:
            advice = f"That may be due to its input {settings[0]!r}{fixing(settings[0])}"
            raise ValueError(f"{error} {advice}") from None
        raise


def _is_setting(file: ModelFile, name: str) -> bool:
    """Whether an input is one number, or whole numbers that are no ids, beside other inputs."""
    dtype, dims = file.declared[name]
    are_ids = usage_of(name, len(dims or ()), file.body).ids
    is_whole = dtype is not None and dtype.kind in "iub"
    return len(file.body.inputs) > 1 and not are_ids and (is_whole or dims in ([], [1]))


def _as_given(by_name: dict[str, Any], has_names: bool) -> Any:
    return (by_name or None) if has_names else next(iter(by_name.values()), None)


class Outputs:
    """The source and layout of each output by name, and the labels of those that have some."""

    def __init__(self, operands: dict[str, Any], inputs: Inputs, notes: list[str]) -> None:
        self.sources: dict[str, Source] = {}
        self.layouts: dict[str, AxisOrder] = {}
        self.classes: dict[str, Any] = {}
        for name, y in operands.items():
            with blaming(f"The output {name!r}"):
                if not isinstance(y, Tracked) or y.is_constant:
                    raise ValueError("it must be an array that depends on the input.")
                if isinstance(y.source, Likeliest):
                    self.classes[_scored_by(y.source.scores, operands)] = y.source.labels
                    continue
                y = _by_sample(y)
                self.layouts[name] = layout = _layout(y, inputs)
                self.sources[name] = _delivered(y, layout, f"the output {name!r}", notes)


def _scored_by(scores: Tracked, operands: dict[str, Any]) -> str:
    for name, y in operands.items():
        is_alike = isinstance(y, Tracked) and y.source is scores.source
        if is_alike and np.array_equal(y.array, scores.array):
            return name
    raise ValueError(
        "it is the number of the largest score, and a net gives the scores themselves. Export "
        "them too, and call classify."
    )


def _by_sample(y: Tracked) -> Tracked:
    """skl2onnx makes one column of all a regressor's targets, sample after sample."""
    if y.rank == 2 and len(y.free_axes) == 1 and y.free_axes[0].is_batch:
        (batch,), (rows, columns) = y.free_axes, y.array.shape
        if batch.inside == rows > columns == 1 and batch.axis == 0:
            return y.reshaped([batch.size, rows])
    return y


def _layout(y: Tracked, inputs: Inputs) -> AxisOrder:
    """Put the steps first or the channels last."""
    batch_axes = [free.axis for free in y.free_axes if free.is_batch]
    lone = [axis for axis in batch_axes or range(y.rank) if y.array.shape[axis] == 1]
    batch = next((axis for axis in lone if not y.steps or axis != y.steps.axis), None)
    if batch_axes and batch is None:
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


def _delivered(y: Tracked, layout: AxisOrder, what: str, notes: list[str]) -> Source:
    """Return a result that holds y in this layout."""
    source = y.computed
    array = y.array.transpose([*{*range(y.rank)} - {*layout.order}, *layout.order])
    sides = [y.array.shape[axis] for axis in layout.order]
    if not y.steps:
        return arranged(source, array.reshape(sample_shape(sides, what, notes)))
    if not source.varies or sides[0] > 1:
        y.require_fixed(y.steps.axis)
    if y.steps.real and (y.steps.offset or y.filling not in (0, float(np.float32(LOWEST_SCORE)))):
        raise ValueError("it depends on the padding of its sequence, and a net's outputs never do.")
    if sum(side > 1 for side in sides) > 1:
        notes.append(f"A step is flat, so {what} has {array.size} features, and not {sides[1:]}.")
    return arranged(source, array.ravel())


def _is_softmax(y: Source) -> bool:
    depth = y.spec.depth
    while isinstance(y.maker, Reshape) and y.spec.depth == depth:
        y = y.inputs[0]
    return (
        isinstance(y.maker, Activation) and y.maker.name == "softmax" and y.spec.depth == depth > 1
    )
