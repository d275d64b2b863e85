"""Operators that only move numbers about. They serve constants and layers' results alike."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader import arranging
from jitnet.formats.onnx.reader.node import OnnxNode, operator
from jitnet.formats.onnx.reader.operators.constants import Diagonals, first_rows
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import (
    ZERO,
    Array,
    FreeAxis,
    Tracked,
    aligned,
    broadcast,
    freed,
    is_free,
    numbered,
    require_room,
    split_sizes,
)
from jitnet.kernels.sequence.steps import Slide

PAD_MODES = "constant", "edge", "reflect", "wrap"
ENDLESS = 2**31 - 1  # exporters write at least this for a slice that runs to the end


@operator("Identity")
def _identity(node: OnnxNode) -> Tracked:
    return node[0]


@operator("Transpose")
def _transpose(node: OnnxNode) -> Tracked:
    if isinstance(node[0].source, Diagonals):
        node[0].require_fixed(node[0].rank - 1)
    return node[0].transposed(node.attribute("perm", range(node[0].rank)[::-1]))


@operator("Reshape")
def _reshape(node: OnnxNode) -> Tracked:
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
def _flatten(node: OnnxNode) -> Tracked:
    shape, axis = node[0].shape, node.attribute("axis")
    return node[0].reshaped([math.prod(shape[:axis]), math.prod(shape[axis:])])


@operator("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Tracked:
    return node[0].unsqueezed(*node.setting("axes", 1))


@operator("Squeeze")
def _squeeze(node: OnnxNode) -> Tracked:
    ones = [axis for axis, size in enumerate(node[0].shape) if size == 1]
    return node[0].squeezed(*node.setting("axes", 1) or ones)


@operator("Expand")
def _expand(node: OnnxNode) -> Tracked:
    sides, free_axes = split_sizes(node.constant(1).tolist())
    x, like = aligned(node[0], Tracked(np.broadcast_to(0, sides), free_axes))
    shape = np.broadcast_shapes(x.array.shape, like.array.shape)
    return replace(x, array=np.broadcast_to(x.array, shape))


@operator("Tile")
def _tile(node: OnnxNode) -> Tracked:
    x, repeats = node[0], node.constant(1).tolist()
    sides, free_axes = split_sizes(repeats)
    x.require_fixed(*(axis for axis, count in enumerate(repeats) if count != 1))
    if sum(free.is_batch for free in x.free_axes + free_axes) > 1:
        raise ValueError("it repeats each sample by the size of the batch, which no layer does.")
    require_room(np.multiply(x.array.shape, sides).tolist())
    array = np.tile(x.array, sides)
    free_axes = tuple(free._replace(inside=array.shape[free.axis]) for free in free_axes)
    return x.with_axes(array, x.free_axes + free_axes)


def sliced(x: Tracked, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tracked:
    if x.is_along_steps(axis):
        return _sliced_steps(x, slice(start, stop, step))
    size = x.shape[axis]
    is_endless = stop is None or (stop >= ENDLESS and not is_free(stop))
    if (start or 0, step) == (0, 1) and (is_endless or stop == size):
        return x
    if is_free(start or 0) or is_free(stop or 0):
        return first_rows(x, axis, slice(start, stop, step))
    if not is_free(size) and range(size)[start:stop:step] == range(size):
        return x
    x.require_fixed(axis)
    # Backwards from before the first item, Python gives nothing, and ONNX starts at that item.
    start = 0 if step < 0 and (start or 0) < -size else start
    return x.with_array(x.array[(slice(None),) * axis + (slice(start, stop, step),)])


@operator("Slice")
def _slice(node: OnnxNode) -> Tracked:
    x, starts, stops = node[0], node.setting("starts", 1), node.setting("ends", 2)
    axes, strides = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4)
    for axis, *bounds in zip(axes, starts, stops, strides or [1] * len(starts), strict=True):
        x = sliced(x, x.axis(axis), *bounds)
    return x


def _pieces(x: Tracked, axis: int, sizes: list[int]) -> list[Tracked]:
    x.require_fixed(axis)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"its parts, {sizes}, do not make up the {x.shape[axis]} of its axis.")
    return [x.with_array(array) for array in np.split(x.array, np.cumsum(sizes)[:-1], axis)]


def _even_sizes(total: int, each: int) -> list[int]:
    return [min(each, total - start) for start in range(0, total, each)]


@operator("Split")
def _split(node: OnnxNode) -> tuple[Tracked, ...]:
    x, axis = node[0], node[0].axis(node.attribute("axis"))
    x.require_fixed(axis)
    each = -(x.shape[axis] // -node.attribute("num_outputs", len(node.output_names)))
    return tuple(_pieces(x, axis, node.setting("split", 1) or _even_sizes(x.shape[axis], each)))


@operator("SplitToSequence")
def _split_to_list(node: OnnxNode) -> list[Tracked]:
    x, axis, keeps = node[0], node[0].axis(node.attribute("axis")), node.attribute("keepdims")
    x.require_fixed(axis)
    given = None if node.optional(1) is None else node.constant(1).tolist()
    sizes = given if isinstance(given, list) else _even_sizes(x.shape[axis], given or 1)
    pieces = _pieces(x, axis, sizes)
    return pieces if keeps or given else [piece.squeezed(axis) for piece in pieces]


@operator("SequenceAt")
def _item(node: OnnxNode) -> Any:
    node.ignore(0)
    return node.inputs[0][node.constant(1).item()]


def gathered(x: Tracked, indices: Any, axis: int) -> Tracked:
    if x.is_along_steps(axis) and indices.size == 1:
        place = indices.item() - x.shape[axis] * is_free(indices.item())
        x = _sliced_steps(x, slice(place, place + 1 or None, 1))
    else:
        x.require_fixed(axis)
        x = x.taken(np.arange(x.shape[axis])[indices.ravel()], axis)
    if indices.ndim == 0:
        return x.squeezed(axis)
    return x.reshaped([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def padded(x: Tracked, axis: int, before: int, after: int, mode: str = "constant") -> Tracked:
    """Negative amounts cut."""
    if min(before, after) < 0:
        x = sliced(x, axis, max(-before, 0), min(after, 0) or None)
    if (amounts := (max(before, 0), max(after, 0))) == (0, 0):
        return x
    if x.is_along_steps(axis) and mode == "constant":
        return _padded_steps(x, *amounts)
    x.require_fixed(axis)
    require_room([x.shape[axis] + sum(amounts)])
    options: Any = {"mode": mode} | ({"constant_values": ZERO} if mode == "constant" else {})
    return x.taken(np.pad(np.arange(x.shape[axis]), amounts, **options), axis)


@operator("DepthToSpace", "SpaceToDepth")
def _blocks(node: OnnxNode) -> Tracked:
    x, block = node[0], node.attribute("blocksize")
    is_by_channel = node.attribute("mode") and node.choice("mode", ("DCR", "CRD")) == "CRD"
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


def steps_of(x: Tracked) -> FreeAxis:
    assert x.steps is not None
    return x.steps


def require_filling(x: Tracked, filling: float | None) -> None:
    """Nothing in a net depends on padding, so the model must have masked it. None is no way to."""
    if x.steps and x.steps.real and (filling is None or x.filling != filling):
        raise ValueError("it depends on the padding of its sequence, and a net's layers never do.")


def pooled_steps(x: Tracked, how: str) -> Tracked:
    """The steps' axis stays, with a size of 1."""
    return arranging.each_number(x, layers.SequencePool(how)).with_steps(None)


def _from_the_end(bound: int | None, steps: FreeAxis) -> int | None:
    """Write a bound such as T - 2 as -2. Any other that depends on a free size stays free."""
    if bound is not None and is_free(bound) and -ENDLESS < bound - steps.size < 0:
        return bound - steps.size
    return bound


def _sliced_steps(x: Tracked, part: slice) -> Tracked:
    steps = steps_of(x)
    start, stop = _from_the_end(part.start, steps) or 0, _from_the_end(part.stop, steps)
    if is_free(stop or 0):
        stop = None if 0 <= part.stop - steps.size < ENDLESS else stop
    elif stop is not None and stop >= ENDLESS:
        stop = None
    if is_free(start) or is_free(stop or 0):
        x.require_fixed(steps.axis)
    if (start, part.step) == (-1, -1) and (part.stop is None or part.stop <= -ENDLESS):
        require_filling(x, None)
        return arranging.each_number(x, layers.Reverse())
    if (start, stop, part.step) == (0, 1, 1):
        return pooled_steps(x, "first")
    if (start, stop, part.step) == (-1, None, 1):
        require_filling(x, None)
        return pooled_steps(x, "last")
    cuts_ends = 0 <= start < ENDLESS and (stop is None or -ENDLESS < stop < 0)
    if part.step != 1 or not cuts_ends:
        x.require_fixed(steps.axis)
    if (cut := (start, -(stop or 0))) == (0, 0):
        return x
    fewer = steps.slid(Slide(1 + sum(cut), 1, 1, 0, 0))
    return arranging.each_number(x, layers.Crop1D(cut)).with_steps(fewer)


def _padded_steps(x: Tracked, before: int, after: int) -> Tracked:
    require_filling(x, 0)
    y = arranging.each_number(x, layers.Pad1D((before, after)))
    return replace(y, filling=x.filling).with_steps(steps_of(x).slid(Slide(1, 1, 1, before, after)))


def bulk_of(x: Tracked) -> tuple[bool, int]:
    """A merge keeps its bulkiest input as it lies, and arranges the others to suit."""
    return (False, 0) if x.is_constant else (x.computed.varies, x.computed.size)


def _beside_each_other(parts: Sequence[Tracked], axis: int) -> list[Tracked]:
    """Return the parts as operands of one source, joined in its channels if that is their axis."""
    lead = max(parts, key=bulk_of)
    order = arranging.memory_order(lead)
    if lead.array.shape[axis] == lead.computed.spec.depth == 1:  # single channels, as of a colour
        order.sort(key=lambda each: each == axis)
    ordered = [arranging.made_by_layers(x, lead.computed) if x.is_constant else x for x in parts]
    ordered = [x.transposed(order) for x in ordered]
    first = arranging.picked(lead.computed, lead.array.transpose(order))
    outer_axes = [] if first.varies else order[: order.index(axis)]
    outer = math.prod(lead.array.shape[n] for n in outer_axes)
    sides = first.shape[:-1]
    if math.prod(sides) != outer:
        sides = (1, outer) if outer > 1 else ()
    sources = [
        first.reshaped((*sides, x.array.size // outer))
        if given is lead
        else arranging.beside(x.computed, x.array.reshape(*sides, -1))
        for given, x in zip(parts, ordered, strict=True)
    ]
    together = lead.with_source(Source(layers.Concat(), *sources))
    ends = np.cumsum([x.array.size // outer for x in ordered])
    pieces = np.split(numbered((outer, ends[-1])), ends[:-1], axis=1)
    return [
        together.with_array(piece.reshape(x.array.shape).transpose(np.argsort(order)))
        for x, piece in zip(ordered, pieces, strict=True)
    ]


def _free_layout(x: Tracked) -> list[tuple[int, bool, int]]:
    return [(free.axis, free.is_batch, free.inside) for free in x.free_axes]


def joined(parts: Sequence[Tracked], axis: int) -> Tracked:
    """Concatenate. Parts of one source need no layer."""
    lead = max(parts, key=bulk_of)
    parts = [freed(x, lead.free_axes) for x in parts if x.array.size] or [lead]
    require_room([sum(x.array.size for x in parts)])
    for x in parts:
        x.require_fixed(axis)
        if _free_layout(x) != _free_layout(lead):
            raise ValueError("its inputs do not agree on the axes of the batch and the steps.")
    if any(x.source is not lead.source for x in parts):
        first = next((x for x in parts if bulk_of(x)[0]), lead)  # whose steps a merge takes
        parts = _beside_each_other(parts, axis)
        lead = replace(parts[0], free_axes=first.free_axes)
    elif not lead.is_constant:
        lead = lead.with_source(lead.computed)
    return replace(lead, array=np.concatenate([x.array for x in parts], axis))


@operator("Concat")
def _concat(node: OnnxNode) -> Tracked:
    return joined(node.all_inputs(), node[0].axis(node.attribute("axis")))


def chosen(condition: Tracked, a: Tracked, b: Tracked) -> Tracked:
    """Take a where a constant condition holds, and b elsewhere."""
    if not condition.is_constant:
        raise ValueError("it chooses by the data, which no layer does.")
    condition, a, b = broadcast(condition, a, b)
    both = joined([a.unsqueezed(0), b.unsqueezed(0)], 0)
    return both.with_array(np.where(condition.array, both.array[:1], both.array[1:])).squeezed(0)


@operator("Where")
def _where(node: OnnxNode) -> Tracked:
    return chosen(*node.all_inputs())


@operator("Pad")
def _pad(node: OnnxNode) -> Tracked:
    x, amounts, (value,) = node[0], node.setting("pads", 1), node.setting("value", 2, [0]) or [0]
    mode = node.choice("mode", PAD_MODES)
    axes = [x.axis(axis) for axis in node.setting("axes", 3, range(x.rank))]
    is_inside = Tracked(np.ones(x.array.shape, bool))
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        if value and (before or after):
            x.require_fixed(axis)
            is_inside = padded(is_inside, axis, before, after, mode)
        x = padded(x, axis, before, after, mode)
    if value and x.is_constant:
        return x.with_array(np.where(is_inside.array, x.array, value))
    return chosen(is_inside, x, Tracked(np.array(value, np.float32))) if value else x


@operator("GatherElements")
def _gather_elements(node: OnnxNode) -> Tracked:
    x, indices, axis = node[0], node.constant(1), node[0].axis(node.attribute("axis"))
    x.require_fixed(*range(x.rank))
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    return x.with_array(x.array[(*places[:axis], indices, *places[axis + 1 :])])


@operator("ScatterND")
def _scatter(node: OnnxNode) -> Tracked:
    x, places, updates = node[0], node.constant(1), node[2]
    for each in (x, updates):
        each.require_fixed(*range(each.rank))
    both = joined([x.reshaped([x.array.size]), updates.reshaped([updates.array.size])], 0)
    array, new = np.split(both.array.copy(), [x.array.size])
    array = array.reshape(x.shape)
    array[tuple(np.moveaxis(places, -1, 0))] = new.reshape(updates.shape)
    return replace(both, array=array, channels=x.channels)
