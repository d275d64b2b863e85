"""Slabs: as many rows as inference takes at once, and the program that predicts them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column, Head
from jitnet.data.batch import capacities_of
from jitnet.data.signature import label_of
from jitnet.engine import Cost, MemoryBlock, Mode, Plan, Prepared, Program, lower
from jitnet.engine.cuts import power_of_two
from jitnet.graph import Graph
from jitnet.net.feed import Feed
from jitnet.net.rewrites import scored_output, with_outputs_before_links, with_pools_fused
from jitnet.runtime import Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support import require_finite
from jitnet.support.ragged import rounded_up
from jitnet.weights import Store

SLAB_FLOATS = 8 << 20
MOST_ROWS = 2048
FEWEST_ROWS, FEWEST_STEPS = 4, 512  # with fewer, a large net would spend its time fetching weights


class SlabSize(NamedTuple):
    """The most rows that a slab has, and the most steps that its sequences have together."""

    rows: int
    steps: int

    @classmethod
    def of(cls, inputs: Sequence[Column], costs: Sequence[Cost]) -> "SlabSize":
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
        return cls(rows, max(_how_many_fit(by_step), FEWEST_STEPS))

    def spans(self, batch: Batch) -> Iterator[slice]:
        """Cut a batch into slabs. One long sequence stays whole."""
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
    return power_of_two(SLAB_FLOATS // max(sum(widths), 1))


class Slab(NamedTuple):
    """Some rows of a batch, and their results by head. These are good until the next slab."""

    batch: Batch
    outputs: dict[Hashable, Floats]
    losses: dict[str, Floats]


class Model(NamedTuple):
    """What programs for slabs of every size are made from."""

    graph: Graph
    store: Store
    heads: Mapping[str, Head]
    costs: Sequence[Cost]
    mode: Mode
    prepared: Prepared


class SlabProgram:
    """Predicts a fixed number of rows, and gives the loss of each head that has targets."""

    def __init__(
        self,
        model: Model,
        rows: int,
        columns: Sequence[Column],
        block: MemoryBlock,
        session_steps: int = 0,
    ) -> None:
        self._clock, self._columns = new_clock(), columns
        sizes = capacities_of(columns), session_steps
        plan = Plan(model.costs, rows, self._clock, model.mode, model.prepared, *sizes)
        self._feed = feed = Feed(plan, columns)
        scored = {c.name: model.heads[c.name] for c in columns if c.role in ("y", "labels")}
        graph = with_outputs_before_links(model.graph, scored)
        inputs = {name: feed.input(name, spec) for name, spec in graph.needed_inputs.items()}
        signals = lower(with_pools_fused(graph, gradients=False), model.store, plan, inputs)
        self.losses = {name: plan.allocate(rows) for name in scored}
        for name, head in scored.items():
            assert head.loss is not None
            z = signals[scored_output(signals, name)]
            plan.forward(*head.loss._actions(plan, self.losses[name], z, feed.truth(name, head)))
        self.outputs = []  # a sequence has a row for each step
        for output in map(signals.__getitem__, model.graph.outputs):
            plan.over(output.spec)
            self.outputs.append(plan.expose(output.w, output.shape))
        self._memories, self._fed = plan.memories, plan.fed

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

    def go_on_from(self, memories: list[Array], fed: int, count: int) -> None:
        """Have the next run add `count` steps to a session, whose `memories` grow here."""
        if not memories:
            memories += [np.zeros(0, dtype) for _, dtype in self._memories.values()]
        steps = rounded_up(fed + count)
        for number, (buffer, (size, dtype)) in enumerate(self._memories.items()):
            size *= steps if buffer.grows_by_step else 1
            if (old := memories[number]).size < size:
                memories[number] = np.concatenate([old, np.zeros(size - old.size, dtype)])
            self._program.connect(buffer, memories[number])
        self._fed[0] = fed
