"""Decide what each column of a table is: a feature, a label, or left out."""

import reprlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jitnet.datasets.tabular.layout import TableLayout, cell_at, folded, is_gap
from jitnet.datasets.tabular.numerals import TRUTH_VALUES, has_mark, is_number, parse_plain
from jitnet.datasets.tabular.text import CsvText, Row

Column = int | str

_USUAL_LABEL_HEADINGS = frozenset({"category", "class", "label", "labels", "target"})
_NAMES_IN_AN_ERROR = 20
_LONG_RUN = 10


class Roles(NamedTuple):
    """Positions in a row of cells."""

    features: list[int]
    labels: list[int]


def positions(text: CsvText, layout: TableLayout, columns: Sequence[Column]) -> list[int]:
    named = defaultdict(list)
    for column in layout.columns:
        named[folded(layout.name(column))].append(column)
    return [_position(text, layout, named, column) for column in columns]


def assign_roles(
    text: CsvText, layout: TableLayout, labels: Sequence[Column], drop: Sequence[Column]
) -> Roles:
    chosen = positions(text, layout, [*labels, *drop])
    label_columns, taken = chosen[: len(labels)], set(chosen)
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

    # pandas calls such a column "Unnamed: 0" when it reads the file, and so writes it again.
    for name in map(layout.name, features):
        if name.startswith("Unnamed: 0"):
            text.doubt(f"the feature {name!r} may be pandas's row numbers; pass it in drop=")

    if not features:
        raise text.error(f"no column is left for features (delimiter {text.delimiter!r})")
    return Roles(features, label_columns)


def question_first_row(text: CsvText, layout: TableLayout, roles: Roles) -> None:
    """Refuse a first row of numbers that is likely headings, and warn of one that may be."""
    line = layout.sample[0].line
    cause = "may be a header or data; pass header=True or False"
    label_is_heading = any(_has_label_heading(layout, column) for column in roles.labels)
    if label_is_heading or _has_numbered_headings(layout, roles):
        raise text.error(f"this {cause}", line)
    label_is_lone_word = any(_starts_with_lone_word(layout, column) for column in roles.labels)
    if label_is_lone_word and _steps_evenly(layout, roles):
        text.doubt(f"line {line} {cause}")


def question_mixed_header(text: CsvText, layout: TableLayout, expected: Sequence[str]) -> None:
    """Refuse to guess where neither an expected name nor a column of numbers shows the header."""
    numeric = [column for column in layout.columns if _holds_numbers(layout, column)]
    if layout.header is None:
        is_clear = bool(numeric)
    else:
        headings = {folded(layout.name(column)) for column in layout.columns}
        is_clear = not headings.isdisjoint(map(folded, expected)) or any(
            not is_gap(layout.name(column)) for column in numeric
        )
    if not is_clear:
        line = (layout.header or layout.sample[0]).line
        raise text.error("this may be a header or data; pass header=True or False", line)


def with_names(text: CsvText, layout: TableLayout, names: Sequence[str] | None) -> TableLayout:
    """Head the columns with `names`, or else the file's own headings, or else their indices."""
    width = len(layout.columns)
    if names is None:
        if layout.header:
            return layout
        names = [f"column_{index}" for index in range(width)]
    if len(names) != width:
        raise text.error(f"names= has {len(names)} names, but the table has {width} columns")
    line = (layout.header or layout.sample[0]).line
    return layout._replace(header=Row(line, [""] * layout.columns.start + list(names)))


def require_distinct_names(text: CsvText, layout: TableLayout, columns: list[int]) -> None:
    seen = {""}
    for column in columns:
        if (name := layout.name(column)) in seen:
            cause = f"a second column is named {name!r}" if name else "this column has no heading"
            line = layout.header.line if layout.header else None
            raise text.error(f"{cause}; pass names=, or its index in drop=", line, column)
        seen.add(name)


def _holds_numbers(layout: TableLayout, column: int) -> bool:
    cells = [cell for row in layout.sample if not is_gap(cell := cell_at(row, column))]
    return 2 * sum(is_number(c) or folded(c) in TRUTH_VALUES for c in cells) > len(cells)


def holds_text(layout: TableLayout, column: int) -> bool:
    """Go by the majority, so that an error falls on the odd cell out."""
    cells = [cell for row in layout.sample if (cell := cell_at(row, column))]
    return 2 * sum(map(is_number, cells)) < len(cells)


def _has_numbered_headings(layout: TableLayout, roles: Roles) -> bool:
    """Spot pandas's 0,1,2: a long run of it, or a short one above fractions or truth values."""
    first, *rest = layout.sample
    cells = [cell_at(first, column) for column in roles.features]
    if len(cells) < 2 or len(rest) < 3 or not _counts_up(cells):
        return False
    below = (cell_at(row, column) for row in rest for column in roles.features)
    return len(cells) >= _LONG_RUN or all(has_mark(c) or folded(c) in TRUTH_VALUES for c in below)


def _steps_evenly(layout: TableLayout, roles: Roles) -> bool:
    """Spot wavelengths or years, such as 400,410,420, above a row that does not step so."""
    values = parse_plain([cell_at(r, c) for r in layout.sample[:2] for c in roles.features], ".")
    if values is None or len(layout.sample) < 2 or len(roles.features) < 3:
        return False
    first, second = np.diff(values.reshape(2, -1))
    return bool(first[0]) and np.allclose(first, first[0]) and not np.allclose(first, second)


def _starts_with_lone_word(layout: TableLayout, column: int) -> bool:
    first, *rest = (cell_at(row, column) for row in layout.sample)
    return bool(first) and not is_number(first) and first not in rest


def _has_label_heading(layout: TableLayout, column: int) -> bool:
    """Spot a first label that is a usual heading, or the only one of many that never recurs."""
    first, *rest = (cell_at(row, column) for row in layout.sample)
    others_recur = len(rest) >= _LONG_RUN and min(Counter(rest).values()) > 1
    likely = others_recur or folded(first) in _USUAL_LABEL_HEADINGS
    return likely and _starts_with_lone_word(layout, column)


def _counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def _position(
    text: CsvText, layout: TableLayout, named: dict[str, list[int]], column: Column
) -> int:
    """`named` has the positions of each folded heading."""
    width = len(layout.columns)
    if not isinstance(column, str):
        if not -width <= column < width:
            raise text.error(f"there is no column of index {column}; the table has {width}")
        return layout.columns[column]

    if layout.header is None:
        raise text.error(f"found no header with a column {column!r}; give the column's index")
    alike = named.get(folded(column), [])
    matches = [c for c in alike if layout.name(c) == column] or alike
    if not matches:
        names = [reprlib.repr(layout.name(c)) for c in layout.columns[:_NAMES_IN_AN_ERROR]]
        listed = ", ".join(names) + (", ..." if width > len(names) else "")
        raise text.error(f"no column is named {column!r}; there are {listed}", layout.header.line)
    if len(matches) > 1:
        cause = f"a second column is named {column!r}; give the index of the one you mean"
        raise text.error(cause, layout.header.line, matches[1])
    return matches[0]
