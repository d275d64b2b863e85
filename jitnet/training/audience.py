"""The callbacks of one fit: the order in which they run, and what they leave for the next fit."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from jitnet.training.callbacks import Callback, Logs
from jitnet.training.learner import Learner

STATES, DATA = "callbacks", "data"  # in the learner's memory


class Audience:
    """Callbacks run in the order given, but one that saves waits for those whose state it saves."""

    def __init__(self, trainer: Any, learner: Learner, callbacks: list[Callback]) -> None:
        self._trainer, self._learner = trainer, learner
        with_state = [n for n, each in enumerate(callbacks) if _overrides(each, "_state")]
        turns = [max([n, *with_state]) if c._saves_trainer else n for n, c in enumerate(callbacks)]
        order = sorted(range(len(turns)), key=lambda n: (turns[n], callbacks[n]._saves_trainer))
        self.callbacks = [callbacks[number] for number in order]
        self.of_steps = [each for each in self.callbacks if _overrides(each, "on_step_end")]
        self._with_state: dict[str, Callback] = {}
        counts = Counter[str]()
        for each in (callbacks[number] for number in with_state):
            counts[kind := type(each).__name__] += 1
            self._with_state[f"{kind} {counts[kind]}"] = each

    def begin_fit(self, fingerprint: Callable[[], str]) -> None:
        """`fingerprint` tells which data is scored. A best value on other data means nothing."""
        memory = self._learner.memory
        data = fingerprint() if self.callbacks else None
        states = memory.get(STATES, {}) if memory.get(DATA) == data else {}
        memory[DATA], memory[STATES] = data, {name: states.get(name) for name in self._with_state}
        for callback in self.callbacks:
            callback.on_fit_begin(self._trainer)
        for name, callback in self._with_state.items():
            if states.get(name):
                callback._resume(self._trainer, states[name])

    def pause(self, score: float) -> None:
        for callback in self.of_steps:
            callback.on_step_end(self._trainer, score)
        for callback in self.callbacks:
            callback._on_pause(self._trainer)

    def end_epoch(self, logs: Logs) -> None:
        def tell(callback: Callback) -> None:
            callback.on_epoch_end(self._trainer, logs)
            self._learner.history._amend_epoch(logs)

        self._tell_all(tell)

    def end_fit(self) -> None:
        self._tell_all(lambda callback: callback.on_fit_end(self._trainer))

    def _tell_all(self, tell: Callable[[Callback], None]) -> None:
        for callback in self.callbacks:
            tell(callback)
            for name, each in self._with_state.items():
                if each is callback:
                    self._learner.memory[STATES][name] = callback._state()
        for callback in self.callbacks[:-1]:  # nothing has changed since the last had its turn
            callback._on_settled(self._trainer)


def _overrides(callback: Callback, method: str) -> bool:
    return getattr(type(callback), method) is not getattr(Callback, method)
