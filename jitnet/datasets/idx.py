"""IDX, the format of MNIST: two zero bytes, a type, a count of axes, their sizes, the values."""

import math
import os
import struct
from io import BufferedIOBase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.gzipped import GZIP_ERRORS, unpacked
from jitnet.errors import FormatError

MAX_BYTES = 8 << 30
MAX_AXES = 8

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 1 << 20


def read_idx(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read the IDX file at `path`, plain or gzipped, as a writable array of its own shape and type.

    A file that is damaged, of another format, or over 8 GiB unpacked is a FormatError.

    >>> from pathlib import Path
    >>> _ = Path("labels.idx").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 3, 5, 0, 4]))
    >>> jn.datasets.read_idx("labels.idx")
    array([5, 0, 4], dtype=uint8)
    """
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            return _read_array(unpacked(file))
    except GZIP_ERRORS as error:
        raise FormatError(f"{name}: the gzip data is damaged or cut short ({error}).") from None
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from None


def _read_array(stream: BufferedIOBase) -> NDArray[Any]:
    dtype, shape = _read_header(stream)
    size = math.prod(shape) * dtype.itemsize

    # The buffer grows with what arrives, so a false header cannot make us allocate.
    data = bytearray()
    while len(data) < size and (chunk := stream.read(min(_CHUNK_BYTES, size - len(data)))):
        data += chunk
    if len(data) < size:
        raise FormatError(f"cut short: shape {shape} needs {size:,} bytes, found {len(data):,}.")
    if stream.read(1):  # Reaching the end also makes gzip verify its checksum.
        raise FormatError(f"there is more data than shape {shape} holds.")

    array = np.frombuffer(data, dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder("="))


def _read_header(stream: BufferedIOBase) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if not magic:
        raise FormatError("the file is empty.")
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise FormatError(f"not an IDX file: it starts with {magic!r}.")
    dtype, axes = np.dtype(_DTYPES[magic[2]]), magic[3]
    if not 1 <= axes <= MAX_AXES:
        raise FormatError(f"the header gives {axes} axes; expected 1 to {MAX_AXES}.")

    sizes = stream.read(4 * axes)
    if len(sizes) < 4 * axes:
        raise FormatError("cut short inside the header.")
    shape = struct.unpack(f">{axes}I", sizes)
    if math.prod(max(size, 1) for size in shape) * dtype.itemsize > MAX_BYTES:
        raise FormatError(f"shape {shape} is over the limit of {MAX_BYTES >> 30} GiB.")
    return dtype, shape
