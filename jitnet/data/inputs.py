"""Checks of `x` against each of a net's inputs: numbers, ids, sequences, sparse rows or a table."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from jitnet.data.batch import Batch, Column, Samples, batch_of
from jitnet.data.heads import Signature
from jitnet.data.names import by_input, label_of
from jitnet.data.samples import (
    Array,
    as_samples,
    require_finite_quickly,
    require_rows,
)
from jitnet.data.sequences import as_sequences
from jitnet.data.table_input import CodedRows, Table
from jitnet.data.tokens import Sequences, as_token_ids, from_tokenizer, with_tokens_read
from jitnet.layers.values import Input
from jitnet.support import Shape, as_numeric
from jitnet.support.arrays import FLOAT32_OVERFLOW, MOST_IDS, is_sparse, require_ids
from jitnet.support.ragged import Ragged

# Says what shape an array's images have, if they are to be cropped to the input's shape.
SourceShape: TypeAlias = Callable[[Array, Shape], Shape] | None


def input_batch(
    signature: Signature, x: object, *, finite: bool, source_shape: SourceShape = None
) -> tuple[Batch, bool]:
    """Return x's columns, and whether it was one sample with no batch axis.

    `finite` also asks for some rows, and reads all their values. Otherwise the kernels check those.
    """
    xs = from_tokenizer(signature.inputs, x) or by_input(signature, x)
    return named_batch(signature, xs, finite, source_shape)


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
        samples, single = as_sequences(x, input_, label)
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
