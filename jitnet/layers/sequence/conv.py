"""Convolution along a sequence."""

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes.sequence import wire_conv1d
from jitnet.graph import Spec
from jitnet.kernels.sequence.steps import Slide
from jitnet.layers.arrays import Layout
from jitnet.layers.initializers import Init
from jitnet.layers.sequence.specs import checked_pad, slid, slide_of
from jitnet.layers.weighted import Weighted
from jitnet.support import Pair, arguments


class Conv1D(Weighted):
    """Convolution along a sequence, from (steps, features) to (new steps, `filters`).

    `pad` is the steps of zeros at each end, (before, after), "valid" or "same". With "causal" they
    all come before, so that no output depends on a later step. `size`, `stride`, `dilation` and
    `groups` mean what they do in `Conv`, on one axis. `activation`, `init` and `bias` are as in
    `Dense`.

    `params["W"]` is (size, features / groups, filters).

    >>> jn.Conv1D(16, 3, dilation=2, pad="causal").build(jn.Input(3, steps=96)).output_shape
    (96, 16)
    """

    def __init__(
        self,
        filters: int,
        size: int,
        *,
        stride: int = 1,
        pad: Pair | str = 0,
        dilation: int = 1,
        groups: int = 1,
        activation: str | None = None,
        init: Init = None,
        bias: bool = True,
    ) -> None:
        self.filters = arguments.whole(filters, "Conv1D: filters")
        self.size = arguments.whole(size, "Conv1D: size")
        self.stride = arguments.whole(stride, "Conv1D: stride")
        self.pad = checked_pad(pad, "Conv1D: pad", "same", "causal", "valid")
        self.dilation = arguments.whole(dilation, "Conv1D: dilation")
        self.groups = arguments.whole(groups, "Conv1D: groups")
        super().__init__(activation, init, bias)

    @property
    def _slide(self) -> Slide:
        return slide_of(self.size, self.stride, self.dilation, self.pad)

    @property
    def _traits(self) -> Traits:  # type: ignore[override]
        return Traits(backward_reads="x", takes_epilogue=True, looks_ahead=self._slide.after != 0)

    def _layout(self, x: Spec) -> Layout:
        output = slid(x, self._slide, self.filters)
        shape = self._grouped(x, (self.size,), self.filters, self.groups)
        return self._weighted_layout(output, shape, self.groups)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        w, b = plan.weights.flat("W", "b")
        wire_conv1d(plan, x, y, w, b, self._slide, self.groups)
