"""Pairs of ops that run as one. Only `net.rewrites` makes these."""

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes import dense
from jitnet.engine.routes.fast_conv import backward_by_winners
from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.fast import binned
from jitnet.kernels.math import MOST_ADDITIONS
from jitnet.kernels.window import Window
from jitnet.layers.conv import Conv
from jitnet.layers.pool import max_pool
from jitnet.layers.resize import padded
from jitnet.layers.table import Bins
from jitnet.runtime import ceil_div


class ConvPool:
    """Outputs that the pool leaves out are not computed, and the winners' route can be taken."""

    _traits = Traits(backward_reads="x", takes_epilogue=True)

    def __init__(self, conv: Conv, pool: Window) -> None:
        height = (pool.out_height - 1) * pool.stride_y + pool.size_y - pool.pad_top
        width = (pool.out_width - 1) * pool.stride_x + pool.size_x - pool.pad_left
        self.pool = pool._replace(height=min(height, pool.height), width=min(width, pool.width))
        self.conv = conv

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        route, pool = self.conv._route(plan, x, self.pool), self.pool
        x = padded(plan, x, route.margins)
        has_gradient = y.dw is not None and not route.by_winners
        z = plan.signal(y.spec.shaped(pool.height, pool.width, y.depth), has_gradient)
        route.wire(x, z)
        winning_cells = max_pool(plan, y, z, pool)
        if route.by_winners:
            backward_by_winners(route.job, plan, x, y, winning_cells, pool)


FEWEST_BINS = 4  # for each number, on average. With fewer, the plain product is as quick.


class BinnedDense:
    """It reads all else that the dense layer did, and then the numbers that the bins were of."""

    _traits = Traits(backward_reads="x", takes_epilogue=True)

    def __init__(self, bins: Bins) -> None:
        self.bins = bins

    @staticmethod
    def suits(bins: Bins) -> bool:
        numbers = len(np.unique(bins.rows[:, 0]))
        return numbers <= min(len(bins.rows) / FEWEST_BINS, MOST_ADDITIONS)

    def _wire(self, plan: NodePlan, z: Signal, rest: Signal, x: Signal) -> None:
        (w, b), cut = plan.weights.flat("W", "b"), rest.size * z.size
        table, starts = self.bins.tables(x.size)
        inputs = np.flatnonzero(np.diff(starts)).astype(np.int64)
        places = plan.per_row(2 * inputs.size)
        sums = plan.prepare(binned.running_sums, w.size - cut, w[cut:], table, starts, z.size)
        dense.forward(plan, rest, z._replace(epilogue=NO_EPILOGUE), w[:cut], b)
        operands = x.w, w[cut:], sums, table, starts, inputs, z.epilogue
        plan.forward(binned.binned_forward.bind(z.w, places, *operands, plan.samples))
        dense.backward(plan, rest, z, w[:cut], plan.grads[:cut])
        if plan.learning:
            parts = 1 if plan.cuts.serial else plan.cuts.parts(inputs.size, 1)
            chunks = plan.cuts.evenly(ceil_div(plan.rows, MOST_ADDITIONS), parts)
            grads, most = plan.grads[cut:], int(np.diff(starts).max())
            partials, reached = plan.partials(grads, chunks), plan.per_chunk(most * z.size, chunks)
            reads = z.gradient, places, table, starts, inputs, most, z.size, chunks
            kernel = binned.binned_backward_weights
            plan.weight_gradient(kernel.bind(partials, grads.size, reached, *reads))
