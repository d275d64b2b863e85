"""The scale of training data: what `Standardize` learns of it, and what float32 would lose."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitnet.data import Array, Batch
from jitnet.data.checks import targets_by_output
from jitnet.data.signature import by_input_of_numbers, label_of
from jitnet.graph import Graph
from jitnet.layers import Rescale, Standardize
from jitnet.net.inference import Inference
from jitnet.net.network import Net
from jitnet.support import as_numeric
from jitnet.support.arrays import FLOAT32_OVERFLOW, column_labels, column_of

COARSEST = 0.01  # the largest share of a column's spread that rounding may move a value by
SAMPLED, BLOCK_VALUES = 256, 1 << 18
NOISE = 2.0**-44  # float64 values that differ by a smaller share of their size are one value


def learn_standardization(graph: Graph, inputs: Batch) -> None:
    """Have each `Standardize` measure the channels that it has not yet seen vary."""
    may_change: set[int] = set()  # the values that depend on weights
    measured: set[int] = set()
    for number, node in graph.steps:
        if (node.weights and not isinstance(node.op, Standardize)) or may_change.intersection(
            node.inputs
        ):
            may_change.add(number)
        if isinstance(node.op, Standardize) and id(node.op) not in measured:
            measured.add(id(node.op))
            if _has_news(node.op, _as_given(graph, node.inputs[0], inputs)):
                before = Inference(graph.giving({0: node.inputs[0]}), {})
                blocks = (microbatch.outputs[0] for microbatch in before.microbatches(inputs))
                node.op._learn(blocks, may_change=number in may_change)


def _as_given(graph: Graph, value: int, inputs: Batch) -> Array | None:
    """Return the user's own array of a value, if it is an input and its channels can be told."""
    for column, samples in inputs.items():
        if graph.inputs[column.name] == value and not column.is_sparse:
            array = samples.values if column.is_steps else samples
            return array if array.ndim > 1 and array.shape[-1] == column.shape[-1] else None
    return None


def _has_news(layer: Standardize, given: Array | None) -> bool:
    """A look at the constant channels alone saves each later `fit` a pass over all the data."""
    channels = np.flatnonzero(layer._unmeasured)
    if given is None or not (channels.size and layer._is_learned):
        return bool(channels.size)
    rows, first = max(BLOCK_VALUES // given[0].size, 1), given[(0,) * (given.ndim - 1)][channels]
    blocks = (given[start : start + rows] for start in range(0, len(given), rows))
    return any((block.take(channels, axis=-1) != first).any() for block in blocks)


def require_precision(net: Net, x: object, y: object) -> None:
    """Refuse numbers that lie so close together, for their size, that float32 would merge them."""
    graph, signature = net._graph, net._signature
    for name, given in by_input_of_numbers(signature, x).items():
        depth, unit = signature.inputs[name]._spec.depth, _unit_of(graph, graph.inputs[name])
        if not _is_small(given, unit):
            _require_apart(given, depth, unit, label_of("x", name))
    for name, given in targets_by_output(signature, y).items():
        head = signature.heads[name]
        if head.loss and head.loss.task == "values" and not head.classes:
            unit = 0.0 if name in net._unscaled else 1.0
            if not _is_small(given, unit):
                _require_apart(given, head.target_shape[-1], unit, label_of("y", name))


def _is_small(given: Any, unit: Any) -> bool:
    """Clear the usual array in one look: rounding moves its values by little of any unit."""
    if type(given) is not np.ndarray or given.dtype.kind not in "fiu" or not given.ndim:
        return False
    if given.dtype == np.float32 or not given.size:
        return True
    few = np.abs(given[:: len(given) // SAMPLED + 1], dtype=float)
    least = unit if isinstance(unit, float) else unit.min()
    return bool(few.flat[few.argmax()] * 2.0**-24 <= COARSEST * least)


def _unit_of(graph: Graph, value: int) -> Any:
    """Return how large a change of each channel is one unit to the net, or 0 if the data decide."""
    units: list[Any] = []
    for reader in graph.readers.get(value, ()):
        op = None if reader is None else graph.nodes[reader].op
        if isinstance(op, Standardize):
            units.append(np.where(op._unmeasured, 0, op.state["std"]))
        elif isinstance(op, Rescale):
            units.append(1 / np.maximum(np.abs(op.scale), 1e-30))
        else:
            units.append(1.0)
    return functools.reduce(np.minimum, units) if units else np.inf


def _wide_arrays(given: Any, depth: int, label: str) -> Iterator[Array]:
    """Yield (..., depth) arrays of all that float32 may round. Other checks report bad data."""
    is_list = isinstance(given, list | tuple) or getattr(given, "dtype", None) == np.dtype(object)
    try:
        array = as_numeric(given, label)
    except TypeError:
        return
    except ValueError:  # sequences of several lengths
        for each in given if is_list else ():
            yield from _wide_arrays(each, depth, label)
        return
    if array.size and array.itemsize > (4 if array.dtype.kind == "f" else 2):
        if array.ndim > 1 and array.shape[-1] == depth:
            yield array
        elif array.size % depth == 0:
            yield array[..., np.newaxis] if depth == 1 else array.reshape(-1, depth)


@np.errstate(all="ignore")  # other checks report what is not finite
def _require_apart(given: Any, depth: int, unit: Any, label: str) -> None:
    if not (arrays := list(_wide_arrays(given, depth, label))):
        return
    # The spread of a few samples clears most channels, without a pass over all.
    few = [array[:: len(array) // SAMPLED + 1] for array in arrays[:: len(arrays) // SAMPLED + 1]]
    low, high = (
        end.reduce([end.reduce(array, tuple(range(array.ndim - 1))) for array in few]).astype(float)
        for end in (np.fmin, np.fmax)
    )
    units = np.broadcast_to(unit, depth)
    is_clear = np.maximum(-low, high) * 2.0**-24 <= COARSEST * np.maximum((high - low) / 2, units)
    labels = column_labels(given) or ()
    for channel in np.flatnonzero(~is_clear):
        column = labels[channel] if len(labels) == depth else int(channel)
        if len(set(labels)) == depth:  # beside floats, large integers have been rounded already
            values = as_numeric(column_of(given, column), label)
        else:
            values = np.concatenate([array[..., channel].ravel() for array in arrays])
        first, last = np.fmin.reduce(values).item(), np.fmax.reduce(values).item()
        if _is_merged(values, first, last, units[channel]):
            raise ValueError(
                f"{label}: column {column!r} runs from {first} to {last}, but a net computes in "
                f"float32, whose numbers of that size are {np.spacing(np.float32(abs(last))):g} "
                f"apart. Subtract an offset such as {first} first; for x, a jn.Table does that."
            )


def _is_merged(values: Array, first: float, last: float, unit: float) -> bool:
    size, extent = max(-first, last), last - first
    bound = COARSEST * max(extent / 2, unit)
    is_constant = extent <= (NOISE * size if isinstance(extent, float) else 0)
    if is_constant or not bound < size * 2.0**-24 or size >= FLOAT32_OVERFLOW:
        return False
    moved = np.fmax.reduce(np.abs(values.astype(np.float32) - values.astype(float)))
    return bool(moved > bound or np.float32(first) == np.float32(last))
