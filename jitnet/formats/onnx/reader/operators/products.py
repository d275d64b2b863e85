"""Matrix products and look-ups in tables."""

from dataclasses import replace

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import along, is_whole, picked
from jitnet.formats.onnx.reader.node import OnnxNode, as_stored, idiom, numbers_of, operator, scalar
from jitnet.formats.onnx.reader.operators.arithmetic import added, multiplied, reduced, times
from jitnet.formats.onnx.reader.operators.constants import rows_at, tells_places
from jitnet.formats.onnx.reader.operators.layout import gathered
from jitnet.formats.onnx.reader.source import ROWS, Source
from jitnet.formats.onnx.reader.tracked import ZERO, Array, Tracked, aligned, constant, require_room

MOST_PAIRS = 1 << 20  # in a product of two results, which holds all its terms at once


def product(x: Tracked, matrix: Array, axis: int = -1, trainable: bool = True) -> Tracked:
    """Multiply one axis of x by a constant matrix of (its size, units)."""
    axis = x.axis(axis)
    x.require_fixed(axis)
    if x.shape[axis] != len(matrix):
        raise ValueError(f"its input has {x.shape[axis]} features, and its weights {len(matrix)}.")

    def work(x: Tracked) -> Tracked:
        if x.is_constant:
            require_room((x.array.size // len(matrix), matrix.shape[1]))
            return replace(x, array=numbers_of(x.array) @ numbers_of(matrix))
        source = _weighted(x, matrix)
        source.maker.trainable = trainable
        return x.holding(source, (*x.array.shape[:-1], matrix.shape[1]))

    return along(x, [axis], work)


def _weighted(x: Tracked, matrix: Array) -> Source:
    (width, units), source, weights = matrix.shape, x.computed, {"W": matrix}
    if x.array.size == width and is_whole(x):  # reorder the weights, and not the data
        if (np.diff(rows := x.array.ravel()) < 0).any():
            weights[ROWS] = rows
        if source.spec.depth < width and source.spec.steps:
            source = source.reshaped((width,))
    else:
        source = picked(source, x.array)
        if x.rank > 3 and x.array.size > width and source.shape[2:] == (width,):
            return source.then(layers.Conv(units, 1, bias=False), W=matrix[None, None])
        shape = (width,) if source.size == width else (source.size // width, width)
        source = source.reshaped(shape)
    return source.then(layers.Dense(units, bias=False), **weights)


def matrix_product(a: Tracked, b: Tracked) -> Tracked:
    if b.rank == 1:
        return matrix_product(a, b.unsqueezed(1)).squeezed(-1)
    if a.rank == 1:
        return matrix_product(a.unsqueezed(0), b).squeezed(-2)
    if b.is_constant and b.rank == 2 and not b.free_axes:
        return product(a, as_stored(b.array))
    if a.is_constant and a.rank == 2 and not a.free_axes:
        return product(b, as_stored(a.array).T, -2)
    a, b = aligned(a.unsqueezed(-1), b.unsqueezed(-3))
    if a.shape[-2] != b.shape[-2]:
        raise ValueError("the sizes of its inputs do not fit each other.")
    if np.broadcast(a.array, b.array).size > MOST_PAIRS:
        raise ValueError("it is a large product of two results, and is not part of an attention.")
    return reduced(multiplied(a, b), [a.rank - 2], "sum").squeezed(-2)


@operator("MatMul")
def _matmul(node: OnnxNode) -> Tracked:
    return matrix_product(node[0], node[1])


@operator("Gemm")
def gemm(node: OnnxNode) -> Tracked:
    a = node[0].last_two_swapped() if node.attribute("transA") else node[0]
    b = node[1].last_two_swapped() if node.attribute("transB") else node[1]
    y, beta = matrix_product(a, times(b, node.attribute("alpha"))), node.attribute("beta")
    return y if (c := node.optional(2)) is None else added(y, times(c, beta))


@operator("Gather")
def _gather(node: OnnxNode) -> Tracked:
    x, indices, axis = node[0], node[1], node[0].axis(node.attribute("axis"))
    if indices.is_constant:
        y = gathered(x, node.constant(1), axis)
        return replace(y, array=constant(y.array).array)
    if axis:
        raise ValueError("jitnet looks ids up only along a table's first axis.")
    table = node.weights(0)
    if tells_places(indices):
        return rows_at(numbers_of(table), indices)
    return _embedded(table, indices)


IS_NEGATIVE = "Less", "ids", 0
FROM_THE_END = "Add", "ids", "count"
NEGATIVE_IDS = "Mul", ("Cast", IS_NEGATIVE), FROM_THE_END


@idiom(
    ("Add", NEGATIVE_IDS, ("Mul", "ids", ("Cast", ("Not", IS_NEGATIVE)))),
    ("Where", IS_NEGATIVE, FROM_THE_END, "ids"),
)
def _wrapped_ids(ids: Tracked, count: Tracked) -> Tracked | None:
    """Keras counts negative ids from the end of the table, and a net takes none."""
    are_ids = isinstance(ids.source, Source) and ids.source.spec.ids
    return ids if are_ids and scalar(count) is not None else None


def _embedded(table: Array, indices: Tracked) -> Tracked:
    """All the input's ids are looked up, whichever of them the model has chosen."""
    ids, rows = indices.computed, table.reshape(len(table), -1)
    if not ids.spec.ids or indices.array.min() == ZERO:
        raise ValueError("it looks up numbers that the model computes, and not ids of an input.")
    if len(rows) < ids.spec.ids:  # other columns of the input have more ids
        require_room((ids.spec.ids, rows.shape[1]))
        rows = np.pad(rows, [(0, ids.spec.ids - len(rows)), (0, 0)])
    source, width = ids.then(layers.Embedding(rows.shape[1]), W=rows), rows.shape[1]
    require_room((indices.array.size, width))
    array = indices.array[..., None] * width + np.arange(width, dtype=np.int32)
    return Tracked(array.reshape(indices.array.shape + table.shape[1:]), indices.free_axes, source)
