"""Softmax and cross-entropy for few classes, with one sample in each lane of a vector.

A short row fills a vector poorly, and its sums across lanes are slow. Here no lane meets another.
The arguments are those of the plain passes, for one pixel and no mask.
"""

import numpy as np

from jitnet.kernels.losses import Scoring
from jitnet.kernels.math.functions import exp, log
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import (
    LANES,
    Vector,
    at_least,
    load,
    load_strided,
    splat,
    store,
    store_strided,
    where,
)

MOST_CLASSES = 32
new_columns = stack_array(np.float32, MOST_CLASSES * LANES)


def applies(rows: int, pixels: int, depth: int) -> bool:
    return pixels == 1 and depth <= MOST_CLASSES and rows >= LANES


@inline
def exponentiate(
    gaps: Floats, powers: Floats, z: Floats, sample: int, depth: int, count: int
) -> Vector:
    """For each class, keep z - max(z) and its exponential. Return the sum of the latter."""
    top, total = splat(-np.inf), splat(0)
    for k in range(depth):
        column = load_strided(z, sample * depth + k, depth, count)
        store(gaps, k * LANES, column)
        top = at_least(top, column)
    for k in range(depth):
        gap = load(gaps, k * LANES) - top
        power = exp(gap)
        store(gaps, k * LANES, gap)
        store(powers, k * LANES, power)
        total += power
    return total


@njit()
def softmax_of_samples(y: Floats, x: Floats, depth: int, start: int, stop: int) -> None:
    gaps, powers = new_columns(), new_columns()
    for sample in range(start, stop, LANES):
        shrink = 1 / exponentiate(gaps, powers, x, sample, depth, stop - sample)
        for k in range(depth):
            probability = load(powers, k * LANES) * shrink
            store_strided(probability, y, sample * depth + k, depth, stop - sample)


@njit(parallel=True)
def few_softmax_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels)
        softmax_of_samples(y, x, depth, start, stop)


@njit()
def cross_entropy_of_samples(
    losses: Floats,
    dz: Floats,
    z: Floats,
    t: Floats,
    weights: Floats,
    scoring: Scoring,
    start: int,
    stop: int,
) -> None:
    depth, smoothing = scoring.depth, scoring.option
    gaps, powers, targets = new_columns(), new_columns(), new_columns()
    kept, spread = splat(1) - smoothing, splat(smoothing) / depth
    for sample in range(start, stop, LANES):
        count, mass, loss = stop - sample, splat(0), splat(0)
        total = exponentiate(gaps, powers, z, sample, depth, count)
        for k in range(depth):
            if scoring.by_index:
                given = where(load(t, sample, count) == k, 1, 0)
            else:
                given = load_strided(t, sample * depth + k, depth, count)
            target = given * kept + spread
            store(targets, k * LANES, target)
            mass, loss = mass + target, loss - target * load(gaps, k * LANES)
        weight = load(weights, sample, count) if weights.size else splat(1)
        store(losses, sample, weight * (loss + mass * log(total)), count)
        shrink, gain = mass / total, weight * scoring.gain / scoring.batch_rows
        for k in range(depth):
            slope = load(powers, k * LANES) * shrink - load(targets, k * LANES)
            store_strided(slope * gain, dz, sample * depth + k, depth, count)


@njit(parallel=True)
def few_cross_entropy(
    losses: Floats,
    dz: Floats,
    z: Floats,
    targets: Floats,
    weights: Floats,
    mask: Floats,
    scoring: Scoring,
    chunks: Chunks,
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        cross_entropy_of_samples(losses, dz, z, targets, weights, scoring, start, stop)
