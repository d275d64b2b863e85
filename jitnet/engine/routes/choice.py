"""Choosing the quickest route for a convolution, alone or together with the max pool after it."""

from jitnet.engine import NodePlan, Signal
from jitnet.engine.routes import direct, winners
from jitnet.engine.routes.direct import Convolution
from jitnet.engine.routes.winograd import Winograd
from jitnet.kernels.window import Window
from jitnet.runtime.simd import LANES
from jitnet.support import Margins


class Route:
    """Pad the input by `margins`, and then call `wire`. Under `by_winners`, z needs no gradient."""

    def __init__(
        self,
        job: Convolution,
        margins: Margins,
        plan: NodePlan,
        x: Signal,
        pool: Window | None = None,
    ) -> None:
        products = (x.dw is not None) + plan.learning  # of the backward pass
        if pool is not None:  # outputs that no window of the pool covers are not computed
            covered = job.window._replace(out_height=pool.height, out_width=pool.width)
            job = job._replace(window=covered)
        winograd = Winograd(job, plan) if plan.fast and Winograd.fits(job) else None
        if winograd and winograd.cycles(1, backward=False) > 0.9 * direct.cycles(job, plan, 1):
            winograd = None

        cycles = direct.cycles(job, plan, products)
        self._winograd_backward = False
        accurate = winograd and winograd.has_short_sums()
        if winograd and accurate and (quicker := winograd.cycles(products, backward=True)) < cycles:
            self._winograd_backward, cycles = True, quicker
        self.by_winners = False
        if pool is not None and plan.learning and winners.fits(job, plan, pool):
            through_pool = 4 * plan.rows * job.cost.outputs / LANES
            self.by_winners = winners.cycles(job, plan, pool, products) < cycles + through_pool

        rows, columns = winograd.spare_cells() if winograd else (0, 0)
        rows += winners.spare_rows(job.window) if self.by_winners else 0
        self.job, self.margins = job.padded_further(margins, rows, columns)
        self._plan, self._winograd = plan, winograd and Winograd(self.job, plan)

    def wire(self, x: Signal, z: Signal) -> None:
        if self._winograd:
            self._winograd.forward(x, z)
        else:
            direct.forward(self.job, self._plan, x, z)
        if z.dw is not None and self._winograd and self._winograd_backward:
            self._winograd.backward(x, z)
        elif z.dw is not None:
            direct.backward(self.job, self._plan, x, z)
