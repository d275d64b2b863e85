"""Passes that draw random numbers: dropout, and sampling from a Gaussian."""

from jitnet.kernels.math import functions as fn
from jitnet.runtime import Chunks, Floats, Ints, inline, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
from jitnet.runtime.simd import LANES, Vector, load, sqrt, store, uniform, where


@njit(parallel=True)
def dropout(
    y: Floats, x: Floats, rate: float, clock: Ints, stream: int, width: int, chunks: Chunks
) -> None:
    """y = x * mask, where the mask is 0 with probability `rate` and otherwise 1 / (1 - rate).

    It is its own backward pass: at the same step it draws the same mask, so dx = dy * mask.
    x, y: (n, width). y is overwritten, and may be x. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        key, origin = stream_key(clock, stream), clock[FIRST_ROW] * width
        start, stop = span(chunks, chunk, width)
        for at in range(start, stop, LANES):
            mask = where(uniform(key, origin + at) < rate, 0, 1 / (1 - rate))
            store(y, at, load(x, at, stop - at) * mask, stop - at)


# Drawing from a Gaussian in a way that has a gradient: y = mean + exp(log_var / 2) * noise.
#
# x: (n, pixels, 2, depth), the means and then the logarithms of the variances.
# y: (n, pixels, depth).  Outputs are overwritten. Parallel over samples.


@inline
def deviation(log_var: Vector, key: int, index: int) -> Vector:
    """Return exp(log_var / 2) * noise. Box and Muller's rule makes the noise of two uniforms."""
    radius = sqrt(-2 * fn.log(1 - uniform(key, index)))
    return fn.exp(0.5 * log_var) * (radius * fn.cos_of_half_turn(uniform(scramble(key, 0), index)))


@njit(parallel=True)
def sample_forward(
    y: Floats, x: Floats, clock: Ints, stream: int, pixels: int, depth: int, chunks: Chunks
) -> None:
    for chunk in prange(chunks.first, chunks.last):
        key, origin = stream_key(clock, stream), clock[FIRST_ROW] * pixels * depth
        start, stop = span(chunks, chunk, pixels * depth)
        for at in range(start, stop, depth):
            for i in range(0, depth, LANES):
                count = depth - i
                mean, log_var = load(x, 2 * at + i, count), load(x, 2 * at + depth + i, count)
                store(y, at + i, mean + deviation(log_var, key, origin + at + i), count)


@njit(parallel=True)
def sample_backward(
    dx: Floats,
    dy: Floats,
    x: Floats,
    clock: Ints,
    stream: int,
    pixels: int,
    depth: int,
    chunks: Chunks,
) -> None:
    """dmean = dy, and dlog_var = dy * deviation / 2. At the same step it draws the same noise."""
    for chunk in prange(chunks.first, chunks.last):
        key, origin = stream_key(clock, stream), clock[FIRST_ROW] * pixels * depth
        start, stop = span(chunks, chunk, pixels * depth)
        for at in range(start, stop, depth):
            for i in range(0, depth, LANES):
                count = depth - i
                gradient, log_var = load(dy, at + i, count), load(x, 2 * at + depth + i, count)
                store(dx, 2 * at + i, gradient, count)
                slope = 0.5 * deviation(log_var, key, origin + at + i)
                store(dx, 2 * at + depth + i, gradient * slope, count)
