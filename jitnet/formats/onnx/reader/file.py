"""A model as the `onnx` package parses and checks it, less its large arrays.

Those are views of the model's file, or of a data file beside it, mapped into memory.
"""

import contextlib
import mmap
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jitnet.formats import limits
from jitnet.formats.onnx.reader.node import OnnxNode
from jitnet.formats.onnx.reader.tracked import FLOATS, LARGE_BYTES, Array, require_room
from jitnet.support import as_numeric, blaming, extras

OLDEST_OPSET, NEWEST_OPSET = 7, 29
MOST_BYTES = 2**31 - 1  # of a protobuf message, which the checker needs whole
MOST_NODES = 10 * limits.MOST_LAYERS
MOST_MAPS = 64  # each keeps a file open, and a model may have a file for each tensor
OWN_FILE = "#"  # as a tensor's location. ONNX's checker looks for no file whose name starts so.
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
    def __init__(self, file: BinaryIO, path: str) -> None:
        self._onnx, self._path = extras.require("onnx", "onnx"), Path(path)
        self._maps: dict[Path | str, mmap.mmap | bytes] = {OWN_FILE: _mapped(file)}
        self._large: dict[str, memoryview] = {}  # by the location that each is given
        model = self._checked()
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

    def fix_inputs(self, constants: Mapping[str, Any]) -> None:
        """Turn these inputs into constants."""
        names = self.body.inputs
        if strays := [name for name in constants if name not in names]:
            raise ValueError(f"constants names {strays[0]!r}, but its inputs are {names}.")
        for name, value in constants.items():
            array = _as_declared(value, *self.declared[name], f"constants[{name!r}]")
            self.body.constants[name], self.stored = array, self.stored + array.size
            names.remove(name)

    def release(self) -> None:
        """Give back the memory of what has been read. The arrays stay, and can be read again."""
        for each in self._maps.values():
            if isinstance(each, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                each.madvise(mmap.MADV_DONTNEED)

    def _checked(self) -> Any:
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
            content = memoryview(self._maps[OWN_FILE])
            _parse_into(model := onnx.ModelProto(), content, 0, len(content))
            self._attach_data(model)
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

    def _attach_data(self, model: Any) -> None:
        """Put each tensor's data into it, unless that is many floats."""
        total, inside = 0, model.ByteSize()
        for tensor in (each for each in _tensors_in(model) if each.data_location == each.EXTERNAL):
            with blaming(f"The tensor {tensor.name!r}"):
                data = self._data_at({each.key: each.value for each in tensor.external_data})
            limits.require_at_most(total := total + len(data), limits.MOST_FILE_BYTES, "bytes")
            tensor.ClearField("external_data")
            kind = getattr(self.dtype_of(tensor.data_type), "name", "")
            if len(data) >= LARGE_BYTES and kind in FLOATS:
                self._large[location := f"{OWN_FILE}{len(self._large)}"] = data
                tensor.external_data.add(key="location", value=location)
            else:
                inside += len(data)
                limits.require_at_most(inside, MOST_BYTES, "bytes besides its large weights")
                tensor.raw_data = bytes(data)
                tensor.ClearField("data_location")

    def _data_at(self, entries: dict[str, str]) -> memoryview:
        location = entries.get("location", "")
        path = location if location == OWN_FILE else _beside(self._path, location)
        content = self._maps.get(path)
        if content is None:
            with open(path, "rb") as file:
                content = _mapped(file)
            if len(self._maps) < MOST_MAPS:
                self._maps[path] = content
        offset = int(entries.get("offset", 0))
        end = offset + int(entries.get("length", len(content) - offset))
        if not 0 <= offset <= end <= len(content):
            raise ValueError(f"its data ends beyond {location!r}, which may be truncated.")
        data = memoryview(content)[offset:end]
        return data if path in self._maps else memoryview(bytes(data))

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
            if (dtype := self.dtype_of(tensor.data_type)) is None:
                raise ValueError(f"its type, {tensor.data_type}, is unknown.")
            if tensor.data_location == tensor.EXTERNAL:
                data = self._large[tensor.external_data[0].value]
                array: Array = np.frombuffer(data, dtype).reshape(tensor.dims)
            else:
                array = self._onnx.numpy_helper.to_array(tensor)
            if array.dtype.names:  # these are the numbers' bits, and not their values
                raise ValueError(f"its type, {array.dtype.names[0]}, needs onnx 1.19 or later.")
        self.stored += array.size
        if array.dtype == object:
            array = array.astype(str)
        array.flags.writeable = False
        return array


def _as_declared(value: Any, dtype: Any, dims: Dims | None, what: str) -> Array:
    """One number may stand for a whole array."""
    given = as_numeric(value, what)
    if dims is not None:
        own = given.shape if given.ndim == len(dims) else (1,) * len(dims)
        shape = tuple(a if isinstance(a, int) else b for a, b in zip(dims, own, strict=True))
        if given.size != 1 and given.shape != shape:
            raise ValueError(f"{what} has the shape {given.shape}, and its input {tuple(dims)}.")
        require_room(shape)
        given = np.broadcast_to(given.reshape(own), shape)
    with np.errstate(all="ignore"):
        array = given.astype(dtype)
    if array.dtype.kind in "iub" and (array != given).any():
        raise ValueError(f"{what} does not fit its input's type, {dtype}.")
    return array


def _mapped(file: BinaryIO) -> mmap.mmap | bytes:
    with contextlib.suppress(OSError, ValueError):  # a pipe, say, or an empty file
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return file.read()


def _varint(content: memoryview, at: int) -> tuple[int, int]:
    """Return one of protobuf's whole numbers, and where it ends."""
    number = 0
    for count, byte in enumerate(content[at : at + 10]):
        number |= (byte & 127) << 7 * count
        if byte < 128:
            return number, at + count + 1
    return 0, len(content) + 1


def _large_fields(content: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yield the number of each, and where its tag starts, its bytes start and they end."""
    for _ in range(10 * MOST_NODES):  # protobuf is quicker at more, and says what is damaged
        tag, start = _varint(content, at)
        if start >= end or (wire_type := tag & 7) not in (0, 1, 2, 5):
            return
        length = {1: 8, 5: 4}.get(wire_type, 0)
        if not length:
            number, start = _varint(content, start)
            length = number if wire_type == 2 else 0
        if LARGE_BYTES <= length <= end - start:
            yield tag >> 3, at, start, start + length
        at = start + length


def _parse_into(message: Any, content: memoryview, at: int, end: int) -> None:
    """Parse as protobuf would, but make a large tensor's data external to it, where it lies."""
    place = {}
    for number, tag, start, stop in _large_fields(content, at, end):
        field = message.DESCRIPTOR.fields_by_number.get(number)
        if field and (field.message_type or field.name in ("raw_data", "float_data")):
            message.MergeFromString(bytes(content[at:tag]))
            at, part = stop, getattr(message, field.name)
            if field.message_type:
                _parse_into(part.add() if hasattr(part, "add") else part, content, start, stop)
            else:
                place = {"location": OWN_FILE, "offset": start, "length": stop - start}
    message.MergeFromString(bytes(content[at:end]))
    for key, value in place.items():
        message.data_location = message.EXTERNAL
        message.external_data.add(key=key, value=str(value))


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


def _beside(model: Path, location: str) -> Path:
    """Find a data file. A link to it may lead only to the folders of the model itself."""
    homes = [model.parent.resolve()]
    if model.is_symlink():  # a hub's cache keeps the files themselves anywhere under "blobs"
        homes.append(model.resolve().parent)
        homes += [above / "blobs" for folder in homes for above in folder.parents]
    path = Path(os.path.realpath(model.parent / location))
    is_plain = not os.path.isabs(location) and ".." not in Path(location).parts
    if not (is_plain and any(map(path.is_relative_to, homes))):
        raise ValueError(f"its data is in {location!r}, which is not beside the model.")
    if not os.path.isfile(path):
        raise ValueError(f"its data is in {location!r}, which is missing; keep it with the model.")
    return path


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
