"""Putting a net together from another library's layers and weights. Every importer uses this."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

from jitnet.formats.limits import LimitedTracer
from jitnet.graph import Spec
from jitnet.layers import Layer
from jitnet.layers.values import Input, Value
from jitnet.net.blueprint import Blueprint
from jitnet.net.wiring import graph_wiring
from jitnet.support import Shape
from jitnet.weights import Supply

Arrays: TypeAlias = dict[str, NDArray[Any]]


class Builder:
    """Collects calls of layers, and holds each to the limits of a file as it comes.

    No layer is built, so a file that asks for too much costs nothing. `stored` is the most weights
    that the file can supply.
    """

    def __init__(self, stored: int) -> None:
        # An array or a Supply for each name in a layer's `params` and `state`.
        self.weights: dict[Layer, dict[str, Any]] = {}
        self.specs: dict[Value, Spec] = {}  # unlike a value's own, these know their timelines
        self.shapes: dict[Layer, dict[str, Shape]] = {}  # of the weights that each layer needs
        self.tracer, self._numbers = LimitedTracer(stored), dict[Value, int]()

    def input(self, name: str, input_: Input) -> Value:
        return self._known(input_, self.tracer.input(name, input_._spec))

    def add(self, layer: Layer, *xs: Value, weights: dict[str, Any] | None = None) -> Value:
        """Call a layer. Its `weights` may also be put into `self.weights[layer]` afterwards."""
        tracer, first = self.tracer, len(self.tracer.uses)
        number = tracer.call(layer, *(self._numbers[x] for x in xs))
        self.weights.setdefault(layer, weights or {})
        self.shapes[layer] = {
            f"{use.name}.{role}".partition(".")[2]: shape
            for use in tracer.uses[first:]
            for role, shape in use.layout.shapes.all.items()
        }
        return self._known(Value(tracer.spec(number), layer, xs), number)

    def _known(self, value: Value, number: int) -> Value:
        self._numbers[value], self.specs[value] = number, self.tracer.spec(number)
        return value

    def blueprint(self, inputs: Any, outputs: Any, **settings: Any) -> Blueprint:
        """Both are a value or a dict of them. Calls that reach no output are dropped."""
        wiring, _ = graph_wiring(inputs, outputs)
        supplies = {
            layer: {
                name: each if isinstance(each, Supply) else Supply.of(each)
                for name, each in self.weights[layer].items()
            }
            for layer in wiring.layers
        }
        return Blueprint(wiring, supplies, **settings)
