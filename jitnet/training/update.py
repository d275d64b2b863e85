"""The end of a step: the optimizer's moments, and the passes that change the weights.

Only what learns takes part. An array gets its moments at its first step, and keeps them if it is
frozen later. The gradient of an array that never learns is never written, and so takes no memory.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.engine import Action, NodePlan
from jitnet.engine.cuts import Cuts
from jitnet.engine.plan import LazyTable
from jitnet.kernels.step import lazy, updates
from jitnet.kernels.step.rules import Hyper
from jitnet.kernels.step.updates import AT_ONCE, COMMIT, TRIAL, Adjustments, Rule
from jitnet.layers.tracing import Parameters
from jitnet.runtime import NOTHING, Call, Doubles, Floats, Ints
from jitnet.runtime.clock import STEP
from jitnet.weights.memory import require_memory

Flags = NDArray[np.bool_]  # one for each array of parameters

LONGEST_RUN = 4096  # in steps
MOST_COPIED = 1 << 24  # if more parameters than this learn, no copy is kept for undoing a step


class Stretch(NamedTuple):
    """Some arrays that lie end to end: what one call of a rule's pass works on."""

    rule: Rule
    values: list[Floats]  # the parameters, and then their moments
    grads: Floats
    edges: Ints
    missed: Ints
    factors: Floats
    saved: Floats  # the `values` from before this run, or nothing

    def with_saved(self) -> Iterator[tuple[Floats, Floats]]:
        return zip(self.values, np.split(self.saved, len(self.values)), strict=True)

    def undo(self) -> None:
        for live, saved in self.with_saved():
            live[:] = saved


class UsedRows:
    """What all lazy programs know of one table: the two sets of `kernels.step.lazy`."""

    def __init__(self, grads: Floats, rows: int) -> None:
        self.grads = grads
        self.in_step, self.in_run = np.zeros((2, 1 + 2 * rows), np.int64)


class OptimizerState:
    """The buffers that the update passes of all a Trainer's programs share.

    Step i of a run reads `rates[i]`, and writes to `results[i]` its loss, its score, each head's
    loss, and then how many samples, pixels or steps each of those is a mean over.
    """

    def __init__(self, parameters: Parameters, rule: Rule, clock: Ints, weights: Doubles) -> None:
        self.parameters, self.rule, self.clock, self.loss_weights = parameters, rule, clock, weights
        self.rates = np.zeros(LONGEST_RUN, np.float32)
        self.results = np.zeros((LONGEST_RUN, 2 + 2 * weights.size))
        self.constants: Doubles = np.zeros(len(Adjustments._fields + Hyper._fields))
        self.used_rows: dict[int, UsedRows] = {}  # by the number of their array
        self._edges = np.array([0, *(array.stop for array in parameters.segments)], np.int64)
        self._sizes = np.diff(self._edges)
        self.factors = np.zeros((self._sizes.size, 3), np.float32)
        self.learns: Flags = np.zeros(self._sizes.size, bool)
        self._missed, self._counted_until = np.zeros_like(self._sizes), 0
        self._hold(np.zeros((rule.moments, 0), np.float32), self.learns)

    # What is saved

    @property
    def missed_steps(self) -> Ints:
        """For each array, how many of the steps so far it has spent frozen."""
        recent = ~self.learns * (int(self.clock[STEP]) - self._counted_until)
        return np.asarray(self._missed + recent)

    @property
    def moments(self) -> Floats:
        """A row for each moment, with the arrays that have taken a step end to end."""
        has_stepped = self.missed_steps < self.clock[STEP]
        return self._laid_out(self._moments, self._has_moments, has_stepped)

    def resume(self, steps: int, missed_steps: Any, moments: Floats) -> None:
        """Go on from saved counts, with `moments` as its own. They may span every array."""
        given, arrays = np.ones_like(self.learns), self.parameters.segments
        if missed_steps is None:  # unrecorded, but an array without moments has never moved
            unmoved = [not (a.trainable or moments[:, a.start : a.stop].any()) for a in arrays]
            missed_steps = steps * np.array(unmoved, np.int64)
        if len(missed_steps) != len(arrays):
            raise ValueError(f"missed_steps must count for each of the {len(arrays)} arrays.")
        has_stepped = np.less(missed_steps, steps)
        if moments.shape[1:] != (self._sizes.sum(),):
            given = has_stepped
        shape = self.rule.moments, int(self._sizes[given].sum())
        if moments.shape != shape or moments.dtype != np.float32:
            raise ValueError(
                f"the optimizer's moments are {moments.dtype} of shape {moments.shape}, "
                f"but must be float32 of shape {shape}."
            )
        self._hold(self._laid_out(moments, given, has_stepped), has_stepped)
        self._missed[:] = missed_steps
        self.clock[STEP] = self._counted_until = steps

    def _laid_out(self, moments: Floats, given: Flags, wanted: Flags) -> Floats:
        """Turn the moments of the `given` arrays into those of the `wanted`. New ones are 0."""
        if np.array_equal(given, wanted):
            return moments
        old, new = (np.cumsum([0, *self._sizes * flags]) for flags in (given, wanted))
        result = np.zeros((len(moments), new[-1]), np.float32)
        for n in np.flatnonzero(given & wanted):
            result[:, new[n] : new[n + 1]] = moments[:, old[n] : old[n + 1]]
        return result

    def _hold(self, moments: Floats, of_arrays: Flags) -> None:
        self._moments, self._has_moments, self._saved = moments, of_arrays, NOTHING

    # What learns

    def has_moments_for(self, learns: Flags) -> bool:
        return bool(self._has_moments[learns].all())

    def let_learn(self, learns: Flags) -> None:
        """Choose the arrays that steps update. If any lacks moments, all the moments move."""
        if not self.has_moments_for(learns):
            wanted, total = self._has_moments | learns, int(self._sizes.sum())
            size = self.size_of(wanted)  # each has a gradient and moments, and perhaps a copy
            floats = (1 + self.rule.moments) * size * (1 if size > MOST_COPIED else 2)
            require_memory(total + floats, f"Training a net of {total:,} parameters")
            self._hold(self._laid_out(self._moments, self._has_moments, wanted), wanted)
        counts = self.missed_steps, int(self.clock[STEP])
        (self._missed[:], self._counted_until), self.learns = counts, learns

    def bounds_of(self, chosen: Flags) -> list[tuple[int, int]]:
        """Return the first and the stop of each unbroken stretch of chosen arrays."""
        turns = np.flatnonzero(np.diff(chosen & (self._sizes > 0), prepend=False, append=False))
        return list(zip(turns[::2].tolist(), turns[1::2].tolist(), strict=True))

    def span(self, first: int, stop: int) -> slice:
        """Return where these arrays lie among the parameters."""
        return slice(int(self._edges[first]), int(self._edges[stop]))

    def size_of(self, chosen: Flags) -> int:
        return int(self._sizes[chosen].sum())

    def stretch(self, first: int, stop: int, saves: bool) -> Stretch:
        span, copies, saved = self.span(first, stop), 1 + self.rule.moments, NOTHING
        start = int(self._sizes[:first][self._has_moments[:first]].sum())
        end = start + span.stop - span.start
        if saves:
            if not self._saved.size:
                self._saved = np.empty(copies * self._moments.shape[1], np.float32)
            saved = self._saved[copies * start : copies * end]
        values = [self.parameters.values[span], *self._moments[:, start:end]]
        edges = self._edges[first : stop + 1] - span.start
        by_array = edges, self._missed[first:stop], self.factors[first:stop].ravel()
        return Stretch(self.rule, values, self.parameters.grads[span], *by_array, saved)


class LazyRows:
    """The passes that copy a table's used rows into a small one, and back once that is updated."""

    def __init__(
        self, state: OptimizerState, number: int, table: LazyTable, plan: NodePlan
    ) -> None:
        whole = state.stretch(number, number + 1, saves=True)
        used = state.used_rows.setdefault(number, UsedRows(whole.grads, table.rows))
        self.number, self.used, self._whole, self._width = number, used, whole, table.width
        most = min(max(sum(use.most for use in table.uses), 1), table.rows)
        grads, *values = (plan.per_run(most * table.width) for _ in range(1 + len(whole.values)))
        sums, homes = plan.per_run(grads.size, np.float64), plan.per_run(most, np.int64)
        rule = updates.SPARSE_ADAM if whole.rule is updates.ADAM else whole.rule
        edges, rows = np.zeros(2, np.int64), (used.in_step, table.width)
        self.small = Stretch(rule, values, grads, edges, whole.missed, whole.factors, NOTHING)
        self.sums = [  # in this order
            lazy.forget_rows.bind(whole.grads, *rows),
            *(use.kernel.bind(sums, *rows, *use.operands) for use in table.uses),
            lazy.close_rows.bind(grads, edges, homes, used.in_run, sums, *rows),
        ]
        self.takes: list[Call] = []
        self.puts = [lazy.put_rows.bind(whole.grads, grads, *rows)]
        for small, (live, saved) in zip(values, whole.with_saved(), strict=True):
            self.takes.append(lazy.take_rows.bind(small, saved, live, homes, *rows))
            self.puts.append(lazy.put_rows.bind(live, small, *rows))

    def undo(self) -> None:
        rows = self.used.in_run[lazy.MEMBERS :][: self.used.in_run[lazy.COUNT]]
        for live, saved in self._whole.with_saved():
            live.reshape(-1, self._width)[rows] = saved.reshape(-1, self._width)[: len(rows)]


class Update:
    """The update in one program, which may be undone if the step was not finite.

    It writes in place, and only then knows whether all was finite. So the first step of a run saves
    what it overwrites, and the others pay nothing. For a large net that copy would nearly double
    the memory. Its update is tried first, with nothing written, and then made if it was finite.
    """

    def __init__(self, state: OptimizerState, tables: Sequence[LazyRows], *, may_try: bool) -> None:
        self._state, self._tables, whole = state, tables, state.learns.copy()
        whole[[table.number for table in tables]] = False
        self.used_rows = tuple(table.used for table in tables)
        self.tries_first = may_try and state.size_of(whole) > MOST_COPIED
        saves = not self.tries_first
        self._stretches = [state.stretch(*each, saves) for each in state.bounds_of(whole)]

    def actions(
        self, cuts: Cuts, clips_norm: bool, losses: Floats, counts: Ints, rows: int
    ) -> list[Action]:
        """Update what learns, and write the step's results."""
        state, tables = self._state, self._tables
        stretches = [*self._stretches, *(table.small for table in tables)]
        chunks = [cuts.flat(stretch.grads.size, streams=2) for stretch in stretches]
        ends = np.cumsum([0, *(each.last for each in chunks)])
        penalties, squares = np.zeros(ends[-1]), np.zeros(ends[-1] if clips_norm else 0)
        self._penalties, self._first_chunks = penalties, ends[:-1]
        shared = squares, state.rates, state.clock, state.constants
        measures, moves, commits = [], [], []
        for number, (stretch, spans) in enumerate(zip(stretches, chunks, strict=True)):
            own, (params, *moments) = slice(*ends[number : number + 2]), stretch.values
            rule, _, grads, edges, missed, factors, saved = stretch
            if clips_norm:
                inputs = params, grads, edges, factors, state.constants
                measures.append(updates.gradient_squares.bind(squares[own], *inputs, spans))
            written = params, moments[0], moments[-1], saved, penalties[own]
            arguments = *written, grads, edges, missed, factors, *shared
            is_trial = self.tries_first and number < len(self._stretches)
            moves.append(rule.update.bind(*arguments, TRIAL if is_trial else AT_ONCE, spans))
            if is_trial:
                commits.append(rule.update.bind(*arguments, COMMIT, spans))
        totals = state.loss_weights, penalties, state.parameters.state, rows
        finish = updates.finish_step.bind(
            state.results.ravel(), state.clock, losses, counts, *totals
        )
        sums = itertools.zip_longest(*(table.sums for table in tables))
        return [
            *(list(filter(None, turn)) for turn in sums),
            [call for table in tables for call in table.takes],
            measures,
            moves,
            [call for table in tables for call in table.puts],
            finish,
            commits,
        ]

    def run_whole(self, passes: Callable[[], None]) -> None:
        """Make passes that Python calls one by one, and take them back if Ctrl-C comes between."""
        self._penalties.fill(-np.inf)  # a pass that has moved its stretch has written its penalty
        try:
            passes()
        except BaseException:
            for stretch, chunk in zip(self._stretches, self._first_chunks, strict=True):
                if self._penalties[chunk] != -np.inf:
                    stretch.undo()
            raise

    def undo(self) -> None:
        """Put back the parameters and moments from before the last run."""
        for table in self._tables:
            table.undo()
        for stretch in () if self.tries_first else self._stretches:
            stretch.undo()
