"""The coding of a whole table: which column is of which kind, and where each goes in a row."""

import math
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.data.samples import require_rows
from jitnet.data.table import sources
from jitnet.data.table.categorical import CategoricalColumn, as_number, count_categories
from jitnet.data.table.cells import Cells, Place, as_list, value_of
from jitnet.data.table.numeric import NumericColumn
from jitnet.errors import warn
from jitnet.support.arguments import blaming, choice, whole

CodedColumn: TypeAlias = NumericColumn | CategoricalColumn

_KINDS: dict[str, type[CodedColumn]] = {"numeric": NumericColumn, "categorical": CategoricalColumn}
_USUAL_MIN_COUNT = 5
_ROWS_PER_COUNT = 100


@dataclass(frozen=True)
class Coding:
    """Turns the rows of a table into rows of float32, in three parts.

    First come the standardised numbers, with 0 for a gap. Then comes a flag, 1 at a gap, for each
    numeric column that had gaps in training. Last comes an id for each categorical column.
    """

    columns: tuple[CodedColumn, ...]

    @classmethod
    def learn(
        cls, frame: Any, categorical: str | Iterable[Any] = (), min_count: int | None = None
    ) -> "Coding":
        """Learn from a pandas or Polars frame, a dict of columns or a list of dicts.

        `categorical` names columns whose numbers are codes. A category gets a slot of its own if
        it occurs `min_count` times: by default 1, plus 1 for every 100 rows, up to 5.
        """
        names = sources.names_in(frame, "frame")
        if not names:
            raise ValueError("No data came: frame has no columns.")
        if len(set(names)) < len(names):
            raise ValueError(f"frame has two columns named {max(names, key=names.count)!r}.")
        columns = sources.columns_of(frame, names, "frame")
        require_rows(columns[0], "frame")
        coded = _chosen_names(categorical, names) | sources.declared_categorical(frame)
        if min_count is None:
            min_count = min(_USUAL_MIN_COUNT, 1 + len(columns[0]) // _ROWS_PER_COUNT)
        min_count = whole(min_count, "min_count")
        return cls(
            tuple(
                _learn_column(cells, Place("frame", name), name in coded, min_count)
                for name, cells in zip(names, columns, strict=True)
            )
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def numbers(self) -> int:
        """How many standardised numbers and flags a row starts with."""
        return sum(1 + c.flagged for c in self.columns if isinstance(c, NumericColumn))

    @cached_property
    def categorical(self) -> tuple[CategoricalColumn, ...]:
        return tuple(c for c in self.columns if isinstance(c, CategoricalColumn))

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """How many ids each categorical column has."""
        return tuple(1 + len(column.categories) for column in self.categorical)

    def encode(self, x: Any, name: str = "x") -> tuple[NDArray[np.float32], bool]:
        """Return an array `(n, numbers + len(slots))`, and whether `x` was a single row."""
        row = sources.single_row(x, self.names, name)
        if row is not None:
            return self._encode_row(row, name), True
        return self._encode_batch(sources.columns_of(x, self.names, name), name), False

    def _encode_row(self, row: list[Any], table: str) -> NDArray[np.float32]:
        """Stay in plain Python, which for one row is many times as fast as NumPy."""
        numbers, flags, ids = [], [], []
        for column, cell in zip(self.columns, row, strict=True):
            try:
                code = column.encode_cell(cell)
            except (TypeError, ValueError) as error:
                raise Place(table, column.name).blame(0, cell, error) from None
            if isinstance(column, CategoricalColumn):
                ids.append(code)
                continue
            is_gap = math.isnan(code)
            numbers.append(0.0 if is_gap else code)
            if column.flagged:
                flags.append(is_gap)
        return np.array([[*numbers, *flags, *ids]], np.float32)

    def _encode_batch(self, columns: list[Cells], table: str) -> NDArray[np.float32]:
        numbers, flags, ids = [], [], []
        for column, cells in zip(self.columns, columns, strict=True):
            codes = column.encode(cells, Place(table, column.name)).astype(np.float32)
            if isinstance(column, CategoricalColumn):
                ids.append(codes)
                continue
            gaps = np.isnan(codes)
            numbers.append(np.where(gaps, 0, codes))
            if column.flagged:
                flags.append(gaps)
        return np.ascontiguousarray(np.array([*numbers, *flags, *ids], np.float32).T)

    def description(self) -> dict[str, Any]:
        """Describe the coding in JSON's types."""
        return {"columns": [_describe(column) for column in self.columns]}

    @classmethod
    def from_description(cls, record: Any) -> "Coding":
        """Rebuild a coding. A damaged record is a ValueError or a TypeError."""
        entries = record.get("columns") if isinstance(record, dict) and len(record) == 1 else None
        if not isinstance(entries, list) or not entries:
            raise ValueError("A table's description must hold only 'columns', a list of them.")
        columns = []
        for position, entry in enumerate(entries):
            with blaming(f"The table's column {position}"):
                columns.append(_restore(entry))
        coding = cls(tuple(columns))
        if len(set(coding.names)) < len(columns):
            raise ValueError("A table's description has two columns of one name.")
        return coding

    def __reduce__(self) -> tuple[Any, ...]:
        return Coding.from_description, (self.description(),)


def _chosen_names(categorical: Any, names: tuple[str, ...]) -> set[str]:
    if isinstance(categorical, str):
        categorical = [categorical]
    if not isinstance(categorical, Iterable):
        raise TypeError(f"categorical must be a list of columns' names, got {categorical!r}.")
    chosen = set(map(str, categorical))
    if unknown := chosen.difference(names):
        raise ValueError(
            f"categorical names {min(unknown)!r}, but frame has no such column; "
            f"it has {', '.join(map(repr, names))}."
        )
    return chosen


def _learn_column(cells: Cells, place: Place, is_coded: bool, min_count: int) -> CodedColumn:
    """Go by the values and not by the dtype, which differs from one source to the next."""
    if not is_coded and _has_a_number(cells, place):
        return NumericColumn.learn(cells, place)
    # A column of nothing but gaps comes here too, so that later it can hold either kind.
    column = CategoricalColumn.learn(cells, place, min_count)
    if not is_coded and column.had_numbers:
        _warn_of_numbers_as_text(cells, place, min_count)
    return column


def _has_a_number(cells: Cells, place: Place) -> bool:
    if isinstance(cells, np.ndarray):
        return cells.dtype.kind != "b" and not np.isnan(cells).all()
    if set(map(type, cells)) <= {str, bool, type(None)}:
        return False
    return not {int, float}.isdisjoint(map(type, place.convert(value_of, as_list(cells))))


def _warn_of_numbers_as_text(cells: Cells, place: Place, min_count: int) -> None:
    """One stray cell makes pandas read a whole column of measurements as text."""
    counts = count_categories(cells, place)
    rare = [c for c, n in counts.items() if n < min_count and as_number(c) is not None]
    if 2 * len(rare) > len(counts) > 2:
        warn(
            f"{place.table}: column {place.column!r} holds numbers as text, such as {rare[0]!r}, "
            "and most are too rare to be categories. Convert it to numbers, or if they are codes, "
            "name it in categorical=."
        )


def _describe(column: CodedColumn) -> dict[str, Any]:
    kind = next(kind for kind, cls in _KINDS.items() if isinstance(column, cls))
    entry = {field.name: getattr(column, field.name) for field in fields(column)}
    return {"kind": kind} | {k: list(v) if isinstance(v, tuple) else v for k, v in entry.items()}


def _restore(entry: Any) -> CodedColumn:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise TypeError(f"expected a dict with a name, got {reprlib.repr(entry)}.")
    cls = _KINDS[choice(entry.get("kind"), "kind", _KINDS)]
    keys = [field.name for field in fields(cls)]
    if entry.keys() != {"kind", *keys}:
        raise ValueError(f"expected kind, {', '.join(keys)}; got {reprlib.repr(list(entry))}.")
    return cls.restore(*(entry[key] for key in keys))
