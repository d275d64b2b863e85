"""Code that `fit` calls as it goes. A plain `function(trainer, logs)` runs after each epoch."""

import csv
import math
import os
import re
import time
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jitnet.net import Net
from jitnet.runtime import Floats
from jitnet.support import Configured
from jitnet.support.arguments import choice, flag, function, real, whole
from jitnet.training.history import EpochLogs
from jitnet.training.learner import Learner, weight_views

if TYPE_CHECKING:
    from jitnet.training.trainer import Trainer

Logs = dict[str, float]
State = dict[str, Any]
HIGHER_IS_BETTER = set("accuracy acc f1 precision recall auc r2 mcc iou dice".split())  # noqa: SIM905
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

    def _join(self, callbacks: list["Callback"]) -> None:
        """Called before `on_fit_begin`, with all the callbacks of that fit."""

    def _on_run_end(self, trainer: "Trainer") -> None:
        """Called after each run of compiled steps, about ten times a second."""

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

    _copies_frozen = True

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
        self.best_epoch: int | None = None
        self.reason: str | None = None

    @property
    def best(self) -> float:
        """The best value of the `monitor` so far."""
        return self._watch.best

    def _judges_weights_by(self, default: str) -> str | None:
        return (self.monitor or default) if self.restore_best else None

    def _join(self, callbacks: list[Callback]) -> None:
        # A user's callback may thaw a frozen layer or write to it, after the best epoch.
        self._copies_frozen = any(
            kind is EpochFunction or kind.__module__.split(".")[0] != "jitnet"
            for kind in map(type, callbacks)
        )

    def on_fit_begin(self, trainer: "Trainer") -> None:
        self._watch = Watch(self.monitor, self.mode, self.min_delta)
        self.best_epoch = self.reason = None
        self._epoch, self._started, self._is_running = 0, time.monotonic(), True
        self._best_arrays: dict[int | str, Floats] | None = None

    def _on_run_end(self, trainer: "Trainer") -> None:
        if self.time_limit is not None and time.monotonic() - self._started >= self.time_limit:
            self._stop(trainer, "time_limit")

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        watch = self._watch
        if watch.improves(logs, self.target, of_weights=self.restore_best):
            self.best_epoch = self._epoch
            if self.restore_best:
                self._best_arrays = self._copy_of(trainer.net)
            if watch.reaches(watch.best, self.target):
                self._stop(trainer, "target")
        self._stop_if_stalled(trainer)
        self._epoch += 1

    def on_fit_end(self, trainer: "Trainer") -> None:
        if self._best_arrays is not None:
            for name, array in weight_views(trainer.net, frozen_too=True).items():
                if name in self._best_arrays:
                    array[:] = self._best_arrays[name]
        self._best_arrays, self._is_running = None, False

    def _state(self) -> State | None:
        return self._watch.state() | {"arrays": self._best_arrays} if self._is_running else None

    def _resume(self, trainer: "Trainer", state: State) -> None:
        arrays = state["arrays"]
        if (arrays is not None) == self.restore_best and self._watch.resume(state):
            if self.restore_best:
                # What has been thawed since is still as in the best epoch. The Trainer must have
                # that too, in case this fit is interrupted before its first epoch ends.
                self._best_arrays = state["arrays"] = self._copy_of(trainer.net, arrays) | arrays
            self._stop_if_stalled(trainer)

    def _copy_of(self, net: Net, but: Container[int | str] = ()) -> dict[int | str, Floats]:
        arrays = weight_views(net, frozen_too=self._copies_frozen)
        return {name: array.copy() for name, array in arrays.items() if name not in but}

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
        _plain_rate(trainer)
        earlier, self._watch = self._watch, Watch(self.monitor, self.mode, self.min_delta)
        if trainer.epochs:  # a later call goes on, but another trainer's best means nothing
            self._watch.resume(earlier.state())

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        if not self._watch.improves(logs) and self._watch.epochs_since_best >= self.patience:
            lr, self._watch.epochs_since_best = _plain_rate(trainer), 0
            trainer.optimizer.lr = max(lr * self.factor, min(self.min_lr, lr))

    def _state(self) -> State:
        return self._watch.state()

    def _resume(self, trainer: "Trainer", state: State) -> None:
        self._watch.resume(state)


def _plain_rate(trainer: "Trainer") -> float:
    if callable(trainer.optimizer.lr):
        raise ValueError("ReduceOnPlateau needs a learning rate that is a number, not a schedule.")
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
        if is_first_rank(trainer):
            open(self.path, "a").close()  # a bad path should fail now, not after an epoch
            self._header()

    def on_epoch_end(self, trainer: "Trainer", logs: Logs) -> None:
        if not is_first_rank(trainer):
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


def is_first_rank(trainer: "Trainer") -> bool:
    """Under MPI every rank has the same Trainer, and the first one writes the files."""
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
    for number, each in enumerate(callbacks or ()):
        if isinstance(each, type) or not (isinstance(each, Callback) or callable(each)):
            raise TypeError(f"callback {number} must be a Callback or a function, got {each!r}.")
        checked.append(each if isinstance(each, Callback) else EpochFunction(each))
    return checked


class CallbackList:
    """Callbacks run in the order given, but one that saves waits for those whose state it saves."""

    def __init__(self, trainer: "Trainer", learner: Learner, callbacks: list[Callback]) -> None:
        self._trainer, self._learner = trainer, learner
        self._with_state: dict[str, Callback] = {}  # by kind and number, as "EarlyStopping 1"
        last = 0  # of those, in the list
        for number, each in enumerate(callbacks):
            if _overrides(each, "_state"):
                kind, last = type(each).__name__, number
                count = sum(type(other).__name__ == kind for other in self._with_state.values())
                self._with_state[f"{kind} {count + 1}"] = each
        waiting = [each for each in callbacks[:last] if each._saves_trainer]
        early = [each for each in callbacks[: last + 1] if not any(each is w for w in waiting)]
        self._callbacks = [*early, *waiting, *callbacks[last + 1 :]]
        self.per_step = [each for each in self._callbacks if _overrides(each, "on_step_end")]

    def begin_fit(self, fingerprint: Callable[[], str]) -> None:
        """`fingerprint` tells which data is scored. A best value on other data means nothing."""
        learner, data = self._learner, fingerprint() if self._callbacks else None
        states = learner.callback_states if learner.judged_on == data else {}
        learner.callback_states = {name: states.get(name) for name in self._with_state}
        learner.judged_on = data
        for callback in self._callbacks:
            callback._join(self._callbacks)
            callback.on_fit_begin(self._trainer)
        for name, callback in self._with_state.items():
            if states.get(name):
                callback._resume(self._trainer, states[name])

    def judge_weights_by(self, name: str, default: str) -> bool:
        """Tell whether any keeps the weights of the epoch in which this logged value was best."""
        return any(each._judges_weights_by(default) == name for each in self._callbacks)

    def end_run(self, score: float) -> None:
        """A run is one step if any callback is `per_step`, and `score` is then that step's."""
        for callback in self.per_step:
            callback.on_step_end(self._trainer, score)
        for callback in self._callbacks:
            callback._on_run_end(self._trainer)

    def end_epoch(self, logs: Logs) -> None:
        for callback in self._in_turn():
            callback.on_epoch_end(self._trainer, logs)
            self._learner.history._amend_epoch(logs)

    def end_fit(self) -> None:
        for callback in self._in_turn():
            callback.on_fit_end(self._trainer)

    def _in_turn(self) -> Iterator[Callback]:
        """Yield each callback, and once it has had its turn, give its state to the Trainer."""
        for callback in self._callbacks:
            yield callback
            for name, each in self._with_state.items():
                if each is callback:
                    self._learner.callback_states[name] = callback._state()
        for callback in self._callbacks[:-1]:  # nothing has changed since the last had its turn
            callback._on_settled(self._trainer)


def _overrides(callback: Callback, method: str) -> bool:
    return getattr(type(callback), method) is not getattr(Callback, method)
