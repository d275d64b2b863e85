"""read_csv and read_table: a table of features and labels, as arrays."""

import os
from collections.abc import Collection, Iterable, Sequence, Set
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular.columns import CsvColumn, Notation, Sheet, find_decimal_mark
from jitnet.datasets.tabular.layout import CsvLayout, features_of, positions
from jitnet.datasets.tabular.text import GAPS, CsvRow, CsvText, folded, is_gap
from jitnet.support.notation import DATE_ORDERS

Key = int | str  # a column's index or name


def read_csv(
    path: str | os.PathLike[str],
    *,
    label: Key | Sequence[Key] | None = -1,
    drop: Key | Sequence[Key] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int | Collection[int] = 0,
    keep_lines: Collection[int] = (),
    gaps: str | Collection[str] = (),
    skip_missing_labels: bool = False,
    text_labels: bool = False,
) -> tuple[NDArray[np.float32], Any]:
    """Read the table of numbers at `path` as `(x, y)`, where x is float32, (n, features).

    `label` is a column's name, in any letter case, or its index from 0; by default the last. y is
    then `(n,)`: int64 if every label is whole, else float32, or text. A list of columns gives
    numbers of shape `(n, k)`, and None gives None. `drop` leaves columns out. A frame's index is no
    feature. TRUE and FALSE become 1 and 0, and $1,200 or 12% lose their unit. The file may be
    gzipped.

    The file shows whether it has a `header`, and its `delimiter`, `decimal` mark and `encoding`.
    Titles above the header are found too, or `skip_lines` says how many lines to pass over, or
    lists their numbers from 1. `keep_lines` lists samples that look like totals. A bad cell, a
    ragged row or an ambiguity is a FormatError with the line and column, and these options settle
    ambiguities. With `text_labels`, every label is taken as written, even one that looks like a
    number or a missing value. `gaps` names more spellings of a missing value, and
    `skip_missing_labels` leaves out the rows whose label is one.

    >>> with open("fruit.csv", "w") as file:
    ...     print("mass;width;kind", "150;7,5;apple", "120;3,5;banana", sep="\\n", file=file)
    >>> x, y = jn.datasets.read_csv("fruit.csv", label="kind")
    >>> x.tolist(), y.tolist()
    ([[150.0, 7.5], [120.0, 3.5]], ['apple', 'banana'])
    """
    options = SimpleNamespace(**locals(), names=None, text_columns=(), date_order=None)
    columns, y = _read(options, mixed=False)
    return np.stack(list(columns.values()), axis=1), y


def read_table(
    path: str | os.PathLike[str],
    *,
    label: Key | Sequence[Key] | None = -1,
    drop: Key | Sequence[Key] = (),
    names: Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int | Collection[int] = 0,
    keep_lines: Collection[int] = (),
    gaps: str | Collection[str] = (),
    skip_missing_labels: bool = False,
    text_labels: bool = False,
    text_columns: Key | Sequence[Key] = (),
    date_order: str | None = None,
) -> tuple[dict[str, NDArray[Any]], Any]:
    """Read a table with text and gaps as `(columns, y)`, where columns maps names to (n,) arrays.

    Numbers are float64 with NaN for gaps, or int64 if they are whole and complete. Text is an
    object array with None for gaps, as are codes that would lose digits as numbers, such as 007. A
    gap is an empty cell, ?, NA, N/A, #N/A, NaN or null, in any letter case. Dates become ISO
    8601 text; `date_order` is "dmy", "mdy" or "ymd", for those that do not show it.

    `names` names every column of the file, the label too. A file without them or a header has
    column_0, column_1 and so on. `text_columns` are taken as written, with only empty cells as
    gaps. y is as in `read_csv`, and so are `path`, `label`, `drop`, `header`, `delimiter`,
    `decimal`, `encoding`, `skip_lines`, `keep_lines`, `gaps`, `skip_missing_labels` and
    `text_labels`.

    >>> with open("people.csv", "w") as file:
    ...     print("age,job,paid", "39,cook,1", ",nurse,0", "52,?,1", sep="\\n", file=file)
    >>> columns, y = jn.datasets.read_table("people.csv", label="paid")
    >>> columns["age"].tolist(), columns["job"].tolist()
    ([39.0, nan, 52.0], ['cook', 'nurse', None])
    """
    return _read(SimpleNamespace(**locals()), mixed=True)


def _read(options: SimpleNamespace, mixed: bool) -> tuple[dict[str, NDArray[Any]], Any]:
    """Do what either reader's `options` ask. A `mixed` table may have text and gaps."""
    _check(options)
    keys = [_listed(options, option, str, int) for option in ("label", "drop", "text_columns")]
    named_gaps = frozenset({"", *map(folded, _listed(options, "gaps", str))})
    gaps, skip = GAPS | named_gaps, options.skip_lines
    skipped = set(skip) if isinstance(skip, Iterable) else range(1, skip + 1)
    text = CsvText(os.fspath(options.path), options.encoding, options.delimiter, skipped)

    # Names of the caller's own making are no sign of a header: a cell of data may equal one.
    names = _listed(options, "names", str)
    expected = [key for some in keys for key in some if isinstance(key, str) and not names]
    layout = CsvLayout(text, options.header, expected, gaps, mixed)
    width = len(layout.columns)
    if options.names is not None and len(names) != width:
        raise text.error(f"names= has {len(names)} names, but the table has {width} columns")
    if names or (mixed and not layout.header):
        headings = names or [f"column_{index}" for index in range(width)]
        layout.names = dict(zip(layout.columns, headings, strict=True))
    labels, dropped, verbatim = (positions(layout, some) for some in keys)
    features = features_of(layout, labels, dropped, mixed)
    verbatim += labels if options.text_labels else []

    def has_labels(row: CsvRow) -> bool:
        missing = named_gaps if options.text_labels else gaps
        return not any(is_gap(row.cells[column].strip(), missing) for column in labels)

    sheet = Sheet(layout, features + labels, has_labels if options.skip_missing_labels else None)
    text.close()
    numeric = [c for c in features + labels if c in layout.valued and c not in verbatim]
    mark = options.decimal or find_decimal_mark(piece for c in numeric for piece in sheet.pieces[c])
    orders = [order for order in DATE_ORDERS if options.date_order in (None, order)]
    notation = Notation(gaps, mark, bool(options.decimal), orders)
    arrays: dict[int, NDArray[Any]] = {}
    for c in features + labels:
        column = CsvColumn(sheet, c, notation)
        if c in labels and isinstance(options.label, str | Integral):
            arrays[c] = column.labels(named_gaps if options.text_labels else None)
        elif c in labels:
            arrays[c] = column.targets()
        elif c in verbatim:
            arrays[c] = column.words(named_gaps)
        else:
            arrays[c] = column.feature() if mixed else column.numbers()
        del sheet.pieces[c]
    sheet.refuse_totals(list(arrays.values()), _listed(options, "keep_lines", int), verbatim)

    columns = {layout.names[c] if mixed else str(c): arrays[c] for c in features}
    if not labels:
        return columns, None
    y = np.stack([arrays[c] for c in labels], axis=1)
    y = y[:, 0] if isinstance(options.label, str | Integral) else y
    return columns, y.astype(np.float32) if y.dtype.kind == "f" else y


def _check(options: SimpleNamespace) -> None:
    if options.header is not None and not isinstance(options.header, bool):
        raise TypeError(f"header must be True, False or None, got {options.header!r}.")
    delimiter = options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';'; got {delimiter!r}.")
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {options.decimal!r}.")
    if options.date_order not in (None, *DATE_ORDERS):
        raise ValueError(f"date_order must be one of {DATE_ORDERS}, got {options.date_order!r}.")
    if min(_listed(options, "skip_lines", int), default=0) < 0:
        raise ValueError(f"skip_lines must be at least 0, got {options.skip_lines}.")
    if options.text_labels and not isinstance(options.label, str | Integral):
        raise ValueError("text_labels=True needs one label column, given without a list.")
    if isinstance(options.names, str | Set):
        raise TypeError(f"names must be a list of strings, got {options.names!r}.")


def _listed(options: SimpleNamespace, option: str, *types: type) -> list[Any]:
    """Make a list of an option that takes none, one or many values of the given types."""
    given = getattr(options, option)
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = list(given) if is_many else [given] * (given is not None)
    values = [int(value) if isinstance(value, np.integer) else value for value in values]
    for value in values:
        if isinstance(value, bool) or not isinstance(value, types):
            kinds = " or ".join(kind.__name__ for kind in types)
            raise TypeError(f"{option} takes values of type {kinds}, got {value!r}.")
    return values
