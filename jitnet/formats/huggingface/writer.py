"""A net as a folder. Its family builds the model again, and so says where each weight belongs."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import zip_longest
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from jitnet.data import Head
from jitnet.data.inputs import TYPES
from jitnet.formats import limits
from jitnet.formats.huggingface import folder as files
from jitnet.formats.huggingface.config import LOSSES, Config
from jitnet.formats.huggingface.model import BARE, SEQUENCE, TOKENS, Model
from jitnet.formats.huggingface.origin import TOP_FILES, Origin, as_json, is_file
from jitnet.formats.huggingface.reader import family_of, task_of
from jitnet.formats.huggingface.tensors import Stored
from jitnet.formats.native import container
from jitnet.formats.reading import Record, as_weights, parse_json
from jitnet.formats.writing import replacing_files
from jitnet.layers import Layer
from jitnet.losses import as_loss
from jitnet.net import Net
from jitnet.net.adapters import merged
from jitnet.net.blueprint import Blueprint
from jitnet.net.wiring import Wiring
from jitnet.runtime import Floats
from jitnet.support import Shape
from jitnet.weights import Supply

Tensor: TypeAlias = tuple[Shape, Callable[[], Floats]]  # its values are made when they are written
ADVICE = "Save it as a .safetensors file, or get a head that fits from jn.load(folder, classes=...)"


def kept_by(net: Net) -> Origin:
    """Return what a net has kept of the folder that it came from, if any."""
    kept = (each.tokens.folder for each in net._wiring.inputs.values() if each.tokens)
    return next(filter(None, kept), {})


def write(net: Net, folder: str) -> None:
    origin, blueprint = kept_by(net), merged(net._blueprint())
    record = parse_json(origin[files.CONFIG].tobytes(), limits.MOST_DESCRIPTION_BYTES)
    family = family_of(record)
    config = Config(record, family.defaults, family.aliases)
    if (task := task_of(family, config)) in (SEQUENCE, TOKENS):
        _describe_labels(config, next(iter(net._signature.heads.values())), task)
    record |= dict.fromkeys(("dtype", "torch_dtype"), "float32")

    model = Model(family, config, lambda *_: Supply.of(0))
    inputs = blueprint.wiring.inputs
    for name, each in inputs.items():
        if not each.tokens or (each.tokens.folder is not origin and each.tokens.key != TYPES):
            raise ValueError(f"{family.stem}{task} has no place for its input {name!r}. {ADVICE}.")
    theirs = model.build(inputs, task).wiring
    _require_alike(blueprint.wiring, theirs, family.stem + task)
    tensors = _tensors(model, theirs, blueprint, origin)
    if task != BARE:
        body = *family.modules, "pooler"
        tensors = {
            f"{family.prefix}.{name}" if name.partition(".")[0] in body else name: tensor
            for name, tensor in tensors.items()
        }

    contents = {name: origin[name] for name in filter(is_file, origin)}
    contents[files.CONFIG] = as_json(record)
    with replacing_files(folder, _old_files(folder, contents)) as create:
        for name, content in contents.items():
            with create(name) as file:
                file.write(content.tobytes())
        with create(files.WEIGHTS) as file:
            _write_tensors(file, tensors)


def _describe_labels(config: Config, head: Head, task: str) -> None:
    """The user may have given the net other classes, another last layer or another loss."""
    count = head.spec.depth
    if head.classes and len(head.classes) == count:
        config.name_labels(head.classes)
    elif count != config.labels:
        config.name_labels([f"LABEL_{number}" for number in range(count)])
    if task == SEQUENCE and head.loss:
        problems = {loss.task: name for name in LOSSES if (loss := as_loss(LOSSES[name]))}
        if LOSSES[problem := problems[head.loss.task]] != config.sequence_loss:
            config.record["problem_type"] = problem


def _require_alike(ours: Wiring, theirs: Wiring, architecture: str) -> None:
    def described(layer: Layer) -> Any:
        settings = {key: repr(value) for key, value in layer.config().items() if key != "init"}
        return type(layer), settings, layer._target_scale

    for call, expected in zip_longest(ours.calls, theirs.calls):
        wanted = f"has {theirs.layers[expected[0]]}" if expected else "has ended"
        if not call:
            raise ValueError(f"it ends where transformers' {architecture} {wanted}. {ADVICE}.")
        layer = ours.layers[call[0]]
        if call != expected or described(layer) != described(theirs.layers[call[0]]):
            raise ValueError(
                f"{type(layer).__name__} (layer {call[0]}): transformers cannot express this "
                f"layer; there, its {architecture} {wanted}. {ADVICE}."
            )
    if len(ours.outputs) > 1:
        raise ValueError(f"it has the outputs {list(ours.outputs)}, and {architecture} has one.")


def _tensors(model: Model, theirs: Wiring, ours: Blueprint, origin: Origin) -> dict[str, Tensor]:
    """Return every tensor by its name, without the family's prefix."""
    rng = np.random.default_rng(0)
    unheld = {
        name: origin[name] if name in origin else model.family.drawn(model.config, name, shape, rng)
        for name, shape in model.unheld.items()
    }
    tensors: dict[str, Tensor] = {name: (each.shape, each.copy) for name, each in unheld.items()}
    parts: dict[str, dict[int, Callable[[], Floats]]] = defaultdict(dict)
    for layer, twin in zip(ours.wiring.layers, theirs.layers, strict=True):
        supplies, params = ours.supplies.get(layer, {}), layer.params
        for role, stored in model.names.get(twin, {}).items():
            weight, supply, own = params[role], supplies.get(role), parts[stored.name]
            own[stored.part] = partial(supply.values, weight.shape) if supply else weight.view
            shape = stored.shape_for(weight.shape)
            tensors[stored.name] = shape, partial(_arranged, stored, own, unheld)
            if stored.rather and not model.config.flag("tie_word_embeddings"):
                tensors[stored.rather] = tensors[stored.name]  # untied, transformers has both
    return tensors


def _arranged(stored: Stored, parts: Mapping[int, Callable[[], Floats]], unheld: Origin) -> Floats:
    """Undo what reading does to a tensor."""
    weights = [parts[number]() for number in range(stored.parts)]
    values = np.concatenate(weights, axis=-1) if stored.parts > 1 else weights[0]
    if stored.plus:
        values = values - unheld[stored.plus[0]][0]
    if stored.pad_row is not None:  # the rows before it are never read
        values = np.pad(np.roll(values, 1, axis=0), ((stored.pad_row, 0), (0, 0)))
    return values.T if stored.transposed else values


def _write_tensors(file: BinaryIO, tensors: Mapping[str, Tensor]) -> None:
    """Write a plain safetensors file, one tensor at a time."""
    header: Record = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (shape, _) in tensors.items():
        offsets = [end, end := end + 4 * math.prod(shape)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    limits.require_at_most(end, limits.MOST_FILE_BYTES, "bytes of weights")
    file.write(container.header_bytes(header))
    for _, values in tensors.values():
        file.write(np.ascontiguousarray(as_weights(values()), "<f4").data)


def _old_files(folder: str, new: Origin) -> list[str]:
    """Return those that give way: all that would be read as a part of the new model."""
    names = {*TOP_FILES, *new, files.INDEX}
    if os.path.isdir(folder):
        names.update(filter(files.WEIGHTS_OR_SHARD.fullmatch, os.listdir(folder)))
    old = sorted(name for name in names if os.path.lexists(os.path.join(folder, name)))
    if files.has(folder, files.ADAPTER):
        raise ValueError(f"it holds an adapter ({files.ADAPTER}), which would change the model.")
    if old and not files.holds_model(folder):
        raise ValueError(
            f"it holds no model, but has a {old[0]}, which would be lost. Name a new folder."
        )
    return old
