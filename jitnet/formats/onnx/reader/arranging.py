"""Getting an operand's numbers into the order a layer needs, by the cheapest layer that can."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.source import Source, fingerprint
from jitnet.formats.onnx.reader.tracked import ZERO, Array, Tracked, numbered
from jitnet.formats.reading import as_weights
from jitnet.support import Shape


def _folded(shape: Sequence[int]) -> Shape:
    """Return the flat or image shape that is most like this one."""
    sides = [side for side in shape if side > 1] or [1]
    return (sides[0],) if len(sides) == 1 else (math.prod(sides[:-2]), *sides[-2:])


def picked(source: Source, indices: Array) -> Source:
    """Return a result that holds these indices in their order, in whatever shape is at hand."""
    if not indices.size:
        raise ValueError("its input is empty.")
    if source.size == indices.size and np.array_equal(numbered(indices.shape), indices):
        return source
    key = fingerprint(indices)
    return source.picks.get(key) or source.picks.setdefault(key, _picked_anew(source, indices))


def _picked_anew(source: Source, indices: Array) -> Source:
    for layer, result in _simple_picks(source, indices):
        if result.size == indices.size and np.array_equal(result.reshape(indices.shape), indices):
            return source.then(layer)
    if source.varies:
        return source.then(layers.Gather(indices.ravel()))
    whole = source.reshaped((source.size,)) if source.spec.steps else source
    return whole.then(layers.Gather(indices.reshape(_folded(indices.shape))))


def _simple_picks(source: Source, indices: Array) -> Iterator[tuple[layers.Layer, Array]]:
    """Yield the usual layers that might give these indices, each with those that it would give."""
    grid, depth = numbered(source.shape), source.spec.depth
    first, count = int(indices.flat[0]), indices.size * depth // source.size
    if 0 <= first < first + count <= depth:
        yield layers.Slice(first, first + count), grid[..., first : first + count]
    if grid.ndim == 2:
        yield layers.SequencePool("first"), grid[0]
        yield layers.SequencePool("last"), grid[-1]
    if grid.ndim == 1 or indices.size % depth:
        return
    if indices.ndim > grid.ndim:  # the axes of the batch and the like
        indices = indices.reshape(-1, *indices.shape[1 - grid.ndim :])
    if indices.ndim != grid.ndim or indices.shape[-1] != depth:
        return
    is_image, growth = grid.ndim == 3, np.subtract(indices.shape, grid.shape)[:-1]
    if growth.max() <= 0 <= first:
        before = np.array(np.unravel_index(first, grid.shape)[:-1])
        if (cut := np.column_stack([before, -growth - before])).min() >= 0:
            kept = grid[tuple(map(slice, before, before + indices.shape[:-1]))]
            yield layers.Crop(cut.tolist()) if is_image else layers.Crop1D(cut[0]), kept
    if growth.min() >= 0:
        before = np.array(np.unravel_index(np.argmax(indices != ZERO), indices.shape)[:-1])
        if (added := np.column_stack([before, growth - before])).min() >= 0:
            padded = np.pad(grid, np.vstack([added, [0, 0]]), constant_values=ZERO)
            yield layers.Pad(added.tolist()) if is_image else layers.Pad1D(added[0]), padded
        if is_image:
            down, across = (indices.shape[axis] // grid.shape[axis] for axis in range(2))
            yield layers.Upsample((down, across)), grid.repeat(down, 0).repeat(across, 1)


def arranged(source: Source, indices: Array) -> Source:
    """Return the indices as they are shaped: flat, as a sequence of two sides, or as an image."""
    return picked(source, indices).reshaped(indices.shape)


def as_sequence(x: Tracked, indices: Array) -> Source:
    """`indices` is (steps, features), with one row if the steps vary."""
    return arranged(x.computed, indices[0] if x.computed.varies else indices)


def in_rows(x: Tracked, width: int) -> Source:
    """Return x in the order of its axes, with `width` numbers in each pixel or step."""
    source, rows = picked(x.computed, x.array), x.array.size // width
    if source.spec.depth == width:
        return source
    return source.reshaped((width,) if rows == 1 else (1, rows, width))


def memory_order(x: Tracked) -> list[int]:
    """Return x's axes from the outermost to the innermost, as its numbers lie in their source."""
    if x.is_constant:
        return list(range(x.rank))
    middle = [side // 2 for side in x.array.shape]  # the edges may be padding

    def stride(axis: int) -> float:
        line = x.array[(*middle[:axis], slice(None), *middle[axis + 1 :])]
        if line.size == 1:
            return -1 if axis == x.channels else math.inf
        return float(np.abs(np.diff(line[line != ZERO])).max(initial=0)) or math.inf

    return sorted(range(x.rank), key=stride, reverse=True)


def along(x: Tracked, axes: Sequence[int], work: Callable[[Tracked], Tracked]) -> Tracked:
    """Move some fixed axes to the end, do the work there, and move them back."""
    x.require_fixed(*axes)
    order = [axis for axis in memory_order(x) if axis not in axes] + list(axes)
    return work(x.transposed(order)).transposed(np.argsort(order).tolist())


def by_rows(x: Tracked, axes: Sequence[int], layer: layers.Layer, **weights: Array) -> Tracked:
    """Apply a layer that works over the channels, taking these axes for them."""
    width = math.prod(x.array.shape[axis] for axis in axes)
    return along(x, axes, lambda x: x.holding(in_rows(x, width).then(layer, **weights)))


def is_whole(x: Tracked) -> bool:
    """Whether x has each of its source's numbers once."""
    if x.array.size != x.computed.size or x.array.min() == ZERO:
        return False
    is_seen = np.zeros(x.array.size, bool)
    is_seen[x.array] = True
    return bool(is_seen.all())


def compacted(x: Tracked) -> Tracked:
    return x if is_whole(x) else along(x, [], lambda x: x.holding(picked(x.computed, x.array)))


def each_number(x: Tracked, layer: layers.Layer) -> Tracked:
    x = compacted(x)
    return x.with_source(x.computed.then(layer))


def as_it_lies(x: Tracked, values: Array) -> Array:
    """Put a value for each number of a whole operand into the shape and order of its source."""
    placed = np.empty(x.array.size, values.dtype)
    placed[x.array] = values
    return placed.reshape(x.computed.shape)


def by_channel(values: Array) -> Array | None:
    """Return the values of one pixel or step, if all have the same."""
    rows = values.reshape(-1, values.shape[-1])
    return rows[0].copy() if (rows == rows[0]).all() else None


def beside(source: Source, indices: Array) -> Source:
    """Arrange a merge's lesser input, which the merge itself can spread over pixels or steps."""
    row = by_channel(indices) if source.size < indices.size else None
    return arranged(source, indices if row is None else row)


def made_by_layers(values: Tracked, near: Source) -> Tracked:
    """Turn a constant into a result, for a layer that takes no constants."""
    numbers = as_weights(values.array).ravel()
    zeros = picked(near, np.full(numbers.size, ZERO))
    return values.holding(zeros.then(layers.Rescale(1, numbers)) if numbers.any() else zeros)
