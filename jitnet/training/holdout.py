"""Choosing the rows that a validation fraction holds out.

They follow from the data alone, so that no net is scored on rows from which its layers learned in
an earlier fit. Each row has a fixed place in a queue, and the first of each class are held out.
"""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np

from jitnet.data import Array, Batch, Column
from jitnet.runtime import Doubles, Ints
from jitnet.support import arguments
from jitnet.support.ragged import covered
from jitnet.training.overlaps import Overlaps, are_shuffled_windows, overlaps_of

QUEUE_SEED = 0x686F6C64  # not one from which a user may have drawn the data
SAMPLED_ROWS = 256
FEW_VALUES = 32  # targets with no more distinct values than this are classes, whatever the loss


class Split(NamedTuple):
    training: Ints | slice
    held_out: Ints | slice


def split_of(data: Batch, fraction: float | Real, shuffle: bool) -> Split:
    count = _count(data.rows, fraction)
    if overlaps := overlaps_of(data):
        return _by_time(overlaps, data.rows, count)
    if not shuffle:
        return _last(count)
    if are_shuffled_windows(data):
        raise ValueError(
            f"validation={fraction}: the rows of x are overlapping windows, but not in the order "
            "of time, so those held out would share steps with the rest. Give each series' windows "
            "in order (fit shuffles them), or give validation=(x, y) from a later stretch of time."
        )
    return _cut(_stratified(_classes(data), count), count)


def early_split_of(data: Batch, fraction: float | Real, shuffle: bool, seed: int) -> Split:
    """A run from the first two releases has trained on all rows but these."""
    count = _count(data.rows, fraction)
    order = np.random.default_rng([seed, 2]).permutation(data.rows)
    return _cut(order, count) if shuffle else _last(count)


def _count(rows: int, fraction: float | Real) -> int:
    count = round(arguments.real(fraction, "validation", above=0, below=1) * rows)
    if not 0 < count < rows:
        raise ValueError(f"validation={fraction} of {rows} rows leaves one of the parts empty.")
    return count


def _last(count: int) -> Split:
    return Split(slice(-count), slice(-count, None))


def _cut(order: Ints, count: int) -> Split:
    return Split(np.sort(order[count:]), np.sort(order[:count]))


def _queue(size: int) -> Doubles:
    return np.random.default_rng(QUEUE_SEED).random(size)


def _by_time(overlaps: Overlaps, rows: int, count: int) -> Split:
    """Hold out the end of each series, and leave out the windows that share a step with it."""
    starts, reach, horizon = overlaps
    lengths = np.diff(starts, append=rows)
    if horizon is None:  # the targets are no inputs; allow for a horizon as long as a window
        horizon = min(reach, int(lengths.max()) // 10) + 1
    gap, held = reach + horizon, np.diff(np.round(np.append(starts, rows) * count / rows))
    trained = np.where(held, np.maximum(lengths - held - gap, 0), lengths)
    if len(starts) == 1:
        if not trained[0]:
            raise ValueError(
                f"validation: the {rows} rows are overlapping windows, and the last {count} share "
                f"steps with the {gap} before them, so none is left to train on. Give a longer "
                "series, shorter windows, a smaller fraction, or validation=(x, y)."
            )
        return Split(slice(int(trained[0])), slice(-count, None))
    if 4 * trained.sum() < rows - count:  # the gaps would take nearly all, so hold out whole series
        order = np.argsort(_queue(len(starts)))
        chosen = order[: abs(lengths[order].cumsum()[:-1] - count).argmin() + 1]
        held = lengths * np.isin(np.arange(len(starts)), chosen)
        trained = lengths - held
    trained, held = trained.astype(np.int64), held.astype(np.int64)
    return Split(covered(starts, trained), covered(starts + lengths - held, held))


def _stratified(classes: Ints, count: int) -> Ints:
    """Return an order of the rows in whose first `count` each class has its share."""
    queue = _queue(len(classes))
    by_class, sizes = np.argsort(classes + queue), np.bincount(classes)
    sizes = sizes[sizes > 0]
    firsts, queue = sizes.cumsum() - sizes, queue[by_class]
    # A small class's share is rounded up or down by lot, so that many such are not all left out.
    rounding = np.where((sizes > 1) & (sizes < 10), queue[firsts] * 2**20 % 1, 0.5)
    turns = (np.arange(len(classes)) - np.repeat(firsts - rounding, sizes)) / sizes.repeat(sizes)
    is_rare = (sizes > 1) & (sizes * count < 2 * len(classes))
    if is_rare.sum() <= max(count // 10, 1):
        turns[firsts[is_rare]] = 0  # a metric needs one of each class
    turns[firsts + sizes - 1] += 1  # and so does training
    return np.asarray(by_class[np.argpartition(turns + 1e-9 * queue, count)])


def _classes(data: Batch) -> Ints:
    """Return a number for each row's rarest class, of all outputs and labels."""
    classes, sizes = np.zeros(data.rows, np.int64), np.full(data.rows, data.rows)
    for column, targets in data.items():
        if (own := _classes_in(column, targets)) is not None:
            own_sizes = np.bincount(own)[own]
            if (kept := data.find("kept", column.name)) is not None:
                own_sizes = np.where(kept.ravel(), np.bincount(own, kept.ravel())[own], data.rows)
            classes = np.where(own_sizes < sizes, classes.max() + 1 + own, classes)
            sizes = np.minimum(sizes, own_sizes)
    return classes


def _classes_in(column: Column, targets: Array) -> Ints | None:
    """Go by the values and not by the loss, which a new head may change."""
    if column.role not in ("y", "labels") or column.is_steps or not column.width:
        return None
    if math.prod(column.shape if column.role == "labels" else column.shape[:-1]) > 1:
        return None  # each pixel has a class
    table = targets.reshape(len(targets), -1)
    if column.role == "labels":
        return table[:, 0].astype(np.int64)
    if len(np.unique(table[:SAMPLED_ROWS])) > FEW_VALUES:
        return None
    if column.width == 1:
        values, classes = np.unique(table[:, 0], return_inverse=True)
        return classes if len(values) <= FEW_VALUES else None
    has_label = table > 0.5
    by_rarity = np.argsort(has_label.sum(axis=0), kind="stable")
    return np.where(has_label.any(axis=1), has_label[:, by_rarity].argmax(axis=1) + 1, 0)
