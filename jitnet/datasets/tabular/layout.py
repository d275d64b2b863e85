"""Find the table in a file: which rows are titles, which is the header, and where the data is."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jitnet.datasets.tabular.numerals import TRUTH_VALUES, is_number
from jitnet.datasets.tabular.text import CsvText, Row

MISSING_VALUES = frozenset({"?", "#n/a", "n/a", "na", "nan", "null"})

_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 20_000
_FEWEST_SAMPLE_ROWS = 20


class TableLayout(NamedTuple):
    columns: range  # the cells of a row that belong to the table; those around them are empty
    header: Row | None
    sample: list[Row]  # the first rows of data

    def name(self, column: int) -> str:
        """Return a column's heading, or "" if it has none."""
        return cell_at(self.header, column) if self.header else ""


def cell_at(row: Row, column: int) -> str:
    return row.cells[column].strip() if column < len(row.cells) else ""


def is_gap(cell: str) -> bool:
    return not cell or cell.lower() in MISSING_VALUES


def folded(name: str) -> str:
    """Reduce a name to what a reader sees in it, whatever its case, spacing and composition."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_layout(text: CsvText, header: bool | None, names: Sequence[str]) -> TableLayout:
    """Work out the layout from the first rows. `names` are headings that the caller expects."""
    rows = _first_rows(text)
    if not rows:
        raise text.error("the file is empty, or has only blank rows")
    with_numbers = [row for row in rows if any(map(is_number, row.cells)) and not _is_comment(row)]
    # Only now do truth values count, because "true" is also a heading.
    with_numbers = with_numbers or [r for r in rows if TRUTH_VALUES.keys() & map(folded, r.cells)]
    if text.mixed:  # Any row may be data, with a number or without.
        with_numbers = [row for row in rows if not _is_comment(row)]
    if not with_numbers:
        raise text.error(f"found no row with a number in it (delimiter {text.delimiter!r})")
    columns = _filled_columns(with_numbers)

    # The data has begun by the first row that is as full as most and has a number in it.
    usual = _commonest(len(_filled(row)) for row in with_numbers)
    first_full = rows.index(next(row for row in with_numbers if len(_filled(row)) >= usual))
    above, below = rows[:first_full], rows[first_full + 1 :]
    values = {cell.strip() for row in below for cell in row.cells}
    start = next(
        (i for i, row in enumerate(above) if not _is_title(row, columns, values)), first_full
    )
    headless = TableLayout(columns, None, rows[start:])
    if text.mixed:
        headless = _with_sparse_rows(headless, rows[:start])
        above = [*above, rows[first_full]]
    if header is False:
        return headless

    heading = (
        _row_with_names(above, names)
        or _row_with_names([rows[first_full]], [name for name in names if name not in values])
        or _row_of_words(above, columns, rows[first_full].line)
        or (rows[start] if header else None)
    )
    if heading is not None:
        return _layout_under(heading, rows, columns, text)
    if (line := headless.sample[0].line) < rows[start].line:
        raise text.error("this may be a title or data; pass skip_lines= or header=False", line)
    return headless


def _with_sparse_rows(layout: TableLayout, titles: list[Row]) -> TableLayout:
    """Take back the titles that are as wide as the table, and so may be data with gaps."""
    wide = [r for r in titles if len(r.cells) >= layout.columns.stop and not _is_comment(r)]
    return layout._replace(sample=wide + layout.sample)


def _layout_under(heading: Row, rows: list[Row], columns: range, text: CsvText) -> TableLayout:
    position = rows.index(heading)
    titles, sample = rows[:position], rows[position + 1 :]
    if stray := next(filter(_is_all_numbers, titles), None):
        raise text.error("numbers above the header; pass skip_lines= to leave them out", stray.line)
    if not sample:
        raise text.error("there is a header, but no data under it")
    if columns == range(len(heading.cells) + 1):  # R's write.table has no cell above row names.
        heading = Row(heading.line, ["", *heading.cells])
    if (width := len(heading.cells)) < columns.stop:
        wider = next((row for row in sample if len(row.cells) > width), sample[0])
        cause = f"the header, on line {heading.line}, has only {width} cells"
        raise text.error(cause, wider.line, width)

    named = _filled(heading)
    columns = range(min(columns.start, named[0]), max(columns.stop, named[-1] + 1))
    cells = [heading.cells[0].removeprefix("# "), *heading.cells[1:]]  # as np.savetxt writes it
    return TableLayout(columns, Row(heading.line, cells), sample)


def _first_rows(text: CsvText) -> list[Row]:
    first, cells = [], 0
    for row in text.rows():
        if text.delimiter == " " and row.cells[0] == "#":
            row.cells[:2] = [" ".join(row.cells[:2])]  # The mark of a comment is not a column.
        first.append(row)
        cells += len(row.cells)
        if len(first) >= (_SAMPLE_ROWS if cells < _SAMPLE_CELLS else _FEWEST_SAMPLE_ROWS):
            break
    return first


def _filled(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if cell.strip()]


def _commonest(counts: Iterable[int]) -> int:
    return Counter(counts).most_common(1)[0][0]


def _filled_columns(rows: list[Row]) -> range:
    """Span the columns in use, less the empty margins that spreadsheets write."""
    length = _commonest(len(row.cells) for row in rows)
    filled = [_filled(row) for row in rows if len(row.cells) == length]
    return range(min(columns[0] for columns in filled), max(columns[-1] for columns in filled) + 1)


def _row_with_names(rows: list[Row], names: Sequence[str]) -> Row | None:
    """Find the last row with a heading that the caller expects. A title may hold one too."""
    wanted = set(map(folded, names))
    return next(
        (
            row
            for row in reversed(rows)
            if len(_filled(row)) > 1 and not wanted.isdisjoint(map(folded, row.cells))
        ),
        None,
    )


def _row_of_words(above: list[Row], columns: range, data_line: int) -> Row | None:
    """Find the header among the rows above the data, by its having no numbers."""
    rows = [row for row in above if _is_words(row) and len(_filled(row)) >= min(2, len(columns))]
    full = [row for row in rows if _filled(row)[-1] + 1 == columns.stop]
    if not full:
        # One right above the data is a header of the wrong width, which must be reported.
        return next((r for r in rows if r.line == data_line - 1 and not _is_comment(r)), None)
    # Of a run of such rows it is the first, so that the others are checked as data.
    heading = full.pop()
    while full and full[-1].line == heading.line - 1 and not _is_comment(full[-1]):
        heading = full.pop()
    return heading


def _is_words(row: Row) -> bool:
    missing = sum(folded(cell) in MISSING_VALUES for cell in row.cells)
    return not any(map(is_number, row.cells)) and 2 * missing < len(_filled(row))


def _is_comment(row: Row) -> bool:
    return cell_at(row, 0).startswith(("# ", "##"))  # #1 and #ff0000 may be labels.


def _is_title(row: Row, columns: range, values: set[str]) -> bool:
    """Tell a title from a row that has lost its numbers, whose label would be among `values`."""
    filled = _filled(row)
    return _is_comment(row) or (
        _is_words(row)
        and filled[0] <= columns.start
        and len(filled) < len(columns)
        and cell_at(row, filled[0]) not in values
    )


def _is_all_numbers(row: Row) -> bool:
    filled = _filled(row)
    return len(filled) > 1 and all(is_number(row.cells[column]) for column in filled)
