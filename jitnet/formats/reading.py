"""What all readers share: an open file and its format, its JSON, and errors that name the file."""

import io
import json
import os
import re
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jitnet.errors import FormatError, warn
from jitnet.formats import limits
from jitnet.runtime import Floats
from jitnet.support import Shape

Path: TypeAlias = str | os.PathLike[str]
Record: TypeAlias = dict[str, Any]
Shapes: TypeAlias = Shape | Mapping[str, Shape] | None  # `load`'s input_shape
FileFormat: TypeAlias = Literal["native", "dl4j", "convnetjs", "onnx"]

HEAD_BYTES = 4096
PYTORCH = "a PyTorch file, which is never unpickled; export the model with torch.onnx.export"
OTHER_FORMATS = {
    b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46": PYTORCH,  # before 1.6; later ones are zips
    b"\x89HDF": "an HDF5 file, such as Keras writes",
    b"\x80": "a pickle, which could run code and is never opened",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model",
    b"<": "HTML or XML; a download may have fetched a page instead of the model",
}
REQUIRED: Any = object()
KINDS: dict[type, str] = {
    dict: "an object",
    list: "a list",
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}


def as_path(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a Path, got {type(path).__name__}.")
    return os.fsdecode(path)


def format_of(content: bytes) -> FileFormat:
    """Return one of the formats that we read, or say what else this is."""
    head = content[:HEAD_BYTES]
    if not head:
        raise ValueError("it is empty.")
    if head[4:9] == b"\0\0\0\0{":  # the high half of the header's length, and the header
        return "native"
    if head.startswith(b"\x08"):  # protobuf's tag of the first field, the format's version
        return "onnx"
    if head.startswith(b"PK"):
        return "dl4j"
    text = head.decode(json.detect_encoding(head), errors="replace")
    if re.match(r"""\s*([{[]|"(?!use strict)|$)""", text):
        return "convnetjs"
    for start, description in OTHER_FORMATS.items():
        if head.startswith(start):
            raise ValueError(f"it is {description}.")
    raise ValueError(
        f"it is not a jitnet, ONNX, ConvNetJS or DL4J model: it starts with {head[:16]!r}. If it "
        "is a script that calls ConvNetJS's fromJSON({...}), cut that argument out into a file."
    )


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn what is found wrong into a FormatError that names the file or folder."""
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{as_path(path)}: {error}") from error


@contextmanager
def opened(path: Path) -> Iterator[tuple[FileFormat, BinaryIO]]:
    """Yield a model's format and its file. What is then found wrong becomes a FormatError."""
    name = as_path(path)
    with refusing(name), open(name, "rb") as file:
        kind = format_of(file.peek(HEAD_BYTES))
        most = limits.MOST_JSON_BYTES if kind == "convnetjs" else limits.MOST_FILE_BYTES
        limits.require_at_most(os.fstat(file.fileno()).st_size, most, "bytes")
        yield kind, file if file.seekable() else io.BytesIO(file.read())  # as from a pipe


def warn_of(notes: list[str], path: Path) -> None:
    """Tell the user what a reader had to make of a file."""
    for note in dict.fromkeys(notes):
        warn(f"{as_path(path)}: {note}")


def shapes_by_name(
    shapes: Shapes, names: list[str], unread: Collection[str] = ()
) -> Mapping[str, Shape]:
    """Return `input_shape` as a dict for these inputs. It may name an `unread` one too."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        if len(names) > 1:
            raise ValueError(f"it has the inputs {names}, so input_shape must be a dict by name.")
        return {names[0]: shapes}
    if strays := [name for name in shapes if name not in names and name not in unread]:
        raise ValueError(f"input_shape names {strays[0]!r}, but its inputs are {names}.")
    return shapes


def as_weights(values: ArrayLike) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        try:
            weights = np.asarray(values, np.float32)
        except OverflowError:  # a whole number beyond even float64
            weights = np.array([np.inf], np.float32)
    if not np.isfinite(weights).all():
        raise ValueError("it has a weight that is NaN, infinite or beyond float32's range.")
    return weights


def parse_json(text: bytes | str, most_bytes: int) -> Any:
    limits.require_at_most(len(text), most_bytes, "bytes of JSON")
    try:
        document = json.loads(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise ValueError(f"its JSON is truncated or damaged: {error}.") from None
    require_shallow(document)
    return document


def require_shallow(document: Any) -> None:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(limits.MOST_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in (dict, list)
        ]
    if level:
        raise _too_deep()


def _too_deep() -> ValueError:
    return ValueError(f"its JSON nests deeper than the limit, {limits.MOST_NESTING} levels.")


def field(record: Any, name: str, kind: type, default: Any = REQUIRED) -> Any:
    """Return a field of a JSON object, checked to be of this kind. A null counts as missing."""
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {name!r}, got {reprlib.repr(record)}.")
    value = record.get(name)
    if value is None:
        if default is REQUIRED:
            raise ValueError(f"{name!r} is missing.")
        return default
    if kind is float and type(value) is int:
        return float(value)
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    if kind is not object and type(value) is not kind:
        raise ValueError(f"{name!r} must be {KINDS[kind]}, got {reprlib.repr(value)}.")
    return value


def require_stated(record: Record, name: str, actual: int, optional: bool = False) -> None:
    """Hold a size that a file states to the one that follows from its layers."""
    stated = field(record, name, int, actual if optional else REQUIRED)
    if stated != actual:
        raise ValueError(f"its {name} is {stated}, but the net's shapes make it {actual}.")
