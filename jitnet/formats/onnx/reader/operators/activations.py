"""Activations: those that are one operator, and those that exporters spell out."""

import math
from dataclasses import replace

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.channels import PLAIN
from jitnet.formats.onnx.reader.arranging import by_rows, each_number
from jitnet.formats.onnx.reader.node import Either, OnnxNode, Pattern, idiom, operator, scalar
from jitnet.formats.onnx.reader.operators.arithmetic import (
    activated,
    clipped,
    divided,
    reduced,
    subtracted,
    times,
    with_constant,
)
from jitnet.formats.onnx.reader.operators.layout import require_filling
from jitnet.formats.onnx.reader.tracked import Tracked
from jitnet.kernels.activations import GELU_CUBIC, GELU_SCALE, SELU_ALPHA, SELU_SCALE
from jitnet.support import arguments


@operator("Mish", *PLAIN)
def _plain(node: OnnxNode) -> Tracked:
    return activated(node[0], node.op.lower())


@operator("LeakyRelu", "Elu")
def _with_alpha(node: OnnxNode) -> Tracked:
    return activated(node[0], "elu" if node.op == "Elu" else "leaky_relu", node.attribute("alpha"))


@operator("Selu")
def _selu(node: OnnxNode) -> Tracked:
    alpha, scale = node.attribute("alpha"), node.attribute("gamma")
    if np.allclose([alpha, scale], [SELU_ALPHA, SELU_SCALE], 2e-7, 0):
        return activated(node[0], "selu")
    return times(activated(node[0], "elu", alpha), scale)


@operator("Celu")
def _celu(node: OnnxNode) -> Tracked:
    alpha = arguments.real(node.attribute("alpha"), "its alpha", above=0)
    return times(activated(times(node[0], 1 / alpha), "elu", 1), alpha)


@operator("Gelu")
def _gelu(node: OnnxNode) -> Tracked:
    way = node.choice("approximate", ["none", "tanh"])
    return activated(node[0], "gelu" if way == "none" else "gelu_tanh")


@operator("Swish", "com.microsoft.QuickGelu")
def _swish(node: OnnxNode) -> Tracked:
    node.defaults.setdefault("alpha", 1.702)  # QuickGelu's, which onnx does not know
    alpha = node.attribute("alpha")
    return times(activated(times(node[0], alpha), "silu"), 1 / alpha)


def hard_sigmoid(x: Tracked, slope: float, middle: float) -> Tracked:
    if math.isclose(slope, 1 / 6, rel_tol=2e-7) and middle == 0.5:
        return activated(x, "hardsigmoid")
    return clipped(each_number(x, layers.Rescale(slope, middle)), 0, 1)


@operator("HardSigmoid")
def _hard_sigmoid(node: OnnxNode) -> Tracked:
    return hard_sigmoid(node[0], node.attribute("alpha"), node.attribute("beta"))


@operator("Clip")
def _clip(node: OnnxNode) -> Tracked:
    given = (node.setting(name, number, [math.inf])[0] for number, name in ((1, "min"), (2, "max")))
    return clipped(node[0], *(None if abs(bound) >= 3.4e38 else bound for bound in given))


@operator("PRelu")
def _prelu(node: OnnxNode) -> Tracked:
    return _leaking(node[0], Tracked(node.constant(1)))


@idiom(("Add", ("Relu", "x"), ("Mul", ("Relu", ("Neg", "x")), "gains")))
def _spelled_prelu(x: Tracked, gains: Tracked) -> Tracked | None:
    """As Keras writes it."""
    is_usual = gains.is_constant and not x.is_constant
    return _leaking(x, replace(gains, array=-gains.array)) if is_usual else None


def _leaking(x: Tracked, given: Tracked) -> Tracked:
    x, slopes = with_constant(x, given)
    slopes = np.broadcast_to(slopes, x.computed.spec.depth)
    return x.with_source(x.computed.then(layers.PReLU(), slope=slopes))


@operator("Dropout")
def _dropout(node: OnnxNode) -> Tracked:
    """It does nothing in a prediction, and is kept for training on."""
    (rate,) = node.setting("ratio", 1, [0.5])
    node.ignore("seed")
    if rate and node.setting("training_mode", 2, [False])[0]:
        raise ValueError("it drops at random even in a prediction; export in evaluation mode.")
    return each_number(node[0], layers.Dropout(round(rate, 6))) if 0 < rate < 1 else node[0]


@operator("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Tracked:
    """Before opset 13, it is over all the later axes too."""
    x, axis = node[0], node[0].axis(node.attribute("axis"))
    axes = [axis] if node.opset >= 13 else list(range(axis, x.rank))
    if not any(map(x.is_along_steps, axes)):
        name = "softmax" if node.op == "Softmax" else "log_softmax"
        return by_rows(x, axes, layers.Activation(name))
    require_filling(x, None)
    x = subtracted(x, reduced(x, axes, "max"))
    total = reduced(powers := activated(x, "exp"), axes, "sum")
    if node.op == "Softmax":
        return divided(powers, total)
    return subtracted(x, activated(total, "log"))


def _over(x: Pattern, divisor: float) -> Pattern:
    return Either(("Div", x, divisor), ("Mul", x, 1 / divisor))


def _halved_product(gate: Pattern) -> list[Pattern]:
    """x * gate / 2, in each order."""
    return [
        ("Mul", ("Mul", "x", gate), 0.5),
        ("Mul", ("Mul", "x", 0.5), gate),
        ("Mul", "x", ("Mul", gate, 0.5)),
    ]


RAMP = Either(("Clip", ("Add", "x", 3), 0, 6), ("Clip", ("Add", "x", 3), {"min": 0, "max": 6}))
HARD_GATE = Either(*_over(RAMP, 6), ("HardSigmoid", "x", {"alpha": np.float32(1 / 6), "beta": 0.5}))
CUBE = Either(("Pow", "x", 3), ("Mul", "x", ("Mul", "x", "x")))
CUBIC = "Mul", ("Add", "x", ("Mul", CUBE, GELU_CUBIC)), GELU_SCALE
QUADRATIC = "Add", ("Mul", ("Mul", "x", "x"), 2 * GELU_SCALE * GELU_CUBIC), 2 * GELU_SCALE
SPELLED_OUT: dict[str, list[Pattern]] = {
    "silu": [("Mul", "x", ("Sigmoid", "x"))],
    "mish": [("Mul", "x", ("Tanh", ("Softplus", "x")))],
    "cube": [("Mul", "x", ("Mul", "x", "x"))],
    "hardsigmoid": _over(RAMP, 6),
    "hardswish": [("Mul", "x", HARD_GATE), *_over(("Mul", "x", RAMP), 6)],
    "gelu": _halved_product(("Add", ("Erf", _over("x", math.sqrt(2))), 1)),
    "gelu_tanh": [
        *_halved_product(("Add", ("Tanh", CUBIC), 1)),
        ("Mul", "x", ("Sigmoid", ("Mul", QUADRATIC, "x"))),
    ],
}
for _name, _patterns in SPELLED_OUT.items():
    idiom(*_patterns)(lambda x, name=_name: None if x.is_constant else activated(x, name))


SCALED = "Mul", "x", "beta"


@idiom(
    ("Where:choice", ("Greater", "x", "threshold"), "x", ("Softplus", "x")),
    ("Where:choice", ("Greater", SCALED, "threshold"), "x", ("Div", ("Softplus", SCALED), "beta")),
)
def _softplus(choice: OnnxNode, threshold: Tracked, **_: Tracked) -> Tracked | None:
    """PyTorch takes x itself where the two are the same in float32."""
    soft = choice.inputs[2]
    return soft if (scalar(threshold) or 0) >= 17 and isinstance(soft, Tracked) else None
