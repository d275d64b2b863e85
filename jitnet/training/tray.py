"""A short cut for `Trainer.step` in a loop, where checking a small batch rivals training on it."""

from typing import Any

import numpy as np

from jitnet.net import Net
from jitnet.training.data import Data

MOST_FLOATS = 1 << 17


class Tray:
    """Buffers for batches like one that has passed every check, with no more rows than it.

    Only their values can then be wrong. Labels are checked here, and the kernels that gather a
    batch stop at anything that is not finite.
    """

    def __init__(self, net: Net, x: Any, y: Any, checked: Data) -> None:
        self.net, self.kind = net, kind_of(x, y)
        flat = checked.converted()
        self.data = flat._replace(x=flat.x.copy(), y=flat.y.copy(), lasting=True)
        self._x, self._y = self.data.x.reshape(x.shape), self.data.y.reshape(y.shape)
        self._may_overflow = any(array.dtype.kind == "f" and array.itemsize > 4 for array in (x, y))

    @classmethod
    def after(cls, net: Net, x: Any, y: Any, checked: Data) -> "Tray | None":
        """Return a tray for more batches like this, unless they are large or need other checks."""
        if kind_of(x, y) is None or x.size > MOST_FLOATS or x.shape != checked.x.shape:
            return None
        unbounded = net._required_loss()._target_range == (-np.inf, np.inf)
        simple = y.dtype.kind in "iu" if checked.format.indices else unbounded
        return cls(net, x, y, checked) if simple and net.classes is None else None

    def take(self, x: Any, y: Any) -> bool:
        """Copy a batch in, or return False if it needs the full checks."""
        if kind_of(x, y) != self.kind or self.net.classes is not None:
            return False
        if not 0 < (rows := len(x)) == len(y) <= len(self._x):
            return False
        # A negative label turns into a huge one.
        if self.data.format.indices and y.astype(np.uint64).max() >= self.net.output_shape[-1]:
            return False
        if self._may_overflow:
            with np.errstate(over="ignore"):  # to an infinity
                self._x[:rows], self._y[:rows] = x, y
        else:
            self._x[:rows], self._y[:rows] = x, y
        return True


def kind_of(x: Any, y: Any) -> object:
    if (
        type(x) is type(y) is np.ndarray
        and x.ndim
        and y.ndim
        and "O" not in (x.dtype.kind, y.dtype.kind)
    ):
        return x.shape[1:], x.dtype, y.shape[1:], y.dtype
    return None
