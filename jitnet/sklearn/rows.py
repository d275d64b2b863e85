"""Rows of data as the net takes them: numbers, sparse rows or a table's coded rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from jitnet.data import Array
from jitnet.support.arguments import choice, real


class Rows(NamedTuple):
    x: Any
    y: Array
    weights: Array | None

    def take(self, chosen: Array | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen]
        return Rows(self.x[chosen], self.y[chosen], weights)


def checked_weights(sample_weight: Any, count: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights: Array = check_array(
        sample_weight,
        ensure_2d=False,
        ensure_non_negative=True,
        dtype=np.float64,
        input_name="sample_weight",
    )
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(count,)}.")
    return weights


def class_weights(
    class_weight: Any, classes: Array, indices: Array, weights: Array | None = None
) -> Array:
    """Return the weight of each row's class. These rows need not hold every class."""
    if not isinstance(class_weight, Mapping | None):
        choice(class_weight, "class_weight, unless a dict,", ["balanced"])
        counts = np.bincount(indices, weights)
        return np.asarray(counts.sum() / (np.count_nonzero(counts) * counts[indices]))
    # As in scikit-learn, the key 1 serves for the label "1".
    named = dict(class_weight or {})
    given, known = {str(key): weight for key, weight in named.items()} | named, set(classes)
    unknown = [key for key in named if key not in known and str(key) not in known]
    if unknown and not known <= given.keys():  # else they are classes that this fold lacks
        raise ValueError(
            f"class_weight names {unknown[:20]}, which are not in classes_: {classes}."
        )
    by_class = [real(given.get(label, 1), "each of class_weight", least=0) for label in classes]
    return np.asarray(np.array(by_class)[indices])
