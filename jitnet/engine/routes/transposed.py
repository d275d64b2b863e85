"""Transposed convolution, as the passes of the convolution that leads back from its canvas."""

import numpy as np

from jitnet.engine import NodePlan, Signal
from jitnet.engine.routes.direct import Convolution
from jitnet.kernels import conv, conv_transpose
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.math import MOST_ADDITIONS
from jitnet.kernels.window import Window
from jitnet.runtime import NOTHING, ceil_div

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


def forward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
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


def backward(job: Convolution, plan: NodePlan, x: Signal, z: Signal) -> None:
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
