"""The layers that take sequences."""

from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.assembly import Weights
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import HARD_SIGMOID_SCALE, Builder, Signal, stated_inputs
from jitnet.formats.dl4j.description import Node
from jitnet.formats.reading import as_weights, field
from jitnet.support import arguments

# DL4J's blocks are candidate, forget, output and input, and its peepholes forget, output and input.
GATES, PEEPHOLES = [3, 1, 0, 2], [2, 0, 1]


def recurrent(b: Builder, node: Node, x: Signal) -> Signal:
    settings.require_no_layer_norm(node.spec)
    inputs, units = stated_inputs(node.spec, x.spec.depth), field(node.spec, "nout", int)
    options: dict[str, Any] = {"sequences": not node.last_step, "bidirectional": bool(node.mode)}
    options["activation"] = activation = _function(node, "activationFn")
    peepholes = node.kind.startswith("graves")
    layer: layers.Layer
    if node.kind == "simplernn":
        layer, functions = layers.RNN(units, **options), [activation]
    elif activation == "hardsigmoid":  # no weight comes between it and the memory
        raise ValueError("jitnet's LSTM has DL4J's hardsigmoid only for its gates.")
    else:
        is_stated = node.spec.get("gateActivationFn")
        gate = _function(node, "gateActivationFn") if is_stated else "sigmoid"
        layer = layers.LSTM(units, gate_activation=gate, peepholes=peepholes, **options)
        functions = [gate, gate, activation, gate]
    y = b.add(layer, b.dropout(node, x))
    scales = [HARD_SIGMOID_SCALE if name == "hardsigmoid" else 1.0 for name in functions]
    ways = [_direction(b, inputs, units, scales, peepholes) for _ in range(1 + bool(node.mode))]
    for name in ways[0]:
        axis = 1 if name == "W" else 0
        b.weights(y)[name] = as_weights(np.concatenate([way[name] for way in ways], axis))
    return _joined(b, node.mode, y, units) if node.mode else y


def _function(node: Node, key: str) -> str:
    function = settings.activation(node.spec, key)
    if function.alpha is not None:
        raise ValueError(f"jitnet's recurrent layers have no {function!r}.")
    return function.name


def _direction(
    b: Builder, inputs: int, units: int, scales: list[float], peepholes: bool
) -> Weights:
    """Take one direction's weights. `scales` has a factor for each of our gates."""
    gates = GATES if len(scales) > 1 else [0]

    def columns(rows: int) -> Any:
        blocks = b.take(len(gates), units, rows)[gates] * np.reshape(scales, (-1, 1, 1))
        return blocks.reshape(-1, rows).T

    weights = {"W": columns(inputs), "U": columns(units)}
    if peepholes:
        weights["P"] = np.float64(b.take(3, units)[PEEPHOLES]).ravel() * scales[0]
    return weights | {"b": columns(1)[0]}


def _joined(b: Builder, mode: str, y: Signal, units: int) -> Signal:
    if arguments.choice(mode, "mode", ["CONCAT", "ADD", "MUL", "AVERAGE"]) == "CONCAT":
        return y
    halves = b.add(layers.Slice(0, units), y), b.add(layers.Slice(units, None), y)
    joined = b.add(layers.Multiply() if mode == "MUL" else layers.Add(), *halves)
    return b.add(layers.Rescale(0.5), joined) if mode == "AVERAGE" else joined


def convolution(b: Builder, node: Node, x: Signal) -> Signal:
    features, filters = stated_inputs(node.spec, x.spec.depth), field(node.spec, "nout", int)
    (size, _), (stride, _), (dilation, _), pad = settings.window_of_steps(node.spec, causal=True)
    options = {"size": size, "stride": stride, "dilation": dilation}
    ends = pad if isinstance(pad, str) else pad[0]
    y, weights = b.weighted(node, b.dropout(node, x), layers.Conv1D, filters, pad=ends, **options)
    weights |= b.bias(node.spec, filters)
    weights["W"] = b.take(filters, features, size).T
    return y


def padding(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Pad1D(settings.ends(node.spec, "padding")), x)


def cropping(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Crop1D(settings.ends(node.spec, "cropping")), x)


def last_step(b: Builder, node: Node, x: Signal) -> Signal:
    # DL4J's vertex knows only NCW. The wrapper, which has no settings here, follows its layer.
    x.require("sequence", False if node.spec else None)
    return b.add(layers.SequencePool("last"), x)


def reverse(b: Builder, node: Node, x: Signal) -> Signal:
    return b.add(layers.Reverse(), x)


def duplicate(b: Builder, node: Node, x: Signal) -> Signal:
    """A merge gives a flat value to every step. The feature that it is merged with then goes."""
    x.require("flat")
    steps = b.add(layers.Slice(0, 1), b.as_long_as(field(node.spec, "inputName", str)))
    return b.add(layers.Slice(1, None), b.add(layers.Concat(), steps, x))
