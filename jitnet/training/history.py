"""What one call of `fit` recorded."""

from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

from jitnet.runtime import Doubles
from jitnet.support.extras import require


class History(dict[str, list[float]]):
    """What `fit` returns: a dict of lists, with one value for each epoch.

    It has "loss" and "lr", and with validation data "val_loss" and metrics such as "val_accuracy".
    "loss" is the mean over the epoch's rows, or its pixels or steps, each as training met it,
    without the penalty. With several outputs it is their weighted sum, and each has its own, such
    as "digit_loss".

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam(), batch_size=2)
    >>> history = trainer.fit(np.eye(4), np.ones(4), epochs=3)
    >>> len(history["loss"]), history.scores.shape
    (3, (6,))
    """

    def __init__(self) -> None:
        super().__init__()
        self._scores = array("d")

    @property
    def scores(self) -> Doubles:
        """Each step's mean loss plus penalty, before its update."""
        return np.array(self._scores, np.float64)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each epoch, counted from 1."""
        pandas = require("pandas", "pandas")
        epochs = pandas.RangeIndex(1, len(self.get("loss", ())) + 1, name="epoch")
        return pandas.DataFrame(dict(self), index=epochs)

    def _add_scores(self, scores: Doubles) -> None:
        self._scores.frombytes(scores.tobytes())

    def _add_epoch(self, logs: Mapping[str, float]) -> None:
        for name in {**self, **logs}:
            self.setdefault(name, []).append(logs.get(name, np.nan))

    def _amend_epoch(self, logs: Mapping[str, float]) -> None:
        """Take in what callbacks logged. A value is NaN in the epochs that lack it."""
        for name, value in logs.items():
            self.setdefault(name, [np.nan] * len(self["loss"]))[-1] = value
