"""The buffers and calls of a convolution along a sequence, and of a recurrent layer."""

from collections.abc import Iterable, Sequence

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.cuts import CACHED_FLOATS, PARTIAL_ROWS, Cuts
from jitnet.engine.routes import dense
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.fast import winograd1d as fast
from jitnet.kernels.fast.winograd_transforms import SIDE
from jitnet.kernels.sequence import conv, recurrent
from jitnet.kernels.sequence.cells import peepholes_backward
from jitnet.kernels.sequence.conv import WINDOWS, Filters
from jitnet.kernels.sequence.recurrent import Cell, Walk
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import NOTHING, Call, Chunks, Floats, Ints, ceil_div, cut
from jitnet.runtime.simd import LANES


def _own_cut(cuts: Cuts, most: float) -> Chunks:
    """A window reads other chunks' steps, so it may not share the cut of the passes around it."""
    return cuts.evenly(max(int(min(cuts.samples.last, most)), 1 if cuts.serial else 2))


def _suits_winograd(plan: NodePlan, slide: Slide, filters: Filters) -> bool:
    """Its transforms pay only with enough channels and enough steps."""
    fits = 3 <= slide.size <= 5 and slide.stride == slide.dilation == filters.groups == 1
    pays = min(filters.depth, filters.filters) >= 3 * LANES and plan.rows >= 2 * WINDOWS
    return plan.fast and not plan.session.room and fits and pays


def wire_conv1d(
    plan: NodePlan, x: Signal, z: Signal, w: Floats, b: Floats, slide: Slide, groups: int
) -> None:
    source, target = plan.timeline(x.spec), plan.timeline(z.spec)
    filters, inverse = Filters(x.size, z.size, groups), Filters(z.size, x.size, groups, True)
    history = plan.session.keep(max(slide.before, 0) * x.size)
    by_winograd = _suits_winograd(plan, slide, filters)

    def convolve(
        y: Floats, given: Floats, w: Floats, b: Floats, epilogue: Epilogue, how: Filters
    ) -> Call:
        read, written = (target, source) if how.is_inverse else (source, target)
        chunks = _own_cut(written.cuts, WINDOWS)
        rest = b, epilogue, read.starts, written.starts, slide, how, chunks
        if by_winograd:
            size = SIDE * how.depth * how.filters
            room = 2 * size + w.size if plan.gradients else size
            both = plan.prepare(fast.winograd1d_filters, room, w, slide.size, filters)
            u, w = (both[size : 2 * size], both[2 * size :]) if how.is_inverse else (both[:size], w)
            scratch = plan.per_chunk(fast.scratch_size(how), chunks)
            beside = x.w if how.is_inverse else NOTHING
            return fast.winograd1d_forward.bind(y, scratch, given, beside, u, w, *rest)
        windows = plan.per_chunk(WINDOWS * slide.size * how.depth, chunks)
        if how.is_inverse:
            w = plan.prepare(conv.flip_filters, w.size, w, slide.size, filters)
        return conv.conv1d_forward.bind(y, windows, given, history, w, *rest)

    plan.forward(convolve(z.w, x.w, w, b, z.epilogue, filters))
    if plan.session.room:
        plan.forward(conv.keep_history.bind(history, x.w, source.starts, x.size))
    if x.dw is not None:
        plan.backward(convolve(x.dw, z.gradient, w, NOTHING, NO_EPILOGUE, inverse))
    if plan.learning:
        chunks = _own_cut(target.cuts, target.cuts.rows / (4 * PARTIAL_ROWS))
        kernel, size = conv.conv1d_backward_weights, WINDOWS * slide.size * x.size
        if by_winograd:
            kernel = fast.winograd1d_backward_weights
            size = SIDE * x.size * z.size + fast.scratch_size(filters)
        outputs = plan.partials(plan.grads, chunks), plan.grads.size, plan.per_chunk(size, chunks)
        arguments = *outputs, z.gradient, x.w, source.starts, target.starts, slide, filters, chunks
        plan.weight_gradient(kernel.bind(*arguments))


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
        states = plan.per_chunk(recurrent.scratch_size(self.walk, chunks.size), chunks)
        return states, plan.per_chunk(chunks.size, chunks, np.int64)

    def wire(self, y: Signal, states: Sequence[Signal]) -> None:
        plan, x, walk, depth = self.plan, self.x, self.walk, self.walk.ways * self.walk.units
        z = plan.signal(x.spec.shaped(self.width), y.dw is not None and not plan.fast)
        before, kept = plan.per_row(depth), plan.per_row(self.cell.keeps * depth)
        packed_size = walk.ways * recurrent.way_size(walk)
        panels = plan.prepare(recurrent.pack_recurrent, packed_size, self.u, walk)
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
            reset_before = kept if self.cell is recurrent.EARLY_GRU else NOTHING
            arguments = *partials, dproduct if dproduct.size else z.gradient, before, reset_before
            plan.weight_gradient(
                recurrent.recurrent_backward_weights.bind(*arguments, walk, chunks)
            )
            if self.p.size:
                dp, sizes = plan.partials(self.p_grads, plan.samples), (walk.units, walk.ways)
                plan.backward(peepholes_backward.bind(dp, z.gradient, kept, *sizes, plan.samples))
        dfirst = _h_and_c(state.dw for state in states)
        gradients = z.gradient, dproduct, *dfirst, *self._scratch()
        kept_values = y.gradient, z.w, before, kept, self.u, self.p, panels, self.starts
        plan.backward(self.cell.backward.bind(*gradients, *kept_values, walk, self.chunks))
