"""The buffers and calls of a convolution along a sequence."""

from jitnet.engine import Plan, Signal
from jitnet.engine.cuts import PARTIAL_ROWS, Cuts
from jitnet.kernels.math import NO_FLOOR
from jitnet.kernels.sequence import conv as kernels
from jitnet.kernels.sequence.conv import WINDOWS, Filters
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import NOTHING, Chunks, Floats


def _own_cut(cuts: Cuts, most: float) -> Chunks:
    """A window reads other chunks' steps, so it may not share the cut of the passes around it."""
    return cuts.evenly(max(int(min(cuts.samples.last, most)), 1 if cuts.serial else 2))


def wire(plan: Plan, x: Signal, z: Signal, w: Floats, b: Floats, slide: Slide, groups: int) -> None:
    source, target = plan.timeline(x.spec), plan.timeline(z.spec)
    filters, chunks = Filters(x.size, z.size, groups), _own_cut(target.cuts, WINDOWS)
    geometry = source.starts, target.starts, slide, filters
    history = plan.remembered(max(slide.before, 0) * x.size)

    def windows(depth: int, chunks: Chunks) -> Floats:
        return plan.scratch(WINDOWS * slide.size * depth, chunks)

    inputs = x.w, history, w, b, z.floor
    plan.forward(
        kernels.conv1d_forward.bind(z.w, windows(x.size, chunks), *inputs, *geometry, chunks)
    )
    if plan.session_steps:
        plan.forward(kernels.keep_history.bind(history, x.w, source.starts, x.size))

    if x.dw is not None:
        flipped = plan.prepare(kernels.flip_filters, w.size, w, slide.size, filters)
        inverse = target.starts, source.starts, slide, Filters(z.size, x.size, groups, True)
        chunks, inputs = (
            _own_cut(source.cuts, WINDOWS),
            (z.gradient, NOTHING, flipped, NOTHING, NO_FLOOR),
        )
        plan.backward(
            kernels.conv1d_forward.bind(x.dw, windows(z.size, chunks), *inputs, *inverse, chunks)
        )
    if plan.learning:
        chunks = _own_cut(target.cuts, target.cuts.rows / PARTIAL_ROWS)
        outputs = plan.partials(plan.grads, chunks), plan.grads.size, windows(x.size, chunks)
        arguments = *outputs, z.gradient, x.w, *geometry, chunks
        plan.weight_gradient(kernels.conv1d_backward_weights.bind(*arguments))
