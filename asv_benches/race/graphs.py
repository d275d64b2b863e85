"""The timed networks that are not a row of `Layer`s, described without reference to any library.

To add one, subclass `Graph`, list it in `GRAPHS`, and give it a case in the `build` function of
`contenders/jitnet_graphs.py`, of `torch_graphs.py` and, if JAX is to run it, of `jax_graphs.py`.
Sequence nets need no code of their own: see `sequences.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

Inputs = np.ndarray | dict[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Graph(ABC):
    """A classifier under cross-entropy. One timed epoch is `steps` batches of `batch` rows."""

    classes: int
    batch: int
    steps: int
    optimizer: ClassVar[str] = "adam"

    @abstractmethod
    def data(self, batches: int) -> tuple[Inputs, np.ndarray]:
        """Return the input, or several by name, and labels that the net can learn."""

    @abstractmethod
    def train_flops(self) -> int:
        """Count a step's products as the textbook algorithm does them: forward, dW and dX."""


@dataclass(frozen=True, kw_only=True)
class Ratings(Graph):
    """Embeddings of a user and of an item, side by side, and then dense layers with ReLUs."""

    ids: int
    width: int
    hidden: tuple[int, ...]

    @property
    def dense_sizes(self) -> list[tuple[int, int]]:
        """The inputs and units of each dense layer, the logits included."""
        return list(pairwise((2 * self.width, *self.hidden, self.classes)))

    def data(self, batches: int) -> tuple[Inputs, np.ndarray]:
        rng, rows = np.random.default_rng(0), batches * self.batch
        ids = {name: rng.integers(self.ids, size=rows) for name in ("user", "item")}
        return ids, rng.integers(self.classes, size=rows)  # to be learned by heart

    def train_flops(self) -> int:
        return 6 * self.batch * sum(inputs * units for inputs, units in self.dense_sizes)


@dataclass(frozen=True, kw_only=True)
class UNet(Graph):
    """A class for each pixel. Each level has two 3x3 convolutions with ReLUs, down and up again.

    A 2x2 max pool leads down a level. A 2x2 transposed convolution leads up, and its result is
    joined with what that level gave on the way down. A 1x1 convolution gives the logits.
    """

    shape: tuple[int, int, int]
    filters: tuple[int, ...]  # of each level

    def data(self, batches: int) -> tuple[Inputs, np.ndarray]:
        size = batches * self.batch, *self.shape
        images = np.random.default_rng(0).standard_normal(size, np.float32)
        return images, (images[..., 0] > 0).astype(np.int64)

    def train_flops(self) -> int:
        height, width, channels = self.shape
        down = [9 * (above + own) * own for above, own in pairwise((channels, *self.filters))]
        up = [(below + 27 * own) * own for own, below in pairwise(self.filters)]
        per_pixel = sum(n / 4**level for way in (down, up) for level, n in enumerate(way))
        without_dx = 9 * channels * self.filters[0]
        products = 3 * (per_pixel + self.filters[0] * self.classes) - without_dx
        return round(2 * self.batch * height * width * products)


GRAPHS: dict[str, Graph] = {
    "ratings": Ratings(ids=5000, width=32, hidden=(64, 32), classes=6, batch=256, steps=60),
    "unet": UNet(shape=(64, 64, 3), filters=(16, 32, 64), classes=3, batch=8, steps=2),
}
