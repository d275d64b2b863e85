"""Evaluation of a classifier that says yes or no to each of several labels."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitnet.evaluation.classification import ClassificationReport, Counts, Tally
from jitnet.support import as_numeric, cell_name

_THRESHOLD = 0.5


class MultiLabelEvaluation(ClassificationReport):
    """The metrics of independent yes-or-no outputs, over any number of batches.

    `labels` names the columns, and is kept as `classes`. Curves and their areas need every
    probability; without `curves`, none is kept, and with None they are dropped once they pass 33
    million.

    >>> evaluation = jn.MultiLabelEvaluation(["beach", "dog"])
    >>> evaluation.add([[1, 0], [1, 1]], [[0.9, 0.2], [0.4, 0.8]])
    >>> evaluation.accuracy, evaluation.per_class.recall.tolist()
    (0.5, [0.5, 1.0])
    """

    def __init__(self, labels: Iterable[Hashable], *, curves: bool | None = True) -> None:
        super().__init__(labels, keep_scores=curves)
        self._confusion: Counts = np.zeros((len(self.classes), 2, 2), np.int64)
        self._exact_rows = 0

    def add(self, truth_rows: ArrayLike, probabilities: ArrayLike) -> None:
        """Count a batch of `truth_rows` and their predicted `probabilities`.

        Both are (n, k), from 0 to 1, and above 0.5 means yes.
        """
        truth = self._checked(truth_rows, "truth_rows") > _THRESHOLD
        probabilities = self._checked(probabilities, "probabilities")
        if len(truth) != len(probabilities):
            raise ValueError(
                f"truth_rows has {len(truth)} rows, but probabilities has {len(probabilities)}."
            )
        predicted = probabilities > _THRESHOLD

        for actual, said in np.ndindex(2, 2):
            self._confusion[:, actual, said] += np.sum((truth == actual) & (predicted == said), 0)
        self._exact_rows += int(np.all(truth == predicted, axis=1).sum())
        self._count(len(truth), [truth], [probabilities])

    @property
    def confusion(self) -> Counts:
        """A `(k, 2, 2)` array: for each label, the truth (no, yes) by the prediction (no, yes)."""
        return self._confusion.copy()

    @property
    def accuracy(self) -> float:
        """The share of rows with every label right."""
        self._require_rows()
        return self._exact_rows / self.count

    def _merge(self, other: "MultiLabelEvaluation") -> None:
        super()._merge(other)
        self._confusion += other._confusion
        self._exact_rows += other._exact_rows

    def _checked(self, values: ArrayLike, name: str) -> NDArray[Any]:
        k = len(self.classes)
        array = as_numeric(values, name)
        if array.ndim == 1 and k == 1:
            array = array[:, None]
        if array.ndim != 2 or array.shape[1] != k:
            raise ValueError(f"Expected {name} of shape (n, {k}), got {array.shape}.")
        valid = (array >= 0) & (array <= 1)
        if not valid.all():
            row, column = divmod(int(valid.argmin()), k)
            cell = cell_name((row, column), values, self.count)
            raise ValueError(f"{name}: {cell} holds {array[row, column]}; expected 0 to 1.")
        return array

    def _tally(self) -> Tally:
        confusion = self._confusion
        return Tally(confusion[:, 1, 1], confusion[:, :, 1].sum(1), confusion[:, 1, :].sum(1))

    def _averaged_classes(self) -> NDArray[np.bool_]:
        return np.ones(len(self.classes), bool)

    def _is_positive(self, truth: NDArray[Any], column: int) -> NDArray[np.bool_]:
        return truth[:, column]

    def _positive_column(self) -> int | None:
        return 0 if len(self.classes) == 1 else None

    def _headline(self) -> str:
        return f"accuracy {self.accuracy:.4f} (every label right), macro F1 {self.f1:.4f}"
