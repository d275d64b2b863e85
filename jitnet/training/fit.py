"""One call of `Trainer.fit`.

`train_on_arrays` or `train_on_batches` checks the data, and lets the net learn its columns and
scales. `_train` then goes through the epochs. In each, the Learner takes runs of steps, between
which the callbacks have their turn. `_end_epoch` validates, and adds to the history.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from jitnet.data import IN_TURN, Batch, Column, Signature
from jitnet.data.checks import is_batches, learned_from, with_columns_of
from jitnet.data.sample_weights import asks_for_balance, balanced_on
from jitnet.net import target_scales
from jitnet.net.scaling import learn_standardization, require_precision
from jitnet.net.scoring import Scores
from jitnet.runtime import Doubles, Ints, ceil_div
from jitnet.support import blaming
from jitnet.training.augment import center_crops
from jitnet.training.callbacks import Callback, CallbackList
from jitnet.training.history import EpochLogs, History, Progress, progress_bar
from jitnet.training.holdout import Split, legacy_split_of, split_of
from jitnet.training.iterables import KeptBatches, copies_of, read_ahead
from jitnet.training.learner import Learner
from jitnet.training.validation import Validation, logs_of, losses_of, require_distinct_logs

SCALING_BATCHES = 16


class Fit:
    """`trainer` is only handed to the callbacks. `mpi.SharedFit` overrides what MPI changes."""

    def __init__(
        self,
        trainer: Any,
        learner: Learner,
        epochs: int,
        callbacks: list[Callback],
        progress: bool | None,
        metrics: list[str],
    ) -> None:
        self.learner, self.net, self.epochs = learner, learner.net, epochs
        self.callbacks = CallbackList(trainer, learner, callbacks)
        self.wants_progress, self.progress = progress, Progress()
        require_distinct_logs(self.net._signature)
        self.metrics, self.kept_batches = metrics, KeptBatches()
        self.validation: Validation | None = None
        self.epoch, self.rows_done = 0, 0  # the epochs of this fit, and the rows of this epoch
        self.sums = np.zeros((2, len(self.net._signature.scored)))  # each head's loss, and count

    def train_on_arrays(
        self, arrays: tuple[Any, ...], class_weight: object, validation: object, shuffle: bool
    ) -> None:
        """`arrays` are x, y, the sample weights and the mask."""
        net, learner = self.net, self.learner
        signature = learned_from(net._signature, arrays[0], arrays[1], learner.source_shape)
        checked = functools.partial(learner.checked, *arrays, signature=signature)
        if isinstance(validation, Real):
            data = checked()
            kept, held_out = self._split(data, validation, shuffle)
            validation = data.take(held_out)
            if class_weight is not None:  # class weights are for training alone
                data = checked(balanced_on(kept, class_weight))
            data = data.take(kept)
        else:
            data = checked(class_weight)
        self._check_arrays(data, shuffle)
        self._set_validation(validation, signature)
        # Only now that everything has been checked does the net take anything from the data.
        if signature != net._signature:
            net._set_signature(signature)
        if net._unscaled:
            net._scale_outputs(self._target_scales([data]))
        samples = center_crops(data, signature) if learner.source_shape else data
        learn_standardization(net._graph, samples.inputs())
        self.kept_batches.batches = [data]
        steps = self.epochs * ceil_div(data.rows, learner.settings.batch_size)
        self._train(lambda: self._epoch_on_arrays(data, self._order(data.rows, shuffle)), steps)

    def train_on_batches(self, batches: Any, class_weight: object, validation: object) -> None:
        net = self.net
        if not is_batches(batches):
            raise TypeError("fit needs y as well, unless x is an iterable of (x, y) batches.")
        if isinstance(batches, Iterator) and self.epochs > 1:
            raise ValueError(
                "No data would come after the first epoch: a generator can be read only once. "
                "Pass a list, or an object whose __iter__ starts again."
            )
        if asks_for_balance(class_weight):
            raise ValueError("class_weight can be balanced only for arrays; give the weights.")
        if isinstance(validation, Real):
            raise ValueError("validation can be a fraction only of arrays; give its own batches.")
        self._set_validation(validation, net._signature)
        if net._unscaled:  # the first batches stand for all
            first = list(itertools.islice(copies_of(batches), SCALING_BATCHES))
            batches = itertools.chain(first, batches) if isinstance(batches, Iterator) else batches
            sample = self._checked_batches(first, class_weight, validation)
            net._scale_outputs(self._target_scales(sample))
        default = "loss" if validation is None else "val_loss"
        # To choose the best weights by their training loss, some batches are kept to measure it on.
        keeps = self.callbacks.judge_weights_by("loss", default)

        def checked(ready: Iterator[tuple[Any, ...]]) -> Iterator[Batch]:
            for data in self._checked_batches(ready, class_weight, validation):
                if keeps:
                    self.kept_batches.add(data)
                yield data

        def epoch() -> None:
            self.kept_batches = KeptBatches()
            with read_ahead(batches) as ready:
                self._epoch_on_batches(checked(ready))
            if not self.rows_done:
                raise ValueError(
                    f"No data came in epoch {self.epoch + 1}: the iterable is empty, or is a "
                    "generator that has been used up."
                )

        steps = self.epochs * len(batches) if isinstance(batches, list | tuple) else None
        self._train(epoch, steps)

    # Before the first step

    def _check_arrays(self, data: Batch, shuffle: bool) -> None:
        """One process has nothing more to check."""

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Batch:
        x, y, sample_weight, mask = (*batch, None, None)[:4]
        return self.learner.checked(x, y, sample_weight, mask, class_weight)

    def _checked_batches(
        self, batches: Iterable[Any], class_weight: object, validation: object
    ) -> Iterator[Batch]:
        for number, batch in enumerate(batches):
            with blaming(f"batch {number}"):
                data = self._checked_batch(batch, class_weight)
                if not (number or self.epoch):  # the first batch stands for all
                    self._take_columns(batch[0], batch[1], validation)
            yield data

    def _target_scales(self, batches: Iterable[Batch]) -> dict[str, Any]:
        net = self.net
        return target_scales.learned(net._graph, net._signature, net._unscaled, list(batches))

    def _take_columns(self, x: object, y: object, validation: object) -> None:
        net = self.net
        require_precision(net, x, y)
        if (signature := with_columns_of(net._signature, x, y)) != net._signature:
            self._set_validation(validation, signature)  # its frames must have these columns too
            net._set_signature(signature)

    def _split(self, data: Batch, fraction: Real, shuffle: bool) -> Split:
        if self.learner.has_legacy_rules:
            return legacy_split_of(data, fraction, shuffle, self.net.seed)
        return split_of(data, fraction, shuffle)

    def _set_validation(self, given: Any, signature: Signature) -> None:
        def checked(*parts: object) -> Batch:
            return center_crops(self.learner.checked(*parts, signature=signature), signature)

        if given is not None:
            data = center_crops(given, signature) if isinstance(given, Batch) else given
            self.validation = Validation(data, checked, signature, self.metrics)

    # The loop

    def _train(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        self.learner.history, self.learner.is_stopping = History(), False
        self.callbacks.begin_fit(self._fingerprint)
        with progress_bar(self.wants_progress, steps) as self.progress:
            while self._goes_on():
                self.rows_done, self.sums[:] = 0, 0
                train_epoch()
                self._end_epoch()
        self.learner.rest()
        self.callbacks.end_fit()

    def _fingerprint(self) -> str:
        """Tell which data the callbacks judge the net on. Batches from an iterable pass as one."""
        if self.validation:
            return self.validation.fingerprint
        kept = self.kept_batches.batches
        return kept[0].fingerprint() if kept else "batches"

    def _goes_on(self) -> bool:
        return self.epoch < self.epochs and not self.learner.is_stopping

    def _order(self, rows: int, shuffle: bool) -> Ints:
        if not shuffle:
            return IN_TURN
        order = np.arange(rows, dtype=np.int64)
        np.random.default_rng([self.net.seed, 1, self.learner.epochs]).shuffle(order)
        return order

    def _epoch_on_arrays(self, data: Batch, order: Ints) -> None:
        learner, batch_size = self.learner, self.learner.settings.batch_size
        columns: dict[int, tuple[Column, ...]] = {}  # by the size of a batch
        for block, block_order in data.blocks(order, batch_size):
            before = self.rows_done
            while left := block.rows - (start := self.rows_done - before):
                if (size := min(batch_size, left)) not in columns:
                    columns[size] = data.columns_for(size)
                # Asked for anew, since callbacks may change the settings.
                program = learner.program_for(columns[size], size, size)
                most = 1 if self.callbacks.per_step else left // size
                report = functools.partial(self._add_results, size)
                score = learner.run(program, block, block_order, start, most, report)
                self.callbacks.end_run(score)
                if learner.is_stopping:
                    return

    def _epoch_on_batches(self, batches: Iterator[Batch]) -> None:
        for data in batches:
            program = self.learner.program_for(data.columns_for(data.rows), data.rows, data.rows)
            report = functools.partial(self._add_results, data.rows)
            self.callbacks.end_run(self.learner.step(program, data.arrays, report))
            if self.learner.is_stopping:
                return

    def _add_results(self, batch_size: int, results: Doubles) -> None:
        self.rows_done += batch_size * len(results)
        terms = results[:, 2:].reshape(len(results), *self.sums.shape).copy()
        terms[:, 0] *= terms[:, 1]
        # Added one by one, so that the runs' lengths do not show in the rounding.
        terms[0] += self.sums
        self.sums = terms.cumsum(axis=0)[-1]
        self.learner.history._add_scores(results[:, 1])
        self.progress.advance(len(results), self.epoch + 1, self.epochs)

    def _end_epoch(self) -> None:
        learner, lr = self.learner, self.learner.optimizer.lr
        learner.epochs += 1
        self.epoch += 1
        logs = EpochLogs(losses_of(self._epoch_scores(), self.net._signature), self._loss_now)
        logs.update(self._validate(), lr=float(lr(learner.steps - 1) if callable(lr) else lr))
        learner.history._add_epoch(logs)
        self.callbacks.end_epoch(logs)
        self.progress.show(logs)

    def _epoch_scores(self) -> Scores:
        scores = Scores(heads := self.net._signature.scored)
        pairs: Any = self.sums.T.tolist()  # Python's floats divide sooner than NumPy's
        scores.totals.update(zip(heads, pairs, strict=True))
        return scores

    def _loss_now(self) -> float:
        """Return the training loss of the weights as they are."""
        signature = self.net._signature
        if not self.kept_batches.batches:  # this rank has had none
            return self._epoch_scores().loss
        batches = (center_crops(data, signature) for data in self.kept_batches.batches)
        return Scores(signature.heads).add(self.net._inference, batches).loss

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        scores = self.validation.scores(self.net._inference, self.net._signature)
        return logs_of(scores, self.net._signature, self.metrics)
