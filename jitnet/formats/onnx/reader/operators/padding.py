"""The idioms by which jitnet's own models keep padding out of their results.

`export.steps` writes them. A net knows its padding by itself, so they become no layers. What they
leave is a record of what padded steps hold, which each layer that looks along the steps checks.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import as_sequence, each_number
from jitnet.formats.onnx.reader.idioms import Either, Pattern, idiom, scalar
from jitnet.formats.onnx.reader.inputs import Unmoved
from jitnet.formats.onnx.reader.node import Node
from jitnet.formats.onnx.reader.operators import steps, windows
from jitnet.formats.onnx.reader.operators.constants import PLACES
from jitnet.formats.onnx.reader.operators.positions import are_places
from jitnet.formats.onnx.reader.operators.reductions import axes_of
from jitnet.formats.onnx.reader.sizes import Mark, is_free, steps_after
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Tensor, aligned


class IsReal(NamedTuple):
    """A mask that is true at the first `length` steps."""

    length: int

    def __str__(self) -> str:
        return "a mask of the real steps"


def _steps(x: Tensor) -> Mark | None:
    """Return the mark of x's steps, if x is (batch, steps, ...) as these models have it."""
    return x.steps if x.steps and x.steps.axis == 1 and x.cells.shape[:2] == (1, 1) else None


def _for_each_sample(x: Tensor, number: int | None) -> Tensor:
    return Tensor(np.array([[number]], object), x.with_steps(None).marks)


def _is_padded_by(ids: Tensor, pad: Tensor) -> bool:
    is_unmoved = isinstance(ids.source, Unmoved) and ids.rank == 2 and bool(_steps(ids))
    return is_unmoved and ids.source.ids.spec.pad == scalar(pad)


def _counts(places: Tensor, total: int) -> bool:
    return places.source is PLACES and places.shape == (total,)


IS_NO_PAD = "Cast", ("Not", ("Equal", "ids", "pad"))


FIRST_REAL, LAST_REAL = (
    ("ArgMax", IS_NO_PAD, {"axis": 1, "keepdims": 1, "select_last_index": last}) for last in (0, 1)
)


@idiom(("Add", ("Sub", LAST_REAL, FIRST_REAL), 1), ("ReduceSum", IS_NO_PAD, 1, {"keepdims": 1}))
def _lengths(ids: Tensor, pad: Tensor) -> Tensor | None:
    return _for_each_sample(ids, steps.steps_of(ids).real) if _is_padded_by(ids, pad) else None


@idiom(("ArgMax:first", IS_NO_PAD, {"axis": 1, "keepdims": 1}))
def _offsets(first: Node, ids: Tensor, pad: Tensor) -> Tensor | None:
    fits = _is_padded_by(ids, pad) and not first.attribute("select_last_index")
    return _for_each_sample(ids, steps.steps_of(ids).offset) if fits else None


@idiom(("GatherElements", "ids", ("Mod", ("Add", "places", "offsets"), "total"), {"axis": 1}))
def _padded_last(ids: Tensor, places: Tensor, offsets: Tensor, total: Tensor) -> Tensor | None:
    if not (isinstance(ids.source, Unmoved) and (mark := _steps(ids))):
        return None
    rolls_by_offset = (scalar(offsets), scalar(total)) == (mark.offset, mark.size)
    fits = rolls_by_offset and _counts(places, mark.size)
    return replace(ids, source=ids.source.ids) if fits else None


IS_PAD = "Equal", "ids", "pad"


@idiom(("Where", IS_PAD, "own", ("Sub", "places", ("CumSum", ("Cast", IS_PAD), 1))))
def _places_skipping_pad(ids: Tensor, pad: Tensor, own: Tensor, places: Tensor) -> Tensor | None:
    """The net that is read refuses a padding id among real steps, so no place is skipped."""
    fits = isinstance(ids.source, Source) and ids.source.spec.pad == scalar(pad)
    fits = fits and places.source is PLACES and own.is_constant
    return aligned(places, _for_each_sample(ids, 0))[0] if fits else None


@idiom(("Less", "places", "lengths"))
def _real_steps(places: Tensor, lengths: Tensor) -> Tensor | None:
    if places.source is PLACES and is_free(length := scalar(lengths) or 0):
        return replace(aligned(places, lengths)[0], source=IsReal(length))
    return None


@idiom(("Where", "mask", "x", "filling"))
def _masked(mask: Tensor, x: Tensor, filling: Tensor) -> Tensor | None:
    if not (isinstance(mask.source, IsReal) and mask.steps and x.steps) or scalar(filling) is None:
        return None
    if (mask.steps.size, mask.rank - mask.steps.axis) != (x.steps.size, x.rank - x.steps.axis):
        return None
    hides_padding = mask.source.length == x.steps.real
    x = x.unsqueezed(*range(mask.rank - x.rank))
    if x.source is PLACES:  # only so that padding stays within a table
        return x if scalar(filling) == 0 else None
    return replace(x, filling=scalar(filling)) if hides_padding else None


@idiom(("Div", ("ReduceSum:total", "x", ...), ("Cast", "lengths")))
def _mean(total: Node, x: Tensor, lengths: Tensor) -> Tensor | None:
    if not (mark := _steps(x)) or axes_of(total, x) != [1] or total.attribute("keepdims"):
        return None
    fits = x.filling == 0 and x.rank == 3 and mark.real and scalar(lengths) == mark.real
    return steps.pooled(x, "mean").squeezed(1) if fits else None


@idiom(("GatherND", "x", "last", {"batch_dims": 1}))
def _last(x: Tensor, last: Tensor) -> Tensor | None:
    fits = (mark := _steps(x)) and mark.real and last.rank == 2 and scalar(last) == mark.real - 1
    return steps.pooled(x, "last").squeezed(1) if fits else None


@idiom(("ReverseSequence", "x", "lengths", {"batch_axis": 0, "time_axis": 1}))
def _reversed(x: Tensor, lengths: Tensor) -> Tensor | None:
    fits = (mark := _steps(x)) and scalar(lengths) == (mark.real or mark.size)
    return replace(each_number(x, layers.Reverse()), filling=x.filling) if fits else None


CLAMPED = "Gather", "x", ("Min", "places", "last"), {"axis": 1}


@idiom(CLAMPED)
def _padded_as_another(x: Tensor, places: Tensor, last: Tensor) -> Tensor | None:
    """The merge that follows has its own check that both are equally long."""
    if not ((mark := _steps(x)) and places.source is PLACES):
        return None
    if scalar(last) != mark.size - 1:
        return None
    longer = mark._replace(size=places.shape[0], real=mark.real or mark.size)
    return replace(x, filling=None).with_steps(longer)


SHAPE_OF_ANOTHER = "Concat", ("Shape", "like", {"start": 0, "end": 2}), "depth"


@idiom(("Reshape", Either(CLAMPED, "x"), SHAPE_OF_ANOTHER))
def _as_long_as_another(x: Tensor, like: Tensor, depth: Tensor, **clamp: Tensor) -> Tensor | None:
    """One length is fixed and the other free. Only a merge can hold them to be equal."""
    if bool(x.steps) == bool(like.steps) or x.shape[::2] != (like.shape[0], scalar(depth)):
        return None
    if not all(_is_sequence(each) for each in (x, like)):
        return None
    if clamp and not (
        are_places(clamp["places"], like, 1) and scalar(clamp["last"]) == x.shape[1] - 1
    ):
        return None
    both = Source(layers.Concat(), *(as_sequence(each, each.cells[0]) for each in (like, x)))
    y = like.holding(both, (*like.cells.shape[:2], both.spec.depth))
    return y.with_cells(y.cells[..., like.shape[2] :])


def _is_sequence(x: Tensor) -> bool:
    marks = x.with_steps(None).marks
    is_by_sample = x.rank == 3 and x.cells.shape[0] == 1 and not any(mark.axis for mark in marks)
    return is_by_sample and isinstance(x.source, Source) and (not x.steps or x.is_along_steps(1))


def _shifted(zeros: Pattern, filling: Any = 0) -> Pattern:
    """x's real steps after some zeros, and then more zeros."""
    places = "Sub", "places", zeros
    is_real = "And", ("Greater", places, -1), ("Less", places, "lengths")
    safe = "Where", is_real, places, 0
    taken = Either(
        ("GatherND", "x", ("Unsqueeze", safe, -1), {"batch_dims": 1}),
        ("Gather", "x", safe, {"axis": 1}),
    )
    return "Where", ("Unsqueeze", is_real, -1), taken, filling


@idiom(_shifted("offsets", "filling"))
def _padded_as_given(
    x: Tensor, places: Tensor, offsets: Tensor, lengths: Tensor, filling: Tensor
) -> Tensor | None:
    if not ((mark := _steps(x)) and mark.offset and _counts(places, mark.size)):
        return None
    if (scalar(offsets), scalar(lengths)) != (mark.offset, mark.real) or scalar(filling) is None:
        return None
    return replace(x, filling=scalar(filling)).with_steps(mark._replace(offset=None))


SAME = _shifted(("Div", ("Max", ("Sub", "covered", "lengths"), 0), 2))


@idiom(("Conv:conv", ("Transpose", SAME, {"perm": [0, 2, 1]}), ..., {"pads": [0, 0]}))
def _same_conv(
    conv: Node, x: Tensor, places: Tensor, covered: Tensor, lengths: Tensor
) -> Tensor | None:
    if not (mark := _steps(x)) or not all(isinstance(each, Tensor) for each in conv.inputs[1:]):
        return None
    w, b, real = conv.weights(1), conv.optional_weights(2), mark.real or mark.size
    (slide,) = windows.given_slides(conv, w.shape[2:])
    slide = slide._replace(before=-1, after=-1)

    def cover(length: int) -> int:
        return (steps_after(slide, length) - 1) * slide.stride + windows.reach_of(slide)

    is_centred = (scalar(covered), scalar(lengths)) == (cover(real), real)
    if not (is_centred and _counts(places, cover(mark.size))):
        return None
    return windows.convolved(x.transposed([0, 2, 1]), [slide], conv.attribute("group"), w, b)
