"""From the bytes of a model to a net."""

from typing import Any, NamedTuple

from jitnet.formats import limits
from jitnet.formats.onnx.reader import operators  # noqa: F401  (fills the tables)
from jitnet.formats.onnx.reader.evaluation import Evaluation
from jitnet.formats.onnx.reader.file import ModelFile
from jitnet.formats.onnx.reader.inputs import AxisOrder, Inputs
from jitnet.formats.onnx.reader.outputs import Outputs
from jitnet.formats.onnx.reader.source import assembled
from jitnet.formats.onnx.reader.tensor import counting
from jitnet.formats.reading import Shapes, parse_json
from jitnet.graph import INPUT, OUTPUT
from jitnet.net import Net

# A net may have weights that its file only implies, such as a resize's or a repeated constant's.
IMPLIED_WEIGHTS = 1 << 24


class Reading(NamedTuple):
    net: Net
    input_layouts: dict[str, AxisOrder]
    output_layouts: dict[str, AxisOrder]


def read(content: bytes, path: str, input_shape: Shapes, notes: list[str]) -> Reading:
    file = ModelFile(content, path)
    try:
        inputs = Inputs(file, input_shape, notes)
        outputs = Outputs(Evaluation(file, inputs.tensors).outputs, inputs, notes)
    finally:
        counting.cache_clear()
    if not outputs.sources:
        raise ValueError("it has no output.")
    assembly, values = assembled(outputs.sources.values())
    starts = {name: values[each] for name, each in inputs.sources.items() if each in values}
    ends = {name: values[each] for name, each in outputs.sources.items()}
    for name in (name for name in file.body.inputs if name not in starts):
        notes.append(f"Its input {name!r} reaches no output, so the net does not take it.")

    names_inputs = len(inputs.sources) > 1 or (file.is_ours and INPUT not in starts)
    names_outputs = len(ends) > 1 or (file.is_ours and OUTPUT not in ends)
    names_inputs |= "named_inputs" in file.properties  # by the name that a lone one gets anyway
    names_outputs |= "named_outputs" in file.properties
    for_outputs = (ends, outputs.losses, outputs.classes)
    y, loss, classes = (_as_given(each, names_outputs) for each in for_outputs)
    stored = file.stored + IMPLIED_WEIGHTS
    net = assembly.net(_as_given(starts, names_inputs), y, stored, loss, classes)
    _restore_labels(net, file.properties)
    return Reading(net, inputs.layouts, outputs.layouts)


def _as_given(by_name: dict[str, Any], has_names: bool) -> Any:
    return (by_name or None) if has_names else next(iter(by_name.values()), None)


def _restore_labels(net: Net, properties: dict[str, str]) -> None:
    """jitnet's own models carry these as JSON."""
    labels = {
        key: parse_json(properties[key], limits.MOST_DESCRIPTION_BYTES)
        for key in properties.keys() & {"classes", "columns", "target_columns", "metadata"}
    }
    net.classes = labels.get("classes", net.classes)
    net.columns, net.target_columns = labels.get("columns"), labels.get("target_columns")
    net.metadata = dict(labels.get("metadata", {}))
