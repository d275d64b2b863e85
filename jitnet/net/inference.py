"""Running a graph over any number of samples, a slab at a time, from any number of threads."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column, Head
from jitnet.data.names import label_of
from jitnet.engine import MemoryBlock, Mode, Plan, Prepared, Program, Workspace, costs_of, lower
from jitnet.engine.program import build_team_kernels
from jitnet.graph import Graph
from jitnet.net.feed import Feed
from jitnet.net.rewrites import BeforeLink, with_link, with_outputs_before_links, with_pools_fused
from jitnet.runtime import Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support import require_finite
from jitnet.support.ragged import rounded_up

SLAB_FLOATS = 8 << 20
MOST_ROWS = 2048


class Slab(NamedTuple):
    """Some rows of a batch, and their results by head. These are good until the next slab."""

    start: int
    batch: Batch
    outputs: dict[Hashable, Floats]
    losses: dict[str, Floats]


class SlabProgram:
    """Predicts a fixed number of rows, and gives the loss of each head that has targets."""

    def __init__(
        self, owner: "Inference", rows: int, columns: Sequence[Column], block: MemoryBlock
    ) -> None:
        self._clock, self._columns = new_clock(), columns
        plan = Plan(owner.costs, rows, self._clock, owner.mode, owner.prepared)
        self._feed = feed = Feed(plan, columns)
        scored = {c.name: owner.heads[c.name] for c in columns if c.role in ("y", "labels")}
        graph = with_outputs_before_links(owner.graph, scored)
        inputs = {name: feed.input(name, spec) for name, spec in graph.needed_inputs.items()}
        signals = lower(with_pools_fused(graph), plan, inputs)
        self.losses = {name: plan.allocate(rows) for name in scored}
        for name, head in scored.items():
            assert head.loss is not None
            z = signals.get(BeforeLink(name), signals[name])
            plan.forward(head.loss._action(plan, self.losses[name], z, feed.truth(name, head)))
        self.outputs = [plan.expose(signals[n].w, signals[n].shape) for n in owner.graph.outputs]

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
                if not column.capacity:
                    require_finite(array, label_of(column.role, column.name), first_row=first_row)
            raise ValueError("x was changed while the net was reading it.")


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
            Column("x", name, graph.nodes[number].spec.shape)
            for name, number in graph.inputs.items()
        )
        floats = sum(c.width for c in self._inputs) + sum(cost.outputs for cost in self.costs)
        self._slab = min(1 << max((SLAB_FLOATS // floats).bit_length() - 1, 0), MOST_ROWS)
        # A workspace for each caller at a time. One that an exception has left in an unknown state
        # never comes back. Taking from and adding to a list is atomic, so there is no lock.
        self._idle: list[Workspace[SlabProgram]] = []

    def _new_program(self, key: tuple[int, tuple[Column, ...]], block: MemoryBlock) -> SlabProgram:
        return SlabProgram(self, max(key[0], self._fewest_rows), key[1] or self._inputs, block)

    def _take(
        self, rows: int, columns: tuple[Column, ...] = ()
    ) -> tuple[Workspace[SlabProgram], SlabProgram]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        program = workspace.get(
            (rounded_up(rows) if rows > 8 else rows, columns), self._new_program
        )
        if program.preparation:
            program.preparation.run()
        return workspace, program

    def slabs(self, batch: Batch) -> Iterator[Slab]:
        whole = batch.rows // self._slab * self._slab
        for first, last in ((0, whole), (whole, batch.rows)):
            if first == last:
                continue
            rows = min(self._slab, last - first)
            workspace, program = self._take(rows, batch.columns_for(rows))
            pairs = zip(self.graph.outputs, program.outputs, strict=True)
            outputs = {name: values[:rows] for name, values in pairs}
            losses = {name: values[:rows] for name, values in program.losses.items()}
            for start in range(first, last, rows):
                part = batch.take(slice(start, start + rows))
                program.run(part.arrays, start)
                yield Slab(start, part, outputs, losses)
            self._idle.append(workspace)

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
        if 0 < batch.rows <= self._slab and not any(column.is_sparse for column in batch.columns):
            return dict(zip(graph.outputs, self.predict(*batch.arrays), strict=True))
        results = {
            name: np.empty((batch.rows, *graph.nodes[number].spec.shape), np.float32)
            for name, number in graph.outputs.items()
        }
        columns = tuple(column._replace(dtype=np.float32) for column in batch.columns)
        for slab in self.slabs(Batch(columns, batch.arrays)):
            for name, values in slab.outputs.items():
                results[name][slab.start : slab.start + len(values)] = values
        return results

    def warm(self) -> None:
        """Make a program of every size, and so compile every route that one of them takes."""
        sparse = tuple(
            column._replace(is_sparse=True, capacity=1) if self._may_be_sparse(column) else column
            for column in self._inputs
        )
        for rows in sorted({rounded_up(rows) for rows in range(1, self._slab + 1)}):
            for columns in {self._inputs, sparse}:
                self._new_program((rows, columns), MemoryBlock())
        build_team_kernels()

    def _may_be_sparse(self, column: Column) -> bool:
        spec = self.graph.nodes[self.graph.inputs[column.name]].spec
        return len(spec.shape) == 1 and not spec.ids
