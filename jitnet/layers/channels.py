"""Layers without parameters that make new channels of each pixel's own."""

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.channels import Move, move_channels
from jitnet.kernels.noise import sample_backward, sample_forward
from jitnet.kernels.normalize import normalize_backward, normalize_forward
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.support import Fixed, arguments


def sliced(plan: NodePlan, y: Signal, x: Signal, first: int) -> None:
    """Add the calls that give y some of the channels of x, from `first` on."""
    move = Move(x.pixels, y.depth, x.depth, first, y.depth, 0)
    plan.forward(move_channels.bind(y.w, x.w, move, False, plan.samples))
    if x.dw is not None:
        plan.backward(move_channels.bind(x.dw, y.gradient, move.inverse(), True, plan.samples))


class Slice(Fixed, Layer):
    """Some of the channels, as in `x[..., start:stop]`. The other axes are kept.

    `start` is the first channel and `stop` is one past the last. Either may be negative or None.

    >>> jn.Slice(1, None).build((8, 8, 4)).output_shape
    (8, 8, 3)
    """

    _traits = Traits(backward_reads="")

    def __init__(self, start: int | None, stop: int | None) -> None:
        least = -arguments.LARGEST_SIZE
        self.start = None if start is None else arguments.whole(start, "Slice: start", least=least)
        self.stop = None if stop is None else arguments.whole(stop, "Slice: stop", least=least)

    def _channels(self, depth: int) -> range:
        return range(depth)[self.start : self.stop]

    def _layout(self, x: Spec) -> Layout:
        channels = self._channels(x.depth)
        if not channels or max(abs(self.start or 0), abs(self.stop or 0)) > x.depth:
            raise ValueError(f"{self.start}:{self.stop} is no part of its {x.depth} channels.")
        return Layout(x.shaped(*x.shape[:-1], len(channels)))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        sliced(plan, y, x, self._channels(x.depth).start)


class Normalize(Fixed, Layer):
    """Scales the channels of each pixel, step or flat sample to a length of 1. The shape is kept.

    >>> print(jn.Net(2, [jn.Normalize()]).predict([3, 4]).round(3))
    [0.6 0.8]
    """

    _traits = Traits(backward_reads="y", elementwise=True)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        lengths = plan.per_row(x.pixels, np.float64)
        sizes = x.pixels, x.depth, plan.samples
        plan.forward(normalize_forward.bind(y.w, lengths, x.w, *sizes))
        if x.dw is not None:
            plan.backward(normalize_backward.bind(x.dw, y.gradient, y.w, lengths, *sizes))


def gaussian_depth(depth: int) -> int:
    if depth % 2:
        raise ValueError(
            f"it needs means and then as many log variances, but {depth} channels is an odd number."
        )
    return depth // 2


class GaussianSample(Fixed, Layer):
    """In training, a draw from a Gaussian; otherwise its mean. It is the middle of a VAE.

    Of 2k channels, the first k are the means and the rest the logarithms of the variances, and the
    output has k. The loss "gaussian_kl" on that same input keeps the Gaussian near the standard
    one.

    >>> gaussian = jn.Dense(2 * 3)(jn.Input(64))
    >>> jn.GaussianSample()(gaussian).shape
    (3,)
    """

    _traits = Traits(backward_reads="x")

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(*x.shape[:-1], gaussian_depth(x.depth)))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if not plan.train:
            sliced(plan, y, x, 0)
            return
        noise = plan.clock, plan.new_stream(), y.pixels, y.depth, plan.samples
        plan.forward(sample_forward.bind(y.w, x.w, *noise))
        if x.dw is not None:
            plan.backward(sample_backward.bind(x.dw, y.gradient, x.w, *noise))
