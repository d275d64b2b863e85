"""A model as the `onnx` package parses and checks it, with the data that lies beside it."""

import os
from collections import ChainMap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats import limits
from jitnet.formats.onnx.reader.node import OnnxNode
from jitnet.formats.onnx.reader.operand import Array
from jitnet.support import blaming, extras

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MOST_BYTES = 2**31 - 1  # of a protobuf message, which the checker needs whole
MOST_NODES = 10 * limits.MOST_LAYERS
Dims = list[int | str]  # a free size is its name, which may be empty


class ValueInfo(NamedTuple):
    """What the file, or ONNX's shape inference, says of a value."""

    dtype: Any = None
    dims: Dims | None = None


class Body(NamedTuple):
    """A model's graph, a branch of an If, or the inside of a Loop."""

    constants: dict[str, Array]
    inputs: list[str]
    nodes: list[OnnxNode]
    outputs: list[str]

    def all_nodes(self) -> Iterator[OnnxNode]:
        for node in self.nodes:
            yield node
            for inner in node.attributes.values():
                yield from inner.all_nodes() if isinstance(inner, Body) else ()


class ModelFile:
    def __init__(self, content: bytes, path: str) -> None:
        self._onnx = extras.require("onnx", "onnx")
        model = self._checked(content, Path(path))
        self._opsets = {
            each.domain.removesuffix("ai.onnx"): each.version for each in model.opset_import
        }
        if self._opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
            raise ValueError(
                f"its opset is {self._opsets['']}, and the oldest that jitnet reads is "
                f"{OLDEST_OPSET}; onnx.version_converter can renew it."
            )
        graph = model.graph
        self.declared = {
            each.name: self._declared(each.type.tensor_type)
            for each in (*graph.value_info, *graph.output, *graph.input)
        }
        self.stored, self._node_count = 0, 0
        self.body = self._body(graph)
        self.is_ours = model.producer_name == "jitnet"
        self.properties = {each.key: each.value for each in model.metadata_props if self.is_ours}

    def _checked(self, content: bytes, path: Path) -> Any:
        """Return the model with its functions written out and its shapes inferred anew."""
        onnx = self._onnx
        failures = (
            extras.require("google.protobuf.message", "onnx").Error,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            RuntimeError,
            IndexError,
        )
        try:
            model, room = onnx.load_from_string(content), MOST_BYTES - len(content)
            for tensor in _tensors_in(model):
                if tensor.data_location == tensor.EXTERNAL:
                    with blaming(f"The tensor {tensor.name!r}"):
                        room -= _fetch(tensor, path, room)
            outputs = [each.type.tensor_type for each in model.graph.output]
            for output in (each for each in outputs if each.elem_type):
                output.shape.SetInParent()  # the checker asks for one, and runtimes do not
            onnx.checker.check_model(model)
            if model.functions:
                _require_few_calls(model)
                model = extras.require("onnx.inliner", "onnx").inline_local_functions(model)
            _give_unique_names(model.graph, ChainMap(), set())
            del model.graph.value_info[:]  # tools that edit a model often leave these stale
            for each in model.graph.output:
                if each.type.HasField("tensor_type"):
                    each.type.tensor_type.ClearField("shape")
            return onnx.shape_inference.infer_shapes(model)
        except failures as error:
            reason = " ".join(str(error).split())
            raise ValueError(f"it is not a valid ONNX model: {reason}") from None

    def _declared(self, kind: Any) -> ValueInfo:
        dims = [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param
            for d in kind.shape.dim
        ]
        return ValueInfo(self.dtype_of(kind.elem_type), dims if kind.HasField("shape") else None)

    def dtype_of(self, code: int) -> Any:
        helper = self._onnx.helper
        is_known = code in helper.get_all_tensor_dtypes()
        return helper.tensor_dtype_to_np_dtype(code) if is_known else None

    def _body(self, graph: Any) -> Body:
        if graph.sparse_initializer:
            raise ValueError("it has sparse weights, which jitnet does not read.")
        self._node_count += len(graph.node)
        limits.require_at_most(self._node_count, MOST_NODES, "nodes")
        for each in (*graph.value_info, *graph.output):  # inner graphs' shapes may be stale
            dtype = self.dtype_of(each.type.tensor_type.elem_type)
            self.declared.setdefault(each.name, ValueInfo(dtype))
        constants, nodes = {each.name: self._array(each) for each in graph.initializer}, []
        for node in map(self._node, graph.node):
            if node.op == "Constant" and len(node.attributes) == 1:
                ((kind, value),) = node.attributes.items()
                dtype = np.float32 if "float" in kind else None
                constants[node.output_names[0]] = np.asarray(value, dtype)
            else:
                nodes.append(node)
        inputs = [each.name for each in graph.input if each.name not in constants]
        return Body(constants, inputs, nodes, [each.name for each in graph.output])

    def _node(self, node: Any) -> OnnxNode:
        domain = node.domain.removesuffix("ai.onnx")
        op, opset = f"{domain}.{node.op_type}".lstrip("."), self._opsets.get(domain, 1)
        label, defaults = f"Node {node.name or next(iter(node.output), '')!r} ({op})", {}
        with blaming(label):
            if self._onnx.defs.has(node.op_type, opset, domain):
                schema = self._onnx.defs.get_schema(node.op_type, opset, domain)
                if schema.since_version > NEWEST_OPSET:
                    raise ValueError(f"its opset, {opset}, has changed it since jitnet was made.")
                given = (each.default_value for each in schema.attributes.values())
                defaults = {each.name: self._attribute(each) for each in given if each.name}
            attributes = {each.name: self._attribute(each) for each in node.attribute}
        inputs, outputs = list(node.input), list(node.output)
        while inputs and not inputs[-1]:
            inputs.pop()
        dtype = self.declared.get(next(iter(outputs), ""), ValueInfo()).dtype
        if op == "Cast":
            dtype = self.dtype_of(attributes["to"])
        return OnnxNode(op, label, opset, attributes, defaults, inputs, outputs, dtype)

    def _attribute(self, attribute: Any) -> Any:
        value = self._onnx.helper.get_attribute_value(attribute)
        if attribute.type == attribute.STRINGS:
            return [each.decode() for each in value]
        if attribute.type == attribute.SPARSE_TENSOR:
            raise ValueError("it has sparse weights, which jitnet does not read.")
        convert: dict[int, Any] = {
            attribute.STRING: bytes.decode,
            attribute.TENSOR: self._array,
            attribute.GRAPH: self._body,
        }
        return convert[attribute.type](value) if attribute.type in convert else value

    def _array(self, tensor: Any) -> Array:
        with blaming(f"The tensor {tensor.name!r}"):
            if self.dtype_of(tensor.data_type) is None:
                raise ValueError(f"its type, {tensor.data_type}, is unknown.")
            array: Array = self._onnx.numpy_helper.to_array(tensor)
            if array.dtype.names:  # these are the numbers' bits, and not their values
                raise ValueError(f"its type, {array.dtype.names[0]}, needs onnx 1.19 or later.")
        self.stored += array.size
        if array.dtype == object:
            array = array.astype(str)
        array.flags.writeable = False
        return array


def _tensors_in(message: Any) -> Iterator[Any]:
    """Yield every tensor at any depth: among the weights, in attributes and in functions."""
    for kind, value in message.ListFields():
        if kind.message_type and kind.message_type.name != "ValueInfoProto":
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from [part] if kind.message_type.name == "TensorProto" else _tensors_in(part)


def _give_unique_names(graph: Any, outer: ChainMap[str, str], taken: set[str]) -> None:
    """An inner graph may reuse a name, which then hides the outer one in that graph alone."""
    values, names = (*graph.input, *graph.initializer), outer.new_child()
    made = (name for node in graph.node for name in node.output)
    for name in filter(None, dict.fromkeys([*(each.name for each in values), *made])):
        unique = name
        while unique in taken:
            unique += f"#{len(taken)}"
        names[name] = unique
        taken.add(unique)
    for each in (*values, *graph.value_info, *graph.output):
        each.name = names.get(each.name, each.name)
    for node in graph.node:
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]
        for inner in (each.g for each in node.attribute if each.HasField("g")):
            _give_unique_names(inner, names, taken)


def _homes_of_data(model: Path) -> list[Path]:
    """Return the folders into which a link beside the model may lead."""
    folders = [model.parent.resolve()]
    if model.is_symlink():  # a hub's cache keeps the files themselves anywhere under "blobs"
        folders.append(model.resolve().parent)
        folders += [above / "blobs" for folder in folders for above in folder.parents]
    return folders


def _fetch(tensor: Any, model: Path, room: int) -> int:
    """Move a tensor's data into it from a file in the model's folder. Return its size."""
    entries = {each.key: each.value for each in tensor.external_data}
    location = entries.get("location", "")
    path = Path(os.path.realpath(model.parent / location))
    is_beside = any(map(path.is_relative_to, _homes_of_data(model)))
    if os.path.isabs(location) or ".." in Path(location).parts or not is_beside:
        raise ValueError(f"its data is in {location!r}, which is not beside the model.")
    if not os.path.isfile(path):
        raise ValueError(f"its data is in {location!r}, which is missing; keep it with the model.")
    offset, size = int(entries.get("offset", 0)), path.stat().st_size
    length = int(entries.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"its data lies beyond the end of {location!r}, which may be truncated.")
    limits.require_at_most(MOST_BYTES - room + length, MOST_BYTES, "bytes")
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return length


def _require_few_calls(model: Any) -> None:
    """Functions that call each other can stand for a vast number of nodes."""
    functions, count = {(each.domain, each.name): each for each in model.functions}, 0
    waiting = [model.graph]
    while waiting:
        for node in waiting.pop().node:
            limits.require_at_most(count := count + 1, MOST_NODES, "nodes or more")
            waiting += [each.g for each in node.attribute if each.HasField("g")]
            if (key := (node.domain, node.op_type)) in functions:
                waiting.append(functions[key])
