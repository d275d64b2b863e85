"""What all readers share: a file's bytes, its JSON, and errors that name the file."""

import json
import os
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

from jitnet.errors import FormatError
from jitnet.formats import limits

Path: TypeAlias = str | os.PathLike[str]
Record: TypeAlias = dict[str, Any]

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


@contextmanager
def content_of(path: Path) -> Iterator[bytes]:
    """Yield a file's bytes. Whatever is then found wrong with them becomes a FormatError."""
    name = as_path(path)
    try:
        with open(name, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.require_at_most(size, limits.MOST_FILE_BYTES, "bytes")
            content = file.read(size or limits.MOST_DESCRIPTION_BYTES)  # a pipe has no size
        if not content:
            raise ValueError("it is empty.")
        yield content
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise FormatError(f"{name}: {error}") from error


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
