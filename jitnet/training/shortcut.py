"""A short cut for `Trainer.step` in a loop, where checking a small batch rivals training on it."""

from typing import Any

import numpy as np

from jitnet.data import Batch, Column
from jitnet.graph import OUTPUT
from jitnet.net import Net
from jitnet.support.arrays import are_indices


class Shortcut:
    """Lets through arrays of the same types and sample shapes as some that passed every check.

    Only their values can then be wrong. Labels are checked here, and the kernels that gather a
    batch stop at anything that is not finite.
    """

    def __init__(self, net: Net) -> None:
        self._net, self._kind, self._depth = net, None, 0
        self.columns: tuple[Column, ...] = ()

    def remember(self, x: Any, y: Any, checked: Batch) -> None:
        kind, net = _kind_of(x, y), self._net
        if kind is None or net.classes is not None or not net._plain_shape:
            return
        if x.shape != checked.arrays[0].shape:
            return
        if checked.columns[1].role == "labels":
            is_quick_to_check = y.dtype.kind in "iu"
        else:
            is_quick_to_check = net.loss._target_range == (-np.inf, np.inf)
        if is_quick_to_check:
            self._kind, self.columns, self._depth = kind, checked.columns, net.output_shape[-1]

    def admits(self, x: Any, y: Any) -> bool:
        if not self.columns or _kind_of(x, y) != self._kind:
            return False
        if not 0 < len(x) == len(y) or self._net._signature.heads[OUTPUT].classes:
            return False
        return self.columns[1].role == "y" or are_indices(y, self._depth)


def _kind_of(x: Any, y: Any) -> Any:
    if type(x) is type(y) is np.ndarray and x.ndim and y.ndim and x.dtype != object != y.dtype:
        return x.shape[1:], x.dtype, y.shape[1:], y.dtype
    return None
