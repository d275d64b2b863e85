"""For layers whose one backward pass gives the gradients of both their input and parameters."""

from jitnet.engine import Plan, Signal
from jitnet.runtime import Doubles, Floats


def gradient_buffers(plan: Plan, x: Signal) -> tuple[Floats, Floats, Doubles]:
    """Return dx, each chunk's copy of the parameters' gradient, and the same in float64.

    A gradient that nobody needs goes to scratch.
    """
    size, samples = plan.grads.size, plan.samples
    dx = plan.buffer(x.size) if x.dw is None else x.dw
    partials = plan.partials(plan.grads, samples) if plan.learning else plan.scratch(size, samples)
    return dx, partials, plan.totals(size, samples)
