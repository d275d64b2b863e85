"""Constants, and the arithmetic on them and on shapes that is done once, while loading."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats.onnx.reader.idioms import idiom
from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.sizes import (
    is_always_above,
    is_free,
    quotient,
    require_room,
    split_sizes,
)
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Cells, Tensor, aligned, constant

PLACES = "the place of each step"  # the source of 0, 1, 2 and so on along varying steps


class Triangle(NamedTuple):
    """A matrix of steps by steps, with one value up to its diagonal and another beyond it."""

    values: Cells

    def __str__(self) -> str:
        return "a triangle of steps by steps"


def _divided(a: Cells, b: Cells) -> Any:
    """Whole numbers round towards 0."""
    if a.dtype.kind not in "iuO":
        return a / b
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


def _of_all(function: Callable[[Cells, Cells], Any]) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(function, arrays)


FOLDS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": _divided,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": _of_all(np.maximum),
    "Min": _of_all(np.minimum),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Sum": _of_all(np.add),
    "Tanh": np.tanh,
    "Where": np.where,
}
NEEDS_FIXED_SIZES = (
    "it computes with a size that the model leaves free; pass input_shape to fix the steps, "
    "or export the model with a batch of 1."
)


def can_fold(node: Node) -> bool:
    return node.op in FOLDS and all(
        x is not None and (x.is_constant or isinstance(x.source, Triangle)) for x in node.inputs
    )


def fold(op: str, *inputs: Tensor) -> Tensor:
    operands = aligned(*inputs)
    if triangle := next((x for x in operands if x.source), None):
        values = (x.source.values if x.source else x.cells.reshape(()) for x in operands)
        return replace(triangle, source=Triangle(FOLDS[op](*values)))
    arrays, marks = list(np.broadcast_arrays(*(x.cells for x in operands))), operands[0].marks
    if any(array.dtype == object and any(map(is_free, array.flat)) for array in arrays):
        results = [
            _on_free_sizes(op, *terms)
            for terms in zip(*(a.ravel().tolist() for a in arrays), strict=True)
        ]
        return replace(constant(np.array(results, object).reshape(arrays[0].shape)), marks=marks)
    arrays = [constant(array).cells for array in arrays]
    cells = np.asarray(FOLDS[op](*arrays))
    dtype = arrays[1 if op == "Where" else 0].dtype
    return Tensor(cells if cells.dtype == bool else cells.astype(dtype), marks)


def _on_free_sizes(op: str, *terms: Any) -> Any:
    """Work out one number. Where free sizes cancel, what is left need not be the same for all."""
    if not any(map(is_free, terms)):
        return FOLDS[op](*map(np.array, terms)).item()
    if any(isinstance(term, float) for term in terms):
        raise ValueError(NEEDS_FIXED_SIZES)
    are_equal = len(set(terms)) == 1
    if op in ("Max", "Min") and are_equal:
        return terms[0]
    if op == "Equal" and (are_equal or is_always_above(max(terms), min(terms))):
        return are_equal
    if op == "Div" and (terms[0] % terms[1] == 0 or not is_free(terms[1])):
        return quotient(*terms) if is_free(terms[0]) else 0
    if op in ("Add", "Sub", "Neg", "Abs", "Mul", "Where"):
        result = FOLDS[op](*(np.array([term], object) for term in terms)).item()
        if op in ("Mul", "Where") or is_free(result):
            return result
    raise ValueError(NEEDS_FIXED_SIZES)


@idiom(("Where", ("Equal", "sides", "marker"), "kept", "sides"))
def _sides_to_expand(sides: Tensor, marker: Tensor, kept: Tensor) -> Tensor | None:
    """PyTorch marks a side that stays with -1, which no free size is."""
    if not all(x.is_constant and not x.marks for x in (sides, marker, kept)):
        return None
    if sides.cells.dtype != object or (marker.cells != -1).any():
        return None
    return constant(np.where(sides.cells == marker.cells, kept.cells, sides.cells))


@operator("Shape")
def _shape(node: Node) -> Tensor:
    return constant(
        np.array(node[0].shape[node.attribute("start") : node.attribute("end")], object)
    )


@operator("Size")
def _size(node: Node) -> Tensor:
    return constant(np.array(math.prod(node[0].shape), object))


@operator("ConstantOfShape")
def _filled(node: Node) -> Tensor:
    sides, marks = split_sizes(node.constant(0).tolist())
    value = node.attribute("value", np.zeros(1, np.float32)).reshape(())
    return Tensor(np.broadcast_to(value, sides), marks)


@operator("Range")
def _range(node: Node) -> Tensor:
    start, stop, step = (node.constant(number).item() for number in range(3))
    if (start, step) == (0, 1) and is_free(stop):
        sides, marks = split_sizes([stop])
        if not marks[0].is_batch:
            return Tensor(np.zeros(sides, np.int64), marks, PLACES)
    require_room([count := max(math.ceil((stop - start) / step), 0)])
    return Tensor((start + step * np.arange(count)).astype(constant(node.constant(0)).cells.dtype))


@operator("Trilu")
def _triangle(node: Node) -> Tensor:
    x, is_upper, shift = node[0], node.attribute("upper"), node.setting("k", 1, [0])[0]
    if x.is_constant and [mark.axis for mark in x.marks] == [x.rank - 2, x.rank - 1]:
        is_square = x.marks[0].size == x.marks[1].size and not x.marks[0].is_batch
        if is_square and x.cells.size == 1 and shift == is_upper:
            values = np.append(x.cells, np.zeros_like(x.cells))
            return replace(x, source=Triangle(values[::-1] if is_upper else values))
    node.constant(0)
    return x.with_cells((np.triu if is_upper else np.tril)(x.cells, shift))


@operator("Cast", "CastLike")
def _cast(node: Node) -> Tensor:
    """A layer's result stays float32, whichever float the model asks for."""
    x, dtype = node[0], node.dtype
    node.ignore(1, "to")
    if dtype is None:
        raise ValueError("its type is unknown.")
    is_integer = dtype in (np.int32, np.int64)
    if isinstance(x.source, Triangle):
        return replace(x, source=Triangle(x.source.values.astype(dtype)))
    if x.is_constant and x.cells.dtype == object and any(map(is_free, x.cells.flat)):
        if not is_integer:
            raise ValueError(NEEDS_FIXED_SIZES)
        return x
    if x.is_constant:
        return replace(x, cells=x.cells.astype(dtype))
    if dtype.name in ("float16", "bfloat16", "float32", "float64") or (
        is_integer and (not isinstance(x.source, Source) or x.source.spec.ids)
    ):
        return x
    raise ValueError(f"it rounds to {dtype}, and jitnet's layers work on float32.")
