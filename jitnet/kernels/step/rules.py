"""The optimizers' update rules, as PyTorch states them.

A rule takes the gradient g and its two running moments, m and v, which start at 0. It returns the
direction, which is multiplied by the learning rate and subtracted, and the new m and v.
Its `terms` are whatever depends on the step t alone, and are worked out once.
"""

import math
from typing import NamedTuple, TypeAlias

from jitnet.runtime import inline
from jitnet.runtime.simd import Vector, at_least, magnitude, sqrt

Terms: TypeAlias = tuple[float, float, float]
Move: TypeAlias = tuple[Vector, Vector, Vector]


class Hyper(NamedTuple):
    beta1: float  # how much of m survives a step
    beta2: float  # how much of v survives a step
    eps: float
    option: float  # the rule's own further parameter, if it has one


@inline
def blend(old: Vector, new: Vector, keep: float) -> Vector:
    return keep * old + (1 - keep) * new


@inline
def no_terms(hyper: Hyper, t: float) -> Terms:
    return 0.0, 0.0, 0.0


@inline
def bias_terms(hyper: Hyper, t: float) -> Terms:
    """The factors of m and of the root of v that make up for their having started at 0."""
    return 1 / (1 - hyper.beta1**t), 1 / math.sqrt(1 - hyper.beta2**t), 0.0


@inline
def sgd(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    m = hyper.beta1 * m + g
    return m, m, v


@inline
def nesterov(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    m = hyper.beta1 * m + g
    return g + hyper.beta1 * m, m, v


@inline
def adam(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    m, v = blend(m, g, hyper.beta1), blend(v, g * g, hyper.beta2)
    return m * terms[0] / (sqrt(v) * terms[1] + hyper.eps), m, v


@inline
def sparse_adam(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    """Adam, but eps joins the root of v before that is corrected."""
    m, v = blend(m, g, hyper.beta1), blend(v, g * g, hyper.beta2)
    return m * terms[0] / ((sqrt(v) + hyper.eps) * terms[1]), m, v


@inline
def adamax(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    m, v = blend(m, g, hyper.beta1), at_least(magnitude(g) + hyper.eps, hyper.beta2 * v)
    return m * terms[0] / v, m, v


@inline
def nadam_momentum(hyper: Hyper, t: float) -> float:
    return float(hyper.beta1 * (1 - 0.5 * 0.96 ** (t * hyper.option)))


@inline
def nadam_terms(hyper: Hyper, t: float) -> Terms:
    """The weights of g and of m, from the product of all momenta so far, and v's correction."""
    product, step = 1.0, 1.0
    while step <= t and product > 1e-9:  # any smaller, it vanishes beside the 1 it is taken from
        product, step = product * nadam_momentum(hyper, step), step + 1
    now, following = nadam_momentum(hyper, t), nadam_momentum(hyper, t + 1)
    return (1 - now) / (1 - product), following / (1 - product * following), bias_terms(hyper, t)[1]


@inline
def nadam(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    m, v = blend(m, g, hyper.beta1), blend(v, g * g, hyper.beta2)
    return (g * terms[0] + m * terms[1]) / (sqrt(v) * terms[2] + hyper.eps), m, v


@inline
def adagrad_terms(hyper: Hyper, t: float) -> Terms:
    return 1 / (1 + (t - 1) * hyper.option), 0.0, 0.0


@inline
def adagrad(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    """m is the sum of all squared gradients."""
    m = m + g * g
    return g * terms[0] / (sqrt(m) + hyper.eps), m, v


@inline
def adadelta(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    """m is the mean square of the directions taken."""
    v = blend(v, g * g, hyper.beta2)
    direction = g * sqrt((m + hyper.eps) / (v + hyper.eps))
    return direction, blend(m, direction * direction, hyper.beta2), v


@inline
def rmsprop(g: Vector, m: Vector, v: Vector, hyper: Hyper, terms: Terms) -> Move:
    v = blend(v, g * g, hyper.beta2)
    m = hyper.beta1 * m + g / (sqrt(v) + hyper.eps)
    return m, m, v
