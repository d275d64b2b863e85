"""A row of ConvNetJS layers, into whose weights scales and norms are folded.

ConvNetJS has no layer for `x * scale + shift`. Such a map goes back into the weights before it if
it can, and otherwise waits for the weights after it. Where something blocks both ways, it becomes
a layer of its own.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet.formats.convnetjs.layers import ACTIVATIONS
from jitnet.formats.reading import Record
from jitnet.graph import as_image
from jitnet.runtime import Doubles
from jitnet.support import Shape

MOST_ADDED_WEIGHTS = 1 << 24
ELEMENTWISE = *ACTIVATIONS, "dropout"


@dataclass
class Entry:
    """One ConvNetJS layer. `weights` is (*filter shape, filters)."""

    kind: str
    shape: tuple[int, int, int]  # of its output
    fields: Record = field(default_factory=dict)
    weights: Any = None
    bias: Any = None


def require_few(weights: int) -> None:
    if weights > MOST_ADDED_WEIGHTS:
        raise ValueError(f"ConvNetJS would need {weights:,} weights to express it.")


class FoldedLayers:
    """`entries`, followed by the waiting map, which has a scale and a shift for every cell."""

    _scale: Doubles
    _shift: Doubles

    def __init__(self, input_shape: Shape) -> None:
        self.entries = [Entry("input", as_image(input_shape))]
        self._clear()

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.entries[-1].shape

    def reshape_input(self, shape: Shape) -> None:
        self.entries[0].shape = as_image(shape)
        self._scale, self._shift = self._scale.reshape(self.shape), self._shift.reshape(self.shape)

    def rescale(self, scale: ArrayLike, shift: ArrayLike, shape: Shape) -> None:
        """Apply a map for each channel of our `shape`, which has the same cells as the row's."""
        scales, shifts = (np.full(shape, v, np.float64).reshape(self.shape) for v in (scale, shift))
        self._scale, self._shift = self._scale * scales, self._shift * scales + shifts
        for entry in reversed(self.entries):
            if entry.weights is not None and self.is_by_channel():
                entry.weights = entry.weights * self._scale[0, 0]
                entry.bias = entry.bias * self._scale[0, 0] + self._shift[0, 0]
                self._clear()
            if not self._commutes_with(entry.kind):
                break

    def add(self, entry: Entry) -> None:
        if entry.kind == "fc":
            self._fold_into(entry, self._scale.ravel(), self._shift.ravel())
        elif entry.kind == "conv" and self.is_by_channel() and not self._shifts_padding(entry):
            self._fold_into(entry, self._scale[0, 0], self._shift[0, 0])
        elif not self._commutes_with(entry.kind):
            self.settle()
        if entry.kind in ELEMENTWISE:  # settling may have flattened its input
            entry.shape = self.shape
        scale, shift = self._scale[0, 0], self._shift[0, 0]
        self.entries.append(entry)
        self._clear()
        if not self._is_identity(scale, shift):  # it has passed through, and waits on
            self._scale, self._shift = self._scale * scale, self._shift + shift

    def settle(self) -> None:
        """Make the waiting map a layer: a 1x1 convolution, or else a dense layer."""
        if self._is_identity(self._scale, self._shift):
            return
        depth, cells = self.shape[2], math.prod(self.shape)
        if self.is_by_channel() and cells > depth:
            require_few(depth * depth)
            identity = np.eye(depth).reshape(1, 1, depth, depth)
            self.add(Entry("conv", self.shape, {"stride": 1, "pad": 0}, identity, np.zeros(depth)))
        else:
            require_few(cells * cells)
            self.add(Entry("fc", (1, 1, cells), {}, np.eye(cells), np.zeros(cells)))

    def _clear(self) -> None:
        self._scale = np.ones(self.shape)
        self._shift = np.zeros(self.shape)

    def _fold_into(self, entry: Entry, scale: Doubles, shift: Doubles) -> None:
        """W (scale x + shift) + b = (W scale) x + (W shift + b)."""
        shifted = entry.weights * shift[:, np.newaxis]
        entry.bias = entry.bias + shifted.reshape(-1, entry.bias.size).sum(axis=0)
        entry.weights = entry.weights * scale[:, np.newaxis]
        self._clear()

    @staticmethod
    def _is_identity(scale: Doubles, shift: Doubles) -> bool:
        return bool((scale == 1).all() and not shift.any())

    def is_by_channel(self) -> bool:
        return all((values == values[0, 0]).all() for values in (self._scale, self._shift))

    def _shifts_padding(self, conv: Entry) -> bool:
        """Padding stays zero, so a shift that is folded into the bias would be wrong there."""
        return bool(conv.fields["pad"] and self._shift.any())

    def _commutes_with(self, kind: str) -> bool:
        """A rising map keeps the largest value the largest. Without a shift, it keeps signs too."""
        rising = self.is_by_channel() and bool((self._scale >= 0).all())
        return rising and (
            kind == "pool" or (kind in ("relu", "dropout") and not self._shift.any())
        )
