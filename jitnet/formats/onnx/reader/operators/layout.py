"""Operators that only move numbers about. They serve constants and layers' results alike."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators import positions, steps
from jitnet.formats.onnx.reader.operators.constants import Triangle
from jitnet.formats.onnx.reader.sizes import is_free, require_room, split_sizes
from jitnet.formats.onnx.reader.tensor import ZERO, Tensor, aligned

PAD_MODES = "constant", "edge", "reflect", "wrap"


@operator("Identity")
def _identity(node: Node) -> Tensor:
    return node[0]


@operator("Transpose")
def _transpose(node: Node) -> Tensor:
    if isinstance(node[0].source, Triangle):
        node[0].require_fixed(node[0].rank - 1)
    return node[0].transposed(node.attribute("perm", range(node[0].rank)[::-1]))


@operator("Reshape")
def _reshape(node: Node) -> Tensor:
    x, dims = node[0], node.constant(1).tolist()
    if not isinstance(dims, list):
        raise ValueError("its shape is one number, and not a list.")
    if not node.attribute("allowzero"):
        dims = [size or x.shape[axis] for axis, size in enumerate(dims)]
    if dims.count(-1) == 1:
        dims[dims.index(-1)] = math.prod(x.shape) // -math.prod(dims)
    if min(dims, default=0) < 0:
        raise ValueError("its shape has a negative side.")
    return x.reshaped(dims)


@operator("Flatten")
def _flatten(node: Node) -> Tensor:
    shape, axis = node[0].shape, node.attribute("axis")
    return node[0].reshaped([math.prod(shape[:axis]), math.prod(shape[axis:])])


@operator("Unsqueeze")
def _unsqueeze(node: Node) -> Tensor:
    return node[0].unsqueezed(*node.setting("axes", 1))


@operator("Squeeze")
def _squeeze(node: Node) -> Tensor:
    ones = [axis for axis, size in enumerate(node[0].shape) if size == 1]
    return node[0].squeezed(*node.setting("axes", 1) or ones)


@operator("Expand")
def _expand(node: Node) -> Tensor:
    sides, marks = split_sizes(node.constant(1).tolist())
    x, like = aligned(node[0], Tensor(np.broadcast_to(0, sides), marks))
    shape = np.broadcast_shapes(x.cells.shape, like.cells.shape)
    return replace(x, cells=np.broadcast_to(x.cells, shape))


@operator("Tile")
def _tile(node: Node) -> Tensor:
    x, repeats = node[0], node.constant(1).tolist()
    sides, marks = split_sizes(repeats)
    x.require_fixed(*(axis for axis, count in enumerate(repeats) if count != 1))
    if sum(mark.is_batch for mark in x.marks + marks) > 1:
        raise ValueError("it repeats each sample by the size of the batch, which no layer does.")
    require_room(np.multiply(x.cells.shape, sides).tolist())
    cells = np.tile(x.cells, sides)
    marks = tuple(mark._replace(inside=cells.shape[mark.axis]) for mark in marks)
    return replace(x, cells=cells, marks=tuple(sorted(x.marks + marks, key=lambda m: m.axis)))


def sliced(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    if x.is_along_steps(axis):
        return steps.sliced(x, slice(start, stop, step))
    size = x.shape[axis]
    is_endless = stop is None or (stop >= steps.ENDLESS and not is_free(stop))
    if (start or 0, step) == (0, 1) and (is_endless or stop == size):
        return x
    if is_free(start or 0) or is_free(stop or 0):
        return positions.first_rows(x, axis, slice(start, stop, step))
    if not is_free(size) and range(size)[start:stop:step] == range(size):
        return x
    x.require_fixed(axis)
    # Backwards from before the first cell, Python gives nothing, and ONNX starts at that cell.
    start = 0 if step < 0 and (start or 0) < -size else start
    return x.with_cells(x.cells[(slice(None),) * axis + (slice(start, stop, step),)])


@operator("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, stops = node[0], node.setting("starts", 1), node.setting("ends", 2)
    axes, strides = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4)
    for axis, *bounds in zip(axes, starts, stops, strides or [1] * len(starts), strict=True):
        x = sliced(x, x.axis(axis), *bounds)
    return x


def _pieces(x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    x.require_fixed(axis)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"its parts, {sizes}, do not make up the {x.shape[axis]} of its axis.")
    return [x.with_cells(cells) for cells in np.split(x.cells, np.cumsum(sizes)[:-1], axis)]


def _even_sizes(total: int, each: int) -> list[int]:
    return [min(each, total - start) for start in range(0, total, each)]


@operator("Split")
def _split(node: Node) -> tuple[Tensor, ...]:
    x, axis = node[0], node[0].axis(node.attribute("axis"))
    x.require_fixed(axis)
    each = -(x.shape[axis] // -node.attribute("num_outputs", len(node.output_names)))
    return tuple(_pieces(x, axis, node.setting("split", 1) or _even_sizes(x.shape[axis], each)))


@operator("SplitToSequence")
def _split_to_list(node: Node) -> list[Tensor]:
    x, axis, keeps = node[0], node[0].axis(node.attribute("axis")), node.attribute("keepdims")
    x.require_fixed(axis)
    given = None if node.optional(1) is None else node.constant(1).tolist()
    sizes = given if isinstance(given, list) else _even_sizes(x.shape[axis], given or 1)
    pieces = _pieces(x, axis, sizes)
    return pieces if keeps or given else [piece.squeezed(axis) for piece in pieces]


@operator("SequenceAt")
def _item(node: Node) -> Any:
    node.ignore(0)
    return node.inputs[0][node.constant(1).item()]


def gathered(x: Tensor, indices: Any, axis: int) -> Tensor:
    if x.is_along_steps(axis) and indices.size == 1:
        place = indices.item() - x.shape[axis] * is_free(indices.item())
        x = steps.sliced(x, slice(place, place + 1 or None, 1))
    else:
        x.require_fixed(axis)
        x = x.taken(np.arange(x.shape[axis])[indices.ravel()], axis)
    if indices.ndim == 0:
        return x.squeezed(axis)
    return x.reshaped([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def padded(x: Tensor, axis: int, before: int, after: int, mode: str = "constant") -> Tensor:
    """Negative amounts cut."""
    if min(before, after) < 0:
        x = sliced(x, axis, max(-before, 0), min(after, 0) or None)
    if (amounts := (max(before, 0), max(after, 0))) == (0, 0):
        return x
    if x.is_along_steps(axis) and mode == "constant":
        return steps.padded(x, *amounts)
    x.require_fixed(axis)
    require_room([x.shape[axis] + sum(amounts)])
    options: Any = {"mode": mode} | ({"constant_values": ZERO} if mode == "constant" else {})
    return x.taken(np.pad(np.arange(x.shape[axis]), amounts, **options), axis)


@operator("DepthToSpace", "SpaceToDepth")
def _blocks(node: Node) -> Tensor:
    x, block, is_by_channel = node[0], node.attribute("blocksize"), node.attribute("mode") == "CRD"
    n, depth, height, width = x.shape
    if node.op == "DepthToSpace":
        depth //= block * block
        parts = (depth, block, block) if is_by_channel else (block, block, depth)
        order = (0, 1, 4, 2, 5, 3) if is_by_channel else (0, 3, 4, 1, 5, 2)
        x, height, width = x.reshaped([n, *parts, height, width]), height * block, width * block
    else:
        depth, height, width = depth * block * block, height // block, width // block
        order = (0, 1, 3, 5, 2, 4) if is_by_channel else (0, 3, 5, 1, 2, 4)
        x = x.reshaped([n, x.shape[1], height, block, width, block])
    return replace(x.transposed(order).reshaped([n, depth, height, width]), channels=1)
