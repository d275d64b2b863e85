"""Synchronous data-parallel training. Imported only when a Trainer is given a communicator.

Each rank takes its own rows of a batch forward and backward. One all-reduce then gives all ranks
the whole batch's gradient, and each makes the same update to its own copy of the model.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from jitnet.data.samples import Array
from jitnet.data.targets import Targets
from jitnet.engine.plan import Action
from jitnet.errors import DivergenceError
from jitnet.net import Net
from jitnet.net.inference import IN_TURN
from jitnet.runtime.arrays import NOTHING, Doubles, Floats, Ints
from jitnet.runtime.clock import CURSOR, FIRST_ROW, HALT
from jitnet.training.callbacks import Callback
from jitnet.training.data import Data, Format, checked_data
from jitnet.training.fit import Fit
from jitnet.training.mpi.ranks import Disagreement, Purpose, Ranks, ranks_of
from jitnet.training.step import Recipe, Step
from jitnet.training.update import Update

if TYPE_CHECKING:
    from jitnet.training.trainer import Trainer

NO_ROWS = Data(NOTHING, NOTHING, NOTHING, NOTHING, Format((), False, False, False, False))
RUN_OUT = -1  # in place of a number of rows, from a rank whose batches have ended
COMPARED_ROWS = 64
SETTINGS = ("batch_size", "l1", "l2", "clip_norm", "clip_value", "augment", "convention")

# One step


class SharedStep(Step):
    """A step with an all-reduce between its gradient and its update."""

    def __init__(self, ranks: Ranks, net: Net, recipe: Recipe, update: Update, clock: Ints):
        self._ranks = ranks
        super().__init__(net, recipe, update, clock)

    def burst_length(self, most: int) -> int:
        return most  # the ranks have agreed on it

    def _gradient(self, net: Net, recipe: Recipe) -> tuple[list[Action], Floats]:
        own_actions, own_losses = (
            super()._gradient(net, recipe) if recipe.own_rows else ([], NOTHING)
        )
        share, clock = np.float32(recipe.own_rows / recipe.rows), self._plan.clock
        message = np.zeros(net._grads.size + net._state.size + 1, np.float32)
        gradient, state_change, loss = np.split(message, [net._grads.size, -1])
        state_before = np.empty_like(net._state)

        @np.errstate(all="ignore")  # the update finds whatever is not finite, on every rank
        def pool() -> None:
            if recipe.own_rows:
                np.multiply(net._grads, share, out=gradient)
                # Averaging the change, not the state, leaves constants exactly as they are.
                np.multiply(net._state - state_before, share, out=state_change)
                loss[0] = np.nan if clock[HALT] else own_losses.sum(dtype=np.float64)
            else:
                message[:] = 0
            self._ranks.add_up(message)
            net._grads[:], net._state[:] = gradient, state_before + state_change

        return [partial(np.copyto, state_before, net._state), *own_actions, pool], loss


def shared_step(trainer: "Trainer", ranks: Ranks, rows: int, format: Format, own_rows: int) -> Step:
    recipe = trainer._recipe(rows, format, own_rows)
    return trainer._stepper.step_for(recipe, partial(SharedStep, ranks))


@contextmanager
def rows_from(first_row: int, clock: Ints) -> Iterator[None]:
    """Tell dropout and augmentation where this rank's rows start in the whole batch."""
    clock[FIRST_ROW] = first_row
    try:
        yield
    finally:
        clock[FIRST_ROW] = 0  # a saved trainer may go on alone


def take_step(
    trainer: "Trainer",
    ranks: Ranks,
    own: Data,
    rows_by_rank: Sequence[int],
    report: Callable[[Doubles], None] | None = None,
) -> float:
    """Step on the batch that is every rank's rows, one after another. Return its score."""
    step = shared_step(trainer, ranks, sum(rows_by_rank), own.format, len(own.x))
    stepper = trainer._stepper
    stepper.clock[CURSOR] = 0
    with rows_from(sum(rows_by_rank[: ranks.rank]), stepper.clock):
        stepper.burst(step, own.converted(), IN_TURN, trainer.optimizer.lr, report=report)
    return float(step.record[0, 1])


def step(trainer: "Trainer", ranks: Ranks, *batch: Any) -> float:
    """`Trainer.step`. A batch that all ranks hold is shared out, and different ones are joined."""
    net = trainer.net
    own = NO_ROWS if is_empty(batch[0]) else checked_data(net, net.classes, trainer.augment, *batch)
    agree(trainer, ranks, Purpose.CALLING_STEP)
    rows, digests = ranks.roll_call(Purpose.TAKING_A_STEP, len(own.x), digest(*own[:4])).tolist()
    if not any(rows):
        raise Disagreement("No data came: x has zero rows on every rank.")
    if len(set(digests)) == 1:
        spans = shares(0, len(own.x), ranks.size)
        own, rows = own.converted(spans[ranks.rank]), [span.stop - span.start for span in spans]
    return take_step(trainer, ranks, own, rows)


def shares(start: int, stop: int, count: int) -> list[slice]:
    """Cut a range of rows into `count` runs that are as even as can be."""
    edges = [start + (stop - start) * number // count for number in range(count + 1)]
    return list(map(slice, edges, edges[1:]))


def is_empty(x: Any) -> bool:
    return tuple(getattr(x, "shape", ()))[:1] == (0,)


# Keeping the ranks alike


def join(trainer: "Trainer", comm: Any) -> Ranks | None:
    if ranks := ranks_of(comm):
        with ranks:
            agree(trainer, ranks, Purpose.MAKING_A_TRAINER)
    return ranks


def agree(trainer: "Trainer", ranks: Ranks, purpose: Purpose, **facts: object) -> None:
    """Refuse settings and `facts` that differ, and hand out rank 0's model if models do."""
    net, stepper = trainer.net, trainer._stepper
    settings = {name: getattr(trainer, name) for name in SETTINGS}
    settings |= {"net": net, "classes": net.classes, "optimizer": trainer.optimizer}
    settings["layer settings"] = net.winograd, trainer._layer_settings()
    # A function prints with its address, which is each process's own.
    texts = {
        name: re.sub(" at 0x\\w+", "", repr(fact)) for name, fact in (settings | facts).items()
    }
    progress = net.seed, trainer.steps, trainer.epochs
    answers = ranks.exchange(purpose, (texts, progress, digest(net._params, net._state)))

    first_texts, (seed, _, epochs), _ = answers[0]
    for rank, (its_texts, _, _) in enumerate(answers):
        for name, text in first_texts.items():
            if its_texts.get(name) != text:
                raise Disagreement(
                    f"The ranks differ in their {name}: rank 0 has {text}, "
                    f"and rank {rank} has {its_texts.get(name)}."
                )
    if any(answer[1:] != answers[0][1:] for answer in answers):
        missed_steps = stepper.update.missed_steps
        for values in (
            net._params,
            net._state,
            stepper.update.moments,
            stepper.clock,
            missed_steps,
        ):
            ranks.broadcast(values)
        stepper.update.resume(trainer.steps, missed_steps)
        net._restart(seed, net._tape.training_passes)
        trainer._epochs = epochs


def digest(*arrays: Array) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def fingerprint(*arrays: Array) -> str:
    """Tell data sets apart by their length and a few rows, without reading them whole."""
    rows = len(arrays[0])
    picked = np.linspace(0, rows - 1, COMPARED_ROWS, dtype=np.intp)
    checksum = digest(*(array[picked].astype(np.float32) for array in arrays if array.size))
    return f"{rows} rows with checksum {checksum:08x}"


# Fit


class SharedFit(Fit):
    """A fit in which the ranks take each decision together."""

    def __init__(
        self, trainer: "Trainer", epochs: int, callbacks: list[Callback], progress: bool | None
    ) -> None:
        self.ranks = cast(Ranks, trainer._ranks)
        super().__init__(trainer, epochs, callbacks, progress if self.ranks.rank == 0 else False)
        self.facts: dict[str, object] = {"epochs": epochs, "x and y": "its own batches"}

    def _check_arrays(self, data: Data, shuffle: bool) -> None:
        self.facts |= {"x and y": fingerprint(*data[:4]), "shuffle": shuffle}

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Data:
        return NO_ROWS if is_empty(batch[0]) else super()._checked_batch(batch, class_weight)

    def _run(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        agree(self.trainer, self.ranks, Purpose.CALLING_FIT, **self.facts)
        self._share_validation()
        super()._run(train_epoch, steps)
        # A callback may have restored weights, or be writing a file, on rank 0 alone.
        agree(self.trainer, self.ranks, Purpose.BETWEEN_EPOCHS)

    def _goes_on(self) -> bool:
        stopping, _ = self.ranks.roll_call(Purpose.BETWEEN_EPOCHS, self.trainer._stopping)
        if self.epoch == self.epochs or stopping.any():
            return False
        agree(self.trainer, self.ranks, Purpose.BETWEEN_EPOCHS)
        return True

    def _epoch_on_arrays(self, data: Data, order: Ints) -> None:
        """Take bursts of as many steps as every rank can afford."""
        trainer, ranks, clock = self.trainer, self.ranks, self.trainer._stepper.clock
        batch_size, in_place = trainer.batch_size, data.is_flat()
        while left := len(data.x) - self.rows:
            size = min(batch_size, left)
            own = shares(self.rows, self.rows + size, ranks.size)[ranks.rank]
            step = shared_step(trainer, ranks, size, data.format, own.stop - own.start)
            most = step.affordable(left // size) if in_place and not self.step_callbacks else 1
            mosts, stopping = ranks.roll_call(Purpose.TAKING_A_STEP, most, trainer._stopping)
            if stopping.any() and self.rows:
                return
            source = data, order
            if not in_place:
                source = data.converted(order[own] if order.size else own), IN_TURN
            # A step moves the cursor by the whole batch, and so to this rank's rows of the next.
            clock[CURSOR] = own.start if in_place else 0
            with rows_from(own.start - self.rows, clock):
                lr, report = trainer.optimizer.lr, partial(self._record, size)
                trainer._stepper.burst(step, *source, lr, int(mosts.min()), report)
            self._end_burst(float(step.record[0, 1]))

    def _epoch_on_batches(self, batches: Iterator[Data]) -> None:
        """Step until every rank's batches have ended, or any rank has been told to stop."""
        trainer, ranks = self.trainer, self.ranks
        while True:
            own = next(batches, None)
            offer = RUN_OUT if own is None else len(own.x)
            offers, stopping = ranks.roll_call(Purpose.TAKING_A_STEP, offer, trainer._stopping)
            if offers.max() == RUN_OUT or (stopping.any() and self.rows):
                return
            rows = [max(offer, 0) for offer in offers.tolist()]
            if any(rows):
                report = partial(self._record, sum(rows))
                self._end_burst(take_step(trainer, ranks, own or NO_ROWS, rows, report))

    def _share_validation(self) -> None:
        """Keep a share of validation data that all ranks hold, and all of this rank's own."""
        mark = self.validation and fingerprint(self.validation[0], self.validation[1].values)
        if len(set(self.ranks.exchange(Purpose.CALLING_FIT, mark))) == 1 and self.validation:
            x, targets = self.validation
            span = shares(0, len(x), self.ranks.size)[self.ranks.rank]
            own = x[span], Targets(targets.values[span], targets.are_indices)
            self.validation = own if span.stop > span.start else None

    def _validate(self) -> dict[str, float]:
        rows = len(self.validation[0]) if self.validation else 0
        outcome: dict[str, float] | str
        try:
            outcome = super()._validate()
        except DivergenceError as error:
            outcome = f"Validating on rank {self.ranks.rank}: {error}"
        answers = self.ranks.exchange(Purpose.VALIDATING, (rows, outcome))
        total = sum(rows for rows, _ in answers)
        logs: dict[str, float] = {}
        for rows, outcome in answers:
            if isinstance(outcome, str):
                raise DivergenceError(outcome, self.trainer.steps)
            for name, value in outcome.items():
                logs[name] = logs.get(name, 0.0) + rows * value
        return {name: value / total for name, value in logs.items()}
