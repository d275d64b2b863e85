"""Operators that take their numbers from several values."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import beside, made_by_layers, memory_order, picked
from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators.layout import PAD_MODES, padded
from jitnet.formats.onnx.reader.sizes import require_room
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Tensor, broadcast, marked_as, numbered
from jitnet.support import arguments


def bulk_of(x: Tensor) -> tuple[bool, int]:
    """A merge keeps its bulkiest input as it lies, and arranges the others to suit."""
    return (False, 0) if x.is_constant else (x.computed.varies, x.computed.size)


def _beside_each_other(parts: Sequence[Tensor], axis: int) -> list[Tensor]:
    """Return the parts as tensors of one source, joined in its channels if that is their axis."""
    lead = max(parts, key=bulk_of)
    order = memory_order(lead)
    if lead.cells.shape[axis] == lead.computed.spec.depth == 1:  # single channels, as of a colour
        order.sort(key=lambda each: each == axis)
    ordered = [made_by_layers(x, lead.computed) if x.is_constant else x for x in parts]
    ordered = [x.transposed(order) for x in ordered]
    first = picked(lead.computed, lead.cells.transpose(order))
    outer_axes = [] if first.varies else order[: order.index(axis)]
    outer = math.prod(lead.cells.shape[n] for n in outer_axes)
    sides = first.shape[:-1]
    if math.prod(sides) != outer:
        sides = (1, outer) if outer > 1 else ()
    sources = [
        first.reshaped((*sides, x.cells.size // outer))
        if given is lead
        else beside(x.computed, x.cells.reshape(*sides, -1))
        for given, x in zip(parts, ordered, strict=True)
    ]
    together = lead.with_source(Source(layers.Concat(), *sources))
    ends = np.cumsum([x.cells.size // outer for x in ordered])
    pieces = np.split(numbered((outer, ends[-1])), ends[:-1], axis=1)
    return [
        together.with_cells(piece.reshape(x.cells.shape).transpose(np.argsort(order)))
        for x, piece in zip(ordered, pieces, strict=True)
    ]


def _places_of_marks(x: Tensor) -> list[tuple[int, bool, int]]:
    return [(mark.axis, mark.is_batch, mark.inside) for mark in x.marks]


def joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Concatenate. Parts of one source need no layer."""
    lead = max(parts, key=bulk_of)
    parts = [marked_as(x, lead) for x in parts if x.cells.size] or [lead]
    require_room([sum(x.cells.size for x in parts)])
    for x in parts:
        x.require_fixed(axis)
        if _places_of_marks(x) != _places_of_marks(lead):
            raise ValueError("its inputs do not agree on the axes of the batch and the steps.")
    if any(x.source is not lead.source for x in parts):
        marks = next((x for x in parts if bulk_of(x)[0]), lead).marks  # as a merge takes its steps
        parts = _beside_each_other(parts, axis)
        lead = replace(parts[0], marks=marks)
    elif not lead.is_constant:
        lead = lead.with_source(lead.computed)
    return replace(lead, cells=np.concatenate([x.cells for x in parts], axis))


@operator("Concat")
def _concat(node: Node) -> Tensor:
    return joined(node.all_inputs(), node[0].axis(node.attribute("axis")))


def chosen(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Take a where a constant condition holds, and b elsewhere."""
    if not condition.is_constant:
        raise ValueError("it chooses by the data, which no layer does.")
    condition, a, b = broadcast(condition, a, b)
    both = joined([a.unsqueezed(0), b.unsqueezed(0)], 0)
    return both.with_cells(np.where(condition.cells, both.cells[:1], both.cells[1:])).squeezed(0)


@operator("Where")
def _where(node: Node) -> Tensor:
    return chosen(*node.all_inputs())


@operator("Pad")
def _pad(node: Node) -> Tensor:
    x, amounts, (value,) = node[0], node.setting("pads", 1), node.setting("value", 2, [0]) or [0]
    mode = arguments.choice(node.attribute("mode"), "its mode", PAD_MODES)
    axes = [x.axis(axis) for axis in node.setting("axes", 3, range(x.rank))]
    is_inside = Tensor(np.ones(x.cells.shape, bool))
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        if value and (before or after):
            x.require_fixed(axis)
            is_inside = padded(is_inside, axis, before, after, mode)
        x = padded(x, axis, before, after, mode)
    if value and x.is_constant:
        return x.with_cells(np.where(is_inside.cells, x.cells, value))
    return chosen(is_inside, x, Tensor(np.array(value, np.float32))) if value else x


@operator("ScatterND")
def _scatter(node: Node) -> Tensor:
    x, places, updates = node[0], node.constant(1), node[2]
    for each in (x, updates):
        each.require_fixed(*range(each.rank))
    both = joined([x.reshaped([x.cells.size]), updates.reshaped([updates.cells.size])], 0)
    cells, new = np.split(both.cells.copy(), [x.cells.size])
    cells = cells.reshape(x.shape)
    cells[tuple(np.moveaxis(places, -1, 0))] = new.reshape(updates.shape)
    return replace(both, cells=cells, channels=x.channels)
