"""The transforms of `winograd`: to the 36 points and back, for inputs, filters and gradients.

A polynomial is evaluated at 0, ±P, ±Q and infinity. Each transform is written for one line of six
values, and is then applied down the columns of a tile and along its rows.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.runtime import Floats, Kernel, inline, njit
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, Vector, load, splat, store

SIDE, POINTS = 6, 36
P, Q = 5 / 8, 3 / 2  # these lose fewer digits than the textbook's 1 and 2
PP, QQ = P * P, Q * Q
# What interpolation multiplies the value at each point by.
AT_ZERO, AT_P, AT_Q = 1 / (PP * QQ), 1 / (2 * PP * (PP - QQ)), 1 / (2 * QQ * (QQ - PP))

Line: TypeAlias = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
new_square = stack_array(np.float32, POINTS * LANES)


# Along one side. `terms` is how many coefficients the polynomial has.


@inline
def spread(d: Line, terms: int) -> Line:
    """Bᵀ d."""
    even_p, odd_p = d[4] - QQ * d[2], d[3] - QQ * d[1]
    even_q, odd_q = d[4] - PP * d[2], d[3] - PP * d[1]
    first = PP * QQ * d[0] - (PP + QQ) * d[2] + d[4]
    last = PP * QQ * d[1] - (PP + QQ) * d[3] + d[5]
    return (
        first,
        even_p + P * odd_p,
        even_p - P * odd_p,
        even_q + Q * odd_q,
        even_q - Q * odd_q,
        last,
    )


@inline
def spread_transposed(v: Line, terms: int) -> Line:
    """B v."""
    even_p, odd_p, even_q, odd_q = v[1] + v[2], P * (v[1] - v[2]), v[3] + v[4], Q * (v[3] - v[4])
    return (
        splat(PP * QQ * v[0]),
        PP * QQ * v[5] - QQ * odd_p - PP * odd_q,
        -(PP + QQ) * v[0] - QQ * even_p - PP * even_q,
        odd_p + odd_q - (PP + QQ) * v[5],
        v[0] + even_p + even_q,
        v[5],
    )


@inline
def evaluate(c: Line, terms: int) -> Line:
    """A c: a polynomial's values at the points. At infinity, that is its highest coefficient."""
    even_p, odd_p = c[0] + PP * (c[2] + PP * c[4]), c[1] + PP * c[3]
    even_q, odd_q = c[0] + QQ * (c[2] + QQ * c[4]), c[1] + QQ * c[3]
    highest = c[1] if terms == 2 else c[2] if terms == 3 else c[3] if terms == 4 else c[4]
    return (
        c[0],
        even_p + P * odd_p,
        even_p - P * odd_p,
        even_q + Q * odd_q,
        even_q - Q * odd_q,
        highest,
    )


@inline
def evaluate_transposed(m: Line, terms: int) -> Line:
    """Aᵀ m. Only the first `terms` results mean anything."""
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    second, third = P * odd_p + Q * odd_q, PP * even_p + QQ * even_q
    fourth = P * PP * odd_p + Q * QQ * odd_q
    return (
        m[0] + even_p + even_q,
        second + m[5] if terms == 2 else second,
        third + m[5] if terms == 3 else third,
        fourth + m[5] if terms == 4 else fourth,
        m[5] + PP * PP * even_p + QQ * QQ * even_q,
        m[5],
    )


@inline
def weigh(v: Line) -> Line:
    at_zero, at_p, at_q = splat(AT_ZERO * v[0]), splat(AT_P * v[1]), splat(AT_Q * v[3])
    return at_zero, at_p, splat(AT_P * v[2]), at_q, splat(AT_Q * v[4]), v[5]


@inline
def evaluate_filter(w: Line, terms: int) -> Line:
    """G w."""
    return weigh(evaluate(w, terms))


@inline
def evaluate_filter_transposed(u: Line, terms: int) -> Line:
    """Gᵀ u."""
    return evaluate_transposed(weigh(u), terms)


# Along both sides


class Grid(NamedTuple):
    """Up to 6x6 cells of a buffer, each a run of channels. Missing cells read as 0."""

    values: Floats
    at: int
    down: int
    across: int
    rows: int
    columns: int


@inline
def load_line(values: Floats, at: int, step: int, cells: int, count: int) -> Line:
    zero = splat(0)
    return (
        load(values, at, count),
        load(values, at + step, count) if cells > 1 else zero,
        load(values, at + 2 * step, count) if cells > 2 else zero,
        load(values, at + 3 * step, count) if cells > 3 else zero,
        load(values, at + 4 * step, count) if cells > 4 else zero,
        load(values, at + 5 * step, count) if cells > 5 else zero,
    )


GridTransform: TypeAlias = Kernel[[Grid, Grid, int, int, Floats, Epilogue]]


def both_ways(
    transform: Callable[[Line, int], Line], side: int, *, to_points: bool, whole: bool = False
) -> GridTransform:
    """Make the kernel that applies a transform down the columns of a grid, and then along its rows.

    `whole` is for the input's tiles, which always have `side` cells each way. They overlap, so
    are added to.
    """

    @njit(variant=transform.__name__)
    def transform_grid(
        target: Grid, source: Grid, terms: int, depth: int, bias: Floats, epilogue: Epilogue
    ) -> None:
        square = new_square()
        # Points are always a square of whole vectors. Saying so lets the compiler drop edge cases.
        rows, columns = (source.rows, source.columns) if to_points and not whole else (side, side)
        out_rows, out_columns = (
            (side, side) if to_points or whole else (target.rows, target.columns)
        )
        for channel in range(0, depth, LANES):
            left = depth - channel
            count, out_count = (left, LANES) if to_points else (LANES, left)
            for column in range(columns):
                at = source.at + column * source.across + channel
                line = transform(load_line(source.values, at, source.down, rows, count), terms)
                for row in range(side):
                    store(square, (row * SIDE + column) * LANES, line[row])
            shift = load(bias, channel, left) if bias.size else splat(0)
            for row in range(out_rows):
                halfway = load_line(square, row * SIDE * LANES, LANES, columns, LANES)
                line = transform(halfway, terms)
                at = target.at + row * target.down + channel
                for column in range(side):
                    if column < out_columns:
                        vector = line[column]
                        if whole and not to_points:
                            vector += load(target.values, at, out_count)
                        elif not to_points:
                            vector = finished(vector + shift, epilogue)
                        store(target.values, at, vector, out_count)
                        at += target.across

    return transform_grid


input_to_points = both_ways(spread, SIDE, to_points=True, whole=True)
filter_to_points = both_ways(evaluate_filter, SIDE, to_points=True)
points_to_output = both_ways(evaluate_transposed, SIDE, to_points=False)
output_gradient_to_points = both_ways(evaluate, SIDE, to_points=True)
points_to_input_gradient = both_ways(spread_transposed, SIDE, to_points=False, whole=True)
points_to_filter_gradient = both_ways(evaluate_filter_transposed, SIDE, to_points=False)
