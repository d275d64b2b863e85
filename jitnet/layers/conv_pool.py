"""A convolution and a max pool as one op. Only `net.rewrites` makes these."""

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes.fast_conv import backward_by_winners
from jitnet.kernels.window import Window
from jitnet.layers.conv import Conv
from jitnet.layers.pool import max_pool
from jitnet.layers.resize import padded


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
