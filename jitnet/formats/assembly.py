"""A Net put together from another library's layers and weights."""

from typing import Any

from numpy.typing import NDArray

from jitnet.formats.limits import LimitedTracer
from jitnet.layers import Layer
from jitnet.layers.values import Value
from jitnet.net import Net
from jitnet.net.wiring import graph_wiring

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
