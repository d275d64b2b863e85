"""Rows of data as scikit-learn hands them over, which may be sparse."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array, gen_batches

from jitnet.data import Array

DENSIFIED_FLOATS = 1 << 22


class Rows(NamedTuple):
    x: Any
    y: Array
    weights: Array | None

    def take(self, chosen: Array | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen]
        return Rows(self.x[chosen], self.y[chosen], weights)

    def dense(self) -> "Rows":
        return self._replace(x=self.x.toarray()) if issparse(self.x) else self


def dense_blocks(x: Any) -> Iterator[tuple[slice, Array]]:
    """Yield rows and their place: an array's all at once, a sparse matrix's a block at a time."""
    if not issparse(x):
        yield slice(None), x
        return
    for block in gen_batches(x.shape[0], max(DENSIFIED_FLOATS // x.shape[1], 1)):
        yield block, x[block].toarray()


@dataclass
class SparseBatches:
    """Batches of sparse rows in a given order, each made dense only when its turn comes."""

    rows: Rows
    order: Array
    batch_size: int

    def __iter__(self) -> Iterator[tuple[Array, ...]]:
        for batch in gen_batches(len(self.order), self.batch_size):
            x, y, weights = self.rows.take(self.order[batch]).dense()
            yield (x, y) if weights is None else (x, y, weights)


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
