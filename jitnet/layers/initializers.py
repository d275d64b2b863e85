"""The first values of weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jitnet.engine.memory import require_memory
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.arrays import as_numeric

Init: TypeAlias = str | float | Callable[[Shape, np.random.Generator], Any] | None

VARIANCES: dict[str, Callable[[int, int], float]] = {
    "xavier": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
NAMES = [family + form for family in VARIANCES for form in ("", "_normal", "_uniform")]
RELU_FAMILY = ("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "mish")


def checked(init: Init, name: str) -> Init:
    if init is None:
        return None
    if callable(init):
        return arguments.function(init, name, "shape", "rng")
    if isinstance(init, str):
        return arguments.choice(init, name, NAMES)
    return arguments.real(init, name)


def draw(
    init: Init, activation: str | None, shape: Shape, groups: int, rng: np.random.Generator
) -> Any:
    """Return weights of shape (*window, inputs, outputs)."""
    require_memory(2 * math.prod(shape), f"Weights of shape {shape} and their gradients")
    if callable(init):
        weights = as_numeric(init(shape, rng), "the result of init")
        if weights.shape != shape:
            raise ValueError(f"init must return shape {shape}, got {weights.shape}.")
        return weights
    if isinstance(init, float | int):
        return np.full(shape, init, np.float32)

    family, _, form = (init or ("he" if activation in RELU_FAMILY else "xavier")).partition("_")
    fan_in, fan_out = math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1] // groups
    std = math.sqrt(VARIANCES[family](fan_in, fan_out))
    if form == "uniform":
        return (2 * rng.random(shape, np.float32) - 1) * np.float32(math.sqrt(3) * std)
    return rng.standard_normal(shape, np.float32) * np.float32(std)
