"""Deciding whether X is plain numbers or a raw table, and coding a table once for all epochs."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from jitnet.data.samples import require_rows
from jitnet.data.table.cells import Place, as_list, value_of
from jitnet.data.table.sources import columns_of, names_in
from jitnet.data.table_input import CodedRows, Table

FEATURES = {"accept_sparse": "csr", "dtype": np.float32, "order": "C"}


def has_names(x: Any) -> bool:
    """Tell a frame, a dict of columns or a list of records from an array."""
    is_records = isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], Mapping)
    return not issparse(x) and (is_records or isinstance(x, Mapping) or hasattr(x, "columns"))


def needs_table(x: Any) -> bool:
    """What scikit-learn's own networks take as numbers is taken so here too."""
    if not has_names(x):
        return False
    try:
        check_array(x, **FEATURES)
    except (TypeError, ValueError):
        return True
    return False


def require_no_gaps(x: Any) -> None:
    """Explain a gap in a frame, to an estimator that was fitted on plain numbers."""
    names = names_in(x, "X")
    for name, cells in zip(names, columns_of(x, names, "X"), strict=True):
        values = Place("X", name).convert(value_of, as_list(cells))
        if None in values:
            raise ValueError(
                f"X: row {values.index(None)}, column {name!r}, is a gap (NaN or None), but the "
                "estimator was fitted on numbers without gaps, which it takes as they are. Fit it "
                "with categorical=[] to have numbers standardised and gaps filled in."
            ) from None


def learned_table(x: Any, categorical: Any) -> Table:
    """`categorical` holds columns' names, or their positions."""
    if not has_names(x):
        x = {str(position): column for position, column in enumerate(_as_cells(x).T)}
    if isinstance(categorical, str) or not isinstance(categorical, Iterable):
        categorical = [] if categorical is None else [categorical]
    names = names_in(x, "X")
    return Table(x, categorical=[_name_of(column, names) for column in categorical])


def feature_names(x: Any) -> list[str] | None:
    """As in scikit-learn, there are none unless all are text."""
    if not has_names(x):
        return None
    labels = list(x.columns if hasattr(x, "columns") else names_in(x, "X"))
    return labels if all(isinstance(label, str) for label in labels) else None


def coded(table: Table, x: Any) -> CodedRows:
    rows, _ = table._coding.encode(x if has_names(x) else _as_cells(x), "X")
    require_rows(rows, "X")
    return rows.view(CodedRows)


def _name_of(column: Any, names: tuple[str, ...]) -> str:
    is_position = isinstance(column, Integral) and not isinstance(column, bool)
    if is_position and str(column) not in names and 0 <= column < len(names):
        return names[int(column)]
    return str(column)


def _as_cells(x: Any) -> Any:
    if issparse(x):
        raise TypeError("X is sparse, but a table with categories must be a frame or an array.")
    cells = x if isinstance(x, np.ndarray) else np.array(x, object)  # so numbers stay numbers
    return check_array(cells, dtype=None, ensure_all_finite=False, input_name="X")
