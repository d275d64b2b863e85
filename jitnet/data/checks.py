"""Checking all that a user passes with a batch against what the net takes and gives."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jitnet.data.batch import Batch, Column, Role, batch_of
from jitnet.data.heads import Head, Signature
from jitnet.data.samples import (
    Array,
    as_samples,
    column_names,
    require_columns,
    require_finite_quickly,
    require_rows,
    serves_for,
)
from jitnet.data.targets import BLOCK_ROWS, Targets, as_targets, class_count, text_classes
from jitnet.graph import INPUT, OUTPUT
from jitnet.runtime import NOTHING
from jitnet.support import Shape, arguments, as_numeric, cell_name, require_finite


def learned_from(signature: Signature, x: object, y: object) -> Signature:
    """Fill in what a first `fit` takes from its data: text labels, and a frame's columns."""
    head = signature.heads[OUTPUT]
    if head.classes is None and head.loss and head.loss.task != "values":
        head = head._replace(classes=text_classes(y, head.spec.shape))
    return Signature(signature.inputs, {OUTPUT: head}, signature.columns or column_names(x))


def checked_batch(
    signature: Signature,
    x: object,
    y: object,
    sample_weight: object = None,
    mask: object = None,
    class_weight: object = None,
    *,
    source_shape: Callable[[Array, Shape], Shape] | None = None,
) -> Batch:
    """`source_shape` says what shape x's samples have, if they are to be cropped to the input's."""
    require_columns(x, signature.columns)
    array, shape = as_numeric(x, "x"), signature.inputs[INPUT].shape
    shape = source_shape(array, shape) if source_shape else shape
    samples, single = as_samples(array, shape)
    require_rows(samples)
    head, factors = signature.heads[OUTPUT], (sample_weight, mask, class_weight)
    truth = truth_columns(OUTPUT, head, len(samples), single, y, *factors)
    require_finite_quickly(samples, "x", x)
    dtype = np.uint8 if samples.dtype == np.uint8 else np.float32
    return batch_of({Column("x", INPUT, shape, dtype): samples} | truth)


def truth_columns(
    name: str,
    head: Head,
    rows: int,
    single: bool,
    y: object,
    sample_weight: object = None,
    mask: object = None,
    class_weight: object = None,
) -> dict[Column, Array]:
    """Check one head's targets and their factors. `single`: x had no batch axis."""
    shape = head.spec.shape
    counted = _factors(mask, "mask", rows, single, shape)
    targets = as_targets(y, rows, single, shape, head.loss, head.classes, counted)
    weights = _factors(sample_weight, "sample_weight", rows, single, (1,))
    if class_weight is not None:
        by_class = _class_weights(class_weight, targets, counted, head)
        weights = by_class * weights.reshape(rows) if weights.size else by_class
    found: list[tuple[Role, Shape, Array]] = [
        ("labels", shape[:-1], targets.values)
        if targets.are_indices
        else ("y", shape, targets.values),
        ("weights", (), weights),
        ("mask", shape, counted),
    ]
    return {Column(role, name, each): array for role, each, array in found if array.size}


def _factors(values: object, name: str, rows: int, single: bool, shape: Shape) -> Array:
    if values is None:
        return NOTHING
    array = as_numeric(values, name)
    if single and (array.ndim == 0 or len(array) > 1):
        array = array[np.newaxis]
    if array.ndim == 0 or len(array) != rows or not serves_for(array.shape[1:], shape):
        expected = (rows,) if shape == (1,) else (rows, *shape)
        raise ValueError(f"{name} has shape {array.shape}; expected {expected}.")
    require_finite(array, name, source=values)
    if array.min() < 0:
        cell = cell_name(np.unravel_index(np.argmin(array), array.shape), values)
        raise ValueError(f"{name}: {cell} holds {array.min()}; expected 0 or more.")
    return array


def _class_weights(given: Any, targets: Targets, mask: Array, head: Head) -> Array:
    """Return each row's weight: its class's, or under soft targets the mean of its classes'."""
    shape, classes, task = head.spec.shape, head.classes, head.loss and head.loss.task
    one_of_k = (
        targets.are_indices or task == "classes" or classes or (task, shape) == ("labels", (1,))
    )
    if not one_of_k or head.spec.pixels > 1:
        raise ValueError("class_weight needs one class for each sample; use sample_weight or mask.")
    labels = classes or tuple(range(class_count(shape)))

    if hasattr(type(given), "iloc"):  # a Series, as from value_counts, goes by its labels
        given = given.to_dict()
    if isinstance(given, str):
        arguments.choice(given, "class_weight", ["balanced"])
        counts = _class_counts(targets, mask, shape[-1])
        mean_count = counts.sum() / max(np.count_nonzero(counts), 1)
        table = mean_count / np.where(counts > 0, counts, np.inf)
    elif isinstance(given, Mapping):
        known = set(labels)
        if unknown := [label for label in given if label not in known]:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, which is not among {labels[:20]}."
            )
        named = [given.get(label, 1) for label in labels]
        table = _factors(named, "class_weight", len(labels), False, (1,))
    else:
        table = _factors(given, "class_weight", len(labels), False, (1,)).reshape(-1)
    if targets.are_indices:
        return np.asarray(table.astype(np.float32)[targets.values.reshape(-1).astype(np.intp)])
    blocks = _shares(targets, shape[-1])
    return np.concatenate([(rows * table).sum(axis=1) for rows in blocks], dtype=np.float32)


def _class_counts(targets: Targets, mask: Array, depth: int) -> Array:
    """Count each class's rows, but for those that the mask leaves out altogether."""
    if mask.size:
        targets = targets._replace(values=targets.values[mask.reshape(len(mask), -1).any(axis=1)])
    if targets.are_indices:
        return np.bincount(targets.values.reshape(-1).astype(np.intp), minlength=depth)
    sums = (rows.sum(axis=0, dtype=np.float64) for rows in _shares(targets, depth))
    return sum(sums, np.zeros(class_count((depth,))))


def _shares(targets: Targets, depth: int) -> Iterator[Array]:
    """Yield blocks of rows that say how much of each class a sample is."""
    for start in range(0, len(targets.values), BLOCK_ROWS):
        rows = np.maximum(
            targets.values[start : start + BLOCK_ROWS].reshape(-1, depth), 0, dtype=np.float32
        )
        yield rows if depth > 1 else np.hstack([1 - rows, rows])
