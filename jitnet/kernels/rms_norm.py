"""RMS norm: y = gamma * x̂, where x̂ = x / sqrt(mean(x²) + eps) over each pixel's channels.

x, y: (n, pixels, depth).  gamma: (depth,).  shrinks: (n, pixels), each pixel's 1 / sqrt(...).
Outputs are overwritten. Parallel over samples.
"""

import math

from jitnet.kernels.batch_norm import Norm
from jitnet.kernels.math import add_to, clear, copy
from jitnet.runtime import Chunks, Doubles, Floats, njit, prange, span
from jitnet.runtime.simd import LANES, lane_sum, load, splat, store, wide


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
