"""ROC and precision-recall curves of one class, from its truth and its score on every row."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.runtime import Doubles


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


def roc_curve(positive: NDArray[np.bool_], scores: NDArray[Any]) -> RocCurve:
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


def pr_curve(positive: NDArray[np.bool_], scores: NDArray[Any]) -> PrCurve:
    """Trace precision against recall. With no positives, none is missed, so recall is 1."""
    hits, false_alarms, thresholds = _sweep(positive, scores)
    precision = hits / (hits + false_alarms)
    recall = hits / hits[-1] if hits[-1] else np.ones(len(hits))
    return PrCurve(np.append(precision[::-1], 1), np.append(recall[::-1], 0), thresholds[::-1])


def roc_area(curve: RocCurve) -> float:
    """Sum the trapezoids under the curve."""
    heights = (curve.true_positive_rate[1:] + curve.true_positive_rate[:-1]) / 2
    return float(np.sum(np.diff(curve.false_positive_rate) * heights))


def pr_area(curve: PrCurve) -> float:
    """Sum the steps under the curve; trapezoids would flatter it."""
    return float(np.sum(-np.diff(curve.recall) * curve.precision[:-1]))


def _sweep(positive: NDArray[np.bool_], scores: NDArray[Any]) -> tuple[Doubles, Doubles, Doubles]:
    """Count the positives and the negatives that reach each distinct score, highest first."""
    order = np.argsort(scores)[::-1]
    descending = scores[order]
    last_of_ties = np.flatnonzero(np.append(descending[1:] != descending[:-1], True))
    hits = np.cumsum(positive[order], dtype=np.float64)[last_of_ties]
    return hits, last_of_ties + 1 - hits, descending[last_of_ties].astype(np.float64)
