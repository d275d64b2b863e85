"""The idioms by which jitnet's own models keep padding out of their results.

`Steps` writes them. A net knows its padding by itself, so they become no layers. What they
leave is a record of what padded steps hold, which each layer that looks along the steps checks.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.windows import reach_of
from jitnet.formats.onnx.reader.arranging import as_sequence, each_number
from jitnet.formats.onnx.reader.inputs import Unmoved
from jitnet.formats.onnx.reader.node import Either, OnnxNode, Pattern, idiom, scalar
from jitnet.formats.onnx.reader.operators import constants
from jitnet.formats.onnx.reader.operators.arithmetic import axes_of
from jitnet.formats.onnx.reader.operators.layout import pooled_steps, steps_of
from jitnet.formats.onnx.reader.operators.windows import convolved, given_slides
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import FreeAxis, Tracked, aligned, is_free, steps_after


class IsReal(NamedTuple):
    """A mask that is true at the first `length` steps."""

    length: int
    what: str = "a mask of the real steps"


def _steps(x: Tracked) -> FreeAxis | None:
    """Return the free axis of x's steps, if x is (batch, steps, ...) as these models have it."""
    return x.steps if x.steps and x.steps.axis == 1 and x.array.shape[:2] == (1, 1) else None


def _for_each_sample(x: Tracked, number: int | None) -> Tracked:
    return Tracked(np.array([[number]], object), x.with_steps(None).free_axes)


def _is_padded_by(ids: Tracked, pad: Tracked) -> bool:
    is_unmoved = isinstance(ids.source, Unmoved) and ids.rank == 2 and bool(_steps(ids))
    return is_unmoved and ids.source.ids.spec.pad == scalar(pad)


def _counts(places: Tracked, total: int) -> bool:
    return places.source is constants.PLACES and places.shape == (total,)


IS_PAD = "Equal", "ids", "pad"
IS_NO_PAD = "Cast", ("Not", IS_PAD)
FIRST_REAL, LAST_REAL = (
    ("ArgMax", IS_NO_PAD, {"axis": 1, "keepdims": 1, "select_last_index": last}) for last in (0, 1)
)


@idiom(("Add", ("Sub", LAST_REAL, FIRST_REAL), 1), ("ReduceSum", IS_NO_PAD, 1, {"keepdims": 1}))
def _lengths(ids: Tracked, pad: Tracked) -> Tracked | None:
    return _for_each_sample(ids, steps_of(ids).real) if _is_padded_by(ids, pad) else None


@idiom(FIRST_REAL)
def _offsets(ids: Tracked, pad: Tracked) -> Tracked | None:
    return _for_each_sample(ids, steps_of(ids).offset) if _is_padded_by(ids, pad) else None


@idiom(("GatherElements", "ids", ("Mod", ("Add", "places", "offsets"), "total"), {"axis": 1}))
def _padded_last(ids: Tracked, places: Tracked, offsets: Tracked, total: Tracked) -> Tracked | None:
    if not (isinstance(ids.source, Unmoved) and (free := _steps(ids))):
        return None
    rolls_by_offset = (scalar(offsets), scalar(total)) == (free.offset, free.size)
    fits = rolls_by_offset and _counts(places, free.size)
    return replace(ids, source=ids.source.ids) if fits else None


@idiom(("Where", IS_PAD, "own", ("Sub", "places", ("CumSum", ("Cast", IS_PAD), 1))))
def _places_skipping_pad(
    ids: Tracked, pad: Tracked, own: Tracked, places: Tracked
) -> Tracked | None:
    fits = isinstance(ids.source, Source) and ids.source.spec.pad == scalar(pad)
    if not fits or places.source is not constants.PLACES or scalar(own) is None:
        return None
    skipping = replace(places, source=constants.PlacesSkippingPad(scalar(own)))
    return aligned(skipping, _for_each_sample(ids, 0))[0]


@idiom(("Less", "places", "lengths"))
def _real_steps(places: Tracked, lengths: Tracked) -> Tracked | None:
    if places.source is constants.PLACES and is_free(length := scalar(lengths) or 0):
        return replace(aligned(places, lengths)[0], source=IsReal(length))
    return None


@idiom(("Where", "mask", "x", "filling"))
def _masked(mask: Tracked, x: Tracked, filling: Tracked) -> Tracked | None:
    if not (isinstance(mask.source, IsReal) and mask.steps and x.steps) or scalar(filling) is None:
        return None
    if (mask.steps.size, mask.rank - mask.steps.axis) != (x.steps.size, x.rank - x.steps.axis):
        return None
    hides_padding = mask.source.length == x.steps.real
    x = x.unsqueezed(*range(mask.rank - x.rank))
    if constants.tells_places(x):  # only so that padding stays within a table
        return x if scalar(filling) == 0 else None
    return replace(x, filling=scalar(filling)) if hides_padding else None


@idiom(("Div", ("ReduceSum:total", "x", ...), ("Cast", "lengths")))
def _mean(total: OnnxNode, x: Tracked, lengths: Tracked) -> Tracked | None:
    if not (free := _steps(x)) or axes_of(total, x) != [1] or total.attribute("keepdims"):
        return None
    fits = x.filling == 0 and x.rank == 3 and free.real and scalar(lengths) == free.real
    return pooled_steps(x, "mean").squeezed(1) if fits else None


@idiom(("GatherND", "x", "last", {"batch_dims": 1}))
def _last(x: Tracked, last: Tracked) -> Tracked | None:
    fits = (free := _steps(x)) and free.real and last.rank == 2 and scalar(last) == free.real - 1
    return pooled_steps(x, "last").squeezed(1) if fits else None


@idiom(("ReverseSequence", "x", "lengths", {"batch_axis": 0, "time_axis": 1}))
def _reversed(x: Tracked, lengths: Tracked) -> Tracked | None:
    fits = (free := _steps(x)) and scalar(lengths) == (free.real or free.size)
    return replace(each_number(x, layers.Reverse()), filling=x.filling) if fits else None


CLAMPED = "Gather", "x", ("Min", "places", "last"), {"axis": 1}


@idiom(CLAMPED)
def _padded_as_another(x: Tracked, places: Tracked, last: Tracked) -> Tracked | None:
    """The merge that follows has its own check that both are equally long."""
    if not ((free := _steps(x)) and places.source is constants.PLACES):
        return None
    if scalar(last) != free.size - 1:
        return None
    longer = free._replace(size=places.shape[0], real=free.real or free.size)
    return replace(x, filling=None).with_steps(longer)


SHAPE_OF_ANOTHER = "Concat", ("Shape", "like", {"start": 0, "end": 2}), "depth"


@idiom(("Reshape", Either(CLAMPED, "x"), SHAPE_OF_ANOTHER))
def _as_long_as_another(
    x: Tracked, like: Tracked, depth: Tracked, **clamp: Tracked
) -> Tracked | None:
    """One length is fixed and the other free. Only a merge can hold them to be equal."""
    if bool(x.steps) == bool(like.steps) or x.shape[::2] != (like.shape[0], scalar(depth)):
        return None
    if not all(_is_sequence(each) for each in (x, like)):
        return None
    if clamp and not (
        constants.are_places(clamp["places"], like, 1) and scalar(clamp["last"]) == x.shape[1] - 1
    ):
        return None
    both = Source(layers.Concat(), *(as_sequence(each, each.array[0]) for each in (like, x)))
    y = like.holding(both, (*like.array.shape[:2], both.spec.depth))
    return y.with_array(y.array[..., like.shape[2] :])


def _is_sequence(x: Tracked) -> bool:
    is_batch_first = not any(free.is_batch and free.axis for free in x.free_axes)
    is_by_sample = x.rank == 3 and x.array.shape[0] == 1 and is_batch_first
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
    x: Tracked, places: Tracked, offsets: Tracked, lengths: Tracked, filling: Tracked
) -> Tracked | None:
    if not ((free := _steps(x)) and free.offset and _counts(places, free.size)):
        return None
    if (scalar(offsets), scalar(lengths)) != (free.offset, free.real) or scalar(filling) is None:
        return None
    return replace(x, filling=scalar(filling)).with_steps(free._replace(offset=None))


SAME = _shifted(("Div", ("Max", ("Sub", "covered", "lengths"), 0), 2))


@idiom(("Conv:conv", ("Transpose", SAME, {"perm": [0, 2, 1]}), ..., {"pads": [0, 0]}))
def _same_conv(
    conv: OnnxNode, x: Tracked, places: Tracked, covered: Tracked, lengths: Tracked
) -> Tracked | None:
    if not (free := _steps(x)) or not all(isinstance(each, Tracked) for each in conv.inputs[1:]):
        return None
    w, b, real = conv.weights(1), conv.optional_weights(2), free.real or free.size
    (slide,) = given_slides(conv, w.shape[2:])
    slide = slide._replace(before=-1, after=-1)

    def cover(length: int) -> int:
        return (steps_after(slide, length) - 1) * slide.stride + reach_of(slide)

    is_centred = (scalar(covered), scalar(lengths)) == (cover(real), real)
    if not (is_centred and _counts(places, cover(free.size))):
        return None
    return convolved(x.transposed([0, 2, 1]), [slide], conv.attribute("group"), w, b)
