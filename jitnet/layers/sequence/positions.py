"""Telling a net where in its sequence each step is."""

from typing import Any, TypeAlias

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.engine.routes import tables
from jitnet.graph import Spec
from jitnet.kernels.sequence.positions import LONGEST_WAVE, number_unless_pad, rotate, waves_at
from jitnet.kernels.sequence.steps import number_steps
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.layers.embedding import draw_small
from jitnet.layers.merge import Add
from jitnet.layers.sequence.steps import require_sequence
from jitnet.layers.tracing import Tracer
from jitnet.runtime import Doubles, Floats
from jitnet.support import Fixed, arguments
from jitnet.support.arrays import MOST_IDS

Scaling: TypeAlias = tuple[float, float, float, int]

# The bucket of each distance from a query to a key, as T5 and MPNet have them. Each way there are
# 16: one for each distance below 8, and then two for each doubling. The ends serve all further.
_ONE_WAY = np.array([n if n < 8 else 7 + (n * n // 64).bit_length() for n in range(92)], np.int64)
BUCKETS = np.concatenate([_ONE_WAY[::-1], 16 + _ONE_WAY[1:]])


def _places(plan: NodePlan, x: Signal) -> Floats:
    timeline = plan.timeline(x.spec)
    if "places" not in timeline.shared:
        places = timeline.shared["places"] = plan.per_row(1)
        plan.forward(number_steps.bind(places, timeline.starts, plan.session.fed, plan.samples))
    return timeline.shared["places"]


def speeds_of(width: int, base: float = LONGEST_WAVE) -> Doubles:
    """Return the angle by which each pair of channels turns from one step to the next."""
    return np.asarray(base ** -(np.arange(0, width, 2) / width))


def _waves(plan: NodePlan, x: Signal, speeds: Doubles, width: int, in_halves: bool) -> Floats:
    shared, key = plan.timeline(x.spec).shared, (speeds.tobytes(), width, in_halves)
    if key not in shared:
        places = _places(plan, x)
        waves = shared[key] = plan.per_row(width)
        plan.forward(waves_at.bind(waves, places, speeds, width, in_halves, plan.samples))
    return shared[key]


class Positions(Fixed, Layer):
    """Adds a vector to each step that says which place it has. The shape is kept.

    `steps` is the most that a sequence may have. The vectors are `params["W"]`, (steps, width), or
    unless `learned`, fixed sines and cosines. With `skips_pad`, as in RoBERTa, a padding id that is
    a real step is not counted, and gets a further, last row of W.

    >>> jn.Positions(64).build(jn.Input(32, sequence=True)).params["W"].shape
    (64, 32)
    """

    def __init__(self, steps: int, *, learned: bool = True, skips_pad: bool = False) -> None:
        self.steps = arguments.whole(steps, "Positions: steps", most=MOST_IDS)
        self.learned = arguments.flag(learned, "Positions: learned")
        self.skips_pad = arguments.flag(skips_pad, "Positions: skips_pad")
        if skips_pad and not learned:
            raise ValueError("Positions: skips_pad needs learned vectors.")

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", elementwise=True, most_steps=self.steps)

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        if x.steps > self.steps:
            raise ValueError(f"it has {self.steps} places, but its input has {x.steps} steps.")
        table = {"W": Declared((self.steps + self.skips_pad, x.depth), draw_small, penalised=True)}
        return Layout(x, table if self.learned else {})

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if not self.learned:
            waves = _waves(plan, x, speeds_of(x.depth), x.depth, False)
            Add()._wire(plan, y, x, Signal(x.spec, waves, None))
            return
        rows, timeline = plan.signal(x.spec, plan.learning), plan.timeline(x.spec)
        if self.skips_pad and timeline.padded_ids and not plan.session.room:
            (ids, pad), places = timeline.padded_ids, plan.per_run(plan.rows)
            plan.forward(number_unless_pad.bind(places, ids, timeline.starts, pad, self.steps))
        else:
            places = _places(plan, x)
        tables.lookup(
            plan, places, rows, plan.weights.params, self.steps if self.skips_pad else None
        )
        Add()._wire(plan, y, x, rows)


class RelativePositions(Fixed, Layer):
    """A learned score for how far a key is from its query, for each of so many `heads`.

    The layer passes its input on. Each later `Attention(relative=...)` that is given it adds these
    scores to its own. `params["W"]` is (32, heads), with a row for each range of distances.

    >>> relative = jn.RelativePositions(4)
    >>> layers = [relative, *(jn.Attention(4, relative=relative) for _ in range(2))]
    >>> jn.Net(jn.Input(32, sequence=True), layers).layers[0].params["W"].shape
    (32, 4)
    """

    def __init__(self, heads: int) -> None:
        self.heads = arguments.whole(heads, "RelativePositions: heads")

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        return Layout(x, {"W": Declared((int(BUCKETS.max()) + 1, self.heads), draw_small)})

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        tracer.node(self, *xs)  # which declares the weights, and never runs
        return xs[0]


def checked_scaling(given: Any, name: str) -> Scaling | None:
    if given is None:
        return None
    if not isinstance(given, tuple | list) or len(given) != 4:
        raise ValueError(f"{name} must be (factor, low, high, original steps), got {given!r}.")
    factor = arguments.real(given[0], f"{name}: the factor", least=1)
    low = arguments.real(given[1], f"{name}: low", above=0)
    high = arguments.real(given[2], f"{name}: high", above=low)
    return factor, low, high, arguments.whole(given[3], f"{name}: the original steps")


class Rotation(Fixed, Layer):
    """Rotary positions: turns the queries or keys of so many `heads` by their places.

    Channels i and i + width / 2 of each head are a point in a plane, which turns by the angle
    `base`^(-2 i / width) from one step to the next. The shape is kept.

    `scaling` is Llama 3's (factor, low, high, steps). A point that goes round fewer than `low`
    times in so many steps is slowed by the factor, one that does so more than `high` times is not,
    and those between are slowed in part.
    """

    _traits = Traits(backward_reads="", elementwise=True)

    def __init__(
        self, heads: int, *, base: float = LONGEST_WAVE, scaling: Scaling | None = None
    ) -> None:
        self.heads = arguments.whole(heads, "Rotation: heads")
        self.base = arguments.real(base, "Rotation: base", least=1)
        self.scaling = checked_scaling(scaling, "Rotation: scaling")

    def speeds(self, width: int) -> Doubles:
        """Return the angle by which each point of a head of this width turns in a step."""
        speeds = speeds_of(width, self.base)
        if self.scaling is None:
            return speeds
        factor, low, high, steps = self.scaling
        return speeds * np.interp(steps * speeds / (2 * np.pi), [low, high], [1 / factor, 1])

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        if x.depth % (2 * self.heads):
            raise ValueError(f"its width, {x.depth}, is not {self.heads} heads of an even width.")
        return Layout(x)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        width = x.depth // self.heads
        waves = _waves(plan, x, self.speeds(width), width, True)
        sizes = self.heads, width, plan.samples
        plan.forward(rotate.bind(y.w, x.w, waves, 1.0, *sizes))
        if x.dw is not None:
            plan.backward(rotate.bind(x.dw, y.gradient, waves, -1.0, *sizes))
