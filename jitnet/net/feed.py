"""Getting a batch's columns into a program, in training and in inference alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitnet.data import IN_TURN, Column, Head, Samples
from jitnet.data.batch import Role, flat
from jitnet.engine import Buffer, Plan, Program, Signal
from jitnet.graph import Spec
from jitnet.kernels.step import batches
from jitnet.losses import Truth
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.support.ragged import Ragged

COPIED_FLOATS = 1 << 14  # copying this much is quicker than pointing the kernels at it


class Feed:
    """Each column is gathered from a buffer that stands in for it.

    A small batch is copied into those buffers. Otherwise the program is pointed at the arrays.
    """

    def __init__(self, plan: Plan, columns: Sequence[Column]) -> None:
        self._plan, self.columns, self._is_pointed = plan, columns, False
        floats = plan.rows * sum(column.width for column in columns)
        self.is_small = floats <= COPIED_FLOATS and not any(c.is_ragged for c in columns)
        rows = plan.rows if self.is_small else 0
        self._order, self._buffers = Buffer(0), [Buffer(rows * c.width) for c in columns]
        self._spans = {column: Buffer(0) for column in columns if column.is_ragged}
        self._copies = [
            np.asarray(buffer).view(c.dtype)[: buffer.size].reshape(rows, *c.shape)
            for c, buffer in zip(columns, self._buffers, strict=True)
        ]

    # While the plan is made

    def column(self, role: Role, name: str) -> Column | None:
        return next((c for c in self.columns if (c.role, c.name) == (role, name)), None)

    def input(self, name: str, spec: Spec) -> Signal:
        column = self.column("x", name)
        assert column is not None
        self._plan.over(spec)
        if column.is_steps:
            starts = self._plan.starts_of(spec)
            self._find_starts(column, starts, self._plan.rows, max(spec.steps, 0))
            return Signal(spec, self._gathered_ragged(column, starts, self._plan.rows), None)
        if column.is_sparse:
            starts = self._plan.indices(self._plan.rows + 1)
            self._find_starts(column, starts, column.capacity, 0)
            entries = self._gathered_ragged(column, starts, column.capacity)
            return Signal(spec, entries, None, sparse=starts)
        return Signal(spec._replace(shape=column.shape), self._gathered(column), None)

    def truth(self, name: str, head: Head) -> Truth:
        labels, weights = self.column("labels", name), self.column("weights", name)
        columns = labels or self.column("y", name), weights, self.column("mask", name)
        self._plan.over(None)
        if head.spec.steps:
            starts, room = self._plan.starts_of(head.spec), self._plan.timeline(head.spec).cuts.rows
            targets, step_weights, mask = (
                self._gathered_ragged(c, starts, room) if c and c.is_steps else NOTHING
                for c in columns
            )
            by_sample = self._gathered(self.column("sample_weights", name))
            return Truth(targets, bool(labels), by_sample, mask, False, head.weight, step_weights)
        targets, row_weights, mask = map(self._gathered, columns)
        by_pixel = bool(weights and weights.shape)
        return Truth(targets, bool(labels), row_weights, mask, by_pixel, head.weight)

    def kept(self, name: str, head: Head) -> Floats:
        """Return a 1 for each of a head's pixels or steps that a mask keeps; nothing if all are."""
        column = self.column("kept", name)
        self._plan.over(None)
        if column and column.is_steps:
            starts, room = self._plan.starts_of(head.spec), self._plan.timeline(head.spec).cuts.rows
            return self._gathered_ragged(column, starts, room)
        return self._gathered(column)

    def _source(self, column: Column) -> Any:
        number = self.columns.index(column)
        return np.asarray(self._buffers[number]).view(column.dtype)[: self._copies[number].size]

    def _gathered(self, column: Column | None) -> Floats:
        if column is None or not column.width:
            return NOTHING
        plan, order = self._plan, _as_ints(self._order)
        gather = batches.gather_bytes if column.dtype is np.uint8 else batches.gather_floats
        rows, source = plan.buffer(column.width), self._source(column)
        plan.forward(gather.bind(rows, source, order, plan.clock, column.width, plan.samples))
        return rows

    def _places(self, column: Column) -> tuple[Ints, Ints, Ints]:
        return _as_ints(self._spans[column]), _as_ints(self._order), self._plan.clock

    def _find_starts(self, column: Column, starts: Ints, capacity: int, spare_length: int) -> None:
        arguments = starts, *self._places(column), capacity, spare_length
        self._plan.forward(batches.gather_starts.bind(*arguments))

    def _gathered_ragged(self, column: Column, starts: Ints, capacity: int) -> Floats:
        plan, entries = self._plan, self._plan.unchunked(capacity * column.width)
        arguments = self._source(column), starts, *self._places(column), column.width
        plan.forward(batches.gather_ragged.bind(entries, *arguments, plan.batch.samples))
        return entries

    # Before each run

    def point(self, program: Program, arrays: Sequence[Samples], order: Ints = IN_TURN) -> None:
        """Have the program read flat arrays of any length, from the clock's cursor on."""
        self._is_pointed = True
        program.connect(self._order, order)
        for column, buffer, array in zip(self.columns, self._buffers, arrays, strict=True):
            if isinstance(array, Ragged):
                program.connect(self._spans[column], array.spans)
                array = array.values
            program.connect(buffer, array)

    def load(self, program: Program, arrays: Sequence[Any]) -> None:
        """Give the program one batch, in any dtype and layout, of no more rows than it takes."""
        if not self.is_small:
            self.point(program, list(map(flat, arrays, (c.dtype for c in self.columns))))
            return
        if self._is_pointed:
            self.point(program, self._copies)
            self._is_pointed = False
        for copy, array in zip(self._copies, arrays):  # noqa: B905 (it would cost microseconds)
            if array.itemsize > 4 and array.dtype.kind == "f":
                array = flat(array, np.float32)
            if array.shape == copy.shape:
                copy[...] = array
            else:
                copy[: len(array)] = array.reshape(len(array), *copy.shape[1:])


def _as_ints(buffer: Buffer) -> Ints:
    return np.asarray(buffer).view(np.int64)
