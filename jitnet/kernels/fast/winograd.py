"""Winograd's convolution, for 3x3 and 5x5 filters at stride 1.

Convolution multiplies polynomials, and a product of polynomials is known from its values at enough
points. A 6x6 tile of the input and a filter are each carried to 36 points and multiplied there, and
the result is carried back to a 4x4 tile of outputs (2x2 for a 5x5 filter):

    V = Bᵀ x B      U = G w Gᵀ      M = V U at each point, summed over channels      z = Aᵀ M A

That takes 36 multiplications in the place of 144 (or 100). Each step is linear, so the backward
pass is the same steps transposed. The points are 0, ±P, ±Q and infinity.

x is padded to whole tiles. V and M hold one batch of the tiles of a chunk.
U: (36, depth, filters).  V: (36, tiles, depth).  M: (36, tiles, filters).  Their rows are rounded
up to whole vectors.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from jitnet.kernels.math.matmul import NO_FLOOR, adding, multiply, overwriting
from jitnet.kernels.math.matrix import Matrix, row_major, transposed
from jitnet.kernels.math.spans import clear, sum_rows
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime.arrays import Floats
from jitnet.runtime.chunks import Chunks, ceil_div, share, span
from jitnet.runtime.jit import Kernel, inline, njit, prange
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, Vector, at_least, load, splat, store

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


def both_ways(
    transform: Callable[[Line, int], Line], *, to_points: bool, whole: bool = False
) -> Kernel[[Grid, Grid, int, int, Floats, float]]:
    """Make the kernel that applies a transform down the columns of a grid, and then along its rows.

    `whole` is for the input's tiles, which always have 6x6 cells. They overlap, so are added to.
    """

    @njit(variant=transform.__name__)
    def transform_grid(
        target: Grid, source: Grid, terms: int, depth: int, bias: Floats, floor: float
    ) -> None:
        square = new_square()
        # Points are always 6x6 whole vectors. Saying so lets the compiler drop their edge cases.
        rows, columns = (source.rows, source.columns) if to_points and not whole else (SIDE, SIDE)
        out_rows, out_columns = (
            (SIDE, SIDE) if to_points or whole else (target.rows, target.columns)
        )
        for channel in range(0, depth, LANES):
            left = depth - channel
            count, out_count = (left, LANES) if to_points else (LANES, left)
            for column in range(columns):
                at = source.at + column * source.across + channel
                line = transform(load_line(source.values, at, source.down, rows, count), terms)
                for row in range(SIDE):
                    store(square, (row * SIDE + column) * LANES, line[row])
            shift = load(bias, channel, left) if bias.size else splat(0)
            for row in range(out_rows):
                line = transform(
                    load_line(square, row * SIDE * LANES, LANES, columns, LANES), terms
                )
                at = target.at + row * target.down + channel
                for column in range(SIDE):
                    if column < out_columns:
                        vector = line[column]
                        if whole and not to_points:
                            vector += load(target.values, at, out_count)
                        elif not to_points:
                            vector = at_least(vector + shift, floor)
                        store(target.values, at, vector, out_count)
                        at += target.across

    return transform_grid


input_to_points = both_ways(spread, to_points=True, whole=True)
filter_to_points = both_ways(evaluate_filter, to_points=True)
points_to_output = both_ways(evaluate_transposed, to_points=False)
output_gradient_to_points = both_ways(evaluate, to_points=True)
points_to_input_gradient = both_ways(spread_transposed, to_points=False, whole=True)
points_to_filter_gradient = both_ways(evaluate_filter_transposed, to_points=False)


# Where things are


@inline
def whole_vectors(count: int) -> int:
    return ceil_div(count, LANES) * LANES


@inline
def plane_size(rows: int, width: int) -> int:
    """The values of one point: an odd number of cache lines, so that points use all cache sets."""
    return (ceil_div(rows * whole_vectors(width), 16) | 1) * 16


class Planes(NamedTuple):
    """A matrix for each of the 36 points."""

    values: Floats
    at: int
    rows: int
    width: int


@inline
def planes_of(values: Floats, slot: int, rows: int, width: int) -> Planes:
    return Planes(values, slot * POINTS * plane_size(rows, width), rows, width)


@inline
def row_of(planes: Planes, row: int) -> Grid:
    step, at = plane_size(planes.rows, planes.width), planes.at + row * whole_vectors(planes.width)
    return Grid(planes.values, at, SIDE * step, step, SIDE, SIDE)


@inline
def matrix_of(planes: Planes, point: int, rows: int, columns: int) -> Matrix:
    at = planes.at + point * plane_size(planes.rows, planes.width)
    return row_major(planes.values, at, rows, columns, whole_vectors(planes.width))


@inline
def tile_side(window: Window) -> int:
    return SIDE + 1 - window.size_y


@inline
def tiles_per_sample(window: Window) -> int:
    side = tile_side(window)
    return ceil_div(window.out_height, side) * ceil_div(window.out_width, side)


@inline
def tile_grids(x: Floats, z: Floats, window: Window, tile: int) -> tuple[Grid, Grid]:
    """Return a tile's cells in the input and in the output, where an edge may cut it short."""
    side, depth, filters = tile_side(window), window.depth, window.out_depth
    sample, place = divmod(tile, tiles_per_sample(window))
    down, across = divmod(place, ceil_div(window.out_width, side))
    top, left = down * side, across * side
    rows, columns = min(side, window.out_height - top), min(side, window.out_width - left)
    x_at, z_at = input_at(window, sample, top, left), output_at(window, sample, top, left)
    inputs = Grid(x, x_at, window.width * depth, depth, SIDE, SIDE)
    return inputs, Grid(z, z_at, window.out_width * filters, filters, rows, columns)


@inline
def taps_of(w: Floats, window: Window, channel: int) -> Grid:
    size, across = window.size_y, window.depth * window.out_depth
    return Grid(w, channel * window.out_depth, size * across, across, size, size)


# The passes


@njit(parallel=True)
def winograd_filters(u: Floats, w: Floats, window: Window, chunks: Chunks) -> None:
    """U = G w Gᵀ, overwritten. Items are input channels."""
    for chunk in prange(chunks.first, chunks.last):
        U = planes_of(u, 0, window.depth, window.out_depth)
        start, stop = span(chunks, chunk, 1)
        for channel in range(start, stop):
            taps = taps_of(w, window, channel)
            filter_to_points(row_of(U, channel), taps, window.size_y, U.width, w[:0], NO_FLOOR)


@njit(parallel=True)
def winograd_forward(
    z: Floats,
    v: Floats,
    m: Floats,
    x: Floats,
    u: Floats,
    b: Floats,
    floor: float,
    window: Window,
    batch: int,
    chunks: Chunks,
) -> None:
    """What `conv_forward` computes, `batch` tiles at a time. Parallel over samples and parts."""
    for chunk in prange(chunks.first, chunks.last):
        depth, filters, side = window.depth, window.out_depth, tile_side(window)
        V, M = planes_of(v, chunk, batch, depth), planes_of(m, chunk, batch, filters)
        U = planes_of(u, 0, depth, filters)
        start, stop = span(chunks, chunk, tiles_per_sample(window))
        first, last = share(stop - start, 4, chunk % chunks.parts, chunks.parts)
        for origin in range(start + first, start + last, batch):
            tiles = min(batch, start + last - origin)
            for tile in range(tiles):
                inputs, _ = tile_grids(x, z, window, origin + tile)
                input_to_points(row_of(V, tile), inputs, SIDE, depth, b[:0], floor)
            for point in range(POINTS):
                width = whole_vectors(filters)
                product, weights = (
                    matrix_of(M, point, tiles, width),
                    matrix_of(U, point, depth, width),
                )
                multiply(product, matrix_of(V, point, tiles, depth), weights, overwriting(m), 0, 1)
            for tile in range(tiles):
                _, outputs = tile_grids(x, z, window, origin + tile)
                points_to_output(outputs, row_of(M, tile), side, filters, b, floor)


@njit(parallel=True)
def winograd_backward(
    dx: Floats,
    du: Floats,
    db: Floats,
    v: Floats,
    m: Floats,
    dz: Floats,
    x: Floats,
    u: Floats,
    window: Window,
    batch: int,
    chunks: Chunks,
) -> None:
    """dM = A dz Aᵀ, dU = Vᵀ dM, dV = dM Uᵀ, and dx = the sum over tiles of B dV Bᵀ.

    Each chunk overwrites its own dU and db. Any of dx, du and db may be empty, if it is not needed.
    V is computed again, which is quicker than fetching it from memory. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, filters, side = window.depth, window.out_depth, tile_side(window)
        V, dM = planes_of(v, chunk, batch, depth), planes_of(m, chunk, batch, filters)
        U, dU = planes_of(u, 0, depth, filters), planes_of(du, chunk, depth, filters)
        if dx.size:
            start, stop = span(chunks, chunk, window.height * window.width * depth)
            clear(dx, start, stop)
        if db.size:
            start, stop = span(chunks, chunk, window.out_height * window.out_width * filters)
            sum_rows(db[chunk * filters : (chunk + 1) * filters], dz, start, stop)
        start, stop = span(chunks, chunk, tiles_per_sample(window))
        for origin in range(start, stop, batch):
            tiles, width = min(batch, stop - origin), whole_vectors(filters)
            for tile in range(tiles):
                inputs, outputs = tile_grids(x, dz, window, origin + tile)
                output_gradient_to_points(row_of(dM, tile), outputs, side, filters, x[:0], NO_FLOOR)
                if du.size:
                    input_to_points(row_of(V, tile), inputs, SIDE, depth, x[:0], NO_FLOOR)
            for point in range(POINTS):
                here = matrix_of(V, point, tiles, depth)
                if du.size:
                    sums, gradient = (
                        matrix_of(dU, point, depth, width),
                        matrix_of(dM, point, tiles, width),
                    )
                    multiply(sums, transposed(here), gradient, adding(du, origin > start), 0, 1)
                if dx.size:  # dV takes the place of V
                    weights = transposed(matrix_of(U, point, depth, filters))
                    multiply(
                        here, matrix_of(dM, point, tiles, filters), weights, overwriting(v), 0, 1
                    )
            for tile in range(tiles if dx.size else 0):
                inputs, _ = tile_grids(dx, dz, window, origin + tile)
                points_to_input_gradient(inputs, row_of(V, tile), SIDE, depth, x[:0], NO_FLOOR)


@njit(parallel=True)
def winograd_filter_gradient(dw: Floats, du: Floats, window: Window, chunks: Chunks) -> None:
    """dw = Gᵀ dU G, overwritten. Items are input channels."""
    for chunk in prange(chunks.first, chunks.last):
        dU = planes_of(du, 0, window.depth, window.out_depth)
        start, stop = span(chunks, chunk, 1)
        for channel in range(start, stop):
            taps, points = taps_of(dw, window, channel), row_of(dU, channel)
            points_to_filter_gradient(taps, points, window.size_y, dU.width, dw[:0], NO_FLOOR)
