"""Decide what each column of a table is: a feature, a label, or left out."""

import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jitnet.datasets.tabular.layout import Layout, cell_at, folded
from jitnet.datasets.tabular.numerals import has_mark, is_number
from jitnet.datasets.tabular.text import CsvText

Column = int | str

_USUAL_LABEL_HEADINGS = frozenset({"category", "class", "label", "labels", "target"})
_NAMES_IN_AN_ERROR = 20
_LONG_RUN = 10


class Roles(NamedTuple):
    """Positions in a row of cells."""

    features: list[int]
    labels: list[int]


def assign_roles(
    text: CsvText, layout: Layout, labels: Sequence[Column], drop: Sequence[Column]
) -> Roles:
    label_columns = [_position(text, layout, column) for column in labels]
    chosen = label_columns + [_position(text, layout, column) for column in drop]
    taken = set(chosen)
    if len(taken) < len(chosen):
        raise text.error("label= and drop= name one column twice")
    features = [column for column in layout.columns if column not in taken]

    # pandas and R write row names first, under an empty heading.
    first = layout.columns.start
    if layout.header and not layout.name(first):
        numbered = _counts_up([cell_at(row, first) for row in layout.sample])
        if first in label_columns and numbered:
            cause = "the label column holds row numbers; give the label by its name"
            raise text.error(cause, layout.header.line, first)
        if first in features and not numbered:
            cause = "this column has no heading and may hold row names; pass drop=0, or name it"
            raise text.error(cause, layout.header.line, first)
        features = [column for column in features if column != first]

    if not features:
        raise text.error(f"no column is left for features (delimiter {text.delimiter!r})")
    return Roles(features, label_columns)


def refuse_doubtful_first_row(text: CsvText, layout: Layout, roles: Roles) -> None:
    """Stop at a first row that reads as data but looks like headings, such as 0,1,2,label."""
    if _has_numbered_headings(layout, roles) or any(
        _has_label_heading(layout, column) for column in roles.labels
    ):
        line = layout.sample[0].line
        raise text.error("this may be a header or data; pass header=True or False", line)


def holds_text(layout: Layout, column: int) -> bool:
    """Go by the majority, so that an error falls on the odd cell out."""
    cells = [cell for row in layout.sample if (cell := cell_at(row, column))]
    return 2 * sum(map(is_number, cells)) < len(cells)


def _has_numbered_headings(layout: Layout, roles: Roles) -> bool:
    """Spot pandas's 0,1,2: a long run of it, or a short one above nothing but fractions."""
    first, *rest = layout.sample
    cells = [cell_at(first, column) for column in roles.features]
    if len(cells) < 2 or len(rest) < 3 or not _counts_up(cells):
        return False
    below = (cell_at(row, column) for row in rest for column in roles.features)
    return len(cells) >= _LONG_RUN or all(map(has_mark, below))


def _has_label_heading(layout: Layout, column: int) -> bool:
    """Spot a first label that is a usual heading, or the only one of many that never recurs."""
    first, *rest = (cell_at(row, column) for row in layout.sample)
    if not first or is_number(first) or first in rest:
        return False
    others_recur = len(rest) >= _LONG_RUN and min(Counter(rest).values()) > 1
    return others_recur or folded(first) in _USUAL_LABEL_HEADINGS


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _position(text: CsvText, layout: Layout, column: Column) -> int:
    width = len(layout.columns)
    if not isinstance(column, str):
        if not -width <= column < width:
            raise text.error(f"there is no column of index {column}; the table has {width}")
        return layout.columns[column]

    if layout.header is None:
        raise text.error(f"found no header with a column {column!r}; give the column's index")
    matches = [c for c in layout.columns if layout.name(c) == column] or [
        c for c in layout.columns if folded(layout.name(c)) == folded(column)
    ]
    if not matches:
        names = [reprlib.repr(layout.name(c)) for c in layout.columns[:_NAMES_IN_AN_ERROR]]
        listed = ", ".join(names) + (", ..." if width > len(names) else "")
        raise text.error(f"no column is named {column!r}; there are {listed}", layout.header.line)
    if len(matches) > 1:
        cause = f"a second column is named {column!r}; give the index of the one you mean"
        raise text.error(cause, layout.header.line, matches[1])
    return matches[0]
