"""Reading sequences from arrays and lists. Overlapping windows of a series are never copied."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from jitnet.data.batch import flat
from jitnet.data.samples import Array, require_finite_quickly
from jitnet.graph import Spec
from jitnet.layers.values import Input
from jitnet.runtime import Ints
from jitnet.support import as_numeric
from jitnet.support.arrays import require_ids
from jitnet.support.ragged import Framing, Ragged
from jitnet.vol import Vol


def _is_list(given: Any) -> bool:
    holds_objects = getattr(given, "dtype", None) == np.dtype(object) and given.ndim == 1
    return isinstance(given, list | tuple) or holds_objects


def _axes_of(given: Any) -> int:
    """Count axes by the first items alone, so that ragged lists have some too."""
    if _is_list(given):
        return 1 + (_axes_of(next(iter(given))) if len(given) else 0)
    return int(np.ndim(given))


def _rows_of_array(array: Array) -> Ragged:
    """View (n, steps, ...) as one run of steps. Windows that overlap lead back to their series."""
    (rows, steps), (row_bytes, step_bytes) = array.shape[:2], array.strides[:2]
    hop = row_bytes // step_bytes if step_bytes > 0 and row_bytes % step_bytes == 0 else 0
    if rows > 1 and 0 < hop < steps and array.dtype != object:
        shape = (rows - 1) * hop + steps, *array.shape[2:]
        values = np.lib.stride_tricks.as_strided(array, shape, array.strides[1:], writeable=False)
    else:
        values, hop = array.reshape(rows * steps, *array.shape[2:]), steps
    firsts = hop * np.arange(rows, dtype=np.int64)
    return Ragged(values, np.column_stack([firsts, firsts + steps]))


def _rows_of_list(given: Any, convert: Callable[[Any, str], Array], label: str) -> Ragged:
    rows = [convert(row, f"{label}: row {number}") for number, row in enumerate(given)]
    for number, row in enumerate(rows):
        if row.ndim == 0 or len(row) == 0:
            raise ValueError(f"{label}: row {number} has no steps; a sequence needs at least one.")
        if row.shape[1:] != rows[0].shape[1:]:
            raise ValueError(
                f"{label}: row {number} has shape {row.shape}, but row 0 has {rows[0].shape}."
            )
    lengths = np.array([len(row) for row in rows], np.int64)
    packed = Ragged.end_to_end(np.concatenate(rows), lengths)
    return Ragged(packed.values, packed.spans, None, is_list=True)


@contextmanager
def naming_steps(rows: Ragged, places: Ints | None = None) -> Iterator[None]:
    """Checks take the steps in `rows.values[places]` for rows. Have errors name them truly."""

    def renamed(match: re.Match[str]) -> str:
        at = int(match[1]) if places is None else places[int(match[1])]
        row = int(np.searchsorted(rows.spans[:, 1], at, "right"))
        return f"row {row}, step {at - rows.spans[row, 0] + rows.framing.offsets[row]},"

    try:
        yield
    except ValueError as error:
        error.args = (re.sub(r"row (\d+),?", renamed, str(error), count=1),)
        raise


def as_sequences(x: Any, input_: Input, label: str) -> tuple[Ragged, bool]:
    """Return checked sequences for the kernels, and whether x was one with no batch axis."""
    spec = input_._spec
    if isinstance(x, Vol):
        x = np.asarray(x).reshape(x.n, -1, x.depth)
    if _is_list(x) and len(x) == 0:
        return Ragged(
            np.zeros((0, spec.size), np.float32), np.zeros((0, 2), np.int64), None, True
        ), False
    if _is_list(x) and _axes_of(x) > (1 if spec.size == 1 else 2):
        rows, single = _rows_of_list(x, as_numeric, label), False
    else:
        array = as_numeric(x, label)
        single = _is_single(array, spec)
        if array.ndim + single < 2:
            raise _wrong_shape(label, array.shape, input_)
        rows = _rows_of_array(array[np.newaxis] if single else array)
    if rows.values.shape[1:] not in (spec.shape, () if spec.size == 1 else spec.shape):
        raise _wrong_shape(
            label,
            (len(rows), int(rows.lengths.max(initial=0)), *rows.values.shape[1:])[single:],
            input_,
        )
    _require_steps(rows, input_.steps, label)
    with naming_steps(rows):
        if spec.ids:
            require_ids(rows.values, spec.ids, label)
        else:
            require_finite_quickly(rows.values, label, None)
    rows = rows.over(flat(rows.values, np.float32).reshape(-1, spec.size))
    return rows if spec.pad is None else _unpadded(rows, spec.pad, label), single


def _is_single(array: Array, spec: Spec) -> bool:
    if array.ndim == 2 and spec.size == 1:  # (n, steps), unless it can only be (steps, 1)
        return not spec.ids and array.shape[1] == 1 != spec.steps
    return array.ndim < 3


def _wrong_shape(label: str, shape: tuple[int, ...], input_: Input) -> ValueError:
    step = "ids" if input_.ids else f"steps of {input_._spec.size} features"
    wanted = f"(n, {input_.steps or 'steps'}{'' if input_.ids else f', {input_._spec.size}'})"
    return ValueError(
        f"{label} has shape {shape}, but the net takes sequences of {step}: "
        f"an array of shape {wanted}, or a list of sequences."
    )


def _require_steps(rows: Ragged, steps: int | None, label: str) -> None:
    lengths = rows.lengths
    if (wrong := lengths != steps if steps else lengths < 1).any():
        row = int(wrong.argmax())
        wanted = f"exactly {steps}" if steps else "at least one"
        raise ValueError(f"{label}: row {row} has {lengths[row]} steps; the net takes {wanted}.")


def _unpadded(rows: Ragged, pad: int, label: str) -> Ragged:
    real = np.flatnonzero(rows.values != pad)
    if len(real) == len(rows.values):
        return rows
    first, stop = np.searchsorted(real, rows.spans).T
    if (empty := first == stop).any():
        raise ValueError(f"{label}: row {empty.argmax()} is all padding; a sequence needs a step.")
    spans = np.column_stack([real[first], real[stop - 1] + 1]).astype(np.int64)
    if (broken := spans[:, 1] - spans[:, 0] != stop - first).any():
        row = int(broken.argmax())
        step = (
            spans[row, 0] - rows.spans[row, 0] + np.argmax(rows.values[slice(*spans[row])] == pad)
        )
        raise ValueError(
            f"{label}: row {row}, step {step}, holds the padding id {pad} between real steps; "
            "padding may come only at the ends."
        )
    return Ragged(rows.values, spans, np.abs(spans - rows.spans), rows.is_list)


def per_step(
    given: Any, framing: Framing, single: bool, convert: Callable[[Any, str], Array], label: str
) -> Ragged:
    """Return the real steps of targets or the like, which may be padded as x was, or not at all."""
    lengths, offsets, totals, _ = framing
    if isinstance(given, Vol):
        given, single = np.asarray(given).reshape(given.n, -1, given.depth), False
    if single and _axes_of(given) and not (len(given) == 1 < lengths[0]):
        given = [given]
    if _axes_of(given) < 2:
        raise ValueError(
            f"{label} must have a value for each step, since the net gives one. For one value a "
            "sequence, end the net with SequencePool or a recurrent layer's last state."
        )
    rows = (
        _rows_of_list(given, convert, label)
        if _is_list(given)
        else _rows_of_array(convert(given, label))
    )
    if len(rows) != len(lengths):
        raise ValueError(f"x has {len(lengths)} rows, but {label} has {len(rows)}.")
    found = rows.lengths
    if np.array_equal(found, lengths):
        return rows
    if (
        wrong := (found != lengths) & (found != totals) & (rows.is_list | (found != totals.max()))
    ).any():
        row = int(wrong.argmax())
        raise ValueError(
            f"{label}: row {row} has {found[row]} steps, but the net gives {totals[row]}."
        )
    skipped = np.where(found == lengths, 0, offsets)
    firsts = rows.spans[:, 0] + skipped
    real = Ragged(rows.values, np.column_stack([firsts, firsts + lengths])).packed()[0]
    return Ragged(
        real, Ragged.end_to_end(real, lengths).spans, np.column_stack([skipped, 0 * skipped])
    )
