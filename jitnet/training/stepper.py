"""Taking steps safely: many in one compiled call, and none that is not finite."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jitnet.arguments import real
from jitnet.engine.memory import require_memory
from jitnet.errors import DivergenceError
from jitnet.kernels.buffers import Doubles, Floats, Ints
from jitnet.kernels.clock import HALT, STEP, TAKEN, UPDATED, new_clock
from jitnet.net import Net
from jitnet.schedules import Rate
from jitnet.training.data import Data
from jitnet.training.step import Recipe, Step

KEPT_PROGRAMS = 4


class Stepper:
    """Holds the optimizer's moments and the clock, and runs steps in bursts.

    An update writes in place and only then finds out whether it was finite. So each burst starts
    from a saved state. If a step diverges, that state is restored and the steps before it are
    taken again, which gives the same bits. The usual case thus pays nothing for each step.
    """

    def __init__(self, net: Net, moments: int) -> None:
        size = net._params.size  # held as weights, gradients and moments, and again when saved
        require_memory((3 + 2 * moments) * size, f"Training a net of {size:,} parameters")
        self.net, self.clock = net, new_clock(net.seed)
        self.moments: Floats = np.zeros((moments, size), np.float32)
        self._steps: dict[Recipe, Step] = {}
        self._saved: list[tuple[Any, Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steps": {}, "_saved": []}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        # joblib maps arrays read-only, and a kernel would write to them regardless.
        self.moments, self.clock = (
            np.array(self.moments, np.float32),
            np.array(self.clock, np.int64),
        )

    def forget_programs(self) -> None:
        self._steps.clear()

    def step_for(self, recipe: Recipe, new_step: Callable[..., Step]) -> Step:
        step = self._steps.pop(recipe, None) or new_step(self.net, recipe, self.moments, self.clock)
        self._steps[recipe] = step
        if len(self._steps) > KEPT_PROGRAMS:
            del self._steps[next(iter(self._steps))]
        return step

    def burst(
        self,
        step: Step,
        data: Data,
        order: Ints,
        lr: Rate,
        most: int = 1,
        report: Callable[[Doubles], None] | None = None,
    ) -> None:
        """Take up to `most` steps from the clock's cursor, and report their (loss, score) rows."""
        count = step.burst_length(most) if most > 1 else 1
        step.rates[:count] = self._rates(lr, count)
        self.clock[TAKEN] = self.clock[HALT] = self.clock[UPDATED] = 0
        self._save()
        try:
            step.connect(data, order)
            started = time.perf_counter()
            step.program.run(count)
            step.seconds = (time.perf_counter() - started) / count
            finite = int(self.clock[TAKEN])
            if finite < count:
                self._restore(step)
                step.program.run(finite)
        except BaseException:
            self._restore(step)
            raise
        finally:
            step.program.release()
        if report:
            report(step.record[:finite])
        if finite < count:
            number = int(self.clock[STEP])
            raise DivergenceError(
                f"Training diverged at step {number}: a loss, gradient or update was not finite, "
                "and the model is as it was before that step. Lower the learning rate, "
                "set clip_norm, or scale the data.",
                number,
            )

    def _rates(self, lr: Rate, count: int) -> Any:
        if not callable(lr):
            return lr
        first = int(self.clock[STEP])
        rates = [lr(number) for number in range(first, first + count)]
        if not all(type(rate) is float and 0 <= rate < 1e38 for rate in rates):
            for number, rate in enumerate(rates, first):
                real(rate, f"The schedule's rate at step {number}", least=0)
        return rates

    def _save(self) -> None:
        if not self._saved:
            live = self.net._state, self.clock  # the update itself saves what it overwrites
            self._saved = [(array, np.empty_like(array)) for array in live]
        for array, saved in self._saved:
            saved[...] = array

    def _restore(self, step: Step) -> None:
        try:
            if self.clock[UPDATED]:
                step.undo_updates()
            for array, saved in self._saved:
                array[...] = saved
        except KeyboardInterrupt:  # a second Ctrl-C must not leave half a step
            self._restore(step)
            raise
