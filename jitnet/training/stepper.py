"""Taking steps safely: many in one compiled call, and none that is not finite."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from jitnet.errors import DivergenceError
from jitnet.kernels.step.updates import Rule
from jitnet.net import Net
from jitnet.runtime.arrays import Doubles, Ints
from jitnet.runtime.clock import HALT, STEP, TAKEN, UPDATED, new_clock
from jitnet.schedules import Rate
from jitnet.support.arguments import real
from jitnet.training.data import Data
from jitnet.training.step import Recipe, Step
from jitnet.training.update import Update

# Programs for other batch sizes are kept: a few in any case, and more while they are small.
KEPT_PROGRAMS, KEPT_FLOATS = 4, 16 << 20
PROGRAM_FLOATS = 1 << 14  # about what one takes beside its buffers


class Stepper:
    """Holds the optimizer's moments and the clock, and runs steps in bursts.

    An update writes in place and only then finds out whether it was finite. So each burst starts
    from a saved state. If a step diverges, that state is restored and the steps before it are
    taken again, which gives the same bits. The usual case thus pays nothing for each step.
    """

    def __init__(self, net: Net, rule: Rule) -> None:
        self.net, self.clock = net, new_clock(net.seed)
        self.update = Update(net, rule, self.clock)
        self._steps: dict[Recipe, Step] = {}
        self._saved: list[tuple[Any, Any]] = []

    def forget_programs(self) -> None:
        self._steps.clear()

    def step_for(self, recipe: Recipe, new_step: Callable[..., Step]) -> Step:
        if step := self._steps.pop(recipe, None):
            self._steps[recipe] = step
            return step
        self._steps[recipe] = step = new_step(self.net, recipe, self.update, self.clock)
        while (
            len(self._steps) > KEPT_PROGRAMS
            and sum(kept._plan._floats + PROGRAM_FLOATS for kept in self._steps.values())
            > KEPT_FLOATS
        ):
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
        self.update.rates[:count] = self._rates(lr, count)
        self.clock[TAKEN] = self.clock[HALT] = self.clock[UPDATED] = 0
        self._save()
        try:
            step.connect(data, order)
            started = time.perf_counter()
            step.program.run(count)
            step.seconds = (time.perf_counter() - started) / count
            finite = int(self.clock[TAKEN])
            if finite < count:
                self._restore()
                step.program.run(finite)
        except BaseException:
            self._restore()
            raise
        finally:
            step.program.release()
        if finite and not self.net._is_trained:
            self.net._note_training()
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

    def _restore(self) -> None:
        try:
            if self.clock[UPDATED]:
                self.update.undo()
            for array, saved in self._saved:
                array[...] = saved
        except KeyboardInterrupt:  # a second Ctrl-C must not leave half a step
            self._restore()
            raise
