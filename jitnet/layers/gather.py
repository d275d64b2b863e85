"""Rearranging a sample's values in any way."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.channels import gather_backward, gather_forward, runs_of
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.runtime import Ints
from jitnet.support import Fixed, arguments, as_numeric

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
