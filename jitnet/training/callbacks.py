"""Code that `fit` calls as it goes. A plain `function(trainer, logs)` runs after each epoch."""

import csv
import math
import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitnet.support import Configured
from jitnet.support.arguments import choice, flag, function, real, whole
from jitnet.training.logs import EpochLogs

if TYPE_CHECKING:
    from jitnet.training.trainer import Trainer

__all__ = ["CSVLogger", "Callback", "EarlyStopping", "ReduceOnPlateau"]

Logs = dict[str, float]
State = dict[str, Any]
HIGHER_IS_BETTER = {
    "accuracy",
    "acc",
    "f1",
    "precision",
    "recall",
    "auc",
    "r2",
    "mcc",
    "iou",
    "dice",
}
LOWER_IS_BETTER = {"loss", "error", "mse", "mae", "rmse"}


class Callback(Configured):
    """The base of code that `fit` calls as it goes. Override the methods that you need.

    Any of them may call `trainer.stop()`. To act only after each epoch, a plain
    `function(trainer, logs)` serves as well.

    >>> class Report(jn.Callback):
    ...     def on_epoch_end(self, trainer, logs):
    ...         print(trainer.epochs, list(logs))
    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam())
    >>> history = trainer.fit(np.eye(4), np.ones(4), callbacks=[Report()])
    1 ['loss', 'lr']
    """

    _saves_trainer = False  # if so, it runs after the callbacks that have a `_state`

    def _judges_weights_by(self, default: str) -> str | None:
        """If this keeps the weights of its best epoch, return the name that decides which."""
        return None

    def on_fit_begin(self, trainer: "Trainer") -> None:
        """Called before the first step of each `fit`, with its `trainer`."""

    def on_step_end(self, trainer: "Trainer", score: float) -> None:
        """Called after each of the `trainer`'s steps, whose mean loss plus penalty was `score`.

        Overriding this brings Python back between steps, which slows a tiny net.
        """

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        """Called after each of the `trainer`'s epochs, with a dict of its `logs`, such as "loss".

        What you add to the logs is seen by later callbacks, and goes into the history.
        """

    def on_fit_end(self, trainer: "Trainer") -> None:
        """Called when the `trainer`'s `fit` ends, unless it ends with an exception."""

    def _on_pause(self, trainer: "Trainer") -> None:
        """Called whenever Python has its turn, about ten times a second."""

    def _on_settled(self, trainer: "Trainer") -> None:
        """Called once any later callbacks have seen the end of an epoch, or of the fit."""

    def _state(self) -> State | None:
        """Return what a Trainer must save for a new callback like this one to go on from here."""
        return None

    def _resume(self, trainer: "Trainer", state: State) -> None:
        """Called after `on_fit_begin`, if the last fit was on the same data and left a state."""


class Watch:
    """Follows one logged value, and knows its best so far."""

    def __init__(self, monitor: str | None, mode: str | None, min_delta: float = 0.0) -> None:
        self.monitor, self.min_delta = monitor, real(min_delta, "min_delta", least=0)
        if not isinstance(monitor, str | None):
            raise TypeError(f'monitor must be a name such as "val_loss", got {monitor!r}.')
        if mode is None:
            words = set(re.findall("[a-z0-9]+", (monitor or "").lower()))
            mode = "max" if words & HIGHER_IS_BETTER and not words & LOWER_IS_BETTER else "min"
        self.sign = 1 if choice(mode, "mode", ["min", "max"]) == "min" else -1
        self.best, self.epochs_since_best = self.sign * math.inf, 0

    def state(self) -> State:
        watched = self.monitor, self.sign, self.min_delta
        return {"watched": watched, "counts": (self.best, self.epochs_since_best)}

    def resume(self, state: State) -> bool:
        """Go on from the state of a Watch, if that followed the same value in the same way."""
        if is_alike := state["watched"] == self.state()["watched"]:
            self.best, self.epochs_since_best = state["counts"]
        return bool(is_alike)

    def reaches(self, value: float, target: float | None) -> bool:
        return target is not None and self.sign * (value - target) <= 0

    def name_in(self, logs: Logs) -> str:
        name = self.monitor or ("val_loss" if "val_loss" in logs else "loss")
        if name not in logs:
            raise ValueError(f"monitor is {name!r}, but only {list(logs)} are logged.")
        return name

    def improves(self, logs: Logs, target: float | None = None, of_weights: bool = False) -> bool:
        """Take an epoch's logs. Reaching the target is a gain, however small."""
        name = self.name_in(logs)
        value = logs.of_weights(name) if of_weights and isinstance(logs, EpochLogs) else logs[name]
        if math.isnan(value):
            raise ValueError(
                f"monitor is {name!r}, which is NaN, so no epoch can be judged by it. An AUC needs "
                "two classes in the validation data, R² two rows, and a loss a target that is not "
                "masked. Give such data, or monitor another value."
            )
        if self.sign * (self.best - value) > self.min_delta or self.reaches(value, target):
            self.best, self.epochs_since_best = value, 0
            return True
        self.epochs_since_best += 1
        return False


class EarlyStopping(Callback):
    """A callback that stops `fit` when it no longer gains, reaches a target, or runs out of time.

    - `monitor` is the logged name to follow: by default "val_loss", or else "loss".
    - `mode` says whether "min" or "max" is better, and by default follows that name.
    - `patience` is how many epochs may pass with no gain above `min_delta`, or None for no limit.
    - `target` is a value that is good enough, and `time_limit` is in seconds.
    - With `restore_best`, the net ends with the weights and state of its best epoch, even if `fit`
      used all its epochs.

    Afterwards `best_epoch` is an index into the history, and `reason` is "patience", "target" or
    "time_limit", or None if it did not stop the fit. Each `fit` starts it afresh, unless that
    resumes one which was interrupted. `best_epoch` is None while the best is from before that.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse", seed=0), jn.Adam(0.1))
    >>> stop = jn.EarlyStopping(target=0.1)
    >>> history = trainer.fit(np.eye(4), np.ones(4), epochs=1000, callbacks=[stop])
    >>> stop.reason
    'target'
    """

    def __init__(
        self,
        *,
        monitor: str | None = None,
        patience: int | None = 5,
        min_delta: float = 0.0,
        mode: str | None = None,
        target: float | None = None,
        time_limit: float | None = None,
        restore_best: bool = True,
    ) -> None:
        self.monitor, self.min_delta, self.mode = monitor, min_delta, mode
        self.patience = None if patience is None else whole(patience, "patience", least=0)
        self.target = None if target is None else real(target, "target")
        self.time_limit = None if time_limit is None else real(time_limit, "time_limit", least=0)
        self.restore_best = flag(restore_best, "restore_best")
        self._watch = Watch(monitor, mode, min_delta)
        self.best_epoch: int | None = None  # an index into the history
        self.reason: str | None = None  # "patience", "target" or "time_limit", if it stopped fit

    @property
    def best(self) -> float:
        """The best value of the `monitor` so far."""
        return self._watch.best

    def _judges_weights_by(self, default: str) -> str | None:
        return (self.monitor or default) if self.restore_best else None

    def on_fit_begin(self, trainer: "Trainer") -> None:
        self._watch = Watch(self.monitor, self.mode, self.min_delta)
        self.best_epoch = self.reason = None
        self._epoch, self._started, self._is_running = 0, time.monotonic(), True
        self._best_arrays: Any = None

    def _on_pause(self, trainer: "Trainer") -> None:
        if self.time_limit is not None and time.monotonic() - self._started >= self.time_limit:
            self._stop(trainer, "time_limit")

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        watch = self._watch
        if watch.improves(logs, self.target, of_weights=self.restore_best):
            self.best_epoch = self._epoch
            if self.restore_best:
                self._best_arrays = trainer.net._params.copy(), trainer.net._state.copy()
            if watch.reaches(watch.best, self.target):
                self._stop(trainer, "target")
        self._stop_if_stalled(trainer)
        self._epoch += 1

    def on_fit_end(self, trainer: "Trainer") -> None:
        if self._best_arrays is not None:
            trainer.net._params[:], trainer.net._state[:] = self._best_arrays
        self._best_arrays, self._is_running = None, False

    def _state(self) -> State | None:
        return self._watch.state() | {"arrays": self._best_arrays} if self._is_running else None

    def _resume(self, trainer: "Trainer", state: State) -> None:
        if (state["arrays"] is not None) == self.restore_best and self._watch.resume(state):
            self._best_arrays = state["arrays"]
            self._stop_if_stalled(trainer)

    def _stop_if_stalled(self, trainer: "Trainer") -> None:
        if self.patience is not None and self._watch.epochs_since_best >= max(self.patience, 1):
            self._stop(trainer, "patience")

    def _stop(self, trainer: "Trainer", reason: str) -> None:
        self.reason = self.reason or reason
        trainer.stop()


class ReduceOnPlateau(Callback):
    """A callback that multiplies the learning rate by `factor` when training stalls.

    It does so after each `patience` epochs with no gain, down to `min_lr`. `monitor`, `mode` and
    `min_delta` say what a gain is, as in `EarlyStopping`. The rate must be a number, not a
    schedule. The Trainer keeps the count, so a later or a resumed `fit` goes on with it.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse", seed=0), jn.Adam(0.01))
    >>> halve = jn.ReduceOnPlateau(factor=0.5, patience=2, min_delta=1)
    >>> trainer.fit(np.eye(4), np.ones(4), epochs=4, callbacks=[halve])["lr"]
    [0.01, 0.01, 0.01, 0.005]
    """

    def __init__(
        self,
        *,
        monitor: str | None = None,
        factor: float = 0.1,
        patience: int = 3,
        min_delta: float = 0.0,
        mode: str | None = None,
        min_lr: float = 0.0,
    ) -> None:
        self.monitor, self.min_delta, self.mode = monitor, min_delta, mode
        self.factor = real(factor, "factor", above=0, below=1)
        self.patience = whole(patience, "patience", least=0)
        self.min_lr = real(min_lr, "min_lr", least=0)
        self._watch = Watch(monitor, mode, min_delta)

    def on_fit_begin(self, trainer: "Trainer") -> None:
        self._rate(trainer)
        earlier, self._watch = self._watch, Watch(self.monitor, self.mode, self.min_delta)
        if trainer.epochs:  # a later call goes on, but another trainer's best means nothing
            self._watch.resume(earlier.state())

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        if not self._watch.improves(logs) and self._watch.epochs_since_best >= self.patience:
            lr, self._watch.epochs_since_best = self._rate(trainer), 0
            trainer.optimizer.lr = max(lr * self.factor, min(self.min_lr, lr))

    def _state(self) -> State:
        return self._watch.state()

    def _resume(self, trainer: "Trainer", state: State) -> None:
        self._watch.resume(state)

    @staticmethod
    def _rate(trainer: "Trainer") -> float:
        if callable(trainer.optimizer.lr):
            raise ValueError(
                "ReduceOnPlateau needs a learning rate that is a number, not a schedule."
            )
        return trainer.optimizer.lr


class CSVLogger(Callback):
    """A callback that adds a row of each epoch's logs to the CSV file at `path`.

    A log that exists is continued, and any other file is refused.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam())
    >>> history = trainer.fit(np.eye(4), np.ones(4), callbacks=[jn.CSVLogger("log.csv")])
    >>> list(jn.datasets.read_table("log.csv", label=None)[0])
    ['epoch', 'loss', 'lr']
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)

    def on_fit_begin(self, trainer: "Trainer") -> None:
        if _is_first_rank(trainer):
            open(self.path, "a").close()  # a bad path should fail now, not after an epoch
            self._header()

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        if not _is_first_rank(trainer):
            return
        row = {_as_text(name): _as_text(v) for name, v in {"epoch": trainer.epochs, **logs}.items()}
        header = self._header()
        if new := [name for name in row if name not in header]:
            header += new
            self._widen(header)
        with open(self.path, "a", newline="", encoding="utf-8") as file:
            file.write("" if self._ends_a_line() else "\r\n")
            csv.DictWriter(file, header).writerow(row)

    def _header(self) -> list[str]:
        with open(self.path, newline="", encoding="utf-8-sig", errors="replace") as file:
            first_line = file.readline(csv.field_size_limit())
        header = [name.strip() for name in next(csv.reader([first_line.replace("\0", "")]))]
        if first_line and "epoch" not in header:
            raise ValueError(
                f"{self.path} holds something other than a log, whose first line has "
                '"epoch" among names between commas; choose another path.'
            )
        return header

    def _ends_a_line(self) -> bool:
        with open(self.path, "rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read() in b"\r\n"

    def _widen(self, header: list[str]) -> None:
        """Give the file more columns, by way of a copy so that a crash loses no row."""
        path = Path(self.path).resolve()
        draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
        with (
            open(path, newline="", encoding="utf-8", errors="surrogateescape") as old,
            open(draft, "w", newline="", encoding="utf-8", errors="surrogateescape") as new,
        ):
            rows = [row + [""] * (len(header) - len(row)) for row in csv.reader(old) if row]
            csv.writer(new).writerows([header, *rows[1:]])
        draft.replace(path)


def _is_first_rank(trainer: "Trainer") -> bool:
    return trainer.comm is None or trainer.comm.rank == 0


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from reading text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


class EpochFunction(Callback):
    def __init__(self, action: Any) -> None:
        self.action = function(action, "A callback function", "trainer", "logs")

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        self.action(trainer, logs)


def as_callbacks(callbacks: Any) -> list[Callback]:
    if isinstance(callbacks, Callback) or callable(callbacks):
        callbacks = [callbacks]
    checked = []
    for number, callback in enumerate(callbacks or ()):
        if isinstance(callback, type) or not (isinstance(callback, Callback) or callable(callback)):
            raise TypeError(
                f"callback {number} must be a Callback or a function, got {callback!r}."
            )
        checked.append(callback if isinstance(callback, Callback) else EpochFunction(callback))
    return checked
