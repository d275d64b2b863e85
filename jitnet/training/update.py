"""The end of a step: the optimizer's memory, and the tables that its pass reads."""

from typing import Any, NamedTuple

import numpy as np

from jitnet.engine import Action
from jitnet.engine.buffers import require_memory
from jitnet.kernels.step import updates
from jitnet.kernels.step.rules import Hyper
from jitnet.kernels.step.updates import MISSED, START, STOP, Shaping
from jitnet.net import Net
from jitnet.runtime import Chunks, Doubles, Floats, Ints
from jitnet.runtime.clock import STEP

MOST_STEPS = 4096  # in one run of a program


class UpdateSettings(NamedTuple):
    """What may change between two steps without a new program."""

    shaping: Shaping
    hyper: Hyper
    layers: tuple[tuple[bool, float, float], ...]  # each one's `trainable` and multipliers
    idle: frozenset[int]  # the arrays that no loss reaches, by number


class Update:
    """All of a Trainer's programs end in this.

    Step i of a run reads `rates[i]`, and writes to `record[i]` its loss, its score, each head's
    loss, and then how many samples, pixels or steps each of those is a mean over.
    """

    def __init__(self, net: Net, rule: updates.Rule, clock: Ints) -> None:
        size = net._params.size  # held as weights, gradients and moments, and again when saved
        require_memory((3 + 2 * rule.moments) * size, f"Training a net of {size:,} parameters")
        self._net, self._rule, self.clock = net, rule, clock
        self.moments: Floats = np.zeros((rule.moments, size), np.float32)
        self._loss_weights = np.array([head.weight for head in net._signature.scored.values()])
        self.rates = np.zeros(MOST_STEPS, np.float32)
        self.record = np.zeros((MOST_STEPS, 2 + 2 * self._loss_weights.size))
        self._saved = np.empty((1 + rule.moments, size), np.float32)
        count = len(net._parameters.segments)
        self._bounds = np.zeros((count, 3), np.int64)
        self._factors = np.zeros((count, 3), np.float32)
        self._values: Doubles = np.zeros(len(Shaping._fields + Hyper._fields))
        self._adopted: UpdateSettings | None = None
        self._frozen, self._counted_until = np.zeros(count, bool), 0

    @property
    def missed_steps(self) -> Ints:
        """For each array of parameters, how many of the steps so far it has spent frozen."""
        recent = self._frozen * (int(self.clock[STEP]) - self._counted_until)
        return np.asarray(self._bounds[:, MISSED] + recent)

    def resume(self, steps: int, missed_steps: Any = None) -> None:
        """Go on from saved counts, once the moments are in place."""
        if missed_steps is None:  # unrecorded, but an array without moments has never moved
            arrays = self._net._parameters.segments
            unmoved = [not (a.trainable or self.moments[:, a.start : a.stop].any()) for a in arrays]
            missed_steps = steps * np.array(unmoved, np.int64)
        self.clock[STEP] = self._counted_until = steps
        self._bounds[:, MISSED] = missed_steps

    def adopt(self, settings: UpdateSettings) -> None:
        if settings == self._adopted:
            return
        self._values[:] = (*settings.shaping, *settings.hyper)
        last = self._adopted
        if last is None or (settings.layers, settings.idle) != (last.layers, last.idle):
            arrays = self._net._parameters.segments
            learn = [a.trainable and n not in settings.idle for n, a in enumerate(arrays)]
            if not any(learn):
                raise ValueError("There is nothing to train: no trainable layer has parameters.")
            self.resume(int(self.clock[STEP]), self.missed_steps)
            for number, array in enumerate(arrays):
                start, stop, trainable = array.start, array.stop, learn[number]
                self._bounds[number, [START, STOP]] = start, stop if trainable else start
                self._factors[number], self._frozen[number] = array.factors, not trainable
                if not trainable:
                    self._net._grads[start:stop] = 0  # no pass will write them
        self._adopted = settings

    def actions(
        self, losses: Floats, counts: Ints, rows: int, spans: Chunks, clips_norm: bool
    ) -> list[Action]:
        net, clock = self._net, self.clock
        penalties, squares = np.zeros(spans.last), np.zeros(spans.last if clips_norm else 0)
        gradient = net._grads, self._bounds.ravel(), self._factors.ravel()
        moved = net._params, self.moments[0], self.moments[-1], self._saved.ravel(), penalties
        values = self._values
        measure = updates.gradient_squares.bind(squares, net._params, *gradient, values, spans)
        move = self._rule.update.bind(*moved, *gradient, squares, self.rates, clock, values, spans)
        scored = losses, counts, self._loss_weights, penalties
        finish = updates.finish_step.bind(self.record.ravel(), clock, *scored, net._state, rows)
        return [measure, move, finish] if clips_norm else [move, finish]

    def undo(self) -> None:
        """Put back the parameters and moments from before the last run's first update."""
        for live, saved in zip([self._net._params, *self.moments], self._saved, strict=True):
            for start, stop, _ in self._bounds:
                live[start:stop] = saved[start:stop]
