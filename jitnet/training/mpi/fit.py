"""A fit in which the ranks take each decision together."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from jitnet.data import Batch
from jitnet.errors import DivergenceError
from jitnet.net.scoring import Scores
from jitnet.runtime import Ints
from jitnet.training.fit import Fit
from jitnet.training.mpi.agreement import agree
from jitnet.training.mpi.ranks import Disagreement, Purpose, Ranks
from jitnet.training.mpi.steps import is_empty, shares, take_step
from jitnet.training.validation import NO_VALIDATION, logs_of

RUN_OUT = -1  # in place of a number of rows, from a rank whose batches have ended


class SharedFit(Fit):
    def __init__(self, ranks: Ranks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks = ranks
        if ranks.rank != 0:
            self.wants_progress = False
        self.facts: dict[str, object] = {"epochs": self.epochs, "x and y": "its own batches"}
        self.facts["metrics"] = self.metrics

    def _check_arrays(self, data: Batch, shuffle: bool) -> None:
        self.facts |= {"x and y": data.fingerprint(), "shuffle": shuffle}

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Batch:
        return Batch() if is_empty(batch[0]) else super()._checked_batch(batch, class_weight)

    def _target_scales(self, batches: Iterable[Batch]) -> dict[str, Any]:
        """All take those of the first rank that has any."""
        if not self.net._unscaled:
            return {}
        answers = self.ranks.exchange(Purpose.CALLING_FIT, super()._target_scales(batches))
        return next(filter(None, answers), {})

    def _run(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        agree(self.learner, self.ranks, Purpose.CALLING_FIT, **self.facts)
        self._share_validation()
        super()._run(train_epoch, steps)
        # A callback may have restored weights, or be writing a file, on rank 0 alone.
        agree(self.learner, self.ranks, Purpose.BETWEEN_EPOCHS)

    def _fingerprint(self) -> str:
        """Each rank may have data of its own, but all must resume their callbacks, or none."""
        return ", ".join(sorted(set(filter(None, self._marks)))) or super()._fingerprint()

    def _goes_on(self) -> bool:
        stopping = self.ranks.roll_call(Purpose.BETWEEN_EPOCHS, self.learner.is_stopping)
        if self.epoch == self.epochs or stopping.any():
            return False
        agree(self.learner, self.ranks, Purpose.BETWEEN_EPOCHS)
        return True

    def _epoch_on_arrays(self, data: Batch, order: Ints) -> None:
        """Take runs of as many steps as every rank can afford."""
        learner, ranks = self.learner, self.ranks
        batch_size, in_place = learner.settings.batch_size, data.is_flat()
        columns_for = cache(data.columns_for)
        while left := data.rows - self.rows:
            size = min(batch_size, left)
            own = shares(self.rows, self.rows + size, ranks.size)[ranks.rank]
            step = learner.program_for(columns_for(size), size, own.stop - own.start)
            most = step.affordable(left // size) if in_place and not self.audience.of_steps else 1
            mosts, stopping = ranks.roll_call(Purpose.TAKING_A_STEP, most, learner.is_stopping)
            if stopping.any() and self.rows:
                return
            # A step moves the cursor by the whole batch, and so to this rank's rows of the next.
            source = data, order, own.start
            if not in_place:
                source = data.take(order[own] if order.size else own).flat(), order[:0], 0
            report, first_row = partial(self._record, size), own.start - self.rows
            self.audience.pause(learner.run(step, *source, int(mosts.min()), report, first_row))

    def _epoch_on_batches(self, batches: Iterator[Batch]) -> None:
        """Step until every rank's batches have ended, or any rank has been told to stop."""
        learner, ranks = self.learner, self.ranks
        while True:
            own = next(batches, None)
            offer = (RUN_OUT, False) if own is None else (own.rows, own.is_masked)
            answers = ranks.roll_call(Purpose.TAKING_A_STEP, *offer, learner.is_stopping)
            offers, masked, stopping = answers
            if offers.max() == RUN_OUT or (stopping.any() and self.rows):
                return
            rows = [max(offer, 0) for offer in offers.tolist()]
            if any(rows):
                shared = own or Batch(), rows, bool(masked.any()), partial(self._record, sum(rows))
                self.audience.pause(take_step(learner, ranks.rank, *shared))

    def _share_validation(self) -> None:
        """Keep a share of validation data that all ranks hold, and all of this rank's own."""
        data = self.validation and self.validation.source
        own_mark = self.validation and self.validation.fingerprint
        self._marks = marks = self.ranks.exchange(Purpose.CALLING_FIT, own_mark)
        if self.metrics and not any(marks):
            raise Disagreement(NO_VALIDATION)
        if self.validation and isinstance(data, Batch) and len(set(marks)) == 1:
            own = shares(0, data.rows, self.ranks.size)[self.ranks.rank]
            self.validation.source = data.take(own)

    def _validate(self) -> dict[str, float]:
        signature = self.net._signature
        outcome: tuple[Any, ...] | str = ()
        try:
            if self.validation:
                own = self.validation.scores(self.net._inference, signature)
                outcome = own.rows, own.totals, own.evaluations
        except DivergenceError as error:
            outcome = f"Validating on rank {self.ranks.rank}: {error}"
        scores = Scores(signature.heads)
        for answer in self.ranks.exchange(Purpose.VALIDATING, outcome):
            if isinstance(answer, str):
                raise DivergenceError(answer, self.learner.steps)
            if answer:
                scores.merge(*answer)
        return logs_of(scores, signature, self.metrics) if scores.rows else {}
