"""What is known of a value before there is any data."""

import math
from typing import Any, NamedTuple

from jitnet.support import Shape

VARYING = -1


class Spec(NamedTuple):
    shape: Shape  # of one sample, or of one step: (k,) or (height, width, channels)
    ids: int = 0  # unless 0, the value is an id, and this is how many there are
    pad: int | None = None  # the id that stands for nothing
    steps: int = 0  # unless 0, the value is a sequence of so many steps, or VARYING
    # What decides a sequence's length: the name of an input, or the number of steps that a
    # sample was cut into, and then each `Slide` since.
    timeline: tuple[Any, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        return self.shape[-1]

    @property
    def pixels(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def is_cut_from_sample(self) -> bool:
        """Whether it is a sequence whose length follows from no input's."""
        return bool(self.timeline) and isinstance(self.timeline[0], int)

    def shaped(self, *shape: int) -> "Spec":
        """Return the spec of numbers that are computed from this value."""
        return self._replace(shape=shape, ids=0, pad=None)

    def described(self) -> tuple[Any, ...]:
        """Return the shape of one sample as users see it: None stands for any number of steps."""
        if not self.steps:
            return self.shape
        return None if self.steps == VARYING else self.steps, *self.shape


def as_image(shape: Shape) -> tuple[int, int, int]:
    """Return (height, width, channels): a flat shape is a single pixel, and a sequence one row."""
    height, width, depth = (1, 1, *shape)[-3:]
    return height, width, depth
