"""The tensors of a folder's safetensors files, which stay there until a layer has room for them."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats import limits
from jitnet.formats.huggingface.folder import path_in, weight_files
from jitnet.formats.native import container
from jitnet.formats.reading import HEAD_BYTES, as_weights, field, format_of
from jitnet.runtime import Floats
from jitnet.support import Shape, blaming
from jitnet.weights import Supply

OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}
# Masks and counters that follow from the configuration, and that some versions stored.
BUFFERS = ".position_ids", ".token_type_ids", ".attn.bias", ".attn.masked_bias", ".inv_freq"
HALVES = {"F16": "float16", "BF16": "bfloat16"}
# A piece stays in the cache while it is widened, checked and transposed. Of a transposed one, each
# row of the result gets a run of several cache lines.
PIECE_VALUES, FEWEST_ROWS = 1 << 16, 64


class Stored(NamedTuple):
    """Where a folder keeps one of a layer's weights, and how it is arranged there."""

    name: str
    transposed: bool = False  # PyTorch keeps a matrix as (units, inputs)
    part: int = 0  # the weight's units are this one of the tensor's...
    parts: int = 1  # ...so many equal parts
    pad_row: int | None = None  # the weight is the rows after this one, and then this one
    plus: "tuple[str, Shape] | None" = None  # a table whose first row is added to each row
    as_row: bool = False  # the weight is a matrix of one row, and the tensor a vector
    rather: str = ""  # a name that counts instead, if the folder has it

    def shape_for(self, weight: Shape) -> Shape:
        """Return the tensor's shape."""
        *rows, units = weight[self.as_row :]
        shape = *(side + (self.pad_row or 0) for side in rows), units * self.parts
        return shape[::-1] if self.transposed else shape


class Tensor(container.StoredTensor):
    """A stored tensor of any float type, which is read as float32."""

    def __init__(self, name: str, file: BufferedReader, data_start: int, entry: Any) -> None:
        self.label, self.file = f"tensor {name!r}", file
        with blaming(self.label):
            self.type = field(entry, "dtype", str)
            if self.type == "BF16":  # NumPy lacks it
                entry = entry | {"dtype": "U16"}
            elif self.type not in container.DTYPES:
                raise ValueError(f"its type, {self.type}, is not supported.")
            super().__init__(file, data_start, entry)

    def rows(self, first: int, count: int) -> Iterator[tuple[slice, Floats]]:
        """Yield so many rows a few at a time, with their places among them."""
        width = math.prod(self.shape[1:])
        step = max(PIECE_VALUES // width, FEWEST_ROWS)
        for at in range(0, count, step):
            values: Any = np.empty((min(step, count - at), *self.shape[1:]), self.dtype)
            self.file.seek(self.start + (first + at) * width * self.dtype.itemsize)
            with blaming(self.label):
                if self.file.readinto(values) < values.nbytes:
                    raise ValueError("it was cut short while it was being read.")
                if self.type == "BF16":  # the upper half of a float32
                    values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
                values = as_weights(values)
            yield slice(at, at + len(values)), values

    def row(self, number: int) -> Floats:
        return next(self.rows(number, 1))[1]

    def equals(self, other: "Tensor") -> bool:
        pairs = zip(self.rows(0, self.shape[0]), other.rows(0, self.shape[0]), strict=True)
        return all(np.array_equal(mine, its) for (_, mine), (_, its) in pairs)


def _fill(tensor: Tensor, stored: Stored, added: Tensor | None, out: Floats) -> None:
    out = out[0] if stored.as_row else out
    first, units = stored.part * out.shape[-1], out.shape[-1]
    if stored.transposed or out.ndim == 1:
        for place, values in tensor.rows(first, units):
            out[..., place] = values.T
    elif stored.pad_row is None:
        for place, values in tensor.rows(0, len(out)):
            out[place] = values[:, first : first + units]
    else:
        for place, values in tensor.rows(stored.pad_row + 1, len(out) - 1):
            out[place] = values
        out[-1] = tensor.row(stored.pad_row)
    if added:
        with np.errstate(over="ignore"):
            out += added.row(0)
        as_weights(out)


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
    def modules(self) -> set[str]:
        """The first part of each name."""
        return {name.partition(".")[0] for name in self._by_name}

    def supply(self, stored: Stored, shape: Shape) -> Supply:
        """Check the headers for a weight of this shape. Nothing more is read yet."""
        name = stored.rather if stored.rather in self else stored.name
        tensor = self._take(name, stored.shape_for(shape))
        added = self._take(*stored.plus) if stored.plus else None
        stored_as = "float32" if added else HALVES.get(tensor.type, "float32")
        return Supply(partial(_fill, tensor, stored, added), stored_as)

    def tie(self, own: str, other: str, *, compares: bool) -> None:
        """A table that two layers share may be stored under either name, or under both."""
        if other not in self:
            return
        table = self._by_name.setdefault(own, self._by_name[other])
        has_both = compares and table is not self._by_name[other] and len(table.shape) == 2
        if has_both and table.size and not table.equals(self._take(other, table.shape)):
            raise ValueError(
                f"its tensors {own!r} and {other!r} differ, despite tie_word_embeddings."
            )

    def _take(self, name: str, shape: Shape) -> Tensor:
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

    def require_none_left(self, modules: Collection[str]) -> None:
        """Refuse a stray tensor in these modules: it would change the result."""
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
