"""Reading one argument as samples or as sequences, and checking its shape and its values.

Samples are not copied, and neither are overlapping windows of a series.
"""

import math
import re
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet.data.batch import Array, flat, is_flat_memory
from jitnet.engine.program import run_with_helpers
from jitnet.kernels.step.batches import probe_finite
from jitnet.layers.values import Input
from jitnet.runtime import cut
from jitnet.support import Shape, as_numeric, require_finite
from jitnet.support.arrays import REAL_KINDS, is_frame, is_pandas, is_sparse, require_ids
from jitnet.support.ragged import Counts, Ragged, SequenceForm
from jitnet.vol import Vol

PROBED_FLOATS = 1 << 18
Convert = Callable[[Any, str], Array]  # makes an array of what a user gave, or names it in an error


def serves_for(given: Shape, shape: Shape) -> bool:
    """Tell whether one sample of the given shape can only mean one of `shape`."""
    if given == shape:
        return True
    if len(shape) == 1:
        return len(given) <= 3 and math.prod(given) == shape[0]
    return given == (math.prod(shape),) or (*given, 1) == shape


def as_samples(x: object, shape: Shape, name: str = "x") -> tuple[Array, bool]:
    """Return x with the batch on axis 0, and whether it came as one sample without that axis."""
    if type(x) is not np.ndarray or x.dtype.kind not in REAL_KINDS:
        samples, single = as_samples(as_numeric(x, name), shape, name)
        if is_pandas(x) or is_frame(x):
            require_finite(samples, name, source=x)  # now, while the columns have their names
        return samples, single
    if x.ndim and serves_for(x.shape[1:], shape) and not x.shape == shape == (1, 1, 1):
        return x, False
    if x.shape == shape or (*x.shape, 1) == shape or x.shape == (math.prod(shape),):
        return x[np.newaxis], True
    if x.ndim == 0 and shape == (1,):
        return x.reshape(1, 1), True
    hint = ""
    if x.ndim == 4 and (*x.shape[2:], x.shape[1]) == shape:
        hint = f" Channels go last: pass np.moveaxis({name}, 1, -1)."
    elif x.size == 0:
        hint = " No data came."
    elif x.ndim == 3 and x.shape[2:] in (shape, shape[1:2] if shape[2:] == (1,) else None):
        hint = (
            f" If these are sequences, start the net with jn.Input({x.shape[2]}, "
            f"steps={x.shape[1]}), or for any length with jn.Input({x.shape[2]}, sequence=True)."
        )
    raise ValueError(
        f"{name} has shape {x.shape}, but the net takes samples of shape {shape}, "
        f"with the batch on axis 0.{hint}"
    )


def require_rows(array: Sized, name: str = "x") -> None:
    if len(array) == 0:
        raise ValueError(f"No data came: {name} has zero rows.")


def require_finite_quickly(array: Array, name: str, source: object) -> None:
    """`require_finite`, with a kernel to clear large float32 arrays at the speed of memory."""
    if array.size >= PROBED_FLOATS and is_flat_memory(array, np.float32):
        chunks = cut(array.size, 4 * PROBED_FLOATS)
        probes = np.zeros(chunks.last, np.float32)
        run_with_helpers(probe_finite.bind(probes, array.reshape(-1), chunks))
        if not probes.any():
            return
    require_finite(array, name, source=source)


def build_finite_check() -> None:
    """Compile, or load, the kernel that `require_finite_quickly` uses for large arrays."""
    require_finite_quickly(np.zeros(PROBED_FLOATS, np.float32), "x", None)


# Sequences


def _is_list(given: Any) -> bool:
    """A column whose cells are objects, as in a data frame, is a list too."""
    if isinstance(given, list | tuple):
        return True
    is_column = len(getattr(given, "shape", ())) == 1 and not is_sparse(given)
    return is_column and np.asarray(given).dtype == object


def axes_of(given: Any) -> int:
    """Count axes by the first items alone, so that ragged lists have some too."""
    if isinstance(given, Vol):
        return 3
    if not _is_list(given):
        return int(np.ndim(given))
    filled = (item for item in given if not (isinstance(item, list | tuple) and not item))
    return 1 + axes_of(next(filled, ())) if len(given) else 1


def _array_of_vol(vol: Vol, label: str) -> Array:
    if vol.sy != 1:  # `Vol.from_array` takes (n, steps, features) for one image
        raise ValueError(
            f"{label} is a Vol with sy = {vol.sy}, but sequences lie along sx. Of an array of "
            "shape (n, steps, features), make it with Vol.from_array(array[:, np.newaxis])."
        )
    return np.asarray(vol)[:, 0]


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


def _converted_row(row: Any, number: int, convert: Convert, label: str) -> Array:
    """What `convert` takes for the rows of an array are the steps of this row."""
    name = f"{label}: row {number}"
    try:
        return convert(row, name)
    except (TypeError, ValueError) as error:
        fault = re.sub(r"\brow (\d+)", r"step \1", str(error).removeprefix(name))
        error.args = (name + re.sub(r"^: (step \d+),?", r", \1,", fault),)
        raise


def _rows_of_list(given: Any, convert: Convert, label: str) -> Ragged:
    rows = [_converted_row(row, number, convert, label) for number, row in enumerate(given)]
    for number, row in enumerate(rows):
        if row.ndim == 0 or len(row) == 0:
            raise ValueError(f"{label}: row {number} has no steps; a sequence needs at least one.")
        if row.shape[1:] != rows[0].shape[1:]:
            raise ValueError(
                f"{label}: row {number} has shape {row.shape}, but row 0 has {rows[0].shape}."
            )
    lengths = np.array([len(row) for row in rows], np.int64)
    return replace(Ragged.end_to_end(np.concatenate(rows), lengths), is_list=True)


@contextmanager
def naming_steps(rows: Ragged, label: str) -> Iterator[None]:
    """A check of `rows.values` takes each step for a row. Have its errors name the row and step."""
    try:
        yield
    except ValueError as error:
        if match := re.match(rf"{re.escape(label)}: row (\d+),?(.*)", str(error), re.DOTALL):
            row = int(np.searchsorted(rows.spans[:, 1], int(match[1]), "right"))
            step = int(match[1]) - rows.spans[row, 0] + rows.form.offsets[row]
            error.args = (f"{label}: row {row}, step {step},{match[2]}",)
        raise


def checked_sequences(x: Any, input_: Input, label: str) -> tuple[Ragged, bool]:
    """Return sequences for the kernels, with any padding, and whether x was one and no batch."""
    spec = input_._spec
    rows, single = _rows_of_input(x, input_, label)
    _require_steps(rows, input_.steps, label)
    with naming_steps(rows, label):
        if spec.ids:
            require_ids(rows.values, spec.ids, label)
        else:
            require_finite_quickly(rows.values, label, None)
    return rows.over(flat(rows.values, np.float32).reshape(-1, spec.size)), single


def _rows_of_input(x: Any, input_: Input, label: str) -> tuple[Ragged, bool]:
    """Tell x's form: a list of sequences, an array of them, or one sequence."""
    spec = input_._spec
    step_shapes = [spec.shape, ()] if spec.size == 1 else [spec.shape]  # a lone value needs no axis
    if _is_list(x) and len(x) == 0:
        return Ragged(np.zeros((0, spec.size)), np.zeros((0, 2), np.int64), is_list=True), False
    if _is_list(x) and axes_of(x) >= 2 + len(step_shapes[-1]):
        rows = _rows_of_list(x, as_numeric, label)
        if (step := rows.values.shape[1:]) not in step_shapes:
            raise _wrong_shape(f"{label}: row 0", (int(rows.lengths[0]), *step), input_)
        return rows, False
    array = _array_of_vol(x, label) if isinstance(x, Vol) else as_numeric(x, label)
    single = array.ndim < 3
    if array.ndim == 2 and spec.size == 1:  # (n, steps), unless it is a column of numbers
        single = array.shape[1] == 1 and not spec.ids and spec.steps != 1
    batch = array[np.newaxis] if single else array
    if batch.ndim < 2 or batch.shape[2:] not in step_shapes:
        raise _wrong_shape(label, array.shape, input_)
    return _rows_of_array(batch), single


def _wrong_shape(label: str, shape: tuple[int, ...], input_: Input) -> ValueError:
    steps, size = input_.steps or "steps", input_._spec.size
    kind = "ids" if input_.ids else f"steps of {size} features"
    wanted = f"(n, {steps})" if input_.ids else f"(n, {steps}, {size})"
    return ValueError(
        f"{label} has shape {shape}, but the net takes sequences of {kind}: "
        f"an array of shape {wanted}, or a list of sequences."
    )


def _require_steps(rows: Ragged, steps: int | None, label: str) -> None:
    lengths = rows.lengths
    if (wrong := lengths != steps if steps else lengths < 1).any():
        row = int(wrong.argmax())
        wanted = f"exactly {steps}" if steps else "at least one"
        raise ValueError(f"{label}: row {row} has {lengths[row]} steps; the net takes {wanted}.")


def real_spans(rows: Ragged, is_real: Array, label: str) -> tuple[Counts, Counts]:
    """Return each row's span from its first real step to its last, and how many in it are real."""
    real = np.flatnonzero(is_real)
    first, stop = np.searchsorted(real, rows.spans).T
    if (empty := first == stop).any():
        raise ValueError(f"{label}: row {empty.argmax()} is all padding; a sequence needs a step.")
    return np.column_stack([real[first], real[stop - 1] + 1]).astype(np.int64), stop - first


def unpadded(rows: Ragged, spans: Counts) -> Ragged:
    """Narrow each row to a span within its own. No value moves."""
    padding = np.abs(spans - rows.spans)
    return Ragged(rows.values, spans, padding, rows.is_list) if padding.any() else rows


def without_pad(rows: Ragged, pad: int, label: str) -> Ragged:
    if (is_real := rows.values != pad).all():
        return rows
    spans, counts = real_spans(rows, is_real, label)
    if (broken := spans[:, 1] - spans[:, 0] != counts).any():
        row = int(broken.argmax())
        gap = spans[row, 0] + np.argmax(rows.values[slice(*spans[row])] == pad)
        step = gap - rows.spans[row, 0]
        raise ValueError(
            f"{label}: row {row}, step {step}, holds the padding id {pad} between real steps; "
            "padding may come only at the ends."
        )
    return unpadded(rows, spans)


def per_step(given: Any, form: SequenceForm, single: bool, convert: Convert, label: str) -> Ragged:
    """Return the real steps of targets or the like, which may be padded as x was, or not at all."""
    if isinstance(given, Vol):
        given = _array_of_vol(given, label)
    elif single and (axes := axes_of(given)):
        is_batch_of_one = len(given) == 1 and axes > 1 and form.lengths[0] > 1
        given = given if is_batch_of_one else [given]
    if axes_of(given) < 2:
        convert(given, label)  # which has a better word for what is no array at all
        raise ValueError(
            f"{label} must have a value for each step, since the net gives one. For one value a "
            "sequence, end the net with SequencePool or a recurrent layer's last state."
        )
    if _is_list(given):
        return real_steps(_rows_of_list(given, convert, label), form, label)
    return real_steps(_rows_of_array(convert(given, label)), form, label)


def real_steps(rows: Ragged, form: SequenceForm, label: str) -> Ragged:
    lengths, offsets, totals, _ = form
    if len(rows) != len(lengths):
        raise ValueError(f"x has {len(lengths)} rows, but {label} has {len(rows)}.")
    if (is_unpadded := rows.lengths == lengths).all():
        return rows
    is_padded = rows.lengths == totals
    if not rows.is_list:  # an array for a list of sequences is as long as the longest
        is_padded |= rows.lengths == totals.max()
    if not (fits := is_unpadded | is_padded).all():
        row = int(fits.argmin())
        raise ValueError(
            f"{label}: row {row} has {rows.lengths[row]} steps, but the net gives {totals[row]}."
        )
    before = np.where(is_unpadded, 0, offsets)
    firsts = rows.spans[:, 0] + before
    padding = np.column_stack([before, rows.lengths - before - lengths])
    return Ragged(rows.values, np.column_stack([firsts, firsts + lengths]), padding).compact()
