"""Attention, and the tables and waves that tell each step its place."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import as_sequence
from jitnet.formats.onnx.reader.node import Either, OnnxNode, Pattern, idiom, operator, scalar
from jitnet.formats.onnx.reader.operand import (
    ZERO,
    Array,
    Operand,
    aligned,
    broadcast,
    numbered,
    require_room,
)
from jitnet.formats.onnx.reader.operators.constants import PLACES, StepRows, Triangle, are_places
from jitnet.formats.onnx.reader.operators.padding import IsReal
from jitnet.formats.onnx.reader.source import Source
from jitnet.layers.sequence.positions import speeds_of
from jitnet.support.arrays import MOST_IDS


class Rotated(NamedTuple):
    source: Source
    width: int  # of a head

    def __str__(self) -> str:
        return "turned by rotary positions"


def _with_positions(x: Operand, layer: layers.Positions, **weights: Array) -> Operand:
    """x is (..., steps, features)."""
    source = as_sequence(x, x.array.reshape(-1, x.array.shape[-1]))
    return x.holding(source.then(layer, **weights))


@idiom(("Add", "x", "rows"))
def _learned(x: Operand, rows: Operand) -> Operand | None:
    if not isinstance(rows.source, StepRows) or not rows.steps or not x.steps:
        return None
    if rows.steps.size != x.steps.size or not x.computed.varies:
        return None
    x, columns = broadcast(x, rows)
    places = columns.array.ravel()
    table = np.where(places == ZERO, 0, rows.source.table[:, places])
    flat = replace(x, array=x.array.reshape(1, -1))
    return x.holding(_with_positions(flat, layers.Positions(len(table)), W=table).source)


def _sines(speeds: str, phases: str) -> Pattern:
    angles = "Mul", ("Unsqueeze", ("Cast", "places"), 1), speeds
    return "Cast", ("Sin", ("Add", angles, phases))


def _is(given: Operand, wanted: Array | float) -> bool:
    fits = given.is_constant and given.shape == np.shape(wanted)
    return fits and np.allclose(given.array, wanted, rtol=1e-12, atol=0)


@idiom(("Add", "x", _sines("speeds", "phases")))
def _waves(x: Operand, places: Operand, speeds: Operand, phases: Operand) -> Operand | None:
    """As jitnet writes them."""
    if x.rank != 3 or x.array.shape[0] > 1 or not are_places(places, x, 1):
        return None
    waves, is_cosine = np.divmod(np.arange(x.array.shape[2]), 2)
    if not (_is(speeds, speeds_of(len(waves))[waves]) and _is(phases, is_cosine * np.pi / 2)):
        return None
    return _with_positions(x, layers.Positions(min(x.shape[1], MOST_IDS), learned=False))


COSINES = "Mul", "x", ("Unsqueeze", _sines("speeds", "quarter"), 1)
SINES = "Mul", ("Gather", "x", "swap", {"axis": -1}), ("Unsqueeze", _sines("signed", "none"), 1)


@idiom(("Add", COSINES, SINES))
def _rotation(x: Operand, places: Operand, **given: Operand) -> Operand | None:
    """As jitnet writes it, on (batch, steps, heads, width)."""
    if x.rank != 4 or x.shape[3] % 2 or not are_places(places, x, 1):
        return None
    width = x.array.shape[3]
    speeds = speeds_of(width)
    wanted: dict[str, Array | float] = {
        "speeds": np.append(speeds, speeds),
        "quarter": np.pi / 2,
        "swap": np.roll(np.arange(width), width // 2),
        "signed": np.append(-speeds, speeds),
        "none": 0.0,
    }
    is_plain = np.array_equal(x.array, numbered(x.array.shape))
    if not is_plain or not all(_is(given[name], value) for name, value in wanted.items()):
        return None
    return replace(x, source=Rotated(x.computed, width))


HIDING = -1e9  # a score this low gets a weight of exactly 0


@dataclass
class ScoreRule:
    """What is done to Q Kᵀ before the softmax."""

    scale: float = 1.0
    causal: bool = False
    real_keys: int | None = None

    def see_only(self, mask: Any, is_seen: Any) -> bool:
        """Take a mask, given a test of its values. Return whether an Attention can have it."""
        if not isinstance(mask, Operand):
            return False
        if isinstance(mask.source, IsReal) and mask.steps and mask.steps.axis == mask.rank - 1:
            self.real_keys = mask.source.length
            return bool(is_seen(np.array([True]))[0])
        if isinstance(mask.source, Triangle):
            self.causal = True
            return np.array_equal(is_seen(mask.source.values), [1, 0])
        if not mask.is_constant or mask.array.dtype == object:
            return False
        if (seen := is_seen(mask.array)).min() == 1:
            return True
        self.causal = True
        is_square = seen.ndim > 1 and seen.shape[-1] == seen.shape[-2] > 1
        return is_square and bool((seen == np.tri(seen.shape[-1])).all())


def _is_seen_when_added(values: Array, scale: float = 1) -> Array:
    """1 for a score that is left alone, 0 for a hidden one, and -1 for any other."""
    return np.where(values == 0, 1, np.where(values * scale <= HIDING, 0, -1))


def _unscaled(node: OnnxNode, number: int, scores: ScoreRule) -> tuple[Any, OnnxNode | None]:
    """Return an input before any constant factors, and the node that gave it."""
    while (origin := node.origins[number]) and origin.op in ("Mul", "Div"):
        factors = [scalar(each) for each in origin.inputs]
        other = int(origin.op == "Mul" and factors[0] is not None)
        if not factors[1 - other] or factors[1 - other] < 0:
            break
        scores.scale *= factors[1 - other] ** (1 if origin.op == "Mul" else -1)
        node, number = origin, other
    return node.inputs[number], node.origins[number]


def _product_under(softmax: OnnxNode, scores: ScoreRule) -> OnnxNode | None:
    """Go back from the softmax through scales and masks, to the product of queries and keys."""
    node, number = softmax, 0
    while (origin := _unscaled(node, number, scores)[1]) and origin.op != "MatMul":
        inputs = origin.inputs  # any scale that is known by now also shrinks this mask
        if origin.op == "Add":
            number = int(_is_mask(inputs[0]))
            is_seen = partial(_is_seen_when_added, scale=scores.scale)
            fits = scores.see_only(inputs[1 - number], is_seen)
        elif origin.op == "Where":
            number = 2 if _is_mask(inputs[1]) else 1
            hides = (scalar(inputs[3 - number]) or 0) * scores.scale <= HIDING
            fits = hides and scores.see_only(inputs[0], partial(np.equal, number == 1))
        else:
            fits = False
        if not fits:
            return None
        node = origin
    return origin


def _is_mask(x: Any) -> bool:
    return isinstance(x, Operand) and not isinstance(x.source, Source)


class Projected(NamedTuple):
    source: Source
    weights: Array
    bias: Array | None


def _projected(x: Operand) -> Projected:
    """Find the dense layer that made x, which is (..., steps, width), or else take x as it is."""
    array = np.moveaxis(x.array, -2, 0).reshape(x.array.shape[-2], -1)
    made, depth = x.computed, x.computed.spec.depth
    by_step = array[0] + depth * np.arange(len(array))[:, None]
    is_dense = type(made.maker) is layers.Dense
    has_all_steps = made.size == len(array) * depth and np.array_equal(array, by_step)
    if is_dense and has_all_steps and array.min() >= 0 and array[0].max() < depth:
        weights, bias = made.weights["W"][:, array[0]], made.weights.get("b")
        (source,) = made.inputs
        source = source if made.spec.steps else source.reshaped((1, source.size))
        return Projected(source, weights, None if bias is None else bias[array[0]])
    require_room([array.shape[1]] * 2)
    return Projected(as_sequence(x, array), np.eye(array.shape[1], dtype=np.float32), None)


def _is_by_step(x: Operand) -> bool:
    """Whether x is a result of (..., steps, width), with any batch among the first axes."""
    at = x.rank - 2
    return not x.is_constant and all(
        m.axis < at if m.is_batch else m.axis == at for m in x.free_axes
    )


def attended(q: Operand, k: Operand, v: Operand, scores: ScoreRule) -> Operand | None:
    """All three are (..., steps, width). Return None if they fit no Attention."""
    if q.rank < 2 or k.shape != v.shape or not all(map(_is_by_step, (q, k, v))):
        return None
    if (q.shape[:-2], q.shape[-1]) != (k.shape[:-2], k.shape[-1]):
        return None
    turned = [isinstance(x.source, Rotated) and x.source.width == x.shape[-1] for x in (q, k)]
    if rotary := all(turned):
        q, k = (replace(x, source=x.source.source) for x in (q, k))
        if any((np.diff(x.array) != 1).any() for x in (q, k)):
            return None
    if any(x.steps and not x.is_along_steps(x.rank - 2) for x in (q, k, v)):
        return None
    hides_padding = scores.real_keys == (k.steps and k.steps.real)
    if not (hides_padding or (scores.causal and not scores.real_keys)):  # padding comes last
        return None
    parts = dict(zip(("query", "key", "value"), map(_projected, (q, k, v)), strict=True))
    query, key, value = parts.values()
    width = query.weights.shape[1]
    is_self = query.source is key.source
    if (
        key.source is not value.source
        or query.source.spec.depth != width
        or (scores.causal and not is_self)
    ):
        return None

    if not math.isclose(gain := scores.scale * math.sqrt(q.shape[-1]), 1, rel_tol=3e-7):
        parts["query"] = query._replace(
            weights=query.weights * gain, bias=None if query.bias is None else query.bias * gain
        )
    weights = {f"{name}.W": part.weights for name, part in parts.items()}
    biases = {f"{name}.b": part.bias for name, part in parts.items() if part.bias is not None}
    weights |= biases | {"output.W": np.eye(width, dtype=np.float32)}
    heads = width // q.shape[-1]
    layer = layers.Attention(heads, causal=scores.causal, rotary=rotary, bias=bool(biases))
    inputs = [query.source] if is_self else [query.source, key.source]
    source = Source(layer, *inputs, weights=weights)
    steps_first = [q.rank - 2, *range(q.rank - 2), q.rank - 1]
    return q.transposed(steps_first).holding(source).transposed(np.argsort(steps_first).tolist())


SOFTMAX = "Softmax:softmax", ...
IDLE_DROPOUTS = [("Dropout", SOFTMAX, *rest) for rest in ([], ["rate"], ["rate", False])]
WEIGHTS = Either(SOFTMAX, ("Where", ("IsNaN", SOFTMAX), 0, SOFTMAX), *IDLE_DROPOUTS)


@idiom(("MatMul", WEIGHTS, "v"))
def _spelled_out(softmax: OnnxNode, v: Operand, **_: Operand) -> Operand | None:
    scores = ScoreRule()
    if (product := _product_under(softmax, scores)) is None:
        return None
    q, k = (_unscaled(product, number, scores)[0] for number in range(2))
    if not (isinstance(q, Operand) and isinstance(k, Operand) and k.rank > 1):
        return None
    if softmax.attribute("axis") not in (-1, q.rank - 1):
        return None
    return attended(q, k.last_two_swapped(), v, scores)


@idiom(("LessOrEqual", "keys", "queries"))
def _earlier_steps(keys: Operand, queries: Operand) -> Operand | None:
    if not (keys.source is PLACES and queries.source is PLACES):
        return None
    if keys.rank != 1 or queries.shape != (*keys.shape, 1):
        return None
    return replace(aligned(keys, queries)[0], source=Triangle(np.array([True, False])))


@operator("Attention")
def _attention(node: OnnxNode) -> Operand:
    q, k, v = node[0], node[1], node[2]
    if is_packed := q.rank == 3:
        heads = node.attribute("q_num_heads"), *[node.attribute("kv_num_heads")] * 2
        q, k, v = (
            x.reshaped([*x.shape[:2], count, x.shape[2] // count]).transposed([0, 2, 1, 3])
            for x, count in zip((q, k, v), heads, strict=True)
        )
    scores = ScoreRule(
        node.attribute("scale", q.shape[-1] ** -0.5), bool(node.attribute("is_causal"))
    )
    node.ignore("softmax_precision", "qk_matmul_output_mode")
    mask = node.optional(3)
    if mask and node.opset >= 24 and mask.shape[-1:] != k.shape[-2:-1]:
        raise ValueError("its mask is not as long as its keys; cut the keys that it leaves out.")
    is_seen = _is_seen_when_added if mask is None or mask.array.dtype != bool else lambda v: 1 * v
    if not (mask is None or scores.see_only(mask, is_seen)) or not (y := attended(q, k, v, scores)):
        raise ValueError(
            "jitnet's Attention takes keys and values from one sequence, has as many heads for "
            "them as for queries, and has no mask but the causal one."
        )
    return y.transposed([0, 2, 1, 3]).reshaped(node[0].shape) if is_packed else y
