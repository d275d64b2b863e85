"""Local response norm: y = x / base**beta, with base = k + alpha * mean(x² over nearby channels).

x, y, bases: (n, pixels, depth).  Outputs are overwritten. Parallel over samples.
Each chunk has a line of `lines`, `depth + size - 1` long, in which one pixel's channels lie
between zeros, so that the sums over neighbours need no edge cases.
"""

from typing import NamedTuple

from jitnet.kernels.math import clear
from jitnet.kernels.math.functions import exp, log
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import LANES, Vector, load, splat, store, wide


class Response(NamedTuple):
    pixels: int
    depth: int
    size: int
    alpha: float
    beta: float
    k: float


@inline
def neighbour_mean(lines: Floats, at: int, size: int, count: int) -> Vector:
    total = wide(0)
    for neighbour in range(size):
        total += load(lines, at + neighbour, count)
    return splat(total) / size


@njit(parallel=True)
def lrn_forward(
    y: Floats, bases: Floats, lines: Floats, x: Floats, response: Response, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        pixels, depth, size, alpha, beta, k = response
        line = chunk * (depth + size - 1)
        clear(lines, line, line + depth + size - 1)
        start, stop = span(chunks, chunk, pixels * depth)
        for at in range(start, stop, depth):
            for channel in range(0, depth, LANES):
                value = load(x, at + channel, depth - channel)
                store(lines, line + size // 2 + channel, value * value, depth - channel)
            for channel in range(0, depth, LANES):
                count = depth - channel
                base = k + alpha * neighbour_mean(lines, line + channel, size, count)
                store(bases, at + channel, base, count)
                store(y, at + channel, load(x, at + channel, count) * exp(-beta * log(base)), count)


@njit(parallel=True)
def lrn_backward(
    dx: Floats,
    lines: Floats,
    dy: Floats,
    x: Floats,
    y: Floats,
    bases: Floats,
    response: Response,
    chunks: Chunks,
) -> None:
    """dx = dy / base**beta - 2 alpha beta x * mean(dy y / base over the channels x is near)."""
    for chunk in prange(chunks.first, chunks.last):
        pixels, depth, size, alpha, beta, _ = response
        line = chunk * (depth + size - 1)
        clear(lines, line, line + depth + size - 1)
        start, stop = span(chunks, chunk, pixels * depth)
        for pixel_at in range(start, stop, depth):
            for channel in range(0, depth, LANES):
                at, count = pixel_at + channel, depth - channel
                pull = load(dy, at, count) * load(y, at, count) / load(bases, at, count)
                store(lines, line + (size - 1) // 2 + channel, pull, count)
            for channel in range(0, depth, LANES):
                at, count = pixel_at + channel, depth - channel
                direct = load(dy, at, count) * exp(-beta * log(load(bases, at, count)))
                value = load(x, at, count)
                through_bases = value * neighbour_mean(lines, line + channel, size, count)
                store(dx, at, direct - 2 * alpha * beta * through_bases, count)
