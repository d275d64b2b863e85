"""Activations, and what else acts on each value alone."""

import math

import numpy as np

from jitnet import layers
from jitnet.formats.exporting import mean_and_std
from jitnet.formats.onnx.export.writer import Entries, Writer
from jitnet.kernels.activations import ACTIVATIONS, GELU_CUBIC, GELU_SCALE
from jitnet.layers.preprocessing import TargetScale

PLAIN_ACTIVATIONS = {
    "abs": "Abs",
    "erf": "Erf",
    "exp": "Exp",
    "hardswish": "HardSwish",
    "identity": "Identity",
    "log": "Log",
    "relu": "Relu",
    "selu": "Selu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
    "softsign": "Softsign",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}


def _activation(writer: Writer, layer: layers.Activation) -> None:
    name = layer.name
    if name in ("leaky_relu", "elu"):
        alpha = ACTIVATIONS[name].alpha if layer.alpha is None else layer.alpha
        writer.apply("Elu" if name == "elu" else "LeakyRelu", alpha=alpha)
    elif name in PLAIN_ACTIVATIONS:
        writer.apply(PLAIN_ACTIVATIONS[name])
    elif name in ("relu6", "hardtanh"):
        writer.apply("Clip", *map(writer.constant, (0, 6) if name == "relu6" else (-1, 1)))
    elif name == "hardsigmoid":
        writer.apply("HardSigmoid", alpha=1 / 6, beta=0.5)
    elif name in ("softmax", "log_softmax"):
        writer.channels_last()
        writer.apply("Softmax" if name == "softmax" else "LogSoftmax", axis=-1)
    else:
        x = writer.x
        _gate(writer, name)
        writer.apply("Mul", x)


def _gate(writer: Writer, name: str) -> None:
    """Compute g(x), for an activation of the form x * g(x)."""
    if name == "gelu":
        writer.apply("Div", writer.constant(math.sqrt(2)))
        writer.apply("Erf")
        writer.apply("Add", writer.constant(1))
        writer.apply("Mul", writer.constant(0.5))
    elif name == "gelu_tanh":
        x = writer.x
        writer.apply("Mul", x)
        writer.apply("Mul", writer.constant(2 * GELU_SCALE * GELU_CUBIC))
        writer.apply("Add", writer.constant(2 * GELU_SCALE))
        writer.apply("Mul", x)
        writer.apply("Sigmoid")
    elif name == "silu":
        writer.apply("Sigmoid")
    elif name == "mish":
        writer.apply("Softplus")
        writer.apply("Tanh")
    elif name == "cube":
        writer.apply("Mul", writer.x)
    else:
        raise ValueError(f"ONNX cannot express {name}.")


def _clip(writer: Writer, layer: layers.Clip) -> None:
    limits = ("" if limit is None else writer.constant(limit) for limit in (layer.low, layer.high))
    writer.apply("Clip", *limits)


def _prelu(writer: Writer, layer: layers.PReLU) -> None:
    (slope,) = writer.weights(layer, layer.params["slope"])
    writer.apply("PRelu", writer.by_channel(slope))


def _rescale(writer: Writer, layer: layers.Rescale) -> None:
    scale, offset = writer.weights(layer, np.ravel(layer.scale), np.ravel(layer.offset))
    writer.apply("Mul", writer.by_channel(scale))
    writer.apply("Add", writer.by_channel(offset))


def _standardize(writer: Writer, layer: layers.Standardize) -> None:
    mean, std = writer.weights(layer, *map(np.ravel, mean_and_std(layer)))
    writer.apply("Sub", writer.by_channel(mean))
    writer.apply("Div", writer.by_channel(std))


LAYERS: Entries = {
    layers.Activation: _activation,
    layers.Clip: _clip,
    layers.PReLU: _prelu,
    layers.Dropout: lambda writer, layer: None,
    layers.Rescale: _rescale,
    TargetScale: _rescale,
    layers.Standardize: _standardize,
}
