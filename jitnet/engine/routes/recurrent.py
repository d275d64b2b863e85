"""The buffers and calls of a recurrent layer."""

from collections.abc import Iterable, Sequence

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.cuts import CACHED_FLOATS
from jitnet.engine.routes import dense
from jitnet.kernels.sequence import recurrent as kernels
from jitnet.kernels.sequence.cells import peepholes_backward
from jitnet.kernels.sequence.recurrent import Cell, Walk
from jitnet.runtime import NOTHING, Chunks, Floats, Ints, ceil_div, cut

FEWEST_ROWS, MOST_ROWS = 8, 32  # of a chunk, which share each reading of U


def _h_and_c(buffers: Iterable[Floats | None]) -> list[Floats]:
    """The kernels take two first states. One that is missing is empty."""
    given = [NOTHING if each is None else each for each in buffers]
    return given + [NOTHING] * (2 - len(given))


class Recurrence:
    def __init__(self, plan: NodePlan, cell: Cell, walk: Walk, x: Signal) -> None:
        plan = plan.along(x.spec)  # even if it gives only the last state
        self.plan, self.cell, self.walk, self.x = plan, cell, walk, x
        self.width = walk.ways * walk.gates * walk.units
        self.w, self.b, self.u, self.c, self.p = plan.weights.flat("W", "b", "U", "c", "P")
        parts = (x.size + 1) * self.width, plan.grads.size - self.p.size
        self.dense_grads, self.own_grads, self.p_grads = np.split(plan.grads, parts)
        self.starts, self.chunks = plan.timeline(x.spec).starts, self._cut()

    def _cut(self) -> Chunks:
        rows, ways = self.plan.batch.rows, self.walk.ways
        if self.plan.batch.serial:
            return cut(rows, min(rows, MOST_ROWS), ways)
        # The further from the core U lies, the more rows it takes to pay for fetching it.
        fewest = FEWEST_ROWS * ceil_div(self.u.size // ways, CACHED_FLOATS)
        most = min(max(fewest, rows // 8), MOST_ROWS)
        blocks = max(ceil_div(rows, most), 2 // ways)
        blocks += blocks * ways % 2
        return cut(rows, ceil_div(rows, blocks), ways)

    def _scratch(self) -> tuple[Floats, Ints]:
        plan, chunks = self.plan, self.chunks
        states = plan.per_chunk(kernels.scratch_size(self.walk, chunks.size), chunks)
        return states, plan.per_chunk(chunks.size, chunks, np.int64)

    def wire(self, y: Signal, states: Sequence[Signal]) -> None:
        plan, x, walk, depth = self.plan, self.x, self.walk, self.walk.ways * self.walk.units
        z = plan.signal(x.spec.shaped(self.width), y.dw is not None and not plan.fast)
        before, kept = plan.per_row(depth), plan.per_row(self.cell.keeps * depth)
        packed_size = walk.ways * kernels.way_size(walk)
        panels = plan.prepare(kernels.pack_recurrent, packed_size, self.u, walk)
        first_h, first_c = _h_and_c(state.w for state in states)
        dense.forward(plan, x, z, self.w, self.b)
        outputs = y.w, z.w, before, kept, *self._scratch(), plan.session.keep(2 * walk.units)
        inputs = first_h, first_c, self.u, self.p, panels, self.c, self.starts, plan.session.fed
        plan.forward(self.cell.forward.bind(*outputs, *inputs, walk, self.chunks))
        if y.dw is None:
            return

        z = z._replace(dw=z.w) if plan.fast else z  # a step's gates are read only once more
        dproduct = plan.per_row(self.width) if self.c.size and plan.learning else NOTHING
        dense.backward(plan, x, z, self.w, self.dense_grads)
        if plan.learning:
            chunks = plan.cuts.weight_gradient(Cost(self.width, 1, self.u.size))
            partials = plan.partials(self.own_grads, chunks), self.own_grads.size
            reset_before = kept if self.cell is kernels.EARLY_GRU else NOTHING
            arguments = *partials, dproduct if dproduct.size else z.gradient, before, reset_before
            plan.weight_gradient(kernels.recurrent_backward_weights.bind(*arguments, walk, chunks))
            if self.p.size:
                dp, sizes = plan.partials(self.p_grads, plan.samples), (walk.units, walk.ways)
                plan.backward(peepholes_backward.bind(dp, z.gradient, kept, *sizes, plan.samples))
        dfirst = _h_and_c(state.dw for state in states)
        gradients = z.gradient, dproduct, *dfirst, *self._scratch()
        kept_values = y.gradient, z.w, before, kept, self.u, self.p, panels, self.starts
        plan.backward(self.cell.backward.bind(*gradients, *kept_values, walk, self.chunks))
