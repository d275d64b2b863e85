"""Checking one head's targets and their factors, by sample or by step."""

import math
from typing import Any

import numpy as np

from jitnet.data.batch import Column, flat
from jitnet.data.heads import Head
from jitnet.data.samples import Array
from jitnet.data.sequences import axes_of, naming_steps, per_step
from jitnet.data.targets import Targets, as_label_array, as_targets
from jitnet.data.weights import Balanced, as_factors, as_mask, class_weights, combined
from jitnet.graph import Spec
from jitnet.runtime import NOTHING
from jitnet.support import Shape, as_numeric
from jitnet.support.ragged import Framing, Ragged, covered


def truth_columns(
    name: str,
    head: Head,
    rows: int,
    single: bool,
    y: object,
    sample_weight: object,
    mask: object,
    class_weight: object,
) -> dict[Column, Any]:
    """`single`: x had no batch axis."""
    shape, columns = head.target_shape, {}
    weights = as_factors(sample_weight, "sample_weight", rows, single, (1,))
    if shape == (0,):
        columns[Column("y", name, shape)] = np.empty((rows, 0), np.float32)
    else:
        counted, by_pixel = as_mask(mask, rows, single, shape)
        targets = as_targets(y, rows, single, shape, head.loss, head.classes, counted)
        columns[_column_of(targets, name, shape)] = targets.values
        if by_pixel:
            weights = combined(weights, counted[..., 0])
        elif counted.size:
            columns[Column("mask", name, shape)] = counted
        if counted.size:
            by_target = counted[..., :1] if by_pixel else counted.reshape(rows, *shape)
            columns |= _kept_column(name, by_target)
        if class_weight is not None:
            weights = combined(weights, class_weights(class_weight, targets, counted, head))
    if weights.size:
        columns[Column("weights", name, shape[:-1] if weights.size > rows else ())] = weights
    return columns


def step_truth_columns(
    name: str,
    head: Head,
    framing: Framing,
    single: bool,
    y: object,
    sample_weight: object,
    mask: object,
    class_weight: object,
) -> dict[Column, Any]:
    """For a head that gives a sequence. Its steps are checked as if each were a sample."""
    head, shape = head._replace(spec=Spec(head.spec.shape)), head.target_shape
    rows, columns, weights = len(framing.lengths), dict[Column, Any](), NOTHING
    if _is_by_step(sample_weight, single):
        weights = _step_factors(sample_weight, "sample_weight", framing, single, (1,))
    elif sample_weight is not None:
        by_sample = as_factors(sample_weight, "sample_weight", rows, single, (1,))
        columns[Column("sample_weights", name, ())] = by_sample
    if shape == (0,):
        if weights.size:
            by_step = Ragged.end_to_end(flat(weights, np.float32), framing.lengths)
            columns[Column("weights", name, (), is_steps=True)] = by_step
        return truth_columns(name, head, rows, single, y, None, mask, class_weight) | columns

    steps = per_step(y, framing, single, as_label_array, "y")
    takes_labels = bool(head.classes) or head.loss is None or head.loss.task != "values"
    _require_step_shape(steps, "y", shape, one_serves=takes_labels)
    counted = NOTHING if mask is None else _step_factors(mask, "mask", framing, single, shape)
    if weights.size or counted.size or isinstance(class_weight, str | Balanced):
        steps = steps.compact()  # a step that windows share may count differently in each
    if isinstance(class_weight, Balanced):
        own = steps[class_weight.rows]
        class_weight = Balanced(covered(own.spans[:, 0], own.lengths))
    with naming_steps(steps, "y"):
        found = _columns_of_steps(name, head, steps.values, weights, counted, class_weight)
    of_steps = {}
    for column, values in found.items():
        entries = flat(values, np.float32).reshape(len(values), -1)
        of_steps[column._replace(is_steps=True, dtype=np.float32)] = Ragged(entries, steps.spans)
    return of_steps | columns


def _columns_of_steps(
    name: str, head: Head, y: Array, weights: Array, mask: Array, class_weight: object
) -> dict[Column, Array]:
    """Each array has a row for each step.

    A mask with one value a step becomes a weight, and so is never as wide as a vocabulary.
    """
    shape, columns = head.target_shape, _kept_column(name, mask) if mask.size else {}
    if mask.size and mask.shape[1] > 1:
        columns[Column("mask", name, shape)] = mask
    elif mask.size:
        weights, mask = combined(weights, mask), np.broadcast_to(mask, (len(y), y.size // len(y)))
        if y.dtype.kind == "f":  # a masked NaN gives way to a harmless target
            y = np.where(mask.reshape(y.shape), y, np.nan)
    targets = as_targets(y, len(y), False, shape, head.loss, head.classes, mask)
    if class_weight is not None:
        weights = combined(weights, class_weights(class_weight, targets, mask, head))
    if weights.size:
        columns[Column("weights", name, ())] = weights
    return {_column_of(targets, name, shape): targets.values} | columns


def _kept_column(name: str, mask: Array) -> dict[Column, Array]:
    """Mark each row, or pixel, of which the mask keeps any target, unless that is all of them."""
    kept = np.ascontiguousarray(mask.any(axis=-1)).view(np.uint8)
    return {} if kept.all() else {Column("kept", name, kept.shape[1:], np.uint8): kept}


def _column_of(targets: Targets, name: str, shape: Shape) -> Column:
    return Column("labels", name, shape[:-1]) if targets.are_indices else Column("y", name, shape)


def _is_by_step(sample_weight: Any, single: bool) -> bool:
    if single:
        return axes_of(sample_weight) > 0 and np.size(sample_weight) > 1
    return axes_of(sample_weight) > 1 and getattr(sample_weight, "shape", ())[1:] != (1,)


def _step_factors(given: object, label: str, framing: Framing, single: bool, shape: Shape) -> Array:
    """Return a row for each real step: one factor, or as many as `shape` has."""
    steps = per_step(given, framing, single, as_numeric, label)
    _require_step_shape(steps, label, shape, one_serves=True)
    with naming_steps(steps, label):
        as_factors(steps.values, label, len(steps.values), False, (1,), shape)
    factors = steps.packed()[0]
    return factors.reshape(len(factors), -1)


def _require_step_shape(steps: Ragged, label: str, shape: Shape, *, one_serves: bool) -> None:
    sizes = {math.prod(shape), 1} if one_serves else {math.prod(shape)}
    if (size := math.prod(steps.values.shape[1:])) not in sizes:
        expected = " or ".join(map(str, sorted(sizes)))
        raise ValueError(f"{label} has {size} values for each step; expected {expected}.")
