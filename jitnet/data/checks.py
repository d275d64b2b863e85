"""Checking all that a user passes with a batch against what the net takes and gives."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitnet.data.batch import Batch, Column, batch_of
from jitnet.data.columns import column_names, require_columns, require_quantities
from jitnet.data.heads import Signature
from jitnet.data.inputs import SourceShape, input_batch
from jitnet.data.names import blaming_output, by_input_of_numbers, by_output, label_of
from jitnet.data.sequences import naming_steps, per_step
from jitnet.data.targets import Classes, as_label_array, text_classes
from jitnet.data.truth import step_truth_columns, truth_columns
from jitnet.graph import OUTPUT
from jitnet.graph.timing import framing_of
from jitnet.support import Shape
from jitnet.support.frames import is_frame
from jitnet.support.ragged import Ragged


def _with_targets(signature: Signature) -> list[str]:
    """Name the heads that y is for. A net without a loss is only ever evaluated, on all."""
    heads = signature.scored or signature.heads
    return [name for name, head in heads.items() if head.target_shape != (0,)]


def takes_targets(signature: Signature) -> bool:
    return bool(_with_targets(signature))


def targets_by_output(signature: Signature, y: object) -> Mapping[str, Any]:
    names = _with_targets(signature)
    return by_output(signature, y, names, "y", needs_all=True) if names else {}


def learned_from(
    signature: Signature, x: object, y: object, source_shape: SourceShape
) -> Signature:
    """Fill in what a first `fit` takes from its data: text labels, and a frame's columns."""
    heads = dict(signature.heads)
    for name, labels in targets_by_output(signature, y).items():
        head = heads[name]
        if head.classes is None and head.loss and head.loss.task != "values":
            if head.spec.steps:
                classes = _text_classes_by_step(signature, name, x, labels, source_shape)
            else:
                with blaming_output(name):
                    classes = text_classes(labels, head.spec.shape)
            heads[name] = head._replace(classes=classes)
    return with_columns_of(signature._replace(heads=heads), x, y)


def _text_classes_by_step(
    signature: Signature, name: str, x: object, y: object, source_shape: SourceShape
) -> Classes | None:
    """What lies in the padding is no class."""
    inputs, single = input_batch(signature, x, finite=True, source_shape=source_shape)
    framing = framing_of(signature.heads[name].spec, inputs.sequences(), inputs.rows)
    with blaming_output(name):
        steps = per_step(y, framing, single, as_label_array, "y")
        with naming_steps(steps, "y"):
            return text_classes(steps.values, signature.heads[name].spec.shape)


def with_columns_of(signature: Signature, x: Any, y: object = None) -> Signature:
    """Keep the names of columns that go by position, where the net has none yet."""
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray | None):
        return signature
    inputs, targets = dict(signature.input_columns), dict(signature.target_columns)
    for name, given in by_input_of_numbers(signature, x).items():
        if name not in inputs:
            is_cut_out = is_frame(x) and given is not x  # and so may have lost its type
            require_quantities(x[name] if is_cut_out else given, label_of("x", name))
            # The columns of a frame of sequences may be their steps.
            if len(names := column_names(given) or ()) == signature.inputs[name]._spec.size:
                inputs[name] = names
    for name, given in ({} if y is None else targets_by_output(signature, y)).items():
        names = column_names(given) or ()
        if 1 < len(names) == math.prod(signature.heads[name].target_shape):
            targets.setdefault(name, names)
    return signature._replace(input_columns=inputs, target_columns=targets)


def checked_batch(
    signature: Signature,
    x: object,
    y: object,
    *factors: object,
    source_shape: SourceShape = None,
) -> Batch:
    """`factors` are any `sample_weight`, `mask` and `class_weight`, in that order."""
    inputs, single = input_batch(signature, x, finite=True, source_shape=source_shape)
    if source_shape:  # targets that are images are cropped along with the first image
        grid = _source_grid(signature, inputs)
        larger = {
            name: head._replace(spec=head.spec.shaped(*grid, head.spec.depth))
            for name, head in signature.heads.items()
            if head.has_image_targets
        }
        signature = signature._replace(heads={**signature.heads, **larger})
    truth = truth_batch(signature, inputs.rows, inputs.sequences(), single, y, *factors)
    return Batch(inputs.columns + truth.columns, inputs.arrays + truth.arrays)


def _source_grid(signature: Signature, inputs: Batch) -> Shape:
    """Return the first image's height and width, as given. Inputs of one size share a window."""
    grids: dict[Shape, Shape] = {}
    for image in (column for column in inputs.columns if len(column.shape) == 3):
        grid = grids.setdefault(signature.inputs[image.name].shape[:2], image.shape[:2])
        if grid != image.shape[:2]:
            raise ValueError(
                f"x[{image.name!r}] has images of {image.shape[:2]}, but those that are cropped "
                f"together with them are {grid}; give them one size."
            )
    return next(iter(grids.values()))


def truth_batch(
    signature: Signature,
    rows: int,
    sequences: Mapping[str, Ragged],
    single: bool,
    y: object,
    sample_weight: object = None,
    mask: object = None,
    class_weight: object = None,
) -> Batch:
    """Check every head's targets and their factors. The first arguments say what x was like."""
    if not (names := _with_targets(signature)):
        for what, given in ("y", y), ("mask", mask), ("class_weight", class_weight):
            if given is not None and not (isinstance(given, dict) and not given):
                raise ValueError(f"{what} must be None, since no loss of this net takes a target.")

    def columns_of(name: str, *given: object) -> dict[Column, Any]:
        head = signature.heads[name]
        if expected := signature.target_columns.get(name):
            kept_in, (own_y, _, own_mask, _) = label_of("net.target_columns", name), given
            require_columns(own_y, expected, label_of("y", name), kept_in)
            if set(column_names(own_mask) or ()) == set(expected):
                require_columns(own_mask, expected, label_of("mask", name), kept_in)
        if head.spec.steps:
            framing = framing_of(head.spec, sequences, rows)
            return step_truth_columns(name, head, framing, single, *given)
        return truth_columns(name, head, rows, single, *given)

    if not signature.names_outputs:
        return batch_of(columns_of(OUTPUT, y, sample_weight, mask, class_weight))
    heads = signature.scored or signature.heads
    is_by_name = isinstance(sample_weight, Mapping | None) or (
        is_frame(sample_weight) and not heads.keys().isdisjoint(column_names(sample_weight) or ())
    )
    if not is_by_name and len(heads) > 1:
        sample_weight = dict.fromkeys(heads, sample_weight)
    arguments = (
        by_output(signature, y, names, "y", needs_all=bool(names)),
        by_output(signature, sample_weight, heads, "sample_weight"),
        by_output(signature, mask, names, "mask"),
        by_output(signature, class_weight, names, "class_weight"),
    )
    columns: dict[Column, Any] = {}
    for name in heads:
        with blaming_output(name):
            columns |= columns_of(name, *[each.get(name) for each in arguments])
    return batch_of(columns)


def is_batches(given: object) -> bool:
    return (isinstance(given, Iterable) or hasattr(given, "__getitem__")) and not (
        hasattr(given, "shape") or isinstance(given, Mapping | str)
    )


def is_data_without_targets(signature: Signature, x: object) -> bool:
    """Where no loss takes a target, tell a list of samples from a list of batches `(x, None)`."""
    if takes_targets(signature):
        return False
    if not (isinstance(x, list | tuple) and x):
        return not is_batches(x)
    is_pair = isinstance(x[0], list | tuple) and len(x[0]) > 1
    return not (is_pair and isinstance(x[0][1], Mapping | None))


def as_parts(batch: Any, number: int) -> tuple[Any, ...]:
    """Check the form of one of an iterable's batches."""
    if not isinstance(batch, tuple | list) or not 2 <= len(batch) <= 4:
        raise TypeError(
            f"batch {number} is a {type(batch).__name__}; expected (x, y), "
            "(x, y, sample_weight) or (x, y, sample_weight, mask). Is y missing?"
        )
    return tuple(batch)
