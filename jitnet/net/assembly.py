"""Assembling a net's plan, for training and inference alike: feed, rewrite, lower and score."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitnet.data import IN_TURN, Column, Head, Samples
from jitnet.data.batch import Role, capacities_of, flat
from jitnet.engine import Buffer, Mode, Plan, Prepared, Program, Signal, costs_of, lower
from jitnet.graph import Graph, Spec
from jitnet.kernels.step import batches
from jitnet.losses import LossInputs
from jitnet.net.rewrites import rewritten, scored_output
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.support.ragged import Ragged
from jitnet.weights import Store

SHARED_FLOATS = 1 << 16  # a sample so large is worth gathering on two threads
COPIED_FLOATS = 1 << 14  # copying this much is quicker than pointing the kernels at it


class Feed:
    """Gets a batch into a program. Each column is gathered from a buffer that stands in for it.

    A small batch is copied into those buffers. Otherwise the program is pointed at the arrays.
    """

    def __init__(self, plan: Plan, columns: Sequence[Column]) -> None:
        self._plan, self.columns, self._is_pointed = plan.node(), columns, False
        floats = plan.batch.rows * sum(column.width for column in columns)
        self.is_small = floats <= COPIED_FLOATS and not any(c.is_ragged for c in columns)
        rows = plan.batch.rows if self.is_small else 0
        self._order, self._buffers = Buffer(0), [Buffer(rows * c.width) for c in columns]
        self._spans = {column: Buffer(0) for column in columns if column.is_ragged}
        self._copies = [
            np.asarray(buffer).view(c.dtype)[: buffer.size].reshape(rows, *c.shape)
            for c, buffer in zip(columns, self._buffers, strict=True)
        ]

    # While the plan is made

    def column(self, role: Role, name: str) -> Column | None:
        return next((c for c in self.columns if (c.role, c.name) == (role, name)), None)

    def inputs(self, specs: Mapping[str, Spec]) -> dict[str, Signal]:
        return {name: self._input(name, spec) for name, spec in specs.items()}

    def _input(self, name: str, spec: Spec) -> Signal:
        column = self.column("x", name)
        assert column is not None
        if column.is_steps:
            starts, room = self._steps_of(spec)
            self._find_starts(column, starts, room, max(spec.steps, 0))
            return Signal(spec, self._gathered_ragged(column, starts, room), None)
        if column.is_sparse:
            starts = self._plan.per_run(self._plan.rows + 1, np.int64)
            self._find_starts(column, starts, column.capacity, 0)
            entries = self._gathered_ragged(column, starts, column.capacity)
            return Signal(spec, entries, None, sparse=starts)
        if spec.steps:  # they are all equally long, and come as a plain array
            starts, _ = self._steps_of(spec)
            starts[:] = spec.steps * np.arange(starts.size)
            return Signal(spec, self._gathered(column), None)
        return Signal(spec._replace(shape=column.shape), self._gathered(column), None)

    def loss_inputs(self, name: str, head: Head) -> LossInputs:
        labels, weights = self.column("labels", name), self.column("weights", name)
        columns = labels or self.column("y", name), weights, self.column("mask", name)
        if head.spec.steps:
            starts, room = self._steps_of(head.spec)
            targets, step_weights, mask = (
                self._gathered_ragged(c, starts, room) if c and c.is_steps else NOTHING
                for c in columns
            )
            by_sample = self._gathered(self.column("sample_weights", name))
            return LossInputs(
                targets, bool(labels), by_sample, mask, False, head.weight, step_weights
            )
        targets, row_weights, mask = map(self._gathered, columns)
        by_pixel = bool(weights and weights.shape)
        return LossInputs(targets, bool(labels), row_weights, mask, by_pixel, head.weight)

    def kept(self, name: str, head: Head) -> Floats:
        """Return a 1 for each of a head's pixels or steps that a mask keeps; nothing if all are."""
        column = self.column("kept", name)
        if column and column.is_steps:
            starts, room = self._steps_of(head.spec)
            return self._gathered_ragged(column, starts, room)
        return self._gathered(column)

    def _steps_of(self, spec: Spec) -> tuple[Ints, int]:
        """Return where a value's sequences start, and how many steps there is room for."""
        timeline = self._plan.timeline(spec)
        return timeline.starts, timeline.cuts.rows

    def _source(self, column: Column) -> Any:
        number = self.columns.index(column)
        return np.asarray(self._buffers[number]).view(column.dtype)[: self._copies[number].size]

    def _gathered(self, column: Column | None) -> Floats:
        if column is None or not column.width:
            return NOTHING
        plan, order, chunks = self._plan, _as_ints(self._order), self._plan.samples
        gather = batches.gather_bytes if column.dtype is np.uint8 else batches.gather_floats
        if chunks.last == 1 and column.width > SHARED_FLOATS:
            chunks = plan.cuts.evenly(1, 2)
        rows, source = plan.per_row(column.width), self._source(column)
        plan.forward(gather.bind(rows, source, order, plan.clock, column.width, chunks))
        return rows

    def _places(self, column: Column) -> tuple[Ints, Ints, Ints]:
        return _as_ints(self._spans[column]), _as_ints(self._order), self._plan.clock

    def _find_starts(self, column: Column, starts: Ints, capacity: int, spare_length: int) -> None:
        arguments = starts, *self._places(column), capacity, spare_length
        self._plan.forward(batches.gather_starts.bind(*arguments))

    def _gathered_ragged(self, column: Column, starts: Ints, capacity: int) -> Floats:
        plan, entries = self._plan, self._plan.per_run(capacity * column.width)
        arguments = self._source(column), starts, *self._places(column), column.width
        plan.forward(batches.gather_ragged.bind(entries, *arguments, plan.samples))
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


class ProgramSource(NamedTuple):
    """What the programs for batches of every size are made from."""

    graph: Graph
    store: Store
    heads: Mapping[str, Head]
    prepared: Prepared


def new_plan(
    model: ProgramSource,
    mode: Mode,
    rows: int,
    columns: Sequence[Column],
    clock: Ints,
    session_steps: int = 0,
) -> Plan:
    """Return an empty plan that is cut to suit these rows of these columns."""
    costs, capacities = costs_of(model.graph), capacities_of(columns)
    return Plan(costs, rows, clock, mode, model.prepared, capacities, session_steps)


def assemble(
    plan: Plan, model: ProgramSource, feed: Feed, scored: Mapping[str, Head]
) -> tuple[dict[Hashable, Signal], Floats]:
    """Add the calls that gather a batch, run the graph on it, and score some of its heads.

    Return the outputs, and the losses, (heads, rows). With gradients, the plan then holds the
    backward calls too.
    """
    graph = rewritten(model.graph, plan.mode, scored)
    outputs = lower(graph, model.store, plan, feed.inputs(graph.needed_inputs))
    losses = plan.node().lasting(len(scored) * plan.batch.rows).reshape(-1, plan.batch.rows)
    for (name, head), own in zip(scored.items(), losses, strict=True):
        assert head.loss is not None
        z, loss_inputs = outputs[scored_output(outputs, name)], feed.loss_inputs(name, head)
        node = plan.node(z.spec)
        node.forward(*head.loss._actions(node, own, z, loss_inputs))
    return outputs, losses
