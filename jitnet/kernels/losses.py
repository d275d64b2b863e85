"""Losses. Each pass gives every sample's loss and the gradient of the batch's mean loss at once.

losses: (n,), overwritten.  dz: like z, overwritten.  z: (n, pixels, depth).
targets: (n, pixels, target_depth), or (n, pixels) class indices, each standing for a one-hot row.
weights: (n,), (n, pixels), or empty.
mask: (n, pixels, target_depth), or empty; an output counts as much as its mask says.
All are parallel over samples.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numba import float32

from jitnet.kernels.math import functions as fn
from jitnet.kernels.softmax import exponentiate
from jitnet.runtime import Chunks, Floats, Ints, Kernel, inline, njit, prange, span
from jitnet.runtime.simd import (
    LANES,
    Vector,
    at_least,
    first_lanes,
    lane_numbers,
    lane_sum,
    load,
    magnitude,
    splat,
    store,
    where,
    wide,
)

TINY = 1e-8


class Scoring(NamedTuple):
    pixels: int
    depth: int
    batch_rows: int  # what the summed loss is divided by
    option: float  # the loss's own parameter, if it has one
    by_index: bool = False  # the targets are class indices
    by_pixel: bool = False  # each pixel has a weight of its own
    gain: float = 1.0  # the loss's weight among a net's losses, which scales its gradient
    extra_depth: int = 0  # how many more outputs a pixel has than targets


class Pixel(NamedTuple):
    """Where one pixel's outputs are in z, and what they are compared with."""

    start: int
    stop: int
    label: float  # its class index, or -1 if `targets` has a value for each output
    targets: Floats
    mask: Floats
    lag: int  # how far its place in those two is behind its place in z


LossPass: TypeAlias = Kernel[[Floats, Floats, Floats, Floats, Floats, Floats, Scoring, Chunks]]
RowLoss: TypeAlias = Callable[[Floats, Floats, Pixel, float, float], float]
Formula: TypeAlias = Callable[[Vector, Vector, float], tuple[Vector, Vector]]


@inline
def target_at(row: Pixel, at: int, count: int) -> Vector:
    if row.label < 0:
        return load(row.targets, at - row.lag, count)
    return where(lane_numbers() + (at - row.start) == row.label, 1, 0)


@inline
def counted(row: Pixel, at: int, count: int) -> Vector:
    """Return how much each lane counts, which is 0 past the end of the row."""
    if row.mask.size:
        return load(row.mask, at - row.lag, count)
    return where(first_lanes(count), 1, 0)


def loss_pass(row_loss: RowLoss, name: str = "") -> LossPass:
    """Make a pass from a function that returns one row's loss and writes `gain` times its slope."""
    row_loss = inline(row_loss)

    @njit(parallel=True, variant=name or row_loss.__name__)
    def loss_and_gradient(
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
            pixels, depth, batch_rows, option, by_index, by_pixel, _, extra_depth = scoring
            per_pixel, per_row = 1 / pixels, scoring.gain / batch_rows
            first_sample, last_sample = span(chunks, chunk, 1)
            for sample in range(first_sample, last_sample):
                weight = weights[sample] * per_pixel if weights.size and not by_pixel else per_pixel
                gain, total = float32(weight * per_row), 0.0
                for pixel in range(sample * pixels, (sample + 1) * pixels):
                    label = targets[pixel] if by_index else float32(-1)
                    own, at = weights[pixel] if by_pixel else float32(1), pixel * depth
                    row = Pixel(at, at + depth, label, targets, mask, pixel * extra_depth)
                    total += own * row_loss(dz, z, row, gain * own, option)
                losses[sample] = weight * total

    return loss_and_gradient


@loss_pass
def cross_entropy(dz: Floats, z: Floats, row: Pixel, gain: float, smoothing: float) -> float:
    """With p = softmax(z): loss = -sum(t log p), and dz = p sum(t) - t, or p - t for one label."""
    start, stop = row.start, row.stop
    top, total = exponentiate(dz, z, start, stop)
    kept, spread = splat(1) - smoothing, splat(smoothing) / (stop - start)
    masses, gaps = wide(0), wide(0)
    first, last = start, stop
    if 0 <= row.label < stop - start and smoothing == 0:  # the other vectors' targets are all 0
        first = start + int(row.label) // LANES * LANES
        last = min(first + LANES, stop)
    for at in range(first, last, LANES):
        count = stop - at
        target = (target_at(row, at, count) * kept + spread) * counted(row, at, count)
        masses, gaps = masses + target, gaps + target * (top - load(z, at, count))
    mass = lane_sum(masses)
    for at in range(start, stop, LANES):
        count, target = stop - at, splat(0)
        if first <= at < last:
            target = splat((target_at(row, at, count) * kept + spread) * counted(row, at, count))
        store(dz, at, (load(dz, at, count) * (mass / total) - target) * gain, count)
    return float(lane_sum(gaps) + mass * np.log(total))


@loss_pass
def svm(dz: Floats, z: Floats, row: Pixel, gain: float, margin: float) -> float:
    """loss = the sum, over the wrong classes, of max(0, z - z[true] + margin). t is one-hot."""
    start, stop = row.start, row.stop
    picked = splat(0)
    for at in range(start, stop, LANES):
        picked += target_at(row, at, stop - at) * load(z, at, stop - at)
    bar, excesses, violations = lane_sum(picked) - margin, wide(0), wide(0)
    for at in range(start, stop, LANES):
        count = stop - at
        wrong = (1 - target_at(row, at, count)) * counted(row, at, count)
        excess = at_least(load(z, at, count) - bar, 0) * wrong
        slope = where(excess > 0, wrong, 0)
        excesses, violations = excesses + excess, violations + slope
        store(dz, at, slope * gain, count)
    pull = lane_sum(violations) * gain
    for at in range(start, stop, LANES):
        store(dz, at, load(dz, at, stop - at) - pull * target_at(row, at, stop - at), stop - at)
    return float(lane_sum(excesses))


@loss_pass
def cosine(dz: Floats, z: Floats, row: Pixel, gain: float, _: float) -> float:
    """loss = 1 - cos(z, t), and dz = cos * z / |z|² - t / (|z| |t|)."""
    start, stop = row.start, row.stop
    zt, zz, tt = wide(0), wide(0), wide(0)
    for at in range(start, stop, LANES):
        output, target = load(z, at, stop - at), target_at(row, at, stop - at)
        share = counted(row, at, stop - at)
        zt += share * output * target
        zz, tt = zz + share * output * output, tt + share * target * target
    z_squared = lane_sum(zz) + 1e-12
    lengths = math.sqrt(z_squared * (lane_sum(tt) + 1e-12))
    cos = lane_sum(zt) / lengths
    for at in range(start, stop, LANES):
        count = stop - at
        slope = load(z, at, count) * (cos / z_squared) - target_at(row, at, count) / lengths
        store(dz, at, slope * counted(row, at, count) * gain, count)
    return float(1 - cos)


@loss_pass
def gaussian_nll(dz: Floats, z: Floats, row: Pixel, gain: float, _: float) -> float:
    """z holds means and then log variances. loss = mean(log_var + (mean - t)² / var) / 2."""
    half = (row.stop - row.start) // 2
    middle, each, total = row.start + half, splat(0.5) / half, wide(0)
    for at in range(row.start, middle, LANES):
        count = middle - at
        error, log_var = load(z, at, count) - target_at(row, at, count), load(z, at + half, count)
        share, pull = splat(counted(row, at, count) * each), splat(error * fn.exp(-log_var))
        total += where(share == 0, 0, (log_var + error * pull) * share)
        store(dz, at, where(share == 0, 0, 2 * pull * share * gain), count)
        store(dz, at + half, where(share == 0, 0, (1 - error * pull) * share * gain), count)
    return float(lane_sum(total))


@loss_pass
def gaussian_kl(dz: Floats, z: Floats, row: Pixel, gain: float, _: float) -> float:
    """z holds means and then log variances. loss = sum(mean² + var - 1 - log_var) / 2."""
    half = (row.stop - row.start) // 2
    middle, total = row.start + half, wide(0)
    for at in range(row.start, middle, LANES):
        count = middle - at
        mean, log_var = load(z, at, count), load(z, at + half, count)
        excess = splat(fn.expm1(log_var))  # of the variance over 1
        total += 0.5 * (mean * mean + (excess - log_var))
        store(dz, at, mean * gain, count)
        store(dz, at + half, 0.5 * excess * gain, count)
    return float(lane_sum(total))


@njit(parallel=True)
def pinball(
    losses: Floats,
    dz: Floats,
    z: Floats,
    targets: Floats,
    weights: Floats,
    mask: Floats,
    levels: Floats,
    scoring: Scoring,
    chunks: Chunks,
) -> None:
    """z: (n, pixels, target_depth, levels).  loss = mean(slope * (z - t)).

    At the level q, the slope is 1 - q above the target and -q below it.
    """
    for chunk in prange(chunks.first, chunks.last):
        pixels, width = scoring.pixels, scoring.depth - scoring.extra_depth
        each, gain = 1 / (pixels * scoring.depth), scoring.gain / scoring.batch_rows
        first_sample, last_sample = span(chunks, chunk, 1)
        for sample in range(first_sample, last_sample):
            total = 0.0
            for target in range(sample * pixels * width, (sample + 1) * pixels * width):
                share = each * mask[target] if mask.size else each
                if weights.size:
                    share *= weights[target // width if scoring.by_pixel else sample]
                for level in range(levels.size):
                    at = target * levels.size + level
                    error = z[at] - targets[target] if share else 0.0
                    slope = ((error > 0) - levels[level]) * share if error else 0.0
                    total += slope * error
                    dz[at] = slope * gain
            losses[sample] = total


@njit()
def count_kept(count: Ints, kept: Floats, rows: Ints, pixels: int) -> None:
    """Count the pixels of `rows[0]` rows that `kept` marks with a 1, or all if it is empty."""
    size, ones = rows[0] * pixels, wide(0)
    for at in range(0, size if kept.size else 0, LANES):
        ones += load(kept, at, size - at)
    count[0] = int(lane_sum(ones)) if kept.size else size


@njit(parallel=True)
def weigh_kept(
    weights: Floats, given: Floats, width: int, count: Ints, pixels: int, chunks: Chunks
) -> None:
    """Scale any `given` weights, so that a mean over all `pixels` is one over the `count` kept."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        share = pixels / max(count[0], 1)
        for at in range(start * width, stop * width):
            weights[at] = share * given[at] if given.size else share


def pointwise(*, mean: bool) -> Callable[[Formula], LossPass]:
    """Make a pass from the loss and slope of one output. A row's loss is their mean, or sum."""

    def make(formula: Formula) -> LossPass:
        formula = inline(formula)

        def row_loss(dz: Floats, z: Floats, row: Pixel, gain: float, option: float) -> float:
            start, stop = row.start, row.stop
            each, total = splat(1) / (stop - start if mean else 1), wide(0)
            for at in range(start, stop, LANES):
                count = stop - at
                value, slope = formula(load(z, at, count), target_at(row, at, count), option)
                share = counted(row, at, count) * each
                total += where(share == 0, 0, value * share)
                store(dz, at, where(share == 0, 0, slope * share * gain), count)
            return float(lane_sum(total))

        row_loss.__qualname__ = f"{formula.__name__}_row"
        return loss_pass(row_loss, formula.__name__)

    return make


@pointwise(mean=True)
def binary_cross_entropy(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    """-t log p - (1 - t) log(1 - p) with p = sigmoid(z), in a form that cannot overflow."""
    return at_least(z, 0) - z * t + fn.softplus(-magnitude(z)), fn.sigmoid(z) - t


@pointwise(mean=True)
def mse(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    return (z - t) * (z - t), 2 * (z - t)


@pointwise(mean=False)
def half_squared_error(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    return 0.5 * (z - t) * (z - t), z - t


@pointwise(mean=True)
def mae(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    return magnitude(z - t), fn.sign(z - t)


@pointwise(mean=True)
def huber(z: Vector, t: Vector, delta: float) -> tuple[Vector, Vector]:
    slope = fn.clip(z - t, -delta, delta)
    return slope * (z - t - 0.5 * slope), slope


@pointwise(mean=True)
def hinge(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    side = where(t > 0, 1, -1)
    shortfall = at_least(1 - side * z, 0)
    return shortfall, where(shortfall > 0, -side, 0)


@pointwise(mean=True)
def squared_hinge(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    side = where(t > 0, 1, -1)
    shortfall = at_least(1 - side * z, 0)
    return shortfall * shortfall, -2 * side * shortfall


@pointwise(mean=False)
def kl_divergence(p: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    p = at_least(p, TINY)
    return t * fn.log(at_least(t, TINY) / p), -t / p


@pointwise(mean=True)
def poisson(rate: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    safe = at_least(rate, 0) + TINY
    return safe - t * fn.log(safe), 1 - t / safe


@pointwise(mean=True)
def poisson_of_log(z: Vector, t: Vector, _: float) -> tuple[Vector, Vector]:
    rate = fn.exp(z)
    return rate - t * z, rate - t
