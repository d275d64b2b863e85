"""read_csv: a table of features and labels, as arrays."""

import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.datasets.tabular.body import Body
from jitnet.datasets.tabular.columns import Column, assign_roles, holds_text, question_first_row
from jitnet.datasets.tabular.layout import find_layout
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
    """Read a table as `(x, y)`, where `x` is float32 with a column per feature.

    `label` is a column's name, in any letter case, or its index from 0; by default the last. `y`
    is then `(n,)`: int64 if every label is whole, else float32, or text. A list of columns gives
    numbers of shape `(n, k)`, and None gives None. `drop` leaves columns out.
    Features of TRUE and FALSE become 1 and 0. The file may be gzipped.

    The header, titles above it, the delimiter, the decimal mark and the encoding are found from
    the file. A bad cell, a ragged row or an ambiguity is a FormatError with the line and column,
    and the other options settle ambiguities. `text_labels=True` takes every label as written,
    even one that looks like a number or a missing value.
    """
    _check_options(header, delimiter, decimal, skip_lines)
    one_label = isinstance(label, str | int | np.integer)
    labels, dropped = _as_columns(label, "label"), _as_columns(drop, "drop")
    if text_labels and not one_label:
        raise ValueError("text_labels=True needs one label column, given without a list.")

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
