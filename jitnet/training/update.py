"""The end of a step: the optimizer's memory, and the tables that its pass reads."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jitnet.engine import Action, Plan, Program
from jitnet.engine.buffers import require_memory
from jitnet.engine.plan import LazyTable
from jitnet.kernels.step import lazy, updates
from jitnet.kernels.step.rules import Hyper
from jitnet.kernels.step.updates import MISSED, START, STOP, Shaping, finish_step, gradient_squares
from jitnet.net import Net
from jitnet.runtime import Call, Chunks, Doubles, Floats, Ints, cut
from jitnet.runtime.clock import STEP
from jitnet.runtime.native.words import address

MOST_STEPS = 4096  # in one run of a program


class UpdateSettings(NamedTuple):
    """What may change between two steps without a new program."""

    shaping: Shaping
    hyper: Hyper
    layers: tuple[tuple[bool, float, float], ...]  # each one's `trainable` and multipliers
    idle: frozenset[int]  # the arrays that no loss reaches, by number


class Part(NamedTuple):
    """What one call of a rule's pass works on."""

    rule: updates.Rule
    values: list[Floats]  # the parameters, and then their moments
    saved: Floats
    grads: Floats
    bounds: Ints
    factors: Floats

    def with_saved(self) -> Iterator[tuple[Floats, Floats]]:
        return zip(self.values, np.split(self.saved, len(self.values)), strict=True)

    def undo(self) -> None:
        """Put back the parameters and moments from before the last run's first update."""
        for live, saved in self.with_saved():
            for start, stop, _ in self.bounds.clip(0):
                live[start:stop] = saved[start:stop]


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
        self._saved = np.empty((1 + rule.moments) * size, np.float32)
        count = len(net._parameters.segments)
        self.bounds = np.zeros((count, 3), np.int64)
        self._factors = np.zeros((count, 3), np.float32)
        self._values: Doubles = np.zeros(len(Shaping._fields + Hyper._fields))
        self.adopted: UpdateSettings | None = None
        self.trainable: tuple[bool, ...] = ()  # each layer's, as adopted
        self._frozen, self._counted_until = np.zeros(count, bool), 0
        self.whole = self.part(0, size, self.bounds)
        self.row_sets: dict[int, RowSets] = {}  # by the number of their array

    @property
    def missed_steps(self) -> Ints:
        """For each array of parameters, how many of the steps so far it has spent frozen."""
        recent = self._frozen * (int(self.clock[STEP]) - self._counted_until)
        return np.asarray(self.bounds[:, MISSED] + recent)

    def resume(self, steps: int, missed_steps: Any = None) -> None:
        """Go on from saved counts, once the moments are in place."""
        if missed_steps is None:  # unrecorded, but an array without moments has never moved
            arrays = self._net._parameters.segments
            unmoved = [not (a.trainable or self.moments[:, a.start : a.stop].any()) for a in arrays]
            missed_steps = steps * np.array(unmoved, np.int64)
        self.clock[STEP] = self._counted_until = steps
        self.bounds[:, MISSED] = missed_steps

    def adopt(self, settings: UpdateSettings) -> None:
        self._values[:] = (*settings.shaping, *settings.hyper)
        last = self.adopted
        if last is None or (settings.layers, settings.idle) != (last.layers, last.idle):
            arrays = self._net._parameters.segments
            learn = [a.trainable and n not in settings.idle for n, a in enumerate(arrays)]
            if not any(learn):
                raise ValueError("There is nothing to train: no trainable layer has parameters.")
            self.resume(int(self.clock[STEP]), self.missed_steps)
            for number, array in enumerate(arrays):
                start, stop, trainable = array.start, array.stop, learn[number]
                self.bounds[number, [START, STOP]] = start, stop if trainable else start
                self._factors[number], self._frozen[number] = array.factors, not trainable
                if not trainable:
                    self._net._grads[start:stop] = 0  # no pass will write them
        self.trainable = tuple(layer[0] for layer in settings.layers)
        self.adopted = settings

    def part(self, start: int, stop: int, bounds: Ints) -> Part:
        """Return a stretch of the parameters, with `bounds` that count from its start."""
        values = [array[start:stop] for array in (self._net._params, *self.moments)]
        saved, grads = self._saved[len(values) * start : len(values) * stop], self._net._grads
        return Part(self._rule, values, saved, grads[start:stop], bounds, self._factors)

    def actions(
        self,
        parts: list[tuple[Part, Chunks]],
        clips_norm: bool,
        losses: Floats,
        counts: Ints,
        rows: int,
    ) -> list[Action]:
        """Update the `parts`, each under its cut, and record the step."""
        clock, settings, ends = self.clock, self._values, np.cumsum([c.last for _, c in parts])
        penalties, squares = np.zeros(ends[-1]), np.zeros(ends[-1] if clips_norm else 0)
        measure, move = [], []
        for (part, spans), end in zip(parts, ends, strict=True):
            own, (params, *moments) = slice(end - spans.last, end), part.values
            gradient = part.grads, part.bounds.ravel(), part.factors.ravel()
            moved = params, moments[0], moments[-1], part.saved, penalties[own]
            given = squares, self.rates, clock, settings, spans
            measure += [gradient_squares.bind(squares[own], params, *gradient, settings, spans)]
            move += [part.rule.update.bind(*moved, *gradient, *given)]
        totals = self._loss_weights, penalties, self._net._state, rows
        finish = finish_step.bind(self.record.ravel(), clock, losses, counts, *totals)
        return [measure, move, finish] if clips_norm else [move, finish]


class RowSets:
    """What all lazy programs know of one table: the sets of `kernels.step.lazy`."""

    def __init__(self, grads: Floats, rows: int) -> None:
        self.grads = grads
        self.used, self.changed = np.zeros((2, 1 + 2 * rows), np.int64)


class LazyUpdate:
    """An update in parts: the used rows of each of a plan's lazy tables, and all between those."""

    def __init__(self, net: Net, update: Update, plan: Plan) -> None:
        self._update, self._plan = update, plan
        self.row_sets: list[RowSets] = []  # for each of `_tables`
        self.parts: list[tuple[Part, Chunks]] = []
        self._between: list[Part] = []
        self._tables: list[Part] = []  # at their full size
        self._origins: list[
            tuple[Ints, Ints, Ints]
        ] = []  # a part's bounds, the net's, and its start
        self._sums: list[list[Call]] = []  # for each table, in order
        self._takes: list[Call] = []
        self.puts: list[Call] = []  # after the rule's passes
        at = 0
        for number, array in enumerate(net._parameters.segments):
            if table := plan.lazy_tables.get(address(net._grads[array.start :])):
                self._add_between(at, array.start)
                self._add_table(number, update.part(array.start, array.stop, update.bounds), table)
                at = array.stop
        self._add_between(at, net._params.size)

    @property
    def takes(self) -> list[Action]:
        """What fills the small tables, after the backward pass."""
        turns = itertools.zip_longest(*self._sums)
        return [*(list(filter(None, turn)) for turn in turns), self._takes]

    def _add(self, part: Part) -> None:
        self.parts.append((part, self._plan.batch.flat(part.grads.size, streams=2)))

    def _add_between(self, start: int, stop: int) -> None:
        if start < stop:
            part = self._update.part(start, stop, np.zeros_like(self._update.bounds))
            self._origins.append((part.bounds, self._update.bounds, np.array([start, start, 0])))
            self._between.append(part)
            self._add(part)

    def _add_table(self, number: int, whole: Part, table: LazyTable) -> None:
        plan, width, most = self._plan, table.width, sum(use.most for use in table.uses)
        sets = self._update.row_sets.setdefault(number, RowSets(whole.grads, table.rows))
        self.row_sets.append(sets)
        self._tables.append(whole)

        # The small table. What its rule's pass saves is `unread`, since `take_rows` does that job.
        rows = min(max(most, 1), table.rows)
        grads, *values = (plan.unchunked(rows * width) for _ in range(1 + len(whole.values)))
        sums, homes = plan.totals(rows * width, cut(1, 1)), plan.indices(rows)
        rule = updates.SPARSE_ADAM if whole.rule is updates.ADAM else whole.rule
        unread, bounds = plan.unchunked(len(values) * grads.size), np.zeros(3, np.int64)
        self._add(Part(rule, values, unread, grads, bounds, whole.factors[number]))
        self._origins.append((bounds, whole.bounds[number], np.zeros(3, np.int64)))

        used = sets.used, width
        self._sums.append(
            [
                lazy.forget_rows.bind(whole.grads, *used),
                *(use.kernel.bind(sums, *used, *use.operands) for use in table.uses),
                lazy.close_rows.bind(grads, bounds, homes, sets.changed, sums, *used),
            ]
        )
        self.puts.append(lazy.put_rows.bind(whole.grads, grads, *used))
        for small, (live, saved) in zip(values, whole.with_saved(), strict=True):
            self._takes.append(lazy.take_rows.bind(small, saved, live, homes, *used))
            self.puts.append(lazy.put_rows.bind(live, small, *used))

    def run(self, program: Program, count: int) -> None:
        """Follow the layers' settings as they are now, and take `count` steps."""
        for bounds, of_net, start in self._origins:
            np.subtract(of_net, start, out=bounds)
        for sets in self.row_sets:
            sets.changed[lazy.COUNT] = 0
        program.run(count)

    def undo(self) -> None:
        for part in self._between:
            part.undo()
        for table, sets in zip(self._tables, self.row_sets, strict=True):
            count, shape = sets.changed[lazy.COUNT], (sets.changed.size // 2, -1)
            rows = sets.changed[lazy.MEMBERS :][:count]
            for live, saved in table.with_saved():
                live.reshape(shape)[rows] = saved.reshape(shape)[:count]
