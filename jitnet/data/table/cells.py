"""What one cell means, whichever library it came from: a gap, a number or text."""

import math
import numbers
import reprlib
from collections.abc import Callable, Iterable
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Value: TypeAlias = str | int | float | None
Cells: TypeAlias = NDArray[Any] | list[Any]  # An array holds only real numbers, with NaN for gaps.
Result = TypeVar("Result")

# These go by name, so that pandas need not be imported.
_GAP_TYPES = frozenset({"NAType", "NaTType", "MaskedConstant"})
_TYPES_READ_AS_TEXT = frozenset({"Interval", "UUID"})  # pd.cut makes intervals.


class Place(NamedTuple):
    """Where a column is, for errors."""

    table: str
    column: str

    def holding(self, row: int, cell: object) -> str:
        shown = reprlib.repr(cell.item() if isinstance(cell, np.floating | np.str_) else cell)
        return f"{self.table}: row {row}, column {self.column!r}, holds {shown}"

    def blame(self, row: int, cell: object, error: TypeError | ValueError) -> Exception:
        """Complete an error whose message follows the word "which"."""
        kind = TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"{self.holding(row, cell)}, which {error}.")

    def convert(self, function: Callable[[Any], Result], cells: Iterable[Any]) -> list[Result]:
        """Apply a function to each cell, and name the first cell that it refuses."""
        results: list[Result] = []
        for cell in cells:
            try:
                results.append(function(cell))
            except (TypeError, ValueError) as error:
                raise self.blame(len(results), cell, error) from None
        return results


def as_list(cells: Cells) -> list[Any]:
    return cells if isinstance(cells, list) else cells.tolist()


def value_of(cell: Any) -> Value:
    """Reduce a cell to Python's own str, bool, int or finite float, or to None for a gap."""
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
    # Times come before integers, since NumPy counts a duration as one.
    is_numpy_time = isinstance(cell, np.datetime64 | np.timedelta64)
    if type(cell).__name__ in _GAP_TYPES or (is_numpy_time and np.isnat(cell)):
        return None
    if is_numpy_time or isinstance(cell, date | time | timedelta):
        raise TypeError(
            "is a date or a duration; turn the column into numbers, such as the weekday or the "
            "days since some start, or leave it out"
        )
    if isinstance(cell, numbers.Integral):
        return int(cell)
    if isinstance(cell, numbers.Real | Decimal):
        rounded = value_of(float(cell))
        exact: Any = cell
        return int(exact) if rounded is not None and exact == int(exact) else rounded
    if type(cell).__name__ in _TYPES_READ_AS_TEXT:
        return str(cell)
    if isinstance(cell, np.ndarray) and cell.ndim == 0:
        return value_of(cell[()])
    raise TypeError(f"is of type {type(cell).__name__}; a cell is one number, text or None")
