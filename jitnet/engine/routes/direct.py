"""Convolution by the plain passes, which serve any shape."""

from typing import Any, NamedTuple

from jitnet.engine import Cost, Plan, Signal
from jitnet.engine.routes import packed
from jitnet.kernels import conv, depthwise
from jitnet.kernels.window import Window
from jitnet.runtime import Floats, Kernel, ceil_div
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


def cycles(job: Convolution, plan: Plan, products: int) -> float:
    window = job.window
    taps = job.cost.weights // window.out_depth
    return products * plan.rows * job.pixels * (taps + 8) * ceil_div(window.out_depth, LANES) / 2


def is_depthwise(window: Window) -> bool:
    return 1 < window.groups == window.depth == window.out_depth


def forward(job: Convolution, plan: Plan, x: Signal, z: Signal) -> None:
    kernel, chunks = conv.conv_forward, plan.cuts.product(job.cost)
    if is_depthwise(job.window):
        kernel, chunks = depthwise.depthwise_forward, plan.cuts.image_rows(4 * z.size)
    w, filters = job.w, job.window.out_depth
    may_pack = plan.prepared.fixed and job.window.groups == 1 and not isinstance(w, Packed)
    if may_pack and packed.suits(w.size // filters, filters):
        w = packed.copy_of(plan, w, filters)
    if isinstance(w, Packed):
        packed.convolution(plan, x, z, w, job.b, job.window, chunks)
    else:
        plan.forward(kernel.bind(z.w, x.w, job.w, job.b, z.epilogue, job.window, chunks))


def backward(job: Convolution, plan: Plan, x: Signal, z: Signal) -> None:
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
            outputs.append(plan.totals(job.grads.size, chunks))
        plan.weight_gradient(for_weights.bind(*outputs, z.gradient, x.w, job.window, chunks))
