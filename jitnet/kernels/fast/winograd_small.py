"""Winograd's convolution on 4x4 tiles of the input, for serving 3x3 filters on a tiny map.

With a handful of tiles, the time goes on reading U from memory and not on multiplying. So it pays
to use only the points 0, 1, -1 and infinity: U has 16 matrices in the place of 36, and a tile gives
2x2 outputs. All else is as in `winograd`, whose `winograd_products` comes between these passes.
"""

from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.fast.winograd import filter_pass, plane_size, redo_spoiled_tiles, whole_vectors
from jitnet.kernels.fast.winograd_range import corner_of, tile_count
from jitnet.kernels.fast.winograd_transforms import Grid, Line, both_ways
from jitnet.kernels.window import Window, input_at, output_at
from jitnet.runtime import Chunks, Floats, inline, njit, prange, span
from jitnet.runtime.simd import splat

SIDE, POINTS = 4, 16


@inline
def small_spread(d: Line, terms: int) -> Line:
    """Bᵀ d. Here and below, the rest of the line means nothing."""
    return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1], d[4], d[5]


@inline
def small_filter(w: Line, terms: int) -> Line:
    """G w."""
    even = w[0] + w[2]
    return w[0], splat(0.5 * (even + w[1])), splat(0.5 * (even - w[1])), w[2], w[4], w[5]


@inline
def small_collect(m: Line, terms: int) -> Line:
    """Aᵀ m."""
    return m[0] + m[1] + m[2], m[1] - m[2] + m[3], m[2], m[3], m[4], m[5]


input_to_points = both_ways(small_spread, SIDE, to_points=True, whole=True)
points_to_output = both_ways(small_collect, SIDE, to_points=False)
winograd_small_filters = filter_pass(both_ways(small_filter, SIDE, to_points=True), SIDE)


@inline
def tiles_per_sample(window: Window) -> int:
    return tile_count(window, 2)


@inline
def points_of(values: Floats, tile: int, tiles: int, width: int) -> Grid:
    step = plane_size(tiles, width)
    return Grid(values, tile * whole_vectors(width), SIDE * step, step, SIDE, SIDE)


@njit(parallel=True)
def winograd_small_inputs(v: Floats, x: Floats, window: Window, chunks: Chunks) -> None:
    """V = Bᵀ x B, overwritten. Items are tiles."""
    for chunk in prange(chunks.first, chunks.last):
        (start, stop), depth = span(chunks, chunk, 1), window.depth
        for tile in range(start, stop):
            sample, top, left = corner_of(window, 2, tile)
            at = input_at(window, sample, top, left)
            cells = Grid(x, at, window.width * depth, depth, SIDE, SIDE)
            points = points_of(v, tile, chunks.total, depth)
            input_to_points(points, cells, SIDE, depth, x[:0], NO_EPILOGUE)


@njit(parallel=True)
def winograd_small_outputs(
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
        (start, stop), filters = span(chunks, chunk, 1), window.out_depth
        for tile in range(start, stop):
            sample, top, left = corner_of(window, 2, tile)
            rows, columns = min(2, window.out_height - top), min(2, window.out_width - left)
            at = output_at(window, sample, top, left)
            cells = Grid(z, at, window.out_width * filters, filters, rows, columns)
            points_to_output(
                cells, points_of(m, tile, chunks.total, filters), 2, filters, b, epilogue
            )
        redo_spoiled_tiles(z, x, w, b, epilogue, window, 2, start, stop)
