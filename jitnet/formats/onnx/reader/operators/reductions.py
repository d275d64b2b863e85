"""Means, sums and maxima over some axes."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import arranged, memory_order, picked
from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators import steps
from jitnet.formats.onnx.reader.operators.arithmetic import (
    activated,
    added,
    raised,
    subtracted,
    times,
)
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Cells, Tensor

FILLINGS = {"sum": 0, "max": -math.inf, "mean": None}
FOLDS: dict[str, Callable[..., Cells]] = {
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(np.square(x), **options)),
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}


def reduced(x: Tensor, axes: Sequence[int], how: str) -> Tensor:
    """`how` is "mean", "sum" or "max". The axes stay, with sizes of 1."""
    if any(map(x.is_along_steps, axes)):
        steps.require_filling(x, FILLINGS[how])
        x = steps.pooled(x, how)
    x.require_fixed(*axes)
    if not (axes := [axis for axis in axes if x.shape[axis] > 1]):
        return x
    order = memory_order(x)
    first = min(map(order.index, axes))
    axes = [axis for axis in order if axis in axes]
    order = order[:first] + axes + [axis for axis in order[first:] if axis not in axes]
    x, last = x.transposed(order), first + len(axes)
    outer, middle, inner = x.cells.shape[:first], x.cells.shape[first:last], x.cells.shape[last:]
    cells = x.cells.reshape(math.prod(outer), math.prod(middle), math.prod(inner))
    y = x.holding(_pooled(x.computed, cells, how), (*outer, *[1] * len(axes), *inner))
    return y.transposed(np.argsort(order).tolist())


def _pooled(source: Source, cells: Cells, how: str) -> Source:
    """Reduce the middle axis of (outer, count, depth)."""
    outer, count, depth = cells.shape
    is_by_channel = depth == 1 and count == source.spec.depth and picked(source, cells) is source
    if how == "sum" and is_by_channel and source.can_take_in(layers.Multiply):
        return Source(layers.Dot(), *source.inputs)
    if how == "max" and (depth == 1 or source.varies):
        rows = picked(source, cells.transpose(0, 2, 1))
        if rows.spec.depth % count:
            rows = rows.reshaped((rows.size,))
        return rows.then(layers.Maxout(count))
    if source.varies:
        sums = np.kron(np.eye(outer), np.kron(np.ones((count, 1)), np.eye(depth)))
        layer = layers.Dense(outer * depth, bias=False)
        layer.trainable = False
        return arranged(source, cells.ravel()).then(layer, W=sums / (count if how == "mean" else 1))
    whole = picked(source, cells)
    if whole.shape == (count, depth) and outer == 1:
        return whole.then(layers.SequencePool(how))
    if outer == 1 and len(whole.shape) == 3 and whole.spec.depth == depth:
        result = whole.then(layers.GlobalMaxPool() if how == "max" else layers.GlobalAvgPool())
    else:
        pool = layers.MaxPool if how == "max" else layers.AvgPool
        result = whole.reshaped(cells.shape).then(pool((1, count)))
    return result.then(layers.Rescale(count)) if how == "sum" else result


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    top = reduced(x, axes, "max")
    return added(activated(reduced(activated(subtracted(x, top), "exp"), axes, "sum"), "log"), top)


REDUCTIONS: dict[str, Callable[[Tensor, Sequence[int]], Tensor]] = {
    "ReduceMean": lambda x, axes: reduced(x, axes, "mean"),
    "ReduceSum": lambda x, axes: reduced(x, axes, "sum"),
    "ReduceMax": lambda x, axes: reduced(x, axes, "max"),
    "ReduceMin": lambda x, axes: times(reduced(times(x, -1), axes, "max"), -1),
    "ReduceL1": lambda x, axes: reduced(activated(x, "abs"), axes, "sum"),
    "ReduceL2": lambda x, axes: activated(reduced(raised(x, 2), axes, "sum"), "sqrt"),
    "ReduceSumSquare": lambda x, axes: reduced(raised(x, 2), axes, "sum"),
    "ReduceLogSumExp": _log_sum_exp,
}


def axes_of(node: Node, x: Tensor) -> list[int]:
    every = () if node.attribute("noop_with_empty_axes") else range(x.rank)
    return sorted({x.axis(axis) for axis in node.setting("axes", 1) or every})


@operator("ReduceProd", *REDUCTIONS)
def _reduce(node: Node) -> Tensor:
    x, axes = node[0], axes_of(node, node[0])
    if x.is_constant and node.op in FOLDS and (x.cells.dtype != object or node.op == "ReduceProd"):
        x.require_fixed(*axes)
        y = x.with_cells(FOLDS[node.op](x.cells, axis=tuple(axes), keepdims=True))
    elif node.op in REDUCTIONS:
        y = REDUCTIONS[node.op](x, axes)
    else:
        raise ValueError("jitnet has no layer for this operator.")
    return y if node.attribute("keepdims") else y.squeezed(*axes)
