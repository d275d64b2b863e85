"""Taking columns and cells out of a frame of any library, a dict, records or an array.

A column becomes `Cells`, and a cell a `Value`: a gap, a number, text or a time.
"""

import math
import numbers
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from jitnet.data.samples import require_rows
from jitnet.support.arrays import REAL_KINDS, as_narwhals, is_frame, is_pandas

Names = Sequence[str]
Value: TypeAlias = str | int | float | datetime | time | timedelta | None
Result = TypeVar("Result")

# These go by name, so that pandas need not be imported.
_GAP_TYPES = frozenset({"NAType", "NaTType", "MaskedConstant"})
_TYPES_READ_AS_TEXT = frozenset({"Interval", "UUID"})  # pd.cut makes intervals.


@dataclass(frozen=True)
class Factored:
    """A column that holds each distinct cell once. Row i has `distinct[codes[i]]`."""

    distinct: list[Any]
    codes: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Factored":
        kept, codes = np.unique(self.codes[rows], return_inverse=True)
        return Factored([self.distinct[code] for code in kept.tolist()], codes)

    def counts(self) -> list[int]:
        return list(np.bincount(self.codes, minlength=len(self.distinct)).tolist())


# An array holds real numbers, instants or durations, with NaN or NaT for a gap.
Cells: TypeAlias = NDArray[Any] | Factored


def factored(cells: Cells | Sequence[Any]) -> Factored:
    if isinstance(cells, Factored):
        return cells
    if isinstance(cells, np.ndarray):
        distinct, codes = np.unique(cells, return_inverse=True)
        return Factored(list(distinct), codes)
    if not all(issubclass(kind, Hashable) for kind in set(map(type, cells))):
        return Factored(list(cells), np.arange(len(cells)))
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return Factored(list(code_of), np.fromiter(map(code_of.get, cells), np.intp, len(cells)))


class Place(NamedTuple):
    """Where a column is, for errors."""

    table: str
    column: str

    def blame(self, row: int, cell: object, error: TypeError | ValueError) -> Exception:
        """Complete an error whose message follows the word "which"."""
        kind = TypeError if isinstance(error, TypeError) else ValueError
        is_scalar = isinstance(cell, np.generic) and cell.dtype.kind not in "mM"
        shown = reprlib.repr(cell.item() if is_scalar else cell)  # type: ignore[attr-defined]
        return kind(
            f"{self.table}: row {row}, column {self.column!r}, holds {shown}, which {error}."
        )

    def convert(self, function: Callable[[Any], Result], cells: Factored) -> list[Result]:
        """Apply a function to each distinct cell, and name a row whose cell it refuses."""
        results: list[Result] = []
        for cell in cells.distinct:
            try:
                results.append(function(cell))
            except (TypeError, ValueError) as error:
                raise self.blame(int(np.argmax(cells.codes == len(results))), cell, error) from None
        return results


def value_of(cell: Any) -> Value:
    """Reduce a cell to one of Python's own types, with floats finite, or to None for a gap."""
    kind = type(cell)
    if kind is str or kind is int or kind is bool or cell is None:
        return cell  # type: ignore[no-any-return]
    if isinstance(cell, float | np.floating):
        if math.isinf(cell):
            raise ValueError("is not finite; a gap is None or NaN")
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, str):
        return str.__str__(cell)  # str() would give the name of an enum's member.
    if isinstance(cell, np.bool_):
        return bool(cell)
    if (name := type(cell).__name__) in _GAP_TYPES:
        return None
    # Times come before integers, since NumPy counts a duration as one.
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return value_of(cell.astype(f"{cell.dtype.kind}8[us]").item())
    if isinstance(cell, datetime | time | timedelta):
        return cell
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    if name == "Period":
        return value_of(cell.start_time)
    if isinstance(cell, numbers.Integral):
        return int(cell)
    if isinstance(cell, numbers.Real | Decimal):
        rounded = value_of(float(cell))
        exact: Any = cell
        return int(exact) if rounded is not None and exact == int(exact) else rounded
    if name in _TYPES_READ_AS_TEXT:
        return str(cell)
    if isinstance(cell, np.ndarray) and cell.ndim == 0:
        return value_of(cell[()])
    raise TypeError(
        f"is of type {name}; a cell in this argument must be a string, a number, a time or None"
    )


# Columns


def names_in(x: Any, table: str) -> tuple[str, ...]:
    """List a table's columns. Those of records are the keys that any of them has."""
    if isinstance(x, Mapping):
        return tuple(map(str, x))
    if isinstance(x, np.ndarray) and (x.ndim == 2 or x.dtype.names):
        return x.dtype.names or tuple(map(str, range(x.shape[1])))
    if isinstance(x, list | tuple):
        require_rows(x, table)
        _require_records(x, table)
        return tuple(map(str, dict.fromkeys(key for record in x for key in record)))
    return tuple(map(str, _as_frame(x, table).columns))


def by_name(x: Any, names: Names, table: str) -> dict[str, Any]:
    """Give names to the columns of an array."""
    if x.ndim != 2 or x.shape[1] != len(names):
        raise ValueError(
            f"{table} has shape {x.shape}, but an array must have shape (rows, {len(names)}), "
            f"with the columns {reprlib.repr(list(names))}."
        )
    return dict(zip(names, x.T, strict=True))


def single_row(x: Any, names: Names, table: str) -> list[Any] | None:
    """Return the cells of one record or pandas row in the order of `names`, or None for a batch."""
    if isinstance(x, Mapping):
        cells = _pick_from_mapping(x, names, table)
        return None if all(map(_is_column, cells)) else cells
    if is_pandas(x) and x.ndim == 1:
        cells = x.tolist()
        return [cells[position] for position in _positions(x.index, names, table)]
    return None


def columns_of(x: Any, names: Names, table: str) -> list[Any]:
    """Return a batch's columns as they are, in the order of `names`. They have one length."""
    columns = _raw_columns(x, names, table)
    for name, column in zip(names, columns, strict=True):
        if not _is_column(column) or getattr(column, "ndim", 1) != 1:
            raise TypeError(
                f"{table}: column {name!r} must be a list or a 1-D array with a cell for each row, "
                f"got {reprlib.repr(column)}."
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"{table}: column {name!r} has {len(column)} rows, "
                f"but column {names[0]!r} has {len(columns[0])}."
            )
    return list(columns)


def column_in(x: Any, name: str, table: str) -> Any:
    """Return one column as it is, or the one cell of a single row."""
    if isinstance(x, list | tuple):
        return _raw_columns(x, (name,), table)[0]
    return _pick_from_mapping(x if isinstance(x, Mapping) else dict(x), (name,), table)[0]


def _raw_columns(x: Any, names: Names, table: str) -> Sequence[Any]:
    if isinstance(x, np.ndarray):
        x = {name: x[name] for name in x.dtype.names} if x.dtype.names else by_name(x, names, table)
    if isinstance(x, Mapping):
        return _pick_from_mapping(x, names, table)
    if isinstance(x, list | tuple):
        _require_records(x, table)
        return _columns_of_records(x, names, table)
    frame = _as_frame(x, table)
    labels = list(frame.columns)
    return [frame[labels[position]] for position in _positions(labels, names, table)]


def _as_frame(x: Any, table: str) -> Any:
    """pandas stays itself, since it allows two columns of one name where neither is read."""
    if is_frame(x):
        return x if is_pandas(x) else as_narwhals(x)
    hint = f" Pass {table}.collect()." if hasattr(type(x), "collect") else ""
    raise TypeError(
        f"{table} must be a frame, a dict of columns or a list of dicts, "
        f"got {type(x).__name__}.{hint}"
    )


def _columns_of_records(records: Sequence[Any], names: Names, table: str) -> Sequence[Any]:
    try:
        return [[record[name] for record in records] for name in names]
    except KeyError:
        rows = [
            _pick_from_mapping(record, names, f"{table}: row {row}")
            for row, record in enumerate(records)
        ]
        return list(zip(*rows, strict=True))


def _pick_from_mapping(mapping: Mapping[Any, Any], names: Names, owner: str) -> list[Any]:
    try:
        return [mapping[name] for name in names]
    except KeyError:  # A column is absent, or its key is not a string.
        values = list(mapping.values())
    return [values[position] for position in _positions(mapping, names, owner)]


def _positions(labels: Iterable[Any], names: Names, owner: str) -> list[int]:
    found: dict[str, int] = {}
    for position, label in enumerate(map(str, labels)):
        if label in found and label in names:
            raise ValueError(f"{owner} has two columns named {label!r}; rename or drop one.")
        found[label] = position
    if absent := [name for name in names if name not in found]:
        raise ValueError(
            f"{owner} has no column {', '.join(map(repr, absent))}; it has "
            f"{reprlib.repr(list(found))}. Give every column, with None for a gap."
        )
    return [found[name] for name in names]


def cells_of(column: Any) -> Cells:
    """Give plain numbers and times as an array. In all else, no integer is rounded."""
    if isinstance(column, Factored):
        return column
    if hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype):  # pandas's types
        if column.dtype.kind == "f":
            return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
        codes, distinct = column.factorize()
        has_gaps = bool((codes < 0).any())  # whose code is -1
        return Factored([None] * has_gaps + distinct.tolist(), codes + has_gaps)
    if is_pandas(column):
        column = column.to_numpy()
    elif (series := _as_series(column)) is not None:
        dtype = series.dtype
        is_whole = dtype.is_integer() and "128" not in str(dtype) and not series.null_count()
        is_naive_time = str(dtype) == "Date" or getattr(dtype, "time_zone", "") is None
        is_plain = dtype.is_float() or is_whole or is_naive_time
        column = series.to_numpy() if is_plain else series.to_list()

    if isinstance(column, np.ndarray):
        if column.dtype.kind in (*REAL_KINDS, "m", "M") and not np.ma.is_masked(column):
            return np.asarray(column)
        column = list(column) if column.dtype.kind in "mM" else column.tolist()
    if set(map(type, column)) <= {float, np.float64, type(None)}:
        return np.array(column, np.float64)
    return factored(list(column))


def _as_series(column: Any) -> Any:
    """Return a column of Polars, Arrow or the like under one interface, or else None."""
    if isinstance(column, list | tuple | np.ndarray | Factored):
        return None
    import narwhals

    if (arrow := narwhals.dependencies.get_pyarrow()) and isinstance(column, arrow.Array):
        column = arrow.chunked_array([column])
    series = narwhals.from_native(column, series_only=True, pass_through=True)
    return series if isinstance(series, narwhals.Series) else None


def is_declared_categorical(column: Any) -> bool:
    """Spot pandas's category dtype and Arrow's dictionary, which may hold numbers."""
    if hasattr(column, "factorize") and not hasattr(column.dtype, "pyarrow_dtype"):
        return bool(column.dtype.name == "category")
    series = _as_series(column)
    return series is not None and type(series.dtype).__name__ in ("Categorical", "Enum")


def _require_records(records: Any, table: str) -> None:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        row = next(i for i, record in enumerate(records) if not isinstance(record, Mapping))
        raise TypeError(
            f"{table}: row {row} must be a dict from columns' names to values, "
            f"got {reprlib.repr(records[row])}."
        )


def _is_column(x: object) -> bool:
    is_sized = hasattr(x, "__len__") and getattr(x, "ndim", 1) > 0
    return is_sized and not isinstance(x, str | bytes | Mapping | set | frozenset)
