"""The metrics that judge each class against the rest, for one label per row or for several."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.evaluation.report import PrintedTable, Report
from jitnet.runtime import Doubles

Counts = NDArray[np.int64]
Average = Literal["macro", "micro", "weighted"]

_AVERAGES: tuple[Average, ...] = ("macro", "micro", "weighted")
_NAMES_IN_A_NOTE = 20
MOST_KEPT_SCORES = 1 << 25  # under curves=None; 134 MB in float32


class Tally(NamedTuple):
    """Rows per class: predicted rightly, predicted at all, and truly of the class."""

    hits: Counts
    predicted: Counts
    support: Counts


class PerClass(NamedTuple):
    """One value per class, in the order of `classes`."""

    precision: Doubles
    recall: Doubles
    f1: Doubles
    support: Counts


class Averaged(NamedTuple):
    precision: float
    recall: float
    f1: float


class RocCurve(NamedTuple):
    """The corners of the curve, from the highest threshold to the lowest."""

    false_positive_rate: Doubles
    true_positive_rate: Doubles
    thresholds: Doubles


class PrCurve(NamedTuple):
    """A point per threshold, lowest first, and a last point at precision 1 and recall 0."""

    precision: Doubles
    recall: Doubles
    thresholds: Doubles


class ClassificationReport(Report):
    """Precision, recall and F1 from running counts, and curves from the kept scores."""

    _yes_or_no_classes: ClassVar[int]  # how many a yes-or-no problem has. The last means yes.

    def __init__(self, classes: Iterable[Hashable], keep_scores: bool | None) -> None:
        self.classes = _distinct_labels(classes)
        self._keep_scores = keep_scores
        self._truth_batches: list[NDArray[Any]] = []  # each (n,) indices, or (n, k) flags
        self._score_batches: list[NDArray[Any]] = []

    @abstractmethod
    def _tally(self) -> Tally:
        """Count the rows by class, or raise if there are none."""

    def _averaged_classes(self) -> NDArray[np.bool_]:
        """Mark the classes that count in a macro average."""
        return np.ones(len(self.classes), bool)

    # From counts

    @property
    def precision(self) -> float:
        """The macro average of precision."""
        return self.average("macro").precision

    @property
    def recall(self) -> float:
        """The macro average of recall."""
        return self.average("macro").recall

    @property
    def f1(self) -> float:
        """The macro average of F1."""
        return self.average("macro").f1

    @property
    def iou(self) -> float:
        """The mean of `iou_per_class`, over the classes in the truth or the predictions."""
        return float(self.iou_per_class[self._averaged_classes()].mean())

    @property
    def iou_per_class(self) -> Doubles:
        """Each class's intersection over union, or Jaccard index. 0/0 counts as 0."""
        hits, predicted, support = self._tally()
        return _ratio(hits, predicted + support - hits)

    @property
    def dice(self) -> float:
        """The mean Dice coefficient, which is segmentation's name for the macro F1."""
        return self.f1

    @property
    def per_class(self) -> PerClass:
        """Arrays of precision, recall, F1 and support. 0/0 counts as 0."""
        tally = self._tally()
        return PerClass(*_precision_recall_f1(*tally), tally.support)

    def average(self, kind: Average) -> Averaged:
        """Average precision, recall and F1 over the classes.

        The `kind` "macro" weighs classes equally, "weighted" by their support, and "micro" pools
        the counts.
        """
        if kind not in _AVERAGES:
            raise ValueError(f"Expected an average out of {_AVERAGES}, got {kind!r}.")
        tally = self._tally()
        if kind == "micro":
            return Averaged(*map(float, _precision_recall_f1(*np.sum(tally, axis=1))))
        weights = tally.support if kind == "weighted" else self._averaged_classes()
        totals = np.sum(np.array(_precision_recall_f1(*tally)) * weights, axis=1)
        return Averaged(*map(float, _ratio(totals, weights.sum())))

    # From scores. `label` is a member of `classes`, and a yes-or-no problem needs none.

    def roc_curve(self, label: Hashable = None) -> RocCurve:
        """Return the false and true positive rates of the class `label`, and their thresholds.

        A yes-or-no problem needs no label.
        """
        return _roc_curve(*self._kept(self._column(label)))

    def pr_curve(self, label: Hashable = None) -> PrCurve:
        """Return the precision and recall of the class `label`, and their thresholds.

        A yes-or-no problem needs no label.
        """
        return _pr_curve(*self._kept(self._column(label)))

    def roc_auc(self, label: Hashable = None) -> float:
        """Return the area under the ROC curve of the class `label`.

        Without a label, it is that of yes in a yes-or-no problem, or else the mean over classes
        that have one. A class has none (NaN) if no row, or every row, belongs to it.
        """
        areas = [_roc_area(_roc_curve(*self._kept(c))) for c in self._columns(label)]
        defined = [area for area in areas if not math.isnan(area)]
        return float(np.mean(defined)) if defined else math.nan

    def average_precision(self, label: Hashable = None) -> float:
        """Return the area under the precision-recall curve of the class `label`.

        Without a label, it is that of yes in a yes-or-no problem, or else the macro average.
        """
        areas = [_pr_area(_pr_curve(*self._kept(c))) for c in self._columns(label)]
        return float(np.mean(areas))

    @property
    def _has_scores(self) -> bool:
        if self._keep_scores is None:
            return self.count * len(self.classes) <= MOST_KEPT_SCORES
        return self._keep_scores

    def _count(self, rows: int, truths: list[NDArray[Any]], scores: list[NDArray[Any]]) -> None:
        """Count some more rows, and keep their batches if curves are wanted."""
        self.count += rows
        if self._has_scores:
            self._truth_batches += truths
            self._score_batches += [each.copy() for each in scores]  # A caller may reuse them.
        else:
            self._truth_batches, self._score_batches = [], []

    def _merge(self, other: Any) -> None:
        if other.classes != self.classes:
            raise ValueError(
                f"Cannot merge an evaluation of other classes, {_listed(other.classes)}."
            )
        if not other._has_scores:
            self._keep_scores = False
        self._count(other.count, other._truth_batches, other._score_batches)

    def _kept(self, column: int) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Gather one class at a time, so that all the scores are never in memory twice."""
        if not self._has_scores:
            cause = "curves=False kept none" if self._keep_scores is False else "they were too many"
            raise ValueError(f"Curves need every score, and {cause}; evaluate with curves=True.")
        self._require_rows()
        positive = [t == column if t.ndim == 1 else t[:, column] for t in self._truth_batches]
        scores = [batch[:, column] for batch in self._score_batches]
        return np.concatenate(positive), np.concatenate(scores)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: column for column, label in enumerate(self.classes)}

    def _column(self, label: Hashable) -> int:
        if label is None and len(self.classes) == self._yes_or_no_classes:
            return len(self.classes) - 1
        if not isinstance(label, Hashable) or label not in self._positions:
            raise ValueError(f"Expected a label out of {_listed(self.classes)}; got {label!r}.")
        return self._positions[label]

    def _columns(self, label: Hashable) -> list[int]:
        self._require_rows()
        if label is None and len(self.classes) != self._yes_or_no_classes:
            return [int(column) for column in np.flatnonzero(self._averaged_classes())]
        return [self._column(label)]

    # The report

    def _details(self) -> Iterator[str | PrintedTable]:
        tally = self._tally()
        rows: list[list[object]] = [
            [label, *(f"{value:.4f}" for value in values), support]
            for label, *values, support in zip(self.classes, *self.per_class, strict=True)
        ]
        for kind in _AVERAGES:
            values = [f"{value:.4f}" for value in self.average(kind)]
            rows.append([f"{kind} average", *values, tally.support.sum()])
        yield PrintedTable(["class", "precision", "recall", "F1", "support"], rows)

        averaged = self._averaged_classes()
        for marked, remark in (
            (averaged & (tally.predicted == 0), "never predicted, so precision counts as 0"),
            (averaged & (tally.support == 0), "never in the truth, so recall counts as 0"),
            (~averaged, "in neither the truth nor the predictions, so left out of the averages"),
        ):
            if labels := [self.classes[column] for column in np.flatnonzero(marked)]:
                subject = "Class {} was" if len(labels) == 1 else "Classes {} were"
                yield f"{subject.format(_listed(labels))} {remark}."


def _precision_recall_f1(
    hits: Counts, predicted: Counts, support: Counts
) -> tuple[Doubles, Doubles, Doubles]:
    return _ratio(hits, predicted), _ratio(hits, support), _ratio(2 * hits, predicted + support)


def _ratio(part: NDArray[Any], whole: NDArray[Any] | np.integer[Any]) -> Doubles:
    """Divide by a count. Where the count is 0 so is the part, and 0/0 counts as 0."""
    return np.asarray(part / np.maximum(whole, 1))


def _distinct_labels(classes: Iterable[Hashable]) -> tuple[Hashable, ...]:
    if isinstance(classes, str | bytes | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"Expected labels in order, such as a list or range(10); got {classes!r}.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    if not labels:
        raise ValueError("Expected at least one label, got none.")
    if repeated := [label for label, times in Counter(labels).items() if times > 1]:
        raise ValueError(f"Labels must be distinct, but these repeat: {_listed(repeated)}.")
    return labels


def _listed(labels: Iterable[Hashable]) -> str:
    names = [repr(label) for label in labels]
    rest = len(names) - _NAMES_IN_A_NOTE
    return ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {rest} more" if rest > 0 else "")


# The curves of one class, from whether each row belongs to it and from its score


def _roc_curve(positive: NDArray[np.bool_], scores: NDArray[Any]) -> RocCurve:
    """Trace the ROC curve. A rate is NaN where there are no positives, or no negatives."""
    hits, false_alarms, thresholds = _sweep(positive, scores)
    corner = np.ones(len(thresholds), bool)
    corner[1:-1] = (np.diff(hits, 2) != 0) | (np.diff(false_alarms, 2) != 0)
    with np.errstate(invalid="ignore"):
        return RocCurve(
            np.append(0, false_alarms[corner]) / false_alarms[-1],
            np.append(0, hits[corner]) / hits[-1],
            np.append(np.inf, thresholds[corner]),
        )


def _pr_curve(positive: NDArray[np.bool_], scores: NDArray[Any]) -> PrCurve:
    """Trace precision against recall. With no positives, none is missed, so recall is 1."""
    hits, false_alarms, thresholds = _sweep(positive, scores)
    precision = hits / (hits + false_alarms)
    recall = hits / hits[-1] if hits[-1] else np.ones(len(hits))
    return PrCurve(np.append(precision[::-1], 1), np.append(recall[::-1], 0), thresholds[::-1])


def _roc_area(curve: RocCurve) -> float:
    """Sum the trapezoids under the curve."""
    heights = (curve.true_positive_rate[1:] + curve.true_positive_rate[:-1]) / 2
    return float(np.sum(np.diff(curve.false_positive_rate) * heights))


def _pr_area(curve: PrCurve) -> float:
    """Sum the steps under the curve; trapezoids would flatter it."""
    return float(np.sum(-np.diff(curve.recall) * curve.precision[:-1]))


def _sweep(positive: NDArray[np.bool_], scores: NDArray[Any]) -> tuple[Doubles, Doubles, Doubles]:
    """Count the positives and the negatives that reach each distinct score, highest first."""
    order = np.argsort(scores)[::-1]
    descending = scores[order]
    last_of_ties = np.flatnonzero(np.append(descending[1:] != descending[:-1], True))
    hits = np.cumsum(positive[order], dtype=np.float64)[last_of_ties]
    return hits, last_of_ties + 1 - hits, descending[last_of_ties].astype(np.float64)
