"""Which rows of a table an ensemble learns from, and which of its members validates on each."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jitnet.data import Array
from jitnet.data.table.sources import Cells, Factored, cells_of, factored
from jitnet.data.table_input import Table, coded_rows
from jitnet.runtime import Ints
from jitnet.sklearn.rows import Rows

HASHED_CELLS = 1 << 18
MOST_NATURAL_COPIES = 0.25  # of the rows. A bootstrap sample has 37%.


class Examples(NamedTuple):
    """A table's rows, coded. Example i is `x[rows[i]]`, so that x need not be copied to sort it."""

    table: Table
    x: Array
    rows: Ints
    y: Array
    weights: Array
    groups: Array | None

    @classmethod
    def of(
        cls,
        columns: dict[str, Cells],
        codes: list[str],
        y: Array,
        weights: Array | None,
        groups: Any,
    ) -> "Examples":
        """`codes` names the columns that hold categories, whatever their cells look like."""
        weights = np.ones(len(y)) if weights is None else weights
        if not weights.any():
            raise ValueError("The sample weights are all zero.")
        units = [] if groups is None else [factored(cells_of(groups))]
        compared = [*columns.values(), *y.reshape(len(y), -1).T, *units]
        kept, weights = _without_copies(compared, weights)
        if len(kept) < len(y):
            columns = {name: cells[kept] for name, cells in columns.items()}
        table = Table(columns, categorical=codes)
        x = coded_rows(table, columns, "X")
        rows = _own_order(x, y[kept])
        given = kept[rows]
        groups = units[0].codes[given] if units else None
        return cls(table, x, rows, y[given], weights[rows], groups)

    def as_rows(self) -> Rows:
        """Put the targets and weights in the order of x."""
        order = np.argsort(self.rows)
        weights = self.weights[order] / self.weights.mean() if np.ptp(self.weights) else None
        return Rows(self.x, self.y[order], weights)

    def folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Deal out the examples, or their groups, in the order of y, so that folds are alike."""
        y, groups = self.y.reshape(len(self.y), -1)[:, 0], self.groups
        units = np.arange(len(y)) if groups is None else np.unique(groups, return_inverse=True)[1]
        means = np.bincount(units, y) / np.bincount(units)
        if len(means) < 2:
            kind = "sample" if groups is None else "group"
            raise ValueError(f"X has only 1 {kind} to learn from, and validation needs another.")
        count = min(count, len(means))
        hands = rng.permuted(np.tile(np.arange(count), (math.ceil(len(means) / count), 1)), axis=1)
        folds = np.empty(len(means), np.int64)
        folds[np.lexsort([rng.random(len(means)), means])] = hands.ravel()[: len(means)]
        return np.asarray(folds[units])


def _mixed(bits: Array) -> Array:
    """Scramble 64 bits, so that sums of the results do not collide."""
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(bits ^ bits >> np.uint64(29))


def _bits_of(cells: Cells) -> Array:
    if isinstance(cells, Factored):
        return cells.codes.astype(np.uint64)
    return np.asarray(cells, cells.dtype if cells.itemsize == 8 else np.float64).view(np.uint64)


def _without_copies(columns: Iterable[Cells], weights: Array) -> tuple[Ints, Array]:
    """Return the rows that have weight, and their weights. In a resampled table, copies merge.

    There a copy among the validation rows would reward learning by heart. But a few copies, or
    those of columns with few values, come by chance, as they will among later rows, and so stay.
    """
    rows = np.flatnonzero(weights)
    keys, combinations = np.zeros(len(rows), np.uint64), 1
    for cells in columns:
        bits = _bits_of(cells)[rows]
        keys = _mixed(_mixed(keys) + bits)
        if combinations <= len(rows) ** 2:
            combinations *= len(np.unique(bits))
    _, firsts, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    if len(firsts) >= (1 - MOST_NATURAL_COPIES) * len(rows) or combinations <= len(firsts) ** 2:
        return rows, weights[rows]
    return rows[firsts], np.bincount(copy_of, weights[rows])


def _own_order(x: Array, y: Array) -> Ints:
    """Put coded rows in an order that does not depend on the one in which they came."""
    factors = _mixed(np.arange(1, x.shape[1] + 1, dtype=np.uint64))
    blocks = np.array_split(np.asarray(x), math.ceil(x.size / HASHED_CELLS))
    keys = np.concatenate([_mixed(b.view(np.uint32) * factors).sum(axis=1) for b in blocks])
    return np.lexsort([*y.reshape(len(y), -1).T, keys])
