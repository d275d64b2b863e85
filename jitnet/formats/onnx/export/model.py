"""A model: its inputs, a few nodes for each of the graph's, its outputs and its metadata."""

import json
from typing import Any

import numpy as np

from jitnet.data.table_input import Table
from jitnet.formats import limits
from jitnet.formats.onnx.export import channels, sequences, windows
from jitnet.formats.onnx.export.writer import Entries, OnnxWriter, Written
from jitnet.formats.writing import entries_for, plain_classes
from jitnet.graph import INPUT, OUTPUT
from jitnet.net import Net
from jitnet.net.adapters import without_adapters
from jitnet.support import blaming, extras
from jitnet.version import VERSION

OPSET, IR_VERSION = 17, 8
MOST_WEIGHTS = 500_000_000  # a protobuf message ends at 2 GiB
LAYERS: Entries = channels.LAYERS | windows.LAYERS | sequences.LAYERS


def write(net: Net) -> bytes:
    onnx, net = extras.require("onnx", "onnx"), without_adapters(net)
    limits.require_at_most(net.params.size, MOST_WEIGHTS, "parameters")
    writer, graph, values, inputs = OnnxWriter(onnx), net._inference.graph, {}, []
    starts = net.inputs if isinstance(net.inputs, dict) else {INPUT: net.inputs}
    for name, number in graph.inputs.items():
        if isinstance(given := starts[name], Table):
            raise ValueError("ONNX cannot express a Table; save the net as .safetensors.")
        spec = graph.nodes[number].spec
        values[number] = Written(writer.steps.padded_last(name, spec), spec, False)
        inputs.append(writer.declared(name, spec._replace(steps=given.steps or spec.steps)))
    for number, (node, write_layer) in entries_for(graph, LAYERS, "ONNX").items():
        writer.value, *others = (values[source] for source in node.inputs)
        writer.output_spec = node.spec
        with blaming(node.label):
            write_layer(writer, node.op, *others)
        values[number] = Written(writer.x, node.spec, writer.transposed)
    outputs: list[Any] = []
    for name in map(str, graph.outputs):
        writer.value, spec = values[graph.outputs[name]], graph.nodes[graph.outputs[name]].spec
        writer.channels_last()
        filling = net._filler(name)  # what `predict` gives at the padding
        while name in [each.name for each in inputs + outputs]:  # ONNX has one set of names
            name += "_out"
        if spec.ids:  # an input that is also an output, which `predict` gives as numbers
            writer.x = writer.unsqueezed(writer.cast(writer.x, np.float32), -1)
            spec = spec.shaped(1)
        result = writer.steps.padded_as_given(writer.x, spec, filling)
        writer.nodes.append(onnx.helper.make_node("Identity", [result], [name]))
        outputs.append(writer.declared(name, spec))

    model = onnx.helper.make_model(
        onnx.helper.make_graph(writer.nodes, "net", inputs, outputs, writer.constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jitnet",
        producer_version=VERSION,
    )
    names = dict(zip(graph.outputs, (each.name for each in outputs), strict=True))
    labels = {"columns": net.columns, "metadata": net.metadata}
    labels["named_inputs"] = isinstance(net.inputs, dict) and INPUT in net.inputs
    labels["named_outputs"] = isinstance(net.outputs, dict) and OUTPUT in net.outputs
    labels["tokens"] = {
        name: x._with_folder({}).config()["tokens"] for name, x in starts.items() if x.tokens
    }
    for key, value in (("classes", plain_classes(net)), ("target_columns", net.target_columns)):
        labels[key] = {names[k]: v for k, v in value.items()} if isinstance(value, dict) else value
    with blaming("metadata"):
        texts = {key: json.dumps(v, default=_as_list) for key, v in labels.items() if v}
    onnx.helper.set_model_props(model, texts)
    return bytes(model.SerializeToString())


def _as_list(value: object) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"ONNX keeps it as JSON, which cannot hold a {type(value).__name__}.")
    return value.tolist()
