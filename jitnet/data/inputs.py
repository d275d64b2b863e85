"""Checks of `x` against each of a net's inputs: numbers, ids, sequences, sparse rows or a table."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitnet.data.batch import Array, Batch, Column, Samples, batch_of
from jitnet.data.samples import (
    as_samples,
    checked_sequences,
    per_step,
    real_spans,
    real_steps,
    require_finite_quickly,
    require_rows,
    unpadded,
    without_pad,
)
from jitnet.data.signature import Signature, by_input, label_of, require_keys
from jitnet.data.table_input import CodedRows, Table
from jitnet.layers.values import Input, Tokens
from jitnet.support import Shape, as_numeric
from jitnet.support.arrays import FLOAT32_OVERFLOW, MOST_IDS, is_sparse, require_ids
from jitnet.support.ragged import Counts, Ragged

# Says what shape an array's images have, if they are to be cropped to the input's shape.
SourceShape: TypeAlias = Callable[[Array, Shape], Shape] | None


IDS, TYPES, MASK = "input_ids", "token_type_ids", "attention_mask"
ATTRIBUTES = {IDS: "ids", TYPES: "type_ids", MASK: "attention_mask"}  # of a tokenizers.Encoding
ABOUT_THE_TEXT = {"offset_mapping", "special_tokens_mask", "overflow_to_sample_mapping", "length"}


class Sequences(NamedTuple):
    """An input's data, already checked."""

    rows: Ragged
    single: bool


def input_batch(
    signature: Signature, x: object, *, finite: bool, source_shape: SourceShape = None
) -> tuple[Batch, bool]:
    """Return x's columns, and whether it was one sample with no batch axis.

    `finite` also asks for some rows, and reads all their values. Otherwise the kernels check those.
    """
    xs = from_tokenizer(signature.inputs, x) or by_input(signature, x)
    return named_batch(signature, xs, finite, source_shape)


def ready_arrays(signature: Signature, x: Any) -> tuple[list[Array], bool] | None:
    """If x is arrays of floats in just the inputs' shapes, return them as `input_batch` would.

    The kernels check their values, so they need nothing more, even if they are sequences.
    """
    xs = x if signature.names_inputs else dict.fromkeys(signature.inputs, x)
    if type(xs) is not dict or len(xs) != len(signature.inputs):
        return None
    arrays, batch_axes = [], set()
    for name, input_ in signature.inputs.items():
        array, shape = xs.get(name), input_.shape
        if type(array) is not np.ndarray or type(input_) is not Input or input_.ids:
            return None
        is_single = array.shape == shape and shape[0] > 1
        if array.dtype.kind != "f" or not (is_single or array.shape[1:] == shape):
            return None
        arrays.append(array[np.newaxis] if is_single else array)
        batch_axes.add(None if is_single else len(array))
    return (arrays, None in batch_axes) if len(batch_axes) == 1 else None


def named_batch(
    signature: Signature, xs: Mapping[str, Any], finite: bool, source_shape: SourceShape = None
) -> tuple[Batch, bool]:
    """The same, once x has been shared out among the inputs."""
    columns, any_single = {}, False
    for name, given in with_tokens_read(signature.inputs, xs).items():
        label = label_of("x", name)
        samples, shape, single = _as_input(signature.inputs[name], given, label, source_shape)
        if finite:
            require_rows(samples, label)
        if isinstance(samples, Ragged):
            is_steps = signature.inputs[name].sequence
            column = Column("x", name, shape, is_sparse=not is_steps, is_steps=is_steps)
        else:
            column = Column("x", name, shape, np.uint8 if samples.dtype == np.uint8 else np.float32)
            if finite:
                require_finite_quickly(samples, label, given)
        columns[column], any_single = samples, any_single or single
    if len(columns) > 1 and len(set(map(len, columns.values()))) > 1:
        counts = ", ".join(f"{c.name!r} has {len(samples)}" for c, samples in columns.items())
        raise ValueError(f"The inputs must have as many rows as each other, but {counts}.")
    batch = batch_of(columns)
    if signature.timing:
        signature.timing.check(batch.sequences(), batch.rows)
    return batch, any_single


def _as_input(
    input_: Input, x: Any, label: str, source_shape: SourceShape
) -> tuple[Samples, Shape, bool]:
    samples: Samples
    shape = input_._spec.shape
    if isinstance(x, CodedRows):
        samples, single = np.asarray(x), False
    elif isinstance(input_, Table):
        samples, single = input_._coding.encode(x, label)
    elif isinstance(x, Sequences):
        samples, single = x
    elif input_.tokens:
        samples, single = as_token_ids(x, input_, label)
    elif input_.sequence:
        samples, single = checked_sequences(x, input_, label)
        if input_.pad is not None:
            samples = without_pad(samples, input_.pad, label)
    elif input_.ids:
        samples, single = as_samples(x, shape, label)
        require_ids(samples, input_.ids, label)
    elif is_sparse(x) and len(shape) == 1 and shape[0] <= MOST_IDS:
        return sparse_rows(x, shape[0], label), shape, x.ndim == 1
    else:
        if source_shape and len(shape) == 3:
            shape = source_shape(as_numeric(x, label), shape)
        samples, single = as_samples(x, shape, label)
    return samples, shape, single


def sparse_rows(x: Any, width: int, label: str) -> Ragged:
    """Copy the entries of a SciPy matrix or array."""
    if x.shape[-1] != width or x.ndim > 2:
        raise ValueError(f"{label} has shape {x.shape}, but the net takes rows of {width} values.")
    rows = as_csr(x, label)
    ends = np.asarray(rows.indptr, np.int64)
    values, columns = as_numeric(rows.data, label)[: ends[-1]], rows.indices[: ends[-1]]
    valid = (columns >= 0) & (columns < width)
    if values.dtype.kind == "f":
        valid &= np.abs(values) < np.float64(FLOAT32_OVERFLOW)
    if not valid.all():
        at = int(valid.argmin())
        raise ValueError(
            f"{label}: row {np.searchsorted(ends, at, 'right') - 1}, column {columns[at]}, holds "
            f"{values[at]}; expected a finite float32 in one of {width} columns."
        )
    entries = np.empty((len(values), 2), np.float32)
    entries[:, 0], entries[:, 1] = columns, values
    return Ragged(entries, np.column_stack([ends[:-1], ends[1:]]))


def as_csr(x: Any, label: str) -> Any:
    """SciPy converts without checking, so a damaged matrix could crash the process."""
    try:
        if x.format in ("csr", "csc", "bsr"):
            if (np.diff(x.indptr) < 0).any():
                raise ValueError("indptr must never fall")
            x = type(x)((x.data, x.indices, x.indptr), shape=x.shape)  # which checks their sizes
        if x.format in ("csc", "bsr"):
            x.check_format()
        elif x.format == "coo":
            x = x.copy()  # which checks its indices
    except ValueError as error:
        raise ValueError(f"{label} is damaged: {error}.") from None
    rows = (x.reshape(1, -1) if x.ndim == 1 else x).tocsr()
    if rows.dtype.kind != "f" and not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()  # in their own type, where True and True make True
    return rows


# What a tokenizer gives, as a pretrained net's x: ids, their types and a mask of the real ones


def from_tokenizer(inputs: Mapping[str, Input], x: Any) -> dict[str, Any] | None:
    """Return x by input, if it is a tokenizer's output and the net has an input for such ids."""
    names = _names_by_key(inputs)
    if not names or (fields := _fields_of(x)) is None:
        return None
    others = [name for name in inputs if name not in names.values()]
    known = [*ATTRIBUTES, *others]
    keys = [key for key in fields if key in known or key not in ABOUT_THE_TEXT]
    require_keys(keys, known, others, "x")

    input_, types = inputs[names[IDS]], fields.get(TYPES)
    ids = as_token_ids(fields[IDS], input_, f"x[{IDS!r}]", fields.get(MASK))
    xs = {names[IDS]: ids} | {name: fields[name] for name in others}
    if TYPES in names:
        xs[names[TYPES]] = _token_types(types, inputs[names[TYPES]], f"x[{TYPES!r}]", ids)
    elif types is not None and input_.tokens and input_.tokens.is_all_type_0:
        _require_type_0(types, ids)
    return {name: xs[name] for name in inputs}


def _fields_of(x: Any) -> Mapping[str, Any] | None:
    """A batch may also be a list of what the tokenizer gave for each text."""

    def of_one(given: Any) -> Mapping[str, Any] | None:
        if isinstance(given, Mapping):
            return given if IDS in given else None
        if all(hasattr(given, name) for name in ATTRIBUTES.values()):
            return {key: getattr(given, name) for key, name in ATTRIBUTES.items()}
        return None

    if not isinstance(x, list | tuple):
        return of_one(x)
    if not x or (first := of_one(x[0])) is None:
        return None
    columns: dict[str, list[Any]] = {key: [] for key in first}
    for row, fields in enumerate(map(of_one, x)):
        if fields is None or fields.keys() != columns.keys():
            raise ValueError(f"x: row {row} must have the keys of row 0, {list(columns)}.")
        for key, column in columns.items():
            column.append(fields[key])
    return columns


def with_tokens_read(inputs: Mapping[str, Input], xs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Read ids that came with no mask, and cut their types to the same steps."""
    names = _names_by_key(inputs)
    if not names or isinstance(xs[name := names[IDS]], Sequences):
        return xs
    ids = as_token_ids(xs[name], inputs[name], label_of("x", name))
    read = {**xs, name: ids}
    if TYPES in names:
        name = names[TYPES]
        read[name] = _token_types(xs[name], inputs[name], label_of("x", name), ids)
    return read


def _names_by_key(inputs: Mapping[str, Input]) -> dict[str, str]:
    """One tokenizer's output can serve only one input of ids, and one of their types."""
    keyed = [(each.tokens.key, name) for name, each in inputs.items() if each.tokens]
    names = dict(keyed)
    return names if IDS in names and len(names) == len(keyed) else {}


def as_token_ids(given: Any, input_: Input, label: str, mask: Any = None) -> Sequences:
    """The mask says which steps are real. Without one, the padding id at a row's ends does."""
    rows, single = checked_sequences(given, input_, label)
    tokens, pad = input_.tokens or Tokens(IDS), input_.pad
    if not len(rows):
        return Sequences(rows, single)
    spans = rows.spans
    if mask is not None:
        spans = _masked_spans(mask, rows, single)
    elif pad is not None and tokens.pad_is_text:
        _require_no_padding(rows, pad, tokens, label)
    elif pad is not None:
        spans, _ = real_spans(rows, rows.values != pad, label)
    if tokens.ends_before_pad:
        real = np.append(-1, np.flatnonzero(rows.values != pad))
        stops = real[np.searchsorted(real, spans[:, 1]) - 1] + 1
        spans = np.column_stack([spans[:, 0], np.maximum(stops, spans[:, 0] + 1)])
    return Sequences(unpadded(rows, spans), single)


def _masked_spans(mask: Any, rows: Ragged, single: bool) -> Counts:
    label = f"x[{MASK!r}]"
    flags = per_step(mask, rows.form, single, as_numeric, label).compact()
    if flags.values.ndim > 1 or not np.isin(flags.values, (0, 1)).all():
        raise ValueError(f"{label} must have a 0 or a 1 for each id.")
    spans, counts = real_spans(flags, flags.values != 0, label)
    if (broken := spans[:, 1] - spans[:, 0] != counts).any():
        raise ValueError(
            f"{label}: row {broken.argmax()} has a 0 between its 1s; "
            "padding may come only at the ends."
        )
    return np.asarray(spans - flags.spans[:, :1] + rows.spans[:, :1])


def _require_no_padding(rows: Ragged, pad: int, tokens: Tokens, label: str) -> None:
    """Padding makes rows equally long, and cannot give each just one more id at the same end."""
    if (rows.lengths != rows.lengths[0]).any():
        return
    is_pad = (rows.packed()[0] == pad).reshape(len(rows), -1)
    for from_end in [is_pad] if tokens.ends_before_pad else [is_pad, is_pad[:, ::-1]]:
        runs = np.logical_and.accumulate(from_end, axis=1).sum(axis=1)
        if runs.any() and (runs != 1).any():
            raise ValueError(
                f"{label}: row {runs.argmax()} has the id {pad} at an end, where this model uses "
                "it both as padding and as a part of texts. Give the tokenizer's whole output as "
                f"x, with its {IDS} and {MASK}."
            )


def _token_types(given: Any, input_: Input, label: str, ids: Sequences) -> Sequences:
    """As in transformers, ids that come without types are all of type 0."""
    if given is None or not len(ids.rows):
        return ids._replace(rows=ids.rows.over(np.zeros_like(ids.rows.values)))
    rows, _ = checked_sequences(given, input_, label)
    types = real_steps(rows, ids.rows.form, label)
    return ids._replace(rows=replace(types, padding=ids.rows.padding, is_list=ids.rows.is_list))


def _require_type_0(given: Any, ids: Sequences) -> None:
    label, (rows, single) = f"x[{TYPES!r}]", ids
    if len(rows) and per_step(given, rows.form, single, as_numeric, label).values.any():
        raise ValueError(
            f"{label} tells two sentences apart, but this net takes every step as type 0; "
            "load it with jn.load(folder, token_types=True)."
        )
