"""One training step as a program: gather, forward, loss, backward, update."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.data import Column, Head
from jitnet.engine import TRAINING, Action, MemoryBlock, Plan, Program, Signal, costs_of
from jitnet.engine.cuts import Cuts
from jitnet.engine.lowering import lazy_tables_of
from jitnet.engine.plan import LazyTable
from jitnet.engine.tape import PlainRun
from jitnet.graph import Graph, Spec
from jitnet.kernels.losses import count_kept
from jitnet.losses import LossInputs
from jitnet.net.assembly import Feed, ProgramSource, assemble, new_plan
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.runtime.native.words import address
from jitnet.support import Shape
from jitnet.training.augment import Augment
from jitnet.training.update import LONGEST_RUN, LazyRows, OptimizerState, Update

RUN_SECONDS = 0.1  # how long Python, and with it Ctrl-C and the progress bar, may have to wait
USUAL_STEPS = 16  # of a sequence, for what must not depend on the data

CountAdder: TypeAlias = Callable[[Ints, Ints], Action]


class StepKey(NamedTuple):
    """All that a step's program is made from, apart from the net's graph."""

    rows: int
    own_rows: int  # fewer than `rows` when processes share the batch
    columns: tuple[Column, ...]
    augment: Augment | None
    clips_norm: bool
    lazy: bool
    trainable: tuple[bool, ...]  # each layer's
    counts_kept: bool  # a mean leaves out the pixels that a mask or a shift does
    any_masked: bool  # when processes share the batch: some have a "kept" column, if not this one

    def counts_anew(self, head: Head) -> bool:
        """Tell whether a head's loss is a mean over a number that each step must find."""
        is_masked = self.any_masked or any(column.role == "kept" for column in self.columns)
        is_shifted = self.augment and any(self.augment.shift) and head.has_image_targets
        return bool(head.spec.steps or (self.counts_kept and (is_masked or is_shifted)))


def scored_graph(graph: Graph, heads: Iterable[str]) -> Graph:
    """Return the part of a net that the losses of these heads read."""
    return graph.giving({name: graph.outputs[name] for name in heads})


def _update_cuts(graph: Graph, rows: int) -> Cuts:
    """Cut by the whole batch, so that processes which share it all round alike."""
    costs = [cost.times(USUAL_STEPS) if cost.along else cost for cost in costs_of(graph)]
    return Cuts(rows, costs, gradients=True)


class TrainingFeed(Feed):
    """It also augments images, and counts what each head's loss is a mean over.

    When processes share the batch, `counter(own, total)` gives the action that adds up a count.
    """

    def __init__(
        self, plan: Plan, key: StepKey, heads: Mapping[str, Head], counter: CountAdder | None
    ) -> None:
        super().__init__(plan, key.columns)
        self._key, self._heads, self._counter = key, heads, counter
        # For each head: how many pixels or steps the whole batch has.
        self.counts = np.array([key.rows * head.spec.pixels for head in heads.values()], np.int64)
        self._count_of = dict(zip(heads, self.counts.reshape(-1, 1), strict=True))

    def inputs(self, specs: Mapping[str, Spec]) -> dict[str, Signal]:
        inputs = super().inputs(specs)
        # Threads wait for a count, so it comes before the passes that they could run in one go.
        for name, head in self._heads.items():
            if self._key.counts_anew(head):
                self._count(name, head)
        return inputs

    def _input(self, name: str, spec: Spec) -> Signal:
        x, augment = super()._input(name, spec), self._key.augment
        if x.spec != spec and not (augment and augment.crop):
            raise ValueError(
                f"augment stopped cropping during fit, but x has samples of {x.shape}."
            )
        return augment._wire(self._plan, x, spec) if augment and len(spec.shape) == 3 else x

    def _count(self, name: str, head: Head) -> None:
        plan, augment, kept = self._plan, self._key.augment, self.kept(name, head)
        if augment and (source := self._source_of_targets(name, head)):
            kept = augment._wire_kept(plan, kept, source, head.spec)
        own = np.zeros(1, np.int64) if self._counter else self._count_of[name]
        plan.forward(count_kept.bind(own, kept, plan.starts_of(head.spec)[-1:], head.spec.pixels))
        if self._counter:
            plan.forward(self._counter(own, self._count_of[name]))

    def loss_inputs(self, name: str, head: Head) -> LossInputs:
        given, augment = super().loss_inputs(name, head), self._key.augment
        if augment and (source := self._source_of_targets(name, head)):
            given = augment._wire_targets(self._plan, given, source, Spec(head.target_shape))
        if self._key.counts_anew(head):
            given = given._replace(divisor=(self._count_of[name], self._key.rows))
        return given

    def _source_of_targets(self, name: str, head: Head) -> Shape:
        """Return the height and width of targets as they are given, if they are images."""
        column = self.column("labels", name) or self.column("y", name)
        return column.shape[:2] if column and head.has_image_targets else ()


class StepProgram:
    """Give it one batch with `load`, or `point` it at many. Then `run` takes so many steps."""

    def __init__(
        self,
        model: ProgramSource,
        state: OptimizerState,
        key: StepKey,
        block: MemoryBlock,
        counter: CountAdder | None = None,
    ) -> None:
        self.model, self.state, self.key = model, state, key
        self.seconds: float | None = None  # what one step took, when last timed
        plan = new_plan(model, TRAINING, key.own_rows or 1, key.columns, state.clock)
        self.feed = feed = TrainingFeed(plan, key, model.heads, counter)
        tables = self._lazy_tables(plan) if key.lazy else {}
        gradient, losses = self._gradient(plan)
        lazy_rows = [LazyRows(state, *table, plan.node()) for table in tables.items()]
        self.update = Update(state, lazy_rows, may_try=True)
        cuts = _update_cuts(model.graph, key.rows)
        update = self.update.actions(cuts, key.clips_norm, losses, feed.counts, key.rows)
        program = Program([*gradient, *update], plan, block)
        self.own_floats, self.is_compiled = program.own_floats, program.is_compiled
        self.load, self.point = partial(feed.load, program), partial(feed.point, program)
        self.run, self.release = program.run, program.release

    def affordable(self, most: int) -> int:
        """Return how many steps, up to `most`, to take in one run."""
        if self.update.tries_first:  # its earlier steps could not be undone and taken again
            return 1
        return max(min(most, LONGEST_RUN, int(RUN_SECONDS / (self.seconds or np.inf))), 1)

    def run_length(self, most: int) -> int:
        return self.affordable(most) if self.is_compiled else 1

    def _lazy_tables(self, plan: Plan) -> dict[int, LazyTable]:
        """Tell the plan which weights are updated by rows. Return them by their array's number."""
        model, parameters, found = self.model, self.state.parameters, {}
        sparse = [column.name for column in self.key.columns if column.is_sparse]
        tables = lazy_tables_of(scored_graph(model.graph, model.heads), model.store, sparse)
        for number, array in enumerate(parameters.segments):
            start = address(parameters.grads[array.start :])
            if self.state.learns[number] and array.stop > array.start and start in tables:
                plan.lazy_tables[start] = found[number] = tables[start]
        return found

    def _gradient(self, plan: Plan) -> tuple[list[Action], Floats]:
        """Return the actions that fill the net's gradient, and the losses of each head in turn."""
        _, losses = assemble(plan, self.model, self.feed, self.model.heads)
        return [plan.preparation, *plan.forward_actions, *plan.backward_actions], losses.ravel()


class UpdateProgram:
    """Only the update, from the gradient as it stands. Like `backward`, it is on Numba's pool."""

    own_floats = 0

    def __init__(self, graph: Graph, state: OptimizerState, rows: int, clips_norm: bool) -> None:
        self.seconds: float | None = None
        self.update = Update(state, (), may_try=False)  # Ctrl-C could come between its passes
        counts, cuts = np.zeros(state.loss_weights.size, np.int64), _update_cuts(graph, rows)
        self._passes = PlainRun(self.update.actions(cuts, clips_norm, NOTHING, counts, rows))

    def run(self, count: int) -> None:
        for _ in range(count):
            self.update.run_whole(self._passes)

    def release(self) -> None:
        """It has been given no data."""
