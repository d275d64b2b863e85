"""Telling a file's format from its first bytes."""

import json
import re
from typing import Literal, TypeAlias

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
