"""The coding of a whole table: which column is of which kind, and where each goes in a row."""

import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from jitnet.data.samples import require_rows
from jitnet.data.table import kinds, sources
from jitnet.data.table.categorical import CategoricalColumn
from jitnet.data.table.kinds import Reading
from jitnet.data.table.numeric import NumericColumn, Scale
from jitnet.data.table.sources import Cells, Place, factored
from jitnet.errors import warn
from jitnet.runtime import Floats
from jitnet.support.arguments import blaming, choice, whole

USUAL_MIN_COUNT, ROWS_PER_COUNT = 5, 100
USUAL_BINS, BINS_IN_ALL, MOST_BINS = 24, 2048, 1024
LEAST_RECURRING_SHARE = 0.1


@dataclass(frozen=True)
class IndexColumn:
    """Numbers that only name the rows. They are not read, and later frames need not have them."""

    name: str

    @classmethod
    def restore(cls, name: str) -> "IndexColumn":
        return cls(name)


Column: TypeAlias = NumericColumn | CategoricalColumn | IndexColumn
KINDS: dict[str, type[Column]] = {
    "quantity": NumericColumn,
    "categorical": CategoricalColumn,
    "index": IndexColumn,
}


@dataclass(frozen=True)
class Coding:
    """Turns the rows of a table into rows of float32, in three parts.

    First come the standardised numbers, with 0 for a gap. Then comes a flag, 1 at a gap, for each
    numeric column that had gaps in training. Last comes an id for each categorical column.
    """

    columns: tuple[Column, ...]

    @classmethod
    def learn(
        cls,
        frame: Any,
        categorical: str | Iterable[Any] = (),
        min_count: int | None = None,
        bins: int | None = None,
    ) -> "Coding":
        """The arguments are those of `Table`."""
        names = sources.names_in(frame, "frame")
        if not names:
            raise ValueError("No data came: frame has no columns.")
        if len(set(names)) < len(names):
            raise ValueError(f"frame has two columns named {max(names, key=names.count)!r}.")
        raw = sources.columns_of(frame, names, "frame")
        require_rows(raw[0], "frame")
        chosen = _chosen_names(categorical, names)
        if min_count is None:
            min_count = min(USUAL_MIN_COUNT, 1 + len(raw[0]) // ROWS_PER_COUNT)
        if bins is None:
            bins = min(USUAL_BINS, BINS_IN_ALL // len(names))
        options = whole(min_count, "min_count"), whole(bins, "bins", least=0, most=MOST_BINS)
        columns = []
        for name, column in zip(names, raw, strict=True):
            is_coded = name in chosen or sources.is_declared_categorical(column)
            columns.append(_learn(sources.cells_of(column), name, is_coded, *options))
        if not (coding := cls(tuple(columns))).names:
            raise ValueError(
                f"frame has nothing to learn from: {names[0]!r} only numbers its rows."
            )
        return coding

    @cached_property
    def read(self) -> tuple[NumericColumn | CategoricalColumn, ...]:
        return tuple(c for c in self.columns if not isinstance(c, IndexColumn))

    @cached_property
    def numeric(self) -> tuple[NumericColumn, ...]:
        return tuple(c for c in self.columns if isinstance(c, NumericColumn))

    @cached_property
    def categorical(self) -> tuple[CategoricalColumn, ...]:
        return tuple(c for c in self.columns if isinstance(c, CategoricalColumn))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.read)

    @cached_property
    def unused(self) -> dict[str, str]:
        """The columns that the net learns nothing from, and why."""
        indices = {c.name: "numbers the rows" for c in self.columns if isinstance(c, IndexColumn)}
        return indices | {c.name: "hardly ever recurs" for c in self.categorical if c.is_unused}

    @cached_property
    def scales(self) -> tuple[Scale, ...]:
        return tuple(scale for column in self.numeric for scale in column.scales)

    @cached_property
    def numbers(self) -> int:
        """How many standardised numbers and flags a row starts with."""
        return len(self.scales) + sum(column.flagged for column in self.numeric)

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """How many ids each categorical column has."""
        return tuple(1 + len(column.categories) for column in self.categorical)

    def bins(self) -> Floats:
        """Return a row for each bin: which number it is of, its two edges, and its mean fill."""
        rows = [
            (number, *bounds)
            for number, scale in enumerate(self.scales)
            for bounds in zip(scale.edges, scale.edges[1:], scale.fills, strict=False)
        ]
        return np.array(rows, np.float32).reshape(-1, 4)

    def encode(self, x: Any, name: str = "x") -> tuple[Floats, bool]:
        """Return an array `(n, numbers + len(slots))`, and whether `x` was a single row."""
        if isinstance(x, np.ndarray) and not x.dtype.names:
            has_index = x.shape[1:] == (len(self.columns),)
            names = [column.name for column in (self.columns if has_index else self.read)]
            x = sources.by_name(x, names, name)
        row = sources.single_row(x, self.names, name)
        if row is not None:
            return self._encode_row(row, name), True
        return self._encode_batch(sources.columns_of(x, self.names, name), name), False

    def _encode_row(self, row: list[Any], table: str) -> Floats:
        """Stay in plain Python, which for one row is many times as fast as NumPy."""
        numbers, flags, ids = [], [], []
        for column, cell in zip(self.read, row, strict=True):
            try:
                if isinstance(column, CategoricalColumn):
                    ids.append(column.encode_cell(cell))
                    continue
                parts = column.encode_cell(cell)
            except (TypeError, ValueError) as error:
                raise Place(table, column.name).blame(0, cell, error) from None
            numbers += parts or [0.0] * len(column.scales)
            if column.flagged:
                flags.append(parts is None)
        return np.array([[*numbers, *flags, *ids]], np.float32)

    def _encode_batch(self, raw: list[Any], table: str) -> Floats:
        """Convert one column at a time, so that the rows are all the memory that it takes."""
        rows = np.empty((len(raw[0]), self.numbers + len(self.slots)), np.float32)
        numbers, flags, ids = map(iter, np.split(rows.T, [len(self.scales), self.numbers]))
        for column, given in zip(self.read, raw, strict=True):
            cells, place = sources.cells_of(given), Place(table, column.name)
            if isinstance(column, CategoricalColumn):
                next(ids)[:] = column.encode(cells, place)
                continue
            parts, gaps = column.encode(cells, place)
            for part in parts:
                next(numbers)[:] = part
            if column.flagged:
                next(flags)[:] = gaps
        return rows

    def description(self) -> dict[str, Any]:
        """Describe the coding in types that JSON takes."""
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
        if len({column.name for column in columns}) < len(columns) or not coding.names:
            raise ValueError("A table's description has two columns of one name, or none to read.")
        return coding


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


def _learn(cells: Cells, name: str, is_coded: bool, min_count: int, bins: int) -> Column:
    place = Place("frame", name)
    if not is_coded and kinds.is_index(name, cells):
        return IndexColumn(name)
    if not is_coded and (reading := kinds.reading_of(cells, place, min_count)):
        return NumericColumn.learn(cells, place, reading, bins)
    cells = factored(cells)
    column = CategoricalColumn.learn(cells, place, min_count)
    is_varied = len(cells.distinct) >= kinds.FEWEST_IDS and (min_count > 1 or not is_coded)
    if not is_varied or kinds.recurring_share(cells, min_count) >= LEAST_RECURRING_SHARE:
        return column
    warn(
        f"Column {name!r} goes unused: hardly any of its values recurs, as in free text or names. "
        "Leave it out, or make columns of numbers or categories from it."
    )
    return replace(CategoricalColumn.learn(cells, place, max(min_count, 2)), is_unused=True)


def _describe(column: Column) -> dict[str, Any]:
    kind = next(kind for kind, cls in KINDS.items() if isinstance(column, cls))
    return {"kind": kind} | {f.name: _as_lists(getattr(column, f.name)) for f in fields(column)}


def _as_lists(value: Any) -> Any:
    return list(map(_as_lists, value)) if isinstance(value, tuple) else value


def _restore(entry: Any) -> Column:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise TypeError(f"expected a dict with a name, got {reprlib.repr(entry)}.")
    entry = _from_version_2(entry)
    cls = KINDS[choice(entry.get("kind"), "kind", KINDS)]
    keys = [field.name for field in fields(cls)]
    if entry.keys() != {"kind", *keys}:
        raise ValueError(f"expected kind, {', '.join(keys)}; got {reprlib.repr(list(entry))}.")
    return cls.restore(*(entry[key] for key in keys))


def _from_version_2(entry: dict[str, Any]) -> dict[str, Any]:
    """There a number had only a mean and a scale, and no column was marked as unused."""
    if entry.get("kind") != "numeric":
        return {"is_unused": False} | entry if entry.get("kind") == "categorical" else entry
    entry = entry | {"kind": "quantity", "reading": Reading()}
    entry["scales"] = [("value", entry.pop("mean", None), entry.pop("scale", None))]
    return entry
