"""A model's inputs as a net's: batch first, channels last, and free sides settled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jitnet.data.inputs import IDS, MASK, TYPES
from jitnet.formats.limits import MOST_DESCRIPTION_BYTES
from jitnet.formats.onnx.reader.file import Body, Dims, ModelFile
from jitnet.formats.onnx.reader.node import OnnxNode
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import BATCH, FreeAxis, Tracked, numbered, stand_in
from jitnet.formats.reading import Shapes, parse_json, shapes_by_name
from jitnet.layers.values import Input
from jitnet.support import Shape, blaming
from jitnet.support.arrays import MOST_IDS

# ruff: noqa: SIM905
CHANNELS_FIRST = {
    *"Conv ConvTranspose MaxPool AveragePool GlobalAveragePool GlobalMaxPool LRN".split(),
    *"BatchNormalization InstanceNormalization GroupNormalization DepthToSpace".split(),
    *"SpaceToDepth com.microsoft.FusedConv".split(),
}
RECURRENT = "RNN", "LSTM", "GRU"
LOSE_THE_AXES = "Reshape", "Flatten", "Shape", "Size", "Gemm", "Einsum"


@dataclass
class Usage:
    """What the nodes that read an input take it for."""

    batch: int | None = None
    channels: int | None = None
    is_told: bool = False  # by a window or a recurrent layer
    ids: int = 0
    pad: int | None = None


def usage_of(name: str, rank: int, body: Body) -> Usage:
    """Follow an input's axes, in the model's order, to the nodes that give them a meaning."""
    usage, are_ids = Usage(), {name}
    axes_of: dict[str, list[int | None]] = {name: list(range(rank))}
    for node in body.nodes:
        known = [(n, axes_of[each]) for n, each in enumerate(node.input_names) if each in axes_of]
        if not node.input_names:
            continue
        table = body.constants.get(node.input_names[0])
        if node.op == "Gather" and table is not None and node.input_names[1] in are_ids:
            usage.ids = max(usage.ids, len(np.atleast_1d(table)))
        elif node.input_names[0] in are_ids and node.op != "Shape":
            are_ids.update(node.output_names)
        if not known or usage.is_told or node.op in LOSE_THE_AXES:
            continue
        number, axes = known[0]
        if node.op in CHANNELS_FIRST and number == 0 and len(axes) > 1:
            usage = replace(usage, batch=axes[0], channels=usage.channels or axes[1], is_told=True)
        elif node.op in RECURRENT and len(axes) == 3:
            batch = axes[0 if node.attributes.get("layout") else 1]
            channels = axes[2] if rank == 3 else None
            usage = replace(usage, batch=batch, channels=channels, is_told=True)
        else:
            if node.op == "MatMul" and number == 0 and rank == 3 and axes[-1:] == [2]:
                usage.channels = 2  # whatever follows, such as Keras's layer norm by a pool
            axes_of |= dict.fromkeys(node.output_names, _axes_after(node, number, axes, body))
    return replace(usage, pad=_pad_of(name, body))


def _axes_after(
    node: OnnxNode, number: int, axes: list[int | None], body: Body
) -> list[int | None]:
    first, last = (body.constants.get(node.input_names[n]) for n in (0, -1))
    named = node.attributes.get("axes", [] if last is None else np.ravel(last).tolist())
    if node.op == "Transpose":
        order = node.attributes.get("perm", range(len(axes))[::-1])
        return [axes[axis] for axis in order if 0 <= axis < len(axes)]
    if node.op == "Unsqueeze":
        rank, old = len(axes) + len(named), iter(axes)
        return [None if {n, n - rank} & set(named) else next(old, None) for n in range(rank)]
    if node.op == "Gather" and number == 1:
        return [*axes, *[None] * (0 if first is None else first.ndim - 1)]
    if node.op == "Gather":
        named = [node.attributes.get("axis", 0)] if last is not None and not last.ndim else []
    if node.op in ("Squeeze", "Gather") or node.attributes.get("keepdims") == 0:
        return [axis for n, axis in enumerate(axes) if not {n, n - len(axes)} & set(named)]
    return [*axes[:-1], None] if node.op == "MatMul" else axes


def _pad_of(name: str, body: Body) -> int | None:
    """jitnet's own models find their padding by comparing with its id, and move it at once."""
    readers = {node.op: node for node in body.nodes if node.input_names[:1] == [name]}
    if "Equal" not in readers or "GatherElements" not in readers:
        return None
    pad = body.constants.get(readers["Equal"].input_names[1])
    return int(pad.item()) if pad is not None and pad.size == 1 else None


class Unmoved(NamedTuple):
    """Ids whose padding may be at either end."""

    ids: Source
    what: str = "ids that are padded at either end"


class AxisOrder(NamedTuple):
    """How one of the model's arrays becomes one of the net's."""

    batch: int | None  # the axis that goes first, unless the model's array is one sample
    order: list[int]  # the other axes


def sample_shape(sides: Sequence[int], what: str, notes: list[str]) -> Shape:
    if len(sides) <= 3:
        return tuple(sides) or (1,)
    shape = math.prod(sides[:-2]), *sides[-2:]
    notes.append(f"A sample has at most 3 axes, so {what} is {shape}, and not {tuple(sides)}.")
    return shape


class Inputs:
    """Those that the model reads, by name: as the net's sources, and as the model's operands.

    `batch_axis` is the first input's, unless a node that reads it tells another.
    """

    def __init__(self, file: ModelFile, shapes: Shapes, notes: list[str], batch_axis: int) -> None:
        read = {name for node in file.body.all_nodes() for name in node.input_names}
        names = [name for name in file.body.inputs if name in read or name in file.body.outputs]
        if not names:
            raise ValueError("it has no input that it reads.")
        given = shapes_by_name(shapes, names, unread=set(file.body.inputs) - read)
        self._notes, self._batch, self._usual_axis = notes, 0, batch_axis
        self.is_ours = file.is_ours  # and so its axes are in order already
        self._tokens = dict(parse_json(file.properties.get("tokens", "{}"), MOST_DESCRIPTION_BYTES))
        self.sources: dict[str, Source] = {}
        self.operands: dict[str, Tracked] = {}
        self.layouts: dict[str, AxisOrder] = {}
        self.implied: list[str] = []  # those that the net has no input for, and needs none
        if has_mask := not (file.is_ours or given) and _takes_tokens(file, names):
            names.remove(MASK)
            self._tokens = {name: {"key": name} for name in (IDS, TYPES)}
        all_dims = (file.declared[name].dims or [] for name in names)
        self._has_one_state = any(1 in dims and str not in map(type, dims) for dims in all_dims)
        for name in names:
            with blaming(f"The input {name!r}"):
                dtype, dims = file.declared[name]
                if dims is None or dtype is None or dtype.kind in "Oc" or 0 in dims:
                    raise ValueError("it must be an array of numbers, and not an empty one.")
                usage = usage_of(name, len(dims), file.body)
                if file.is_ours:
                    ids = usage.ids or (MOST_IDS if dtype.kind == "i" else 0)
                    usage = replace(usage, batch=0, channels=len(dims) - 1, ids=ids)
                self._add(name, dims, usage, given.get(name))
        if has_mask:  # a net cuts the padding off, so every step that it has is real
            ones = np.ones((1, 1), file.declared[MASK].dtype)
            self.implied.append(MASK)
            self.operands[MASK] = Tracked(ones, self.operands[IDS].free_axes)

    def channels_like(self, sides: Dims, axes: list[int]) -> int | None:
        """Settle the channels of an image that no node tells, by the first image that comes in."""
        for name, (_, order) in self.layouts.items():
            if len(order) == 3:
                if order == sorted(order):
                    return axes[-1]
                if sides == [self.operands[name].shape[axis] for axis in sorted(order)]:
                    return axes[0]
                break
        return _channels(sides, axes, Usage())

    def _batch_axis(self, name: str, dims: Dims, usage: Usage) -> int | None:
        """The first input settles the batch. With a batch of 1, every value is one sample's."""
        told = [usage.batch] if usage.batch is not None else []
        axes = [*told, *sorted(range(len(dims)), key=lambda axis: axis != self._usual_axis)]
        sizes = [size if isinstance(size, int) else BATCH for size in dims]
        if not self._batch:
            is_one_row = len(dims) == 1 and isinstance(dims[0], int) and not usage.ids
            is_one_sample = is_one_row or not dims or (usage.is_told and not told)
            self._batch = 1 if is_one_sample else sizes[axes[0]]
        wanted = [BATCH, 1] if self._batch == BATCH and self._has_one_state else [self._batch]
        axis = next((axis for size in wanted for axis in axes if sizes[axis] == size), None)
        if axis is None and 1 not in wanted:
            raise ValueError(f"it has no axis for the batch that the first input has{fixing(name)}")
        return axis

    def _add(self, name: str, dims: Dims, usage: Usage, given: Shape | None) -> None:
        batch = self._batch_axis(name, dims, usage)
        order = [axis for axis in range(len(dims)) if axis != batch]
        channels = _channels([dims[axis] for axis in order], order, usage)
        order.sort(key=lambda axis: axis == channels)
        sides = _settled([dims[axis] for axis in order], given)
        fixed = [side for side in sides if isinstance(side, int)]
        varies = usage.pad is not None or fixed != sides
        is_sequence = len(sides) <= 2 and fixed == sides[1:]  # only its steps are free
        if fixed != sides and not is_sequence:
            wanted = ", ".join(str(side or "?") for side in sides)
            raise ValueError(f"its sides are free; pass input_shape=({wanted}) with numbers.")

        free_axes = []
        is_one = self._batch == 1 or (self._batch == BATCH and self._has_one_state)
        if batch is not None and not is_one:
            free_axes.append(FreeAxis(batch, self._batch, True))
        if varies:
            steps = FreeAxis(order[0], stand_in(f"steps {dims[order[0]] or name}"))
            if usage.pad is not None:
                steps = steps._replace(real=stand_in(f"real {name}"), offset=stand_in(f"at {name}"))
            free_axes.append(steps)
        array = numbered([1, *map(int, sides[1:])] if varies else fixed)
        array = array.transpose(np.argsort(order))
        source = self.sources[name] = Source(self._input(name, sides, usage))
        self.operands[name] = Tracked(
            array if batch is None else np.expand_dims(array, batch),
            tuple(sorted(free_axes)),
            source if usage.pad is None else Unmoved(source),
            channels,
        )
        self.layouts[name] = AxisOrder(batch, order)

    def _input(self, name: str, sides: Dims, usage: Usage) -> Input:
        steps = sides[0] if sides and isinstance(sides[0], int) else None
        if usage.ids or usage.pad is not None:
            if len(sides) > 1 and sides[1:] != [1]:
                raise ValueError("ids must come one for each sample, or one for each step.")
            if not sides or (steps == 1 and usage.pad is None and not self.is_ours):
                return Input(ids=usage.ids)
            ids, tokens = usage.ids or MOST_IDS, self._tokens.get(name)
            return Input(ids=ids, sequence=True, steps=steps, pad=usage.pad, tokens=tokens)
        if len(sides) == 2 or (sides and steps is None):
            return Input(int((*sides, 1)[1]), sequence=True, steps=steps)
        return Input(sample_shape(list(map(int, sides)), f"the input {name!r}", self._notes))


def fixing(name: str) -> str:
    return f"; if it never changes, pass constants={{{name!r}: its value}}."


def _takes_tokens(file: ModelFile, names: list[str]) -> bool:
    """Whether these are a tokenizer's ids, any types and a mask, for texts of any length."""
    if not {IDS, MASK} <= set(names) <= {IDS, TYPES, MASK}:
        return False
    all_dims = [file.declared[name].dims or [] for name in names]
    is_free = all(len(d) == 2 and isinstance(d[1], str) for d in all_dims)
    return is_free and all(usage_of(name, 2, file.body).ids for name in names if name != MASK)


def _channels(sides: Dims, axes: list[int], usage: Usage) -> int | None:
    """Where no node tells, an image has its channels first, unless it ends in 1 or 3 colours."""
    if usage.channels in axes and len(axes) in (2, 3):
        return usage.channels
    if len(axes) == 3:
        is_large = all(isinstance(side, str) or side > 4 for side in sides[:2])
        return axes[-1] if is_large and sides[-1] in (1, 3) else axes[0]
    return axes[0] if [isinstance(side, int) for side in sides] == [True, False] else None


def _settled(sides: Dims, given: Shape | None) -> Dims:
    """Fill in the free sides. `given` has a channel added to two sides, as all shapes do."""
    if given is None:
        return sides
    numbers: Dims = list(given[:2] if len(sides) == 2 and given[2:] == (1,) else given)
    if len(numbers) != len(sides) or any(
        isinstance(side, int) and side != number
        for side, number in zip(sides, numbers, strict=True)
    ):
        shown = ", ".join(str(side or "?") for side in sides)
        raise ValueError(f"it takes ({shown}), but input_shape is {tuple(numbers)}.")
    return numbers
