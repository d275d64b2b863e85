"""A value of an ONNX model, and the changes of layout that need no layer.

A model may leave its batch and the steps of its sequences free. Each such size is stood in for by a
fixed number that is far too large to be a real one. The model's arithmetic on shapes can then be
done on plain integers, and whatever depends on a free size shows by its size.
"""

import functools
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.formats import limits
from jitnet.formats.onnx.reader.source import Source
from jitnet.kernels.sequence.steps import Slide, output_steps

Array = NDArray[Any]
ZERO = -1  # the index of a number that is 0, and comes from nowhere
MOST_NUMBERS = 1 << 26  # of one value, each of which takes four bytes to follow
LARGE_BYTES = 1 << 16  # a constant of this size stays in its file
FLOATS = "float16", "bfloat16", "float32", "float64"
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
    array = math.prod(max(int(side), 1) for side in shape)
    limits.require_at_most(array, MOST_NUMBERS, "numbers in one value")


class FreeAxis(NamedTuple):
    """Says that an axis runs over the samples or over varying steps, perhaps among other things."""

    axis: int
    size: int
    is_batch: bool = False
    inside: int = 1  # how many items of its axis go by for each sample or step
    real: int | None = None  # if the steps are padded: how many of them are not padding
    offset: int | None = None  # the padding that came before them, if it has been moved behind

    def slid(self, slide: Slide) -> "FreeAxis":
        """Return the axis of the places that a window takes along these steps."""
        size = steps_after(slide, self.size)
        if size == self.size:
            return self
        return self._replace(
            size=size, real=self.real and steps_after(slide, self.real), offset=None
        )


def split_sizes(dims: Sequence[int]) -> tuple[list[int], tuple[FreeAxis, ...]]:
    """Return the fixed sides of a shape that a model has worked out, and its free axes."""
    sides, free_axes = [], []
    for axis, size in enumerate(dims):
        if is_free(size) and size % BATCH == 0:
            size //= BATCH
            free_axes.append(FreeAxis(axis, BATCH, True, 1 if is_free(size) else size))
        if is_free(size):
            free_axes.append(FreeAxis(axis, size))
        sides.append(1 if is_free(size) else size)
    require_room(sides)
    return sides, tuple(free_axes)


@functools.cache
def counting(power: int) -> Array:
    numbers = np.arange(1 << power, dtype=np.int32)
    numbers.flags.writeable = False
    return numbers


def numbered(shape: Sequence[int]) -> Array:
    """Return the indices of a result that lies in memory as it is shaped."""
    require_room(shape)
    size = int(math.prod(shape))
    return counting(max(size - 1, 0).bit_length())[:size].reshape(shape)


@dataclass(frozen=True, eq=False)
class Tracked:
    """`array` has the model's axes, less what `free_axes` run over: it is about one sample or step.

    With no `source`, it holds a constant's numbers. With a `Source`, it holds the index of each
    number in that layer's result. Any other source is bookkeeping, and says `what` it is.
    """

    array: Array
    free_axes: tuple[FreeAxis, ...] = ()  # outermost first
    source: Any = None
    channels: int | None = None  # the axis that a window has taken for the channels
    filling: float | None = None  # what padded steps are known to hold
    owner: str = ""  # of a constant: the layer whose weights these are, if the file says so
    is_widened: bool = False  # a constant has been cast to float32, but its array not yet

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(
            side * math.prod(free.size for free in self.free_at(axis))
            for axis, side in enumerate(self.array.shape)
        )

    @property
    def is_constant(self) -> bool:
        return self.source is None

    @property
    def computed(self) -> Source:
        if self.is_constant:
            raise ValueError("its input is a constant, and jitnet cannot work its result out.")
        if not isinstance(self.source, Source):
            what = getattr(self.source, "what", self.source)
            raise ValueError(f"its input is {what}, which jitnet has no layer to work on.")
        return self.source

    @property
    def steps(self) -> FreeAxis | None:
        return next((free for free in self.free_axes if not free.is_batch), None)

    def free_at(self, axis: int) -> list[FreeAxis]:
        return [free for free in self.free_axes if free.axis == axis]

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"its input has {self.rank} axes, and so no axis {axis}.")
        return axis % self.rank

    def require_fixed(self, *axes: int) -> None:
        for free in self.free_axes:
            if free.axis in axes and free.is_batch:
                raise ValueError("it mixes the samples of a batch, which no layer does.")
            if free.axis in axes:
                raise ValueError(
                    "it works along the steps in a way that jitnet can follow only if their number "
                    "is fixed; pass input_shape=(steps, features)."
                )

    def is_along_steps(self, axis: int) -> bool:
        """Whether an axis is the varying steps of a layer's result, and nothing else."""
        is_alone = self.free_at(axis) == [self.steps] and self.array.shape[axis] == 1
        return is_alone and isinstance(self.source, Source) and self.source.varies

    def with_axes(self, array: Array, free_axes: Iterable[FreeAxis], **others: Any) -> "Tracked":
        in_order = sorted(free_axes, key=lambda free: free.axis)
        return replace(self, array=array, free_axes=tuple(in_order), **others)

    def with_steps(self, steps: FreeAxis | None) -> "Tracked":
        batch = [free for free in self.free_axes if free.is_batch]
        return self.with_axes(self.array, [*batch, steps] if steps else batch)

    def with_array(self, array: Array) -> "Tracked":
        return replace(self, array=np.asarray(array, self.array.dtype))

    def widened(self) -> "Tracked":
        if not (self.is_widened and self.is_constant):
            return self
        return replace(self, array=self.array.astype(np.float32), is_widened=False)

    def with_source(self, source: Source) -> "Tracked":
        """Return a like operand of a new result, whose numbers lie just where this one's do."""
        return replace(self, source=source, filling=None)

    def holding(self, source: Source, shape: Sequence[int] | None = None) -> "Tracked":
        """Return a like operand of a new result, which lies in the order of this one's axes."""
        array = numbered(self.array.shape if shape is None else shape)
        return replace(self, array=array, source=source, filling=None)

    def transposed(self, order: Sequence[int]) -> "Tracked":
        return self._moved(self.array.transpose(order), [self.axis(axis) for axis in order])

    def last_two_swapped(self) -> "Tracked":
        return self.transposed([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def unsqueezed(self, *axes: int) -> "Tracked":
        array, old = np.expand_dims(self.array, axes), iter(range(self.rank))
        added = {axis % array.ndim for axis in axes}
        return self._moved(array, [None if n in added else next(old) for n in range(array.ndim)])

    def squeezed(self, *axes: int) -> "Tracked":
        dropped = tuple(map(self.axis, axes))
        self.require_fixed(*dropped)
        kept = [axis for axis in range(self.rank) if axis not in dropped]
        return self._moved(self.array.squeeze(dropped), kept)

    def _moved(self, array: Array, old_axes: Sequence[int | None]) -> "Tracked":
        new = {old: axis for axis, old in enumerate(old_axes) if old is not None}
        free_axes = (free._replace(axis=new[free.axis]) for free in self.free_axes)
        channels = None if self.channels is None else new.get(self.channels)
        return self.with_axes(array, free_axes, channels=channels)

    def taken(self, places: Any, axis: int) -> "Tracked":
        """Choose along an axis, which stays. A place of `ZERO` gives zeros."""
        self.require_fixed(axis)
        require_room((*self.array.shape[:axis], len(places), *self.array.shape[axis + 1 :]))
        array = self.array.take(places, axis)
        if (nowhere := np.asarray(places) == ZERO).any():
            np.moveaxis(array, axis, 0)[nowhere] = 0 if self.is_constant else ZERO
        return self.with_array(array)

    def reshaped(self, dims: Sequence[int]) -> "Tracked":
        """Regroup the axes from the innermost outwards. A free one must land whole in one."""
        if tuple(dims) == self.shape:
            return self
        if math.prod(dims) != math.prod(self.shape):
            advice = "; pass input_shape to fix its steps" if self.steps else ""
            raise ValueError(
                f"its input, {described(self.shape)}, cannot be {described(dims)}{advice}."
            )
        waiting = [
            (free, free.inside * math.prod(self.array.shape[free.axis + 1 :]))
            for free in self.free_axes
        ]
        sides: list[int] = []
        free_axes: list[FreeAxis] = []
        for axis in reversed(range(len(dims))):
            side, rest, inner = 1, dims[axis], math.prod(sides)
            while waiting and waiting[-1][1] % (inner * side) == 0:
                free, gap = waiting[-1][0], waiting[-1][1] // (inner * side)
                if rest % (gap * free.size):
                    break
                side, rest = side * gap, rest // (gap * free.size)
                free_axes.insert(0, waiting.pop()[0]._replace(axis=axis, inside=side))
            sides.insert(0, side * rest)
        if waiting:
            self.require_fixed(waiting[-1][0].axis)
        return self.with_axes(self.array.reshape(sides), free_axes, channels=None)


def described(dims: Sequence[int]) -> str:
    return f"({', '.join('any' if is_free(size) else str(size) for size in dims)})"


def constant(values: Any, free_axes: tuple[FreeAxis, ...] = ()) -> Tracked:
    """Whole numbers are Python's own while some stand for free sizes."""
    array = np.asarray(values)
    if array.dtype == object and not any(map(is_free, array.flat)):
        array = array.astype(np.int64)
    return Tracked(array, free_axes)


def freed(operand: Tracked, free_axes: Iterable[FreeAxis]) -> Tracked:
    """Where a model has a fixed batch, a constant may repeat itself for each sample."""
    for free in free_axes if operand.is_constant else ():
        if not operand.free_at(free.axis) and operand.shape[free.axis] == free.size:
            first = operand.array.take([0], free.axis)
            if (operand.array != first).any():
                raise ValueError("its constant differs from one sample of the batch to the next.")
            operand = operand.with_axes(first, (*operand.free_axes, free))
    return operand


def aligned(*operands: Tracked) -> list[Tracked]:
    """Give operands one rank and the same free axes, so that NumPy can broadcast their arrays."""
    rank = max(each.rank for each in operands)
    ranked = [each.unsqueezed(*range(rank - each.rank)) for each in operands]
    varying_first = sorted(ranked, key=lambda t: not getattr(t.source, "varies", False))
    free_axes: list[FreeAxis] = []
    for axis in range(rank):
        if (lead := next((each for each in varying_first if each.free_at(axis)), None)) is None:
            continue
        ranked = [freed(each, lead.free_at(axis)) for each in ranked]
        free_axes += lead.free_at(axis)
        if any(
            each.shape[axis] != 1 and _runs_over(each, axis) != _runs_over(lead, axis)
            for each in ranked
        ):
            lead.require_fixed(axis)
    if sum(free.is_batch for free in free_axes) > 1:
        raise ValueError("it mixes the samples of a batch, which no layer does.")
    require_room(np.broadcast_shapes(*(each.array.shape for each in ranked)))
    return [replace(each, free_axes=tuple(free_axes)) for each in ranked]


def _runs_over(operand: Tracked, axis: int) -> Any:
    """What an axis runs over. That two sequences are equally long is checked when the net runs."""
    kinds = [(free.is_batch, free.inside) for free in operand.free_at(axis)]
    return operand.array.shape[axis], kinds


def broadcast(*operands: Tracked) -> list[Tracked]:
    alike = aligned(*operands)
    if sum(not free.is_batch for free in alike[0].free_axes) > 1:
        raise ValueError("it pairs every step with every other, and is not part of an attention.")
    shape = np.broadcast_shapes(*(x.array.shape for x in alike))
    return [
        x if x.array.shape == shape else x.with_array(np.broadcast_to(x.array, shape))
        for x in alike
    ]
