"""Data-parallel training. Imported only when a Trainer is given a communicator.

Each rank takes its own rows of a batch forward and backward. One all-reduce then gives all ranks
the whole batch's gradient, and each makes the same update to its own copy of the model.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from jitnet.data import Batch
from jitnet.data.batch import digest
from jitnet.data.table_input import Table
from jitnet.engine import Action, Plan
from jitnet.errors import DivergenceError
from jitnet.layers import Gather
from jitnet.net.scoring import Scores
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.runtime.clock import HALT, SEED
from jitnet.runtime.native.words import address
from jitnet.support.configured import without_addresses
from jitnet.training.fit import Fit
from jitnet.training.learner import Learner, Report, weight_views
from jitnet.training.ranks import Disagreement, Purpose, Ranks, ranks_of
from jitnet.training.step_program import StepProgram
from jitnet.training.validation import NO_VALIDATION, logs_of

RUN_OUT = -1  # in place of a number of rows, from a rank whose batches have ended

# Keeping the ranks alike


def agree(learner: Learner, ranks: Ranks, purpose: Purpose, **facts: object) -> None:
    """Refuse settings and `facts` that differ, and hand out rank 0's model if models do."""
    net = learner.net
    tables = [each for each in net._wiring.inputs.values() if isinstance(each, Table)]
    settings = vars(learner.settings) | {
        "net": net,
        "classes": net.classes,
        "optimizer": learner.optimizer,
        "loss weights": net.loss_weights,
        "tables' checksums": [table._checksum for table in tables],
        "indices' checksums": [digest(p.indices) for p in net._parts if isinstance(p, Gather)],
        "layer settings": learner.layer_settings(),
    }
    texts = {name: without_addresses(repr(fact)) for name, fact in (settings | facts).items()}
    # A loop of steps would spend much of its time on checksums of weights that it leaves alone.
    is_routine = purpose is Purpose.CALLING_STEP and learner.steps > 0
    arrays = weight_views(net, frozen_too=not is_routine)
    counts = net.seed, learner.steps, learner.epochs, learner.has_legacy_rules
    digests = {name: digest(array) for name, array in arrays.items()}
    answers = ranks.exchange(purpose, (texts, counts, digests))

    for rank, (its_texts, _, _) in enumerate(answers):
        for name, text in answers[0][0].items():
            if its_texts.get(name) != text:
                raise Disagreement(
                    f"The ranks differ in their {name}: rank 0 has {text}, "
                    f"and rank {rank} has {its_texts.get(name)}."
                )
    if any(answer[1:] != answers[0][1:] for answer in answers):
        for name, array in weight_views(net, frozen_too=True).items():
            if len({answer[2].get(name) for answer in answers}) > 1:
                ranks.broadcast(array)
        _hand_out_resume_point(learner, ranks, purpose)


def _hand_out_resume_point(learner: Learner, ranks: Ranks, purpose: Purpose) -> None:
    net, point = learner.net, learner.resume_point()
    moments = point.pop("moments")
    offer = None if ranks.rank else (net.seed, moments.shape, point)
    seed, shape, point = ranks.exchange(purpose, offer)[0]
    if moments.shape != shape:
        moments = np.empty(shape, np.float32)
    ranks.broadcast(moments)
    learner.resume(moments=moments, **point)
    learner.clock[SEED] = seed
    net._restart(seed, net._tape.training_passes)


# One step


class SharedStepProgram(StepProgram):
    """A step with an all-reduce between its gradient and its update."""

    def __init__(self, ranks: Ranks, *arguments: Any) -> None:
        self._ranks = ranks
        super().__init__(*arguments, counter=self._counter)  # type: ignore[misc]

    def run_length(self, most: int) -> int:
        return most  # the ranks have agreed on it

    def _counter(self, own: Ints, total: Ints) -> Action:
        """Return what adds up a head's pixels or steps over all ranks."""
        return lambda: total.fill(self._ranks.roll_call(Purpose.TAKING_A_STEP, own[0]).sum())

    def _gradient(self, plan: Plan) -> tuple[list[Action], Floats]:
        key, heads, parameters = self.key, self.model.heads, self.state.parameters
        if key.lazy:
            raise Disagreement(
                "lazy=True cannot be used under MPI, whose ranks add up the gradient of every row. "
                "Set trainer.lazy = False, or train in one process."
            )
        plan.disturbed.update(address(weights.grads) for weights in self.model.store.values())
        if key.own_rows:
            own_actions, own_losses = super()._gradient(plan)
        else:
            none, own_losses = np.zeros(1, np.int64), NOTHING
            own_actions = [
                self._counter(none, self.feed.counts[number : number + 1])
                for number, head in enumerate(heads.values())
                if key.counts_anew(head)
            ]
        share, clock = np.float32(key.own_rows / key.rows), plan.clock
        spans = [self.state.span(*each) for each in self.state.bounds_of(self.state.learns)]
        state, ends = parameters.state, np.cumsum([span.stop - span.start for span in spans])
        message = np.zeros(ends[-1] + state.size + len(heads), np.float32)
        *pieces, state_change, loss = np.split(message, [*ends, -len(heads)])
        pairs = [(parameters.grads[span], sent) for span, sent in zip(spans, pieces, strict=True)]
        state_before = np.empty_like(state)

        @np.errstate(all="ignore")  # the update finds whatever is not finite, on every rank
        def add_up() -> None:
            if key.own_rows:
                for grads, sent in pairs:
                    np.multiply(grads, share, out=sent)
                # Averaging the change, not the state, leaves constants exactly as they are.
                np.multiply(state - state_before, share, out=state_change)
                sums = own_losses.reshape(len(heads), -1).sum(axis=1, dtype=np.float64)
                loss[:] = np.nan if clock[HALT] else sums
            else:
                message[:] = 0
            self._ranks.add_up(message)
            for grads, sent in pairs:
                grads[:] = sent
            state[:] = state_before + state_change

        return [partial(np.copyto, state_before, state), *own_actions, add_up], loss


def join(learner: Learner, comm: Any) -> Ranks | None:
    """Have a learner share its steps with a communicator's ranks, if there are several."""
    if ranks := None if comm is None else ranks_of(comm):
        with ranks:
            agree(learner, ranks, Purpose.MAKING_A_TRAINER)
    learner.use_programs(partial(SharedStepProgram, ranks) if ranks else StepProgram)
    return ranks


def take_step(
    learner: Learner,
    rank: int,
    own: Batch,
    rows: Sequence[int],
    any_masked: bool,
    report: Report | None = None,
) -> float:
    """Step on the batch that is every rank's `rows`, one after another. Return its score."""
    program = learner.program_for(own.columns_for(own.rows), sum(rows), own.rows, any_masked)
    return learner.step(program, own.arrays, report, sum(rows[:rank]))


def step(learner: Learner, ranks: Ranks, *data: Any) -> float:
    """`Trainer.step`. A batch that all ranks hold is shared out, and different ones are joined."""
    own = Batch() if is_empty(data[0]) else learner.checked(*data)
    agree(learner, ranks, Purpose.CALLING_STEP)
    offer = own.rows, digest(*own.dense_arrays()), own.is_masked
    rows, digests, masked = ranks.roll_call(Purpose.TAKING_A_STEP, *offer).tolist()
    if not any(rows):
        raise Disagreement("No data came: x has zero rows on every rank.")
    if len(set(digests)) == 1:
        spans = shares(0, own.rows, ranks.size)
        rows = [span.stop - span.start for span in spans]
        own = own.take(spans[ranks.rank]) if rows[ranks.rank] else Batch()
    return take_step(learner, ranks.rank, own, rows, any(masked))


def average_gradients(learner: Learner, ranks: Ranks) -> None:
    """Before `Trainer.apply_gradients`. The ranks' own passes have moved their statistics too."""
    parameters = learner.parameters
    learning = [each for each in parameters.segments if each.trainable]
    arrays = [parameters.grads[each.start : each.stop] for each in learning]
    size = sum(array.size for array in arrays)
    sizes, digests = ranks.roll_call(Purpose.CALLING_STEP, size, digest(parameters.state))
    if len(set(digests)) > 1:
        arrays.append(parameters.state)
    if size and len(set(sizes)) == 1:  # or else the next calls name the fault
        message = np.concatenate(arrays) / np.float32(ranks.size)
        ranks.add_up(message)
        ends = np.cumsum([array.size for array in arrays])
        for array, mean in zip(arrays, np.split(message, ends[:-1]), strict=True):
            array[:] = mean
    agree(learner, ranks, Purpose.CALLING_STEP)


def shares(start: int, stop: int, count: int) -> list[slice]:
    """Cut a range of rows into `count` runs that are as even as can be."""
    edges = [start + (stop - start) * number // count for number in range(count + 1)]
    return list(map(slice, edges, edges[1:]))


def is_empty(x: Any) -> bool:
    if isinstance(x, Mapping):
        return bool(x) and all(map(is_empty, x.values()))
    return not x if isinstance(x, list) else tuple(getattr(x, "shape", ()))[:1] == (0,)


# A fit


class SharedFit(Fit):
    """A fit in which the ranks take each decision together."""

    def __init__(self, ranks: Ranks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks = ranks
        if ranks.rank:
            self.wants_progress = False
        self.facts: dict[str, object] = {"epochs": self.epochs, "x and y": "its own batches"}
        self.facts["metrics"] = self.metrics

    def _check_arrays(self, data: Batch, shuffle: bool) -> None:
        self.facts |= {"x and y": data.fingerprint(), "shuffle": shuffle}

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Batch:
        return Batch() if is_empty(batch[0]) else super()._checked_batch(batch, class_weight)

    def _target_scales(self, batches: Iterable[Batch]) -> dict[str, Any]:
        """All take those of the first rank that has any."""
        answers = self.ranks.exchange(Purpose.CALLING_FIT, super()._target_scales(batches))
        return next(filter(None, answers), {})

    def _train(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        agree(self.learner, self.ranks, Purpose.CALLING_FIT, **self.facts)
        self._share_validation()
        super()._train(train_epoch, steps)
        # A callback may have restored weights, or be writing a file, on rank 0 alone.
        agree(self.learner, self.ranks, Purpose.BETWEEN_EPOCHS)

    def _fingerprint(self) -> str:
        """Each rank may have data of its own, but all must resume their callbacks, or none."""
        return ", ".join(sorted(set(filter(None, self._fingerprints)))) or super()._fingerprint()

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
        columns_for, has_runs = cache(data.columns_for), in_place and not self.callbacks.per_step
        while left := data.rows - self.rows_done:
            size = min(batch_size, left)
            own = shares(self.rows_done, self.rows_done + size, ranks.size)[ranks.rank]
            program = learner.program_for(columns_for(size), size, own.stop - own.start)
            most = program.affordable(left // size) if has_runs else 1
            mosts, stopping = ranks.roll_call(Purpose.TAKING_A_STEP, most, learner.is_stopping)
            if stopping.any() and self.rows_done:
                return
            # A step moves the cursor by the whole batch, and so to this rank's rows of the next.
            source = data, order, own.start
            if not in_place:
                source = data.take(order[own] if order.size else own).flat(), order[:0], 0
            report, first_row = partial(self._add_results, size), own.start - self.rows_done
            score = learner.run(program, *source, int(mosts.min()), report, first_row)
            self.callbacks.end_run(score)

    def _epoch_on_batches(self, batches: Iterator[Batch]) -> None:
        """Step until every rank's batches have ended, or any rank has been told to stop."""
        learner, ranks = self.learner, self.ranks
        while True:
            own = next(batches, None)
            offer = (RUN_OUT, False) if own is None else (own.rows, own.is_masked)
            answers = ranks.roll_call(Purpose.TAKING_A_STEP, *offer, learner.is_stopping)
            offers, masked, stopping = answers
            if offers.max() == RUN_OUT or (stopping.any() and self.rows_done):
                return
            rows = [max(offer, 0) for offer in offers.tolist()]
            if any(rows):
                report, any_masked = partial(self._add_results, sum(rows)), bool(masked.any())
                score = take_step(learner, ranks.rank, own or Batch(), rows, any_masked, report)
                self.callbacks.end_run(score)

    def _share_validation(self) -> None:
        """Keep a share of validation data that all ranks hold, and all of this rank's own."""
        data = self.validation and self.validation.source
        fingerprint = self.validation and self.validation.fingerprint
        self._fingerprints = fingerprints = self.ranks.exchange(Purpose.CALLING_FIT, fingerprint)
        if self.metrics and not any(fingerprints):
            raise Disagreement(NO_VALIDATION)
        if self.validation and isinstance(data, Batch) and len(set(fingerprints)) == 1:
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
