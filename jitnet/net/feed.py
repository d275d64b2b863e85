"""Getting a batch's columns into a program, in training and in inference alike."""

from collections.abc import Sequence

import numpy as np

from jitnet.data import IN_TURN, Array, Column
from jitnet.data.batch import Role, flat
from jitnet.engine import Buffer, Plan, Program, Signal
from jitnet.graph import Spec
from jitnet.kernels.step.batches import gather_bytes, gather_floats
from jitnet.losses import Truth
from jitnet.runtime import NOTHING, Floats, Ints

COPIED_FLOATS = 1 << 14  # copying this much is quicker than pointing the kernels at it


class Feed:
    """Each column is gathered from a buffer that stands in for it.

    A small batch is copied into those buffers. Otherwise the program is pointed at the arrays.
    """

    def __init__(self, plan: Plan, columns: Sequence[Column]) -> None:
        self._plan, self._columns, self._is_pointed = plan, columns, False
        self.is_small = plan.rows * sum(column.width for column in columns) <= COPIED_FLOATS
        rows = plan.rows if self.is_small else 0
        self._order, self._buffers = Buffer(0), [Buffer(rows * c.width) for c in columns]
        self._copies = [
            np.asarray(buffer).view(c.dtype)[: buffer.size].reshape(rows, *c.shape)
            for c, buffer in zip(columns, self._buffers, strict=True)
        ]

    # While the plan is made

    def input(self, name: str) -> Signal:
        shape = next(c.shape for c in self._columns if (c.role, c.name) == ("x", name))
        return Signal(Spec(shape), self._gathered("x", name), None)

    def truth(self, name: str) -> Truth:
        labels = self._gathered("labels", name)
        targets = labels if labels.size else self._gathered("y", name)
        factors = self._gathered("weights", name), self._gathered("mask", name)
        return Truth(targets, labels.size > 0, *factors)

    def _gathered(self, role: Role, name: str) -> Floats:
        plan, order = self._plan, np.asarray(self._order).view(np.int64)
        for column, buffer, copy in zip(self._columns, self._buffers, self._copies, strict=True):
            if (column.role, column.name) == (role, name):
                gather = gather_bytes if column.dtype is np.uint8 else gather_floats
                rows, source = plan.buffer(column.width), np.asarray(buffer).view(column.dtype)
                source = source[: copy.size]
                plan.forward(
                    gather.bind(rows, source, order, plan.clock, column.width, plan.samples)
                )
                return rows
        return NOTHING

    # Before each run

    def point(self, program: Program, arrays: Sequence[Array], order: Ints = IN_TURN) -> None:
        """Have the program read flat arrays of any length, from the clock's cursor on."""
        self._is_pointed = True
        program.connect(self._order, order)
        for buffer, array in zip(self._buffers, arrays, strict=True):
            program.connect(buffer, array)

    def load(self, program: Program, arrays: Sequence[Array]) -> None:
        """Give the program one batch, in any dtype and layout, of no more rows than it takes."""
        if not self.is_small:
            self.point(program, list(map(flat, arrays, (c.dtype for c in self._columns))))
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
                copy[: len(array)] = array.reshape(-1, *copy.shape[1:])
