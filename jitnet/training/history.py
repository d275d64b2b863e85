"""What a `fit` reports: its history, each epoch's logs, and its progress bar."""

from array import array
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

from jitnet.runtime import Doubles
from jitnet.support import terminal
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

    def __getstate__(self) -> dict[str, Any]:
        return {"scores": self.scores}

    def __setstate__(self, state: dict[str, Any]) -> None:
        (scores,) = state.values()  # whatever a release has called them
        self._scores = array("d", np.asarray(scores, np.float64).tobytes())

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


class EpochLogs(dict[str, float]):
    """What callbacks are told after an epoch.

    The logged "loss" is a mean over weights that were changing, and those at the epoch's end may be
    much worse. So a callback that keeps the best weights has their own loss measured.
    """

    def __init__(self, logs: dict[str, float], measure_loss: Callable[[], float]) -> None:
        super().__init__(logs)
        self._own_loss, self._measure_loss = logs["loss"], measure_loss
        self._measured: float | None = None

    def of_weights(self, name: str) -> float:
        """Return a logged value, or for the loss, unless a callback set it, the net's own now."""
        if name != "loss" or self[name] is not self._own_loss:
            return self[name]
        if self._measured is None:
            self._measured = self._measure_loss()
        return self._measured

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Progress:
    """Draws on a tqdm bar, if it has one."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def advance(self, steps: int, epoch: int, epochs: int) -> None:
        if self._bar is not None:
            self._bar.set_description_str(f"epoch {epoch}/{epochs}", refresh=False)
            self._bar.update(steps)

    def show(self, logs: Mapping[str, float]) -> None:
        if self._bar is not None:
            numbers = {name: value for name, value in logs.items() if isinstance(value, Real)}
            shown = (f"{name} {value:.4g}" for name, value in numbers.items() if name != "lr")
            self._bar.set_postfix_str(", ".join(shown), refresh=False)


@contextmanager
def progress_bar(wanted: bool | None, steps: int | None) -> Iterator[Progress]:
    """Show a bar if `wanted`, or if that is None and someone is watching."""
    shown = terminal.is_watched() if wanted is None else bool(wanted)
    token = terminal.wants_notices.set(shown)
    try:
        if shown:
            with terminal.bar(steps, unit="step") as bar:
                yield Progress(bar)
        else:
            yield Progress()
    finally:
        terminal.wants_notices.reset(token)
