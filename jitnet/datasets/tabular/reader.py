"""read_csv and read_table: a table of features and labels, as arrays."""

import operator
import os
from collections.abc import Collection, Iterable, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular.body import Body
from jitnet.datasets.tabular.columns import (
    Column,
    assign_roles,
    holds_text,
    positions,
    question_first_row,
    question_mixed_header,
    require_distinct_names,
    with_names,
)
from jitnet.datasets.tabular.layout import find_layout
from jitnet.datasets.tabular.mixed import MixedBody
from jitnet.datasets.tabular.text import CsvText
from jitnet.errors import warn


def read_csv(
    path: str | os.PathLike[str],
    *,
    label: Column | Sequence[Column] | None = -1,
    drop: Column | Sequence[Column] = (),
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    text_labels: bool = False,
) -> tuple[NDArray[np.float32], Any]:
    """Read the table of numbers at `path` as `(x, y)`, where x is float32, (n, features).

    `label` is a column's name, in any letter case, or its index from 0; by default the last. y is
    then `(n,)`: int64 if every label is whole, else float32, or text. A list of columns gives
    numbers of shape `(n, k)`, and None gives None. `drop` leaves columns out. Features of TRUE and
    FALSE become 1 and 0. The file may be gzipped.

    The file shows whether it has a `header`, and its `delimiter`, `decimal` mark and `encoding`.
    Titles above the header are found too, or `skip_lines` says how many lines to pass over. A bad
    cell, a ragged row or an ambiguity is a FormatError with the line and column, and these options
    settle ambiguities. With `text_labels`, every label is taken as written, even one that looks
    like a number or a missing value.

    >>> with open("fruit.csv", "w") as file:
    ...     print("mass;width;kind", "150;7,5;apple", "120;3,5;banana", sep="\\n", file=file)
    >>> x, y = jn.datasets.read_csv("fruit.csv", label="kind")
    >>> x.tolist(), y.tolist()
    ([[150.0, 7.5], [120.0, 3.5]], ['apple', 'banana'])
    """
    _check_options(header, delimiter, decimal, skip_lines)
    labels, dropped = _as_columns(label, "label"), _as_columns(drop, "drop")
    one_label = _is_one_label(label, text_labels)

    text = CsvText(os.fspath(path), encoding=encoding, delimiter=delimiter, skip_lines=skip_lines)
    layout = find_layout(text, header, [name for name in labels + dropped if isinstance(name, str)])
    roles = assign_roles(text, layout, labels, dropped)
    if header is None and layout.header is None:
        question_first_row(text, layout, roles)

    as_text = one_label and (text_labels or holds_text(layout, roles.labels[0]))
    body = Body(text, layout, roles, decimal, as_text=as_text, verbatim=text_labels)
    x, y = body.read()
    for doubt in text.doubts:
        warn(doubt)
    if not labels:
        return x, None
    return x, y.reshape(-1) if one_label else y


def read_table(
    path: str | os.PathLike[str],
    *,
    label: Column | Sequence[Column] | None = -1,
    drop: Column | Sequence[Column] = (),
    names: Sequence[str] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_lines: int = 0,
    text_labels: bool = False,
    text_columns: Column | Sequence[Column] = (),
) -> tuple[dict[str, NDArray[Any]], Any]:
    """Read a table with text and gaps as `(columns, y)`, where columns maps names to (n,) arrays.

    Numbers are float64 with NaN for gaps, or int64 if they are whole and complete. Text is an
    object array with None for gaps, as are codes that would lose digits as numbers, such as 007. A
    gap is an empty cell, ?, NA, N/A, #N/A, NaN or null, in any letter case.

    `names` names every column of the file, the label too. A file without them or a header has
    column_0, column_1 and so on. `text_columns` are taken as written, with only empty cells as
    gaps. y is as in `read_csv`, and so are `path`, `label`, `drop`, `header`, `delimiter`,
    `decimal`, `encoding`, `skip_lines` and `text_labels`.

    >>> with open("people.csv", "w") as file:
    ...     print("age,job,paid", "39,cook,1", ",nurse,0", "52,?,1", sep="\\n", file=file)
    >>> columns, y = jn.datasets.read_table("people.csv", label="paid")
    >>> columns["age"].tolist(), columns["job"].tolist()
    ([39.0, nan, 52.0], ['cook', 'nurse', None])
    """
    _check_options(header, delimiter, decimal, skip_lines)
    _check_names(names)
    labels, dropped = _as_columns(label, "label"), _as_columns(drop, "drop")
    as_written = _as_columns(text_columns, "text_columns")
    one_label = _is_one_label(label, text_labels)

    text = CsvText(
        os.fspath(path), encoding=encoding, delimiter=delimiter, skip_lines=skip_lines, mixed=True
    )
    # Names of the caller's own making are no sign of a header: a cell of data may equal one.
    mentioned = labels + dropped + as_written if names is None else []
    expected = [name for name in mentioned if isinstance(name, str)]
    found = find_layout(text, header, expected)
    layout = with_names(text, found, names)
    roles = assign_roles(text, layout, labels, dropped)
    if header is None:
        question_mixed_header(text, found, expected)
        if found.header is None:
            question_first_row(text, found, roles)
    require_distinct_names(text, layout, roles.features)

    as_text = one_label and (text_labels or holds_text(layout, roles.labels[0]))
    body = MixedBody(text, layout, roles, decimal, as_text=as_text, verbatim=text_labels)
    columns = body.read_columns(set(positions(text, layout, as_written)))
    y = body.read()[1] if labels else None
    for doubt in text.doubts:
        warn(doubt)
    return columns, y.reshape(-1) if y is not None and one_label else y


def _is_one_label(label: object, text_labels: bool) -> bool:
    one_label = isinstance(label, str | int | np.integer)
    if text_labels and not one_label:
        raise ValueError("text_labels=True needs one label column, given without a list.")
    return one_label


def _check_names(names: Sequence[str] | None) -> None:
    if names is None:
        return
    is_list = isinstance(names, Collection) and not isinstance(names, str | Set)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError(f"names must be a list of strings, got {names!r}.")


def _as_columns(given: Column | Iterable[Column] | None, option: str) -> list[Column]:
    if given is None:
        return []
    one = isinstance(given, str | bytes)
    columns: list[Any] = list(given) if isinstance(given, Iterable) and not one else [given]
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, str | int | np.integer):
            raise TypeError(f"{option} takes columns' names or indices, got {column!r}.")
    return [column if isinstance(column, str) else int(column) for column in columns]


def _check_options(
    header: bool | None, delimiter: str | None, decimal: str | None, skip_lines: int
) -> None:
    if header is not None and not isinstance(header, bool):
        raise TypeError(f"header must be True, False or None, got {header!r}.")
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';'; got {delimiter!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if operator.index(skip_lines) < 0:
        raise ValueError(f"skip_lines must be at least 0, got {skip_lines}.")
