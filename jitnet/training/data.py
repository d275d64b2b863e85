"""Training data in arrays: its checks, and handing it to the kernels without copying it whole."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.samples import (
    Array,
    as_samples,
    is_flat_memory,
    require_columns,
    require_finite_quickly,
    require_rows,
    serves_for,
)
from jitnet.data.targets import BLOCK_ROWS, Classes, Targets, as_targets, class_count
from jitnet.net import Net
from jitnet.net.inference import IN_TURN
from jitnet.runtime.arrays import NOTHING, Ints
from jitnet.support import arguments
from jitnet.support.arguments import Shape
from jitnet.support.arrays import as_numeric, cell_name, require_finite
from jitnet.training.augment import Augment

CONVERTED_FLOATS = 1 << 20


class Format(NamedTuple):
    """What a step's program needs to know about its data."""

    shape: Shape
    bytes: bool
    indices: bool
    weighted: bool
    masked: bool


class Data(NamedTuple):
    """Checked arrays with a row for each sample. `weights` and `mask` may be empty."""

    x: Array
    y: Array
    weights: Array
    mask: Array
    format: Format
    lasting: bool = False  # the arrays are the trainer's own, so a program may stay connected

    def _dtypes(self) -> Iterator[tuple[Array, type[np.generic]]]:
        yield self.x, np.uint8 if self.format.bytes else np.float32
        yield from ((array, np.float32) for array in self[1:4])

    def is_flat(self) -> bool:
        """Tell whether the kernels can read the arrays as they are."""
        return all(is_flat_memory(array, dtype) for array, dtype in self._dtypes())

    def converted(self, rows: slice | Ints = slice(None)) -> "Data":
        """Return some rows as the kernels read them."""
        x, y, weights, mask, format, _ = self
        return Data(
            _flat_rows(x, rows, np.uint8 if format.bytes else np.float32),
            _flat_rows(y, rows, np.float32),
            _flat_rows(weights, rows, np.float32),
            _flat_rows(mask, rows, np.float32),
            format,
        )

    def blocks(self, order: Ints, batch_size: int) -> Iterator[tuple["Data", Ints, int]]:
        """Yield data that kernels can read, the order to read it in, and how many rows to read.

        An empty order means in turn. Every block but the last is a whole number of batches.
        """
        total = order.size or len(self.x)
        if self.is_flat():
            yield self, order, total
            return
        width = sum(array.size for array in self[:4]) // len(self.x)
        rows = max(CONVERTED_FLOATS // (width * batch_size), 1) * batch_size
        for start in range(0, total, rows):
            span = slice(start, start + rows)
            block = self.converted(order[span] if order.size else span)
            yield block, IN_TURN, len(block.x)


def _flat_rows(array: Array, rows: slice | Ints, dtype: type[np.generic]) -> Array:
    if not array.size:
        return array
    picked = np.ascontiguousarray(array[rows], dtype)
    return picked if picked.flags.aligned else picked.copy()


def checked_data(
    net: Net,
    classes: Classes | None,
    augment: Augment | None,
    x: object,
    y: object,
    sample_weight: object = None,
    mask: object = None,
    class_weight: object = None,
) -> Data:
    require_columns(x, net.columns)
    array = as_numeric(x, "x")
    shape = augment._source_shape(array, net.input_shape) if augment else net.input_shape
    samples, single = as_samples(array, shape)
    require_rows(samples)
    rows = len(samples)
    counted = _factors(mask, "mask", rows, single, net.output_shape)
    targets = as_targets(y, rows, single, net.output_shape, net._required_loss(), classes, counted)
    require_finite_quickly(samples, "x", x)

    weights = _factors(sample_weight, "sample_weight", rows, single, (1,))
    if class_weight is not None:
        by_class = _class_weights(class_weight, targets, counted, net, classes)
        weights = by_class * weights.reshape(rows) if weights.size else by_class
    layout = Format(
        shape, samples.dtype == np.uint8, targets.are_indices, weights.size > 0, counted.size > 0
    )
    return Data(samples, targets.values, weights, counted, layout)


def _factors(values: object, name: str, rows: int, single: bool, shape: Shape) -> Array:
    if values is None:
        return NOTHING
    array = as_numeric(values, name)
    if single and (array.ndim == 0 or len(array) > 1):
        array = array[np.newaxis]
    if array.ndim == 0 or len(array) != rows or not serves_for(array.shape[1:], shape):
        expected = (rows,) if shape == (1,) else (rows, *shape)
        raise ValueError(f"{name} has shape {array.shape}; expected {expected}.")
    require_finite(array, name, source=values)
    if array.min() < 0:
        cell = cell_name(np.unravel_index(np.argmin(array), array.shape), values)
        raise ValueError(f"{name}: {cell} holds {array.min()}; expected 0 or more.")
    return array


def _class_weights(
    given: Any, targets: Targets, mask: Array, net: Net, classes: Classes | None
) -> Array:
    """Return each row's weight: its class's, or under soft targets the mean of its classes'."""
    shape, task = net.output_shape, net._required_loss().task
    one_of_k = (
        targets.are_indices or task == "classes" or classes or (task, shape) == ("labels", (1,))
    )
    if not one_of_k or math.prod(shape[:-1]) > 1:
        raise ValueError("class_weight needs one class for each sample; use sample_weight or mask.")
    labels = classes or tuple(range(class_count(shape)))

    if hasattr(type(given), "iloc"):  # a Series, as from value_counts, goes by its labels
        given = given.to_dict()
    if isinstance(given, str):
        arguments.choice(given, "class_weight", ["balanced"])
        counts = _class_counts(targets, mask, shape[-1])
        mean_count = counts.sum() / max(np.count_nonzero(counts), 1)
        table = mean_count / np.where(counts > 0, counts, np.inf)
    elif isinstance(given, Mapping):
        known = set(labels)
        if unknown := [label for label in given if label not in known]:
            raise ValueError(
                f"class_weight names {unknown[0]!r}, which is not among {labels[:20]}."
            )
        named = [given.get(label, 1) for label in labels]
        table = _factors(named, "class_weight", len(labels), False, (1,))
    else:
        table = _factors(given, "class_weight", len(labels), False, (1,)).reshape(-1)
    if targets.are_indices:
        return np.asarray(table.astype(np.float32)[targets.values.reshape(-1).astype(np.intp)])
    blocks = _shares(targets, shape[-1])
    return np.concatenate([(rows * table).sum(axis=1) for rows in blocks], dtype=np.float32)


def _class_counts(targets: Targets, mask: Array, depth: int) -> Array:
    """Count each class's rows, but for those that the mask leaves out altogether."""
    if mask.size:
        targets = targets._replace(values=targets.values[mask.reshape(len(mask), -1).any(axis=1)])
    if targets.are_indices:
        return np.bincount(targets.values.reshape(-1).astype(np.intp), minlength=depth)
    sums = (rows.sum(axis=0, dtype=np.float64) for rows in _shares(targets, depth))
    return sum(sums, np.zeros(class_count((depth,))))


def _shares(targets: Targets, depth: int) -> Iterator[Array]:
    """Yield blocks of rows that say how much of each class a sample is."""
    for start in range(0, len(targets.values), BLOCK_ROWS):
        rows = np.maximum(targets.dense(start, start + BLOCK_ROWS, depth), 0, dtype=np.float32)
        yield rows if depth > 1 else np.hstack([1 - rows, rows])
