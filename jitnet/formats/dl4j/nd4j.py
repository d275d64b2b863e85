"""ND4J's binary arrays: two big-endian buffers, the shape and then the values."""

import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from jitnet.formats import limits

COUNT_BYTES = {"HEAP": 4, "DIRECT": 4, "JAVACPP": 4, "LONG_SHAPE": 8, "MIXED_DATA_TYPES": 8}
WHOLE_TYPES = {"INT": ">i4", "LONG": ">i8"}
REAL_TYPES = {"HALF": ">f2", "FLOAT": ">f4", "DOUBLE": ">f8"}
MOST_AXES = 32
TRAILING_WORDS = 3  # after the strides: flags, a step and an order, which the strides make needless


def read_array(stream: IO[bytes], most_bytes: int) -> NDArray[Any]:
    """Read the only array of a stream that has at most this many bytes."""
    array = next_array(stream, most_bytes)
    if stream.read(1):
        raise ValueError("it goes on after its last value.")
    return array


def next_array(stream: IO[bytes], most_bytes: int) -> NDArray[Any]:
    words = _buffer(stream, WHOLE_TYPES, 8 * (1 + 2 * MOST_AXES + TRAILING_WORDS)).tolist()
    rank = words[0] if words else -1
    if rank < 0 or len(words) != 1 + 2 * rank + TRAILING_WORDS:
        raise ValueError("the description of its shape is damaged.")
    shape, strides = words[1 : 1 + rank], words[1 + rank : 1 + 2 * rank]
    values = _buffer(stream, REAL_TYPES, most_bytes)
    if min(shape, default=1) < 0 or math.prod(shape) != values.size:
        raise ValueError(f"its shape is {tuple(shape)}, but it holds {values.size:,} values.")

    # The strides only choose an order of the axes. They never become addresses.
    slowest_first = sorted(range(rank), key=lambda axis: -strides[axis])
    step = 1
    for axis in reversed(slowest_first):
        if shape[axis] > 1 and strides[axis] != step:
            raise ValueError(
                f"its strides, {tuple(strides)}, do not fit its shape, {tuple(shape)}."
            )
        step *= shape[axis]
    stored = values.reshape([shape[axis] for axis in slowest_first])
    return stored.transpose(np.argsort(slowest_first).tolist())


def _buffer(stream: IO[bytes], types: dict[str, str], most_bytes: int) -> NDArray[Any]:
    count_bytes = _chosen(stream, COUNT_BYTES)
    count = int.from_bytes(read_exactly(stream, count_bytes), "big")
    dtype = np.dtype(_chosen(stream, types))
    if count * dtype.itemsize > min(most_bytes, limits.MOST_UNPACKED_BYTES):
        raise ValueError(f"it is truncated or damaged: it has no room for its {count:,} values.")
    return np.frombuffer(read_exactly(stream, count * dtype.itemsize), dtype)


def read_text(stream: IO[bytes]) -> str:
    """Read a Java string."""
    return read_exactly(stream, int.from_bytes(read_exactly(stream, 2), "big")).decode("latin-1")


def _chosen(stream: IO[bytes], options: dict[str, Any]) -> Any:
    if (name := read_text(stream)) not in options:
        raise ValueError(f"it says {name[:20]!r} where an ND4J array has {' or '.join(options)}.")
    return options[name]


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise ValueError("it is truncated.")
    return content
