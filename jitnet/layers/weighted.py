"""What Dense and Conv share: weights, a bias and an activation."""

import functools
import math
from typing import Any

from jitnet.engine import Cost, Traits
from jitnet.graph import Spec
from jitnet.layers import initializers
from jitnet.layers.activation import activated, checked_activation
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.tracing import Tracer
from jitnet.support import Fixed, Shape, arguments


class Weighted(Fixed, Layer):
    _traits = Traits(backward_reads="x", takes_epilogue=True)

    def __init__(self, activation: str | None, init: initializers.Init, bias: bool) -> None:
        kind = type(self).__name__
        self.activation = checked_activation(activation, kind)
        self.init = initializers.checked(init, f"{kind}: init")
        self.bias = arguments.flag(bias, f"{kind}: bias")

    def _weighted_layout(
        self, output: Spec, shape: Shape, groups: int = 1, **options: Any
    ) -> Layout:
        draw = functools.partial(initializers.draw, self.init, self.activation, groups, **options)
        bias = {"b": Declared((output.depth,))} if self.bias else {}
        return Layout(output, {"W": Declared(shape, draw, penalised=True), **bias})

    @staticmethod
    def _grouped(x: Spec, size: Shape, filters: int, groups: int) -> Shape:
        """Return the shape of a convolution's weights."""
        if x.depth % groups or filters % groups:
            raise ValueError(
                f"{groups} groups must divide both its {x.depth} input channels "
                f"and its {filters} filters."
            )
        return *size, x.depth // groups, filters

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        return activated(tracer, tracer.node(self, *xs), self.activation)

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        return Cost(y.size, y.pixels, math.prod(self._own_weights.shapes.params["W"]))
