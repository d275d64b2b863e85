"""Activations: each one's value and slope."""

import math

import numpy as np

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
DEFAULT_ALPHAS = {"leaky_relu": 0.01, "elu": 1.0}


def sigmoid(x):
    return np.exp(-softplus(-x))


def softplus(x):
    return np.logaddexp(0, x)


def softmax(x):
    grown = np.exp(x - x.max(axis=-1, keepdims=True))
    return grown / grown.sum(axis=-1, keepdims=True)


def elu(x, alpha):
    below = np.minimum(x, 0)
    return np.where(x > 0, x, alpha * np.expm1(below)), np.where(x > 0, 1, alpha * np.exp(below))


def gelu(x, _):
    gate = np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2
    return x * gate, gate + x * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def gelu_tanh(x, _):
    scale = math.sqrt(2 / math.pi)
    t = np.tanh(scale * (x + 0.044715 * x**3))
    return x * (1 + t) / 2, (1 + t) / 2 + x * (1 - t**2) * scale * (1 + 3 * 0.044715 * x**2) / 2


def hardswish(x, _):
    return x * np.clip(x + 3, 0, 6) / 6, np.where(abs(x) < 3, x / 3 + 0.5, x > 0)


def exp(x, _):
    """Infinite wherever float32 is."""
    y = np.exp(np.where(x > math.log(np.finfo(np.float32).max), np.inf, x))
    return y, y


def mish(x, _):
    gate = np.tanh(softplus(x))
    return x * gate, gate + x * (1 - gate**2) * sigmoid(x)


@np.errstate(all="ignore")
def sqrt(x, _):
    return np.sqrt(x), 0.5 / np.sqrt(x)


@np.errstate(all="ignore")
def log(x, _):
    return np.log(x), 1 / x


def erf(x, _):
    return np.vectorize(math.erf, otypes=[float])(x), np.exp(-(x**2)) * 2 / math.sqrt(math.pi)


ELEMENTWISE = {
    "identity": lambda x, _: (x, np.ones_like(x)),
    "relu": lambda x, _: (np.maximum(x, 0), x > 0),
    "relu6": lambda x, _: (np.clip(x, 0, 6), (x > 0) & (x < 6)),
    "leaky_relu": lambda x, alpha: (np.where(x > 0, x, alpha * x), np.where(x > 0, 1, alpha)),
    "elu": elu,
    "selu": lambda x, _: tuple(SELU_SCALE * part for part in elu(x, SELU_ALPHA)),
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "hardswish": hardswish,
    "exp": exp,
    "silu": lambda x, _: (x * sigmoid(x), sigmoid(x) + x * sigmoid(x) * sigmoid(-x)),
    "mish": mish,
    "sigmoid": lambda x, _: (sigmoid(x), sigmoid(x) * sigmoid(-x)),
    "hardsigmoid": lambda x, _: (np.clip(x / 6 + 0.5, 0, 1), (abs(x) < 3) / 6),
    "tanh": lambda x, _: (np.tanh(x), 1 - np.tanh(x) ** 2),
    "hardtanh": lambda x, _: (np.clip(x, -1, 1), abs(x) < 1),
    "softplus": lambda x, _: (softplus(x), sigmoid(x)),
    "softsign": lambda x, _: (x / (1 + abs(x)), 1 / (1 + abs(x)) ** 2),
    "cube": lambda x, _: (x**3, 3 * x**2),
    "abs": lambda x, _: (abs(x), np.sign(x)),
    "sqrt": sqrt,
    "log": log,
    "erf": erf,
}
NAMES = [*ELEMENTWISE, "softmax", "log_softmax"]


def activation(x, name, alpha=None):
    if name == "softmax":
        p = softmax(x)
        return p, lambda dy: p * (dy - (dy * p).sum(axis=-1, keepdims=True))
    if name == "log_softmax":
        lowered = x - x.max(axis=-1, keepdims=True)
        y = lowered - np.log(np.exp(lowered).sum(axis=-1, keepdims=True))
        return y, lambda dy: dy - softmax(x) * dy.sum(axis=-1, keepdims=True)
    alpha = DEFAULT_ALPHAS.get(name) if alpha is None else alpha
    y, slope = ELEMENTWISE[name or "identity"](x, alpha)
    return y, lambda dy: dy * slope
