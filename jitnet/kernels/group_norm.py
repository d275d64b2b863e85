"""Group norm: y = gamma * x̂ + beta, where x̂ has mean 0 and variance 1 over each group of a sample.

A group is some neighbouring channels, at all pixels. So this is batch norm on a batch of one, with
the sums of a group's channels pooled, and each sample takes batch norm's three steps while it is in
the cache: sum each channel, combine the sums into a table of coefficients, and apply the table.

x, y: (n, pixels, depth).  params: gamma, then beta.  moments: (n, groups, 2), each group's mean and
1 / std.  Each chunk has scratch: three rows of `sums`, and one of `tables`. Outputs are
overwritten. Parallel over samples.
"""

import math

from numba import float32

from jitnet.kernels.batch_norm import (
    CENTER,
    OFFSET,
    SCALE,
    SLOPE,
    Norm,
    affine_forward,
    batch_norm_backward,
    batch_norm_gradient_sums,
    batch_norm_sums,
    coefficients_size,
    set_coefficient,
)
from jitnet.kernels.epilogue import Epilogue
from jitnet.kernels.math import clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, cut, inline, njit, prange, span

ONE_SAMPLE = cut(1, 1)


@inline
def row(number: int, width: int) -> slice:
    return slice(number * width, (number + 1) * width)


@inline
def rest_of(mean: float) -> float:
    """Return what rounding to float32 takes from a mean. For a large one, that matters."""
    return float(mean - float32(mean))


@njit()
def group_moments(moments: Doubles, sums: Doubles, norm: Norm) -> None:
    """Pool what `batch_norm_sums` gives for one sample.

    A group's spread is that within each of its channels, plus that between their means.
    """
    pixels, depth, groups = norm.pixels, norm.depth, moments.size // 2
    channels = depth // groups
    for group in range(groups):
        members = range(group * channels, (group + 1) * channels)
        mean, spread = 0.0, 0.0
        for channel in members:
            mean += sums[channel] + sums[depth + channel] / pixels
        mean /= channels
        for channel in members:
            total = sums[depth + channel]
            within = abs(sums[2 * depth + channel] - total * total / pixels)
            between = sums[channel] + total / pixels - mean
            spread += within + pixels * between * between
        moments[2 * group] = mean
        moments[2 * group + 1] = 1 / math.sqrt(spread / (pixels * channels) + norm.eps)


@njit()
def group_coefficients(table: Floats, moments: Doubles, params: Floats, depth: int) -> None:
    """Fill `affine_forward`'s table for one sample."""
    groups = moments.size // 2
    channels = depth // groups
    for group in range(groups):
        mean, shrink = moments[2 * group], moments[2 * group + 1]
        for channel in range(group * channels, (group + 1) * channels):
            scale = params[channel] * shrink
            offset = params[depth + channel] - scale * rest_of(mean)
            set_coefficient(table, CENTER, channel, depth, mean)
            set_coefficient(table, SCALE, channel, depth, scale)
            set_coefficient(table, OFFSET, channel, depth, offset)


@njit(parallel=True)
def group_norm_forward(
    y: Floats,
    moments: Doubles,
    sums: Doubles,
    tables: Floats,
    x: Floats,
    params: Floats,
    epilogue: Epilogue,
    norm: Norm,
    groups: int,
    chunks: Chunks,
) -> None:
    """y = finished(gamma * x̂ + beta)."""
    for chunk in prange(chunks.first, chunks.last):
        pixels, depth = norm.pixels, norm.depth
        own_sums = sums[row(chunk, 3 * depth)]
        table = tables[row(chunk, coefficients_size(depth))]
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            X, Y = x[row(sample, pixels * depth)], y[row(sample, pixels * depth)]
            own_moments = moments[row(sample, 2 * groups)]
            batch_norm_sums(own_sums, X, norm, ONE_SAMPLE)
            group_moments(own_moments, own_sums, norm)
            group_coefficients(table, own_moments, params, depth)
            affine_forward(Y, X, table, epilogue, pixels, depth, ONE_SAMPLE)


@njit()
def group_gradients(
    totals: Doubles, table: Floats, sums: Doubles, moments: Doubles, params: Floats, norm: Norm
) -> None:
    """From `batch_norm_gradient_sums` of one sample, add its dgamma and dbeta to `totals`.

    Also turn the forward pass's table into that for `batch_norm_backward`.
    """
    depth, groups = norm.depth, moments.size // 2
    channels = depth // groups
    cells = norm.pixels * channels
    for group in range(groups):
        members = range(group * channels, (group + 1) * channels)
        rest, shrink = rest_of(moments[2 * group]), moments[2 * group + 1]
        total, products = 0.0, 0.0  # of g, and of g x̂
        for channel in members:
            dbeta = sums[depth + channel]
            dgamma = (sums[channel] - rest * dbeta) * shrink
            totals[channel] += dgamma
            totals[depth + channel] += dbeta
            total += params[channel] * dbeta
            products += params[channel] * dgamma
        slope = -shrink * shrink * products / cells
        offset = -shrink * total / cells - slope * rest
        for channel in members:
            set_coefficient(table, SLOPE, channel, depth, slope)
            set_coefficient(table, OFFSET, channel, depth, offset)
            if cells == 1:  # g and its mean cancel, but their roundings would not
                set_coefficient(table, SCALE, channel, depth, 0.0)
                set_coefficient(table, OFFSET, channel, depth, 0.0)


@njit(parallel=True)
def group_norm_backward(
    dx: Floats,
    partials: Floats,
    totals: Doubles,
    sums: Doubles,
    tables: Floats,
    dy: Floats,
    x: Floats,
    moments: Doubles,
    params: Floats,
    norm: Norm,
    groups: int,
    chunks: Chunks,
) -> None:
    """With g = dy * gamma: dx = (g - mean(g) - x̂ mean(g x̂)) / std, the means being over a group.

    Each chunk has two rows of `partials`: dgamma = sum(dy * x̂) and dbeta = sum(dy).
    It adds them up in the same rows of `totals`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, size = norm.depth, norm.pixels * norm.depth
        own_totals, own_sums = totals[row(chunk, 2 * depth)], sums[row(chunk, 3 * depth)]
        table = tables[row(chunk, coefficients_size(depth))]
        clear(own_totals, 0, 2 * depth)
        start, stop = span(chunks, chunk, 1)
        for sample in range(start, stop):
            X, dY = x[row(sample, size)], dy[row(sample, size)]
            own_moments = moments[row(sample, 2 * groups)]
            group_coefficients(table, own_moments, params, depth)  # which begins with the means
            batch_norm_gradient_sums(own_sums, dY, X, table, norm, ONE_SAMPLE)
            group_gradients(own_totals, table, own_sums, own_moments, params, norm)
            batch_norm_backward(dx[row(sample, size)], dY, X, table, norm, ONE_SAMPLE)
        copy(partials, 2 * chunk * depth, own_totals, 0, 2 * depth)
