"""Running a graph over any number of samples, from any number of threads.

A large batch is taken a *microbatch* at a time: as many rows as keep its buffers small.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column, Head
from jitnet.data.signature import label_of
from jitnet.engine import (
    SERVING,
    Cost,
    MemoryBlock,
    Prepared,
    Program,
    Workspace,
    costs_of,
)
from jitnet.engine.cuts import power_of_two
from jitnet.engine.program import build_team_kernels
from jitnet.graph import VARYING, Graph
from jitnet.graph.timing import lengths_of
from jitnet.layers.tracing import store_of
from jitnet.net.assembly import Feed, ProgramSource, assemble, new_plan
from jitnet.net.rewrites import with_link
from jitnet.runtime import Floats, Ints
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support import require_finite
from jitnet.support.ragged import rounded_up
from jitnet.weights import Store

MICROBATCH_FLOATS = 8 << 20
MOST_ROWS = 2048
FEWEST_ROWS, FEWEST_STEPS = 4, 512  # with fewer, a large net would spend its time fetching weights


class MicrobatchSize(NamedTuple):
    """The most rows that it has, and the most steps that its sequences have together."""

    rows: int
    steps: int

    @classmethod
    def of(cls, inputs: Sequence[Column], costs: Sequence[Cost]) -> "MicrobatchSize":
        by_row = [c.width for c in inputs if not c.is_steps]
        by_step = [c.width for c in inputs if c.is_steps]
        for cost in costs:
            if cost.along is None:
                by_row.append(cost.outputs)
            elif cost.along.is_cut_from_sample:
                by_row.append(cost.outputs * cost.along.steps)
            else:
                by_step.append(cost.outputs)
        fewest = min(_how_many_fit(width // FEWEST_ROWS for width in by_row), FEWEST_ROWS)
        rows = min(max(_how_many_fit(by_row), fewest), MOST_ROWS)
        # A value as wide as a vocabulary allows fewer: it may take two microbatches' floats.
        fewest = min(_how_many_fit([max(by_step, default=0) // 2]), FEWEST_STEPS)
        return cls(rows, max(_how_many_fit(by_step), fewest))

    def spans(self, batch: Batch) -> Iterator[slice]:
        """Cut a batch into microbatches. One long sequence stays whole."""
        lengths = [each.lengths for each in batch.sequences().values()]
        steps_before, start = np.append(0, np.cumsum(sum(lengths))), 0
        while start < batch.rows:
            stop = start + self.rows
            if lengths:
                fitting = np.searchsorted(steps_before, steps_before[start] + self.steps, "right")
                stop = min(stop, max(int(fitting) - 1, start + 1))
            yield slice(start, stop)
            start = stop


def _how_many_fit(widths: Iterable[int]) -> int:
    return power_of_two(MICROBATCH_FLOATS // max(sum(widths), 1))


class Microbatch(NamedTuple):
    """Some rows of a batch, and their results by head. These are good until the next one."""

    batch: Batch
    outputs: dict[Hashable, Floats]
    losses: dict[str, Floats]


class InferenceProgram:
    """Predicts a fixed number of rows, and gives the loss of each head that has targets."""

    def __init__(
        self,
        model: ProgramSource,
        rows: int,
        columns: Sequence[Column],
        block: MemoryBlock,
        session_steps: int = 0,
    ) -> None:
        self._clock, self._columns = new_clock(), columns
        plan = new_plan(model, SERVING, rows, columns, self._clock, session_steps)
        self._feed, self._session = Feed(plan, columns), plan.session
        scored = {c.name: model.heads[c.name] for c in columns if c.role in ("y", "labels")}
        signals, losses = assemble(plan, model, self._feed, scored)
        self.losses = dict(zip(scored, losses, strict=True))
        # A sequence has a row for each step.
        ys = [signals[name] for name in model.graph.outputs]
        self.outputs = [plan.node(y.spec).expose(y.w, y.shape) for y in ys]
        self.by_sample = [
            values.reshape(-1, *y.spec.described())
            for y, values in zip(ys, self.outputs, strict=True)
            if y.spec.steps != VARYING
        ]

        self._program = Program(plan.forward_actions, plan, block)
        self.own_floats = self._program.own_floats
        self.preparation = Program([plan.preparation], plan, block) if plan.preparations else None
        if self.preparation and model.prepared.fixed:
            self.preparation.run()
            self.preparation = None
            model.prepared.filled.update(plan.preparations)

    def run(self, arrays: Sequence[Array], first_row: int) -> None:
        self._feed.load(self._program, arrays)
        self._program.run()
        if not self._feed.is_small:
            self._program.release()
        if self._clock.item(HALT):
            for column, array in zip(self._columns, arrays, strict=True):
                if not column.is_ragged:
                    require_finite(array, label_of(column.role, column.name), first_row=first_row)
            raise ValueError("x was changed while the net was reading it.")

    def go_on_from(self, memories: list[Array], fed: Ints, steps: int) -> None:
        """Have the next run add to a session's streams, whose `memories` grow to so many steps."""
        for buffer, array in self._session.resume(memories, fed, steps).items():
            self._program.connect(buffer, array)


class Inference:
    """Without a `store`, it reads the weights of the graph's own layers.

    `prepared` holds rearranged weights. One that is `fixed` fills them only once.
    """

    def __init__(
        self,
        graph: Graph,
        heads: Mapping[str, Head],
        *,
        store: Store | None = None,
        prepared: Prepared | None = None,
        fewest_rows: int = 1,
    ) -> None:
        for name, head in heads.items():
            graph = with_link(graph, name, head.link)
        self.graph, self._fewest_rows = graph, fewest_rows
        self._model = ProgramSource(graph, store or store_of(graph), heads, prepared or Prepared())
        specs = {name: graph.nodes[n].spec for name, n in graph.inputs.items()}
        self._inputs = tuple(
            Column("x", name, spec.shape, is_steps=bool(spec.steps)) for name, spec in specs.items()
        )
        self._most = MicrobatchSize.of(self._inputs, costs_of(graph))
        # Where no length varies, a few samples are plain arrays, even if they are sequences.
        self._arrays = tuple(Column("x", name, spec.described()) for name, spec in specs.items())
        steps = sum(max(spec.steps, 0) for spec in specs.values())
        self.most_at_once = min(self._most.rows, self._most.steps // steps if steps else MOST_ROWS)
        # A workspace for each caller at a time. One that an exception has left in an unknown state
        # never comes back. Taking from and adding to a list is atomic, so there is no lock.
        self._idle: list[Workspace[InferenceProgram]] = []

    def _new_program(
        self, key: tuple[int, tuple[Column, ...], int], block: MemoryBlock
    ) -> InferenceProgram:
        rows, columns, session_steps = key
        rows, columns = max(rows, self._fewest_rows), columns or self._arrays
        return InferenceProgram(self._model, rows, columns, block, session_steps)

    def _take(
        self, rows: int, columns: tuple[Column, ...] = (), session_steps: int = 0
    ) -> tuple[Workspace[InferenceProgram], InferenceProgram]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        rows = rounded_up(rows) if rows > 8 else rows
        program = workspace.get((rows, columns, session_steps), self._new_program)
        if program.preparation:
            program.preparation.run()
        return workspace, program

    def microbatches(self, batch: Batch) -> Iterator[Microbatch]:
        """A sequence's outputs have a row for each step. Its losses are summed by sample."""

        def program_key(placed: tuple[int, Batch]) -> tuple[int, tuple[Column, ...]]:
            _, part = placed
            return part.rows, part.columns_for(rounded_up(part.rows))

        parts = ((span.start, batch.take(span)) for span in self._most.spans(batch))
        for key, alike in itertools.groupby(parts, program_key):
            workspace, program = self._take(*key)
            for start, part in alike:
                program.run(part.arrays, start)
                losses = {name: values[: part.rows] for name, values in program.losses.items()}
                yield Microbatch(part, self._filled_outputs(program, part), losses)
            self._idle.append(workspace)

    def _filled_outputs(self, program: InferenceProgram, batch: Batch) -> dict[Hashable, Floats]:
        """View the rows that a program, which may have room for more, has given for a batch."""
        pairs = zip(self.graph.outputs, program.outputs, strict=True)
        return {name: values[: self._rows_in(name, batch)] for name, values in pairs}

    def _rows_in(self, output: Hashable, batch: Batch) -> int:
        spec = self.graph.nodes[self.graph.outputs[output]].spec
        if spec.steps != VARYING:
            return batch.rows * max(spec.steps, 1)
        return int(lengths_of(spec, batch.sequences(), batch.rows).sum())

    def for_sessions(self, graph: Graph) -> "Inference":
        """Return one for a like graph, which shares the prepared weights."""
        model = self._model
        return Inference(graph, {}, store=model.store, prepared=model.prepared)

    def continued(
        self, batch: Batch, memories: list[Array], fed: Ints, room: int
    ) -> dict[Hashable, Floats]:
        """Run further steps of a session's streams, which have had `fed` and have `room`."""
        rows = 1 << (batch.rows - 1).bit_length()  # streams end one by one, and plans take time
        (lengths, *_) = (each.lengths for each in batch.sequences().values())
        workspace, program = self._take(rows, batch.columns_for(rows), room)
        program.go_on_from(memories, fed, int((fed + lengths).max()))
        program.run(batch.arrays, 0)
        outputs = {name: y.copy() for name, y in self._filled_outputs(program, batch).items()}
        self._idle.append(workspace)
        return outputs

    def predict(self, *xs: Array) -> list[Floats]:
        """Return the outputs for the inputs, both in the graph's order."""
        rows = len(xs[0])
        if 0 < rows <= self.most_at_once:  # serving: every microsecond of Python shows
            workspace, program = self._take(rows)
            program.run(xs, 0)
            results = [values[:rows].copy() for values in program.by_sample]
            self._idle.append(workspace)
            return results
        return list(self.outputs_of(Batch(self._inputs, xs)).values())

    def _is_dense_and_small(self, batch: Batch) -> bool:
        return 0 < batch.rows <= self.most_at_once and not any(c.is_ragged for c in batch.columns)

    def outputs_by_microbatch(self, batch: Batch) -> Iterator[dict[Hashable, Floats]]:
        """Yield the outputs of one or more microbatches. Each is good until the next."""
        if self._is_dense_and_small(batch) or not batch.rows:
            yield self.outputs_of(batch)
            return
        columns = tuple(column._replace(dtype=np.float32) for column in batch.columns)
        yield from (
            microbatch.outputs for microbatch in self.microbatches(Batch(columns, batch.arrays))
        )

    def outputs_of(self, batch: Batch) -> dict[Hashable, Floats]:
        graph = self.graph
        if self._is_dense_and_small(batch):
            pairs = zip(graph.outputs.items(), self.predict(*batch.arrays), strict=True)
            return {name: y.reshape(-1, *graph.nodes[n].spec.shape) for (name, n), y in pairs}
        results = {
            name: np.empty((self._rows_in(name, batch), *graph.nodes[n].spec.shape), np.float32)
            for name, n in graph.outputs.items()
        }
        filled = dict.fromkeys(results, 0)
        for outputs in self.outputs_by_microbatch(batch) if batch.rows else ():
            for name, values in outputs.items():
                results[name][filled[name] : filled[name] + len(values)] = values
                filled[name] += len(values)
        return results

    def warm(self, session_steps: int = 0, streams: int = 1) -> None:
        """Make a program of every size, and so compile every route that one of them takes."""
        sparse = tuple(
            column._replace(is_sparse=True, capacity=1) if self._may_be_sparse(column) else column
            for column in self._inputs
        )
        sizes = {
            rounded_up(rows)
            for rows in range(1, 1 + (streams if session_steps else self._most.rows))
        }
        capacities = [0]
        if any(column.is_steps for column in self._inputs):
            capacities = [1 << power for power in range(self._most.steps.bit_length() + 2)]
        for rows, capacity, columns in itertools.product(
            sorted(sizes), capacities, {self._inputs, sparse}
        ):
            # A route follows either the steps or the rows, so few pairs of them need be tried.
            if rows in (1, 4) or capacity in (0, 1 << (rows - 1).bit_length()):
                columns = tuple(c._replace(capacity=capacity) if c.is_steps else c for c in columns)
                self._new_program((rows, columns, session_steps), MemoryBlock())
        if not session_steps and all(None not in column.shape for column in self._arrays):
            self._new_program((1, (), 0), MemoryBlock())
        build_team_kernels()

    def _may_be_sparse(self, column: Column) -> bool:
        spec = self.graph.nodes[self.graph.inputs[column.name]].spec
        return len(spec.shape) == 1 and not (spec.ids or spec.steps)
