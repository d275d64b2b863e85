"""One optimizer step as one pass over flat buffers: penalty, clipping, rule and write.

Items are parameters. A pass works on some arrays that lie end to end.
edges: (arrays + 1,), where each starts, and where the last stops.
missed: (arrays,), how many steps each has spent frozen.  factors: (arrays, 3), its multipliers.
settings: the fields of `Adjustments` and then of `Hyper`, in a buffer so that they may change
between steps, and in float64 so that 1 - beta keeps its digits.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from jitnet.kernels.math import copy
from jitnet.kernels.math.functions import clip, sign
from jitnet.kernels.step import rules
from jitnet.kernels.step.rules import Hyper, Move, Terms
from jitnet.runtime import Chunks, Doubles, Floats, Ints, Kernel, inline, njit, prange, span
from jitnet.runtime.clock import CURSOR, HALT, STEP, TAKEN, UPDATED, halt
from jitnet.runtime.native.machine import flush_denormals, restore_float_mode
from jitnet.runtime.simd import LANES, Vector, lane_sum, load, magnitude, splat, store, wide

RATE, PENALTY, DECAY = range(3)
# An update is made AT_ONCE, or in two turns: a TRIAL that writes no parameter and no moment, and
# after `finish_step` a COMMIT, which does nothing unless the step was finite.
AT_ONCE, TRIAL, COMMIT = range(3)


class Adjustments(NamedTuple):
    """What surrounds the rule. With the penalty's slope p = l1 sign(w) + l2 w, a step is

    g = clip(gain * gradient + early * p) + coupled_decay * w
    w -= (lr * (rule(g) + decoupled_decay * w) + (1 - early) * p) / gain
    """

    l1: float
    l2: float
    clip_value: float
    clip_norm: float
    coupled_decay: float
    decoupled_decay: float
    gain: float  # 1, or the batch's rows where the rule is to see the summed gradient
    early: float  # 1 if the penalty goes through the rule, 0 if it is added afterwards


Constants: TypeAlias = tuple[float, float, float, float, Terms, Adjustments, Hyper]


@inline
def unpacked(s: Doubles) -> tuple[Adjustments, Hyper]:
    adjust = Adjustments(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7])
    return adjust, Hyper(s[8], s[9], s[10], s[11])


@inline
def adjusts_anything(adjust: Adjustments) -> bool:
    """Tell whether there is more to do than to scale the gradient and apply the rule."""
    terms = adjust.l1 + adjust.l2 + adjust.coupled_decay + adjust.decoupled_decay
    return terms > 0 or adjust.clip_value < math.inf or adjust.gain != 1


@inline
def overlap(edges: Ints, array: int, chunks: Chunks, chunk: int) -> tuple[int, int]:
    start, stop = span(chunks, chunk, 1)
    return max(start, edges[array]), min(stop, edges[array + 1])


@inline
def adjusted(
    gradient: Vector, w: Vector, strength: float, adjust: Adjustments
) -> tuple[Vector, Vector]:
    """Return the gradient as clipped by value, and the penalty's slope."""
    slope = (adjust.l1 * strength) * sign(w) + (adjust.l2 * strength) * w
    g = adjust.gain * gradient + adjust.early * slope
    return clip(g, -adjust.clip_value, adjust.clip_value), slope


@njit(parallel=True)
def gradient_squares(
    squares: Doubles,
    params: Floats,
    grads: Floats,
    edges: Ints,
    factors: Floats,
    settings: Doubles,
    chunks: Chunks,
) -> None:
    """Overwrite `squares` with each chunk's share of the squared norm that clipping looks at."""
    for chunk in prange(chunks.first, chunks.last):
        adjust, _ = unpacked(settings)
        total, is_adjusted = wide(0), adjusts_anything(adjust)
        for array in range(edges.size - 1):
            start, stop = overlap(edges, array, chunks, chunk)
            strength = factors[3 * array + PENALTY]
            for at in range(start, stop, LANES):
                g = load(grads, at, stop - at)
                if is_adjusted:
                    g = splat(adjusted(g, load(params, at, stop - at), strength, adjust)[0])
                total += g * g
        squares[chunk] = lane_sum(total)


@inline
def norm_clipping(squares: Doubles, adjust: Adjustments) -> float:
    """Return what scales the gradient down to the limit: NaN if its norm overflowed."""
    total = 0.0
    for chunk in range(squares.size):
        total += squares[chunk]
    return min(1.0, adjust.clip_norm / (math.sqrt(total) + 1e-6)) + total * 0


class Rule(NamedTuple):
    update: Kernel[...]
    moments: int


def update_pass(
    rule: Callable[[Vector, Vector, Vector, Hyper, Terms], Move],
    step_terms: Callable[[Hyper, float], Terms],
    moments: int,
) -> Rule:
    @njit(parallel=True, variant=rule.__name__)
    def update(
        params: Floats,
        first: Floats,
        second: Floats,
        saved: Floats,
        penalties: Doubles,
        grads: Floats,
        edges: Ints,
        missed: Ints,
        factors: Floats,
        squares: Doubles,
        rates: Floats,
        clock: Ints,
        settings: Doubles,
        turn: int,
        chunks: Chunks,
    ) -> None:
        """Update the parameters and their `first` and `second` moments in place.

        A run's first step keeps their old values, one after another, in `saved`, if it has room.
        `penalties` gets each chunk's penalty before the step, or NaN if anything is not finite.
        """

        def move(at: int, count: int, constants: Constants, is_adjusted: bool) -> Vector:
            """Update one vector. Return its penalty, and a value that is finite if all of it is."""
            lr, strength, decay, shrink, terms, adjust, hyper = constants
            w, raw, m = load(params, at, count), load(grads, at, count), load(first, at, count)
            v = load(second, at, count) if moments == 2 else splat(0)
            g, penalty = splat(raw * shrink), splat(0)
            if is_adjusted:
                g, slope = adjusted(raw, w, strength, adjust)
                g = g * shrink + (adjust.coupled_decay * decay) * w
                penalty = 0.5 * (slope * w + (adjust.l1 * strength) * magnitude(w)) + raw * 0
                late = slope * ((1 - adjust.early) / adjust.gain)
                w = w - (lr * adjust.decoupled_decay * decay) * w - late
            direction, m, v = rule(g, m, v, hyper, terms)
            w = w - lr * direction
            if turn != TRIAL:
                store(params, at, w, count)
                store(first, at, m, count)
                if moments == 2:
                    store(second, at, v, count)
            return penalty, m + v + w

        for chunk in prange(chunks.first, chunks.last):
            mode = flush_denormals()  # where a moment whose gradient has died would end up
            adjust, hyper = unpacked(settings)
            ahead = 1 if turn == COMMIT else 0  # the clock has counted this step already
            step, taken = clock[STEP] - ahead, clock[TAKEN] - ahead
            arrays = 0 if turn == COMMIT and clock[HALT] else missed.size
            saves, is_adjusted = taken == 0 and saved.size > 0, adjusts_anything(adjust)
            shrink, total = norm_clipping(squares, adjust), wide(0)
            t = step + 1.0
            terms = step_terms(hyper, t)
            for array in range(arrays):
                start, stop = overlap(edges, array, chunks, chunk)
                own_step = step - missed[array] + 1.0
                if start < stop and own_step != t:  # powers are slow, and t is seldom new
                    t = own_step
                    terms = step_terms(hyper, t)
                lr = rates[taken] * factors[3 * array + RATE] / adjust.gain
                strength, decay = factors[3 * array + PENALTY], factors[3 * array + DECAY]
                constants = lr, strength, decay, shrink, terms, adjust, hyper
                if saves:
                    copy(saved, start, params, start, stop - start)
                    copy(saved, params.size + start, first, start, stop - start)
                    if moments == 2:
                        copy(saved, 2 * params.size + start, second, start, stop - start)
                probes = splat(0)
                while start + LANES <= stop and not is_adjusted:  # the usual case
                    _, probe = move(start, LANES, constants, False)
                    probes, start = probes + probe * 0, start + LANES
                total += probes
                for at in range(start, stop, LANES):
                    penalty, probe = move(at, stop - at, constants, is_adjusted)
                    total += penalty + probe * 0
            penalties[chunk] = lane_sum(total) / adjust.gain
            restore_float_mode(mode)

    return Rule(update, moments)


SGD = update_pass(rules.sgd, rules.no_terms, moments=1)
NESTEROV = update_pass(rules.nesterov, rules.no_terms, moments=1)
ADAM = update_pass(rules.adam, rules.bias_terms, moments=2)
SPARSE_ADAM = update_pass(rules.sparse_adam, rules.bias_terms, moments=2)
ADAMAX = update_pass(rules.adamax, rules.bias_terms, moments=2)
NADAM = update_pass(rules.nadam, rules.nadam_terms, moments=2)
ADAGRAD = update_pass(rules.adagrad, rules.adagrad_terms, moments=1)
ADADELTA = update_pass(rules.adadelta, rules.no_terms, moments=2)
RMSPROP = update_pass(rules.rmsprop, rules.no_terms, moments=2)


@njit()
def finish_step(
    record: Doubles,
    clock: Ints,
    losses: Floats,
    counts: Ints,
    loss_weights: Doubles,
    penalties: Doubles,
    state: Floats,
    rows: int,
) -> None:
    """Record the step's losses and score. Advance the clock, or halt if they are not finite.

    record: (steps, 2 + 2 heads), the weighted mean loss, the score, each head's own mean loss, and
    each head's `counts`: how many samples, pixels or steps that is a mean over.
    losses: (heads, any).  state: the layers' running statistics, which must be finite too.
    """
    heads = loss_weights.size
    loss, penalty, probe, line = 0.0, 0.0, splat(0), (2 + 2 * heads) * clock[TAKEN]
    for head in range(heads):
        total = 0.0
        for sample in range(head * losses.size // heads, (head + 1) * losses.size // heads):
            total += losses[sample]
        record[line + 2 + head], record[line + 2 + heads + head] = total / rows, counts[head]
        loss += loss_weights[head] * (total / rows)
    for chunk in range(penalties.size):
        penalty += penalties[chunk]
    for at in range(0, state.size, LANES):
        probe += load(state, at, state.size - at) * 0
    score = loss + penalty + lane_sum(probe)
    record[line], record[line + 1] = loss, score
    clock[UPDATED] = 1
    if math.isfinite(score) and not clock[HALT]:
        clock[STEP] += 1
        clock[TAKEN] += 1
        clock[CURSOR] += rows
    else:
        halt(clock)
