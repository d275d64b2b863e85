"""Arithmetic on results and constants: number by number, and reduced over some axes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader import arranging
from jitnet.formats.onnx.reader.node import OnnxNode, numbers_of, operator, scalar
from jitnet.formats.onnx.reader.operators.constants import fold
from jitnet.formats.onnx.reader.operators.layout import bulk_of, pooled_steps, require_filling
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import Array, Tracked, broadcast, constant
from jitnet.layers.weighted import Weighted

NORMS = layers.LayerNorm, layers.RMSNorm, layers.GroupNorm
MOST_POWER = 16


def merged(layer: layers.Layer, a: Tracked, b: Tracked) -> Tracked:
    """Apply a layer of two inputs number by number, with ONNX's broadcasting."""
    near = max(a, b, key=bulk_of).computed
    a, b = broadcast(*(arranging.made_by_layers(x, near) if x.is_constant else x for x in (a, b)))
    is_swapped = bulk_of(b) > bulk_of(a)
    lead, other = (arranging.compacted(b), a) if is_swapped else (arranging.compacted(a), b)
    sources = [
        lead.computed,
        arranging.beside(other.computed, arranging.as_it_lies(lead, other.array)),
    ]
    if a.array is b.array and a.source is b.source:
        sources[1] = sources[0]
    source = Source(layer, *(sources[::-1] if is_swapped else sources))
    channels = other.channels if lead.channels is None else lead.channels
    return replace(lead, source=source, channels=channels, filling=None)


def with_constant(x: Tracked, values: Tracked) -> tuple[Tracked, Array]:
    """Return x as a whole result, and a constant for it: one number, one for each channel, or
    failing that, one for each number of x, which is then flat."""
    x, spread = broadcast(x, values)
    x = arranging.compacted(x)
    if values.array.size == 1:
        return x, numbers_of(values.array).reshape(())
    numbers = arranging.as_it_lies(x, numbers_of(spread.array))
    if (row := arranging.by_channel(numbers)) is not None:
        return x, row
    return replace(x, source=x.computed.reshaped((numbers.size,))), numbers.ravel()


def shifted(x: Tracked, offset: Tracked) -> Tracked:
    """Add a constant, as the bias of the layer before if that can take one."""
    x, numbers = with_constant(x, offset)
    source, row = x.computed, np.broadcast_to(numbers, x.computed.spec.depth)
    before = source.inputs[0] if isinstance(source.maker, layers.Flatten) else source
    if before is not source and before.spec.steps and numbers.ndim:
        table = numbers.reshape(before.shape)
        return x.with_source(before.then(layers.Positions(len(table)), W=table))
    is_open = source.can_take_in(Weighted) and source.maker.trainable
    is_bias = numbers.size == row.size and not offset.free_axes  # unlike a first state
    if is_open and is_bias and not np.any(source.weights.get("b", 0)):
        return x.with_source(source.amended({"b": row}, bias=True))
    if source.can_take_in(layers.LayerNorm, layers.GroupNorm) and "beta" not in source.weights:
        options = {"bias": True} if isinstance(source.maker, layers.LayerNorm) else {}
        return x.with_source(source.amended({"beta": row}, **options))
    if source.can_take_in(layers.Rescale) and not np.any(source.maker.offset):
        return x.with_source(source.amended({}, offset=numbers))
    return x.with_source(source.then(layers.Rescale(1, numbers))) if numbers.any() else x


def scaled(x: Tracked, scale: Tracked) -> Tracked:
    """An offset before it stays apart: x - mean would lose its digits in x * s - mean * s."""
    x, numbers = with_constant(x, scale)
    source = x.computed
    if source.can_take_in(*NORMS) and not source.weights:
        return x.with_source(source.amended({"gamma": np.broadcast_to(numbers, source.spec.depth)}))
    return x if (numbers == 1).all() else x.with_source(source.then(layers.Rescale(numbers)))


def times(x: Tracked, factor: float) -> Tracked:
    return x if factor == 1 else multiplied(x, constant(factor))


def activated(x: Tracked, name: str, alpha: float | None = None) -> Tracked:
    return arranging.each_number(x, layers.Activation(name, alpha=alpha))


def added(a: Tracked, b: Tracked) -> Tracked:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if a.is_constant:
        return fold("Add", a, b)
    return shifted(a, b) if b.is_constant else merged(layers.Add(), a, b)


def subtracted(a: Tracked, b: Tracked) -> Tracked:
    if b.is_constant:
        return shifted(a, replace(b, array=-numbers_of(b.array)))
    return shifted(times(b, -1), a) if a.is_constant else merged(layers.Subtract(), a, b)


def multiplied(a: Tracked, b: Tracked) -> Tracked:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if a.is_constant:
        return fold("Mul", a, b)
    return scaled(a, b) if b.is_constant else merged(layers.Multiply(), a, b)


def divided(a: Tracked, b: Tracked) -> Tracked:
    if not b.is_constant:
        return merged(layers.Divide(), a, b)
    x, std = with_constant(a, b)
    shift = x.computed
    if shift.can_take_in(layers.Rescale) and shift.maker.scale == 1 and (std > 0).all():
        layer = layers.Standardize(mean=np.negative(shift.maker.offset), std=std)
        return x.with_source(shift.inputs[0].then(layer))
    return scaled(x, replace(b, array=1 / numbers_of(b.array).astype(np.float64)))


def clipped(x: Tracked, low: float | None, high: float | None) -> Tracked:
    usual: dict[Any, str] = {
        (0, None): "relu",
        (0, 6): "relu6",
        (-1, 1): "hardtanh",
        (None, None): "identity",
    }
    if (low, high) in usual:
        return activated(x, usual[low, high])
    return arranging.each_number(x, layers.Clip(low, high))


def larger(a: Tracked, b: Tracked) -> Tracked:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if scalar(b) is not None:
        return clipped(broadcast(a, b)[0], scalar(b), None)
    return merged(layers.Maximum(), a, b)


def smaller(a: Tracked, b: Tracked) -> Tracked:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if scalar(b) is not None:
        return clipped(broadcast(a, b)[0], None, scalar(b))
    return times(larger(times(a, -1), times(b, -1)), -1)


def raised(x: Tracked, power: float) -> Tracked:
    if power < 0:
        return divided(constant(1.0), raised(x, -power))
    if power in (0.5, 3):
        return activated(x, "sqrt" if power == 0.5 else "cube")
    if power != int(power):  # a negative base gives NaN either way
        return activated(times(activated(x, "log"), power), "exp")
    if not 1 <= power <= MOST_POWER:
        raise ValueError(f"jitnet has no layer for a power of {power}.")
    return functools.reduce(multiplied, [arranging.compacted(x)] * int(power))


BINARY = {"Sub": subtracted, "Div": divided, "Mul": multiplied, "Max": larger, "Min": smaller}


@operator("Add", "Sum", "Mean", *BINARY)
def _arithmetic(node: OnnxNode) -> Tracked:
    inputs = node.all_inputs()
    if len(inputs) > 2:
        inputs.sort(key=lambda x: x.is_constant)
    total = functools.reduce(BINARY.get(node.op, added), inputs)
    return times(total, 1 / len(inputs)) if node.op == "Mean" else total


@operator("Neg", "Reciprocal")
def _inverse(node: OnnxNode) -> Tracked:
    return (times if node.op == "Neg" else raised)(node[0], -1)


@operator("Pow")
def _power(node: OnnxNode) -> Tracked:
    if (power := scalar(node[1])) is None:
        raise ValueError("its exponent must be one constant number.")
    return raised(broadcast(node[0], node[1])[0], power)


FILLINGS = {"sum": 0, "max": -math.inf, "mean": None}
CONSTANT_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceL2": lambda x, **options: np.sqrt(np.sum(np.square(x), **options)),
    "ReduceMean": np.mean,
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
}


def reduced(x: Tracked, axes: Sequence[int], how: str) -> Tracked:
    """`how` is "mean", "sum" or "max". The axes stay, with sizes of 1."""
    if any(map(x.is_along_steps, axes)):
        require_filling(x, FILLINGS[how])
        x = pooled_steps(x, how)
    x.require_fixed(*axes)
    if not (axes := [axis for axis in axes if x.shape[axis] > 1]):
        return x
    order = arranging.memory_order(x)
    first = min(map(order.index, axes))
    axes = [axis for axis in order if axis in axes]
    order = order[:first] + axes + [axis for axis in order[first:] if axis not in axes]
    x, last = x.transposed(order), first + len(axes)
    outer, middle, inner = x.array.shape[:first], x.array.shape[first:last], x.array.shape[last:]
    array = x.array.reshape(math.prod(outer), math.prod(middle), math.prod(inner))
    y = x.holding(_middle_reduced(x.computed, array, how), (*outer, *[1] * len(axes), *inner))
    return y.transposed(np.argsort(order).tolist())


def _middle_reduced(source: Source, array: Array, how: str) -> Source:
    """Reduce the middle axis of (outer, count, depth)."""
    outer, count, depth = array.shape
    is_by_channel = (
        depth == 1 and count == source.spec.depth and arranging.picked(source, array) is source
    )
    if how == "sum" and is_by_channel and source.can_take_in(layers.Multiply):
        return Source(layers.Dot(), *source.inputs)
    if how == "max" and (depth == 1 or source.varies):
        rows = arranging.picked(source, array.transpose(0, 2, 1))
        if rows.spec.depth % count:
            rows = rows.reshaped((rows.size,))
        return rows.then(layers.Maxout(count))
    if source.varies:
        sums = np.kron(np.eye(outer), np.kron(np.ones((count, 1)), np.eye(depth)))
        layer = layers.Dense(outer * depth, bias=False)
        layer.trainable = False
        return arranging.arranged(source, array.ravel()).then(
            layer, W=sums / (count if how == "mean" else 1)
        )
    whole = arranging.picked(source, array)
    if whole.shape == (count, depth) and outer == 1:
        return whole.then(layers.SequencePool(how))
    if outer == 1 and len(whole.shape) == 3 and whole.spec.depth == depth:
        result = whole.then(layers.GlobalMaxPool() if how == "max" else layers.GlobalAvgPool())
    else:
        pool = layers.MaxPool if how == "max" else layers.AvgPool
        result = whole.reshaped(array.shape).then(pool((1, count)))
    return result.then(layers.Rescale(count)) if how == "sum" else result


def _log_sum_exp(x: Tracked, axes: Sequence[int]) -> Tracked:
    top = reduced(x, axes, "max")
    return added(activated(reduced(activated(subtracted(x, top), "exp"), axes, "sum"), "log"), top)


REDUCTIONS: dict[str, Callable[[Tracked, Sequence[int]], Tracked]] = {
    "ReduceMean": lambda x, axes: reduced(x, axes, "mean"),
    "ReduceSum": lambda x, axes: reduced(x, axes, "sum"),
    "ReduceMax": lambda x, axes: reduced(x, axes, "max"),
    "ReduceMin": lambda x, axes: times(reduced(times(x, -1), axes, "max"), -1),
    "ReduceL1": lambda x, axes: reduced(activated(x, "abs"), axes, "sum"),
    "ReduceL2": lambda x, axes: activated(reduced(raised(x, 2), axes, "sum"), "sqrt"),
    "ReduceSumSquare": lambda x, axes: reduced(raised(x, 2), axes, "sum"),
    "ReduceLogSumExp": _log_sum_exp,
}


def axes_of(node: OnnxNode, x: Tracked) -> list[int]:
    every = () if node.attribute("noop_with_empty_axes") else range(x.rank)
    return sorted({x.axis(axis) for axis in node.setting("axes", 1) or every})


@operator("ReduceProd", *REDUCTIONS)
def _reduce(node: OnnxNode) -> Tracked:
    x, axes = node[0], axes_of(node, node[0])
    is_known = x.is_constant and (x.array.dtype != object or node.op == "ReduceProd")
    if is_known and node.op in CONSTANT_REDUCTIONS:
        x.require_fixed(*axes)
        y = x.with_array(CONSTANT_REDUCTIONS[node.op](x.array, axis=tuple(axes), keepdims=True))
    elif node.op in REDUCTIONS:
        y = REDUCTIONS[node.op](x, axes)
    else:
        raise ValueError("jitnet has no layer for this operator.")
    return y if node.attribute("keepdims") else y.squeezed(*axes)
