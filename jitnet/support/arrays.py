"""Turn the arrays and frames that users pass into real numbers, or say why that fails."""

import numbers
import re
import reprlib
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The least magnitude that rounds to infinity in float32.
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

REAL_KINDS = ("b", "i", "u", "f")
_REAL_TYPES = (numbers.Real, Decimal, np.bool_)
_OTHER_KINDS = {
    "c": "complex numbers",
    "m": "durations",
    "M": "dates",
    "S": "text",
    "T": "text",
    "U": "text",
    "V": "records",
}
_BLOCK_CELLS, _FEW_CELLS = 1 << 17, 1 << 13
MOST_IDS = 1 << 24  # beyond which float32 cannot tell whole numbers apart
LARGEST_EXACT_INTEGER = 1 << 53  # the same, for float64
# What pandas, Polars, Arrow and R call an index that was saved as a column.
INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")


def as_numeric(x: Any, name: str) -> NDArray[Any]:
    """Return `x` as an array of booleans, integers or floats, copying only where it must.

    The dtype, order and byte order are kept. A missing cell of a nullable DataFrame becomes NaN.
    Rows of unequal length are a ValueError, and anything but real numbers is a TypeError.
    """
    if type(x) is np.ndarray and x.dtype.kind in REAL_KINDS:
        return x
    if x is None:
        raise TypeError(f"{name} is None; expected an array of numbers.")
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it first, with {name}.filled(value).")
    if hasattr(type(x), "toarray") or hasattr(type(x), "todense"):
        raise TypeError(f"{name} is sparse; make it dense first, with {name}.toarray().")
    if _is_mixed_numeric_frame(x):
        return np.asarray(x.to_numpy(dtype=np.float64, na_value=np.nan))
    if is_frame(x) and not is_pandas(x):
        _require_no_times(x, name)

    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError(f"{name} is ragged: {_first_uneven_row(x) or error}") from None
    if array.dtype.kind in REAL_KINDS:
        return array
    if array.dtype.kind == "O":
        return _from_objects(array, name, x)
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)  # bfloat16 and its kin
    held = _OTHER_KINDS.get(array.dtype.kind, "other values")
    raise TypeError(f"{name} holds {held} (dtype {array.dtype}); expected real numbers.")


def cell_name(where: Sequence[Any], source: Any, first_row: int = 0) -> str:
    """Name a cell's row for an error, and its column if the array's `source` is a DataFrame."""
    # A Series of numbers has a second axis only where it is taken as one row.
    is_row = is_pandas(source) and source.ndim == 1 and source.dtype != object
    columns = list(source.index) if is_row else column_labels(source) or []
    named = len(where) > 1 and where[1] < len(columns)
    return f"row {first_row + where[0]}" + (f", column {columns[where[1]]!r}," if named else "")


def refuse(
    array: NDArray[Any],
    wrong: NDArray[np.bool_],
    name: str,
    expected: str,
    source: object = None,
    first_row: int = 0,
    verb: str = "holds",
) -> None:
    """Raise a ValueError at the first value that is marked as `wrong`, if there is one."""
    if wrong.any():
        where = np.unravel_index(np.argmax(wrong), wrong.shape)
        value = np.asarray(array[where], array.dtype).tolist()
        cell = cell_name(where, source, first_row)
        raise ValueError(f"{name}: {cell} {verb} {value!r}; expected {expected}.")


def is_finite(array: NDArray[Any]) -> bool:
    """`np.isfinite(array).all()`, without the microseconds that a reduction takes to start."""
    return bool(np.count_nonzero(np.isfinite(array)) == array.size)


def require_finite(
    array: NDArray[Any], name: str, *, first_row: int = 0, source: object = None
) -> None:
    """Raise a ValueError at the first value that float32 cannot hold as a finite number.

    `first_row` is the number of the array's first row, where it is a slice of a longer one.
    `source` is what the user passed, which may have names for the columns.
    """
    if array.dtype.kind != "f" or array.size == 0:
        return
    if array.size <= _FEW_CELLS and array.itemsize <= 4 and is_finite(array):
        return
    rows = array if array.ndim else array.reshape(1)
    # Blocks keep the second reduction in cache, and the search for the culprit small.
    rows_per_block = max(1, _BLOCK_CELLS * len(rows) // rows.size)
    for start in range(0, len(rows), rows_per_block):
        block = rows[start : start + rows_per_block]
        if float(block.min()) > -FLOAT32_OVERFLOW and float(block.max()) < FLOAT32_OVERFLOW:
            continue
        fits = np.abs(block, dtype=np.result_type(block, np.float64)) < FLOAT32_OVERFLOW
        where = np.unravel_index(np.argmin(fits), fits.shape)
        value = block[where]
        shown = "NaN" if np.isnan(value) else str(value)
        fault = "is too large for float32" if np.isfinite(value) else "is not finite"
        cell = cell_name(where, source, first_row + start)
        raise ValueError(f"{name}: {cell} holds {shown}, which {fault}.")


def are_indices(array: NDArray[Any], count: int) -> bool:
    """Tell, in one look, integers from 0 to `count - 1`. A negative one turns into a huge one."""
    if array.dtype.kind not in "iu" or not array.dtype.isnative:
        return False
    unsigned = array.view(f"u{array.itemsize}") if array.itemsize > 2 else array.astype(np.uint32)
    return bool(unsigned.flat[unsigned.argmax()] < count)


def non_indices(array: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Mark each value that is not a whole number from 0 to `count - 1`."""
    return np.asarray(~((array >= 0) & (array < np.float64(count)) & (array == np.floor(array))))


def require_ids(array: NDArray[Any], count: int, name: str) -> None:
    if array.size and not are_indices(array, count):
        expected = f"a whole number from 0 to {count - 1}"
        refuse(array, non_indices(array, count), name, expected, verb="holds the id")


def is_sparse(x: object) -> bool:
    return hasattr(type(x), "tocsr")


def _require_no_times(frame: Any, name: str) -> None:
    """Polars would turn them into counts of some unit, if numbers stand beside them."""
    for label, dtype in as_narwhals(frame).schema.items():
        if dtype.is_temporal():
            held = {"Duration": "durations", "Time": "times"}.get(type(dtype).__name__, "dates")
            raise TypeError(
                f"{name}: column {label!r} holds {held} (dtype {dtype}); expected real numbers."
            )


def _is_mixed_numeric_frame(x: Any) -> bool:
    """Tell a DataFrame of numbers that NumPy would turn into slow Python objects."""
    if not (is_pandas(x) and x.ndim == 2):
        return False
    dtypes = set(x.dtypes)
    if not all(dtype.kind in REAL_KINDS for dtype in dtypes):
        return False
    return len(dtypes) > 1 or not all(isinstance(dtype, np.dtype) for dtype in dtypes)


def _first_uneven_row(rows: Any) -> str | None:
    if not isinstance(rows, list | tuple):
        return None
    for number, row in enumerate(rows):
        try:
            shape, expected = np.shape(row), np.shape(rows[0])
        except ValueError:
            return f"the parts of row {number} differ in length."
        if shape != expected:
            return f"row {number} has shape {shape}, but row 0 has shape {expected}."
    return None


def _from_objects(array: NDArray[Any], name: str, source: object) -> NDArray[Any]:
    """Convert an array of Python objects, without letting NumPy parse text or read None as NaN."""
    if array.ndim == 0 and not isinstance(array.item(), _REAL_TYPES):
        raise TypeError(f"{name} is a {type(array.item()).__name__}; expected an array of numbers.")
    types = set(map(type, array.flat))
    if types and types <= {list, tuple, np.ndarray}:
        return as_numeric(array.tolist(), name)  # such as a DataFrame's column of images
    if odd := {kind for kind in types if not issubclass(kind, _REAL_TYPES)}:
        position, value = next((i, v) for i, v in enumerate(array.flat) if type(v) in odd)
        cell = cell_name(np.unravel_index(position, array.shape), source)
        raise TypeError(f"{name}: {cell} holds {_describe(value)}; expected a real number.")
    try:
        return array.astype(np.float64)
    except OverflowError:
        raise ValueError(f"{name} holds an integer that is too large for float32.") from None


def _describe(value: object) -> str:
    if isinstance(value, str | bytes):
        return f"the text {reprlib.repr(value)}"
    if isinstance(value, complex):
        return f"the complex number {value}"
    return reprlib.repr(value)


# Frames of pandas, Polars and Arrow. An array never causes an import.


def is_frame(x: object) -> bool:
    return hasattr(type(x), "columns") and hasattr(type(x), "__len__")  # a lazy one has no length


def is_pandas(x: object) -> bool:
    """Tell a DataFrame or a Series, without importing pandas."""
    return hasattr(type(x), "iloc")


def column_labels(x: Any) -> list[Any] | None:
    """Return a frame's headings, or None for anything else. Arrow's `columns` are its cells."""
    labels = getattr(x, "column_names" if hasattr(type(x), "column_names") else "columns", None)
    if labels is None or not all(isinstance(label, Hashable) for label in labels):
        return None
    return list(labels)


def as_narwhals(frame: Any) -> Any:
    """Return a Polars or Arrow frame behind one interface."""
    import narwhals

    if narwhals.dependencies.is_into_dataframe(frame):
        return narwhals.from_native(frame, eager_only=True)
    return narwhals.from_arrow(frame, backend="pyarrow")  # such as a record batch


def column_of(frame: Any, label: Hashable) -> Any:
    """Return one column, as something that has a shape and that NumPy can read."""
    column = frame[label]
    return column if hasattr(column, "shape") else as_narwhals(frame)[label].to_numpy()
