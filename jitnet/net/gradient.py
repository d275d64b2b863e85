"""A net's gradient, by layer and as one flat vector."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.layers.base import Layer, Views
from jitnet.runtime.arrays import Floats


class Gradient(tuple[Views, ...]):
    """`gradient[i]["W"]` is layer i's part of `gradient.flat`: they are one memory."""

    flat: Floats

    @classmethod
    def over(cls, flat: Floats, layers: Sequence[Layer]) -> "Gradient":
        shapes = [{name: view.shape for name, view in layer.params.items()} for layer in layers]
        ends = np.cumsum([sum(part._params.size for part in layer._walk()) for layer in layers])
        gradient = cls(map(Views.over, np.split(flat, ends.astype(int)), shapes))
        gradient.flat = flat
        return gradient


class Segment(NamedTuple):
    """One array's place in the flat buffers, and the multipliers that apply to it."""

    start: int
    stop: int
    trainable: bool
    rate: float
    penalty: float  # 0 unless the array is a trainable W
    decay: float


def segments(layers: Iterable[Layer]) -> list[Segment]:
    """List the arrays of parameters. A layer's settings reach all that it contains."""
    found, start = [], 0

    def visit(layer: Layer, trainable: bool, rate: float, penalty: float) -> None:
        nonlocal start
        trainable = trainable and layer.trainable
        rate, penalty = rate * layer.lr_multiplier, penalty * layer.penalty_multiplier
        for name, shape in layer._param_shapes.items():
            stop = start + math.prod(shape)
            strength = penalty if name == "W" and trainable else 0.0
            found.append(Segment(start, stop, trainable, rate, strength, penalty))
            start = stop
        for child in layer._children().values():
            visit(child, trainable, rate, penalty)

    for layer in layers:
        visit(layer, True, 1.0, 1.0)
    return found


def add_penalty(
    grads: Floats, params: Floats, layers: Iterable[Layer], l1: float, l2: float
) -> float:
    """Add the slope of l1 sum(|W|) + l2 / 2 sum(W²) to a gradient, and return its value."""
    value = 0.0
    for start, stop, _, _, strength, _ in segments(layers) if l1 or l2 else ():
        weights = params[start:stop].astype(np.float64)
        grads[start:stop] += strength * (l1 * np.sign(weights) + l2 * weights)
        value += strength * float(l1 * np.abs(weights).sum() + l2 / 2 * np.square(weights).sum())
    return value
