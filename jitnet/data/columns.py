"""Frames that a net reads by position: their columns' names, and columns that it must not get."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from jitnet.support.frames import INDEX_NAME, column_labels, is_frame, is_pandas

Names: TypeAlias = tuple[str, ...]


def _names(labels: Sequence[Any] | None) -> Names | None:
    """Labels that count from 0 or 1 are only positions."""
    if labels is None or not len(labels):
        return None
    counts = isinstance(labels[0], int | np.integer) and labels[0] in (0, 1)
    is_positions = counts and list(labels) == list(range(labels[0], labels[0] + len(labels)))
    return None if is_positions else tuple(map(str, labels))


def _parts(x: Any) -> Sequence[Any]:
    """Sequences may come as a list of frames, and samples as a list of their rows."""
    is_list = isinstance(x, list | tuple) and x and (is_frame(x[0]) or is_pandas(x[0]))
    return x if is_list else [x]


def column_names(x: object) -> Names | None:
    """Return the names of a frame's columns, unless they are only positions."""
    return _names(column_labels(_parts(x)[0]))


def require_columns(
    x: Any, expected: Names | None, name: str = "x", kept_in: str = "net.columns"
) -> None:
    if not expected:
        return
    for part in _parts(x):
        # A Series is a row of a frame, except to a net with one input, for which it is the column.
        is_row = is_pandas(part) and part.shape == (len(expected),) and len(expected) > 1
        given = _names(part.index.tolist() if is_row else column_labels(part))
        if given is None or given == expected:
            continue
        shared = set(given) & set(expected)
        if not shared and all(map(str.isdigit, given)) and not all(map(str.isdigit, expected)):
            continue  # cut out of a frame that had no headings
        missing = [column for column in expected if column not in shared]
        extra = [column for column in given if column not in shared]
        fault = f"missing {missing}, unexpected {extra}" if missing or extra else "in another order"
        remedy = f", or to go on with other columns, set {kept_in.partition('[')[0]} = None"
        raise ValueError(
            f"{name}'s columns differ from those the net was fitted on: {fault}. "
            f"Pass {name}[list({kept_in})]{remedy if missing else ''}."
        )


def require_quantities(x: Any, name: str) -> None:
    """Refuse to learn from columns whose numbers are known to measure nothing."""
    x = _parts(x)[0]
    for label, count in _declared_categories(x):
        if count > 2:  # any coding of two categories serves
            place = name if label is None else f"{name}: column {label!r}"
            raise ValueError(
                f"{place} holds categories, which the net would take for quantities. Start it "
                "with jn.Table(frame), or if they are quantities, convert the column to floats."
            )
    for label in column_labels(x) or ():
        if isinstance(label, str) and INDEX_NAME.fullmatch(label):
            cells = np.asarray(x[label])
            if cells.dtype.kind in "iuf" and not (cells % 1).any():
                raise ValueError(
                    f"{name}: column {label!r} holds row numbers, which give away the labels of a "
                    "sorted file. Drop it, as pd.read_csv(path, index_col=0) does, or if it is a "
                    "feature, rename it."
                )


def _declared_categories(x: Any) -> Iterator[tuple[Any, int]]:
    """Yield each column of categories in no order, with their count. Those of Polars are text."""
    if is_pandas(x):
        for label, dtype in x.dtypes.items() if x.ndim == 2 else [(None, x.dtype)]:
            if dtype.name == "category" and not dtype.ordered:
                yield label, len(dtype.categories)
        return
    columns = {label: x[label] for label in column_labels(x) or ()} if is_frame(x) else {None: x}
    for label, column in columns.items():
        kind: Any = getattr(column, "type", None)
        if hasattr(kind, "index_type") and not kind.ordered:  # Arrow's dictionary
            yield label, len(column.unique())
