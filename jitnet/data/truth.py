"""Checking one head's targets and their factors, by sample or by step."""

from typing import Any

import numpy as np

from jitnet.data.batch import Column, flat
from jitnet.data.heads import Head
from jitnet.data.sequences import naming_steps, per_step
from jitnet.data.targets import as_label_array, as_targets
from jitnet.data.weights import Balanced, as_factors, as_mask, class_weights, combined
from jitnet.graph import Spec
from jitnet.runtime import NOTHING
from jitnet.support import as_numeric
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
        column = (
            Column("labels", name, shape[:-1]) if targets.are_indices else Column("y", name, shape)
        )
        columns[column] = targets.values
        if by_pixel:
            weights = combined(weights, counted[..., 0])
        elif counted.size:
            columns[Column("mask", name, shape)] = counted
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
    rows, head = len(framing.lengths), head._replace(spec=Spec(head.spec.shape))
    columns: dict[Column, Any] = {}
    if sample_weight is not None:
        by_sample = as_factors(sample_weight, "sample_weight", rows, single, (1,))
        columns[Column("sample_weights", name, ())] = by_sample
    if head.target_shape == (0,):
        return truth_columns(name, head, rows, single, y, None, mask, class_weight) | columns
    steps = per_step(y, framing, single, as_label_array, "y")
    places, by_output = None, None
    by_step: Any = None
    if mask is not None or class_weight is not None:  # the steps of windows now count one by one
        steps = Ragged(
            steps.packed()[0], Ragged.end_to_end(steps.values, steps.lengths).spans, steps.padding
        )
    targets = steps.values
    if mask is not None:
        masks = per_step(mask, framing, single, as_numeric, "mask")
        with naming_steps(masks):
            as_factors(masks.values, "mask", len(masks.values), False, (1,), head.target_shape)
        counted = masks.packed()[0].reshape(len(targets), -1)
        # Whatever a masked step holds is never looked at.
        places = np.flatnonzero(counted.any(axis=1)) if counted.any() else None
        targets = targets if places is None else targets[places]
        by_step, by_output = (counted, None) if counted.shape[1] == 1 else (None, counted)
        if by_output is not None and places is not None:
            by_output, by_step = by_output[places], counted.any(axis=1, keepdims=True)
    if isinstance(class_weight, Balanced):
        own = covered(steps.spans[class_weight.rows, 0], steps.lengths[class_weight.rows])
        class_weight = Balanced(own if places is None else np.flatnonzero(np.isin(places, own)))
    with naming_steps(steps, places):
        found = truth_columns(
            name, head, len(targets), False, targets, None, by_output, class_weight
        )

    if places is not None:  # a masked step gets the target of one that counts, and a weight of 0
        stand_ins = np.minimum(
            np.searchsorted(places, np.arange(len(steps.values))), len(places) - 1
        )
        found = {column: values[stand_ins] for column, values in found.items()}
    if by_step is not None:
        weights = Column("weights", name, ())
        found[weights] = combined(found.get(weights, NOTHING), by_step)
    return {
        column._replace(is_steps=True): Ragged(
            flat(values, np.float32).reshape(len(values), -1), steps.spans
        )
        for column, values in found.items()
    } | columns
