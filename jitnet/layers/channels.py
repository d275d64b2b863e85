"""Layers without parameters that make new channels of a pixel's own, or rearrange a sample."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.channels import Move, gather_backward, gather_forward, move_channels, runs_of
from jitnet.kernels.noise import sample_backward, sample_forward
from jitnet.kernels.normalize import normalize_backward, normalize_forward
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.runtime import Ints
from jitnet.support import Fixed, arguments, as_numeric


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


MOST_PRINTED = 8


def _checked_indices(given: ArrayLike) -> NDArray[np.int32]:
    array = as_numeric(given, "Gather: indices")
    if array.ndim not in (1, 3) or array.size == 0:
        raise ValueError(
            "Gather: indices must be shaped as its output, (k,) or (height, width, channels); "
            f"got {array.shape}."
        )
    if array.dtype.kind not in "iu":
        raise TypeError(f"Gather: indices must be whole numbers, got {array.dtype}.")
    for extreme in (array.min(), array.max()):
        arguments.whole(extreme, "Gather: each index", least=-1, most=arguments.LARGEST_SIZE - 1)
    indices = np.array(array, np.int32, order="C")
    indices.flags.writeable = False  # the kernels trust what was checked
    return indices


class Gather(Fixed, Layer):
    """Rearranges the values of each sample or step: y.flat[i] = x.flat[indices.flat[i]].

    `indices` has the output's shape, (k,) or (height, width, channels). They may repeat, and an
    index of -1 gives 0.

    >>> print(jn.Net(3, [jn.Gather([2, 0, 0, -1])]).predict([10, 20, 30]))
    [30. 10. 10.  0.]
    """

    _traits = Traits(backward_reads="")

    def __init__(self, indices: ArrayLike) -> None:
        self.indices = _checked_indices(indices)

    def __repr__(self) -> str:
        shape = self.indices.shape
        is_short = len(shape) == 1 and shape[0] <= MOST_PRINTED
        shown = self.indices.tolist() if is_short else f"<indices of shape {shape}>"
        return f"{type(self).__name__}({shown})"

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        return runs_of(self.indices.ravel())

    def _layout(self, x: Spec) -> Layout:
        if (largest := int(self.indices.max())) >= x.size:
            raise ValueError(
                f"it has the index {largest}, but its input, {x.shape}, has only {x.size} values."
            )
        return Layout(x.shaped(*self.indices.shape))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = *self._runs, x.size, y.size, plan.samples
        plan.forward(gather_forward.bind(y.w, x.w, *shared))
        if x.dw is not None:
            totals = plan.per_chunk(x.size, plan.samples, np.float64)
            plan.backward(gather_backward.bind(x.dw, totals, y.gradient, *shared))
