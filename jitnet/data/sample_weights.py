"""Checks of how much each sample, pixel, output and class counts in a loss."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.batch import Array
from jitnet.data.samples import serves_for
from jitnet.data.signature import Head
from jitnet.data.targets import BLOCK_ROWS, Targets, class_count
from jitnet.runtime import NOTHING, Ints
from jitnet.support import Shape, arguments, as_numeric, refuse, require_finite
from jitnet.support.arrays import is_pandas


def as_factors(values: object, name: str, rows: int, single: bool, *shapes: Shape) -> Array:
    """Check factors of 0 or more, in any of these shapes for each sample."""
    if values is None:
        return NOTHING
    array = as_numeric(values, name)
    if single and (array.ndim == 0 or len(array) > 1):
        array = array[np.newaxis]
    fits = any(serves_for(array.shape[1:], shape) for shape in shapes)
    if array.ndim == 0 or len(array) != rows or not fits:
        expected = (str((rows, *shape[: -1 if shape[-1] == 1 else None])) for shape in shapes)
        raise ValueError(f"{name} has shape {array.shape}; expected {' or '.join(expected)}.")
    require_finite(array, name, source=values)
    if array.min() < 0:
        refuse(array, array < 0, name, "0 or more", values)
    return array


def as_mask(mask: object, rows: int, single: bool, shape: Shape) -> tuple[Array, bool]:
    """Return a factor for each target, and whether that is a view of one for each pixel."""
    if mask is None:
        return NOTHING, False
    pixels = *shape[:-1], 1
    shapes = [shape, pixels] if len(shape) > 1 and shape != pixels else [shape]
    array = as_factors(mask, "mask", rows, single, *shapes)
    if serves_for(array.shape[1:], shape):
        return array, False
    return np.broadcast_to(array.reshape(rows, *pixels), (rows, *shape)), True


def combined(weights: Array, others: Array) -> Array:
    """Multiply weights, each of which may be by sample or by pixel."""
    if not weights.size:
        return others
    rows = len(others), -1
    dtype = np.result_type(weights, others, np.float32)  # bytes would wrap around
    return np.asarray(np.multiply(weights.reshape(rows), others.reshape(rows), dtype=dtype))


class Balanced(NamedTuple):
    """The class weights that balance some of the rows."""

    rows: Ints | slice


def asks_for_balance(given: Any) -> bool:
    """Tell whether a `class_weight`, which may go by output, holds a "balanced"."""
    if isinstance(given, Mapping):
        return any(map(asks_for_balance, given.values()))
    return isinstance(given, str) and given == "balanced"


def balanced_on(rows: Ints | slice, given: Any) -> Any:
    """Have each "balanced" in a `class_weight`, which may go by output, count only these rows."""
    if isinstance(given, Mapping):
        return {name: balanced_on(rows, each) for name, each in given.items()}
    return Balanced(rows) if asks_for_balance(given) else given


def class_weights(given: Any, targets: Targets, mask: Array, head: Head) -> Array:
    """Return each pixel's weight: its class's, or under soft targets the mean of its classes'."""
    depth, classes, task = head.spec.depth, head.classes, head.loss and head.loss.task
    if not (targets.are_indices or task == "classes" or classes or (task, depth) == ("labels", 1)):
        raise ValueError("class_weight needs one class for each sample; use sample_weight or mask.")
    labels = classes or tuple(range(class_count((depth,))))

    if is_pandas(given):  # a Series, as from value_counts, goes by its labels
        given = given.to_dict()
    if isinstance(given, str):
        arguments.choice(given, "class_weight", ["balanced"])
        given = Balanced(slice(None))
    if isinstance(given, Balanced):
        counted = targets._replace(values=targets.values[given.rows])
        counts = _class_counts(counted, mask[given.rows] if mask.size else mask, depth)
        mean_count = counts.sum() / max(np.count_nonzero(counts), 1)
        table = mean_count / np.where(counts > 0, counts, np.inf)
    elif isinstance(given, Mapping):
        known = set(labels)
        if unknown := [label for label in given if label not in known]:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, which is not among {labels[:20]}."
            )
        named = [given.get(label, 1) for label in labels]
        table = as_factors(named, "class_weight", len(labels), False, (1,))
    else:
        table = as_factors(given, "class_weight", len(labels), False, (1,)).reshape(-1)
    if targets.are_indices:
        weights = table.astype(np.float32)[targets.values.astype(np.intp)]
    else:
        blocks = _shares(targets.values, depth)
        weights = np.concatenate([(rows * table).sum(axis=1) for rows in blocks], dtype=np.float32)
    return np.asarray(weights.reshape(len(targets.values), -1))


def _class_counts(targets: Targets, mask: Array, depth: int) -> Array:
    """Count each class's pixels, but for those that the mask leaves out altogether."""
    values = targets.values.reshape((-1,) if targets.are_indices else (-1, depth))
    if mask.size:
        values = values[mask.reshape(len(values), -1).any(axis=1)]
    if targets.are_indices:
        return np.bincount(values.astype(np.intp), minlength=depth)
    sums = (rows.sum(axis=0, dtype=np.float64) for rows in _shares(values, depth))
    return sum(sums, np.zeros(class_count((depth,))))


def _shares(values: Array, depth: int) -> Iterator[Array]:
    """Yield blocks of rows that say how much of each class a pixel is."""
    for start in range(0, len(values), BLOCK_ROWS):
        block = values[start : start + BLOCK_ROWS].reshape(-1, depth)
        rows = np.maximum(block, 0, dtype=np.float32)
        yield rows if depth > 1 else np.hstack([1 - rows, rows])
