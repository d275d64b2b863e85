"""Checking all that a user passes with a batch against what the net takes and gives."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.batch import Array, Batch, Column, batch_of, flat
from jitnet.data.inputs import SourceShape, input_batch
from jitnet.data.sample_weights import Balanced, as_factors, as_mask, class_weights, combined
from jitnet.data.samples import axes_of, naming_steps, per_step
from jitnet.data.signature import (
    Head,
    Signature,
    blaming_output,
    by_input_of_numbers,
    by_output,
    column_names,
    label_of,
    require_columns,
    require_quantities,
)
from jitnet.data.targets import Classes, Targets, as_label_array, as_targets, text_classes
from jitnet.graph import OUTPUT, Spec
from jitnet.graph.timing import form_of
from jitnet.runtime import NOTHING
from jitnet.support import Shape, as_numeric
from jitnet.support.arrays import is_frame
from jitnet.support.ragged import Ragged, SequenceForm, covered


class Given(NamedTuple):
    """The arguments that go with x, not yet checked: for the whole net, or for one head."""

    y: Any
    sample_weight: Any = None
    mask: Any = None
    class_weight: Any = None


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
    form = form_of(signature.heads[name].spec, inputs.sequences(), inputs.rows)
    with blaming_output(name):
        steps = per_step(y, form, single, as_label_array, "y")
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
    signature: Signature, x: object, y: object, *factors: object, source_shape: SourceShape = None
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
    targets = target_batch(signature, inputs.rows, inputs.sequences(), single, y, *factors)
    return Batch(inputs.columns + targets.columns, inputs.arrays + targets.arrays)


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


def target_batch(
    signature: Signature, rows: int, sequences: Mapping[str, Ragged], single: bool, *arguments: Any
) -> Batch:
    """Check the `arguments` of a `Given` for every head. Those before them say what x was like."""
    columns: dict[Column, Any] = {}
    for name, given in _by_head(signature, Given(*arguments)).items():
        head = signature.heads[name]
        with blaming_output(name):
            if expected := signature.target_columns.get(name):
                kept_in = label_of("net.target_columns", name)
                require_columns(given.y, expected, label_of("y", name), kept_in)
                if set(column_names(given.mask) or ()) == set(expected):
                    require_columns(given.mask, expected, label_of("mask", name), kept_in)
            if head.spec.steps:
                form = form_of(head.spec, sequences, rows)
                columns |= _step_columns(name, head, form, single, given)
            else:
                columns |= _sample_columns(name, head, rows, single, given)
    return batch_of(columns)


def _by_head(signature: Signature, given: Given) -> dict[str, Given]:
    y, sample_weight, mask, class_weight = given
    if not (names := _with_targets(signature)):
        for what, value in ("y", y), ("mask", mask), ("class_weight", class_weight):
            if value is not None and not (isinstance(value, dict) and not value):
                raise ValueError(f"{what} must be None, since no loss of this net takes a target.")
    if not signature.names_outputs:
        return {OUTPUT: given}
    heads = signature.scored or signature.heads
    is_by_name = isinstance(sample_weight, Mapping | None) or (
        is_frame(sample_weight) and not heads.keys().isdisjoint(column_names(sample_weight) or ())
    )
    if not is_by_name and len(heads) > 1:
        sample_weight = dict.fromkeys(heads, sample_weight)
    arguments = (
        by_output(signature, y, names, "y", needs_all=True),
        by_output(signature, sample_weight, heads, "sample_weight"),
        by_output(signature, mask, names, "mask"),
        by_output(signature, class_weight, names, "class_weight"),
    )
    return {name: Given(*[each.get(name) for each in arguments]) for name in heads}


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


# One head's targets and their factors, by sample or by step


def _sample_columns(
    name: str, head: Head, rows: int, single: bool, given: Given
) -> dict[Column, Any]:
    """`single`: x had no batch axis."""
    weights = as_factors(given.sample_weight, "sample_weight", rows, single, (1,))
    if (shape := head.target_shape) == (0,):
        return _columns_of(name, head, Targets(np.empty((rows, 0), np.float32), False), weights)
    mask, by_pixel = as_mask(given.mask, rows, single, shape)
    targets = as_targets(given.y, rows, single, shape, head.loss, head.classes, mask)
    return _columns_of(name, head, targets, weights, mask, by_pixel, given.class_weight)


def _step_columns(
    name: str, head: Head, form: SequenceForm, single: bool, given: Given
) -> dict[Column, Any]:
    """For a head that gives a sequence. Its steps are checked as if each were a sample."""
    head, shape = head._replace(spec=Spec(head.spec.shape)), head.target_shape
    rows, columns, weights = len(form.lengths), dict[Column, Any](), NOTHING
    if _is_by_step(given.sample_weight, single):
        weights = _step_factors(given.sample_weight, "sample_weight", form, single, (1,))
    elif given.sample_weight is not None:
        by_sample = as_factors(given.sample_weight, "sample_weight", rows, single, (1,))
        columns[Column("sample_weights", name, ())] = by_sample
    if shape == (0,):
        if weights.size:
            by_step = Ragged.end_to_end(flat(weights, np.float32), form.lengths)
            columns[Column("weights", name, (), is_steps=True)] = by_step
        return _sample_columns(name, head, rows, single, Given(None)) | columns

    steps, class_weight = per_step(given.y, form, single, as_label_array, "y"), given.class_weight
    takes_labels = bool(head.classes) or head.loss is None or head.loss.task != "values"
    _require_step_shape(steps, "y", shape, one_serves=takes_labels)
    mask = NOTHING if given.mask is None else _step_factors(given.mask, "mask", form, single, shape)
    if weights.size or mask.size or isinstance(class_weight, str | Balanced):
        steps = steps.compact()  # a step that windows share may count differently in each
    if isinstance(class_weight, Balanced):
        own = steps[class_weight.rows]
        class_weight = Balanced(covered(own.spans[:, 0], own.lengths))
    y, is_whole = steps.values, mask.shape[1:] == (1,)
    if is_whole:
        mask = np.broadcast_to(mask, (len(y), y.size // len(y)))
        if y.dtype.kind == "f":  # a masked NaN gives way to a harmless target
            y = np.where(mask.reshape(y.shape), y, np.nan)
    with naming_steps(steps, "y"):
        targets = as_targets(y, len(y), False, shape, head.loss, head.classes, mask)
        found = _columns_of(name, head, targets, weights, mask, is_whole, class_weight)
    of_steps = {}
    for column, values in found.items():
        entries = flat(values, np.float32).reshape(len(values), -1)
        of_steps[column._replace(is_steps=True, dtype=np.float32)] = Ragged(entries, steps.spans)
    return of_steps | columns


def _columns_of(
    name: str,
    head: Head,
    targets: Targets,
    weights: Array,
    mask: Array = NOTHING,
    is_whole: bool = False,
    class_weight: object = None,
) -> dict[Column, Array]:
    """Each array has a row for each sample, or for each step.

    A mask that `is_whole` has one value for all of a pixel or step. It becomes a weight, and so is
    never as wide as a vocabulary.
    """
    shape, rows = head.target_shape, len(targets.values)
    column = Column("labels", name, shape[:-1]) if targets.are_indices else Column("y", name, shape)
    columns = {column: targets.values}
    if is_whole:
        weights = combined(weights, mask[..., 0])
    elif mask.size:
        columns[Column("mask", name, shape)] = mask
    if mask.size:
        by_target = mask[..., :1] if is_whole else mask.reshape(rows, *shape)
        if not (kept := np.ascontiguousarray(by_target.any(axis=-1))).all():
            columns[Column("kept", name, kept.shape[1:], np.uint8)] = kept.view(np.uint8)
    if class_weight is not None:
        weights = combined(weights, class_weights(class_weight, targets, mask, head))
    if weights.size:
        columns[Column("weights", name, shape[:-1] if weights.size > rows else ())] = weights
    return columns


def _is_by_step(sample_weight: Any, single: bool) -> bool:
    if single:
        return axes_of(sample_weight) > 0 and np.size(sample_weight) > 1
    return axes_of(sample_weight) > 1 and getattr(sample_weight, "shape", ())[1:] != (1,)


def _step_factors(
    given: object, label: str, form: SequenceForm, single: bool, shape: Shape
) -> Array:
    """Return a row for each real step: one factor, or as many as `shape` has."""
    steps = per_step(given, form, single, as_numeric, label)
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
