"""The routes of a dense layer: plain, or for a few rows or units."""

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.routes import packed
from jitnet.kernels import dense
from jitnet.kernels.epilogue import NO_EPILOGUE, clip_forward
from jitnet.kernels.fast import few_rows
from jitnet.kernels.math import MOST_ADDITIONS, sum_partials
from jitnet.runtime import NOTHING, Chunks, Floats, ceil_div, cut
from jitnet.runtime.simd import LANES
from jitnet.weights.formats import Packed

MOST_WAITING = 1 << 18  # a larger dZ is used at once, so that its memory is free for the next


def _has_few_rows(plan: NodePlan, additions: float) -> bool:
    """`additions` is the length of the longest sum that the route would take in float32."""
    return plan.fast and plan.rows <= few_rows.MOST_ROWS and additions <= MOST_ADDITIONS


def _has_few_units(plan: NodePlan, x: Signal, z: Signal, *cuts: Chunks) -> bool:
    whole = all(chunks.parts == 1 for chunks in cuts)
    return _has_few_rows(plan, x.size / LANES) and z.size <= few_rows.MOST_UNITS and whole


def _few_rows_forward(
    plan: NodePlan, x: Signal, z: Signal, w: Floats, b: Floats, chunks: Chunks
) -> None:
    inputs, sizes = (x.w, w, b), (x.size, z.size, chunks)
    if chunks.parts == 1:
        plan.forward(few_rows.few_rows_forward.bind(z.w, *inputs, z.epilogue, *sizes))
        return
    parts = plan.lasting(chunks.parts * z.w.size)
    plan.forward(few_rows.few_rows_forward.bind(parts, *inputs, NO_EPILOGUE, *sizes))
    plan.forward(sum_partials.bind(z.w, parts, cut(z.w.size, z.w.size)))
    if z.epilogue != NO_EPILOGUE:
        plan.forward(clip_forward.bind(z.w, z.w, z.epilogue, z.size, plan.samples))


def forward(plan: NodePlan, x: Signal, z: Signal, w: Floats | Packed, b: Floats) -> None:
    if isinstance(w, Packed):
        packed.dense(plan, x, z, w, b)
        return
    cost, sizes = Cost(z.size, 1, w.size), (x.size, z.size)
    chunks = plan.cuts.product(cost)
    if _has_few_units(plan, x, z, chunks):
        plan.forward(few_rows.few_units_forward.bind(z.w, x.w, w, b, z.epilogue, *sizes, chunks))
    elif _has_few_rows(plan, short_parts := ceil_div(x.size, few_rows.GROUP * MOST_ADDITIONS)):
        chunks = chunks if short_parts <= chunks.parts else plan.cuts.evenly(1, short_parts)
        _few_rows_forward(plan, x, z, w, b, chunks)
    else:
        plan.forward(dense.dense_forward.bind(z.w, x.w, w, b, z.epilogue, *sizes, chunks))


def backward(plan: NodePlan, x: Signal, z: Signal, w: Floats, grads: Floats) -> None:
    cost, sizes = Cost(z.size, 1, w.size), (x.size, z.size)
    input_chunks, chunks = plan.cuts.product(cost), plan.cuts.weight_gradient(cost)
    for_input, for_weights = dense.dense_backward_input, dense.dense_backward_weights
    has_rows = plan.cuts.count is None or chunks.last == chunks.parts  # in every chunk
    if has_rows and _has_few_units(plan, x, z, input_chunks, chunks):
        for_input = few_rows.few_units_backward_input
        for_weights = few_rows.few_units_backward_weights
    elif has_rows and _has_few_rows(plan, z.size / LANES):
        for_input = few_rows.few_rows_backward_input
        for_weights = few_rows.few_rows_backward_weights
    if x.dw is not None:
        plan.backward(for_input.bind(x.dw, z.gradient, w, *sizes, input_chunks))
    if plan.learning:
        partials = plan.partials(grads, chunks), grads.size
        add = plan.backward if z.w.size > MOST_WAITING else plan.weight_gradient
        add(for_weights.bind(*partials, z.gradient, x.w, *sizes, chunks))


def transposed_product(plan: NodePlan, x: Signal, z: Signal, w: Floats | Packed) -> None:
    """Z = X Wᵀ: a dense layer run backwards, so its passes serve with their roles exchanged."""
    if isinstance(w, Packed):  # as its transpose
        packed.dense(plan, x, z, w, NOTHING)
        return
    cost, sizes = Cost(z.size, 1, w.size), (z.size, x.size)
    chunks, weight_chunks = plan.cuts.product(cost), plan.cuts.weight_gradient(cost)
    is_few = _has_few_rows(plan, x.size / LANES)
    product = few_rows.few_rows_backward_input if is_few else dense.dense_backward_input
    plan.forward(product.bind(z.w, x.w, w, *sizes, chunks))
    if x.dw is not None:
        plan.backward(
            dense.dense_forward.bind(x.dw, z.gradient, w, NOTHING, NO_EPILOGUE, *sizes, chunks)
        )
    if plan.learning:
        partials = plan.partials(plan.grads, weight_chunks), w.size
        arguments = *partials, x.w, z.gradient, *sizes, weight_chunks
        plan.weight_gradient(dense.dense_backward_weights.bind(*arguments))
