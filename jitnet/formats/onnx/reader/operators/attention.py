"""Attention, and the tables and waves that tell each step its place."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import as_sequence
from jitnet.formats.onnx.reader.node import Either, OnnxNode, Pattern, idiom, operator, scalar
from jitnet.formats.onnx.reader.operators import constants
from jitnet.formats.onnx.reader.operators.constants import DISTANCES
from jitnet.formats.onnx.reader.operators.padding import IsReal
from jitnet.formats.onnx.reader.source import ROWS, Source
from jitnet.formats.onnx.reader.tracked import ZERO, Array, Tracked, broadcast
from jitnet.kernels.sequence.positions import LONGEST_WAVE
from jitnet.layers.sequence.attention import Mixing
from jitnet.layers.sequence.positions import Rotation, speeds_of
from jitnet.support.arrays import MOST_IDS

HIDING = -1e9  # a score this low gets a weight of exactly 0


def _by_step(x: Tracked, layer: layers.Layer, **weights: Array) -> Tracked:
    """Apply a layer that keeps the shape. x is (1, steps, ...)."""
    source = as_sequence(x, x.array.reshape(x.array.shape[1], -1))
    return x.holding(source.then(layer, **weights))


@idiom(("Add", "x", "rows"))
def _learned(x: Tracked, rows: Tracked) -> Tracked | None:
    if not isinstance(rows.source, constants.StepRows) or not rows.steps or not x.steps:
        return None
    if rows.steps.size != x.steps.size or not x.computed.varies:
        return None
    x, columns = broadcast(x, rows)
    places = columns.array.ravel()
    table = np.where(places == ZERO, 0, rows.source.table[:, places])
    source = as_sequence(x, x.array.reshape(1, -1))
    layer = layers.Positions(len(table) - rows.source.skips_pad, skips_pad=rows.source.skips_pad)
    return x.holding(source.then(layer, W=table))


def _sines(speeds: str, phases: str) -> Pattern:
    angles = "Mul", ("Unsqueeze", ("Cast", "places"), 1), speeds
    return "Cast", ("Sin", ("Add", angles, phases))


def _is(given: Tracked, wanted: Array | float) -> bool:
    fits = given.is_constant and given.shape == np.shape(wanted)
    return fits and np.allclose(given.array, wanted, rtol=1e-12, atol=0)


@idiom(("Add", "x", _sines("speeds", "phases")))
def _waves(x: Tracked, places: Tracked, speeds: Tracked, phases: Tracked) -> Tracked | None:
    """As jitnet writes them."""
    if x.rank != 3 or x.array.shape[0] > 1 or not constants.are_places(places, x, 1):
        return None
    waves, is_cosine = np.divmod(np.arange(x.array.shape[2]), 2)
    if not (_is(speeds, speeds_of(len(waves))[waves]) and _is(phases, is_cosine * np.pi / 2)):
        return None
    return _by_step(x, layers.Positions(min(x.shape[1], MOST_IDS), learned=False))


COSINES = "Mul", "x", ("Unsqueeze", _sines("speeds", "quarter"), 1)
SINES = "Mul", ("Gather", "x", "swap", {"axis": -1}), ("Unsqueeze", _sines("signed", "none"), 1)


@idiom(("Add", COSINES, SINES))
def _rotation(x: Tracked, places: Tracked, **given: Tracked) -> Tracked | None:
    """As jitnet writes it, on (batch, steps, heads, width)."""
    if x.rank != 4 or x.array.shape[0] > 1 or not constants.are_places(places, x, 1):
        return None
    x.require_fixed(2, 3)
    heads, width = x.shape[2:]
    if width % 2 or not given["speeds"].is_constant or given["speeds"].shape != (width,):
        return None
    base = float(f"{given['speeds'].array[1] ** (-width / 2):.14g}") if width > 2 else LONGEST_WAVE
    speeds = (layer := Rotation(heads, base=base)).speeds(width)
    wanted: dict[str, Array | float] = {
        "speeds": np.append(speeds, speeds),
        "quarter": np.pi / 2,
        "swap": np.roll(np.arange(width), width // 2),
        "signed": np.append(-speeds, speeds),
        "none": 0.0,
    }
    fits = all(_is(given[name], value) for name, value in wanted.items())
    return _by_step(x, layer) if fits else None


@dataclass
class ScoreRule:
    """What is done to Q Kᵀ before the softmax. `seen` has a flag for each of the `DISTANCES`."""

    scale: float = 1.0
    seen: Array = field(default_factory=lambda: np.ones(len(DISTANCES), bool))
    real_keys: int | None = None

    def see_only(self, mask: Any, is_seen: Any) -> bool:
        """Take a mask, given a test of its values. Return whether `Mixing` can have it."""
        if not isinstance(mask, Tracked):
            return False
        if isinstance(mask.source, IsReal) and mask.steps and mask.steps.axis == mask.rank - 1:
            self.real_keys = mask.source.length
            return bool(is_seen(np.array([True]))[0])
        if isinstance(mask.source, constants.Diagonals) and constants.is_steps_by_steps(mask):
            seen = is_seen(mask.source.values)
        elif not mask.is_constant or mask.array.dtype == object:
            return False
        elif (seen := is_seen(mask.array)).min() != 1:
            seen = constants.by_distance(seen)
        if seen is None or seen.min() < 0:
            return False
        self.seen = self.seen & (seen.min() == 1 or seen == 1)
        return True

    def options(self) -> dict[str, Any] | None:
        """Return the arguments of the `Mixing` that sees just these keys, if there is one."""
        causal = not self.seen[DISTANCES < 0].any()
        window = None if self.seen[-1] else int(DISTANCES[self.seen].max(initial=0)) + 1
        wanted = (np.abs(DISTANCES) < (window or np.inf)) & ((DISTANCES >= 0) | (not causal))
        options = {"causal": causal} | ({"window": window} if window else {})
        ends_in_sight = self.seen[-1] == self.seen[-2]
        return options if ends_in_sight and np.array_equal(self.seen, wanted) else None


def _is_seen_when_added(values: Array, scale: float = 1) -> Array:
    """1 for a score that is left alone, 0 for a hidden one, and -1 for any other."""
    return np.where(values == 0, 1, np.where(values * scale <= HIDING, 0, -1))


def _unscaled(node: OnnxNode, number: int, rule: ScoreRule) -> tuple[Any, OnnxNode | None]:
    """Return an input before any constant factors, and the node that gave it."""
    while (origin := node.origins[number]) and origin.op in ("Mul", "Div"):
        factors = [scalar(each) for each in origin.inputs]
        other = int(origin.op == "Mul" and factors[0] is not None)
        if not factors[1 - other] or factors[1 - other] < 0:
            break
        rule.scale *= factors[1 - other] ** (1 if origin.op == "Mul" else -1)
        node, number = origin, other
    return node.inputs[number], node.origins[number]


def _product_under(softmax: OnnxNode, rule: ScoreRule) -> OnnxNode | None:
    """Go back from the softmax through scales and masks, to the product of queries and keys."""
    node, number = softmax, 0
    while (origin := _unscaled(node, number, rule)[1]) and origin.op != "MatMul":
        inputs = origin.inputs  # any scale that is known by now also shrinks this mask
        if origin.op == "Add":
            number = int(_is_mask(inputs[0]))
            is_seen = partial(_is_seen_when_added, scale=rule.scale)
            fits = rule.see_only(inputs[1 - number], is_seen)
        elif origin.op == "Where":
            number = 2 if _is_mask(inputs[1]) else 1
            hides = (scalar(inputs[3 - number]) or 0) * rule.scale <= HIDING
            fits = hides and rule.see_only(inputs[0], partial(np.equal, number == 1))
        else:
            fits = False
        if not fits:
            return None
        node = origin
    return origin


def _is_mask(x: Any) -> bool:
    return isinstance(x, Tracked) and not isinstance(x.source, Source)


def _heads_side_by_side(x: Tracked) -> Source | None:
    """Return x as a sequence, if it is (..., steps, width), with any batch among the first axes."""
    at = x.rank - 2
    if x.is_constant or any(free.is_batch and free.axis >= at for free in x.free_axes):
        return None
    if x.steps and not x.is_along_steps(at):
        return None
    return as_sequence(x, np.moveaxis(x.array, at, 0).reshape(x.array.shape[at], -1))


def _without_copies(sources: list[Source]) -> list[Source]:
    """If all three are parts of one product, a product each gives them without a `Slice`."""
    if not all(isinstance(each.maker, layers.Slice) for each in sources):
        return sources
    packed, *others = {each.inputs[0] for each in sources}
    is_product = isinstance(packed.maker, layers.Dense) and ROWS not in packed.weights
    if others or packed.owner or not is_product:
        return sources
    columns = [(slice(x.maker.start, x.maker.stop), x.spec.depth) for x in sources]
    return [
        packed.amended({name: w[..., part] for name, w in packed.weights.items()}, units=units)
        for part, units in columns
    ]


def _attended(q: Tracked, k: Tracked, v: Tracked, rule: ScoreRule) -> Tracked | None:
    """All three are (..., heads, steps, width). Return None if they fit no `Mixing`."""
    width = q.shape[-1]
    if q.rank != k.rank or k.shape != v.shape or k.shape[-1] != width:
        return None
    if q.shape[:-3] != k.shape[:-3] or q.free_at(q.rank - 3) != k.free_at(q.rank - 3):
        return None
    if (options := rule.options()) is None:
        return None
    hides_padding = rule.real_keys == (k.steps and k.steps.real)
    if not (hides_padding or (options["causal"] and not rule.real_keys)):  # padding comes last
        return None
    sources = [source for x in (q, k, v) if (source := _heads_side_by_side(x))]
    if len(sources) < 3 or sources[0].spec.depth % sources[1].spec.depth:
        return None
    scale = None if math.isclose(rule.scale**2 * width, 1, rel_tol=6e-7) else rule.scale
    layer = Mixing(sources[0].spec.depth // width, scale=scale, **options)
    steps_first = [q.rank - 2, *range(q.rank - 2), q.rank - 1]
    y = q.transposed(steps_first).holding(Source(layer, *_without_copies(sources)))
    return y.transposed(np.argsort(steps_first).tolist())


SOFTMAX = "Softmax:softmax", ...
IDLE_DROPOUTS = [("Dropout", SOFTMAX, *rest) for rest in ([], ["rate"], ["rate", False])]
WEIGHTS = Either(SOFTMAX, ("Where", ("IsNaN", SOFTMAX), 0, SOFTMAX), *IDLE_DROPOUTS)


@idiom(("MatMul", WEIGHTS, "v"))
def _spelled_out(softmax: OnnxNode, v: Tracked, **_: Tracked) -> Tracked | None:
    rule = ScoreRule()
    if (product := _product_under(softmax, rule)) is None:
        return None
    q, k = (_unscaled(product, number, rule)[0] for number in range(2))
    if not (isinstance(q, Tracked) and isinstance(k, Tracked) and k.rank > 1):
        return None
    if softmax.attribute("axis") not in (-1, q.rank - 1):
        return None
    return _attended(q, k.last_two_swapped(), v, rule)


@operator("Attention")
def _attention(node: OnnxNode) -> Tracked:
    q, k, v = node[0], node[1], node[2]
    if is_packed := q.rank == 3:
        heads = node.attribute("q_num_heads"), *[node.attribute("kv_num_heads")] * 2
        q, k, v = (
            x.reshaped([*x.shape[:2], count, x.shape[2] // count]).transposed([0, 2, 1, 3])
            for x, count in zip((q, k, v), heads, strict=True)
        )
    scale = node.attribute("scale", q.shape[-1] ** -0.5)
    rule = ScoreRule(scale, (DISTANCES >= 0) | (not node.attribute("is_causal")))
    node.ignore("softmax_precision", "qk_matmul_output_mode")
    mask = node.optional(3)
    if mask and node.opset >= 24 and mask.shape[-1:] != k.shape[-2:-1]:
        raise ValueError("its mask is not as long as its keys; cut the keys that it leaves out.")
    is_seen = _is_seen_when_added if mask is None or mask.array.dtype != bool else lambda v: 1 * v
    if not (mask is None or rule.see_only(mask, is_seen)) or not (y := _attended(q, k, v, rule)):
        raise ValueError(
            "jitnet's attention has heads of one width, and no mask but a causal one or a window."
        )
    return y.transposed([0, 2, 1, 3]).reshaped(node[0].shape) if is_packed else y
