"""The tensors of a folder's safetensors files, which stay there until a layer has room for them."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedReader
from typing import Any, BinaryIO

import numpy as np

from jitnet.formats import limits
from jitnet.formats.huggingface.folder import path_in, weight_files
from jitnet.formats.native import container
from jitnet.formats.reading import as_weights, field
from jitnet.formats.sniffing import HEAD_BYTES, format_of
from jitnet.runtime import Floats
from jitnet.support import Shape, blaming

OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}
# Masks and counters that follow from the configuration, and that some versions stored.
BUFFERS = ".position_ids", ".token_type_ids", ".attn.bias", ".attn.masked_bias"


class Tensor(container.StoredTensor):
    """A stored tensor of any float type, which is read as float32."""

    def __init__(self, name: str, file: BinaryIO, data_start: int, entry: Any) -> None:
        self.label = f"tensor {name!r}"
        with blaming(self.label):
            self.type = field(entry, "dtype", str)
            if self.type == "BF16":  # NumPy lacks it
                entry = entry | {"dtype": "U16"}
            elif self.type not in container.DTYPES:
                raise ValueError(f"its type, {self.type}, is not supported.")
            super().__init__(file, data_start, entry)

    def pieces(self) -> Iterator[Floats]:
        with blaming(self.label):
            for content in self.contents():
                values: Any = np.frombuffer(content, self.dtype)
                if self.type == "BF16":  # the upper half of a float32
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                yield as_weights(values)

    def fill(self, out: Floats) -> None:
        """Overwrite a contiguous array of this size."""
        flat, at = out.reshape(-1), 0
        for values in self.pieces():
            flat[at : (at := at + values.size)] = values

    def values(self) -> Floats:
        self.fill(array := np.empty(self.shape, np.float32))
        return array

    def equals(self, other: "Tensor") -> bool:
        """Each is read whole in turn, since the two may share a file's position."""
        mine, at = self.values().reshape(-1), 0
        return all(np.array_equal(mine[at : (at := at + p.size)], p) for p in other.pieces())


class Tensors:
    """All of a model's tensors by name. It remembers which were taken."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix + "."
        self._by_name: dict[str, Tensor] = {}
        self._taken: set[str] = set()

    def add_file(self, file: BufferedReader) -> None:
        if format_of(file.peek(HEAD_BYTES)) != "native":
            raise ValueError("it is not a safetensors file.")
        size = file.seek(0, os.SEEK_END)
        header, start = container.read_header(file, size), file.tell()
        if container.is_native(header):
            raise ValueError("it is a native file of jitnet; load it by its own path.")
        header.pop("__metadata__", None)
        found = {name: Tensor(name, file, start, entry) for name, entry in header.items()}
        container.require_end_to_end(dict(found), start, size)
        for name, tensor in found.items():
            stem, dot, ending = name.removeprefix(self._prefix).rpartition(".")
            usual = stem + dot + OLD_ENDINGS.get(ending, ending)
            if self._by_name.setdefault(usual, tensor) is not tensor:
                raise ValueError(f"its {tensor.label} repeats the {self._by_name[usual].label}.")

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self._by_name.values())

    def take(self, name: str, shape: Shape) -> Tensor:
        if name not in self:
            raise ValueError(f"its tensor {name!r} is missing.")
        tensor = self._by_name[name]
        if tensor.shape != shape:
            raise ValueError(
                f"its {tensor.label} has shape {tensor.shape}, but config.json implies {shape}."
            )
        if tensor.dtype.kind != "f" and tensor.type != "BF16":
            raise ValueError(f"its {tensor.label} is {tensor.type}, but weights must be floats.")
        self._taken.add(name)
        return tensor

    def require_none_left(self, *parts: str) -> None:
        """Refuse a stray tensor in the top-level modules of these: it would change the result."""
        modules = {part.partition(".")[0] for part in parts}
        for name, tensor in self._by_name.items():
            is_left = name not in self._taken and not name.endswith(BUFFERS)
            if is_left and name.partition(".")[0] in modules:
                raise ValueError(f"its {tensor.label} has no place in what config.json describes.")


@contextmanager
def opened_tensors(folder: str, prefix: str) -> Iterator[Tensors]:
    """Names lose the `prefix` that a model with a head puts before those of its body."""
    tensors, paths = Tensors(prefix), {name: path_in(folder, name) for name in weight_files(folder)}
    size = sum(map(os.path.getsize, paths.values()))
    limits.require_at_most(size, limits.MOST_FILE_BYTES, "bytes of weights")
    with ExitStack() as stack:
        for name, path in paths.items():
            with blaming(name):
                tensors.add_file(stack.enter_context(open(path, "rb")))
        yield tensors
