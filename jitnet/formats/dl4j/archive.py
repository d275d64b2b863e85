"""The zip of a DL4J model: its configuration, its weights, and how its author scaled the data."""

import io
import math
import posixpath
import struct
import zipfile
import zlib
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.formats import limits
from jitnet.formats.reading import PYTORCH, as_weights, parse_json
from jitnet.runtime import Floats
from jitnet.support import blaming

ZIP_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError
ENCRYPTED = 0x1
COUNT_BYTES = {"HEAP": 4, "DIRECT": 4, "JAVACPP": 4, "LONG_SHAPE": 8, "MIXED_DATA_TYPES": 8}
WHOLE_TYPES = {"INT": ">i4", "LONG": ">i8"}
REAL_TYPES = {"HALF": ">f2", "FLOAT": ">f4", "DOUBLE": ">f8"}
MOST_AXES = 32
TRAILING_WORDS = 3  # after the strides: flags, a step and an order, which the strides make needless
NORMALIZER_HEADER = b"\x00\x0aNORMALIZER\x00\x00\x00\x01"  # a Java string, and the version
NORMALIZER_KINDS = "STANDARDIZE", "MIN_MAX", "IMAGE_MIN_MAX", "MULTI_STANDARDIZE", "MULTI_MIN_MAX"
LEAST_SPREAD = 1e-5  # ND4J's floor for a deviation or a range
ADVICE = "Remove it from the zip, and scale the data yourself."


class Scaling(NamedTuple):
    """(x - origin) / unit + start"""

    origin: Floats
    unit: Floats
    start: float


Normalizer = tuple[list[Scaling], list[Scaling]]  # for the inputs, and for the labels


def unpacked(file: BinaryIO) -> tuple[Any, Floats, Normalizer]:
    """Return the configuration, the flat weights and the normaliser."""
    try:
        # In memory, a false size or offset is harmless. The bytes are freed before a net is built.
        with io.BytesIO(file.read()) as content, zipfile.ZipFile(content) as archive:
            names = set(map(posixpath.basename, archive.namelist()))
            if "data.pkl" in names:
                raise ValueError(f"it is {PYTORCH}.")
            settings = _entry(archive, "configuration.json")
            coefficients = _entry(archive, "coefficients.bin")
            if "preprocessor.bin" in names:
                raise ValueError(
                    "it holds a Java object, preprocessor.bin, without which the net would "
                    f"predict wrongly. {ADVICE}"
                )
            scalings = _normalizer(archive) if "normalizer.bin" in names else ([], [])
            limits.require_at_most(
                settings.file_size, limits.MOST_DESCRIPTION_BYTES, "bytes of configuration"
            )
            with blaming(settings.filename), archive.open(settings) as stream:
                # With a size, zipfile unpacks no more than that, whatever the stream holds.
                configuration = parse_json(stream.read(settings.file_size), settings.file_size)
            with blaming(coefficients.filename), archive.open(coefficients) as stream:
                weights = as_weights(read_array(stream, coefficients.file_size))
    except ZIP_ERRORS as error:
        raise ValueError(
            f"it is a truncated or damaged zip: {str(error) or 'it ends early'}."
        ) from None
    return configuration, weights.ravel(), scalings


def _entry(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    """Find an entry in any folder, since a model that was zipped again gains one."""
    found = [entry for entry in archive.infolist() if posixpath.basename(entry.filename) == name]
    if len(found) != 1:
        raise ValueError(f"it is a zip with {len(found) or 'no'} {name}; a DL4J model has one.")
    entry = found[0]
    if entry.flag_bits & ENCRYPTED:
        raise ValueError(f"its {name} is encrypted.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"its {name} is packed by another method than deflate.")
    limits.require_at_most(entry.file_size, limits.MOST_UNPACKED_BYTES, f"bytes of {name}")
    return entry


def _normalizer(archive: zipfile.ZipFile) -> Normalizer:
    entry = _entry(archive, "normalizer.bin")
    limits.require_at_most(entry.file_size, limits.MOST_DESCRIPTION_BYTES, "bytes of normaliser")
    with blaming(entry.filename), archive.open(entry) as stream:
        return _read_normalizer(stream, entry.file_size)


def _read_normalizer(stream: IO[bytes], size: int) -> Normalizer:
    def numbers(layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, _read_exactly(stream, struct.calcsize(layout)))

    def scaling(target: tuple[float, ...] | None) -> Scaling:
        origin, other = (as_weights(_next_array(stream, size)).ravel() for _ in range(2))
        if origin.size != other.size:
            raise ValueError(f"it pairs {origin.size:,} values with {other.size:,}.")
        if target is None:
            return Scaling(origin, np.maximum(other, LEAST_SPREAD), 0.0)
        low, high = target
        spread = np.maximum(other.astype(np.float64) - origin, LEAST_SPREAD)
        return Scaling(origin, as_weights(spread / max(high - low, LEAST_SPREAD)), low)

    if stream.read(len(NORMALIZER_HEADER)) != NORMALIZER_HEADER:
        raise ValueError(f"it is damaged, or a Java object as DL4J wrote before 0.9. {ADVICE}")
    if (kind := _read_text(stream)) not in NORMALIZER_KINDS:
        raise ValueError(f"jitnet cannot read a normaliser of the kind {kind[:20]!r}. {ADVICE}")
    if kind == "IMAGE_MIN_MAX":
        low, high, brightest = numbers(">ddd")
        if not low < high:
            raise ValueError(f"it scales pixels to the empty range from {low} to {high}.")
        found: Normalizer = [Scaling(as_weights(0), as_weights(brightest / (high - low)), low)], []
    else:
        (scales_labels,) = numbers(">?")
        inputs, labels = numbers(">ii") if kind.startswith("MULTI") else (1, 1)
        if inputs < 1 or (scales_labels and labels < 1):
            raise ValueError("it has statistics for no input, or for no label that it scales.")
        target = numbers(">dd") if kind.endswith("MIN_MAX") else None
        for_inputs = [scaling(target) for _ in range(inputs)]
        found = for_inputs, [scaling(target) for _ in range(labels * scales_labels)]
    if stream.read(1):
        raise ValueError("it goes on after its last value.")
    return found


# ND4J's arrays are two big-endian buffers: the shape, and then the values.


def read_array(stream: IO[bytes], most_bytes: int) -> NDArray[Any]:
    """Read the only array of a stream that has at most this many bytes."""
    array = _next_array(stream, most_bytes)
    if stream.read(1):
        raise ValueError("it goes on after its last value.")
    return array


def _next_array(stream: IO[bytes], most_bytes: int) -> NDArray[Any]:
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
    count = int.from_bytes(_read_exactly(stream, count_bytes), "big")
    dtype = np.dtype(_chosen(stream, types))
    if count * dtype.itemsize > min(most_bytes, limits.MOST_UNPACKED_BYTES):
        raise ValueError(f"it is truncated or damaged: it has no room for its {count:,} values.")
    return np.frombuffer(_read_exactly(stream, count * dtype.itemsize), dtype)


def _read_text(stream: IO[bytes]) -> str:
    """Read a Java string."""
    return _read_exactly(stream, int.from_bytes(_read_exactly(stream, 2), "big")).decode("latin-1")


def _chosen(stream: IO[bytes], options: dict[str, Any]) -> Any:
    if (name := _read_text(stream)) not in options:
        raise ValueError(f"it says {name[:20]!r} where an ND4J array has {' or '.join(options)}.")
    return options[name]


def _read_exactly(stream: IO[bytes], size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise ValueError("it is truncated.")
    return content
