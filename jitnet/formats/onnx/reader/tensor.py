"""A value of an ONNX model, and the changes of layout that need no layer."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.formats.onnx.reader.sizes import Mark, is_free, require_room
from jitnet.formats.onnx.reader.source import Source

Cells = NDArray[Any]
ZERO = -1  # the cell of a number that is 0, and comes from nowhere


@functools.cache
def counting(power: int) -> Cells:
    numbers = np.arange(1 << power, dtype=np.int32)
    numbers.flags.writeable = False
    return numbers


def numbered(shape: Sequence[int]) -> Cells:
    """Return the cells of a result that lies in memory as it is shaped."""
    require_room(shape)
    size = int(math.prod(shape))
    return counting(max(size - 1, 0).bit_length())[:size].reshape(shape)


@dataclass(frozen=True, eq=False)
class Tensor:
    """`cells` has the model's axes, less what `marks` stand for: it is about one sample or step.

    With no `source`, it holds a constant's numbers. With a `Source`, it holds the place of each
    number in that layer's result. Any other source is bookkeeping that only idioms understand.
    """

    cells: Cells
    marks: tuple[Mark, ...] = ()  # outermost first
    source: Any = None
    channels: int | None = None  # the axis that a window has taken for the channels
    filling: float | None = None  # what padded steps are known to hold
    owner: str = ""  # of a constant: the layer whose weights these are, if the file says so

    @property
    def rank(self) -> int:
        return self.cells.ndim

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(
            side * math.prod(mark.size for mark in self.marks_at(axis))
            for axis, side in enumerate(self.cells.shape)
        )

    @property
    def is_constant(self) -> bool:
        return self.source is None

    @property
    def computed(self) -> Source:
        if self.is_constant:
            raise ValueError("its input is a constant, and jitnet cannot work its result out.")
        if not isinstance(self.source, Source):
            raise ValueError(f"its input is {self.source}, which jitnet has no layer to work on.")
        return self.source

    @property
    def steps(self) -> Mark | None:
        return next((mark for mark in self.marks if not mark.is_batch), None)

    def marks_at(self, axis: int) -> list[Mark]:
        return [mark for mark in self.marks if mark.axis == axis]

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise ValueError(f"its input has {self.rank} axes, and so no axis {axis}.")
        return axis % self.rank

    def require_fixed(self, *axes: int) -> None:
        for mark in self.marks:
            if mark.axis in axes and mark.is_batch:
                raise ValueError("it mixes the samples of a batch, which no layer does.")
            if mark.axis in axes:
                raise ValueError(
                    "it works along the steps in a way that jitnet can follow only if their number "
                    "is fixed; pass input_shape=(steps, features)."
                )

    def is_along_steps(self, axis: int) -> bool:
        """Whether an axis is the varying steps of a layer's result, and nothing else."""
        is_alone = self.marks_at(axis) == [self.steps] and self.cells.shape[axis] == 1
        return is_alone and isinstance(self.source, Source) and self.source.varies

    def with_steps(self, steps: Mark | None) -> "Tensor":
        marks = [mark for mark in self.marks if mark.is_batch] + ([steps] if steps else [])
        return replace(self, marks=tuple(sorted(marks, key=lambda mark: mark.axis)))

    def with_cells(self, cells: Cells) -> "Tensor":
        return replace(self, cells=np.asarray(cells, self.cells.dtype))

    def with_source(self, source: Source) -> "Tensor":
        """Return a like tensor of a new result, whose numbers lie just where this one's do."""
        return replace(self, source=source, filling=None)

    def holding(self, source: Source, shape: Sequence[int] | None = None) -> "Tensor":
        """Return a like tensor of a new result, which lies in the order of this one's axes."""
        cells = numbered(self.cells.shape if shape is None else shape)
        return replace(self, cells=cells, source=source, filling=None)

    def transposed(self, order: Sequence[int]) -> "Tensor":
        return self._moved(self.cells.transpose(order), [self.axis(axis) for axis in order])

    def last_two_swapped(self) -> "Tensor":
        return self.transposed([*range(self.rank - 2), self.rank - 1, self.rank - 2])

    def unsqueezed(self, *axes: int) -> "Tensor":
        cells, old = np.expand_dims(self.cells, axes), iter(range(self.rank))
        added = {axis % cells.ndim for axis in axes}
        return self._moved(cells, [None if n in added else next(old) for n in range(cells.ndim)])

    def squeezed(self, *axes: int) -> "Tensor":
        dropped = tuple(map(self.axis, axes))
        self.require_fixed(*dropped)
        kept = [axis for axis in range(self.rank) if axis not in dropped]
        return self._moved(self.cells.squeeze(dropped), kept)

    def _moved(self, cells: Cells, old_axes: Sequence[int | None]) -> "Tensor":
        new = {old: axis for axis, old in enumerate(old_axes) if old is not None}
        marks = sorted((m._replace(axis=new[m.axis]) for m in self.marks), key=lambda m: m.axis)
        channels = None if self.channels is None else new.get(self.channels)
        return replace(self, cells=cells, marks=tuple(marks), channels=channels)

    def taken(self, places: Any, axis: int) -> "Tensor":
        """Choose along an axis, which stays. A place of `ZERO` gives zeros."""
        self.require_fixed(axis)
        require_room((*self.cells.shape[:axis], len(places), *self.cells.shape[axis + 1 :]))
        cells = self.cells.take(places, axis)
        if (nowhere := np.asarray(places) == ZERO).any():
            np.moveaxis(cells, axis, 0)[nowhere] = 0 if self.is_constant else ZERO
        return self.with_cells(cells)

    def reshaped(self, dims: Sequence[int]) -> "Tensor":
        """Regroup the axes from the innermost outwards. A mark must land whole in one of them."""
        if tuple(dims) == self.shape:
            return self
        if math.prod(dims) != math.prod(self.shape):
            advice = "; pass input_shape to fix its steps" if self.steps else ""
            raise ValueError(
                f"its input, {described(self.shape)}, cannot be {described(dims)}{advice}."
            )
        waiting = [(m, m.inside * math.prod(self.cells.shape[m.axis + 1 :])) for m in self.marks]
        sides: list[int] = []
        marks: list[Mark] = []
        for axis in reversed(range(len(dims))):
            side, rest, inner = 1, dims[axis], math.prod(sides)
            while waiting and waiting[-1][1] % (inner * side) == 0:
                mark, gap = waiting[-1][0], waiting[-1][1] // (inner * side)
                if rest % (gap * mark.size):
                    break
                side, rest = side * gap, rest // (gap * mark.size)
                marks.insert(0, waiting.pop()[0]._replace(axis=axis, inside=side))
            sides.insert(0, side * rest)
        if waiting:
            self.require_fixed(waiting[-1][0].axis)
        return replace(self, cells=self.cells.reshape(sides), marks=tuple(marks), channels=None)


def described(dims: Sequence[int]) -> str:
    return f"({', '.join('any' if is_free(size) else str(size) for size in dims)})"


def constant(values: Any) -> Tensor:
    """Whole numbers are Python's own while some stand for free sizes."""
    cells = np.asarray(values)
    if cells.dtype == object and not any(map(is_free, cells.flat)):
        cells = cells.astype(np.int64)
    return Tensor(cells)


def marked_as(tensor: Tensor, like: Tensor) -> Tensor:
    """Where a model has a fixed batch, a constant may repeat itself for each sample."""
    for mark in like.marks if tensor.is_constant else ():
        if not tensor.marks_at(mark.axis) and tensor.shape[mark.axis] == mark.size:
            first = tensor.cells.take([0], mark.axis)
            if (tensor.cells != first).any():
                raise ValueError("its constant differs from one sample of the batch to the next.")
            tensor = replace(tensor, cells=first, marks=tuple(sorted((*tensor.marks, mark))))
    return tensor


def aligned(*tensors: Tensor) -> list[Tensor]:
    """Give tensors one rank and one set of marks, so that NumPy can broadcast their cells."""
    rank = max(each.rank for each in tensors)
    ranked = [each.unsqueezed(*range(rank - each.rank)) for each in tensors]
    varying_first = sorted(ranked, key=lambda t: not getattr(t.source, "varies", False))
    marks: list[Mark] = []
    for axis in range(rank):
        if (lead := next((each for each in varying_first if each.marks_at(axis)), None)) is None:
            continue
        ranked = [marked_as(each, replace(lead, marks=(*lead.marks_at(axis),))) for each in ranked]
        marks += lead.marks_at(axis)
        if any(
            each.shape[axis] != 1 and _runs_over(each, axis) != _runs_over(lead, axis)
            for each in ranked
        ):
            lead.require_fixed(axis)
    if sum(mark.is_batch for mark in marks) > 1:
        raise ValueError("it mixes the samples of a batch, which no layer does.")
    require_room(np.broadcast_shapes(*(each.cells.shape for each in ranked)))
    return [replace(each, marks=tuple(marks)) for each in ranked]


def _runs_over(tensor: Tensor, axis: int) -> Any:
    """What an axis runs over. That two sequences are equally long is checked when the net runs."""
    return tensor.cells.shape[axis], [(m.is_batch, m.inside) for m in tensor.marks_at(axis)]


def broadcast(*tensors: Tensor) -> list[Tensor]:
    alike = aligned(*tensors)
    if sum(not mark.is_batch for mark in alike[0].marks) > 1:
        raise ValueError("it pairs every step with every other, and is not part of an attention.")
    shape = np.broadcast_shapes(*(x.cells.shape for x in alike))
    return [
        x if x.cells.shape == shape else x.with_cells(np.broadcast_to(x.cells, shape))
        for x in alike
    ]
