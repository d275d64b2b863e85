"""The evaluations of classifiers: one class for each row, or yes or no to several labels."""

import math
import operator
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jitnet.evaluation.class_metrics import ClassificationReport, Counts, Tally
from jitnet.evaluation.report import PrintedTable
from jitnet.support import as_numeric, refuse, require_finite
from jitnet.support.arrays import non_indices

_WIDEST_PRINTED_CONFUSION = 20
_THRESHOLD = 0.5  # above which a label counts as present


class Evaluation(ClassificationReport):
    """A confusion matrix and the metrics of a classifier, over any number of batches.

    `Net.evaluate` returns one, or `add` fills your own, and `print` shows its report. `classes`
    lists the labels in the order of the score columns. Curves and their areas need every score;
    without `curves`, none is kept, and with None they are dropped once they pass 33 million. The
    matrix is built only when `confusion` is read.

    >>> evaluation = jn.Evaluation(["cat", "dog"])
    >>> evaluation.add([0, 0, 1, 1], [[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.3, 0.7]])
    >>> evaluation.accuracy, evaluation.roc_auc(), evaluation.confusion.tolist()
    (0.75, 1.0, [[1, 1], [0, 2]])
    """

    _yes_or_no_classes = 2

    def __init__(self, classes: Iterable[Hashable], *, curves: bool | None = True) -> None:
        super().__init__(classes, keep_scores=curves)
        k = len(self.classes)
        self._cells: Counter[int] = Counter()  # the matrix's cells above 0, by flat position
        self._rows_by_rank: Counts = np.zeros(k, np.int64)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if (matrix := vars(self).pop("_confusion", None)) is not None:  # a pickle may hold it whole
            self._cells = Counter({int(at): int(matrix.flat[at]) for at in np.flatnonzero(matrix)})

    def add(self, truth_indices: ArrayLike, scores: ArrayLike) -> None:
        """Count a batch. The prediction is the highest score, and the first of equals.

        `truth_indices` is (n,) positions in `classes`. `scores` is (n, k), probabilities or raw.
        """
        k = len(self.classes)
        source, scores = scores, as_numeric(scores, "scores")
        if scores.ndim != 2 or scores.shape[1] != k:
            raise ValueError(f"Expected scores of shape (n, {k}), got {scores.shape}.")
        require_finite(scores, "scores", first_row=self.count, source=source)
        n, truth = len(scores), as_numeric(truth_indices, "truth_indices")
        if truth.shape not in ((n,), (n, 1)):
            raise ValueError(f"Expected truth_indices of shape ({n},), got {truth.shape}.")
        expected = f"a whole number from 0 to {k - 1}"
        refuse(truth, non_indices(truth, k), "truth_indices", expected, first_row=self.count)
        truth = truth.reshape(n).astype(np.min_scalar_type(k))

        self._cells.update((truth.astype(np.int64) * k + scores.argmax(axis=1)).tolist())
        self._rows_by_rank += np.bincount(_rank_of_truth(truth, scores), minlength=k)
        self._count(len(truth), [truth], [scores])

    @property
    def confusion(self) -> Counts:
        """A `(k, k)` array of counts, with a row per true class and a column per predicted one."""
        matrix = np.zeros((len(self.classes),) * 2, np.int64)
        matrix.put(list(self._cells), list(self._cells.values()))
        return matrix

    @property
    def accuracy(self) -> float:
        """The share of rows predicted rightly."""
        return int(self._tally().hits.sum()) / self.count

    @property
    def mcc(self) -> float:
        """Matthews's correlation of truth and prediction, or 0 if either never varies."""
        hits, predicted, support = (counts / self.count for counts in self._tally())
        if predicted.max() == 1 or support.max() == 1:
            return 0.0
        covariance = hits.sum() - np.sum(predicted * support)
        variances = np.sum(predicted * (1 - predicted)) * np.sum(support * (1 - support))
        return float(np.clip(covariance / math.sqrt(variances), -1, 1))

    def top_k(self, k: int) -> float:
        """Return the share of rows whose true class is among the `k` highest scores."""
        if operator.index(k) < 1:
            raise ValueError(f"k must be at least 1, got {k}.")
        self._require_rows()
        return int(self._rows_by_rank[:k].sum()) / self.count

    def _merge(self, other: "Evaluation") -> None:
        super()._merge(other)
        self._cells += other._cells
        self._rows_by_rank += other._rows_by_rank

    def _tally(self) -> Tally:
        self._require_rows()
        k = len(self.classes)
        truth, predicted = np.divmod(np.fromiter(self._cells, np.int64), k)
        rows = np.fromiter(self._cells.values(), np.int64)
        sums = (truth, rows * (truth == predicted)), (predicted, rows), (truth, rows)
        return Tally(*(np.bincount(by, counts, k).astype(np.int64) for by, counts in sums))

    def _averaged_classes(self) -> NDArray[np.bool_]:
        tally = self._tally()
        return tally.predicted + tally.support > 0

    def _headline(self) -> str:
        return f"accuracy {self.accuracy:.4f}, macro F1 {self.f1:.4f}, MCC {self.mcc:.4f}"

    def _details(self) -> Iterator[str | PrintedTable]:
        yield from super()._details()
        if len(self.classes) <= _WIDEST_PRINTED_CONFUSION:
            rows = [[label, *row] for label, row in zip(self.classes, self.confusion, strict=True)]
            yield PrintedTable(["truth \\ predicted", *self.classes], rows)


def _rank_of_truth(truth: NDArray[Any], scores: NDArray[Any]) -> NDArray[np.intp]:
    """Count the classes ahead of the true one. Of equals the later is ahead, as in scikit-learn."""
    true_class = truth[:, None]
    true_score = np.take_along_axis(scores, true_class, axis=1)
    ahead = scores == true_score
    ahead &= np.arange(scores.shape[1]) > true_class
    ahead |= scores > true_score
    return np.asarray(ahead.sum(axis=1))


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

    _yes_or_no_classes = 1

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
        refuse(array, ~((array >= 0) & (array <= 1)), name, "0 to 1", values, self.count)
        return array

    def _tally(self) -> Tally:
        self._require_rows()
        confusion = self._confusion
        return Tally(confusion[:, 1, 1], confusion[:, :, 1].sum(1), confusion[:, 1, :].sum(1))

    def _headline(self) -> str:
        return f"accuracy {self.accuracy:.4f} (every label right), macro F1 {self.f1:.4f}"
