"""Batch norm, and the scaling and shifting of each channel that it comes down to."""

import math
from typing import NamedTuple

import numpy as np

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.math import add_to, clear, copy
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.runtime import Chunks, Doubles, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, load, splat, store, wide

# Scaling and shifting each channel, as batch norm and the preprocessing layers do.
#
# Coefficients come in rows of `depth + LANES` values: one for each channel, and then the same again
# from the start. A vector read from any `channel` on thus lines up with the data, whatever the
# depth.

CENTER, SCALE, OFFSET, SLOPE = range(4)


@inline
def coefficients_size(depth: int) -> int:
    return (SLOPE + 1) * (depth + LANES)


def constant_coefficients(scale: Floats, offset: Floats) -> Floats:
    table = np.zeros((SLOPE + 1, scale.size + LANES), np.float32)
    table[SCALE] = np.resize(scale, table.shape[1])
    table[OFFSET] = np.resize(offset, table.shape[1])
    return table.ravel()


@inline
def set_coefficient(coefficients: Floats, row: int, channel: int, depth: int, value: float) -> None:
    for column in range(channel, depth + LANES, depth):
        coefficients[row * (depth + LANES) + column] = value


@inline
def coefficient(coefficients: Floats, row: int, channel: int, depth: int) -> Vector:
    return load(coefficients, row * (depth + LANES) + channel)


@inline
def wrapped(channel: int, depth: int) -> int:
    return channel - depth if channel >= depth else channel


@njit(parallel=True)
def affine_forward(
    y: Floats, x: Floats, table: Floats, epilogue: Epilogue, pixels: int, depth: int, chunks: Chunks
) -> None:
    """y = finished((x - center) * scale + offset), overwritten.

    x, y: (n, pixels, depth). Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels * depth)
        channel, advance = 0, LANES % depth
        for at in range(start, stop, LANES):
            centered = load(x, at, stop - at) - coefficient(table, CENTER, channel, depth)
            scaled = centered * coefficient(table, SCALE, channel, depth)
            shifted = scaled + coefficient(table, OFFSET, channel, depth)
            store(y, at, finished(shifted, epilogue), stop - at)
            channel = wrapped(channel + advance, depth)


@njit(parallel=True)
def affine_backward(
    dx: Floats, dy: Floats, table: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """dx = dy * scale, overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, pixels * depth)
        channel, advance = 0, LANES % depth
        for at in range(start, stop, LANES):
            scale = coefficient(table, SCALE, channel, depth)
            store(dx, at, load(dy, at, stop - at) * scale, stop - at)
            channel = wrapped(channel + advance, depth)


@njit()
def standardizing_coefficients(table: Floats, mean: Floats, std: Floats) -> None:
    """Fill the table for y = (x - mean) / std."""
    for channel in range(mean.size):
        set_coefficient(table, CENTER, channel, mean.size, mean[channel])
        set_coefficient(table, SCALE, channel, mean.size, 1 / std[channel])


# Batch norm: y = gamma * (x - mean) / sqrt(var + eps) + beta, for each channel.
#
# x: (n, pixels, depth). Each direction takes three steps, since every sample needs sums over all:
# sum within each chunk, combine the chunks into a table of coefficients, and apply the table.


class Norm(NamedTuple):
    pixels: int
    depth: int
    eps: float
    momentum: float


@njit(parallel=True)
def batch_norm_sums(sums: Doubles, x: Floats, norm: Norm, chunks: Chunks) -> None:
    """Give each chunk three rows of `sums`: an origin, sum(x - origin) and sum((x - origin)²).

    The origin is the chunk's first pixel, which keeps a large mean from swamping the variance.
    It may itself be an outlier, so all is in float64. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = norm.depth, 3 * chunk * norm.depth
        start, stop = span(chunks, chunk, norm.pixels * depth)
        clear(sums, row, row + 3 * depth)
        copy(sums, row, x, start, min(depth, stop - start))
        for top in range(start, stop, SUMMED_ROWS * depth):
            bottom = min(top + SUMMED_ROWS * depth, stop)
            for channel in range(0, depth, LANES):
                count, total, squares = depth - channel, wide(0), wide(0)
                origin = load(sums, row + channel, count)
                for at in range(top + channel, bottom, depth):
                    deviation = load(x, at, count) - origin
                    total, squares = total + deviation, squares + deviation * deviation
                add_to(sums, row + depth + channel, total, count)
                add_to(sums, row + 2 * depth + channel, squares, count)


@njit()
def batch_norm_statistics(
    batch: Floats, stored: Floats, sums: Doubles, norm: Norm, samples: Chunks
) -> None:
    """Combine the chunks' sums into the `batch`'s mean and variance, and blend those into `stored`.

    Both are (2, depth), and the stored variance is the unbiased one. A third row of `batch` gets
    what rounding took from the mean, which for a large mean is a fair part of the deviation.
    """
    depth, cells = norm.depth, samples.total * norm.pixels
    for channel in range(depth):
        total, squares = 0.0, 0.0  # about the first chunk's origin
        for chunk in range(samples.last):
            start, stop = span(samples, chunk, norm.pixels)
            at = 3 * chunk * depth + channel
            shift, chunk_total = sums[at] - sums[channel], sums[at + depth]
            total += chunk_total + (stop - start) * shift
            squares += sums[at + 2 * depth] + shift * (2 * chunk_total + (stop - start) * shift)
        mean, spread = sums[channel] + total / cells, abs(squares - total * total / cells)
        batch[channel], batch[depth + channel] = mean, spread / cells
        batch[2 * depth + channel] = mean - batch[channel]
        stored[channel] += norm.momentum * (mean - stored[channel])
        if cells > 1:
            stored[depth + channel] += norm.momentum * (
                spread / (cells - 1) - stored[depth + channel]
            )


@inline
def inverse_std(statistics: Floats, channel: int, norm: Norm) -> float:
    return 1 / math.sqrt(statistics[norm.depth + channel] + norm.eps)


@inline
def rest_of_mean(statistics: Floats, channel: int, norm: Norm) -> float:
    return float(statistics[2 * norm.depth + channel]) if statistics.size > 2 * norm.depth else 0.0


@njit()
def batch_norm_coefficients(table: Floats, statistics: Floats, params: Floats, norm: Norm) -> None:
    """Fill `affine_forward`'s table. statistics: mean, variance. params: gamma, beta."""
    depth = norm.depth
    for channel in range(depth):
        scale = params[channel] * inverse_std(statistics, channel, norm)
        set_coefficient(table, CENTER, channel, depth, statistics[channel])
        set_coefficient(table, SCALE, channel, depth, scale)
        offset = params[depth + channel] - scale * rest_of_mean(statistics, channel, norm)
        set_coefficient(table, OFFSET, channel, depth, offset)


@njit(parallel=True)
def batch_norm_gradient_sums(
    sums: Doubles, dy: Floats, x: Floats, statistics: Floats, norm: Norm, chunks: Chunks
) -> None:
    """Give each chunk two rows of `sums`: sum(dy * (x - mean)) and sum(dy).

    Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = norm.depth, 2 * chunk * norm.depth
        start, stop = span(chunks, chunk, norm.pixels * depth)
        clear(sums, row, row + 2 * depth)
        for top in range(start, stop, SUMMED_ROWS * depth):
            bottom = min(top + SUMMED_ROWS * depth, stop)
            for channel in range(0, depth, LANES):
                count, products, total = depth - channel, splat(0), splat(0)
                mean = load(statistics, channel, count)
                for at in range(top + channel, bottom, depth):
                    gradient = load(dy, at, count)
                    products += gradient * (load(x, at, count) - mean)
                    total += gradient
                add_to(sums, row + channel, products, count)
                add_to(sums, row + depth + channel, total, count)


@njit()
def batch_norm_backward_params(
    grads: Floats,
    table: Floats,
    sums: Doubles,
    statistics: Floats,
    params: Floats,
    norm: Norm,
    samples: Chunks,
) -> None:
    """dgamma = sum(dy * x̂) and dbeta = sum(dy), where x̂ is the normalised x.

    Also fill the table for `batch_norm_backward`: dx = gamma / std * (dy - (dbeta + x̂ dgamma) / m),
    over the m cells of a channel. The last two terms come through the batch's mean and variance.
    """
    depth, cells = norm.depth, samples.total * norm.pixels
    for channel in range(depth):
        products, dbeta = 0.0, 0.0
        for chunk in range(samples.last):
            products += sums[2 * chunk * depth + channel]
            dbeta += sums[(2 * chunk + 1) * depth + channel]
        shrink = inverse_std(statistics, channel, norm)
        rest = rest_of_mean(statistics, channel, norm)
        dgamma, scale = (products - rest * dbeta) * shrink, params[channel] * shrink
        slope = -scale * shrink * dgamma / cells
        grads[channel], grads[depth + channel] = dgamma, dbeta
        set_coefficient(table, CENTER, channel, depth, statistics[channel])
        set_coefficient(table, SCALE, channel, depth, scale)
        set_coefficient(table, OFFSET, channel, depth, -scale * dbeta / cells - slope * rest)
        set_coefficient(table, SLOPE, channel, depth, slope)


@njit(parallel=True)
def batch_norm_backward(
    dx: Floats, dy: Floats, x: Floats, table: Floats, norm: Norm, chunks: Chunks
) -> None:
    """dx = dy * scale + (x - center) * slope + offset, overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        depth = norm.depth
        start, stop = span(chunks, chunk, norm.pixels * depth)
        channel, advance = 0, LANES % depth
        for at in range(start, stop, LANES):
            centered = load(x, at, stop - at) - coefficient(table, CENTER, channel, depth)
            gradient = coefficient(table, OFFSET, channel, depth)
            gradient += centered * coefficient(table, SLOPE, channel, depth)
            gradient += load(dy, at, stop - at) * coefficient(table, SCALE, channel, depth)
            store(dx, at, gradient, stop - at)
            channel = wrapped(channel + advance, depth)
