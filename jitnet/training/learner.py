"""Taking steps safely: many in one compiled call, and none that is not finite."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jitnet.data import Array, Batch, Column, Signature, batch_of
from jitnet.data.checks import checked_batch
from jitnet.data.inputs import SourceShape
from jitnet.engine import MemoryBlock, Prepared, Workspace
from jitnet.errors import DivergenceError
from jitnet.kernels.step import lazy
from jitnet.kernels.step.updates import Adjustments
from jitnet.net import Net
from jitnet.net.assembly import ProgramSource
from jitnet.runtime import Doubles, Floats, Ints
from jitnet.runtime.clock import CURSOR, FIRST_ROW, HALT, STEP, TAKEN, UPDATED, new_clock
from jitnet.support import arguments
from jitnet.training.augment import Augment
from jitnet.training.history import History
from jitnet.training.optimizers import Optimizer
from jitnet.training.step_program import StepKey, StepProgram, UpdateProgram, scored_graph
from jitnet.training.update import OptimizerState, UsedRows

Report = Callable[[Doubles], None]  # is given each step's row of `OptimizerState.results`


@dataclass
class StepSettings:
    """`Trainer` explains and checks them."""

    batch_size: int = 32
    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    clip_value: float | None = None
    augment: Augment | None = None
    convention: str = "standard"
    lazy: bool = False

    def adjustments(self, optimizer: Optimizer, rows: int) -> Adjustments:
        decay, standard = optimizer.weight_decay, self.convention == "standard"
        return Adjustments(
            self.l1,
            self.l2,
            self.clip_value or math.inf,
            self.clip_norm or math.inf,
            *((0.0, decay) if optimizer._decoupled else (decay, 0.0)),
            gain=1 if standard else rows,
            early=1 if standard else 0,
        )


def weight_views(net: Net, frozen_too: bool) -> dict[int | str, Floats]:
    """Return views of a net's running statistics, and of its parameters by their array's number."""
    parameters = net._parameters
    arrays: dict[int | str, Floats] = {"state": parameters.state}
    for number, array in enumerate(parameters.segments):
        if frozen_too or array.trainable:
            arrays[number] = parameters.values[array.start : array.stop]
    return arrays


class Learner:
    """The inside of a Trainer: all that it has been told and has counted, and its programs.

    A *run* is the steps that a program takes in one call. If one of them diverges, the run is
    undone and the steps before that one are taken again, which gives the same bits.
    """

    def __init__(self, net: Net, optimizer: Optimizer) -> None:
        self.net, self.optimizer, self.settings = net, optimizer, StepSettings()
        self.parameters, self.clock = net._parameters, new_clock(net.seed)
        heads = net._signature.scored
        weights = np.array([head.weight for head in heads.values()])
        self.state = OptimizerState(self.parameters, optimizer._rule, self.clock, weights)
        self.epochs, self.history, self.is_stopping = 0, History(), False
        # What callbacks leave for the next fit, and a fingerprint of the data that they judged on.
        self.callback_states: dict[str, Any] = {}
        self.judged_on: str | None = None
        # Training that the first two releases began goes on as it did: the net's seed picks the
        # rows to hold out, and what is masked still counts in the divisor.
        self.has_legacy_rules = False
        # Copies for undoing a run. The update itself saves the parameters and moments.
        self._saved = [(live, np.empty_like(live)) for live in (self.parameters.state, self.clock)]
        # Arrays of parameters that no loss depends on are left alone by a step.
        nodes = scored_graph(net._graph, heads).steps
        reached = {id(owner) for _, node in nodes for owner in node.owners}
        arrays = enumerate(self.parameters.segments)
        self._unreached = frozenset(n for n, a in arrays if id(a.owners[-1]) not in reached)
        self.use_programs(StepProgram)

    @property
    def steps(self) -> int:
        return int(self.clock[STEP])

    def resume_point(self) -> dict[str, Any]:
        """Return what `resume` needs, as plain data."""
        return {
            "steps": self.steps,
            "missed_steps": self.state.missed_steps.tolist(),
            "moments": self.state.moments,
            "epochs": self.epochs,
            "callback_states": dict(self.callback_states),
            "judged_on": self.judged_on,
            "early_rules": self.has_legacy_rules,
        }

    def resume(
        self,
        steps: int,
        missed_steps: Sequence[int] | None,
        moments: Floats,
        epochs: int,
        callback_states: dict[str, Any] | None = None,
        judged_on: str | None = None,
        early_rules: bool = True,
    ) -> None:
        """Go on from a `resume_point`. The first two releases wrote none of the last three."""
        self._forget_programs()
        self.state.resume(steps, missed_steps, moments)
        self.epochs, self.has_legacy_rules = epochs, early_rules
        self.callback_states, self.judged_on = dict(callback_states or {}), judged_on

    # Data

    @property
    def source_shape(self) -> SourceShape:
        augment = self.settings.augment
        return augment._source_shape if augment else None

    def checked(self, *data: Any, signature: Signature | None = None) -> Batch:
        """Check `x`, `y`, and any `sample_weight`, `mask` and `class_weight`, in that order."""
        self.net._require_loss()
        signature = signature or self.net._signature
        batch = checked_batch(signature, *data, source_shape=self.source_shape)
        if self.has_legacy_rules:
            return batch_of({c: array for c, array in batch.items() if c.role != "kept"})
        return batch

    # Programs

    def use_programs(self, kind: Callable[..., StepProgram]) -> None:
        self._kind_of_program, self._prepared = kind, Prepared()
        self._forget_programs()

    def rest(self) -> None:
        """A fit is over, and what follows it, such as saving or serving, needs memory too."""
        self._programs.block.rest()

    def _forget_programs(self) -> None:
        self._followed_layers: object = None  # the settings as they were when last taken up
        self._followed_settings: object = None
        self._programs: Workspace[StepProgram] = Workspace()
        self._update_programs: Workspace[UpdateProgram] = Workspace()

    def program_for(
        self, columns: tuple[Column, ...], rows: int, own_rows: int, any_masked: bool = False
    ) -> StepProgram:
        """Return the program for a batch of `rows`, of which this process has `own_rows`."""
        self._follow_settings(rows, self._unreached)
        settings = self.settings
        options = settings.augment, bool(settings.clip_norm), settings.lazy, self._trainable
        # A plain tuple finds a StepKey too, and is made in a fraction of the time.
        key = (rows, own_rows, columns, *options, not self.has_legacy_rules, any_masked)
        return self._programs.kept.get(key) or self._programs.get(StepKey(*key), self._new_program)

    def _new_program(self, key: StepKey, block: MemoryBlock) -> StepProgram:
        net = self.net
        model = ProgramSource(net._graph, net._store, net._signature.scored, self._prepared)
        return self._kind_of_program(model, self.state, key, block)

    def layer_settings(self) -> list[tuple[bool, float, float]]:
        return [(p.trainable, p.lr_multiplier, p.penalty_multiplier) for p in self.net._parts]

    def _follow_settings(self, rows: int, left_alone: frozenset[int]) -> None:
        """Any setting may have changed since the last step, but seldom has."""
        layers, optimizer, settings = self.layer_settings(), self.optimizer, self.settings
        if (layers, left_alone) != self._followed_layers:
            self._followed_layers = self._followed_settings = None
            self._follow_layers(left_alone)
            self._followed_layers = layers, left_alone
        numbers = rows, optimizer._hyper(), optimizer.weight_decay
        if (numbers, vars(settings)) != self._followed_settings:
            self._followed_settings = None
            self.state.constants[:] = (*settings.adjustments(optimizer, rows), *optimizer._hyper())
            self._trainable = tuple(layer[0] for layer in layers)
            self._followed_settings = numbers, dict(vars(settings))

    def _follow_layers(self, left_alone: frozenset[int]) -> None:
        state, arrays = self.state, self.parameters.segments
        learns = np.array([a.trainable and n not in left_alone for n, a in enumerate(arrays)], bool)
        if not state.size_of(learns):
            raise ValueError("There is nothing to train: no trainable layer has parameters.")
        if not state.has_moments_for(learns):
            self._forget_programs()  # they know where the moments were
        if self.net._alert.lazy_tables is not None and not np.array_equal(learns, state.learns):
            for each in state.bounds_of(~learns):  # no pass will overwrite an older gradient there
                if (grads := self.parameters.grads[state.span(*each)]).any():
                    grads[:] = 0
        state.let_learn(learns)
        state.factors[:] = [array.factors for array in arrays]

    # Steps. `first_row` is where these rows start in a batch that processes share.

    def step(
        self,
        program: StepProgram,
        arrays: Sequence[Array],
        report: Report | None = None,
        first_row: int = 0,
    ) -> float:
        """Take one step on these rows, and return its score."""
        program.load(arrays)
        return self._take_steps(program, 1, 0, first_row, report)

    def run(
        self,
        program: StepProgram,
        batch: Batch,
        order: Ints,
        start: int,
        most: int,
        report: Report | None = None,
        first_row: int = 0,
    ) -> float:
        """Take up to `most` steps on flat data, from `start` in its order. Return a score."""
        program.point(batch.arrays, order)
        return self._take_steps(program, program.run_length(most), start, first_row, report)

    def apply_gradients(self) -> None:
        """Take one step from the net's gradient as it stands."""
        rows = self.settings.batch_size
        self._follow_settings(rows, left_alone=frozenset())
        clips_norm, trainable = bool(self.settings.clip_norm), self._trainable
        program = self._update_programs.get(
            (rows, clips_norm, trainable),
            lambda *_: UpdateProgram(self.net._graph, self.state, rows, clips_norm),
        )
        self._take_steps(program, 1, 0, 0, None)

    def _take_steps(
        self,
        program: StepProgram | UpdateProgram,
        count: int,
        start: int,
        first_row: int,
        report: Report | None,
    ) -> float:
        clock, results, used_rows = self.clock, self.state.results, program.update.used_rows
        if used_rows or self.net._alert.lazy_tables != ():
            self._begin_lazy_run(used_rows)
        self.state.rates[:count] = self._rates(count)
        clock[TAKEN] = clock[HALT] = clock[UPDATED] = 0
        clock[CURSOR], clock[FIRST_ROW] = start, first_row
        for live, saved in self._saved:
            saved[...] = live
        try:
            started = time.perf_counter()
            program.run(count)
            program.seconds = (time.perf_counter() - started) / count
            finite = int(clock[TAKEN])
            if finite < count:
                self._undo(program)
                self._begin_lazy_run(used_rows)
                program.run(finite)
        except BaseException:
            if program.update.tries_first and clock[TAKEN]:  # the step is whole, and it stays
                self.net._note_training()
            else:
                self._undo(program)
            raise
        finally:
            program.release()
        if finite:
            self.net._note_training()
            if report:
                report(results[:finite])
        if finite < count:
            raise DivergenceError(
                f"Training diverged at step {self.steps}: a loss, gradient or update was not "
                "finite, and the model is as it was before that step. Lower the learning rate, "
                "set clip_norm, or scale the data.",
                self.steps,
            )
        return float(results[0, 1])

    def _begin_lazy_run(self, tables: tuple[UsedRows, ...]) -> None:
        """A lazy step clears the gradient of the last one's rows alone, so the rest must be 0."""
        alert = self.net._alert
        for used in tables:
            used.in_run[lazy.COUNT] = 0
            if alert.lazy_tables not in (None, tables):
                used.grads[:] = 0
        alert.lazy_tables = tables

    def _rates(self, count: int) -> Any:
        lr = self.optimizer.lr
        if not callable(lr):
            return lr
        first = self.steps
        rates = [lr(number) for number in range(first, first + count)]
        if not all(type(rate) is float and 0 <= rate < 1e38 for rate in rates):
            for number, rate in enumerate(rates, first):
                arguments.real(rate, f"The schedule's rate at step {number}", least=0)
        return rates

    def _undo(self, program: StepProgram | UpdateProgram) -> None:
        try:
            if self.clock[UPDATED]:
                program.update.undo()
            for live, saved in self._saved:
                live[...] = saved
        except KeyboardInterrupt:  # a second Ctrl-C must not leave half a step
            self._undo(program)
            raise
