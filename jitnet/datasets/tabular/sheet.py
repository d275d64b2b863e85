"""Gather a table's rows of data into columns of text, and refuse the rows that are no samples."""

import math
import re
import reprlib
from array import array
from collections.abc import Callable, Collection, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from jitnet.datasets.tabular.layout import Layout
from jitnet.datasets.tabular.text import Row
from jitnet.errors import FormatError

SEPARATOR = "\0"  # No file that has one gets this far.

_BLOCK_CELLS = 1 << 12
_CAPTION = re.compile(r"(\S+ |sub-?)?totals?:?|(sum|summe|gesamt|average|mean):?|[-=:]{3,}", re.I)


class Sheet:
    """The cells of some `columns`, in long strings so that few are Python objects at a time."""

    def __init__(self, layout: Layout, columns: list[int], wanted: Callable[[Row], bool] | None):
        self.layout, self.lines = layout, array("q")
        self.pieces: dict[int, list[str]] = {column: [] for column in columns}
        self._suspects, last = layout.sample[:1], list[Row]()  # where a total or a note may be
        rows = filter(wanted, self._rows())
        while block := list(islice(rows, max(32, _BLOCK_CELLS // layout.columns.stop))):
            lines, cells = zip(*block, strict=True)
            self.lines.extend(lines)
            by_column = list(zip(*cells, strict=False))
            for column, pieces in self.pieces.items():
                pieces.append(SEPARATOR.join(map(str.strip, by_column[column])))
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
        numeric = [a[a == a] for a in arrays if a.dtype.kind in "if" and a[-1] == a[-1]]  # no NaN
        sums = [a for a in numeric if math.isclose(a[-1], a[:-1].sum(dtype=float), rel_tol=1e-5)]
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

    def _rows(self) -> Iterator[Row]:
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
