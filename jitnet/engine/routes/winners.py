"""The winners-only route for the backward pass of a convolution and a max pool."""

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.routes.direct import Convolution
from jitnet.kernels.fast import winners as kernels
from jitnet.kernels.fast.winners import LARGEST_BAND, SHORT_STRIP
from jitnet.kernels.math import MOST_ADDITIONS
from jitnet.kernels.window import Window
from jitnet.runtime import NOTHING, Floats, Ints, ceil_div
from jitnet.runtime.simd import LANES

BAND_FLOATS = 3 * 1024
SMALLEST_BAND = 48


def fits(job: Convolution, plan: NodePlan, pool: Window) -> bool:
    window = job.window
    unpadded = (
        pool.pad_top == pool.pad_left == 0
        and (pool.out_height - 1) * pool.stride_y + pool.size_y <= pool.height
        and (pool.out_width - 1) * pool.stride_x + pool.size_x <= pool.width
    )
    # The pass adds to dw once for each band of a chunk's pooled pixels.
    bands = plan.samples.size * pool.out_height * pool.out_width / _band(window, pool)
    return unpadded and window.dilation_x == window.groups == 1 and bands <= MOST_ADDITIONS


def _band(window: Window, pool: Window) -> int:
    each = window.height * window.width * window.depth // (pool.out_height * pool.out_width)
    return min(max(BAND_FLOATS // max(each, 1), SMALLEST_BAND), LARGEST_BAND)


def spare_rows(window: Window) -> int:
    """Return the rows to add below the input, so that no vector runs into the next sample."""
    overruns = window.size_x * window.depth % LANES != 0
    return ceil_div(LANES, window.width * window.depth) if overruns else 0


def _vectors(window: Window) -> int:
    covering = window.size_y * ceil_div(window.size_x * window.depth, LANES)
    return ceil_div(covering, SHORT_STRIP) * SHORT_STRIP


def cycles(job: Convolution, plan: NodePlan, pool: Window, products: int) -> float:
    vectors, filters = _vectors(job.window), job.window.out_depth
    winners = plan.rows * pool.out_height * pool.out_width * filters
    each = 5 + vectors * (0.7 if products == 1 else 1.6)
    return winners * each + plan.samples.last * filters * vectors * 10 + 6 * job.cost.weights


def _tables(window: Window, pool: Window) -> tuple[Ints, Ints, Ints]:
    """Return the kernels' `offsets`, `taps` and `cells`."""
    line, run = window.width * window.depth, window.size_x * window.depth
    rows, along = np.arange(window.size_y)[:, np.newaxis], np.arange(0, run, LANES)
    # Spare vectors have weights of 0, so any place in the patch will do for them.
    offsets = np.resize(rows * window.dilation_y * line + along, _vectors(window))
    taps = rows * along.size * LANES + np.arange(run)
    down, across = np.ogrid[: pool.size_y, : pool.size_x]
    cells = down * window.stride_y * line + across * window.stride_x * window.depth
    return offsets.astype(np.int64), taps.astype(np.int64).ravel(), cells.astype(np.int64).ravel()


def backward(
    job: Convolution, plan: NodePlan, x: Signal, y: Signal, winners: Floats, pool: Window
) -> None:
    window, chunks = job.window, plan.samples
    offsets, taps, cells = _tables(window, pool)
    filters, width = window.out_depth, offsets.size * LANES
    by_filter = taps, filters, width, plan.cuts.items(filters, Cost(4 * taps.size))
    rows = NOTHING
    if x.dw is not None:
        rows = plan.prepare(kernels.weights_by_filter, filters * width, job.w, *by_filter)
    total = plan.lasting(filters * width + ceil_div(filters, 16) * 16)
    plan.convert_gradient(kernels.gradient_by_tap.bind(job.grads, total, *by_filter))

    fields = window._replace(
        out_height=pool.out_height,
        out_width=pool.out_width,
        stride_y=window.stride_y * pool.stride_y,
        stride_x=window.stride_x * pool.stride_x,
    )
    outputs = NOTHING if x.dw is None else x.dw, plan.partials(total, chunks), total.size
    inputs = y.gradient, winners, x.w, rows, offsets, cells
    arguments = *outputs, *inputs, fields, _band(window, pool), chunks
    plan.backward(kernels.winners_backward.bind(*arguments))
