"""Checks of `y`, and the mapping between users' labels and the outputs of a net."""

import math
from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitnet.data.batch import Array
from jitnet.data.samples import require_finite_quickly, serves_for
from jitnet.losses import SVM, Hinge, Loss
from jitnet.runtime import NOTHING
from jitnet.support import Shape, as_numeric, refuse
from jitnet.support.arrays import are_indices, non_indices

Classes: TypeAlias = tuple[Hashable, ...]
BLOCK_ROWS = 4096
IGNORED_ELSEWHERE = -100  # PyTorch's mark for a label that does not count


class Targets(NamedTuple):
    values: Array  # one row for each sample
    are_indices: bool  # a class index for each pixel


def class_count(shape: Shape) -> int:
    """One output serves for two classes."""
    return max(shape[-1], 2)


def checked_classes(classes: Iterable[Hashable] | None, shape: Shape) -> Classes | None:
    if classes is None:
        return None
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list of labels in the outputs' order, got {classes!r}.")
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in classes)
    for label in labels:
        if not isinstance(label, str | bytes | Real) or label != label:
            raise TypeError(f"classes must be text or numbers, got {label!r}.")
    if len(set(labels)) != len(labels):
        raise ValueError(f"classes must differ from each other, got {labels}.")
    if len(labels) != class_count(shape):
        raise ValueError(
            f"There are {len(labels)} classes, {labels[:10]}, but the net's {shape[-1]} outputs "
            f"stand for {class_count(shape)}. Change its last layer, or give the Net all `classes`."
        )
    return labels


def as_label_array(y: Any, name: str = "y") -> Array:
    if isinstance(y, np.ma.MaskedArray) or y is None:
        return as_numeric(y, name)  # raises, naming the cause
    if isinstance(y, list | tuple) and any(isinstance(label, str | bytes) for label in y):
        return np.array(y, object)  # NumPy would turn a stray number or NaN into text
    try:
        labels = np.asarray(y)
    except (TypeError, ValueError):
        return as_numeric(y, name)
    return labels if _is_text(labels) else as_numeric(y, name)


def _is_text(labels: Array) -> bool:
    if labels.dtype.kind == "O":
        return any(isinstance(label, str | bytes) for label in labels.flat)
    return labels.dtype.kind in "SUT"


def _is_missing(label: object) -> bool:
    if isinstance(label, float | np.floating):
        return math.isnan(label)
    return label is None or type(label).__name__ == "NAType"  # by name, not to import pandas


def text_classes(y: object, shape: Shape) -> Classes | None:
    """Return the sorted labels of y, if it holds text."""
    labels = as_label_array(y)
    if not _is_text(labels):
        return None
    distinct = {label for label in set(labels.ravel().tolist()) if not _is_missing(label)}
    kind = str if any(isinstance(label, str) for label in distinct) else bytes
    if not all(isinstance(label, kind) for label in distinct):
        fine = np.vectorize(lambda label: isinstance(label, kind) or _is_missing(label))(labels)
        refuse(labels, ~fine, "y", "text, like the other labels", y)
    return checked_classes(sorted(distinct), shape)


def as_targets(
    y: object,
    rows: int,
    single: bool,
    shape: Shape,
    loss: Loss | None,
    classes: Classes | None,
    mask: Array = NOTHING,
) -> Targets:
    """Check y against a net's output shape, loss and classes. `single`: x was one sample.

    Where the mask is 0, a NaN, any class label, or any target of a loss that limits them gives way
    to a valid target, in a copy.
    """
    labels, (*grid, depth) = as_label_array(y), shape
    if single and (labels.ndim == 0 or len(labels) > 1):
        labels = labels[np.newaxis]
    if labels.ndim == 0 or len(labels) != rows:
        count = len(labels) if labels.ndim else "no"
        raise ValueError(f"x has {rows} rows, but y has {count} rows (shape {labels.shape}).")

    given = labels.shape[1:]
    one_per_pixel = math.prod(given) == math.prod(grid) and (
        len(given) < 2 or given[:2] == shape[:2]
    )
    if one_per_pixel and classes is not None:
        if mask.size:
            labels = np.where(_masked(labels, mask), np.array(classes[0], object), labels)
        return Targets(indices_of_members(labels, classes, y), depth > 1)
    if _is_text(labels):
        raise ValueError(
            "y holds text, but the net has no classes for it: give Net(classes=...), or first "
            "call fit on arrays with a loss for classes."
        )
    takes_indices = loss is None or loss.task != "values"
    if one_per_pixel and depth > 1 and takes_indices:
        if mask.size:
            labels = np.where(_masked(labels, mask), 0, labels)
        return Targets(_checked_indices(labels, depth, y), True)
    if not serves_for(given, shape):
        either = "class indices or " if takes_indices else ""
        raise ValueError(f"y has shape {labels.shape}; expected {either}shape {(rows, *shape)}.")
    if mask.size and loss is not None and loss._target_range[0] > -np.inf:
        labels = _without_ignored(labels, mask, depth if loss.task == "classes" else 1)
    if mask.size and labels.dtype.kind == "f" and (gaps := np.isnan(labels)).any():
        gaps &= _masked(labels, mask)
        # 1 is in every loss's range, and is safe to divide by and to take the logarithm of.
        one_of_k = loss is not None and loss.task == "classes"
        labels = _completed(labels, gaps, depth) if one_of_k else np.where(gaps, 1, labels)
    require_finite_quickly(labels, "y", y)
    if loss is not None:
        _check_values(labels, depth, loss, y)
    return Targets(labels, False)


def _without_ignored(labels: Array, mask: Array, width: int) -> Array:
    """Put (1, 0, ...) for each group of `width` targets that the mask leaves out altogether."""
    groups = len(labels), -1, width
    counts = mask.reshape(groups).any(axis=2, keepdims=True)
    stand_in = np.eye(1, width, dtype=labels.dtype)
    return np.where(counts, labels.reshape(groups), stand_in).reshape(labels.shape)


def _masked(labels: Array, mask: Array) -> Array:
    """Mark each label all of whose outputs the mask leaves out."""
    return np.asarray(~mask.reshape(*labels.shape, -1).any(axis=-1))


def _completed(labels: Array, gaps: Array, depth: int) -> Array:
    """Fill the gaps in rows of probabilities: a row's first gets what its sum lacks, the rest 0."""
    rows, gaps = np.where(gaps, 0, labels).reshape(-1, depth), gaps.reshape(-1, depth)
    short = np.flatnonzero(gaps.any(axis=1))
    rows[short, gaps[short].argmax(axis=1)] = np.clip(1 - np.nansum(rows[short], axis=1), 0, 1)
    return rows.reshape(labels.shape)


def _hint_at_classes(labels: Array, count: int) -> str:
    """Return advice for numbers that are no indices, but may be marks or labels of the user's."""
    distinct = np.unique(labels)
    if distinct[0] == IGNORED_ELSEWHERE:
        return f". To leave these out, give a mask that is 0 where y is {IGNORED_ELSEWHERE}"
    if len(distinct) > count or not np.isfinite(distinct).all() or (distinct % 1).any():
        return ""
    shown = [int(label) for label in distinct] if len(distinct) == count <= 20 else "[...]"
    return f". For labels of your own, make the Net with classes={shown}"


def _checked_indices(labels: Array, depth: int, y: object) -> Array:
    if not are_indices(labels, depth) and (wrong := non_indices(labels, depth)).any():
        expected = f"a class index from 0 to {depth - 1}, of the net's {depth} classes"
        refuse(labels, wrong, "y", expected + _hint_at_classes(labels, depth), y)
    return labels.astype(np.float32, order="C")


def indices_of_members(labels: Array, classes: Classes, y: object) -> Array:
    position = {label: index for index, label in enumerate(classes)}
    indices = np.empty(labels.shape, np.float32)
    for start in range(0, len(labels), BLOCK_ROWS):
        block = labels[start : start + BLOCK_ROWS]
        found = [position.get(label, -1) for label in block.ravel().tolist()]
        indices[start : start + BLOCK_ROWS] = np.reshape(found, block.shape)
    refuse(labels, indices < 0, "y", f"one of the net's classes, {classes[:20]}", y)
    return indices


def _check_values(labels: Array, depth: int, loss: Loss, y: object) -> None:
    kind, (low, high) = type(loss).__name__, loss._target_range
    if low == -np.inf:
        return
    allowed = f"{low} to {high}" if high < np.inf else f"{low} or more"
    for start in range(0, len(labels), BLOCK_ROWS):
        block = labels[start : start + BLOCK_ROWS]
        if (outside := (block < low) | (block > high)).any():
            hint = _hint_at_classes(labels, 2) if (loss.task, depth) == ("labels", 1) else ""
            refuse(block, outside, "y", f"{allowed} under {kind}{hint}", y, start)
        if isinstance(loss, SVM | Hinge):
            refuse(block, block % 1 != 0, "y", f"whole numbers under {kind}", y, start)
        if loss.task == "classes":
            sums = block.reshape(len(block), -1, depth).sum(axis=2, dtype=np.float64)
            wrong = abs(sums - 1) > 0.02
            refuse(sums, wrong, "y", "probabilities that sum to 1", None, start, verb="sums to")


def as_labels(outputs: Array, threshold: float, classes: Classes | None) -> Array:
    """Return the class of each row or pixel: the largest output's, or a lone output's side."""
    indices = outputs.argmax(axis=-1) if outputs.shape[-1] > 1 else outputs[..., 0] > threshold
    if classes is None:
        return np.asarray(indices, np.int64)
    mixed = len({type(label) for label in classes}) > 1
    return np.asarray(np.array(classes, object if mixed else None)[indices.astype(np.int64)])
