"""exp, log and their kin on vectors, to a few units in float32's last place.

Without a vector maths library, Numba calls libm once for each value, many times more slowly.
"""

import math

import numpy as np

from jitnet.runtime import inline
from jitnet.runtime.simd import (
    Vector,
    at_least,
    at_most,
    exponent_of,
    magnitude,
    power_of_two,
    splat,
    where,
)

LOG_2, SQRT_2 = math.log(2), math.sqrt(2)
LOG_2_HIGH = 355 / 512  # few enough bits that its multiples are exact
LOG_2_LOW = LOG_2 - LOG_2_HIGH
ROUNDER = 1.5 * 2**23  # adding and subtracting it rounds to a whole number
LOWEST_POWER, HIGHEST_POWER = -87.0, 88.0
LOG2_OF_ROOT_2_PI = math.log2(2 * math.pi) / 2
ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


@inline
def exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """Write x as k log 2 + r with |r| < 0.35. Return 2**k, and exp(r) - 1 by its Taylor series."""
    x = at_most(at_least(x, LOWEST_POWER), HIGHEST_POWER)
    k = (x * (1 / LOG_2) + ROUNDER) - ROUNDER
    r = x - k * LOG_2_HIGH - k * LOG_2_LOW
    tail = 1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))
    return power_of_two(k), r + r * r * tail


@inline
def exp(x: Vector) -> Vector:
    scale, rest = exp_parts(x)
    return where(x > HIGHEST_POWER, np.inf, where(x < LOWEST_POWER, 0, scale + scale * rest))


@inline
def exp2_of_negative(x: Vector) -> Vector:
    """2**x, by a polynomial fitted within ±0.5. It is 0 below -126.5, and quicker than `exp`."""
    x = at_least(x, -127)
    k = (x + ROUNDER) - ROUNDER
    r, scale = x - k, power_of_two(k)
    square = splat(r * r)
    high = 0.00961808256 + r * 0.00133908634 + square * 0.000154531629
    rest = r * 0.693147188 + square * (0.240226508 + r * 0.0555035711 + square * high)
    return scale + scale * rest


@inline
def expm1(x: Vector) -> Vector:
    """exp(x) - 1, accurate near 0 too. It stops growing at x = 88."""
    scale, rest = exp_parts(x)
    return scale * rest + (scale - 1)


@inline
def log(x: Vector) -> Vector:
    """For x > 0: write it as 2**k m with m near 1, and sum log m = 2 atanh((m - 1) / (m + 1))."""
    k = at_most(exponent_of(x * SQRT_2), 126)
    m = x * power_of_two(-k)
    s = (m - 1) / (m + 1)
    q = s * s
    return k * LOG_2 + s * (2 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9)))))


@inline
def log_of_any(x: Vector) -> Vector:
    """`log` for every float32, with NumPy's values at 0, below it and at infinity."""
    k = where(x < 1e-30, -64, where(x > 1e30, 64, 0))  # `log` is rough at both ends of the range
    value = log(x * power_of_two(-k)) + k * LOG_2
    return where(x > 0, where(x == np.inf, x, value), where(x == 0, -np.inf, np.nan))


@inline
def sigmoid(x: Vector) -> Vector:
    return 1 / (1 + exp(-x))


@inline
def tanh(x: Vector) -> Vector:
    grown = expm1(2 * at_most(x, 20))
    return grown / (grown + 2)


@inline
def softplus(x: Vector) -> Vector:
    """log(1 + exp(x)), without overflow, and with what rounding takes from the sum put back."""
    small = exp(-magnitude(x))
    rounded = 1 + small
    return at_least(x, 0) + log(rounded) + (small - (rounded - 1)) / rounded


@inline
def cos_of_half_turn(share: Vector) -> Vector:
    """cos(π share) for a share from 0 to 1, as the Taylor series of sin(π / 2 - π share)."""
    x = splat(math.pi * (0.5 - share))
    square, series = splat(x * x), splat(1)
    for n in (12, 10, 8, 6, 4, 2):
        series = 1 - square * series * (1 / (n * (n + 1)))
    return splat(x * series)


@inline
def normal_pdf(x: Vector) -> Vector:
    return exp2_of_negative(x * x * (-0.5 / LOG_2) - LOG2_OF_ROOT_2_PI)


@inline
def normal_cdf(x: Vector) -> Vector:
    """Abramowitz and Stegun's formula 26.2.17, whose error is under 7.5e-8."""
    t = 1 / (1 + 0.2316419 * magnitude(x))
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    tail = normal_pdf(x) * t * (0.319381530 + t * (-0.356563782 + t * series))
    return where(x < 0, tail, 1 - tail)


@inline
def erf(x: Vector) -> Vector:
    """Within ±1, its Taylor series. Beyond, 1 - exp(p), where p is fitted to log(1 - erf)."""
    square, series = splat(x * x), splat(0)
    for n in (10, 9, 8, 7, 6, 5, 4, 3, 2, 1):
        series = splat((1 + series) * square * ((1 - 2 * n) / (n * (2 * n + 1))))
    near = x + x * (ERF_SLOPE - 1 + ERF_SLOPE * series)  # x itself is exact, and the rest small
    u = at_most(magnitude(x), 4) - 1  # from 4 on, it is 1 in float32
    tail = -0.0413941235 + u * (0.00971490932 + u * (-0.00169802491 + u * 0.000152228395))
    far = 1 - exp(-1.84960558 + u * (-2.63896403 + u * (-0.84314661 + u * tail)))
    return where(square < 1, near, where(x < 0, -far, far))


@inline
def sign(x: Vector) -> Vector:
    return where(x > 0, 1, where(x < 0, -1, 0))


@inline
def clip(x: Vector, low: float, high: float) -> Vector:
    return at_most(at_least(x, low), high)
