"""The first values of weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jitnet.runtime import Floats
from jitnet.support import Shape, arguments, as_numeric, require_finite

Init: TypeAlias = str | float | Callable[[Shape, np.random.Generator], Any] | None

VARIANCES: dict[str, Callable[[float, float], float]] = {
    "xavier": lambda fan_in, fan_out: 2 / (fan_in + fan_out),
    "he": lambda fan_in, fan_out: 2 / fan_in,
    "lecun": lambda fan_in, fan_out: 1 / fan_in,
}
NAMES = [family + form for family in VARIANCES for form in ("", "_normal", "_uniform")]
RELU_FAMILY = (
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "gelu",
    "gelu_tanh",
    "silu",
    "mish",
    "hardswish",
)


def checked(init: Init, name: str) -> Init:
    if init is None:
        return None
    if callable(init):
        return arguments.function(init, name, "shape", "rng")
    if isinstance(init, str):
        return arguments.choice(init, name, NAMES)
    return arguments.real(init, name)


def draw(
    init: Init,
    activation: str | None,
    groups: int,
    out: Floats,
    rng: np.random.Generator,
    fans: tuple[float, float] | None = None,
) -> None:
    """Fill weights of shape (*window, inputs, outputs), without a copy of them.

    Weights of another layout come with their `fans`, in and out.
    """
    shape = out.shape
    if callable(init):
        weights = as_numeric(init(shape, rng), "the result of init")
        if weights.shape != shape:
            raise ValueError(f"init must return shape {shape}, got {weights.shape}.")
        require_finite(weights, "W")
        out[...] = weights
        return
    if isinstance(init, float | int):
        out[...] = init
        return

    family, _, form = (init or ("he" if activation in RELU_FAMILY else "xavier")).partition("_")
    fans = fans or (math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1] // groups)
    std = math.sqrt(VARIANCES[family](*fans))
    if form == "uniform":
        rng.random(dtype=np.float32, out=out)
        out *= 2
        out -= 1
        out *= np.float32(math.sqrt(3) * std)
    else:
        rng.standard_normal(dtype=np.float32, out=out)
        out *= np.float32(std)
