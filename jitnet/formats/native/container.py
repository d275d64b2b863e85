"""The safetensors file around a description and its tensors: the version and the checksum."""

import hashlib
import json
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from jitnet.formats import limits
from jitnet.formats.reading import Record, field, parse_json, require_shallow
from jitnet.version import VERSION

Tensors: TypeAlias = dict[str, NDArray[Any]]

FORMAT_VERSION = 1
METADATA_KEY = "jitnet"
LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


def pack(description: Record, tensors: Tensors) -> bytes:
    tensors = {name: np.require(array, requirements="C") for name, array in tensors.items()}
    # Without a tensor, safetensors 0.4 writes a header that is not JSON.
    tensors = tensors or {"empty": np.zeros(0, np.float32)}
    description = {"version": FORMAT_VERSION, "written_by": f"jitnet {VERSION}", **description}
    require_shallow(description)
    text = json.dumps(description | {"sha256": _checksum(description, tensors)}, allow_nan=False)
    content = safetensors.numpy.save(tensors, metadata={METADATA_KEY: text})
    limits.require_at_most(_header_size(content), limits.MOST_DESCRIPTION_BYTES, "bytes of JSON")
    limits.require_at_most(len(content), limits.MOST_FILE_BYTES, "bytes")
    return content


def unpack(content: bytes) -> tuple[Record, Tensors]:
    description = _description(content)
    version = field(description, "version", int)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"it is in version {version} of the format, from a newer jitnet, and jitnet {VERSION} "
            f"reads up to version {FORMAT_VERSION}. Upgrade jitnet."
        )
    try:
        tensors = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError) as error:  # KeyError: not one of NumPy's dtypes
        raise ValueError(f"it is truncated or damaged: {error}.") from None
    if description.pop("sha256", None) != _checksum(description, tensors):
        raise ValueError("it is damaged: its checksum does not match its weights and description.")
    return description, tensors


def _header_size(content: bytes) -> int:
    return int.from_bytes(content[:LENGTH_BYTES], "little")


def _description(content: bytes) -> Any:
    end = LENGTH_BYTES + _header_size(content)
    if end > len(content):
        raise ValueError(f"it is truncated: {len(content):,} bytes, with a header of {end:,}.")
    header = parse_json(content[LENGTH_BYTES:end], limits.MOST_DESCRIPTION_BYTES)
    text = field(field(header, "__metadata__", dict, {}), METADATA_KEY, str, None)
    if text is None:
        raise ValueError(
            "it is a safetensors file without jitnet's description of a net. Read its arrays with "
            "safetensors.numpy.load_file, and assign them to your layers' params."
        )
    return parse_json(text, limits.MOST_DESCRIPTION_BYTES)


def _checksum(description: Record, tensors: Tensors) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(tensors.items()):
        little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
        digest.update(json.dumps([name, little_endian.dtype.str, array.shape]).encode())
        digest.update(little_endian.reshape(-1).data)
    return digest.hexdigest()
