"""What callbacks are told after an epoch.

The logged "loss" is a mean over weights that were changing, and those at the epoch's end may be
much worse. So a callback that keeps the best weights has their own loss measured.
"""

import functools
from collections.abc import Callable
from typing import Any

from jitnet.data import Batch

KEPT_FLOATS = 8 << 20


class EpochLogs(dict[str, float]):
    def __init__(self, logs: dict[str, float], measure_loss: Callable[[], float]) -> None:
        super().__init__(logs)
        self._own_loss, self._measure_loss = logs["loss"], functools.cache(measure_loss)

    def of_weights(self, name: str) -> float:
        """Return a logged value, or for the loss, unless a callback set it, the net's own now."""
        is_own_loss = name == "loss" and self[name] is self._own_loss
        return self._measure_loss() if is_own_loss else self[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class KeptBatches:
    """An epoch's batches, or every so many of them if they are large.

    An iterable is not read again, since that could use up data that was meant for training.
    """

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self._offered, self._every, self._floats = 0, 1, 0

    def add(self, batch: Batch) -> None:
        if batch.rows and self._offered % self._every == 0:
            self.batches.append(batch)
            self._floats += _floats_in(batch)
        self._offered += 1
        if self._floats > KEPT_FLOATS and len(self.batches) > 1:
            self.batches, self._every = self.batches[::2], 2 * self._every
            self._floats = sum(map(_floats_in, self.batches))


def _floats_in(batch: Batch) -> int:
    return sum(array.size for array in batch.arrays)
