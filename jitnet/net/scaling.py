"""The scale of training data: what `Standardize` learns of it, and what float32 would lose."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jitnet.data import Array, Batch, Signature
from jitnet.data.checks import targets_by_output
from jitnet.data.names import by_input, label_of
from jitnet.graph import Graph
from jitnet.layers import Rescale, Standardize
from jitnet.layers.values import Input
from jitnet.net.inference import Inference
from jitnet.support import as_numeric
from jitnet.support.frames import column_labels

COARSEST = 0.01  # the largest share of a column's spread that rounding may move a value by
NOISE = 2.0**-44  # float64 values that differ by a smaller share of their size are one value


def learn_standardization(graph: Graph, inputs: Batch, winograd: bool) -> None:
    """Have each `Standardize` measure the channels that it has not yet seen vary."""
    may_change: set[int] = set()  # the values that depend on weights
    measured: set[int] = set()
    for number, node in graph.steps:
        if node.op._grads.size or may_change.intersection(node.inputs):
            may_change.add(number)
        if isinstance(node.op, Standardize) and id(node.op) not in measured:
            measured.add(id(node.op))
            if node.op._unmeasured.any():
                before = Inference(graph.giving({0: node.inputs[0]}), {}, winograd=winograd)
                blocks = (slab.outputs[0] for slab in before.slabs(inputs))
                node.op._learn(blocks, may_change=number in may_change)


def require_precision(graph: Graph, signature: Signature, x: object, y: object) -> None:
    """Refuse numbers that lie so close together, for their size, that float32 would merge them."""
    for name, given in by_input(signature, x).items():
        if type(input_ := signature.inputs[name]) is Input and not input_.ids:
            unit = _unit_of(graph, graph.inputs[name])
            _require_apart(given, input_._spec.depth, unit, label_of("x", name))
    for name, given in targets_by_output(signature, y).items():
        head = signature.heads[name]
        if head.loss and head.loss.task == "values" and not head.classes:
            _require_apart(given, head.target_shape[-1], 1.0, label_of("y", name))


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
    return np.min(np.broadcast_arrays(*units), axis=0) if units else np.inf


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
    # The spread of some samples, if it is wide enough, spares a pass over all.
    for most in (256, 1 << 62):
        some = [array[:: len(array) // most + 1] for array in arrays[:: len(arrays) // most + 1]]
        low = np.fmin.reduce([np.fmin.reduce(a, tuple(range(a.ndim - 1))) for a in some])
        high = np.fmax.reduce([np.fmax.reduce(a, tuple(range(a.ndim - 1))) for a in some])
        size = np.maximum(np.abs(low, dtype=float), np.abs(high, dtype=float))
        is_whole = low.dtype.kind != "f"
        extent = high.astype(object) - low.astype(object) if is_whole else high - low
        bound = COARSEST * np.maximum(extent.astype(float) / 2, unit)
        if not (suspects := size * 2.0**-24 > bound).any():
            return
    varies = extent > (0 if is_whole else NOISE * size)
    for channel in np.flatnonzero(suspects & varies):
        values = np.concatenate([array[..., channel].ravel() for array in arrays])
        rounded = values.astype(np.float32)
        moved = np.fmax.reduce(np.abs(rounded - values.astype(float)))
        is_merged = np.nanmin(rounded) == np.nanmax(rounded)
        if np.isfinite(moved) and (moved > bound[channel] or is_merged):
            labels = column_labels(given) or ()
            column = repr(labels[channel]) if len(labels) == depth else channel
            raise ValueError(
                f"{label}: column {column} runs from {low[channel]} to {high[channel]}, where "
                f"float32, in which a net computes, has only every "
                f"{np.spacing(np.float32(size[channel])):g}. Subtract an offset such as "
                f"{low[channel]} from it first; for x, a jn.Table does that."
            )
