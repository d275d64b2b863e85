"""ConvNetJS's layer types as ours, and a new Net from the definitions that `makeLayers` takes."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jitnet.formats.builder import Arrays, Builder
from jitnet.formats.reading import REQUIRED, Record, field
from jitnet.graph import INPUT, as_image
from jitnet.layers import LRN, Activation, Conv, Dense, Dropout, Layer, Maxout, MaxPool, Reshape
from jitnet.layers.values import Input
from jitnet.net import Net
from jitnet.support import Shape, arguments, blaming

LOSSES = {"softmax": "cross_entropy", "svm": "svm", "regression": "half_squared_error"}
ACTIVATIONS = "relu", "sigmoid", "tanh"
TYPES = "input", "fc", "conv", "pool", "maxout", "dropout", "lrn", *ACTIVATIONS, *LOSSES
DEFAULT_STRIDES = {"conv": 1, "pool": 2}
RELU_BIAS = 0.1
TINY_K = 1e-30  # stands in for an LRN's k of 0, with which ConvNetJS gives NaN on zeros


class Row:
    """Layers in a row, each called on the one before it. The file has `stored` weights at most."""

    def __init__(self, sy: int, sx: int, depth: int, stored: int) -> None:
        shape = arguments.shape(depth if (sy, sx) == (1, 1) else (sy, sx, depth), "its size")
        self.builder = Builder(stored)
        self.first = self.last = self.builder.input(INPUT, Input(shape))

    @property
    def shape(self) -> Shape:
        return self.last.shape

    def add(self, layer: Layer) -> None:
        self.last = self.builder.add(layer, self.last)

    def add_weighted(self, layer: Conv | Dense, spec: Record) -> Arrays:
        """Add a layer with its penalty, and return the dict in which to put its weights."""
        multiplier = field(spec, "l2_decay_mul", float, 1.0)
        layer.penalty_multiplier = arguments.real(multiplier, "l2_decay_mul", least=0)
        self.add(layer)
        return self.builder.weights[layer]

    def reshape(self, shape: Shape) -> None:
        if shape != self.shape:
            self.add(Reshape(shape))


def window(kind: str, spec: Record) -> tuple[tuple[int, int], int, int]:
    """Return the size, stride and pad of a "conv" or a "pool"."""
    sx = field(spec, "sx", int)
    size = arguments.pair((field(spec, "sy", int, sx), sx), "sx and sy")
    stride = arguments.whole(field(spec, "stride", int, DEFAULT_STRIDES[kind]), "stride")
    return size, stride, arguments.whole(field(spec, "pad", int, 0), "pad", least=0)


def add_plain(row: Row, kind: str, spec: Record, is_last: bool) -> None:
    """Add a layer of one of the types that have no weights, window or dropout."""
    if kind in ACTIVATIONS:
        row.add(Activation(kind))
    elif kind == "maxout":
        row.add(Maxout(field(spec, "group_size", int, 2)))
    elif kind == "lrn":
        row.add(_lrn(spec))
    elif kind in LOSSES:
        row.reshape((math.prod(row.shape),))
        if kind == "softmax" and not (is_last and loss_of(kind, row.shape)):
            row.add(Activation("softmax"))
    elif kind == "input":
        raise ValueError("only the first layer may be an input.")
    else:
        raise ValueError(f"jitnet does not know this type; it knows {', '.join(TYPES)}.")


def loss_of(last_kind: str, output_shape: Shape) -> str | None:
    """Return the loss that a last layer stands for. A choice among one class has none."""
    return LOSSES.get(last_kind) if output_shape != (1,) or last_kind == "regression" else None


def _lrn(spec: Record) -> LRN:
    """For an even n, ConvNetJS sums over n + 1 channels and still divides by n."""
    n = arguments.whole(field(spec, "n", int), "n")
    size = n // 2 * 2 + 1
    alpha, beta, k = (field(spec, name, float) for name in ("alpha", "beta", "k"))
    return LRN(size, alpha=alpha * (size / n), beta=beta, k=k or TINY_K)


# Definitions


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
        row = _empty_row(given[0])
    for number, definition in enumerate(given):
        with blaming(f"definition {number} ({definition.get('type')})"):
            specs = list(_expanded(definition))
            for spec in specs[1:] if number == 0 else specs:
                _add(row, spec, is_last=definition is given[-1] and spec is specs[-1])
    biases, loss = row.builder.weights, loss_of(specs[-1]["type"], row.shape)
    net = Net(row.first.shape, list(biases), loss=loss, seed=seed)
    for layer, bias in biases.items():
        layer.params.update(bias)
    return net


def _as_records(defs: Any) -> list[Record]:
    given = list(defs) if isinstance(defs, Iterable) else [defs]
    if not all(isinstance(definition, Mapping) for definition in given):
        raise TypeError('defs must be a list of dicts, such as [{"type": "input", ...}, ...].')
    return [
        {key: v.item() if isinstance(v, np.generic) else v for key, v in definition.items()}
        for definition in given
    ]


def _empty_row(definition: Record) -> Row:
    def side(names: list[str], default: Any = REQUIRED) -> Any:
        name = next((name for name in reversed(names) if name in definition), names[0])
        return field(definition, name, int, default)

    sy, sx = side(["out_sy", "sy", "height"], 1), side(["out_sx", "sx", "width"], 1)
    return Row(sy, sx, side(["out_depth", "depth"]), sys.maxsize)


def _expanded(definition: Record) -> Iterator[Record]:
    """Yield the layers that one definition stands for."""
    kind = field(definition, "type", str)
    if definition.get("tensor"):
        raise ValueError("tensor asks for a quadtransform, which jitnet does not have.")
    if kind in LOSSES:
        count = "num_neurons" if kind == "regression" else "num_classes"
        yield {"type": "fc", "num_neurons": field(definition, count, int)}
    yield definition
    if "activation" in definition:
        known = [*ACTIVATIONS, "maxout"]
        name = arguments.choice(field(definition, "activation", str), "activation", known)
        yield {"type": name, "group_size": definition.get("group_size")}
    if "drop_prob" in definition and kind != "dropout":
        yield {"type": "dropout", "drop_prob": definition["drop_prob"]}


def _add(row: Row, spec: Record, is_last: bool) -> None:
    kind = spec["type"]
    if kind == "fc":
        count = "filters" if "filters" in spec and "num_neurons" not in spec else "num_neurons"
        _add_weighted(row, Dense(field(spec, count, int), init="lecun"), spec)
    elif kind in ("conv", "pool"):
        size, stride, pad = window(kind, spec)
        row.reshape(as_image(row.shape))  # to ConvNetJS a flat signal is an image of one pixel
        if kind == "pool":
            row.add(MaxPool(size, stride=stride, pad=pad))
        else:
            conv = Conv(field(spec, "filters", int), size, stride=stride, pad=pad, init="lecun")
            _add_weighted(row, conv, spec)
    elif kind == "dropout":
        row.add(Dropout(field(spec, "drop_prob", float, 0.5)))
    else:
        add_plain(row, kind, spec, is_last)


def _add_weighted(row: Row, layer: Conv | Dense, spec: Record) -> None:
    bias = field(spec, "bias_pref", float, RELU_BIAS if spec.get("activation") == "relu" else 0.0)
    weights = row.add_weighted(layer, spec)
    weights["b"] = np.full(row.shape[-1], arguments.real(bias, "bias_pref"))
