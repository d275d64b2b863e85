"""Layers that join several values."""

from jitnet.engine import Plan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.add import add_backward, add_forward
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.support import Fixed


class Add(Fixed, Layer):
    """The sum of two values."""

    _traits = Traits(backward_reads="", elementwise=True, takes_floor=True)

    def _layout(self, a: Spec, b: Spec) -> Layout:
        return Layout(a)

    def _wire(self, plan: Plan, y: Signal, a: Signal, b: Signal) -> None:
        plan.forward(add_forward.bind(y.w, a.w, b.w, y.floor, y.size, plan.samples))
        for x in (a, b):
            if x.dw is not None and x.dw is not y.dw:
                plan.backward(add_backward.bind(x.dw, y.gradient, y.size, plan.samples))
