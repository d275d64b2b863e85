"""Tables and waves that tell each step its place."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import as_sequence
from jitnet.formats.onnx.reader.idioms import Pattern, idiom
from jitnet.formats.onnx.reader.node import numbers_of
from jitnet.formats.onnx.reader.operators.constants import PLACES
from jitnet.formats.onnx.reader.sizes import is_free, split_sizes
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import ZERO, Cells, Tensor, broadcast, numbered
from jitnet.layers.sequence.positions import speeds_of
from jitnet.support.arrays import MOST_IDS


class Rows(NamedTuple):
    """Each step's own row of a table. The tensor's cells are columns of it."""

    table: Cells

    def __str__(self) -> str:
        return "a table of positions"


class Rotated(NamedTuple):
    source: Source
    width: int  # of a head

    def __str__(self) -> str:
        return "turned by rotary positions"


def rows_at(table: Cells, places: Tensor) -> Tensor:
    cells = numbered(table.shape[1:]).reshape(places.cells.shape + table.shape[1:])
    return Tensor(cells, places.marks, Rows(table.reshape(len(table), -1)))


def first_rows(x: Tensor, axis: int, part: slice) -> Tensor:
    """Cut a constant to the number of steps."""
    _, marks = split_sizes([part.stop])
    is_steps = len(marks) == 1 and not marks[0].is_batch
    if not (x.is_constant and not x.marks and is_steps and (part.start, part.step) == (0, 1)):
        raise ValueError("it cuts at a size that the model leaves free; pass input_shape.")
    marks = (marks[0]._replace(axis=axis),)
    if x.cells.dtype.kind == "i" and np.array_equal(x.cells.ravel(), np.arange(x.shape[axis])):
        return Tensor(x.cells.take([0], axis), marks, PLACES)
    table = np.moveaxis(numbers_of(x.cells), axis, 0)
    cells = np.expand_dims(numbered(table.shape[1:]), axis)
    return Tensor(cells, marks, Rows(table.reshape(len(table), -1)))


def _with_positions(x: Tensor, layer: layers.Positions, **weights: Cells) -> Tensor:
    """x is (..., steps, features)."""
    source = as_sequence(x, x.cells.reshape(-1, x.cells.shape[-1]))
    return x.holding(source.then(layer, **weights))


@idiom(("Add", "x", "rows"))
def _learned(x: Tensor, rows: Tensor) -> Tensor | None:
    if not isinstance(rows.source, Rows) or not rows.steps or not x.steps:
        return None
    if rows.steps.size != x.steps.size or not x.computed.varies:
        return None
    x, columns = broadcast(x, rows)
    places = columns.cells.ravel()
    table = np.where(places == ZERO, 0, rows.source.table[:, places])
    flat = replace(x, cells=x.cells.reshape(1, -1))
    return x.holding(_with_positions(flat, layers.Positions(len(table)), W=table).source)


def _sines(speeds: str, phases: str) -> Pattern:
    angles = "Mul", ("Unsqueeze", ("Cast", "places"), 1), speeds
    return "Cast", ("Sin", ("Add", angles, phases))


def are_places(places: Tensor, x: Tensor, axis: int) -> bool:
    if places.shape != (x.shape[axis],):
        return False
    if is_free(x.shape[axis]):
        return places.source is PLACES and x.is_along_steps(axis)
    return places.is_constant and np.array_equal(places.cells, np.arange(x.shape[axis]))


def _is(given: Tensor, wanted: Cells | float) -> bool:
    fits = given.is_constant and given.shape == np.shape(wanted)
    return fits and np.allclose(given.cells, wanted, rtol=1e-12, atol=0)


@idiom(("Add", "x", _sines("speeds", "phases")))
def _waves(x: Tensor, places: Tensor, speeds: Tensor, phases: Tensor) -> Tensor | None:
    """As jitnet writes them."""
    if x.rank != 3 or x.cells.shape[0] > 1 or not are_places(places, x, 1):
        return None
    waves, is_cosine = np.divmod(np.arange(x.cells.shape[2]), 2)
    if not (_is(speeds, speeds_of(len(waves))[waves]) and _is(phases, is_cosine * np.pi / 2)):
        return None
    return _with_positions(x, layers.Positions(min(x.shape[1], MOST_IDS), learned=False))


COSINES = "Mul", "x", ("Unsqueeze", _sines("speeds", "quarter"), 1)
SINES = "Mul", ("Gather", "x", "swap", {"axis": -1}), ("Unsqueeze", _sines("signed", "none"), 1)


@idiom(("Add", COSINES, SINES))
def _rotation(x: Tensor, places: Tensor, **given: Tensor) -> Tensor | None:
    """As jitnet writes it, on (batch, steps, heads, width)."""
    if x.rank != 4 or x.shape[3] % 2 or not are_places(places, x, 1):
        return None
    width = x.cells.shape[3]
    speeds = speeds_of(width)
    wanted: dict[str, Cells | float] = {
        "speeds": np.append(speeds, speeds),
        "quarter": np.pi / 2,
        "swap": np.roll(np.arange(width), width // 2),
        "signed": np.append(-speeds, speeds),
        "none": 0.0,
    }
    is_plain = np.array_equal(x.cells, numbered(x.cells.shape))
    if not is_plain or not all(_is(given[name], value) for name, value in wanted.items()):
        return None
    return replace(x, source=Rotated(x.computed, width))
