"""Nets and Trainers as a description and named tensors, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitnet.formats.limits import require_within_limits
from jitnet.formats.native.container import StoredTensors, Tensors
from jitnet.formats.native.values import Decoder, Encoder
from jitnet.formats.reading import Record, field
from jitnet.layers.rows import as_layers
from jitnet.net import Net
from jitnet.runtime import Floats
from jitnet.support import arguments
from jitnet.training.settings import CHECKS as SETTINGS
from jitnet.training.trainer import Trainer

MOMENTS = "optimizer.moments"
MOST_STEPS = 2**62


def _arrays_of(net: Net) -> Tensors:
    """Return writable views of all that a net has learned, by their names in a file."""
    return {
        f"{kind}.{number}.{name}": view
        for number, layer in enumerate(net.layers)
        for kind, views in (("params", layer.params), ("state", layer.state))
        for name, view in views.items()
    }


def describe(model: Net | Trainer) -> tuple[Record, Tensors]:
    net = model.net if isinstance(model, Trainer) else model
    tensors = _arrays_of(net)
    require_within_limits(net.input_shape, net.layers, net.params.size)  # or it could not be read
    encode = Encoder(tensors).encode
    description: Record = {
        "net": {
            **{
                name: encode(getattr(net, name), name)
                for name in ("input_shape", "layers", "loss", "classes", "seed", "winograd")
            },
            "columns": None if net.columns is None else [str(name) for name in net.columns],
            "training_passes": net._tape.training_passes,
        }
    }
    if isinstance(model, Trainer):
        update = model._learner.update
        tensors[MOMENTS] = update.moments
        names = "optimizer", *SETTINGS, "steps", "epochs"
        description["trainer"] = {name: encode(getattr(model, name), name) for name in names}
        description["trainer"]["missed_steps"] = update.missed_steps.tolist()
    return description, tensors


def restore_net(description: Record, tensors: StoredTensors, custom: Mapping[str, Any]) -> Net:
    record, decoder = field(description, "net", dict), Decoder(tensors, custom)
    decoder.require_custom(record)
    input_shape = arguments.shape(field(record, "input_shape", list), "input_shape")
    layers = as_layers(decoder.decode(field(record, "layers", list)), "layers")
    require_within_limits(input_shape, layers, sum(array.size for array in tensors.values()))

    loss, classes = (decoder.decode(record.get(name)) for name in ("loss", "classes"))
    net = Net(input_shape, layers, loss=loss, classes=classes, seed=field(record, "seed", int))
    net.winograd = field(record, "winograd", bool, True)
    columns = field(record, "columns", list, None)
    net.columns = None if columns is None else tuple(map(str, columns))
    net._restart(net.seed, _count(record, "training_passes"))

    arrays = _arrays_of(net)
    for name, view in arrays.items():
        _fill(view, tensors, name)
    for name in tensors:
        if name.startswith(("params.", "state.")) and name not in arrays:
            raise ValueError(f"its tensor {name!r} belongs to none of its layers.")
    return net


def restore_trainer(
    description: Record, tensors: StoredTensors, custom: Mapping[str, Any]
) -> Trainer:
    record, decoder = field(description, "trainer", dict, None), Decoder(tensors, custom)
    if record is None:
        raise ValueError("it holds a Net and no Trainer. Open it with load, or save the Trainer.")
    decoder.require_custom(description)
    net = restore_net(description, tensors, custom)
    optimizer = decoder.decode(field(record, "optimizer", dict))
    trainer = Trainer(net, optimizer, **{key: decoder.decode(record.get(key)) for key in SETTINGS})
    update, steps = trainer._learner.update, _count(record, "steps")
    _fill(update.moments, tensors, MOMENTS)
    if (missed := field(record, "missed_steps", list, None)) is not None:
        missed = [arguments.whole(count, "missed_steps", least=0, most=steps) for count in missed]
    update.resume(steps, missed)
    trainer._learner.epochs = _count(record, "epochs")
    return trainer


def _count(record: Record, name: str) -> int:
    return arguments.whole(field(record, name, int), name, least=0, most=MOST_STEPS)


def _fill(target: Floats, tensors: StoredTensors, name: str) -> None:
    if name not in tensors:
        raise ValueError(f"its tensor {name!r} is missing.")
    found = tensors[name]
    if found.shape != target.shape or found.dtype != np.float32:
        raise ValueError(
            f"its tensor {name!r} is {found.dtype} of shape {found.shape}, "
            f"but must be float32 of shape {target.shape}."
        )
    found.read(out=target)
