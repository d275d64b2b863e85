"""One call of `Trainer.fit`: epochs, validation, callbacks and the history."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jitnet.data.samples import Array, column_names, require_columns
from jitnet.data.targets import Classes, Targets, text_classes
from jitnet.graph import OUTPUT
from jitnet.layers import Standardize
from jitnet.net import scoring
from jitnet.net.inference import IN_TURN, Inference
from jitnet.runtime.arrays import Doubles, Ints
from jitnet.runtime.chunks import ceil_div
from jitnet.runtime.clock import CURSOR
from jitnet.support.arguments import blaming
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback
from jitnet.training.data import Data, checked_data
from jitnet.training.history import History
from jitnet.training.progress import Progress, progress_bar
from jitnet.training.read_ahead import read_ahead

if TYPE_CHECKING:
    from jitnet.training.trainer import Trainer


class Fit:
    """`mpi.SharedFit` overrides what differs when several processes train together."""

    def __init__(
        self, trainer: "Trainer", epochs: int, callbacks: list[Callback], progress: bool | None
    ) -> None:
        self.trainer, self.net, self.epochs = trainer, trainer.net, epochs
        self.callbacks, self.wants_progress, self.progress = callbacks, progress, Progress()
        self.step_callbacks = [
            c for c in callbacks if type(c).on_step_end is not Callback.on_step_end
        ]
        self.validation: tuple[Array, Targets] | None = None
        self.epoch, self.rows, self.summed_loss = 0, 0, 0.0

    def on_arrays(
        self,
        x: object,
        y: object,
        sample_weight: object,
        mask: object,
        class_weight: object,
        validation: object,
        shuffle: bool,
    ) -> None:
        net, trainer = self.net, self.trainer
        classes, columns = net.classes, net.columns or column_names(x)
        if classes is None and net._required_loss().task != "values":
            classes = text_classes(y, net.output_shape)
        data = checked_data(net, classes, trainer.augment, x, y, sample_weight, mask, class_weight)
        self._check_validation(validation, classes, columns)
        self._check_arrays(data, shuffle)
        # Only now that everything has been checked does the net take anything from the data.
        net.classes, net.columns = classes, columns
        self._learn_standardization(self._as_inputs(data))
        steps = self.epochs * ceil_div(len(data.x), trainer.batch_size)
        self._run(lambda: self._epoch_on_arrays(data, self._order(len(data.x), shuffle)), steps)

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
        self._check_validation(validation, net.classes, net.columns)

        def checked(ready: Iterator[tuple[Any, ...]]) -> Iterator[Data]:
            for number, batch in enumerate(ready):
                with blaming(f"batch {number}"):
                    data = self._checked_batch(batch, class_weight)
                net.columns = net.columns or column_names(batch[0])
                yield data

        def epoch() -> None:
            with read_ahead(batches) as ready:
                self._epoch_on_batches(checked(ready))
            if not self.rows:
                raise ValueError(
                    f"No data came in epoch {self.epoch + 1}: the iterable is empty, or is a "
                    "generator that has been used up."
                )

        self._run(epoch, self.epochs * len(batches) if isinstance(batches, list | tuple) else None)

    # Before the first step

    def _check_arrays(self, data: Data, shuffle: bool) -> None:
        """One process has nothing more to check."""

    def _checked_batch(self, batch: tuple[Any, ...], class_weight: object) -> Data:
        x, y, sample_weight, mask = (*batch, None, None)[:4]
        net, augment = self.net, self.trainer.augment
        return checked_data(net, net.classes, augment, x, y, sample_weight, mask, class_weight)

    def _as_inputs(self, data: Data) -> Array:
        if data.format.shape == self.net.input_shape:
            return data.x
        return Augment._middle(data.x, data.format.shape, self.net.input_shape)

    def _check_validation(
        self, validation: Any, classes: Classes | None, columns: tuple[str, ...] | None
    ) -> None:
        if validation is None:
            return
        if not isinstance(validation, tuple | list) or len(validation) != 2:
            raise TypeError(f"validation must be a pair (x, y), got {type(validation).__name__}.")
        with blaming("validation"):
            require_columns(validation[0], columns)
            data = checked_data(self.net, classes, self.trainer.augment, *validation)
        self.validation = self._as_inputs(data), Targets(data.y, data.format.indices)

    def _learn_standardization(self, x: Array) -> None:
        graph = self.net._graph
        for _, node in graph.steps:
            if isinstance(node.op, Standardize) and not node.op._is_learned:
                before = graph.giving({OUTPUT: node.inputs[0]})
                slabs = Inference(before, None, winograd=self.net.winograd).slabs(x)
                node.op._learn(outputs for _, outputs, _ in slabs)

    # The loop

    def _run(self, train_epoch: Callable[[], None], steps: int | None) -> None:
        trainer = self.trainer
        trainer.history, trainer._stopping = History(), False
        for callback in self.callbacks:
            callback.on_fit_begin(trainer)
        with progress_bar(self.wants_progress, steps) as self.progress:
            while self._goes_on():
                self.rows, self.summed_loss = 0, 0.0
                train_epoch()
                self._end_epoch()
        for callback in self.callbacks:
            callback.on_fit_end(trainer)

    def _goes_on(self) -> bool:
        return self.epoch < self.epochs and not self.trainer._stopping

    def _order(self, rows: int, shuffle: bool) -> Ints:
        if not shuffle:
            return IN_TURN
        order = np.arange(rows, dtype=np.int64)
        np.random.default_rng([self.net.seed, 1, self.trainer.epochs]).shuffle(order)
        return order

    def _epoch_on_arrays(self, data: Data, order: Ints) -> None:
        batch_size = self.trainer.batch_size
        for block, block_order, rows in data.blocks(order, batch_size):
            self._train_on(block, block_order, rows, batch_size)
            if self.trainer._stopping:
                return

    def _epoch_on_batches(self, batches: Iterator[Data]) -> None:
        for data in batches:
            self._train_on(data.converted(), IN_TURN, len(data.x), len(data.x))
            if self.trainer._stopping:
                return

    def _train_on(self, data: Data, order: Ints, rows: int, batch_size: int) -> None:
        """Take a step on each batch of the data's first `rows`, and on the short one at the end."""
        trainer, stepper = self.trainer, self.trainer._stepper
        stepper.clock[CURSOR] = 0
        while left := rows - int(stepper.clock[CURSOR]):
            size = min(batch_size, left)
            step = trainer._step_for(size, data.format)  # anew, since callbacks may change settings
            most = 1 if self.step_callbacks else left // size
            report = partial(self._record, size)
            stepper.burst(step, data, order, trainer.optimizer.lr, most, report)
            self._end_burst(float(step.record[0, 1]))
            if trainer._stopping:
                return

    def _end_burst(self, score: float) -> None:
        for callback in self.step_callbacks:
            callback.on_step_end(self.trainer, score)
        for callback in self.callbacks:
            callback._on_burst_end(self.trainer)

    def _record(self, batch_size: int, record: Doubles) -> None:
        self.rows += batch_size * len(record)
        # Added one by one, so that the bursts' lengths do not show in the rounding.
        terms = np.concatenate([[self.summed_loss], batch_size * record[:, 0]])
        self.summed_loss = float(terms.cumsum()[-1])
        self.trainer.history._scores.frombytes(record[:, 1].tobytes())
        self.progress.advance(len(record), self.epoch + 1, self.epochs)

    def _end_epoch(self) -> None:
        trainer, lr = self.trainer, self.trainer.optimizer.lr
        trainer._epochs += 1
        self.epoch += 1
        logs = {"loss": self.summed_loss / self.rows, **self._validate()}
        logs["lr"] = float(lr(trainer.steps - 1) if callable(lr) else lr)
        trainer.history._add_epoch(logs)
        for callback in self.callbacks:
            callback.on_epoch_end(trainer, logs)
            trainer.history._amend_epoch(logs)
        self.progress.show(logs)

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        inference, (x, targets) = self.net._inference, self.validation
        evaluation = scoring.new_evaluation(inference, targets, self.net.classes, curves=False)
        logs = {"val_loss": scoring.score(inference, x, targets, evaluation)}
        if hasattr(evaluation, "accuracy"):
            logs["val_accuracy"] = evaluation.accuracy
        return logs
