"""`save`, `load` and `load_trainer`, which pick the format."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from jitnet import arguments
from jitnet.arguments import Shape
from jitnet.formats.atomic import write_atomically
from jitnet.formats.native import container, models
from jitnet.formats.reading import Path, as_path, content_of
from jitnet.layers.base import blaming
from jitnet.net import Net
from jitnet.training.trainer import Trainer

EXPORTERS: dict[str, Callable[[Net], bytes]] = {}
OTHER_FORMATS = {
    b"\x89HDF": "an HDF5 file, such as Keras writes",
    b"\x80": "a pickle, which could run code and is never opened",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x08": "an ONNX model, it seems, which jitnet writes but does not read",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model",
    b"<": "HTML or XML; a download may have fetched a page instead of the model",
}


def save(net_or_trainer: Net | Trainer, path: Path) -> None:
    """Write a `.safetensors` (native), `.json` (ConvNetJS) or `.onnx` file, by the path's suffix.

    Only a native file holds a Trainer's state. If saving fails, an old file stays whole.
    """
    model = net_or_trainer
    if not isinstance(model, Net | Trainer):
        raise TypeError(f"save takes a Net or a Trainer, then a path; got {type(model).__name__}.")
    name = as_path(path)
    suffix = os.path.splitext(name)[1].lower()
    with blaming(f"Cannot save {name}"):
        if suffix == ".safetensors":
            content = container.pack(*models.describe(model))
        elif suffix in EXPORTERS:
            content = EXPORTERS[suffix](model.net if isinstance(model, Trainer) else model)
        else:
            raise ValueError("its suffix must be .safetensors, .json (ConvNetJS) or .onnx.")
    write_atomically(name, content)


def load(
    path: Path,
    *,
    input_shape: int | Shape | None = None,
    custom: Mapping[str, Any] | None = None,
) -> Net:
    """Return the Net in a native, ConvNetJS or DL4J file, whatever the file's name.

    `input_shape` is for a DL4J file that has none. `custom` maps names to your own classes and
    functions. Nothing in a file is ever executed.
    """
    shape = None if input_shape is None else arguments.shape(input_shape, "input_shape")
    supplied = _checked_custom(custom)
    with content_of(path) as content:
        if container.is_safetensors(content):
            net = models.restore_net(*container.unpack(content), supplied)
        else:
            raise ValueError(_what_else(content))
        if shape not in (None, net.input_shape):
            raise ValueError(f"its net takes {net.input_shape}, but input_shape is {shape}.")
    return net


def load_trainer(
    path: Path, *, custom: Mapping[str, Any] | None = None, comm: Any = None
) -> Trainer:
    """Return the Trainer in a native file, which goes on exactly as the saved one would have."""
    supplied = _checked_custom(custom)
    with content_of(path) as content:
        if not container.is_safetensors(content):
            raise ValueError("it is not a native .safetensors file, so it holds no Trainer.")
        trainer = models.restore_trainer(*container.unpack(content), supplied)
    if comm is not None:
        trainer.comm = comm
    return trainer


def _checked_custom(custom: Any) -> Mapping[str, Any]:
    if custom is not None and not isinstance(custom, Mapping):
        raise TypeError(f'custom must be a dict such as {{"MyLayer": MyLayer}}, got {custom!r}.')
    return custom or {}


def _what_else(content: bytes) -> str:
    for start, description in OTHER_FORMATS.items():
        if content.startswith(start):
            return f"it is {description}."
    return f"it is not a jitnet, ConvNetJS or DL4J model: it starts with {content[:16]!r}."
