"""A new Net from the definitions that ConvNetJS's `makeLayers` takes."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jitnet.formats.assembly import RowAssembly
from jitnet.formats.convnetjs import layers
from jitnet.formats.reading import REQUIRED, Record, field
from jitnet.layers import Conv, Dense, Dropout, MaxPool
from jitnet.net import Net
from jitnet.support import Shape, arguments, blaming

RELU_BIAS = 0.1


def from_defs(defs: Iterable[Mapping[str, Any]], *, seed: int | None = None) -> Net:
    """Build an untrained Net from `defs`, the list of dicts that ConvNetJS's `makeLayers` takes.

    The defaults and the first weights follow ConvNetJS, and `seed` is the Net's. Dropout is
    jitnet's, correctly scaled.

    >>> defs = [{"type": "input", "out_depth": 2}, {"type": "softmax", "num_classes": 3}]
    >>> net = jn.formats.convnetjs.from_defs(defs, seed=0)
    >>> net.input_shape, net.output_shape, net.loss
    ((2,), (3,), CrossEntropy())
    """
    given = _as_records(defs)
    with blaming("definition 0"):
        if not given or given[0].get("type") != "input":
            raise ValueError('the first definition must have the type "input".')
        assembly = RowAssembly(_input_shape(given[0]), sys.maxsize)
    for number, definition in enumerate(given):
        with blaming(f"definition {number} ({definition.get('type')})"):
            specs = list(_expanded(definition))
            for spec in specs[1:] if number == 0 else specs:
                _add(assembly, spec, is_last=definition is given[-1] and spec is specs[-1])
    return assembly.net(layers.loss_of(specs[-1]["type"], assembly.shape), seed)


def _as_records(defs: Any) -> list[Record]:
    given = list(defs) if isinstance(defs, Iterable) else [defs]
    if not all(isinstance(definition, Mapping) for definition in given):
        raise TypeError('defs must be a list of dicts, such as [{"type": "input", ...}, ...].')
    return [
        {key: v.item() if isinstance(v, np.generic) else v for key, v in definition.items()}
        for definition in given
    ]


def _input_shape(definition: Record) -> Shape:
    def side(names: list[str], default: Any = REQUIRED) -> Any:
        name = next((name for name in reversed(names) if name in definition), names[0])
        return field(definition, name, int, default)

    return layers.input_shape(
        side(["out_sy", "sy", "height"], 1),
        side(["out_sx", "sx", "width"], 1),
        side(["out_depth", "depth"]),
    )


def _expanded(definition: Record) -> Iterator[Record]:
    """Yield the layers that one definition stands for."""
    kind = field(definition, "type", str)
    if definition.get("tensor"):
        raise ValueError("tensor asks for a quadtransform, which jitnet does not have.")
    if kind in layers.LOSSES:
        count = "num_neurons" if kind == "regression" else "num_classes"
        yield {"type": "fc", "num_neurons": field(definition, count, int)}
    yield definition
    if "activation" in definition:
        known = [*layers.ACTIVATIONS, "maxout"]
        name = arguments.choice(field(definition, "activation", str), "activation", known)
        yield {"type": name, "group_size": definition.get("group_size")}
    if "drop_prob" in definition and kind != "dropout":
        yield {"type": "dropout", "drop_prob": definition["drop_prob"]}


def _add(assembly: RowAssembly, spec: Record, is_last: bool) -> None:
    kind = spec["type"]
    if kind == "fc":
        count = "filters" if "filters" in spec and "num_neurons" not in spec else "num_neurons"
        _add_weighted(assembly, Dense(field(spec, count, int), init="lecun"), spec)
    elif kind in ("conv", "pool"):
        size, stride, pad = layers.window(kind, spec)
        layers.make_image(assembly)
        if kind == "pool":
            assembly.add(MaxPool(size, stride=stride, pad=pad))
        else:
            conv = Conv(field(spec, "filters", int), size, stride=stride, pad=pad, init="lecun")
            _add_weighted(assembly, conv, spec)
    elif kind == "dropout":
        assembly.add(Dropout(field(spec, "drop_prob", float, 0.5)))
    else:
        layers.add_plain(assembly, kind, spec, is_last)


def _add_weighted(assembly: RowAssembly, layer: Conv | Dense, spec: Record) -> None:
    bias = field(spec, "bias_pref", float, RELU_BIAS if spec.get("activation") == "relu" else 0.0)
    layers.set_penalty(layer, spec)
    weights = assembly.add(layer)
    weights["b"] = np.full(assembly.shape[-1], arguments.real(bias, "bias_pref"))
