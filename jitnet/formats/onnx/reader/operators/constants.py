"""Constants, and the arithmetic on them and on shapes that is done once, while loading."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats.onnx.reader.node import OnnxNode, idiom, numbers_of, operator, scalar
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import (
    FLOATS,
    Array,
    FreeAxis,
    Tracked,
    aligned,
    constant,
    is_always_above,
    is_free,
    numbered,
    quotient,
    require_room,
    split_sizes,
)

PLACES = "the place of each step"  # the source of 0, 1, 2 and so on along varying steps
# How far a key is before its query. The two ends stand for all that are further.
DISTANCES = np.array([-(2**31), *range(-(2**14), 2**14 + 1), 2**31])


class Diagonals(NamedTuple):
    """A matrix of queries by keys, with one value for each of the `DISTANCES`."""

    values: Array
    what: str = "a matrix of steps by steps"


class MovedPlaces(NamedTuple):
    by: int
    what: str = "the place of each step plus a number"


class PlacesSkippingPad(NamedTuple):
    own: int  # the place of the padding id, which is not counted
    what: str = "places that skip the padding id"


class StepRows(NamedTuple):
    """Each step's own row of a table. The operand's array lists columns of it."""

    table: Array
    skips_pad: bool = False
    what: str = "a table of positions"


def tells_places(x: Tracked) -> bool:
    return x.source is PLACES or isinstance(x.source, PlacesSkippingPad)


def are_places(places: Tracked, x: Tracked, axis: int) -> bool:
    if places.shape != (x.shape[axis],):
        return False
    if is_free(x.shape[axis]):
        return places.source is PLACES and x.is_along_steps(axis)
    return places.is_constant and np.array_equal(places.array, np.arange(x.shape[axis]))


def is_steps_by_steps(x: Tracked) -> bool:
    """Whether x's last two axes are the same varying steps, and no other axis is."""
    steps = [free for free in x.free_axes if not free.is_batch]
    if [free.axis for free in steps] != [x.rank - 2, x.rank - 1]:
        return False
    return x.shape[-2:] == (steps[0].size,) * 2 == (steps[1].size,) * 2


def by_distance(matrix: Array) -> Array | None:
    """Return a square's value at each of the `DISTANCES`, if its diagonals have one each."""
    if matrix.ndim < 2 or not 1 < (side := matrix.shape[-1]) == matrix.shape[-2]:
        return None
    first = matrix[(0,) * (matrix.ndim - 2)]
    if (matrix != first).any() or (first[1:, 1:] != first[:-1, :-1]).any():
        return None
    diagonals = np.append(first[0, :0:-1], first[:, 0])
    return np.asarray(diagonals.take(DISTANCES + side - 1, mode="clip"))


def rows_at(table: Array, places: Tracked) -> Tracked:
    skips_pad = places.source is not PLACES
    if skips_pad and places.source.own != len(table) - 1:
        raise ValueError("the padding id's place must be the last in its table.")
    array = numbered(table.shape[1:]).reshape(places.array.shape + table.shape[1:])
    return Tracked(array, places.free_axes, StepRows(table.reshape(len(table), -1), skips_pad))


def _cut_square(rows: Tracked, axis: int, steps: int) -> Tracked | None:
    """A mask for the longest text is cut to the steps along its rows, and then its columns."""
    table, free_axes = rows.source.table, (*rows.free_axes, FreeAxis(axis, steps))
    square = rows.with_axes(np.zeros((1,) * rows.rank, np.int32), free_axes)
    is_whole = np.array_equal(rows.array.ravel(), np.arange(rows.array.shape[axis]))
    if not is_whole or axis != rows.rank - 1 or not is_steps_by_steps(square):
        return None
    values = by_distance(table)
    return None if values is None else replace(square, source=Diagonals(values))


def first_rows(x: Tracked, axis: int, part: slice) -> Tracked:
    """Cut a constant to the number of steps."""
    _, free_axes = split_sizes([part.stop])
    is_steps = len(free_axes) == 1 and not free_axes[0].is_batch
    is_steps = is_steps and (part.start, part.step) == (0, 1)
    if is_steps and isinstance(x.source, StepRows) and (square := _cut_square(x, axis, part.stop)):
        return square
    if not (x.is_constant and not x.free_axes and is_steps):
        raise ValueError("it cuts at a size that the model leaves free; pass input_shape.")
    free_axes = (free_axes[0]._replace(axis=axis),)
    if x.array.dtype.kind == "i" and np.array_equal(x.array.ravel(), np.arange(x.shape[axis])):
        return Tracked(x.array.take([0], axis), free_axes, PLACES)
    table = np.moveaxis(numbers_of(x.array), axis, 0)
    array = np.expand_dims(numbered(table.shape[1:]), axis)
    return Tracked(array, free_axes, StepRows(table.reshape(len(table), -1)))


def _divided(a: Array, b: Array) -> Any:
    """Whole numbers round towards 0."""
    if a.dtype.kind not in "iuO":
        return a / b
    return abs(a) // abs(b) * np.sign(a) * np.sign(b)


AS_IN_NUMPY = "Abs Add Ceil Cos Equal Exp Floor Greater Less Log Mod Reciprocal Sin Sqrt Tanh Where"
FOLDS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op.lower()) for op in AS_IN_NUMPY.split()},
    "And": np.logical_and,
    "Div": _divided,
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: functools.reduce(np.maximum, arrays),
    "Min": lambda *arrays: functools.reduce(np.minimum, arrays),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": np.subtract,
    "Sum": lambda *arrays: functools.reduce(np.add, arrays),
}
NEEDS_FIXED_SIZES = (
    "it computes with a size that the model leaves free; pass input_shape to fix the steps, "
    "or export the model with a batch of 1."
)


def _has_free_sizes(array: Array) -> bool:
    return array.dtype == object and any(map(is_free, array.flat))


def can_fold(node: OnnxNode) -> bool:
    return node.op in FOLDS and all(
        x is not None and (x.is_constant or isinstance(x.source, Diagonals)) for x in node.inputs
    )


def fold(op: str, *inputs: Tracked) -> Tracked:
    operands = aligned(*map(Tracked.widened, inputs))
    if matrix := next((x for x in operands if x.source), None):
        if not is_steps_by_steps(matrix) or any(x.array.size > 1 for x in operands):
            raise ValueError(NEEDS_FIXED_SIZES)
        values = (x.source.values if x.source else x.array.reshape(()) for x in operands)
        return replace(matrix, source=Diagonals(FOLDS[op](*values)))
    arrays = list(np.broadcast_arrays(*(x.array for x in operands)))
    free_axes = operands[0].free_axes
    if any(map(_has_free_sizes, arrays)):
        each_term = zip(*(a.ravel().tolist() for a in arrays), strict=True)
        results = [_on_free_sizes(op, *terms) for terms in each_term]
        return constant(np.array(results, object).reshape(arrays[0].shape), free_axes)
    arrays = [constant(array).array for array in arrays]
    array = np.asarray(FOLDS[op](*arrays))
    dtype = arrays[1 if op == "Where" else 0].dtype
    return Tracked(array if array.dtype == bool else array.astype(dtype), free_axes)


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
def _sides_to_expand(sides: Tracked, marker: Tracked, kept: Tracked) -> Tracked | None:
    """PyTorch marks a side that stays with -1, which no free size is."""
    if not all(x.is_constant and not x.free_axes for x in (sides, marker, kept)):
        return None
    if sides.array.dtype != object or (marker.array != -1).any():
        return None
    return constant(np.where(sides.array == marker.array, kept.array, sides.array))


@operator("Shape")
def _shape(node: OnnxNode) -> Tracked:
    sides = node[0].shape[node.attribute("start") : node.attribute("end")]
    return constant(np.array(sides, object))


@operator("Size")
def _size(node: OnnxNode) -> Tracked:
    return constant(np.array(math.prod(node[0].shape), object))


@operator("ConstantOfShape")
def _filled(node: OnnxNode) -> Tracked:
    sides, free_axes = split_sizes(node.constant(0).tolist())
    value = node.attribute("value", np.zeros(1, np.float32)).reshape(())
    return Tracked(np.broadcast_to(value, sides), free_axes)


@operator("Range")
def _range(node: OnnxNode) -> Tracked:
    start, stop, step = (node.constant(number).item() for number in range(3))
    if (start, step) == (0, 1) and is_free(stop):
        sides, free_axes = split_sizes([stop])
        if not free_axes[0].is_batch:
            return Tracked(np.zeros(sides, np.int64), free_axes, PLACES)
    require_room([count := max(math.ceil((stop - start) / step), 0)])
    return Tracked((start + step * np.arange(count)).astype(constant(node.constant(0)).array.dtype))


@operator("Trilu")
def _triangle(node: OnnxNode) -> Tracked:
    x, is_upper, shift = node[0], node.attribute("upper"), node.setting("k", 1, [0])[0]
    is_even = x.is_constant and x.array.size == 1
    if is_steps_by_steps(x) and (is_even or isinstance(x.source, Diagonals)):
        values = x.array.reshape(()) if is_even else x.source.values
        is_kept = -shift >= DISTANCES if is_upper else -shift <= DISTANCES
        return replace(x, source=Diagonals(np.where(is_kept, values, np.zeros_like(values))))
    return x.with_array((np.triu if is_upper else np.tril)(node.constant(0), shift))


def _offset_of(x: Tracked) -> int | None:
    """Return what has been added to the places of the steps, if x is those."""
    if x.array.size > 1 or not x.steps or x.shape[x.steps.axis] != x.steps.size:
        return None
    return 0 if x.source is PLACES else x.source.by if isinstance(x.source, MovedPlaces) else None


@idiom(("Add:node", "x", "term"), ("Sub:node", "x", "term"))
def _moved_places(node: OnnxNode, x: Tracked, term: Tracked) -> Tracked | None:
    offset, number = _offset_of(x), scalar(term)
    if offset is None or type(number) is not int or abs(number) >= 2**30 or term.free_axes:
        return None
    offset += number if node.op == "Add" else -number
    return replace(aligned(x, term)[0], source=MovedPlaces(offset) if offset else PLACES)


COMPARING = "Sub", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"


@idiom(*((f"{op}:node", "a", "b") for op in COMPARING))
def _compared_places(node: OnnxNode, a: Tracked, b: Tracked) -> Tracked | None:
    first, second = _offset_of(a), _offset_of(b)
    if first is None or second is None or not is_steps_by_steps(y := aligned(a, b)[0]):
        return None
    distances = DISTANCES if a.shape[-1] == 1 else -DISTANCES
    return replace(y, source=Diagonals(FOLDS[node.op](distances + first, np.array(second))))


@operator("Cast", "CastLike")
def _cast(node: OnnxNode) -> Tracked:
    """A layer's result stays float32, whichever float the model asks for."""
    x, dtype = node[0], node.dtype
    node.ignore(1, "to")
    if dtype is None:
        raise ValueError("its type is unknown.")
    is_integer = dtype in (np.int32, np.int64)
    if isinstance(x.source, Diagonals):
        return replace(x, source=Diagonals(x.source.values.astype(dtype)))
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
