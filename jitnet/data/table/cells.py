"""What one cell is, whichever library it came from: a gap, a number, text or a time."""

import math
import numbers
import reprlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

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
    return _value_of_rare_type(cell)


def _value_of_rare_type(cell: Any) -> Value:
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
