"""Arithmetic between two results, or between a result and a constant."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import (
    as_it_lies,
    beside,
    by_channel,
    compacted,
    each_number,
    made_by_layers,
)
from jitnet.formats.onnx.reader.idioms import scalar
from jitnet.formats.onnx.reader.node import Node, numbers_of, operator
from jitnet.formats.onnx.reader.operators.constants import fold
from jitnet.formats.onnx.reader.operators.joining import bulk_of
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Cells, Tensor, broadcast, constant
from jitnet.layers.weighted import Weighted

NORMS = layers.LayerNorm, layers.RMSNorm, layers.GroupNorm
MOST_POWER = 16


def merged(layer: layers.Layer, a: Tensor, b: Tensor) -> Tensor:
    """Apply a layer of two inputs number by number, with ONNX's broadcasting."""
    near = max(a, b, key=bulk_of).computed
    a, b = broadcast(*(made_by_layers(x, near) if x.is_constant else x for x in (a, b)))
    is_swapped = bulk_of(b) > bulk_of(a)
    lead, other = (compacted(b), a) if is_swapped else (compacted(a), b)
    sources = [lead.computed, beside(other.computed, as_it_lies(lead, other.cells))]
    if a.cells is b.cells and a.source is b.source:
        sources[1] = sources[0]
    source = Source(layer, *(sources[::-1] if is_swapped else sources))
    channels = other.channels if lead.channels is None else lead.channels
    return replace(lead, source=source, channels=channels, filling=None)


def with_constant(x: Tensor, values: Tensor) -> tuple[Tensor, Cells]:
    """Return x as a whole result, and a constant for it: one number, one for each channel, or
    failing that, one for each number of x, which is then flat."""
    x, spread = broadcast(x, values)
    x = compacted(x)
    if values.cells.size == 1:
        return x, numbers_of(values.cells).reshape(())
    numbers = as_it_lies(x, numbers_of(spread.cells))
    if (row := by_channel(numbers)) is not None:
        return x, row
    return replace(x, source=x.computed.reshaped((numbers.size,))), numbers.ravel()


def shifted(x: Tensor, offset: Tensor) -> Tensor:
    """Add a constant, as the bias of the layer before if that can take one."""
    x, numbers = with_constant(x, offset)
    source, row = x.computed, np.broadcast_to(numbers, x.computed.spec.depth)
    before = source.inputs[0] if isinstance(source.maker, layers.Flatten) else source
    if before is not source and before.spec.steps and numbers.ndim:
        table = numbers.reshape(before.shape)
        return x.with_source(before.then(layers.Positions(len(table)), W=table))
    name = "output.b" if isinstance(source.maker, layers.Attention) else "b"
    is_open = source.can_take_in(Weighted, layers.Attention) and source.maker.trainable
    is_bias = numbers.size == row.size and not offset.marks  # a first state is one for each sample
    if is_open and is_bias and not np.any(source.weights.get(name, 0)):
        return x.with_source(source.amended({name: row}, bias=True))
    if source.can_take_in(layers.LayerNorm, layers.GroupNorm) and "beta" not in source.weights:
        options = {"bias": True} if isinstance(source.maker, layers.LayerNorm) else {}
        return x.with_source(source.amended({"beta": row}, **options))
    if source.can_take_in(layers.Rescale) and not np.any(source.maker.offset):
        return x.with_source(source.amended({}, offset=numbers))
    return x.with_source(source.then(layers.Rescale(1, numbers))) if numbers.any() else x


def scaled(x: Tensor, scale: Tensor) -> Tensor:
    """An offset before it stays apart: x - mean would lose its digits in x * s - mean * s."""
    x, numbers = with_constant(x, scale)
    source = x.computed
    if source.can_take_in(*NORMS) and not source.weights:
        return x.with_source(source.amended({"gamma": np.broadcast_to(numbers, source.spec.depth)}))
    return x if (numbers == 1).all() else x.with_source(source.then(layers.Rescale(numbers)))


def times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else multiplied(x, constant(factor))


def plus(x: Tensor, term: float) -> Tensor:
    return shifted(x, constant(term))


def activated(x: Tensor, name: str, alpha: float | None = None) -> Tensor:
    return each_number(x, layers.Activation(name, alpha=alpha))


def added(a: Tensor, b: Tensor) -> Tensor:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if a.is_constant:
        return fold("Add", a, b)
    return shifted(a, b) if b.is_constant else merged(layers.Add(), a, b)


def subtracted(a: Tensor, b: Tensor) -> Tensor:
    if b.is_constant:
        return shifted(a, replace(b, cells=-numbers_of(b.cells)))
    return shifted(times(b, -1), a) if a.is_constant else merged(layers.Subtract(), a, b)


def multiplied(a: Tensor, b: Tensor) -> Tensor:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if a.is_constant:
        return fold("Mul", a, b)
    return scaled(a, b) if b.is_constant else merged(layers.Multiply(), a, b)


def divided(a: Tensor, b: Tensor) -> Tensor:
    if not b.is_constant:
        return merged(layers.Divide(), a, b)
    x, std = with_constant(a, b)
    shift = x.computed
    if shift.can_take_in(layers.Rescale) and shift.maker.scale == 1 and (std > 0).all():
        layer = layers.Standardize(mean=np.negative(shift.maker.offset), std=std)
        return x.with_source(shift.inputs[0].then(layer))
    return scaled(x, replace(b, cells=1 / numbers_of(b.cells).astype(np.float64)))


def clipped(x: Tensor, low: float | None, high: float | None) -> Tensor:
    usual: dict[Any, str] = {
        (0, None): "relu",
        (0, 6): "relu6",
        (-1, 1): "hardtanh",
        (None, None): "identity",
    }
    if (low, high) in usual:
        return activated(x, usual[low, high])
    return each_number(x, layers.Clip(low, high))


def larger(a: Tensor, b: Tensor) -> Tensor:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if scalar(b) is not None:
        return clipped(broadcast(a, b)[0], scalar(b), None)
    return merged(layers.Maximum(), a, b)


def smaller(a: Tensor, b: Tensor) -> Tensor:
    a, b = sorted((a, b), key=lambda x: x.is_constant)
    if scalar(b) is not None:
        return clipped(broadcast(a, b)[0], None, scalar(b))
    return times(larger(times(a, -1), times(b, -1)), -1)


def raised(x: Tensor, power: float) -> Tensor:
    if power < 0:
        return divided(constant(1.0), raised(x, -power))
    if power in (0.5, 3):
        return activated(x, "sqrt" if power == 0.5 else "cube")
    if power != int(power):  # a negative base gives NaN either way
        return activated(times(activated(x, "log"), power), "exp")
    if not 1 <= power <= MOST_POWER:
        raise ValueError(f"jitnet has no layer for a power of {power}.")
    return functools.reduce(multiplied, [compacted(x)] * int(power))


BINARY = {"Sub": subtracted, "Div": divided, "Mul": multiplied, "Max": larger, "Min": smaller}


@operator("Add", "Sum", "Mean", *BINARY)
def _arithmetic(node: Node) -> Tensor:
    inputs = node.all_inputs()
    if len(inputs) > 2:
        inputs.sort(key=lambda x: x.is_constant)
    total = functools.reduce(BINARY.get(node.op, added), inputs)
    return times(total, 1 / len(inputs)) if node.op == "Mean" else total


@operator("Pow")
def _power(node: Node) -> Tensor:
    if (power := scalar(node[1])) is None:
        raise ValueError("its exponent must be one constant number.")
    return raised(broadcast(node[0], node[1])[0], power)


@operator("Neg")
def _negative(node: Node) -> Tensor:
    return times(node[0], -1)


@operator("Reciprocal")
def _reciprocal(node: Node) -> Tensor:
    return raised(node[0], -1)
