"""The safetensors file around a description and its tensors: the version and the checksum.

A file is the length of a JSON header, that header, and the tensors' bytes end to end. They are
moved here a piece at a time, because the safetensors package copies whole models, and aborts the
process when it has no memory for them.
"""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.formats import limits
from jitnet.formats.reading import Record, field, parse_json, require_shallow
from jitnet.version import VERSION

Tensors: TypeAlias = dict[str, NDArray[Any]]
StoredTensors: TypeAlias = dict[str, "StoredTensor"]

FORMAT_VERSION = 3
METADATA_KEY = "jitnet"
LENGTH_BYTES = 8
PIECE_VALUES = 1 << 16
MOST_AXES = 64
DTYPES: dict[str, np.dtype[Any]] = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
NAME_OF_DTYPE = {dtype: name for name, dtype in DTYPES.items()}


def write(file: BinaryIO, description: Record, tensors: Tensors) -> None:
    tensors = tensors or {"empty": np.zeros(0, np.float32)}  # a file always has a tensor
    description = {"version": FORMAT_VERSION, "written_by": f"jitnet {VERSION}", **description}
    require_shallow(description)
    entries, digest = _entries_for(tensors), hashlib.sha256(_canonical(description))

    # The header is written last, when the checksum is known. Its length is known already.
    start = len(_header(description, digest.hexdigest(), entries))
    limits.require_at_most(start - LENGTH_BYTES, limits.MOST_DESCRIPTION_BYTES, "bytes of JSON")
    size = start + sum(array.nbytes for array in tensors.values())
    limits.require_at_most(size, limits.MOST_FILE_BYTES, "bytes")
    for name, array in sorted(tensors.items()):
        dtype = DTYPES[entries[name]["dtype"]]
        digest.update(_canonical([name, dtype.str, array.shape]))
        file.seek(start + entries[name]["data_offsets"][0])
        for at in range(0, array.size, PIECE_VALUES):
            content = _flat(array)[at : at + PIECE_VALUES].astype(dtype, copy=False).tobytes()
            digest.update(content)
            file.write(content)
    file.seek(0)
    file.write(_header(description, digest.hexdigest(), entries))


def _entries_for(tensors: Tensors) -> Record:
    """Give each tensor its place. The widest types go first, so that all are aligned."""
    entries, end = {}, 0
    for name, array in sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])):
        entries[name] = {
            "dtype": NAME_OF_DTYPE[array.dtype.newbyteorder("<")],
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    return entries


def _header(description: Record, checksum: str, entries: Record) -> bytes:
    metadata = {METADATA_KEY: json.dumps(description | {"sha256": checksum}, allow_nan=False)}
    return header_bytes({"__metadata__": metadata} | entries)


def header_bytes(header: Record) -> bytes:
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def read(file: BinaryIO) -> tuple[Record, StoredTensors]:
    """Check a whole file. Its tensors stay in it, and can be read for as long as it is open."""
    size = file.seek(0, os.SEEK_END)
    header = read_header(file, size)
    start, description = file.tell(), _description(header)
    del header["__metadata__"]
    tensors = {name: StoredTensor(file, start, entry) for name, entry in header.items()}
    require_end_to_end(tensors, start, size)

    checksum = description.pop("sha256", None)
    digest = hashlib.sha256(_canonical(description))
    for name, tensor in sorted(tensors.items()):
        digest.update(_canonical([name, tensor.dtype.str, tensor.shape]))
        for content in tensor.contents():
            digest.update(content)
    if checksum != digest.hexdigest():
        raise ValueError("it is damaged: its checksum does not match its weights and description.")
    return description, tensors


class StoredTensor:
    """A tensor in an open file, as its entry in the header describes it."""

    def __init__(self, file: BinaryIO, data_start: int, entry: Any) -> None:
        dtype, shape = field(entry, "dtype", str), field(entry, "shape", list)
        offsets = field(entry, "data_offsets", list)
        counts = all(type(n) is int and 0 <= n < 2**63 for n in shape + offsets)
        if not (counts and dtype in DTYPES and len(shape) <= MOST_AXES and len(offsets) == 2):
            raise ValueError("it is damaged: a tensor has an impossible type, shape or place.")
        self.dtype, self.shape, self.size = DTYPES[dtype], tuple(shape), math.prod(shape)
        self.start, self.stop = data_start + offsets[0], data_start + offsets[1]
        if self.stop - self.start != self.size * self.dtype.itemsize:
            raise ValueError("it is damaged: a tensor's shape does not fit its bytes.")
        self._file = file
        self._first_crc: int | None = None

    def contents(self) -> Iterator[bytes]:
        """Yield the bytes in pieces. Every pass must see what the first, the checksum's, saw."""
        crc, step = 0, PIECE_VALUES * self.dtype.itemsize
        self._file.seek(self.start)
        for at in range(self.start, self.stop, step):
            content = self._file.read(wanted := min(step, self.stop - at))
            if len(content) < wanted:
                raise ValueError("it was cut short while it was being read.")
            crc = zlib.crc32(content, crc)
            yield content
        if self._first_crc not in (None, crc):
            raise ValueError("it was overwritten while it was being read.")
        self._first_crc = crc

    def read(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the values, in `out` if it is given."""
        array = np.empty(self.shape, self.dtype) if out is None else out
        flat, at = _flat(array), 0
        for content in self.contents():
            values = np.frombuffer(content, self.dtype)
            flat[at : (at := at + values.size)] = values
        return array


def read_header(file: BinaryIO, size: int) -> Any:
    file.seek(0)
    length = int.from_bytes(file.read(LENGTH_BYTES), "little")
    if (end := LENGTH_BYTES + length) > size:
        raise ValueError(f"it is truncated: {size:,} bytes, with a header of {end:,}.")
    limits.require_at_most(length, limits.MOST_DESCRIPTION_BYTES, "bytes of JSON")
    return parse_json(file.read(length), length)


def is_native(header: Any) -> bool:
    """Tell jitnet's own files from other safetensors files."""
    return METADATA_KEY in field(header, "__metadata__", dict, {})


def _description(header: Any) -> Any:
    text = field(field(header, "__metadata__", dict, {}), METADATA_KEY, str, None)
    if text is None:
        raise ValueError(
            "it is a safetensors file without jitnet's description of a net. Read its arrays with "
            "safetensors.numpy.load_file, and assign them to your layers' params."
        )
    description = parse_json(text, limits.MOST_DESCRIPTION_BYTES)
    version = field(description, "version", int)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it is in version {version} of the format, from a newer jitnet, and jitnet {VERSION} "
            f"reads up to version {FORMAT_VERSION}. Upgrade jitnet."
        )
    return description


def require_end_to_end(tensors: StoredTensors, end: int, size: int) -> None:
    """With no overlaps, the tensors can ask for no more memory than the file has bytes."""
    for start, stop in sorted((tensor.start, tensor.stop) for tensor in tensors.values()):
        if start != end:
            raise ValueError("it is damaged: its tensors overlap or leave a gap.")
        end = stop
    if end != size:
        raise ValueError(f"it is truncated or damaged: it has {size:,} bytes, and needs {end:,}.")


def _flat(array: NDArray[Any]) -> Any:
    """Return the values in a row, without copying them. `flat` takes any strides, but is slow."""
    return np.asarray(array).reshape(-1) if array.flags.c_contiguous else array.flat


def _canonical(value: Any) -> bytes:
    """Return the bytes by which the description, or a tensor's heading, enters the checksum."""
    return json.dumps(value, sort_keys=True).encode()
