"""What is known of a value before there is any data."""

import math
from typing import NamedTuple

from jitnet.support import Shape


class Spec(NamedTuple):
    shape: Shape  # of one sample: (k,) or (height, width, channels)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        return self.shape[-1]

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1])

    def shaped(self, *shape: int) -> "Spec":
        return self._replace(shape=shape)


def as_image(shape: Shape) -> tuple[int, int, int]:
    """Return (height, width, channels): a flat shape is a single pixel."""
    height, width, depth = (1, 1, *shape)[-3:]
    return height, width, depth
