"""Find the table in a file: its titles, header and data, and its columns of features and labels."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import mode

import numpy as np

from jitnet.datasets.tabular.text import CsvRow, CsvText, counts_up, folded, is_gap, kind_of
from jitnet.support.arrays import INDEX_NAME
from jitnet.support.notation import readings

_LONG_RUN = 8  # So many numbers are seldom in order by chance.
_USUAL_HEADINGS = frozenset({"category", "class", "label", "labels", "target"})


class CsvLayout:
    """Where the table is, judged from the first rows. `expected` are headings the caller named.

    `columns` are the cells of a row that belong to the table, and `valued` gives the kind of those
    that hold more than words. `header` is a row or None, and `sample` is the first rows of data.
    In a `mixed` table, which may have text and gaps, a padded title looks just like a sample.
    """

    def __init__(
        self,
        text: CsvText,
        header: bool | None,
        expected: Sequence[str],
        gaps: frozenset[str],
        mixed: bool,
    ) -> None:
        self.text, self._gaps = text, gaps
        rows = text.first_rows()
        lengths = [len(row.cells) for row in rows if not row.is_comment() for _ in row.filled()]
        if not lengths:
            raise text.error("the file is empty, or has only blank rows")
        length = mode(lengths)
        table = [row for row in rows if len(row.cells) == length and not row.is_comment()]
        used = [c for row in table if len(row.filled()) > 1 for c in row.filled()]
        used = used or table[0].filled()
        self.columns = range(min(used), max(used) + 1)
        lower = table[len(table) // 2 :]  # Titles and headings have no say.
        self.valued = {c: kind for c in self.columns if (kind := self._kind(lower, c)) != "word"}

        # The data has begun by the first row that has a value in it and is as full as most.
        data = list(filter(self._has_value, table)) if self.valued else table
        usual = mode(len(row.filled()) for row in data)
        begun = rows.index(next(row for row in data if len(row.filled()) >= usual))
        values = {cell for row in rows[begun + 1 :] for cell in row.cells}
        earlier = [row for row in rows[:begun] if not self._is_title(row, values)]
        self.sample = earlier + rows[begun:]
        self.header = None
        if header is not False:
            self.header = (
                _row_with_names(rows[:begun], expected)
                or _row_with_names([rows[begun]], [name for name in expected if name not in values])
                or self._row_of_headings(rows[: begun + 1])
                or (self.sample[0] if header or self._starts_as_pandas_does() else None)
            )
        if self.header:
            self._start_under(self.header, rows)
        elif mixed and table[0].line < self.sample[0].line:
            self.sample.insert(0, table[0])
            if header is None:
                cause = "this may be a title or data; pass skip_lines= or header=False"
                raise text.error(cause, table[0].line)
        elif header is None and self._may_be_headings():
            line, cells = self.sample[0]
            cause = f"this may be a header or data: {reprlib.repr(cells)}"
            raise text.error(f"{cause}; pass header=True or False", line)
        self.names = {c: self.header.at(c) if self.header else "" for c in self.columns}

    def cells(self, column: int) -> list[str]:
        return [row.at(column) for row in self.sample]

    def _kind(self, rows: list[CsvRow], column: int) -> str:
        cells = [cell for row in rows if not is_gap(cell := row.at(column), self._gaps)]
        kinds = Counter(kind_of(cell) for cell in cells if any(map(str.isalnum, cell)))
        usual = max(["word", *kinds], key=kinds.__getitem__)
        return "quantity" if usual == "number" and kinds["quantity"] else usual

    def _has_value(self, row: CsvRow) -> bool:
        """Tell data from headings, among which a date or 400 nm may stand above plain numbers."""
        kinds = enumerate(map(kind_of, row.cells))
        return any(kind in ("number", self.valued.get(column)) for column, kind in kinds)

    def _is_title(self, row: CsvRow, values: set[str]) -> bool:
        """Tell a title from a row that has lost its numbers, whose label would be in `values`."""
        first, *_ = filled = row.filled()
        is_cell = row.at(first) in values or is_gap(row.at(first), self._gaps)
        is_data = is_cell or first > self.columns.start or self._has_value(row)
        return row.is_comment() or not (is_data or len(filled) == len(self.columns))

    def _row_of_headings(self, rows: list[CsvRow]) -> CsvRow | None:
        """Find the row that best heads the columns of values. The last of `rows` is data."""
        ranks = {}
        for index, row in enumerate(rows[:-1]):
            heads = any(not is_gap(row.at(column), self._gaps) for column in self.valued)
            fits = len(row.cells) >= self.columns.stop > row.filled()[-1]
            touches = rows[index + 1].line == row.line + 1
            # A header of the wrong width must be reported, if it is right above the data.
            misfits = touches and index == len(rows) - 2 and not row.is_comment()
            is_wide = len(row.filled()) >= min(2, len(self.columns))
            if heads and is_wide and (fits or misfits) and not self._has_value(row):
                ranks[index] = (fits, not row.is_comment(), len(row.filled()), touches)
        # Of equals it is the first, so that the others are checked as data.
        return rows[max(ranks, key=ranks.__getitem__)] if ranks else None

    def _starts_as_pandas_does(self) -> bool:
        """Spot an empty heading above an index, beside words or the headings 0, 1, 2."""
        corner, *headings = map(self.sample[0].at, self.columns)
        index = self.cells(self.columns.start)[1:]
        over_words = counts_up(index) and not self._has_value(self.sample[0])
        return not corner and all(headings + index) and (over_words or counts_up(headings))

    def _may_be_headings(self) -> bool:
        """Spot a first row of words, or of numbers such as 0,1,2, years or wavelengths."""
        first, *rest = self.sample
        if not self.valued or not self._has_value(first):
            return not self.valued or len(first.filled()) == len(self.columns)
        words = [self.cells(c) for c in self.columns if kind_of(first.at(c)) == "word"]
        lone = [cells for cells in words if cells[0] and cells[0] not in cells[1:]]
        if any(folded(cells[0]) in _USUAL_HEADINGS for cells in lone):
            return True
        numeric = [column for column in self.columns if kind_of(first.at(column)) == "number"]
        if first.cells == ["0"]:  # as pandas heads a Series
            return all("." in row.at(0) for row in rest)
        if len(numeric) < 2 or len(rest) < (1 if lone else 3):
            return False
        if [first.at(c) for c in numeric] == [str(i) for i in range(len(numeric))]:
            return (len(numeric) > 2 or not words) and not counts_up(self.cells(numeric[0]))

        numbers = np.array([[_value(row.at(column)) for column in numeric] for row in self.sample])
        steps = np.diff(numbers)
        in_order = [all(row > 0) or all(row < 0) for row in steps]
        steps_evenly = [np.allclose(row, steps[0, 0]) for row in steps]
        low, high = np.fmin.reduce(numbers[1:]), np.fmax.reduce(numbers[1:])
        stands_apart = ((numbers[0] < 2 * low - high) | (numbers[0] > 2 * high - low)).all()
        heads_classes = any(min(Counter(cells[1:]).values()) > 1 for cells in lone)
        return in_order[0] and (
            (len(numeric) > 2 and steps_evenly[0] and not any(steps_evenly[1:]))
            or (len(numeric) >= _LONG_RUN and not any(in_order[1:]))
            or (len(rest) > 2 and (stands_apart or heads_classes))
        )

    def _start_under(self, header: CsvRow, rows: list[CsvRow]) -> None:
        for row in rows[: rows.index(header)]:
            if len(row.filled()) > 1 and all(kind_of(row.at(c)) == "number" for c in row.filled()):
                raise self.text.error("numbers above the header; see skip_lines=", row.line)
        self.sample = rows[rows.index(header) + 1 :]
        if not self.sample:
            raise self.text.error("there is a header, but no data under it")
        cells = [header.cells[0].removeprefix("# "), *header.cells[1:]]  # as np.savetxt writes it
        has_row_names = 0 not in self.valued or counts_up(self.cells(0))
        if self.columns == range(len(cells) + 1) and has_row_names:
            cells.insert(0, "")  # R's write.table has no cell above them.
        if len(cells) < self.columns.stop:
            cause = f"the header, on line {header.line}, has only {len(cells)} cells; see header="
            raise self.text.error(cause, self.sample[0].line, len(cells))
        self.header = CsvRow(header.line, cells)
        used = [*self.columns, *self.header.filled()]
        self.columns = range(min(used), max(used) + 1)


def _value(cell: str) -> float:
    return next(iter(readings(cell)[0].values()), np.nan)


def _row_with_names(rows: list[CsvRow], names: Sequence[str]) -> CsvRow | None:
    """Find the last row with a heading that the caller expects. A title may hold one too."""
    wanted = set(map(folded, names))
    named = [r for r in rows if len(r.filled()) > 1 and not wanted.isdisjoint(map(folded, r.cells))]
    return named[-1] if named else None


# What each column is: a feature, a label, or left out


def positions(layout: CsvLayout, keys: list[int | str]) -> list[int]:
    """Find columns by their indices or names."""
    error, width, named = layout.text.error, len(layout.columns), defaultdict(list)
    for column, name in layout.names.items():
        named[folded(name)].append(column)
    found = []
    for key in keys:
        if not isinstance(key, str):
            if not -width <= key < width:
                raise error(f"there is no column of index {key}; the table has {width}")
            found.append(layout.columns[key])
            continue
        if not any(layout.names.values()):
            raise error(f"found no header with a column {key!r}; give the column's index")
        matches = [c for c in named[folded(key)] if layout.names[c] == key] or named[folded(key)]
        if not matches:
            listed = ", ".join(map(reprlib.repr, list(layout.names.values())[:20]))
            raise error(f"no column is named {key!r}; there are {listed}{', ...' * (width > 20)}")
        if len(matches) > 1:
            raise _error(layout, f"a second column is named {key!r}; give its index", matches[1])
        found += matches
    return found


def features_of(layout: CsvLayout, labels: list[int], dropped: list[int], mixed: bool) -> list[int]:
    """List the other columns, less any index. In a `mixed` table, each needs its own name."""
    if len(taken := {*labels, *dropped}) < len(labels) + len(dropped):
        raise layout.text.error("label= and drop= name one column twice")
    features, seen = [], {""}
    for column, name in layout.names.items():
        is_corner = layout.header and not name and column == layout.columns.start
        if is_corner or (name and INDEX_NAME.fullmatch(name)):
            cells = layout.cells(column)
            if column in labels and counts_up(cells):
                raise _error(layout, "the label column holds row numbers; name the label", column)
            if is_corner and column not in taken and not _is_index(cells, layout, column):
                cause = "this column has no heading and may hold row names; pass drop=0, or name it"
                raise _error(layout, cause, column)
        elif column not in taken:
            if mixed and name in seen:
                cause = f"a second column is named {name!r}" if name else "this has no heading"
                raise _error(layout, f"{cause}; pass names=, or its index in drop=", column)
            features.append(column)
            seen.add(name)
    if not features:
        cause = f"no column is left for features (delimiter {layout.text.delimiter!r})"
        raise layout.text.error(cause)
    return features


def _is_index(cells: list[str], layout: CsvLayout, column: int) -> bool:
    """An index is whole numbers or names, and repeats only where frames were joined."""
    is_measured = layout.valued.get(column) == "number" and not all(map(str.isdigit, cells))
    return not is_measured and (len(set(cells)) == len(cells) or counts_up(cells[:3]))


def _error(layout: CsvLayout, cause: str, column: int) -> Exception:
    return layout.text.error(cause, (layout.header or layout.sample[0]).line, column)
