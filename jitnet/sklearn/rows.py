"""Turning what `fit` is given into rows for a net: X as a raw table, classes, and weights."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from jitnet.data import Array
from jitnet.data.samples import require_rows
from jitnet.data.table import sources
from jitnet.data.table.sources import Cells
from jitnet.data.table_input import CodedRows, Table, coded_rows
from jitnet.support.arguments import choice, real
from jitnet.support.arrays import REAL_KINDS, column_labels, is_frame

LEAST_RANGE = 1e-4  # of a column's size. float32 then has a thousand values within it.


class Rows(NamedTuple):
    x: Any
    y: Array
    weights: Array | None

    def take(self, chosen: Array | slice) -> "Rows":
        weights = None if self.weights is None else self.weights[chosen]
        return Rows(self.x[chosen], self.y[chosen], weights)


# X


def has_names(x: Any) -> bool:
    """Tell a frame, a dict of columns or a list of records from an array."""
    is_records = isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], Mapping)
    return not issparse(x) and (is_records or isinstance(x, Mapping) or is_frame(x))


def are_plain_numbers(x: Any) -> bool:
    """Tell an array with no gaps and no text, whose columns keep their digits in float32."""
    if issparse(x):
        return True
    array = np.asarray(x)
    if array.dtype.kind not in REAL_KINDS or array.ndim != 2 or not array.size:
        return False
    low, high = array.min(axis=0).astype(float), array.max(axis=0).astype(float)
    with np.errstate(invalid="ignore"):
        return bool(((high == low) | (high - low > LEAST_RANGE * np.abs(high))).all())


def learn_columns(estimator: Any, x: Any) -> tuple[dict[str, Cells], list[str]]:
    """Set `n_features_in_` and any `feature_names_in_`. Return the columns, and those of codes."""
    x = x if has_names(x) else _as_array(x)
    names = sources.names_in(x, "X")
    raw = dict(zip(names, sources.columns_of(x, names, "X"), strict=True))
    estimator.n_features_in_ = len(names)
    vars(estimator).pop("feature_names_in_", None)
    labels = x if isinstance(x, Mapping) else column_labels(x) or names
    if has_names(x) and all(isinstance(label, str) for label in labels):  # as scikit-learn has it
        estimator.feature_names_in_ = np.array(names, object)

    chosen = estimator.categorical
    if isinstance(chosen, str) or not isinstance(chosen, Iterable):
        chosen = [] if chosen is None else [chosen]
    codes = [_name_of(column, names) for column in chosen]
    codes += [name for name, column in raw.items() if sources.is_declared_categorical(column)]
    return {name: sources.cells_of(column) for name, column in raw.items()}, codes


def coded(estimator: Any, table: Table, x: Any) -> CodedRows:
    if not has_names(x):
        x = validate_data(estimator, _as_array(x), reset=False, skip_check_array=True)
    rows = coded_rows(table, x, "X")
    require_rows(rows, "X")
    return rows


def _name_of(column: Any, names: tuple[str, ...]) -> str:
    is_position = isinstance(column, Integral) and not isinstance(column, bool)
    if is_position and str(column) not in names and 0 <= column < len(names):
        return names[int(column)]
    return str(column)


def _as_array(x: Any) -> Any:
    if issparse(x):
        raise TypeError("X is sparse, but a table must be a frame or a dense array.")
    cells = np.array(x, object) if isinstance(x, list | tuple) else x  # so numbers stay numbers
    return check_array(cells, dtype=None, ensure_all_finite=False, input_name="X")


# Classes and weights


def require_two(classes: Array) -> None:
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()}; it needs two or more.")


def as_labels(classes: Array) -> Array | None:
    """Return the classes if a Net can hold them, which it cannot if they are dates."""
    return None if classes.dtype.kind in "mM" else classes


def checked_weights(sample_weight: Any, count: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(count, sample_weight)
    weights: Array = check_array(
        sample_weight,
        ensure_2d=False,
        ensure_non_negative=True,
        dtype=np.float64,
        input_name="sample_weight",
    )
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected {(count,)}.")
    return weights


def class_weights(
    class_weight: Any, classes: Array, indices: Array, weights: Array | None = None
) -> Array:
    """Return the weight of each row's class. These rows need not hold every class."""
    if not isinstance(class_weight, Mapping | None):
        choice(class_weight, "class_weight, unless a dict,", ["balanced"])
        counts = np.bincount(indices, weights)
        return np.asarray(counts.sum() / (np.count_nonzero(counts) * counts[indices]))
    # As in scikit-learn, the key 1 serves for the label "1".
    named = dict(class_weight or {})
    given, known = {str(key): weight for key, weight in named.items()} | named, set(classes)
    unknown = [key for key in named if key not in known and str(key) not in known]
    if unknown and not known <= given.keys():  # else they are classes that this fold lacks
        raise ValueError(
            f"class_weight names {unknown[:20]}, which are not in classes_: {classes}."
        )
    by_class = [real(given.get(label, 1), "each of class_weight", least=0) for label in classes]
    return np.asarray(np.array(by_class)[indices])
