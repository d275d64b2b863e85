"""Convert a table's rows of data, and say where any fault in them is."""

import reprlib
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular import numerals
from jitnet.datasets.tabular.columns import Roles, holds_text
from jitnet.datasets.tabular.layout import MISSING_VALUES, TableLayout, folded
from jitnet.datasets.tabular.text import CsvText, Row
from jitnet.errors import FormatError
from jitnet.support.arrays import LARGEST_EXACT_INTEGER

MAX_LABEL_CHARACTERS = 256

_BLOCK_CELLS = 1 << 12
_UNLIKELY_CLASSES = MISSING_VALUES | {"grand total", "total", "totals"}


class Body:
    """The rows of data, converted a block at a time so that few cells are Python objects."""

    def __init__(
        self,
        text: CsvText,
        layout: TableLayout,
        roles: Roles,
        decimal: str | None,
        *,
        as_text: bool,
        verbatim: bool,
    ) -> None:
        self._text, self._layout, self._roles = text, layout, roles
        self._as_text, self._verbatim = as_text, verbatim
        self._numeric = roles.features if as_text else roles.features + roles.labels
        self._first_line = layout.sample[0].line
        self._mark_is_certain = decimal is not None
        self._mark = decimal or self._find_mark()
        self._names: list[str] = []
        self._code_of_cell: dict[str, int] = {}

    def read(self) -> tuple[NDArray[np.float32], NDArray[Any]]:
        x_blocks = []
        y_blocks: list[NDArray[Any]] = []
        features = len(self._roles.features)
        for rows in self._blocks():
            numbers = self._numbers(rows)
            x_blocks.append(numbers[:, :features].astype(np.float32))
            y_blocks.append(self._codes(rows) if self._as_text else numbers[:, features:].copy())
        x, y = np.concatenate(x_blocks), np.concatenate(y_blocks)
        if self._as_text:
            if not self._verbatim and (amount := next(filter(numerals.is_amount, self._names), "")):
                self._text.doubt(
                    f"labels such as {amount!r} are read as classes; remove the sign if they are "
                    "numbers, or else pass text_labels=True"
                )
            return x, np.array(self._names)[y]
        if np.any(y != np.floor(y)):
            return x, y.astype(np.float32)
        if np.all(np.abs(y) < LARGEST_EXACT_INTEGER):
            return x, y.astype(np.int64)
        return x, self._long_labels(y)

    def _long_labels(self, rounded: NDArray[Any]) -> NDArray[Any]:
        """Read whole labels again, as integers, since float64 has lost their last digits."""
        rows = self._text.rows(self._first_line)
        cells = (row.cells[column] for row in rows for column in self._roles.labels)
        try:
            return np.fromiter(map(int, cells), np.int64).reshape(rounded.shape)
        except OverflowError:
            self._text.doubt("labels beyond int64 are rounded; pass text_labels=True for classes")
        except ValueError:
            pass  # They are written as floats, such as 1e20.
        return rounded.astype(np.float32)

    def _find_mark(self) -> str:
        if self._text.delimiter == "," and not self._text.contains('"'):
            return "."  # No cell can hold a comma.
        cells = (row.cells[c] for rows in self._blocks() for row in rows for c in self._numeric)
        return numerals.find_mark(cells, self._text.delimiter)

    def _blocks(self) -> Iterator[list[Row]]:
        start, stop = self._layout.columns.start, self._layout.columns.stop
        rows = self._text.rows(self._first_line)
        while block := list(islice(rows, max(1, _BLOCK_CELLS // stop))):
            for row in block:
                if start or len(row.cells) != stop:
                    self._check_width(row)
            yield block

    def _check_width(self, row: Row) -> None:
        start, stop = self._layout.columns.start, self._layout.columns.stop
        if len(row.cells) < stop:
            cause = f"the row ends after {len(row.cells)} of the table's {stop} columns"
            raise self._error(cause, row, len(row.cells))
        for column in (*range(start), *range(stop, len(row.cells))):
            if cell := row.cells[column].strip():
                shown = reprlib.repr(cell)
                cause = f"{shown} is outside the table's columns, {start + 1} to {stop}"
                raise self._error(cause, row, column)

    def _numbers(self, rows: list[Row]) -> NDArray[np.float64]:
        cells = [row.cells[column] for row in rows for column in self._numeric]
        values = numerals.parse_plain(cells, self._mark)
        if values is None:
            values = np.array([self._number(row, c) for row in rows for c in self._numeric])
        return values.reshape(len(rows), -1)

    def _number(self, row: Row, column: int) -> float:
        cell = self._filled_cell(row, column)
        try:
            return numerals.parse(cell, self._mark, mark_is_certain=self._mark_is_certain)
        except ValueError as error:
            cause = f"{reprlib.repr(cell)} {error}"
        if not numerals.is_number(cell) and folded(cell) not in MISSING_VALUES:
            if self._roles.labels == [column]:
                cause += "; if labels mix numbers and words, pass text_labels=True"
            elif column in self._roles.features and holds_text(self._layout, column):
                cause += "; pass a column of text as label= or in drop="
        raise self._error(cause, row, column)

    def _codes(self, rows: list[Row]) -> NDArray[Any]:
        """Number the text labels, so that each is checked and stored once."""
        (column,) = self._roles.labels
        for row in rows:
            if row.cells[column] not in self._code_of_cell:
                self._code_of_cell[row.cells[column]] = len(self._names)
                self._names.append(self._text_label(row, column))
        return np.array([self._code_of_cell[row.cells[column]] for row in rows])

    def _text_label(self, row: Row, column: int) -> str:
        cell = self._filled_cell(row, column)
        if len(cell) > MAX_LABEL_CHARACTERS:
            raise self._error(f"a label is over {MAX_LABEL_CHARACTERS} characters", row, column)
        if not self._verbatim and (numerals.is_number(cell) or folded(cell) in _UNLIKELY_CLASSES):
            cause = (
                f"{cell!r} looks like a number, a missing value or a total among text labels; "
                "if it is a class, pass text_labels=True"
            )
            raise self._error(cause, row, column)
        return unicodedata.normalize("NFC", cell)

    def _filled_cell(self, row: Row, column: int) -> str:
        if cell := row.cells[column].strip():
            return cell
        raise self._error("the cell is empty", row, column)

    def _error(self, cause: str, row: Row, column: int) -> FormatError:
        if name := self._layout.name(column):
            cause = f"under {reprlib.repr(name)}, {cause}"
        if row.line == self._first_line:
            cause += ". If this line is not data, see header= and skip_lines="
        return self._text.error(cause, row.line, column)
