"""A Net put together from another library's layers and weights."""

import math
from typing import Any

from numpy.typing import NDArray

from jitnet.formats.limits import LimitedTracer
from jitnet.graph import INPUT, Spec
from jitnet.layers import Layer, Reshape
from jitnet.layers.values import Input, Value
from jitnet.net import Net
from jitnet.net.wiring import graph_wiring, row_wiring
from jitnet.support import Shape

Weights = dict[str, NDArray[Any]]


class GraphAssembly:
    """Collects calls of layers, and their weights. Calls that reach no output are dropped."""

    def __init__(self) -> None:
        self.weights: dict[Layer, Weights] = {}

    def add(self, layer: Layer, *values: Value, weights: Weights | None = None) -> Value:
        """Call a layer. `weights` has arrays of its `params` and `state`, by their names."""
        self.weights.setdefault(layer, weights or {})
        return layer(*values)

    def net(
        self,
        inputs: Any,
        outputs: Any,
        stored: int,
        loss: Any = None,
        classes: Any = None,
        seed: int | None = None,
    ) -> Net:
        """Hold the graph to the limits, and only then build it. The file has `stored` weights."""
        wiring, _ = graph_wiring(inputs, outputs)
        wiring.trace(LimitedTracer(stored))
        net = Net._wired(wiring, loss, None, classes, seed)
        for layer in net.layers:
            params, state = layer.params, layer.state
            for name, values in self.weights.get(layer, {}).items():
                (state if name in state else params)[name] = values
        return net


class RowAssembly:
    """Collects a row of layers, each checked as it comes. None is built until all have passed."""

    def __init__(self, input_shape: Shape, stored: int) -> None:
        self.input_shape, self.survey = input_shape, LimitedTracer(stored)
        self._last = self.survey.input(INPUT, Spec(input_shape))
        self.layers: list[tuple[Layer, Weights]] = []

    @property
    def shape(self) -> Shape:
        """The shape of the last layer's output."""
        return self.survey.spec(self._last).shape

    def add(self, layer: Layer) -> Weights:
        """Add a layer, and return the dict in which to put its weights."""
        self._last = self.survey.call(layer, self._last)
        self.layers.append((layer, {}))
        return self.layers[-1][1]

    def reshape(self, shape: Shape) -> None:
        if shape != self.shape:
            self.add(Reshape(shape))

    def flatten(self) -> None:
        self.reshape((math.prod(self.shape),))

    def net(self, loss: str | None, seed: int | None) -> Net:
        wiring = row_wiring(Input(self.input_shape), [layer for layer, _ in self.layers])
        net = Net._wired(wiring, loss, None, None, seed)
        for layer, weights in self.layers:
            layer.params.update(weights)
        return net
