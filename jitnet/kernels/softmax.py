"""Softmax over the channels of each pixel: y = exp(x) / sum(exp(x)), and its logarithm."""

import numpy as np

from jitnet.kernels.math.functions import exp, log
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import (
    LANES,
    at_least,
    first_lanes,
    lane_max,
    lane_sum,
    load,
    splat,
    store,
    where,
    wide,
)


@inline
def exponentiate(powers: Floats, x: Floats, start: int, stop: int) -> tuple[np.float32, np.float32]:
    """Write a row's exp(x - largest), which cannot overflow. Return the largest, and their sum."""
    tops = splat(-np.inf)
    for at in range(start, stop, LANES):
        tops = at_least(tops, where(first_lanes(stop - at), load(x, at, stop - at), -np.inf))
    top, sums = lane_max(tops), wide(0)
    for at in range(start, stop, LANES):
        power = where(first_lanes(stop - at), exp(load(x, at, stop - at) - top), 0)
        store(powers, at, power, stop - at)
        sums += power
    return top, np.float32(lane_sum(sums))


@njit(parallel=True)
def softmax_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """x, y: (n, pixels, depth). y is overwritten, and may be x. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop = pixel * depth, (pixel + 1) * depth
            _, total = exponentiate(y, x, start, stop)
            for at in range(start, stop, LANES):
                store(y, at, load(y, at, stop - at) / total, stop - at)


@njit(parallel=True)
def softmax_backward(
    dx: Floats, dy: Floats, y: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """dx = y * (dy - sum(y * dy)), overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop = pixel * depth, (pixel + 1) * depth
            products = wide(0)
            for at in range(start, stop, LANES):
                products += load(y, at, stop - at) * load(dy, at, stop - at)
            expected = lane_sum(products)
            for at in range(start, stop, LANES):
                count = stop - at
                store(dx, at, load(y, at, count) * (load(dy, at, count) - expected), count)


@njit(parallel=True)
def log_softmax_forward(y: Floats, x: Floats, pixels: int, depth: int, chunks: Chunks) -> None:
    """y = x - log(sum(exp(x))), overwritten. y may not be x. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop = pixel * depth, (pixel + 1) * depth
            top, total = exponentiate(y, x, start, stop)
            log_total = log(splat(total))  # added to a large `top`, it would be rounded away
            for at in range(start, stop, LANES):
                store(y, at, (load(x, at, stop - at) - top) - log_total, stop - at)


@njit(parallel=True)
def log_softmax_backward(
    dx: Floats, dy: Floats, y: Floats, pixels: int, depth: int, chunks: Chunks
) -> None:
    """dx = dy - exp(y) * sum(dy), overwritten. Parallel over samples."""
    for chunk in prange(chunks.first, chunks.last):
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            start, stop = pixel * depth, (pixel + 1) * depth
            sums = wide(0)
            for at in range(start, stop, LANES):
                sums += load(dy, at, stop - at)
            total = lane_sum(sums)
            for at in range(start, stop, LANES):
                count = stop - at
                store(dx, at, load(dy, at, count) - exp(load(y, at, count)) * total, count)
