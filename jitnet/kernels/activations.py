"""Element-wise activations, with PyTorch's definitions.

To add one, write a function that returns its value and its slope, and decorate it. The forward
pass uses the value and the backward pass the slope; the compiler drops whichever is unused.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.kernels.math import add_to, clear, copy
from jitnet.kernels.math import functions as fn
from jitnet.kernels.math.spans import SUMMED_ROWS
from jitnet.runtime import Chunks, Doubles, Floats, Kernel, inline, njit, own_span, prange, span
from jitnet.runtime.simd import (
    LANES,
    Vector,
    at_least,
    at_most,
    load,
    load_strided,
    magnitude,
    splat,
    store,
    store_strided,
    where,
)
from jitnet.runtime.simd import sqrt as square_root

ValueAndSlope: TypeAlias = tuple[Vector, Vector]
Formula: TypeAlias = Callable[[Vector, Vector, float], ValueAndSlope]
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
GELU_SCALE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


class Passes(NamedTuple):
    forward: Kernel[[Floats, Floats, float, int, Chunks]]
    backward: Kernel[[Floats, Floats, Floats, Floats, float, int, Chunks]]
    in_place: bool  # the slope needs only y, which may therefore overwrite x
    alpha: float | None  # the default of its parameter, if it has one


ACTIVATIONS: dict[str, Passes] = {}


def activation(*, in_place: bool = False, alpha: float | None = None) -> Callable[[Formula], None]:
    """Make both passes from `formula(x, y, alpha)`, whose slope may use the output y."""

    def register(formula: Formula) -> None:
        name, formula = formula.__name__, inline(formula)

        @njit(parallel=True, variant=name)
        def activation_forward(
            y: Floats, x: Floats, alpha: float, width: int, chunks: Chunks
        ) -> None:
            """y = f(x), overwritten. Parallel over samples of `width` values, and parts."""
            for chunk in prange(chunks.first, chunks.last):
                start, stop = own_span(chunks, chunk, width)
                for at in range(start, stop, LANES):
                    inputs = load(x, at, stop - at)
                    value, _ = formula(inputs, inputs, alpha)
                    store(y, at, value, stop - at)

        @njit(parallel=True, variant=name)
        def activation_backward(
            dx: Floats, dy: Floats, x: Floats, y: Floats, alpha: float, width: int, chunks: Chunks
        ) -> None:
            """dx = dy * f'(x), overwritten. Parallel over samples of `width` values."""
            for chunk in prange(chunks.first, chunks.last):
                start, stop = span(chunks, chunk, width)
                for at in range(start, stop, LANES):
                    count = stop - at
                    _, slope = formula(load(x, at, count), load(y, at, count), alpha)
                    store(dx, at, load(dy, at, count) * slope, count)

        ACTIVATIONS[name] = Passes(activation_forward, activation_backward, in_place, alpha)

    return register


@activation(in_place=True)
def identity(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return x, 1


@activation(in_place=True)
def relu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return at_least(x, 0), where(y <= 0, 0, 1)


@activation(in_place=True)
def relu6(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.clip(x, 0, 6), where((y <= 0) | (y >= 6), 0, 1)


@activation(alpha=0.01)
def leaky_relu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    slope = where(x > 0, 1, alpha)
    return x * slope, slope


@activation(alpha=1.0)
def elu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return where(x > 0, x, alpha * fn.expm1(x)), where(x > 0, 1, alpha * fn.exp(x))


@activation()
def selu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    value = where(x > 0, x, SELU_ALPHA * fn.expm1(x))
    return SELU_SCALE * value, SELU_SCALE * where(x > 0, 1, SELU_ALPHA * fn.exp(x))


@activation()
def gelu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    gate = fn.normal_cdf(x)
    return x * gate, gate + x * fn.normal_pdf(x)


@activation()
def gelu_tanh(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    # The gate (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its accuracy near 0.
    near = fn.clip(x, -20, 20)  # further out the gate is flat, and the cube could overflow
    square = near * near
    gate = fn.sigmoid(2 * GELU_SCALE * near * (1 + GELU_CUBIC * square))
    steepness = 2 * GELU_SCALE * (1 + 3 * GELU_CUBIC * square)
    return x * gate, gate * (1 + near * (1 - gate) * steepness)


@activation()
def silu(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    gate = fn.sigmoid(x)
    return x * gate, gate * (1 + x * (1 - gate))


@activation()
def mish(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    # With e = exp(x) and q = e (e + 2), the gate tanh(softplus(x)) is q / (q + 2).
    e = fn.exp(at_most(x, 20))
    q = e * (e + 2)
    gate = q / (q + 2)
    return x * gate, gate + x * (4 * e * (e + 1) / ((q + 2) * (q + 2)))


@activation(in_place=True)
def sigmoid(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.sigmoid(x), y * (1 - y)


@activation()
def hardsigmoid(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.clip(x + 3, 0, 6) / 6, where(magnitude(x) < 3, 1 / 6, 0)


@activation()
def hardswish(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    gate = splat(fn.clip(x + 3, 0, 6) * (1 / 6))  # a division would take most of the time
    return x * gate, where(magnitude(x) < 3, gate + x * (1 / 6), gate)


@activation(in_place=True)
def tanh(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.tanh(x), 1 - y * y


@activation(in_place=True)
def hardtanh(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.clip(x, -1, 1), where(magnitude(y) >= 1, 0, 1)


@activation()
def softplus(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.softplus(x), fn.sigmoid(x)


@activation(in_place=True)
def exp(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    root = fn.exp(0.5 * x)  # `fn.exp` alone overflows a little before float32 does
    return root * root, y


@activation()
def softsign(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    shrink = 1 / (1 + magnitude(x))
    return x * shrink, shrink * shrink


@activation()
def cube(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return x * x * x, 3 * x * x


@activation()
def abs(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return magnitude(x), fn.sign(x)


@activation(in_place=True)
def sqrt(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return square_root(x), 0.5 / y


@activation()
def log(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.log_of_any(x), 1 / x


@activation()
def erf(x: Vector, y: Vector, alpha: float) -> ValueAndSlope:
    return fn.erf(x), fn.ERF_SLOPE * fn.exp(-x * x)


# PReLU: y = x where x > 0, and otherwise slope * x, with a slope for each channel.
#
# x, y: (n, pixels, depth).  slopes: (depth,).  Outputs are overwritten. Parallel over samples.


@njit(parallel=True)
def prelu_forward(y: Floats, x: Floats, slopes: Floats, pixels: int, chunks: Chunks) -> None:
    for chunk in prange(chunks.first, chunks.last):
        depth = slopes.size
        start, stop = span(chunks, chunk, pixels * depth)
        for at in range(start, stop, depth):
            for channel in range(0, depth, LANES):
                count = depth - channel
                value, slope = load(x, at + channel, count), load(slopes, channel, count)
                store(y, at + channel, where(value > 0, value, slope * value), count)


@njit(parallel=True)
def prelu_backward(
    dx: Floats,
    partials: Floats,
    sums: Doubles,
    dy: Floats,
    x: Floats,
    slopes: Floats,
    pixels: int,
    chunks: Chunks,
) -> None:
    """dx = dy where x > 0, and otherwise slope * dy.

    Each chunk has a row of `partials`: dslope = sum(dy * min(x, 0)). It adds that up, a few pixels
    at a time, in the same row of `sums`.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, row = slopes.size, chunk * slopes.size
        clear(sums, row, row + depth)
        start, stop = span(chunks, chunk, pixels * depth)
        for top in range(start, stop, SUMMED_ROWS * depth):
            bottom = min(top + SUMMED_ROWS * depth, stop)
            for channel in range(0, depth, LANES):
                count, total = depth - channel, splat(0)
                slope = load(slopes, channel, count)
                for at in range(top + channel, bottom, depth):
                    value, gradient = load(x, at, count), load(dy, at, count)
                    total += gradient * at_most(value, 0)
                    store(dx, at, where(value > 0, gradient, slope * gradient), count)
                add_to(sums, row + channel, total, count)
        copy(partials, row, sums, row, depth)


# Maxout: each output is the largest of `group` neighbouring channels. Leftover ones are dropped.
#
# x: (n, pixels, depth).  y, winners: (n, pixels, depth // group).  Outputs are overwritten.
# Parallel over samples.


@njit(parallel=True)
def maxout_forward(
    y: Floats, winners: Floats, x: Floats, pixels: int, depth: int, group: int, chunks: Chunks
) -> None:
    """A NaN wins, and the lowest channel of equals."""
    for chunk in prange(chunks.first, chunks.last):
        outputs = depth // group
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            for output in range(0, outputs, LANES):
                count, best, winner = outputs - output, splat(-np.inf), splat(0)
                for member in range(group):
                    value = load_strided(x, pixel * depth + output * group + member, group, count)
                    wins = (value > best) | (value != value)
                    best, winner = where(wins, value, best), where(wins, member, winner)
                store(y, pixel * outputs + output, best, count)
                store(winners, pixel * outputs + output, winner, count)


@njit(parallel=True)
def maxout_backward(
    dx: Floats, dy: Floats, winners: Floats, pixels: int, depth: int, group: int, chunks: Chunks
) -> None:
    """Give each output's gradient to the channel that won it."""
    for chunk in prange(chunks.first, chunks.last):
        outputs = depth // group
        first_pixel, last_pixel = span(chunks, chunk, pixels)
        for pixel in range(first_pixel, last_pixel):
            for output in range(0, outputs, LANES):
                at, count = pixel * outputs + output, outputs - output
                for member in range(group):
                    share = where(load(winners, at, count) == member, load(dy, at, count), 0)
                    store_strided(share, dx, pixel * depth + output * group + member, group, count)
            clear(dx, pixel * depth + outputs * group, (pixel + 1) * depth)
