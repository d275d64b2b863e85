"""The buffers and calls of a convolution along a sequence."""

from jitnet.engine import NodePlan, Signal
from jitnet.engine.cuts import PARTIAL_ROWS, Cuts
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.fast import winograd1d as fast
from jitnet.kernels.fast.winograd_transforms import SIDE
from jitnet.kernels.sequence import conv as kernels
from jitnet.kernels.sequence.conv import WINDOWS, Filters
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import NOTHING, Call, Chunks, Floats
from jitnet.runtime.simd import LANES


def _own_cut(cuts: Cuts, most: float) -> Chunks:
    """A window reads other chunks' steps, so it may not share the cut of the passes around it."""
    return cuts.evenly(max(int(min(cuts.samples.last, most)), 1 if cuts.serial else 2))


def _suits_winograd(plan: NodePlan, slide: Slide, filters: Filters) -> bool:
    """Its transforms pay only with enough channels and enough steps."""
    fits = 3 <= slide.size <= 5 and slide.stride == slide.dilation == filters.groups == 1
    pays = min(filters.depth, filters.filters) >= 3 * LANES and plan.rows >= 2 * WINDOWS
    return plan.fast and not plan.session.room and fits and pays


def wire(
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
            w = plan.prepare(kernels.flip_filters, w.size, w, slide.size, filters)
        return kernels.conv1d_forward.bind(y, windows, given, history, w, *rest)

    plan.forward(convolve(z.w, x.w, w, b, z.epilogue, filters))
    if plan.session.room:
        plan.forward(kernels.keep_history.bind(history, x.w, source.starts, x.size))
    if x.dw is not None:
        plan.backward(convolve(x.dw, z.gradient, w, NOTHING, NO_EPILOGUE, inverse))
    if plan.learning:
        chunks = _own_cut(target.cuts, target.cuts.rows / (4 * PARTIAL_ROWS))
        kernel, size = kernels.conv1d_backward_weights, WINDOWS * slide.size * x.size
        if by_winograd:
            kernel = fast.winograd1d_backward_weights
            size = SIDE * x.size * z.size + fast.scratch_size(filters)
        outputs = plan.partials(plan.grads, chunks), plan.grads.size, plan.per_chunk(size, chunks)
        arguments = *outputs, z.gradient, x.w, source.starts, target.starts, slide, filters, chunks
        plan.weight_gradient(kernel.bind(*arguments))
