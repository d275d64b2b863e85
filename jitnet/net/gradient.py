"""A net's gradient, by layer and as one flat vector."""

from collections.abc import Sequence

import numpy as np

from jitnet.layers.arrays import Views
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Parameters
from jitnet.runtime import Floats
from jitnet.weights.store import views_of


class Gradient(tuple[Views, ...]):
    """A net's gradient by layer, as `Net.gradient_and_score` returns it.

    `gradient[i]["W"]` is layer i's part of `gradient.flat`, which is laid out as `net.params` is.
    They are one memory.

    >>> net = jn.Net(4, [jn.Dense(1)], loss="mse")
    >>> gradient, score = net.gradient_and_score(np.eye(4), np.ones(4))
    >>> gradient[0]["W"].shape, gradient.flat.shape
    ((4, 1), (5,))
    """

    flat: Floats

    @classmethod
    def over(cls, flat: Floats, layers: Sequence[Layer]) -> "Gradient":
        """Return views of the vector `flat`, shaped as the parameters of these `layers` are."""
        shapes = [{name: view.shape for name, view in layer.params.items()} for layer in layers]
        ends = np.cumsum([sum(part._params.size for part in layer._walk()) for layer in layers])
        gradient = cls(map(Views, map(views_of, np.split(flat, ends.astype(np.int64)), shapes)))
        gradient.flat = flat
        return gradient


def add_penalty(grads: Floats, parameters: Parameters, l1: float, l2: float) -> float:
    """Add the slope of l1 sum(|W|) + l2 / 2 sum(W²) to a gradient, and return its value."""
    value = 0.0
    for segment in parameters.segments if l1 or l2 else ():
        own, (_, strength, _) = slice(segment.start, segment.stop), segment.factors
        weights = parameters.values[own].astype(np.float64)
        grads[own] += strength * (l1 * np.sign(weights) + l2 * weights)
        value += strength * float(l1 * np.abs(weights).sum() + l2 / 2 * np.square(weights).sum())
    return value
