"""For layers whose one backward pass gives the gradients of both their input and parameters."""

import numpy as np

from jitnet.engine import NodePlan, Signal
from jitnet.runtime import Doubles, Floats


def gradient_buffers(plan: NodePlan, x: Signal) -> tuple[Floats, Floats, Doubles]:
    """Return dx, each chunk's copy of the parameters' gradient, and the same in float64.

    A gradient that nobody needs goes to scratch.
    """
    size, samples = plan.grads.size, plan.samples
    dx = plan.per_row(x.size) if x.dw is None else x.dw
    partials = (
        plan.partials(plan.grads, samples) if plan.learning else plan.per_chunk(size, samples)
    )
    return dx, partials, plan.per_chunk(size, samples, np.float64)
