"""What Dense and Conv share: weights, a bias and an activation."""

import math

import numpy as np

from jitnet.engine.cuts import Cost
from jitnet.layers import initializers
from jitnet.layers.activation import checked_activation
from jitnet.layers.base import Layer, Layout
from jitnet.runtime.arrays import Floats
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.configured import Fixed


class Weighted(Fixed, Layer):
    def __init__(self, activation: str | None, init: initializers.Init, bias: bool) -> None:
        kind = type(self).__name__
        self.activation = checked_activation(activation, kind)
        self.init = initializers.checked(init, f"{kind}: init")
        self.bias = arguments.flag(bias, f"{kind}: bias")

    def _weighted_layout(
        self, output_shape: Shape, weight_shape: Shape, groups: int, rng: np.random.Generator
    ) -> Layout:
        params = {"W": initializers.draw(self.init, self.activation, weight_shape, groups, rng)}
        if self.bias:
            params["b"] = np.zeros(weight_shape[-1], np.float32)
        return Layout(output_shape, params)

    def _weights_and_bias(self) -> tuple[Floats, Floats]:
        weights = math.prod(self._param_shapes["W"])
        return self._params[:weights], self._params[weights:]

    def _costs(self) -> list[Cost]:
        outputs, weights = math.prod(self.output_shape), math.prod(self._param_shapes["W"])
        return [Cost(outputs, outputs // self.output_shape[-1], weights)]
