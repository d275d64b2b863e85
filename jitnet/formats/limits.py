"""What a file may ask for. A reader refuses more before it allocates anything for it."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from jitnet.layers import BatchNorm, Conv, Layer, LayerNorm, Residual
from jitnet.layers.base import Layout, blaming
from jitnet.layers.resize import padded_shape
from jitnet.layers.weighted import Weighted
from jitnet.runtime.arrays import Floats
from jitnet.support.arguments import Shape

MOST_FILE_BYTES = 4 << 30
MOST_UNPACKED_BYTES = 2 << 30
MOST_JSON_BYTES = 512 << 20
MOST_DESCRIPTION_BYTES = 64 << 20  # JSON that holds no weights
MOST_NESTING = 100
MOST_LAYERS = 10_000
MOST_CHANNELS = 1 << 24
MOST_CELLS = 1 << 28  # of one sample, summed over the input and every layer's output


def require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}, and the limit is {most:,}.")


class Survey:
    """Follows a sample's shape through layers, and holds them to the limits, without building them.

    `stored` is the most weights that the file can supply.
    """

    def __init__(self, input_shape: Shape, stored: int) -> None:
        self.shape, self._weights_left = input_shape, stored
        self._layers = self.cells = 0
        self._count(input_shape)

    def add_row(self, layers: Sequence[Layer]) -> None:
        for number, layer in enumerate(layers):
            with blaming(f"{type(layer).__name__} (layer {number})"):
                self.add(layer)

    def add(self, layer: Layer) -> None:
        self._layers += 1
        require_at_most(self._layers, MOST_LAYERS, "layers or more")
        if isinstance(layer, Residual):
            start = self.shape
            self.add_row(layer.shortcut)
            self.shape = start
            self.add_row(layer.layers)
        else:
            self._pass_through(layer)
        self._count(self.shape)

    def _pass_through(self, layer: Layer) -> None:
        if layer._shapes is None:
            layer = copy.copy(layer)
            shape = self._weightless_layout(layer).output_shape
        else:
            shape = layer.output_shape
        if isinstance(layer, Conv) and np.any(layer._margins):
            self._count(padded_shape(self.shape, layer._margins))
        self.shape = shape

    def _weightless_layout(self, trial: Layer) -> Layout:
        if isinstance(trial, Weighted):
            vars(trial)["_weighted_layout"] = lambda output_shape, weight_shape, *_: Layout(
                output_shape, {"W": self._claim_weights(weight_shape)}
            )
        elif isinstance(trial, BatchNorm | LayerNorm):
            self._claim_weights(self.shape[-1:])
        return trial._layout(self.shape, np.random.default_rng(0))

    def _claim_weights(self, shape: Shape) -> Floats:
        """Return a stand-in for weights of this shape, which takes no memory."""
        self._weights_left -= math.prod(shape)
        if self._weights_left < 0:
            raise ValueError(f"it needs weights of shape {shape}, more than the file holds.")
        return np.broadcast_to(np.float32(0), shape)

    def _count(self, shape: Shape) -> None:
        self.cells += math.prod(shape)
        require_at_most(shape[-1], MOST_CHANNELS, "channels or units")
        require_at_most(self.cells, MOST_CELLS, "cells for each sample")
