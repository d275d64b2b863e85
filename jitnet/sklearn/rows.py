"""Rows of data as the net takes them: numbers, sparse rows or a table's coded rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_array

from jitnet.data import Array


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
