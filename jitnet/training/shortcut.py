"""A short cut for `Trainer.step` in a loop, where checking a small batch rivals training on it."""

from typing import Any

import numpy as np

from jitnet.data import Batch, Column
from jitnet.net import Net


class Shortcut:
    """Lets through arrays of the same types and sample shapes as some that passed every check.

    Only their values can then be wrong. Labels are checked here, and the kernels that gather a
    batch stop at anything that is not finite.
    """

    def __init__(self, net: Net) -> None:
        self._net, self._kind = net, None
        self.columns: tuple[Column, ...] = ()

    def remember(self, x: Any, y: Any, checked: Batch) -> None:
        kind, net = _kind_of(x, y), self._net
        if kind is None or net.classes is not None or x.shape != checked.arrays[0].shape:
            return
        unbounded = net._required_loss()._target_range == (-np.inf, np.inf)
        if y.dtype.kind in "iu" if checked.columns[1].role == "labels" else unbounded:
            self._kind, self.columns = kind, checked.columns

    def admits(self, x: Any, y: Any) -> bool:
        if not self.columns or _kind_of(x, y) != self._kind or self._net.classes is not None:
            return False
        if not 0 < len(x) == len(y):
            return False
        # A negative label turns into a huge one.
        return self.columns[1].role == "y" or y.astype(np.uint64).max() < self._net.output_shape[-1]


def _kind_of(x: Any, y: Any) -> Any:
    if type(x) is type(y) is np.ndarray and x.ndim and y.ndim and x.dtype != object != y.dtype:
        return x.shape[1:], x.dtype, y.shape[1:], y.dtype
    return None
