"""What a net keeps of its folder, so that it can be written as one when that is long gone.

It is a dict of arrays by name: each file's bytes, and the few tensors that no layer holds. It goes
wherever the net's input of ids does: into copies, pickles, native files and new nets.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.model import Model
from jitnet.formats.huggingface.tensors import Stored, Tensors

Origin: TypeAlias = Mapping[str, NDArray[Any]]

SENTENCE_FILES = files.MODULES, files.MODEL_SETTINGS, *files.TRANSFORMER_SETTINGS
TOKENIZER_FILES = (
    *(*files.TOKENIZER_FILES, *files.VOCABULARY_FILES),
    *("tokenizer.model", "sentencepiece.bpe.model"),  # which only transformers reads
)
TOP_FILES = files.CONFIG, files.GENERATION, *TOKENIZER_FILES, *SENTENCE_FILES
MODULE_FILES = files.CONFIG, files.WEIGHTS, "pytorch_model.bin"


def is_file(name: str) -> bool:
    """Tell the names of a folder's files from a tensor's, and from any that lead elsewhere."""
    module, _, rest = name.partition("/")
    return name in TOP_FILES or (rest in MODULE_FILES and bool(files.PLAIN_NAME.fullmatch(module)))


def origin_of(folder: str, model: Model, tensors: Tensors, *, is_whole: bool) -> Origin:
    """Unless the model `is_whole`, what its folder says of using its result no longer holds."""
    inner = files.transformer_folder(folder, [])
    places = dict.fromkeys(TOKENIZER_FILES, inner)
    records: dict[str, Any] = {files.CONFIG: model.config.record}
    if is_whole:
        places |= dict.fromkeys((files.GENERATION, *files.TRANSFORMER_SETTINGS), inner)
        places[files.MODEL_SETTINGS] = folder
        if modules := files.modules_of(folder):
            places |= {f"{m.path}/{name}": folder for m in modules[1:] for name in MODULE_FILES}
            own, *further = files.read_json(folder, files.MODULES)
            records[files.MODULES] = [own | {"path": ""}, *further]
    elif (settings := files.read_object(folder, files.MODEL_SETTINGS)).get("default_prompt_name"):
        # A new head is trained on texts that begin with it.
        records[files.MODEL_SETTINGS] = {key: settings[key] for key in settings if "prompt" in key}
    origin: dict[str, NDArray[Any]] = {
        name: np.fromfile(os.path.join(place, name), np.uint8)
        for name, place in places.items()
        if is_file(name) and files.has(place, name)
    }
    origin |= {name: as_json(record) for name, record in records.items()}
    for name, shape in model.unheld.items():
        with suppress(ValueError):  # the net has no need of it, and the writer draws a new one
            origin[name] = tensors.supply(Stored(name), shape).values(shape)
    return origin


def as_json(record: Any) -> NDArray[np.uint8]:
    return np.frombuffer(f"{json.dumps(record, indent=2)}\n".encode(), np.uint8)
