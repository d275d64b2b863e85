"""Convolution and its transpose by the plain passes, which serve any shape."""

from typing import Any, NamedTuple

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.routes import packed
from jitnet.kernels import conv, conv_transpose, depthwise
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.math import MOST_ADDITIONS
from jitnet.kernels.window import Window
from jitnet.runtime import NOTHING, Floats, Kernel, ceil_div
from jitnet.runtime.simd import LANES
from jitnet.support import Margins
from jitnet.weights.formats import Packed


class Convolution(NamedTuple):
    """What a route is given. The window is over the padded input, unless it is depthwise."""

    window: Window
    w: Any  # flat or, for a Predictor's direct route, Packed
    b: Floats
    grads: Floats

    @property
    def pixels(self) -> int:
        return self.window.out_height * self.window.out_width

    @property
    def cost(self) -> Cost:
        return Cost(self.pixels * self.window.out_depth, self.pixels, self.w.size)

    def padded_further(
        self, margins: Margins, rows: int, columns: int
    ) -> tuple["Convolution", Margins]:
        """Add rows of zeros below the input, and columns on its right."""
        (top, bottom), (left, right), window = *margins, self.window
        grown = window._replace(height=window.height + rows, width=window.width + columns)
        return self._replace(window=grown), ((top, bottom + rows), (left, right + columns))


def direct_cycles(job: Convolution, plan: NodePlan, products: int) -> float:
    window = job.window
    taps = job.cost.weights // window.out_depth
    return products * plan.rows * job.pixels * (taps + 8) * ceil_div(window.out_depth, LANES) / 2


def is_depthwise(window: Window) -> bool:
    return 1 < window.groups == window.depth == window.out_depth


def direct_forward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
    kernel, chunks = conv.conv_forward, plan.cuts.product(job.cost)
    if is_depthwise(job.window):
        kernel, chunks = depthwise.depthwise_forward, plan.cuts.image_rows(z.shape, 4 * z.size)
    w, filters = job.w, job.window.out_depth
    may_pack = plan.prepared.fixed and job.window.groups == 1 and not isinstance(w, Packed)
    if may_pack and packed.suits(w.size // filters, filters):
        w = packed.copy_of(plan, w, filters)
    if isinstance(w, Packed):
        packed.convolution(plan, x, z, w, job.b, job.window, chunks)
    else:
        plan.forward(kernel.bind(z.w, x.w, job.w, job.b, z.epilogue, job.window, chunks))


def direct_backward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
    for_input, input_chunks = conv.conv_backward_input, plan.cuts.whole_samples(job.cost)
    chunks = plan.cuts.weight_gradient(job.cost)
    if is_depthwise(job.window):
        for_input, input_chunks = depthwise.depthwise_backward_input, plan.samples
        chunks = plan.samples
    if x.dw is not None:
        plan.backward(for_input.bind(x.dw, z.gradient, job.w, job.window, input_chunks))
    if plan.learning:
        outputs: list[Any] = [plan.partials(job.grads, chunks), job.grads.size]
        for_weights: Kernel[...] = conv.conv_backward_weights
        if is_depthwise(job.window):
            for_weights = depthwise.depthwise_backward_weights
            outputs.append(plan.per_chunk(job.grads.size, chunks, np.float64))
        plan.weight_gradient(for_weights.bind(*outputs, z.gradient, x.w, job.window, chunks))


# Transposed convolution, as the passes of the convolution that leads back from its canvas.

LEAST_BLOCK_TERMS = 128  # on any CPU, `multiply` adds to C once for at least this many terms


def _is_tiled(window: Window) -> bool:
    size = window.size_y, window.size_x
    side_by_side = window.out_height * window.size_y, window.out_width * window.size_x
    has_no_gaps = size == (window.stride_y, window.stride_x)
    return has_no_gaps and side_by_side == (window.height, window.width)


def needs_totals(window: Window) -> bool:
    """Tell whether so many additions meet in a cell that the canvas needs a copy in float64."""
    down = min(ceil_div(window.size_y, window.stride_y), window.out_height)
    across = min(ceil_div(window.size_x, window.stride_x), window.out_width)
    additions = down * across * ceil_div(window.out_depth, LEAST_BLOCK_TERMS)
    return additions > MOST_ADDITIONS and not _is_tiled(window)


def transposed_forward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
    window, chunks = job.window, plan.cuts.whole_samples(job.cost)
    shared = x.w, job.w, job.b, z.epilogue, window
    if _is_tiled(window):
        chunks = plan.cuts.product(job.cost)
        biases = plan.per_chunk(window.size_x * window.depth, chunks)
        plan.forward(conv_transpose.conv_transpose_tiled.bind(z.w, biases, *shared, chunks))
    elif needs_totals(window):
        totals = plan.per_chunk(z.size * chunks.size, chunks, np.float64)
        plan.forward(conv_transpose.conv_transpose_long.bind(z.w, totals, *shared, chunks))
    else:
        plan.forward(conv_transpose.conv_transpose_forward.bind(z.w, *shared, chunks))


def transposed_backward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
    window, dz = job.window, z.gradient
    if x.dw is not None:
        chunks = plan.cuts.product(job.cost)
        plan.backward(conv.conv_forward.bind(x.dw, dz, job.w, NOTHING, NO_EPILOGUE, window, chunks))
    if not plan.learning:
        return
    dw, db = job.grads[: job.w.size], job.grads[job.w.size :]
    chunks = plan.cuts.weight_gradient(job.cost)
    outputs = plan.partials(dw, chunks), dw.size
    plan.weight_gradient(conv.conv_backward_weights.bind(*outputs, x.w, dz, window, chunks))
    if db.size:
        partials, sizes = plan.partials(db, plan.samples), (z.pixels, z.depth, plan.samples)
        plan.backward(conv_transpose.conv_transpose_backward_bias.bind(partials, dz, *sizes))
