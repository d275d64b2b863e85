"""Taking steps safely: many in one compiled call, and none that is not finite."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from jitnet.data import Array, Batch, Column, Signature, batch_of
from jitnet.data.checks import checked_batch
from jitnet.data.inputs import SourceShape
from jitnet.engine import Prepared, Workspace
from jitnet.errors import DivergenceError
from jitnet.net import Net
from jitnet.runtime import Doubles, Ints
from jitnet.runtime.clock import CURSOR, FIRST_ROW, HALT, STEP, TAKEN, UPDATED, new_clock
from jitnet.support.arguments import real
from jitnet.training.history import History
from jitnet.training.optimizers import Optimizer
from jitnet.training.settings import StepSettings
from jitnet.training.step_program import (
    LoneUpdate,
    StepKey,
    StepProgram,
    local_program,
    scored_graph,
)
from jitnet.training.update import Update, UpdateSettings

Report = Callable[[Doubles], None]  # is given each step's row of `Update.record`
# In the memory of a run that must go on as it began: its net's seed picks the rows to hold out, and
# what is masked still counts in the divisor.
EARLY_RULES = "early rules"


class Learner:
    """All that a Trainer has learned and been told. `fit`, MPI and the files work on this.

    An update writes in place and only then finds out whether it was finite. So each run of steps
    starts from a saved state. If a step diverges, that state is restored and the steps before it
    are taken again, which gives the same bits. The usual case thus pays nothing for each step.
    """

    def __init__(self, net: Net, optimizer: Optimizer) -> None:
        self.net, self.optimizer, self.settings = net, optimizer, StepSettings()
        self.clock = new_clock(net.seed)
        self.update = Update(net, optimizer._rule, self.clock)
        self.epochs, self.history, self.is_stopping = 0, History(), False
        self.memory: dict[str, Any] = {}  # data that a fit leaves for the next, saved with the rest
        # The update itself saves what it overwrites.
        self._saved = [(live, np.empty_like(live)) for live in (net._state, self.clock)]
        reached = {id(owner) for _, node in scored_graph(net).steps for owner in node.owners}
        arrays = enumerate(net._parameters.segments)
        self._idle = frozenset(n for n, array in arrays if id(array.owners[-1]) not in reached)
        self._lone_updates: Workspace[LoneUpdate] = Workspace()
        self.use_programs(local_program)

    @property
    def steps(self) -> int:
        return int(self.clock[STEP])

    @property
    def source_shape(self) -> SourceShape:
        augment = self.settings.augment
        return augment._source_shape if augment else None

    @property
    def has_early_rules(self) -> bool:
        return EARLY_RULES in self.memory

    def recall(self, memory: dict[str, Any] | None) -> None:
        """Take up a saved `memory`. Files and pickles of the first two releases have None."""
        self.memory = {EARLY_RULES: True} if memory is None else dict(memory)

    def checked(self, *data: Any, signature: Signature | None = None) -> Batch:
        """Check `x`, `y`, and any `sample_weight`, `mask` and `class_weight`, in that order."""
        self.net._require_loss()
        signature = signature or self.net._signature
        batch = checked_batch(signature, *data, source_shape=self.source_shape)
        if self.has_early_rules:
            return batch_of({c: array for c, array in batch.items() if c.role != "kept"})
        return batch

    # Programs

    def use_programs(self, kind: Callable[..., StepProgram]) -> None:
        self._new_program = partial(kind, self.net, self.update, Prepared())
        self._workspace: Workspace[StepProgram] = Workspace()

    def layer_settings(self) -> tuple[tuple[bool, float, float], ...]:
        parts = self.net._parts
        return tuple([(p.trainable, p.lr_multiplier, p.penalty_multiplier) for p in parts])

    def program_for(
        self, columns: tuple[Column, ...], rows: int, own_rows: int, any_masked: bool = False
    ) -> StepProgram:
        """Take up the settings as they are now, and return the program that suits them."""
        settings, trainable = self.settings, self._take_up_settings(rows, self._idle)
        options = settings.augment, settings.clip_norm is not None, settings.lazy
        key = (
            rows,
            own_rows,
            columns,
            *options,
            trainable,
            EARLY_RULES not in self.memory,
            any_masked,
        )
        # A plain tuple finds a StepKey too, and is made in a fraction of the time.
        found = self._workspace.kept.get(key)
        return found or self._workspace.get(StepKey(*key), self._new_program)

    def _take_up_settings(self, rows: int, idle: frozenset[int]) -> tuple[bool, ...]:
        """Return which layers are trainable."""
        shaping, hyper = self.settings.shaping(self.optimizer, rows), self.optimizer._hyper()
        if (settings := (shaping, hyper, self.layer_settings(), idle)) != self.update.adopted:
            self.update.adopt(UpdateSettings(*settings))
        return self.update.trainable

    # Steps. `first_row` is where these rows start in a batch that processes share.

    def step(
        self,
        step: StepProgram,
        arrays: Sequence[Array],
        report: Report | None = None,
        first_row: int = 0,
    ) -> float:
        """Take one step on these rows, and return its score."""
        step.feed.load(step.program, arrays)
        return self._run(step, 1, 0, first_row, report)

    def run(
        self,
        step: StepProgram,
        batch: Batch,
        order: Ints,
        start: int,
        most: int,
        report: Report | None = None,
        first_row: int = 0,
    ) -> float:
        """Take up to `most` steps on flat data, from `start` in its order. Return a score."""
        step.feed.point(step.program, batch.arrays, order)
        return self._run(step, step.run_length(most), start, first_row, report)

    def apply_gradients(self) -> None:
        """Take one step from the net's gradient as it stands."""
        rows, clips_norm = self.settings.batch_size, self.settings.clip_norm is not None
        self._take_up_settings(rows, idle=frozenset())
        new_update = partial(LoneUpdate, self.net, self.update)
        self._run(self._lone_updates.get((rows, clips_norm), new_update), 1, 0, 0, None)

    def _run(
        self,
        step: StepProgram | LoneUpdate,
        count: int,
        start: int,
        first_row: int,
        report: Report | None,
    ) -> float:
        clock = self.clock
        if step.row_sets != self.net._alert.listed:  # a lazy step clears only the last one's rows
            for sets in step.row_sets:
                sets.grads[:] = 0
            self.net._alert.listed = step.row_sets
        self.update.rates[:count] = self._rates(count)
        clock[TAKEN] = clock[HALT] = clock[UPDATED] = 0
        clock[CURSOR], clock[FIRST_ROW] = start, first_row
        for live, saved in self._saved:
            saved[...] = live
        try:
            started = time.perf_counter()
            step.run(count)
            step.seconds = (time.perf_counter() - started) / count
            finite = int(clock[TAKEN])
            if finite < count:
                self._restore(step)
                step.run(finite)
        except BaseException:
            self._restore(step)
            raise
        finally:
            step.release()
        if finite:
            self.net._note_training()
        if report:
            report(self.update.record[:finite])
        if finite < count:
            raise DivergenceError(
                f"Training diverged at step {self.steps}: a loss, gradient or update was not "
                "finite, and the model is as it was before that step. Lower the learning rate, "
                "set clip_norm, or scale the data.",
                self.steps,
            )
        return float(self.update.record[0, 1])

    def _rates(self, count: int) -> Any:
        lr = self.optimizer.lr
        if not callable(lr):
            return lr
        first = self.steps
        rates = [lr(number) for number in range(first, first + count)]
        if not all(type(rate) is float and 0 <= rate < 1e38 for rate in rates):
            for number, rate in enumerate(rates, first):
                real(rate, f"The schedule's rate at step {number}", least=0)
        return rates

    def _restore(self, step: StepProgram | LoneUpdate) -> None:
        try:
            if self.clock[UPDATED]:
                step.undo()
            for live, saved in self._saved:
                live[...] = saved
        except KeyboardInterrupt:  # a second Ctrl-C must not leave half a step
            self._restore(step)
            raise
