"""Gather a table's rows of data into columns, and make each an array of numbers, dates or words."""

import math
import operator
import re
import reprlib
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular.layout import CsvLayout
from jitnet.datasets.tabular.text import GAPS, CsvRow, folded, is_gap, kind_of
from jitnet.errors import FormatError
from jitnet.support.arrays import FLOAT32_OVERFLOW, LARGEST_EXACT_INTEGER
from jitnet.support.notation import (
    ISO_DATE,
    OTHER_MARK,
    TRUTH_VALUES,
    moments,
    quantity_of,
    readings,
)

MAX_LABEL_CHARACTERS = 256
SEPARATOR = "\0"  # No file that has one gets this far.

_BLOCK_CELLS = 1 << 12
_CAPTION = re.compile(r"(\S+ |sub-?)?totals?:?|(sum|summe|gesamt|average|mean):?|[-=:]{3,}", re.I)
_NO_LABEL = "is not a number or a class; skip_missing_labels=True leaves such rows out"
_VOTERS = 1000  # A column's commonest cells decide what it holds.
_PLAIN = f"0123456789eE+-{SEPARATOR}".encode()
_LEADING_ZERO = re.compile(rf"{SEPARATOR}0[0-9]+{SEPARATOR}")
_PLACEHOLDER = re.compile(r"\W+|#[A-Z/0]+[!?]")  # such as - and #DIV/0!


class Sheet:
    """The cells of some `columns`, in long strings so that few are Python objects at a time."""

    def __init__(
        self, layout: CsvLayout, columns: list[int], wanted: Callable[[CsvRow], bool] | None
    ):
        self.layout, self.lines = layout, array("q")
        self.pieces: dict[int, list[str]] = {column: [] for column in columns}
        self._suspects, last = layout.sample[:1], list[CsvRow]()  # where a total or a note may be
        rows = filter(wanted, self._rows())
        while block := list(islice(rows, max(32, _BLOCK_CELLS // layout.columns.stop))):
            lines, cells = zip(*block, strict=True)
            self.lines.extend(lines)
            by_column = list(zip(*cells, strict=False))
            for column, pieces in self.pieces.items():
                pieces.append(_joined(by_column[column]))
            if len(self._suspects) < 100:
                self._suspects += [r for r in block if r.cells[layout.columns.start][-4:] == "otal"]
            last = (last + block)[-4:]
        self._suspects += last
        if not self.lines:
            raise layout.text.error("no row has a label")

    def cells(self, column: int) -> Iterator[str]:
        return chain.from_iterable(piece.split(SEPARATOR) for piece in self.pieces[column])

    def error(self, cause: str, line: int, column: int) -> FormatError:
        if name := self.layout.names.get(column):
            cause = f"under {reprlib.repr(name)}, {cause}"
        if line == self.layout.sample[0].line and not self.layout.header:
            cause += ". If this line holds headings, pass header=True"
        return self.layout.text.error(f"{cause}. skip_lines=[{line}] leaves it out", line, column)

    def refuse_totals(self, arrays: list[Any], kept: Collection[int], verbatim: list[int]) -> None:
        """Refuse a row that is a total or a note. `arrays` are the columns read."""
        numeric = [a for a in arrays if a.dtype.kind in "if" and a[-1] == a[-1]]  # no NaN
        filled = (a[a == a] for a in numeric)
        sums = (a for a in filled if math.isclose(a[-1], a[:-1].sum(dtype=float), rel_tol=1e-5))
        adds_up = sum(np.count_nonzero(a) > 3 for a in sums) >= max(2, len(numeric) / 2)
        for line, cells in self._suspects:
            (column, cell), *rest = ((c, s) for c, s in enumerate(map(str.strip, cells)) if s)
            is_last = line == self.lines[-1]
            is_note = is_last and not rest and len(self.layout.columns) > 2 and " " in cell
            is_lone = all(row.line == line or cell not in row.cells for row in self.layout.sample)
            is_lone |= cell.lower().startswith("sub")  # Only a subtotal recurs and is no category.
            is_captioned = (is_note or _CAPTION.fullmatch(cell)) and column not in verbatim
            if ((is_captioned and is_lone) or (is_last and adds_up)) and line not in kept:
                cause = f"{reprlib.repr(cell)} seems to begin a row of totals or a note"
                raise self.error(f"{cause}; for a sample, pass keep_lines=[{line}]", line, column)

    def _rows(self) -> Iterator[CsvRow]:
        layout = self.layout
        start, stop, first = layout.columns.start, layout.columns.stop, layout.sample[0].line
        # Files that were joined end to end repeat their header.
        has_words = layout.header and stop > 1 and any(map(str.isalpha, "".join(layout.header[1])))
        heading = layout.header.cells if layout.header and has_words else [SEPARATOR]
        for row in layout.text.rows(first):
            cells = row.cells
            if len(cells) < stop and not row.is_comment():
                cause = f"the row ends after {len(cells)} of the table's {stop} columns"
                raise self.error(cause, row.line, len(cells))
            if len(cells) < stop or (cells[-1] == heading[-1] and cells == heading):
                continue
            if start or len(cells) > stop:
                for column in (*range(start), *range(stop, len(cells))):
                    if cell := cells[column].strip():
                        cause = f"{reprlib.repr(cell)} is outside columns {start + 1} to {stop}"
                        raise self.error(cause, row.line, column)
            yield row


def _joined(cells: tuple[str, ...]) -> str:
    """Strip the cells one by one only if there is a space among them, which takes one look."""
    piece = SEPARATOR.join(cells)
    return piece if piece.split(maxsplit=1) == [piece] else SEPARATOR.join(map(str.strip, cells))


class Notation(NamedTuple):
    """How a file spells things."""

    gaps: frozenset[str]
    mark: str | None  # the decimal mark, if the caller gave it or a number in the file shows it
    mark_is_given: bool
    date_orders: list[str]


def find_decimal_mark(pieces: Iterable[str]) -> str | None:
    """Take the decimal mark from the first cell that settles it, as 0,5 does and 1,234 does not."""
    for piece in pieces:
        for cell in piece.split(SEPARATOR) if "." in piece or "," in piece else ():
            if len(values := readings(cell)[0]) == 1:
                return next(iter(values))
    return None


class CsvColumn:
    def __init__(self, sheet: Sheet, position: int, notation: Notation) -> None:
        self._sheet, self._position, self._notation = sheet, position, notation
        self._pieces = sheet.pieces[position]
        delimiter = sheet.layout.text.delimiter
        usual = "," if delimiter == ";" else "."  # Semicolons mean that the comma is taken.
        self._mark = notation.mark or usual
        # In a file that does not show its decimal mark, 1.250 beside 980 may be thousands.
        is_open = not notation.mark and delimiter != ","
        self._may_be_thousands = is_open and len({usual in cell for cell in self._filled}) == 2
        # A gap that the caller named may be a plain number, such as -999.
        self._plain = self._floats(self._pieces) if notation.gaps == GAPS else None

    def numbers(self) -> NDArray[np.float32]:
        values = self._numbers("pass a column of text as label= or in drop=, or use read_table")
        self._refuse(np.isnan(values), "is not a number; read_table takes gaps in features")
        self._refuse(np.abs(values) >= FLOAT32_OVERFLOW, "is too large for float32")
        return values.astype(np.float32)

    def feature(self) -> NDArray[Any]:
        if self._kind == "date":
            return self._mapped(self._dates(), None, object)
        pieces = (SEPARATOR + piece + SEPARATOR for piece in self._pieces)
        is_text = self._kind == "word" or any(map(_LEADING_ZERO.search, pieces))
        exact = None if is_text else self._exact("name the column in text_columns=")
        return self.words(self._notation.gaps) if exact is None else exact

    def words(self, gaps: frozenset[str]) -> NDArray[Any]:
        texts = {cell: _composed(cell) for cell in self._counts if not is_gap(cell, gaps)}
        return self._mapped(texts, None, object)

    def targets(self) -> NDArray[Any]:
        remedy = "pass text_labels=True if the labels are classes"
        if (exact := self._exact(remedy)) is None:
            raise self._error(max(self._counts, key=len), f"is beyond int64; {remedy}")
        self._refuse(np.isnan(exact), _NO_LABEL)
        return exact

    def labels(self, verbatim_gaps: frozenset[str] | None) -> NDArray[Any]:
        """Read numbers or classes. With `verbatim_gaps`, every other cell is a class."""
        if verbatim_gaps is None and self._kind == "number":
            return self.targets()
        remedy = "if it is a class, pass text_labels=True"
        spellings: dict[str, str] = {}
        for cell in self._counts:
            if is_gap(cell, verbatim_gaps or self._notation.gaps):
                raise self._error(cell, f"{_NO_LABEL}, or {remedy}")
            if len(cell) > MAX_LABEL_CHARACTERS:
                raise self._error(cell, f"is over {MAX_LABEL_CHARACTERS} characters long")
            if verbatim_gaps is not None:
                continue
            key = folded(cell).rstrip(".")
            if key in ("total", "totals", "grand total") or kind_of(cell) == "number":
                raise self._error(cell, f"is a number or a total among text labels; {remedy}")
            first = spellings.setdefault(key, _composed(cell))
            if first != _composed(cell) and len(key) > 1:  # a and A may be two letters to learn.
                raise self._error(cell, f"may be {first!r} spelled another way; {remedy}")
        codes = self._mapped({cell: code for code, cell in enumerate(self._counts)}, 0, np.int32)
        return np.array(list(map(_composed, self._counts))).take(codes)

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self._sheet.cells(self._position))

    @cached_property
    def _filled(self) -> list[str]:
        return [cell for cell in self._counts if not is_gap(cell, self._notation.gaps)]

    @cached_property
    def _kind(self) -> str:
        """Go by the majority, so that an error falls on the odd cell out."""
        if self._plain is not None:
            return "number"
        commonest = sorted(self._filled, key=self._counts.__getitem__, reverse=True)[:_VOTERS]
        kinds = {cell: kind_of(cell) for cell in commonest if not _PLACEHOLDER.fullmatch(cell)}
        if not kinds:
            return "word" if commonest else "number"
        rows, distinct = Counter[str](), Counter(kinds.values())
        for cell, kind in kinds.items():
            rows[kind] += self._counts[cell]
        if 2 * rows["date"] > rows.total():
            return "date"
        amounts = [cell for cell, kind in kinds.items() if kind in ("number", "quantity")]
        if 2 * rows["number"] >= rows.total() or distinct["number"] >= 0.9 * len(kinds):
            return "number"
        if len(set(map(_unit, amounts)) - {""}) > 1 and len(kinds) <= min(20, rows.total() / 5):
            return "word"  # a few choices, such as 6 months and 1 year
        with_digits = sum(any(map(str.isdigit, cell)) for cell in kinds)
        is_most = 2 * (rows["number"] + rows["quantity"]) >= rows.total()
        return "number" if is_most and len(amounts) >= 0.9 * with_digits else "word"

    def _exact(self, remedy: str) -> NDArray[Any] | None:
        """Read whole numbers as int64, and others as float64. None means digits would be lost."""
        values = self._numbers(remedy)
        if not np.any(np.abs(values) >= LARGEST_EXACT_INTEGER):
            return values.astype(np.int64) if np.all(values == np.floor(values)) else values
        if not all(cell.lstrip("+-").isdigit() for cell in self._filled):
            self._refuse(np.abs(values) >= FLOAT32_OVERFLOW, "is too large for float32")
            return values  # They are written as floats, such as 1e20.
        with suppress(ValueError, OverflowError):
            if not np.isnan(values).any():
                return np.fromiter(map(int, self._sheet.cells(self._position)), np.int64)
        return None

    def _numbers(self, remedy: str) -> NDArray[np.float64]:
        if self._plain is not None:
            return self._plain
        plain = self._floats([SEPARATOR.join(self._filled)])
        values = self._spelled_numbers(remedy) if plain is None else plain.tolist()
        return self._mapped(dict(zip(self._filled, values, strict=True)), np.nan, np.float64)

    def _floats(self, pieces: list[str]) -> NDArray[np.float64] | None:
        """Convert plain numbers quickly. Unchecked, this would let in nan and inf."""
        texts = [SEPARATOR.join(pieces[i : i + 16]) for i in range(0, len(pieces), 16)]
        plain = _PLAIN + self._mark.encode()
        if self._may_be_thousands or any(text.encode().translate(None, plain) for text in texts):
            return None
        lines = (text.replace(",", ".").replace(SEPARATOR, ",") or "," for text in texts)
        with suppress(ValueError):  # NumPy reads a line without making an object of each cell.
            return np.concatenate([np.loadtxt([line], delimiter=",", ndmin=1) for line in lines])
        return None

    def _spelled_numbers(self, remedy: str) -> list[float]:
        mark, other = self._mark, OTHER_MARK[self._mark]
        # A point is taken for thousands only on the evidence of its own column.
        shown = self._notation.mark if mark == "." else find_decimal_mark(self._filled)
        numbers, first_of_unit = [], dict[str, str]()
        for cell in self._filled:
            values, _ = readings(cell)
            if cell.lower() in TRUTH_VALUES:
                values = {mark: TRUTH_VALUES[cell.lower()]}
            if not values:
                cause = f"is not a number; mend it, name it in gaps= if it is a gap, or {remedy}"
                raise self._error(cell, cause)
            if mark not in values:
                raise self._error(cell, f"does not fit the file's decimal mark, {mark!r}")
            is_unusual = other in cell or (mark == "." and not quantity_of(cell))
            is_unsure = self._may_be_thousands or (is_unusual and not shown)
            if len(set(values.values())) > 1 and is_unsure and not self._notation.mark_is_given:
                raise self._error(cell, "may be a fraction or thousands; pass decimal='.' or ','")
            if values[mark]:  # Zero is zero in any unit.
                first_of_unit.setdefault(_unit(cell), cell)
            if len(first_of_unit) > 1:
                first = next(iter(first_of_unit.values()))
                raise self._error(cell, f"has another unit than {first!r}; mend it, or {remedy}")
            numbers.append(values[mark])
        return numbers

    def _dates(self) -> dict[str, str]:
        """Spell every date as ISO 8601 does, in the one order of day and month that fits all."""
        orders = self._notation.date_orders
        spelled = {c: moments(c) for c in self._filled if not ISO_DATE.fullmatch(c)}
        for cell, dates in spelled.items():
            if not (orders := [order for order in orders if order in dates]):
                cause = "is not a date in the order of the others or of date_order=; mend it, "
                raise self._error(cell, cause + "or see gaps= and text_columns=")
        for cell, dates in spelled.items():
            if len(meanings := sorted({_iso(dates[order]) for order in orders})) > 1:
                options = " or ".join(map(repr, orders))
                cause = f"may be {' or '.join(meanings)}; pass date_order={options}"
                raise self._error(cell, cause)
        return {c: _iso(spelled[c][orders[0]]) if c in spelled else c for c in self._filled}

    def _mapped(self, value_of: Mapping[str, Any], gap: Any, dtype: type) -> NDArray[Any]:
        values = map(value_of.get, self._sheet.cells(self._position), repeat(gap))
        return np.fromiter(values, dtype, len(self._sheet.lines))

    def _refuse(self, is_bad: NDArray[np.bool_], cause: str) -> None:
        if is_bad.any():
            raise self._error(list(self._sheet.cells(self._position))[is_bad.argmax()], cause)

    def _error(self, cell: str, cause: str) -> FormatError:
        line = self._sheet.lines[operator.indexOf(self._sheet.cells(self._position), cell)]
        cause = f"{reprlib.repr(cell)} {cause}"
        if not cell:
            cause = re.sub("^[^;]*", "the cell is empty", cause)
        return self._sheet.error(cause, line, self._position)


def _composed(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ")


def _unit(cell: str) -> str:
    return re.sub(r"(?<=\w\w)s$", "", readings(cell)[1])  # 1 year and 2 years have one.


def _iso(moment: datetime) -> str:
    return moment.isoformat().removesuffix("T00:00:00")
