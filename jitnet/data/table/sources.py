"""Take named columns out of a pandas or Polars frame, a dict, records or an array."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jitnet.data.samples import require_rows
from jitnet.data.table.cells import Cells
from jitnet.support.arrays import REAL_KINDS, is_pandas

Names = tuple[str, ...]


def names_in(x: Any, table: str) -> Names:
    """List a table's columns. Those of records are the keys that any of them has."""
    if _is_frame(x):
        return tuple(map(str, x.columns))
    if isinstance(x, Mapping):
        return tuple(map(str, x))
    if isinstance(x, list | tuple):
        require_rows(x, table)
        _require_records(x, table)
        return tuple(map(str, dict.fromkeys(key for record in x for key in record)))
    raise _not_a_table(x, table)


def single_row(x: Any, names: Names, table: str) -> list[Any] | None:
    """Return the cells of one record or pandas row in the order of `names`, or None for a batch."""
    if isinstance(x, Mapping):
        cells = _pick_from_mapping(x, names, table)
        return None if all(map(_is_column, cells)) else cells
    if is_pandas(x) and x.ndim == 1:
        cells = x.tolist()
        return [cells[position] for position in _positions(x.index, names, table)]
    return None


def columns_of(x: Any, names: Names, table: str) -> list[Cells]:
    """Return a batch's columns in the order of `names`. They have one length."""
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
    return [_cells(column) for column in columns]


def column_in(x: Any, name: str, table: str) -> Any:
    """Return one column as it is, or the one cell of a single row."""
    if isinstance(x, list | tuple):
        return _raw_columns(x, (name,), table)[0]
    return _pick_from_mapping(x if isinstance(x, Mapping) else dict(x), (name,), table)[0]


def _raw_columns(x: Any, names: Names, table: str) -> Sequence[Any]:
    if _is_frame(x):
        labels = list(x.columns)
        return [x[labels[position]] for position in _positions(labels, names, table)]
    if isinstance(x, Mapping):
        return _pick_from_mapping(x, names, table)
    if isinstance(x, list | tuple):
        _require_records(x, table)
        return _columns_of_records(x, names, table)
    if isinstance(x, np.ndarray):
        if x.ndim != 2 or x.shape[1] != len(names):
            raise ValueError(
                f"{table} has shape {x.shape}, but an array must have shape (rows, {len(names)}), "
                f"with the columns {reprlib.repr(list(names))}."
            )
        return list(x.T)
    raise _not_a_table(x, table)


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


def _cells(column: Any) -> Cells:
    """Give plain numbers as an array, and all else as a list, in which no integer is rounded."""
    if is_pandas(column):
        is_numpy = isinstance(column.dtype, np.dtype)
        column = column.to_numpy() if is_numpy else _pandas_objects(column)
    elif hasattr(type(column), "null_count"):  # Polars
        is_narrow_integer = column.dtype.is_integer() and "128" not in str(column.dtype)
        is_plain = column.dtype.is_float() or (is_narrow_integer and not column.null_count())
        column = column.to_numpy() if is_plain else column.to_list()

    if not isinstance(column, np.ndarray):
        return column if isinstance(column, list) else list(column)
    if column.dtype.kind in "mM":
        return list(column)  # tolist() would turn nanoseconds into integers.
    if column.dtype.kind in REAL_KINDS and not np.ma.is_masked(column):
        return np.asarray(column)
    cells: list[Any] = column.tolist()
    return cells


def _pandas_objects(column: Any) -> Any:
    if is_declared_categorical(column):
        # The code of a gap is -1. pandas's own conversion would go through floats if there is one.
        categories = np.append(column.array.categories.to_numpy(dtype=object), [None])
        return categories[column.array.codes]
    return column.to_numpy(dtype=object, na_value=None)


def is_declared_categorical(column: Any) -> bool:
    """Spot pandas's category dtype, which may hold numbers. Those of Polars hold only text."""
    return is_pandas(column) and column.dtype.name == "category"


def declared_categorical(x: Any) -> set[str]:
    columns = x.items() if isinstance(x, Mapping) or is_pandas(x) else ()
    return {str(label) for label, column in columns if is_declared_categorical(column)}


def _require_records(records: Any, table: str) -> None:
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        row = next(i for i, record in enumerate(records) if not isinstance(record, Mapping))
        raise TypeError(
            f"{table}: row {row} must be a dict from columns' names to values, "
            f"got {reprlib.repr(records[row])}."
        )


def _is_frame(x: object) -> bool:
    return hasattr(type(x), "columns") and hasattr(type(x), "__len__")  # A lazy one has no length.


def _is_column(x: object) -> bool:
    is_sized = hasattr(x, "__len__") and getattr(x, "ndim", 1) > 0
    return is_sized and not isinstance(x, str | bytes | Mapping | set | frozenset)


def _not_a_table(x: object, table: str) -> TypeError:
    hint = f" Pass {table}.collect()." if hasattr(type(x), "collect") else ""
    return TypeError(
        f"{table} must be a pandas or Polars frame, a dict of columns or a list of dicts, "
        f"got {type(x).__name__}.{hint}"
    )
