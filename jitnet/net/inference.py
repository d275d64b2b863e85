"""Running a graph over any number of samples, a slab at a time, from any number of threads."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column, Head
from jitnet.data.batch import capacities_of
from jitnet.data.names import label_of
from jitnet.engine import MemoryBlock, Mode, Plan, Prepared, Program, Workspace, costs_of, lower
from jitnet.engine.program import build_team_kernels
from jitnet.graph import Graph
from jitnet.graph.timing import lengths_of
from jitnet.net.feed import Feed
from jitnet.net.rewrites import BeforeLink, with_link, with_outputs_before_links, with_pools_fused
from jitnet.runtime import Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support import require_finite
from jitnet.support.ragged import rounded_up

SLAB_FLOATS = 8 << 20
MOST_ROWS = 2048
FEWEST_STEPS = 512  # with fewer, a large net would spend its time fetching weights


def _most_in_a_slab(widths: Iterable[int]) -> int:
    return 1 << max((SLAB_FLOATS // max(sum(widths), 1)).bit_length() - 1, 0)


class Slab(NamedTuple):
    """Some rows of a batch, and their results by head. These are good until the next slab."""

    start: int
    batch: Batch
    outputs: dict[Hashable, Floats]
    losses: dict[str, Floats]


class SlabProgram:
    """Predicts a fixed number of rows, and gives the loss of each head that has targets."""

    def __init__(
        self,
        owner: "Inference",
        rows: int,
        columns: Sequence[Column],
        block: MemoryBlock,
        session_steps: int = 0,
    ) -> None:
        self._clock, self._columns = new_clock(), columns
        plan = Plan(
            owner.costs,
            rows,
            self._clock,
            owner.mode,
            owner.prepared,
            capacities_of(columns),
            session_steps,
        )
        self._feed = feed = Feed(plan, columns)
        scored = {c.name: owner.heads[c.name] for c in columns if c.role in ("y", "labels")}
        graph = with_outputs_before_links(owner.graph, scored)
        inputs = {name: feed.input(name, spec) for name, spec in graph.needed_inputs.items()}
        signals = lower(with_pools_fused(graph), plan, inputs)
        self.losses = {name: plan.allocate(rows) for name in scored}
        for name, head in scored.items():
            assert head.loss is not None
            z = signals.get(BeforeLink(name), signals[name])
            plan.forward(*head.loss._actions(plan, self.losses[name], z, feed.truth(name, head)))
        self.outputs = []  # a sequence has a row for each step
        for output in map(signals.__getitem__, owner.graph.outputs):
            plan.over(output.spec)
            self.outputs.append(plan.expose(output.w, output.shape))
        self._memories, self._fed = plan.memories, plan.fed

        self._program = Program(plan.forward_actions, plan, block)
        self.own_floats = self._program.own_floats
        self.preparation = Program([plan.preparation], plan, block) if plan.preparations else None
        if self.preparation and owner.prepared.fixed:
            self.preparation.run()
            self.preparation = None
            owner.prepared.filled.update(plan.preparations)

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

    def go_on_from(self, memories: list[Array], fed: int) -> None:
        """Have the next run continue a session. A new one's `memories` are made here."""
        if not memories:
            memories += [np.zeros(size, dtype) for size, dtype in self._memories.values()]
        for buffer, memory in zip(self._memories, memories, strict=True):
            self._program.connect(buffer, memory)
        self._fed[0] = fed


class Inference:
    """`fixed` says that the weights never change, so are prepared once."""

    def __init__(
        self,
        graph: Graph,
        heads: Mapping[str, Head],
        *,
        fixed: bool = False,
        winograd: bool = True,
        fewest_rows: int = 1,
    ) -> None:
        self.heads, self.costs, self._fewest_rows = heads, costs_of(graph), fewest_rows
        for name, head in heads.items():
            graph = with_link(graph, name, head.link)
        self.graph, self.mode = graph, Mode(False, False, True, winograd)
        self.prepared = Prepared(fixed=fixed)
        self._inputs = tuple(
            Column("x", name, spec.shape, is_steps=bool(spec.steps))
            for name, spec in ((name, graph.nodes[n].spec) for name, n in graph.inputs.items())
        )
        widths = [(c.is_steps, c.width) for c in self._inputs] + [
            (bool(c.along), c.outputs) for c in self.costs
        ]
        self._slab = min(
            _most_in_a_slab(width for by_step, width in widths if not by_step), MOST_ROWS
        )
        self._slab_steps = max(
            _most_in_a_slab(width for by_step, width in widths if by_step), FEWEST_STEPS
        )
        # A workspace for each caller at a time. One that an exception has left in an unknown state
        # never comes back. Taking from and adding to a list is atomic, so there is no lock.
        self._idle: list[Workspace[SlabProgram]] = []

    def _new_program(
        self, key: tuple[int, tuple[Column, ...], int], block: MemoryBlock
    ) -> SlabProgram:
        return SlabProgram(
            self, max(key[0], self._fewest_rows), key[1] or self._inputs, block, key[2]
        )

    def _take(
        self, rows: int, columns: tuple[Column, ...] = (), session_steps: int = 0
    ) -> tuple[Workspace[SlabProgram], SlabProgram]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        program = workspace.get(
            (rounded_up(rows) if rows > 8 else rows, columns, session_steps), self._new_program
        )
        if program.preparation:
            program.preparation.run()
        return workspace, program

    def _spans(self, batch: Batch) -> Iterator[slice]:
        """Cut a batch into slabs, by its rows and by their steps. One long sequence stays whole."""
        steps = sum(each.lengths for each in batch.sequences().values())
        ends, start = np.append(0, np.cumsum(steps)), 0
        while start < batch.rows:
            stop = start + self._slab
            if isinstance(steps, np.ndarray):
                stop = min(
                    stop,
                    max(
                        int(np.searchsorted(ends, ends[start] + self._slab_steps, "right")) - 1,
                        start + 1,
                    ),
                )
            yield slice(start, start := stop)

    def slabs(self, batch: Batch) -> Iterator[Slab]:
        """A sequence's outputs have a row for each step. Its losses are summed by sample."""
        parts = ((span.start, batch.take(span)) for span in self._spans(batch))
        for key, alike in itertools.groupby(
            parts, lambda p: (p[1].rows, p[1].columns_for(p[1].rows))
        ):
            workspace, program = self._take(*key)
            for start, part in alike:
                program.run(part.arrays, start)
                outputs = {
                    name: values[: self._rows_in(name, part)]
                    for name, values in zip(self.graph.outputs, program.outputs, strict=True)
                }
                losses = {name: values[: part.rows] for name, values in program.losses.items()}
                yield Slab(start, part, outputs, losses)
            self._idle.append(workspace)

    def _rows_in(self, output: Hashable, batch: Batch) -> int:
        spec = self.graph.nodes[self.graph.outputs[output]].spec
        return int(lengths_of(spec, batch.sequences()).sum()) if spec.steps else batch.rows

    def for_sessions(self, graph: Graph) -> "Inference":
        """Return one for a like graph, which shares the prepared weights."""
        inference = Inference(graph, {}, winograd=self.mode.winograd)
        inference.prepared = self.prepared
        return inference

    def continued(
        self, batch: Batch, memories: list[Array], fed: int, room: int
    ) -> dict[Hashable, Floats]:
        """Run one sample's further steps, in a session that has had `fed` and has `room`."""
        workspace, program = self._take(1, batch.columns_for(1), room)
        program.go_on_from(memories, fed)
        program.run(batch.arrays, 0)
        pairs = zip(self.graph.outputs, program.outputs, strict=True)
        outputs = {name: values[: self._rows_in(name, batch)].copy() for name, values in pairs}
        self._idle.append(workspace)
        return outputs

    def predict(self, *xs: Array) -> list[Floats]:
        """Return the outputs for the inputs, both in the graph's order."""
        rows = len(xs[0])
        if 0 < rows <= self._slab:  # serving: every microsecond of Python shows
            workspace, program = self._take(rows)
            program.run(xs, 0)
            results = [values[:rows].copy() for values in program.outputs]
            self._idle.append(workspace)
            return results
        return list(self.outputs_of(Batch(self._inputs, xs)).values())

    def outputs_of(self, batch: Batch) -> dict[Hashable, Floats]:
        graph = self.graph
        if 0 < batch.rows <= self._slab and not any(column.is_ragged for column in batch.columns):
            return dict(zip(graph.outputs, self.predict(*batch.arrays), strict=True))
        results = {
            name: np.empty((self._rows_in(name, batch), *graph.nodes[n].spec.shape), np.float32)
            for name, n in graph.outputs.items()
        }
        columns = tuple(column._replace(dtype=np.float32) for column in batch.columns)
        filled = dict.fromkeys(results, 0)
        for slab in self.slabs(Batch(columns, batch.arrays)):
            for name, values in slab.outputs.items():
                results[name][filled[name] : filled[name] + len(values)] = values
                filled[name] += len(values)
        return results

    def warm(self, session_steps: int = 0) -> None:
        """Make a program of every size, and so compile every route that one of them takes."""
        sparse = tuple(
            column._replace(is_sparse=True, capacity=1) if self._may_be_sparse(column) else column
            for column in self._inputs
        )
        sizes = {rounded_up(rows) for rows in range(1, 2 if session_steps else self._slab + 1)}
        capacities = [0]
        if any(column.is_steps for column in self._inputs):
            capacities = [1 << power for power in range(self._slab_steps.bit_length() + 2)]
        for rows, capacity, columns in itertools.product(
            sorted(sizes), capacities, {self._inputs, sparse}
        ):
            # A route follows either the steps or the rows, so few pairs of them need be tried.
            if rows in (1, 4) or capacity in (0, 1 << (rows - 1).bit_length()):
                columns = tuple(c._replace(capacity=capacity) if c.is_steps else c for c in columns)
                self._new_program((rows, columns, session_steps), MemoryBlock())
        build_team_kernels()

    def _may_be_sparse(self, column: Column) -> bool:
        spec = self.graph.nodes[self.graph.inputs[column.name]].spec
        return len(spec.shape) == 1 and not (spec.ids or spec.steps)
