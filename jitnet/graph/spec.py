"""What is known of a value before there is any data."""

import math
from typing import NamedTuple

from jitnet.support import Shape


class Spec(NamedTuple):
    shape: Shape  # of one sample: (k,) or (height, width, channels)
    ids: int = 0  # unless 0, the value is an id, and this is how many there are
    pad: int | None = None  # the id that stands for nothing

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
        """Return the spec of numbers that are computed from this value."""
        return self._replace(shape=shape, ids=0, pad=None)


def as_image(shape: Shape) -> tuple[int, int, int]:
    """Return (height, width, channels): a flat shape is a single pixel."""
    height, width, depth = (1, 1, *shape)[-3:]
    return height, width, depth
