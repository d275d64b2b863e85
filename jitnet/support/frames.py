"""What pandas, Polars and Arrow frames have in common. An array never causes an import."""

import re
from collections.abc import Hashable
from typing import Any

# What pandas, Polars, Arrow and R call an index that was saved as a column.
INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1")


def is_frame(x: object) -> bool:
    return hasattr(type(x), "columns") and hasattr(type(x), "__len__")  # a lazy one has no length


def is_pandas(x: object) -> bool:
    """Tell a DataFrame or a Series, without importing pandas."""
    return hasattr(type(x), "iloc")


def column_labels(x: Any) -> list[Any] | None:
    """Return a frame's headings, or None for anything else. Arrow's `columns` are its cells."""
    labels = getattr(x, "column_names" if hasattr(type(x), "column_names") else "columns", None)
    if labels is None or not all(isinstance(label, Hashable) for label in labels):
        return None
    return list(labels)


def as_narwhals(frame: Any) -> Any:
    """Return a Polars or Arrow frame behind one interface."""
    import narwhals

    if narwhals.dependencies.is_into_dataframe(frame):
        return narwhals.from_native(frame, eager_only=True)
    return narwhals.from_arrow(frame, backend="pyarrow")  # such as a record batch


def column_of(frame: Any, label: Hashable) -> Any:
    """Return one column, as something that has a shape and that NumPy can read."""
    column = frame[label]
    return column if hasattr(column, "shape") else as_narwhals(frame)[label].to_numpy()
