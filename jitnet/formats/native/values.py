"""Layers, losses, optimizers and their arguments as JSON, and back.

Only classes in `BUILT_IN`, or those that the caller supplies, are ever constructed.
"""

import inspect
import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from types import NoneType
from typing import Any

import numpy as np

from jitnet import layers, losses, schedules
from jitnet.data.table_input import Table
from jitnet.formats import limits
from jitnet.formats.native.container import StoredTensors, Tensors
from jitnet.formats.reading import Record, field
from jitnet.layers.blocks import Container
from jitnet.layers.dense import Adapter
from jitnet.layers.preprocessing import TargetScale
from jitnet.layers.sequence.attention import Mixing
from jitnet.layers.sequence.positions import Rotation
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.layers.table import TableEmbedding
from jitnet.layers.values import Input
from jitnet.layers.weighted import Weighted
from jitnet.support import Configured, arguments, constructor_defaults
from jitnet.training import optimizers
from jitnet.training.augment import Augment

BASES = layers.Layer, layers.CustomLayer, losses.Loss, losses.CustomLoss, optimizers.Optimizer
OPTIMIZERS = "SGD Nesterov Adam AdamW Adamax NAdam Adagrad Adadelta RMSprop".split()  # noqa: SIM905

# Each class by its public name under `jitnet`.
BUILT_IN: dict[str, type] = {
    prefix + name: getattr(module, name)
    for prefix, module, names in [
        ("", layers, layers.__all__),
        ("", optimizers, OPTIMIZERS),
        ("losses.", losses, losses.__all__),
        ("schedules.", schedules, schedules.__all__),
    ]
    for name in names
    if getattr(module, name) not in BASES
} | {cls.__name__: cls for cls in (Augment, Input, Mixing, Rotation, TableEmbedding)}
NAME_OF_BUILT_IN = {cls: name for name, cls in BUILT_IN.items()}

# What JSON lacks is written as {tag: a list or a text}, from which these make it again.
TAGGED: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "list": (list, list),
    "dict": (list, dict),
    "float": (str, float),
    "bytes": (str, bytes.fromhex),
}
MULTIPLIERS = "lr_multiplier", "penalty_multiplier"


def is_data(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(is_data, value.items() if isinstance(value, dict) else value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
    if isinstance(value, np.generic):
        return not isinstance(value.item(), np.generic) and is_data(value.item())
    return isinstance(value, Configured) or type(value) in (NoneType, bool, int, float, str, bytes)


class Encoder:
    """Writes values as JSON. Their arrays go into `tensors`."""

    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._custom: dict[str, object] = {}
        self._layers: dict[int, int] = {}  # each one's number, in the order in which they ended
        self._count = 0

    def encode(self, value: Any, argument: str) -> Any:
        """`argument` names the value, should it be neither data nor have a name of its own."""
        if not is_data(value):
            return {"custom": self._custom_name(value, argument)}
        if isinstance(value, Configured):
            return self._configured(value)
        if isinstance(value, np.generic):
            return self.encode(value.item(), argument)
        if isinstance(value, np.ndarray):
            name = f"arguments.{len(self._tensors)}"
            self._tensors[name] = value
            return {"tensor": name}
        if isinstance(value, tuple):
            return [self.encode(item, argument) for item in value]
        if isinstance(value, list):
            return {"list": self.encode(tuple(value), argument)}
        if isinstance(value, dict):
            return {"dict": self.encode(tuple(value.items()), argument)}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        return value

    def _configured(self, value: Configured) -> Record:
        if isinstance(value, Table):
            return {"table": value.__getstate__()}
        if id(value) in self._layers and not isinstance(value, Container):
            return {"same_as": self._layers[id(value)]}
        cls, config = type(value), value.config()
        if cls in NAME_OF_BUILT_IN:
            record: Record = {"class": NAME_OF_BUILT_IN[cls]}
        else:
            _require_whole_config(value)
            if isinstance(value, layers.CustomLayer):
                value._require_declared_state()
            record = {"custom": self._custom_name(cls, "class")}
        takes_init = isinstance(value, Weighted | Recurrent | layers.Embedding)
        if takes_init and callable(config.get("init")):
            config["init"] = None  # it has done its work: the weights are in the file
        record["config"] = {name: self.encode(item, name) for name, item in config.items()}
        if isinstance(value, layers.Layer):
            record["trainable"] = bool(value.trainable)
            for name in MULTIPLIERS:
                record[name] = arguments.real(getattr(value, name), f"{cls.__name__}: {name}")
            if value._target_scale:
                record["target_scale"] = self.encode((*value._target_scale.config().values(),), "")
            if any(part._adapter for part in value._own_parts(config)):
                record["parts"] = list(map(_adapted_part, value._own_parts(config)))
            self._layers[id(value)], self._count = self._count, self._count + 1
        return record

    def _custom_name(self, value: object, argument: str) -> str:
        """Return the key under which `custom` must supply this, and nothing else."""
        own = str(getattr(value, "__name__", ""))
        name = stem = own if own.isidentifier() else argument
        number = 1
        while self._custom.setdefault(name, value) is not value:
            number += 1
            name = f"{stem}_{number}"
        return name


def _adapted_part(part: layers.Layer) -> Record:
    return {"trainable": part.trainable, "adapter": part._adapter and part._adapter.config()}


def _adapt_parts(parts: list[layers.Layer], records: list[Any]) -> None:
    if len(records) != len(parts):
        raise ValueError(f"it describes {len(records)} parts of a layer that has {len(parts)}.")
    for part, record in zip(parts, records, strict=True):
        part.trainable = field(record, "trainable", bool)
        if adapter := field(record, "adapter", dict, None):
            if not isinstance(part, layers.Dense):
                raise ValueError(f"its {type(part).__name__} has an adapter, and is no Dense.")
            part._adapt(Adapter(field(adapter, "rank", int), field(adapter, "alpha", float)))


def _require_whole_config(value: Configured) -> None:
    """Refuse to write what would come back with other arguments than it was made with."""
    cls = type(value)
    lost = [name for name in constructor_defaults(cls) if name not in value.config()]
    if lost and cls.config is Configured.config:
        raise ValueError(
            f"{cls.__name__} does not keep its argument {lost[0]!r}. Set self.{lost[0]} in "
            "__init__, or override config() to return the constructor's arguments."
        )


def custom_names(encoded: Any) -> Iterator[str]:
    """Yield the name of everything in encoded values that only the caller can supply."""
    if isinstance(encoded, list):
        for item in encoded:
            yield from custom_names(item)
    elif isinstance(encoded, dict) and "table" not in encoded:
        if "custom" in encoded:
            yield field(encoded, "custom", str)
        inner = field(encoded, "config", dict, encoded)
        yield from custom_names(list(inner.values()))


class Decoder:
    """Reads what an `Encoder` wrote."""

    def __init__(self, tensors: StoredTensors, custom: Mapping[str, Any]) -> None:
        self._tensors, self._custom = tensors, custom
        self._layers: list[layers.Layer] = []
        self._read: set[str] = set()

    def require_custom(self, encoded: Any) -> None:
        needed = dict.fromkeys(custom_names(encoded))
        if missing := [name for name in needed if name not in self._custom]:
            entries = ", ".join(f'"{name}": ...' for name in missing)
            raise ValueError(
                f"it uses your own {', '.join(missing)}, and a file holds no code. "
                f"Supply each class, function or object by name: custom={{{entries}}}."
            )

    def decode(self, encoded: Any) -> Any:
        if isinstance(encoded, list):
            return tuple(map(self.decode, encoded))
        if not isinstance(encoded, dict):
            return encoded
        if "config" in encoded:
            return self._configured(encoded)
        if "custom" in encoded:
            return self._custom[encoded["custom"]]
        if "table" in encoded:
            table = Table.__new__(Table)
            table.__setstate__(encoded["table"])
            return table
        if "same_as" in encoded and 0 <= field(encoded, "same_as", int) < len(self._layers):
            # Containers could so be nested deeper than the file's JSON may be.
            same = self._layers[field(encoded, "same_as", int)]
            if not isinstance(same, Container):
                return same
        if "tensor" in encoded and field(encoded, "tensor", str) in self._tensors:
            return self._tensor(encoded["tensor"])
        for tag, (written_as, read) in TAGGED.items():
            if tag in encoded:
                return read(self.decode(field(encoded, tag, written_as)))
        raise ValueError(f"its description holds an unknown value, {reprlib.repr(encoded)}.")

    def _tensor(self, name: str) -> Any:
        """Each use is a copy, so a small file that named one many times could fill the memory."""
        if name in self._read:
            raise ValueError(f"its description uses the tensor {name!r} twice.")
        self._read.add(name)
        return self._tensors[name].read()

    def _configured(self, record: Record) -> Any:
        name = field(record, "custom" if "custom" in record else "class", str)
        cls = self._custom[name] if "custom" in record else BUILT_IN.get(name)
        if cls is None and "custom" not in record:
            raise ValueError(f"it uses {name}, which this jitnet does not have. Upgrade jitnet.")
        if isinstance(cls, Configured) or not callable(cls):
            raise ValueError(f"custom[{name!r}] must be the class itself, got {cls!r}.")
        config = {key: self.decode(item) for key, item in field(record, "config", dict).items()}
        try:
            inspect.signature(cls).bind(**config)
        except TypeError as error:
            raise ValueError(f"{name} does not take the saved arguments: {error}.") from None
        if cls is TableEmbedding:  # it makes a layer for each
            limits.require_at_most(len(config["slots"]), limits.MOST_LAYERS, "layers or more")
        value = cls(**config)
        if isinstance(value, layers.Layer):
            if parts := field(record, "parts", list, None):
                _adapt_parts(value._own_parts(config), parts)
            value.trainable = field(record, "trainable", bool)
            for key in MULTIPLIERS:
                setattr(value, key, arguments.real(field(record, key, float), f"{name}: {key}"))
            if scale := field(record, "target_scale", list, None):
                value._scale_result(TargetScale(*self.decode(scale)))
            self._layers.append(value)
        return value
