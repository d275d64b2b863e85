"""One call of `Trainer.fit`: epochs, validation, callbacks and the history."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from jitnet.data import IN_TURN, Batch, Signature, batch_of
from jitnet.data.checks import learned_from
from jitnet.data.samples import column_names
from jitnet.graph import OUTPUT
from jitnet.layers import Standardize
from jitnet.net import scoring
from jitnet.net.inference import Inference
from jitnet.runtime import Doubles, Ints, ceil_div
from jitnet.support import blaming
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback
from jitnet.training.history import History
from jitnet.training.learner import Learner
from jitnet.training.logs import EpochLogs, KeptBatches
from jitnet.training.progress import Progress, progress_bar
from jitnet.training.read_ahead import read_ahead


class Fit:
    """`trainer` is only handed to the callbacks. `mpi.SharedFit` overrides what MPI changes."""

    def __init__(
        self,
        trainer: Any,
        learner: Learner,
        epochs: int,
        callbacks: list[Callback],
        progress: bool | None,
    ) -> None:
        self.trainer, self.learner, self.net, self.epochs = trainer, learner, learner.net, epochs
        self.callbacks, self.wants_progress, self.progress = callbacks, progress, Progress()
        self.step_callbacks = [
            c for c in callbacks if type(c).on_step_end is not Callback.on_step_end
        ]
        self.validation, self.seen = Batch(), KeptBatches()
        self.epoch, self.rows, self.summed_loss = 0, 0, 0.0

    def on_arrays(
        self, x: object, y: object, *factors: object, validation: object, shuffle: bool
    ) -> None:
        """`factors` are the sample weights, the mask and the class weights."""
        net, learner = self.net, self.learner
        signature = learned_from(net._signature, x, y)
        data = learner.checked(x, y, *factors, signature=signature)
        self._check_validation(validation, signature)
        self._check_arrays(data, shuffle)
        # Only now that everything has been checked does the net take anything from the data.
        net._adopt(signature)
        self._learn_standardization(data)
        self.seen.batches = [data]
        steps = self.epochs * ceil_div(data.rows, learner.settings.batch_size)
        self._run(lambda: self._epoch_on_arrays(data, self._order(data.rows, shuffle)), steps)

    def on_batches(self, batches: Any, class_weight: object, validation: object) -> None:
        net = self.net
        iterable = isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
        if not iterable or hasattr(batches, "shape"):
            raise TypeError("fit needs y as well, unless x is an iterable of (x, y) batches.")
        if isinstance(batches, Iterator) and self.epochs > 1:
            raise ValueError(
                "No data would come after the first epoch: a generator can be read only once. "
                "Pass a list, or an object whose __iter__ starts again."
            )
        if isinstance(class_weight, str):
            raise ValueError("class_weight can be balanced only for arrays; give the weights.")
        self._check_validation(validation, net._signature)
        default = "loss" if validation is None else "val_loss"
        keeps = any(callback._judges_weights_by(default) == "loss" for callback in self.callbacks)

        def checked(ready: Iterator[tuple[Any, ...]]) -> Iterator[Batch]:
            for number, batch in enumerate(ready):
                with blaming(f"batch {number}"):
                    data = self._checked_batch(batch, class_weight)
                net.columns = net.columns or column_names(batch[0])
                if keeps:
                    self.seen.add(data)
                yield data

        def epoch() -> None:
            self.seen = KeptBatches()
            with read_ahead(batches) as ready:
                self._epoch_on_batches(checked(ready))
            if not self.rows:
                raise ValueError(
                    f"No data came in epoch {self.epoch + 1}: the iterable is empty, or is a "
                    "generator that has been used up."
                )

        self._run(epoch, self.epochs * len(batches) if isinstance(batches, list | tuple) else None)

    # Before the first step

    def _check_arrays(self, data: Batch, shuffle: bool) -> None:
        """One process has nothing more to check."""

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Batch:
        return self.learner.checked(*(*batch, None, None)[:4], class_weight)

    def _middles(self, data: Batch) -> Batch:
        """Return the data as inference takes it: of an image that training crops, its middle."""
        columns = {}
        for column, array in data.items():
            shape = self.net._signature.inputs[column.name].shape if column.role == "x" else None
            if shape and shape != column.shape:
                array = Augment._middle(array, column.shape, shape)
            columns[column._replace(shape=shape or column.shape)] = array
        return batch_of(columns)

    def _check_validation(self, validation: Any, signature: Signature) -> None:
        if validation is None:
            return
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError(f"validation must be a pair (x, y), got {type(validation).__name__}.")
        with blaming("validation"):
            self.validation = self._middles(self.learner.checked(*validation, signature=signature))

    def _learn_standardization(self, data: Batch) -> None:
        graph = self.net._graph
        for _, node in graph.steps:
            if isinstance(node.op, Standardize) and not node.op._is_learned:
                before = Inference(
                    graph.giving({0: node.inputs[0]}), {}, winograd=self.net.winograd
                )
                inputs = batch_of({c: a for c, a in self._middles(data).items() if c.role == "x"})
                node.op._learn(slab.outputs[0] for slab in before.slabs(inputs))

    # The loop

    def _run(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        self.learner.history, self.learner.is_stopping = History(), False
        for callback in self.callbacks:
            callback.on_fit_begin(self.trainer)
        with progress_bar(self.wants_progress, steps) as self.progress:
            while self._goes_on():
                self.rows, self.summed_loss = 0, 0.0
                train_epoch()
                self._end_epoch()
        for callback in self.callbacks:
            callback.on_fit_end(self.trainer)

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
        for block, block_order in data.blocks(order, batch_size):
            before = self.rows
            while left := block.rows - (start := self.rows - before):
                size = min(batch_size, left)
                # Asked for anew, since callbacks may change the settings.
                step = learner.program_for(block.columns, size, size)
                most, report = (
                    1 if self.step_callbacks else left // size,
                    partial(self._record, size),
                )
                self._pause(learner.run(step, block, block_order, start, most, report))
                if learner.is_stopping:
                    return

    def _epoch_on_batches(self, batches: Iterator[Batch]) -> None:
        for data in batches:
            step = self.learner.program_for(data.columns, data.rows, data.rows)
            self._pause(self.learner.step(step, data.arrays, partial(self._record, data.rows)))
            if self.learner.is_stopping:
                return

    def _pause(self, score: float) -> None:
        for callback in self.step_callbacks:
            callback.on_step_end(self.trainer, score)
        for callback in self.callbacks:
            callback._on_pause(self.trainer)

    def _record(self, batch_size: int, record: Doubles) -> None:
        self.rows += batch_size * len(record)
        # Added one by one, so that the runs' lengths do not show in the rounding.
        terms = np.concatenate([[self.summed_loss], batch_size * record[:, 0]])
        self.summed_loss = float(terms.cumsum()[-1])
        self.learner.history._add_scores(record[:, 1])
        self.progress.advance(len(record), self.epoch + 1, self.epochs)

    def _end_epoch(self) -> None:
        learner, lr = self.learner, self.learner.optimizer.lr
        learner.epochs += 1
        self.epoch += 1
        logs = EpochLogs({"loss": self.summed_loss / self.rows}, self._loss_now)
        logs.update(self._validate(), lr=float(lr(learner.steps - 1) if callable(lr) else lr))
        learner.history._add_epoch(logs)
        for callback in self.callbacks:
            callback.on_epoch_end(self.trainer, logs)
            learner.history._amend_epoch(logs)
        self.progress.show(logs)

    def _loss_now(self) -> float:
        """Return the training loss of the weights as they are."""
        batches, inference = self.seen.batches, self.net._inference
        if not batches:  # this rank has had none
            return self.summed_loss / self.rows
        losses = [scoring.score(inference, self._middles(data))[OUTPUT] for data in batches]
        return float(np.average(losses, weights=[data.rows for data in batches]))

    def _validate(self) -> dict[str, float]:
        if not self.validation.rows:
            return {}
        head = self.net._signature.heads[OUTPUT]
        evaluation = scoring.new_evaluation(OUTPUT, head, self.validation, curves=False)
        losses = scoring.score(self.net._inference, self.validation, {OUTPUT: evaluation})
        logs = {"val_loss": losses[OUTPUT]}
        if hasattr(evaluation, "accuracy"):
            logs["val_accuracy"] = evaluation.accuracy
        return logs
