"""Convert a table in which a column may hold text, and any feature may have gaps."""

import re
import reprlib
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular import numerals
from jitnet.datasets.tabular.body import Body
from jitnet.datasets.tabular.columns import Roles
from jitnet.datasets.tabular.layout import TableLayout, is_gap
from jitnet.datasets.tabular.text import CsvText, Row
from jitnet.errors import FormatError
from jitnet.support.arrays import LARGEST_EXACT_INTEGER

_SEPARATOR = "\0"  # No file that has one gets this far.
_LEADING_ZERO = re.compile(r"0[0-9]+")
_LONG_INTEGER = re.compile(r"[+-]?[0-9]{16,}")


class MixedBody(Body):
    """`read` gives the labels, and `read_columns` gives the features."""

    def __init__(
        self, text: CsvText, layout: TableLayout, roles: Roles, decimal: str | None, **labels: bool
    ) -> None:
        super().__init__(text, layout, roles, decimal, **labels)  # finds the mark from all columns
        self._features, self._roles = roles.features, Roles([], roles.labels)
        self._numeric = self._numeric[len(roles.features) :]
        self._lines: list[int] = []

    def read_columns(self, text_columns: set[int]) -> dict[str, NDArray[Any]]:
        # Cells wait in long strings, so that only one column's are Python objects at a time.
        pieces: dict[int, list[str]] = {column: [] for column in self._features}
        for rows in self._blocks():
            self._lines += [row.line for row in rows]
            for column, packed in pieces.items():
                packed.append(_SEPARATOR.join([row.cells[column].strip() for row in rows]))
        columns = {}
        for column in self._features:
            cells = _SEPARATOR.join(pieces.pop(column)).split(_SEPARATOR)
            as_written = column in text_columns
            array = _as_text(cells, {""}) if as_written else self._convert(cells, column)
            columns[self._layout.name(column)] = array
        return columns

    def _convert(self, cells: list[str], column: int) -> NDArray[Any]:
        counts = Counter(cells)
        gaps = set(filter(is_gap, counts))
        filled = [cell for cell in counts if cell not in gaps]
        values = numerals.parse_plain(filled, self._mark)
        if values is None and (words := [cell for cell in filled if not numerals.is_number(cell)]):
            if 2 * sum(map(counts.__getitem__, words)) <= sum(map(counts.__getitem__, filled)):
                cause = "is text among numbers; mend it, or name the column in text_columns="
                raise self._error_at(words[0], cause, cells, column)
            if all(map(numerals.is_amount, words)):
                self._text.doubt(
                    f"cells such as {words[0]!r} under {self._layout.name(column)!r} are read as "
                    "text; remove the sign if they are numbers, or else pass text_columns="
                )
            return _as_text(cells, gaps)

        if any(map(_LEADING_ZERO.fullmatch, filled)):
            return _as_text(cells, gaps)
        long_integers = filter(_LONG_INTEGER.fullmatch, filled)
        if any(abs(float(cell)) >= LARGEST_EXACT_INTEGER for cell in long_integers):
            with suppress(ValueError, OverflowError):
                return np.fromiter(map(int, cells), np.int64, len(cells))
            return _as_text(cells, gaps)
        if values is None:
            values = np.array([self._parse(cell, cells, column) for cell in filled])
        value_of = dict(zip(filled, values.tolist(), strict=True)) | dict.fromkeys(gaps, np.nan)
        numbers = np.fromiter(map(value_of.__getitem__, cells), np.float64, len(cells))
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < LARGEST_EXACT_INTEGER)
        return numbers.astype(np.int64) if is_whole.all() else numbers

    def _parse(self, cell: str, cells: list[str], column: int) -> float:
        try:
            return numerals.parse(cell, self._mark, mark_is_certain=self._mark_is_certain)
        except ValueError as error:
            raise self._error_at(cell, str(error), cells, column) from None

    def _error_at(self, cell: str, cause: str, cells: list[str], column: int) -> FormatError:
        row = Row(self._lines[cells.index(cell)], [])
        return self._error(f"{reprlib.repr(cell)} {cause}", row, column)


def _as_text(cells: list[str], gaps: set[str]) -> NDArray[np.object_]:
    text_of = {c: None if c in gaps else unicodedata.normalize("NFC", c) for c in set(cells)}
    return np.fromiter(map(text_of.__getitem__, cells), object, len(cells))
