"""Winograd's convolution, for 3x3 and 5x5 filters at stride 1.

Convolution multiplies polynomials, and a product of polynomials is known from its values at enough
points. A 6x6 tile of the input and a filter are each carried to 36 points and multiplied there, and
the result is carried back to a 4x4 tile of outputs (2x2 for a 5x5 filter):

    V = Bᵀ x B      U = G w Gᵀ      M = V U at each point, summed over channels      z = Aᵀ M A

That takes 36 multiplications in the place of 144 (or 100). Each step is linear, so the backward
pass is the same steps transposed. `winograd_transforms` has them. Where `winograd_range` finds that
a wild value would spoil the outputs around it, the direct sums are taken instead.

x is padded to whole tiles. V and M hold one batch of the tiles of a chunk.
U: (36, depth, filters).  V: (36, tiles, depth).  M: (36, tiles, filters).  Their rows are rounded
up to whole vectors. For serving, each of U's matrices is in contiguous strips of columns.
"""

from typing import NamedTuple

from jitnet.kernels.conv import conv_backward_input
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.fast.winograd_range import (
    GRADIENTS,
    IMAGES,
    corner_of,
    find_spoiled,
    new_run,
    tile_count,
    window_over,
)
from jitnet.kernels.fast.winograd_transforms import (
    POINTS,
    SIDE,
    Grid,
    GridTransform,
    filter_to_points,
    input_to_points,
    output_gradient_to_points,
    points_to_filter_gradient,
    points_to_input_gradient,
    points_to_output,
)
from jitnet.kernels.math import (
    Matrix,
    Storing,
    add_to,
    adding,
    clear,
    multiply,
    overwriting,
    row_major,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.matmul import WIDEST_PANEL
from jitnet.kernels.math.matrix import Axis, evenly
from jitnet.kernels.window import Window, by_filter, input_at, output_at, patches
from jitnet.runtime import Chunks, Floats, Ints, Kernel, ceil_div, inline, njit, prange, share, span
from jitnet.runtime.simd import LANES, load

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
    return tile_count(window, tile_side(window))


@inline
def tile_grids(x: Floats, z: Floats, window: Window, tile: int) -> tuple[Grid, Grid]:
    """Return a tile's cells in the input and in the output, where an edge may cut it short."""
    side, depth, filters = tile_side(window), window.depth, window.out_depth
    sample, top, left = corner_of(window, side, tile)
    rows, columns = min(side, window.out_height - top), min(side, window.out_width - left)
    x_at, z_at = input_at(window, sample, top, left), output_at(window, sample, top, left)
    inputs = Grid(x, x_at, window.width * depth, depth, SIDE, SIDE)
    return inputs, Grid(z, z_at, window.out_width * filters, filters, rows, columns)


@inline
def taps_of(w: Floats, window: Window, channel: int) -> Grid:
    size, across = window.size_y, window.depth * window.out_depth
    return Grid(w, channel * window.out_depth, size * across, across, size, size)


# The passes


def strip_width(units: int) -> int:
    """Three vectors stay together, since a tile of one vector is the slowest."""
    return WIDEST_PANEL if 2 * LANES < units <= WIDEST_PANEL else 2 * LANES


@inline
def strip_plane_size(window: Window, strip: int) -> int:
    return plane_size(window.depth, ceil_div(window.out_depth, strip) * strip)


def filter_pass(
    to_points: GridTransform, side: int
) -> Kernel[[Floats, Floats, Window, int, Chunks]]:
    @njit(parallel=True, variant=f"{side}x{side}")
    def winograd_filters(u: Floats, w: Floats, window: Window, strip: int, chunks: Chunks) -> None:
        """U = G w Gᵀ, overwritten, in strips of so many filters. Items are input channels."""
        for chunk in prange(chunks.first, chunks.last):
            step = strip_plane_size(window, strip)
            start, stop = span(chunks, chunk, 1)
            for channel in range(start, stop):
                for left in range(0, window.out_depth, strip):
                    at = left * window.depth + channel * strip
                    points = Grid(u, at, side * step, step, side, side)
                    taps = taps_of(w[left:], window, channel)
                    count = min(strip, window.out_depth - left)
                    to_points(points, taps, window.size_y, count, w[:0], NO_EPILOGUE)

    return winograd_filters


winograd_filters = filter_pass(filter_to_points, SIDE)


@njit()
def tiles_to_points(
    V: Planes, x: Floats, window: Window, origin: int, start: int, stop: int
) -> None:
    """Fill rows `start` to `stop` of V, whose row 0 is the tile `origin`."""
    for tile in range(start, stop):
        inputs, _ = tile_grids(x, x, window, origin + tile)
        input_to_points(row_of(V, tile), inputs, SIDE, window.depth, x[:0], NO_EPILOGUE)


@njit()
def multiply_points(
    M: Planes, V: Planes, u: Floats, window: Window, strip: int, tiles: int, start: int, stop: int
) -> None:
    for point in range(start, stop):
        at, width = point * strip_plane_size(window, strip), whole_vectors(window.out_depth)
        in_strips = Axis(width, 1, strip, window.depth * strip, width, 0)
        U = Matrix(u, at, evenly(window.depth, strip), in_strips)
        inputs = matrix_of(V, point, tiles, V.width)
        multiply(matrix_of(M, point, tiles, width), inputs, U, overwriting(u), 0, 1)


@njit()
def points_to_tiles(
    z: Floats,
    M: Planes,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    origin: int,
    start: int,
    stop: int,
) -> None:
    for tile in range(start, stop):
        _, outputs = tile_grids(z, z, window, origin + tile)
        points_to_output(outputs, row_of(M, tile), tile_side(window), M.width, b, epilogue)


@njit()
def redo_spoiled_tiles(
    z: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    side: int,
    start: int,
    stop: int,
) -> None:
    """Overwrite spoiled tiles with the direct sums, a row of tiles at a time."""
    run, depth, filters, each = new_run(), window.depth, window.out_depth, tile_count(window, side)
    taps = patches(x, window, 0, 1, 0).columns
    W = by_filter(w, 0, taps.count, window, 0)
    while start < stop:
        end = min((start // each + 1) * each, stop)
        run[0], run[1] = end, start
        find_spoiled(run, x, window, side, IMAGES, start, end)
        while run[0] < run[1]:
            sample, top, left = corner_of(window, side, run[0])
            rows = min(side, window.out_height - top)
            columns = min((run[1] - run[0]) * side, window.out_width - left)
            corners = Axis(rows * columns, depth, columns, window.width * depth, rows, 0)
            X = Matrix(x, input_at(window, sample, top, left), corners, taps)
            pixels = Axis(rows * columns, filters, columns, window.out_width * filters, rows, 0)
            Z = Matrix(z, output_at(window, sample, top, left), pixels, evenly(filters, 1))
            multiply(Z, X, W, Storing(b, epilogue, False), 0, 1)
            run[0] += ceil_div(columns, side)
        start = end


@njit(parallel=True)
def winograd_forward(
    z: Floats,
    v: Floats,
    m: Floats,
    x: Floats,
    u: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    strip: int,
    batch: int,
    chunks: Chunks,
) -> None:
    """What `conv_forward` computes, `batch` tiles at a time. Parallel over samples and parts."""
    for chunk in prange(chunks.first, chunks.last):
        V = planes_of(v, chunk, batch, window.depth)
        M = planes_of(m, chunk, batch, window.out_depth)
        start, stop = span(chunks, chunk, tiles_per_sample(window))
        first, last = share(stop - start, 4, chunk % chunks.parts, chunks.parts)
        for origin in range(start + first, start + last, batch):
            tiles = min(batch, start + last - origin)
            tiles_to_points(V, x, window, origin, 0, tiles)
            multiply_points(M, V, u, window, strip, tiles, 0, POINTS)
            points_to_tiles(z, M, b, epilogue, window, origin, 0, tiles)
        side = tile_side(window)
        redo_spoiled_tiles(z, x, w, b, epilogue, window, side, start + first, start + last)


# With few tiles and a large U, the time goes on fetching U. These three passes take all the tiles
# at once, and share out the points in the middle, so that only one thread reads each part of U.


@njit(parallel=True)
def winograd_inputs(v: Floats, x: Floats, window: Window, chunks: Chunks) -> None:
    """V = Bᵀ x B, overwritten. Items are tiles."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        tiles_to_points(planes_of(v, 0, chunks.total, window.depth), x, window, 0, start, stop)


@njit(parallel=True)
def winograd_products(
    m: Floats, v: Floats, u: Floats, window: Window, strip: int, tiles: int, chunks: Chunks
) -> None:
    """M = V U, overwritten. Items are points."""
    for chunk in prange(chunks.first, chunks.last):
        V, M = planes_of(v, 0, tiles, window.depth), planes_of(m, 0, tiles, window.out_depth)
        start, stop = span(chunks, chunk, 1)
        multiply_points(M, V, u, window, strip, tiles, start, stop)


@njit(parallel=True)
def winograd_outputs(
    z: Floats,
    m: Floats,
    x: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    window: Window,
    chunks: Chunks,
) -> None:
    """z = finished(Aᵀ M A + b), overwritten. Items are tiles."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        M = planes_of(m, 0, chunks.total, window.out_depth)
        points_to_tiles(z, M, b, epilogue, window, 0, start, stop)
        redo_spoiled_tiles(z, x, w, b, epilogue, window, tile_side(window), start, stop)


@njit()
def backward_tiles(
    dx: Floats,
    dU: Planes,
    V: Planes,
    dM: Planes,
    dz: Floats,
    x: Floats,
    U: Planes,
    window: Window,
    add: bool,
    start: int,
    stop: int,
) -> None:
    """dM = A dz Aᵀ, dU = Vᵀ dM, dV = dM Uᵀ, and dx += B dV Bᵀ. With `add`, dU is added to as well.

    V is computed again, which is quicker than fetching it from memory.
    """
    depth, filters, side, du = window.depth, window.out_depth, tile_side(window), dU.values
    for origin in range(start, stop, V.rows):
        tiles, width = min(V.rows, stop - origin), whole_vectors(filters)
        for tile in range(tiles):
            inputs, outputs = tile_grids(x, dz, window, origin + tile)
            output_gradient_to_points(row_of(dM, tile), outputs, side, filters, x[:0], NO_EPILOGUE)
            if du.size:
                input_to_points(row_of(V, tile), inputs, SIDE, depth, x[:0], NO_EPILOGUE)
        for point in range(POINTS):
            here = matrix_of(V, point, tiles, depth)
            if du.size:
                sums = matrix_of(dU, point, depth, width)
                gradient = matrix_of(dM, point, tiles, width)
                multiply(sums, transposed(here), gradient, adding(du, add or origin > start), 0, 1)
            if dx.size:  # dV takes the place of V
                weights = transposed(matrix_of(U, point, depth, filters))
                gradient = matrix_of(dM, point, tiles, filters)
                multiply(here, gradient, weights, overwriting(dx), 0, 1)
        for tile in range(tiles if dx.size else 0):
            inputs, _ = tile_grids(dx, dz, window, origin + tile)
            points_to_input_gradient(inputs, row_of(V, tile), SIDE, depth, x[:0], NO_EPILOGUE)


@njit()
def backward_samples(
    dx: Floats,
    dU: Planes,
    dw: Floats,
    spoiled: Ints,
    V: Planes,
    dM: Planes,
    dz: Floats,
    x: Floats,
    U: Planes,
    w: Floats,
    window: Window,
    start: int,
    stop: int,
) -> None:
    """Take the samples that x or dz spoils directly, into dw, and the runs between into dU.

    A wild x spoils dx too: an earlier layer's dw multiplies dx's errors by what made x wild.
    """
    run, side, each = new_run(), tile_side(window), tiles_per_sample(window)
    cells = window_over(window.out_height, window.out_width, dM.width, window.out_width, 1, 0)
    first, spoiled[0] = start, 0
    for sample in range(start, stop + 1):
        if sample < stop:
            run[0] = run[1] = 0
            find_spoiled(run, dz, cells, side, GRADIENTS, sample * each, (sample + 1) * each)
            find_spoiled(run, x, window, side, IMAGES, sample * each, (sample + 1) * each)
            if run[1] == 0:
                continue
            if dx.size:
                conv_backward_input(dx, dz, w, window, Chunks(sample, sample + 1, 1, stop, 1))
            if dw.size:
                X = patches(x, window, sample, sample + 1, 0)
                dZ = by_filter(dz, output_at(window, sample, 0, 0), X.rows.count, window, 0)
                dW = by_filter(dw, 0, X.columns.count, window, 0)
                multiply(dW, transposed(X), dZ, adding(dw, spoiled[0] > 0), 0, 1)
                if spoiled[0] == 0:
                    clear(dU.values, dU.at, dU.at + POINTS * plane_size(dU.rows, dU.width))
            spoiled[0] += 1
        backward_tiles(dx, dU, V, dM, dz, x, U, window, spoiled[0] > 0, first * each, sample * each)
        first = sample + 1


@njit(parallel=True)
def winograd_backward(
    dx: Floats,
    du: Floats,
    dw: Floats,
    db: Floats,
    spoiled: Ints,
    v: Floats,
    m: Floats,
    dz: Floats,
    x: Floats,
    u: Floats,
    w: Floats,
    window: Window,
    batch: int,
    chunks: Chunks,
) -> None:
    """The gradients of `winograd_forward`. Those that are not needed may be empty.

    dx is overwritten. Each chunk overwrites its own dU, its db and its count of `spoiled` samples,
    and if there are any, its own dw with their gradient. Parallel over samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        depth, filters = window.depth, window.out_depth
        V, dM = planes_of(v, chunk, batch, depth), planes_of(m, chunk, batch, filters)
        U, dU = planes_of(u, 0, depth, filters), planes_of(du, chunk, depth, filters)
        if dx.size:
            start, stop = span(chunks, chunk, window.height * window.width * depth)
            clear(dx, start, stop)
        if db.size:
            start, stop = span(chunks, chunk, window.out_height * window.out_width * filters)
            sum_rows(db[chunk * filters : (chunk + 1) * filters], dz, start, stop)
        start, stop = span(chunks, chunk, 1)
        own = dw[chunk * w.size :]
        backward_samples(dx, dU, own, spoiled[chunk:], V, dM, dz, x, U, w, window, start, stop)


@njit(parallel=True)
def winograd_filter_gradient(
    dw: Floats, du: Floats, direct: Floats, spoiled: Ints, window: Window, chunks: Chunks
) -> None:
    """dw = Gᵀ dU G + the `spoiled` samples' `direct` dw, overwritten. Items are input channels."""
    for chunk in prange(chunks.first, chunks.last):
        dU = planes_of(du, 0, window.depth, window.out_depth)
        start, stop = span(chunks, chunk, 1)
        for channel in range(start, stop):
            taps, points = taps_of(dw, window, channel), row_of(dU, channel)
            points_to_filter_gradient(taps, points, window.size_y, dU.width, dw[:0], NO_EPILOGUE)
        for block in range(spoiled.size):
            for tap in range(0, dw.size if spoiled[block] else 0, window.depth * dU.width):
                end = tap + stop * dU.width
                for at in range(tap + start * dU.width, end, LANES):
                    add_to(dw, at, load(direct, block * dw.size + at, end - at), end - at)
