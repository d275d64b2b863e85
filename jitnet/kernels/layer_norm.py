"""Norms over each pixel's channels."""

import math

from jitnet.kernels.batch_norm import Norm
from jitnet.kernels.math import add_to, clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, first_lanes, lane_sum, load, splat, store, where, wide

# Layer norm: y = gamma * x̂ + beta, where x̂ has mean 0 and variance 1 over each pixel's channels.
#
# x, y: (n, pixels, depth).  params: gamma, then any beta.  moments: (n, pixels, 2), each pixel's
# mean and 1 / std.  Outputs are overwritten. Parallel over samples.


@njit(parallel=True)
def layer_norm_forward(
    y: Floats, moments: Floats, x: Floats, params: Floats, norm: Norm, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        depth = norm.depth
        first_pixel, last_pixel = span(chunks, chunk, norm.pixels)
        for pixel in range(first_pixel, last_pixel):
            at, total, squares = pixel * depth, wide(0), wide(0)
            for channel in range(0, depth, LANES):
                total += load(x, at + channel, depth - channel)
            mean = lane_sum(total) / depth
            for channel in range(0, depth, LANES):
                count = depth - channel
                deviation = where(first_lanes(count), load(x, at + channel, count) - mean, 0)
                squares += deviation * deviation
            shrink = 1 / math.sqrt(lane_sum(squares) / depth + norm.eps)
            moments[2 * pixel], moments[2 * pixel + 1] = mean, shrink
            for channel in range(0, depth, LANES):
                count = depth - channel
                normal = (load(x, at + channel, count) - mean) * splat(shrink)
                beta = load(params, depth + channel, count) if params.size > depth else splat(0)
                store(y, at + channel, load(params, channel, count) * normal + beta, count)


@njit(parallel=True)
def layer_norm_backward(
    dx: Floats,
    partials: Floats,
    sums: Doubles,
    dy: Floats,
    x: Floats,
    moments: Floats,
    params: Floats,
    norm: Norm,
    chunks: Chunks,
) -> None:
    """With g = dy * gamma: dx = (g - mean(g) - x̂ mean(g x̂)) / std.

    Each chunk has its rows of `partials`: dgamma = sum(dy * x̂) and any dbeta = sum(dy).
    It adds them up in the same rows of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = norm.depth, chunk * params.size
        clear(sums, row, row + params.size)
        first_pixel, last_pixel = span(chunks, chunk, norm.pixels)
        for pixel in range(first_pixel, last_pixel):
            at, total, products = pixel * depth, wide(0), wide(0)
            mean, shrink = moments[2 * pixel], moments[2 * pixel + 1]
            for channel in range(0, depth, LANES):
                count = depth - channel
                normal = (load(x, at + channel, count) - mean) * shrink
                gradient = load(dy, at + channel, count)
                add_to(sums, row + channel, gradient * normal, count)
                if params.size > depth:
                    add_to(sums, row + depth + channel, gradient, count)
                g = splat(gradient * load(params, channel, count))
                total, products = total + g, products + g * normal
            mean_g, mean_product = splat(lane_sum(total) / depth), splat(lane_sum(products) / depth)
            for channel in range(0, depth, LANES):
                count = depth - channel
                normal = (load(x, at + channel, count) - mean) * shrink
                # Rounded as it was in the mean, so that for one channel the two cancel exactly.
                g = splat(load(dy, at + channel, count) * load(params, channel, count))
                store(dx, at + channel, (g - mean_g - normal * mean_product) * shrink, count)
        copy(partials, row, sums, row, params.size)


# RMS norm: y = gamma * x̂, where x̂ = x / sqrt(mean(x²) + eps) over each pixel's channels.
#
# x, y: (n, pixels, depth).  gamma: (depth,).  shrinks: (n, pixels), each pixel's 1 / sqrt(...).
# Outputs are overwritten. Parallel over samples.


@njit(parallel=True)
def rms_norm_forward(
    y: Floats, shrinks: Floats, x: Floats, gamma: Floats, norm: Norm, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        depth = norm.depth
        first_pixel, last_pixel = span(chunks, chunk, norm.pixels)
        for pixel in range(first_pixel, last_pixel):
            at, squares = pixel * depth, wide(0)
            for channel in range(0, depth, LANES):
                value = wide(load(x, at + channel, depth - channel))  # whose square cannot overflow
                squares += value * value
            shrinks[pixel] = 1 / math.sqrt(lane_sum(squares) / depth + norm.eps)
            shrink = splat(shrinks[pixel])
            for channel in range(0, depth, LANES):
                count = depth - channel
                normal = load(x, at + channel, count) * shrink
                store(y, at + channel, load(gamma, channel, count) * normal, count)


@njit(parallel=True)
def rms_norm_backward(
    dx: Floats,
    partials: Floats,
    sums: Doubles,
    dy: Floats,
    x: Floats,
    shrinks: Floats,
    gamma: Floats,
    norm: Norm,
    chunks: Chunks,
) -> None:
    """With g = dy * gamma: dx = (g - x̂ mean(g x̂)) * shrink.

    Each chunk has a row of `partials`, dgamma = sum(dy * x̂), and adds it up in that row of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = norm.depth, chunk * norm.depth
        clear(sums, row, row + depth)
        first_pixel, last_pixel = span(chunks, chunk, norm.pixels)
        for pixel in range(first_pixel, last_pixel):
            at, shrink, products = pixel * depth, splat(shrinks[pixel]), wide(0)
            for channel in range(0, depth, LANES):
                count = depth - channel
                dgamma = load(dy, at + channel, count) * (load(x, at + channel, count) * shrink)
                add_to(sums, row + channel, dgamma, count)
                products += dgamma * load(gamma, channel, count)
            mean_product = splat(lane_sum(products) / depth)
            for channel in range(0, depth, LANES):
                count = depth - channel
                normal = load(x, at + channel, count) * shrink
                g = load(dy, at + channel, count) * load(gamma, channel, count)
                store(dx, at + channel, (g - normal * mean_product) * shrink, count)
        copy(partials, row, sums, row, depth)
