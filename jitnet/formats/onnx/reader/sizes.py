"""Sizes that a model leaves free: its batch, and the steps of its sequences.

Each is stood in for by a fixed number that is far too large to be a real size. A model's arithmetic
on shapes can then be done on plain integers, and whatever depends on a free size shows by its size.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from jitnet.formats import limits
from jitnet.kernels.sequence.steps import Slide, output_steps

MOST_NUMBERS = 1 << 26  # of one value, each of which takes four bytes to follow
PERIOD = math.lcm(*range(1, 65))


def stand_in(name: str) -> int:
    """No stride divides it, so that T // 2 * 2 is never taken for T."""
    return random.Random(name).getrandbits(128) * PERIOD + 1


BATCH = stand_in("the batch")


def is_free(size: int) -> bool:
    return abs(size) > 1 << 64


def is_always_above(size: int, number: int) -> bool:
    """Every stand-in is 1 modulo PERIOD, so a sum or product of them shows its least value."""
    return (
        size > 0 and not is_free(number) and not is_free(least := size % PERIOD) and least > number
    )


def quotient(size: int, divisor: int) -> int:
    """Divide a free size. The remainder leaves a trace, or T // 2 might equal (T - 1) // 2."""
    whole, remainder = divmod(size, divisor)
    return whole + (remainder << 80)


def steps_after(slide: Slide, steps: int) -> int:
    return quotient(output_steps(slide._replace(stride=1), steps) - 1, slide.stride) + 1


def require_room(shape: Sequence[int]) -> None:
    cells = math.prod(max(int(side), 1) for side in shape)
    limits.require_at_most(cells, MOST_NUMBERS, "numbers in one value")


class Mark(NamedTuple):
    """Says that an axis runs over the samples or over varying steps, perhaps among other things."""

    axis: int
    size: int
    is_batch: bool = False
    inside: int = 1  # how many cells of its axis go by for each sample or step
    real: int | None = None  # if the steps are padded: how many of them are not padding
    offset: int | None = None  # the padding that came before them, if it has been moved behind

    def slid(self, slide: Slide) -> "Mark":
        """Return the mark of the places that a window takes along these steps."""
        size = steps_after(slide, self.size)
        if size == self.size:
            return self
        return self._replace(
            size=size, real=self.real and steps_after(slide, self.real), offset=None
        )


def split_sizes(dims: Sequence[int]) -> tuple[list[int], tuple[Mark, ...]]:
    """Return the fixed sides of a shape that a model has worked out, and marks for the rest."""
    sides, marks = [], []
    for axis, size in enumerate(dims):
        if is_free(size) and size % BATCH == 0:
            marks.append(Mark(axis, BATCH, True, 1 if is_free(size := size // BATCH) else size))
        if is_free(size):
            marks.append(Mark(axis, size))
        sides.append(1 if is_free(size) else size)
    require_room(sides)
    return sides, tuple(marks)
