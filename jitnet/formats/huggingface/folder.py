"""Finding a model's files in its folder."""

import os
import re
import reprlib
from contextlib import suppress
from typing import Any

from jitnet.formats import limits
from jitnet.formats.native import container
from jitnet.formats.reading import field, parse_json
from jitnet.support import blaming

CONFIG, MODULES = "config.json", "modules.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
WEIGHTS_OR_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
PLAIN_NAME = re.compile(r"\w[\w.+ -]*")  # on no system does it lead out of a folder
MOST_SHARDS = 200  # all are open at once
MODULES_THAT_USERS_ADD = "Pooling", "Normalize"


def folder_of(path: str) -> str | None:
    """Return the folder that a path is, or whose configuration or weights it is.

    Links are not followed, since those in the hub's cache lead away from the other files.
    """
    if os.path.isdir(path):
        return path
    folder, name = os.path.split(path)
    is_part = False
    if os.path.isfile(path) and os.path.lexists(os.path.join(folder, CONFIG)):
        with suppress(ValueError):  # the reader of single files then says what is wrong
            if name == CONFIG:  # which may also be the name of a ConvNetJS file
                is_part = bool(field(read_json(folder, CONFIG), "model_type", str))
            elif name == INDEX or WEIGHTS_OR_SHARD.fullmatch(name):
                is_part = name == INDEX or not _is_native(path)
    return (folder or os.curdir) if is_part else None


def _is_native(path: str) -> bool:
    with open(path, "rb") as file:
        return container.is_native(container.read_header(file, os.path.getsize(path)))


def has(folder: str, name: str) -> bool:
    return os.path.isfile(os.path.join(folder, name))


def path_in(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    if not os.path.isfile(path):
        is_broken = os.path.islink(path) and not os.path.exists(path)
        why = " is a link to nothing; copy what a cache's links lead to, as `cp -rL` does"
        raise ValueError(f"its {name}{why}." if is_broken else f"it has no file {name}.")
    return path


def read_json(folder: str, name: str) -> Any:
    path, most = path_in(folder, name), limits.MOST_DESCRIPTION_BYTES
    with blaming(name), open(path, "rb") as file:
        limits.require_at_most(os.path.getsize(path), most, "bytes of JSON")
        return parse_json(file.read(), most)


def read_lines(folder: str, name: str) -> list[str]:
    path = path_in(folder, name)
    with blaming(name), open(path, encoding="utf-8") as file:
        limits.require_at_most(os.path.getsize(path), limits.MOST_DESCRIPTION_BYTES, "bytes")
        return [line.rstrip("\n") for line in file]


def _plain(name: Any) -> str:
    if not (isinstance(name, str) and PLAIN_NAME.fullmatch(name)):
        raise ValueError(f"{reprlib.repr(name)} is not the plain name of something in the folder.")
    return name


def transformer_folder(folder: str, notes: list[str]) -> str:
    """Return where config.json is, which sentence-transformers may keep one level down."""
    if has(folder, "adapter_config.json"):
        raise ValueError("it holds an adapter (adapter_config.json); merge that into its model.")
    if has(folder, MODULES):
        modules = read_json(folder, MODULES)
        with blaming(MODULES):
            if not isinstance(modules, list):
                raise ValueError("it must be a list of modules.")
            kinds = [field(module, "type", str).rpartition(".")[2] for module in modules]
            if kinds[:1] != ["Transformer"]:
                raise ValueError(f"it must start with a Transformer, got {reprlib.repr(kinds)}.")
            if inner := field(modules[0], "path", str, ""):
                folder = os.path.join(folder, _plain(inner))
        notes += [
            f"the net gives hidden states, and leaves out the {kind} module that {MODULES} lists."
            for kind in kinds[1:]
            if kind not in MODULES_THAT_USERS_ADD
        ]
    if not os.path.lexists(os.path.join(folder, CONFIG)):
        is_cache = os.path.isdir(os.path.join(folder, "snapshots"))
        advice = "a folder under its snapshots/" if is_cache else "a Hugging Face folder, or a file"
        raise ValueError(f"it is a folder with no {CONFIG}; name {advice}.")
    return folder


def weight_files(folder: str) -> list[str]:
    """Return the names of the safetensors files."""
    if os.path.lexists(os.path.join(folder, WEIGHTS)):
        return [WEIGHTS]
    if not os.path.lexists(os.path.join(folder, INDEX)):
        is_pickled = any(name.startswith("pytorch_model") for name in os.listdir(folder))
        advice = (
            ", and pytorch_model.bin is a pickle, which could run code and is never opened. Load "
            "the model in transformers, and write it with save_pretrained"
        )
        raise ValueError(f"it has no {WEIGHTS}{advice if is_pickled else ''}.")
    index = read_json(folder, INDEX)
    with blaming(INDEX):
        names = sorted(set(map(_plain, field(index, "weight_map", dict).values())))
        limits.require_at_most(len(names), MOST_SHARDS, "shards")
    return names
