"""Constants, and the arithmetic on them and on shapes that is done once, while loading."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats.onnx.reader.node import OnnxNode, idiom, numbers_of, operator
from jitnet.formats.onnx.reader.operand import (
    FLOATS,
    Array,
    Operand,
    aligned,
    constant,
    is_always_above,
    is_free,
    numbered,
    quotient,
    require_room,
    split_sizes,
)
from jitnet.formats.onnx.reader.source import Source

PLACES = "the place of each step"  # the source of 0, 1, 2 and so on along varying steps


class Triangle(NamedTuple):
    """A matrix of steps by steps, with one value up to its diagonal and another beyond it."""

    values: Array

    def __str__(self) -> str:
        return "a triangle of steps by steps"


class StepRows(NamedTuple):
    """Each step's own row of a table. The operand's array lists columns of it."""

    table: Array

    def __str__(self) -> str:
        return "a table of positions"


def are_places(places: Operand, x: Operand, axis: int) -> bool:
    if places.shape != (x.shape[axis],):
        return False
    if is_free(x.shape[axis]):
        return places.source is PLACES and x.is_along_steps(axis)
    return places.is_constant and np.array_equal(places.array, np.arange(x.shape[axis]))


def rows_at(table: Array, places: Operand) -> Operand:
    array = numbered(table.shape[1:]).reshape(places.array.shape + table.shape[1:])
    return Operand(array, places.free_axes, StepRows(table.reshape(len(table), -1)))


def first_rows(x: Operand, axis: int, part: slice) -> Operand:
    """Cut a constant to the number of steps."""
    _, free_axes = split_sizes([part.stop])
    is_steps = len(free_axes) == 1 and not free_axes[0].is_batch
    if not (x.is_constant and not x.free_axes and is_steps and (part.start, part.step) == (0, 1)):
        raise ValueError("it cuts at a size that the model leaves free; pass input_shape.")
    free_axes = (free_axes[0]._replace(axis=axis),)
    if x.array.dtype.kind == "i" and np.array_equal(x.array.ravel(), np.arange(x.shape[axis])):
        return Operand(x.array.take([0], axis), free_axes, PLACES)
    table = np.moveaxis(numbers_of(x.array), axis, 0)
    array = np.expand_dims(numbered(table.shape[1:]), axis)
    return Operand(array, free_axes, StepRows(table.reshape(len(table), -1)))


def _divided(a: Array, b: Array) -> Any:
    """Whole numbers round towards 0."""
    if a.dtype.kind not in "iuO":
        return a / b
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


def _of_all(function: Callable[[Array, Array], Any]) -> Callable[..., Any]:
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


def _has_free_sizes(array: Array) -> bool:
    return array.dtype == object and any(map(is_free, array.flat))


def can_fold(node: OnnxNode) -> bool:
    return node.op in FOLDS and all(
        x is not None and (x.is_constant or isinstance(x.source, Triangle)) for x in node.inputs
    )


def fold(op: str, *inputs: Operand) -> Operand:
    operands = aligned(*map(Operand.widened, inputs))
    if triangle := next((x for x in operands if x.source), None):
        values = (x.source.values if x.source else x.array.reshape(()) for x in operands)
        return replace(triangle, source=Triangle(FOLDS[op](*values)))
    arrays = list(np.broadcast_arrays(*(x.array for x in operands)))
    free_axes = operands[0].free_axes
    if any(map(_has_free_sizes, arrays)):
        each_term = zip(*(a.ravel().tolist() for a in arrays), strict=True)
        results = [_on_free_sizes(op, *terms) for terms in each_term]
        return constant(np.array(results, object).reshape(arrays[0].shape), free_axes)
    arrays = [constant(array).array for array in arrays]
    array = np.asarray(FOLDS[op](*arrays))
    dtype = arrays[1 if op == "Where" else 0].dtype
    return Operand(array if array.dtype == bool else array.astype(dtype), free_axes)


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
def _sides_to_expand(sides: Operand, marker: Operand, kept: Operand) -> Operand | None:
    """PyTorch marks a side that stays with -1, which no free size is."""
    if not all(x.is_constant and not x.free_axes for x in (sides, marker, kept)):
        return None
    if sides.array.dtype != object or (marker.array != -1).any():
        return None
    return constant(np.where(sides.array == marker.array, kept.array, sides.array))


@operator("Shape")
def _shape(node: OnnxNode) -> Operand:
    sides = node[0].shape[node.attribute("start") : node.attribute("end")]
    return constant(np.array(sides, object))


@operator("Size")
def _size(node: OnnxNode) -> Operand:
    return constant(np.array(math.prod(node[0].shape), object))


@operator("ConstantOfShape")
def _filled(node: OnnxNode) -> Operand:
    sides, free_axes = split_sizes(node.constant(0).tolist())
    value = node.attribute("value", np.zeros(1, np.float32)).reshape(())
    return Operand(np.broadcast_to(value, sides), free_axes)


@operator("Range")
def _range(node: OnnxNode) -> Operand:
    start, stop, step = (node.constant(number).item() for number in range(3))
    if (start, step) == (0, 1) and is_free(stop):
        sides, free_axes = split_sizes([stop])
        if not free_axes[0].is_batch:
            return Operand(np.zeros(sides, np.int64), free_axes, PLACES)
    require_room([count := max(math.ceil((stop - start) / step), 0)])
    return Operand((start + step * np.arange(count)).astype(constant(node.constant(0)).array.dtype))


@operator("Trilu")
def _triangle(node: OnnxNode) -> Operand:
    x, is_upper, shift = node[0], node.attribute("upper"), node.setting("k", 1, [0])[0]
    if x.is_constant and [free.axis for free in x.free_axes] == [x.rank - 2, x.rank - 1]:
        is_square = x.free_axes[0].size == x.free_axes[1].size and not x.free_axes[0].is_batch
        if is_square and x.array.size == 1 and shift == is_upper:
            values = np.append(x.array, np.zeros_like(x.array))
            return replace(x, source=Triangle(values[::-1] if is_upper else values))
    node.constant(0)
    return x.with_array((np.triu if is_upper else np.tril)(x.array, shift))


@operator("Cast", "CastLike")
def _cast(node: OnnxNode) -> Operand:
    """A layer's result stays float32, whichever float the model asks for."""
    x, dtype = node[0], node.dtype
    node.ignore(1, "to")
    if dtype is None:
        raise ValueError("its type is unknown.")
    is_integer = dtype in (np.int32, np.int64)
    if isinstance(x.source, Triangle):
        return replace(x, source=Triangle(x.source.values.astype(dtype)))
    if x.is_constant and _has_free_sizes(x.array):
        if not is_integer:
            raise ValueError(NEEDS_FIXED_SIZES)
        return x
    if x.is_constant and x.rank > 1 and dtype == np.float32 and x.array.dtype.name in FLOATS[:2]:
        return replace(x, is_widened=True)
    if x.is_constant:
        return replace(x, array=x.array.astype(dtype, copy=False))
    holds_integers = not isinstance(x.source, Source) or x.source.spec.ids
    if dtype.name in FLOATS or (is_integer and holds_integers):
        return x
    raise ValueError(f"it rounds to {dtype}, and jitnet's layers work on float32.")
