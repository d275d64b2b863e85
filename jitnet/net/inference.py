"""Running a graph over any number of samples, a slab at a time, from any number of threads."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column, Head
from jitnet.engine import Block, Mode, Plan, Prepared, Program, Workspace, costs_of, lower
from jitnet.graph import Graph
from jitnet.net.feed import Feed
from jitnet.net.rewrites import BeforeLink, with_link, with_outputs_before_links, with_pools_fused
from jitnet.runtime import Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support import require_finite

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
        self, owner: "Inference", rows: int, columns: Sequence[Column], block: Block
    ) -> None:
        self._clock, self._columns = new_clock(), columns
        plan = Plan(owner.costs, rows, self._clock, owner.mode, owner.prepared)
        self._feed = feed = Feed(plan, columns)
        scored = {c.name: owner.heads[c.name] for c in columns if c.role in ("y", "labels")}
        graph = with_outputs_before_links(owner.graph, scored)
        inputs = {c.name: feed.input(c.name) for c in columns if c.role == "x"}
        signals = lower(with_pools_fused(graph), plan, inputs)
        self.losses = {name: plan.allocate(rows) for name in scored}
        for name, head in scored.items():
            assert head.loss is not None
            z = signals.get(BeforeLink(name), signals[name])
            plan.forward(head.loss._action(plan, self.losses[name], z, feed.truth(name)))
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
                require_finite(array, column.role, first_row=first_row)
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

    def _new_program(self, key: tuple[int, tuple[Column, ...]], block: Block) -> SlabProgram:
        return SlabProgram(self, max(key[0], self._fewest_rows), key[1] or self._inputs, block)

    def _take(
        self, rows: int, columns: tuple[Column, ...] = ()
    ) -> tuple[Workspace[SlabProgram], SlabProgram]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        # Only three leading bits of the size count, so that few programs serve all sizes.
        if rows > 8:
            grain = 1 << (rows.bit_length() - 3)
            rows = -(-rows // grain) * grain
        program = workspace.get((rows, columns), self._new_program)
        if program.preparation:
            program.preparation.run()
        return workspace, program

    def slabs(self, batch: Batch) -> Iterator[Slab]:
        whole = batch.rows // self._slab * self._slab
        for first, last in ((0, whole), (whole, batch.rows)):
            if first == last:
                continue
            rows = min(self._slab, last - first)
            workspace, program = self._take(rows, batch.columns)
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
        specs = (self.graph.nodes[number].spec for number in self.graph.outputs.values())
        results = [np.empty((rows, *spec.shape), np.float32) for spec in specs]
        for slab in self.slabs(Batch(self._inputs, xs)):
            for result, values in zip(results, slab.outputs.values(), strict=True):
                result[slab.start : slab.start + len(values)] = values
        return results
