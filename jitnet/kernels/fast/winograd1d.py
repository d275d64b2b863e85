"""Convolution along a sequence by Winograd's method, for 3 to 5 taps at stride 1.

Six steps of the input give a *tile* of 7 - size outputs with six multiplications, one at each of
the points of `winograd_transforms`. Over all channels and tiles, each point is one matrix product.
Steps that `winograd_range` finds spoiled by a wild value get the direct sums instead.
u: (6, depth, filters).  Otherwise the arguments are those of the plain passes.
"""

import numpy as np

from jitnet.kernels.epilogue import Epilogue, finished
from jitnet.kernels.fast.winograd_range import (
    GRADIENTS,
    SEQUENCES,
    find_spoiled,
    new_run,
    window_over,
)
from jitnet.kernels.fast.winograd_transforms import (
    SIDE,
    Line,
    evaluate,
    evaluate_filter,
    evaluate_filter_transposed,
    evaluate_transposed,
    spread,
)
from jitnet.kernels.math import (
    add_to,
    adding,
    clear,
    multiply,
    overwriting,
    row_major,
    sum_rows,
    transposed,
)
from jitnet.kernels.math.spans import sample_of
from jitnet.kernels.sequence.conv import (
    WINDOWS,
    Filters,
    add_window_gradients,
    convolve_windows,
    flip_filters,
)
from jitnet.kernels.sequence.steps import Slide, advanced
from jitnet.runtime import Chunks, Floats, Ints, ceil_div, inline, njit, prange, span
from jitnet.runtime.native.machine import stack_array
from jitnet.runtime.simd import LANES, Vector, load, splat, store

TILES = 48  # that are taken at a time
new_bounds = stack_array(np.int64, TILES + 1)


@inline
def plane_size(depth: int) -> int:
    """One point's values for all tiles, and a cache line to keep the planes from colliding."""
    return TILES * depth + 16


@inline
def scratch_size(filters: Filters) -> int:
    """Room for V and M, or for the windows of the direct sums."""
    tiles = SIDE * (plane_size(filters.depth) + plane_size(filters.filters))
    return max(tiles, WINDOWS * (SIDE - 1) * filters.depth)


@inline
def steps_before(slide: Slide, filters: Filters) -> int:
    return slide.size - 1 - slide.before if filters.is_inverse else slide.before


@inline
def line_at(values: Floats, at: int, step: int, first: int, stop: int, count: int) -> Line:
    """Read six vectors, `step` apart. Those before number `first`, and from `stop` on, are 0."""

    def vector(i: int) -> Vector:
        return load(values, at + i * step, count) if first <= i < stop else splat(0)

    return vector(0), vector(1), vector(2), vector(3), vector(4), vector(5)


@inline
def store_line(values: Floats, at: int, step: int, line: Line, stop: int, count: int) -> None:
    for i in range(stop):
        store(values, at + i * step, line[i], count)


@njit()
def winograd1d_filters(both: Floats, w: Floats, size: int, filters: Filters) -> None:
    """U = G w. If there is room, the U that gives dx follows, and then its flipped taps."""
    plane = filters.depth * filters.filters
    for at in range(0, plane, LANES):
        taps = line_at(w, at, plane, 0, size, plane - at)
        store_line(both, at, plane, evaluate_filter(taps, size), SIDE, plane - at)
    if both.size > SIDE * plane:
        u, flipped = both[SIDE * plane :], both[2 * SIDE * plane :]
        flip_filters(flipped, w, size, filters)
        for at in range(0, plane, LANES):
            taps = line_at(flipped, (size - 1) * plane + at, -plane, 0, size, plane - at)
            store_line(u, at, plane, evaluate_filter(taps, size), SIDE, plane - at)


@njit()
def spread_tiles(
    v: Floats,
    bounds: Ints,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    last_step: int,
) -> None:
    """V = Bᵀ x, for the tiles from output `bounds[0]` on. Each one's end goes into `bounds`."""
    depth, sample = filters.depth, sample_of(out_starts, bounds[0])
    before = steps_before(slide, filters)
    for tile in range(TILES):
        output = bounds[tile + 1] = bounds[tile]
        if output == last_step:
            continue
        sample = advanced(out_starts, sample, output)
        bounds[tile + 1] = min(output + SIDE + 1 - slide.size, out_starts[sample + 1], last_step)
        step = starts[sample] + output - out_starts[sample] - before
        first, stop = starts[sample] - step, starts[sample + 1] - step
        for i in range(0, depth, LANES):
            line = spread(line_at(x, step * depth + i, depth, first, stop, depth - i), SIDE)
            store_line(v, tile * depth + i, plane_size(depth), line, SIDE, depth - i)


@inline
def tiles_in(bounds: Ints) -> int:
    tiles = TILES
    while bounds[tiles - 1] == bounds[tiles]:
        tiles -= 1
    return tiles


@njit()
def next_spoiled(
    run: Ints,
    x: Floats,
    beside: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    start: int,
    stop: int,
) -> None:
    """Write the first `run` of outputs that is spoiled, or `stop` twice.

    It is whole tiles of one sequence, and holds all of that sequence's spoiled ones. What lies
    `beside` the outputs counts too, unless it is empty: dz for dw, and the layer's input for dx.
    """
    depth, side, sample = filters.depth, SIDE + 1 - slide.size, sample_of(out_starts, start)
    scale, other = (GRADIENTS, SEQUENCES) if filters.is_inverse else (SEQUENCES, GRADIENTS)
    while start < stop:
        sample = advanced(out_starts, sample, start)
        outputs = min(out_starts[sample + 1], stop) - start
        tiles = ceil_div(outputs, side)
        step = starts[sample] + start - out_starts[sample] - steps_before(slide, filters)
        first = max(step, starts[sample])
        steps = max(min(step + tiles * side + slide.size - 1, starts[sample + 1]) - first, 0)
        window = window_over(1, steps, depth, outputs, slide.size, first - step)
        run[0], run[1] = tiles, 0
        find_spoiled(run, x[first * depth :], window, side, scale, 0, tiles)
        if beside.size:
            cells = window_over(1, outputs, filters.filters, outputs, 1, 0)
            find_spoiled(run, beside[start * filters.filters :], cells, side, other, 0, tiles)
        if run[0] < run[1]:
            run[0], run[1] = start + run[0] * side, start + min(run[1] * side, outputs)
            return
        start += outputs
    run[0] = run[1] = stop


@njit()
def convolve_steps(
    z: Floats,
    v: Floats,
    x: Floats,
    beside: Floats,
    u: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    first_step: int,
    last_step: int,
) -> None:
    depth, width, bounds = filters.depth, filters.filters, new_bounds()
    m, bounds[TILES] = v[SIDE * plane_size(depth) :], first_step
    while bounds[TILES] < last_step:
        bounds[0] = bounds[TILES]
        spread_tiles(v, bounds, x, starts, out_starts, slide, filters, last_step)
        tiles = tiles_in(bounds)
        for point in range(SIDE):
            M = row_major(m, point * plane_size(width), tiles, width, width)
            V = row_major(v, point * plane_size(depth), tiles, depth, depth)
            U = row_major(u, point * depth * width, depth, width, width)
            multiply(M, V, U, overwriting(m), 0, 1)
        for tile in range(tiles):
            for i in range(0, width, LANES):
                count, bias = width - i, load(b, i, width - i) if b.size else splat(0)
                products = line_at(m, tile * width + i, plane_size(width), 0, SIDE, count)
                outputs = evaluate_transposed(products, SIDE + 1 - slide.size)
                for step in range(bounds[tile + 1] - bounds[tile]):
                    at = (bounds[tile] + step) * width + i
                    store(z, at, finished(outputs[step] + bias, epilogue), count)
    run = new_run()
    run[1] = first_step
    while run[1] < last_step:
        next_spoiled(run, x, beside, starts, out_starts, slide, filters, run[1], last_step)
        convolve_windows(
            z, v, x, x[:0], w, b, epilogue, starts, out_starts, slide, filters, run[0], run[1]
        )


@njit(parallel=True)
def winograd1d_forward(
    z: Floats,
    scratch: Floats,
    x: Floats,
    beside: Floats,
    u: Floats,
    w: Floats,
    b: Floats,
    epilogue: Epilogue,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    chunks: Chunks,
) -> None:
    """Z = finished(Aᵀ (V U) + b), overwritten. It is also the backward pass that gives dX.

    `beside` is then X, since an earlier layer's dW multiplies dX's errors by what made X wild.
    """
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        own = scratch[chunk * scratch_size(filters) :]
        convolve_steps(
            z, own, x, beside, u, w, b, epilogue, starts, out_starts, slide, filters, start, stop
        )


@njit()
def add_tile_gradients(
    du: Floats,
    v: Floats,
    dz: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    first_step: int,
    last_step: int,
) -> None:
    depth, width, bounds = filters.depth, filters.filters, new_bounds()
    dm, bounds[TILES] = v[SIDE * plane_size(depth) :], first_step
    while bounds[TILES] < last_step:
        bounds[0] = bounds[TILES]
        spread_tiles(v, bounds, x, starts, out_starts, slide, filters, last_step)
        tiles = tiles_in(bounds)
        for tile in range(tiles):
            at, outputs = bounds[tile] * width, bounds[tile + 1] - bounds[tile]
            for i in range(0, width, LANES):
                gradients = line_at(dz, at + i, width, 0, outputs, width - i)
                line = evaluate(gradients, SIDE + 1 - slide.size)
                store_line(dm, tile * width + i, plane_size(width), line, SIDE, width - i)
        for point in range(SIDE):
            V = row_major(v, point * plane_size(depth), tiles, depth, depth)
            dM = row_major(dm, point * plane_size(width), tiles, width, width)
            dU = row_major(du, point * depth * width, depth, width, width)
            multiply(dU, transposed(V), dM, adding(du, True), 0, 1)


@njit()
def sum_filter_gradient(
    dw: Floats,
    du: Floats,
    dz: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    start: int,
    stop: int,
) -> None:
    """Overwrite dw: spoiled steps add to it directly, and those between them by way of dU."""
    plane, run = filters.depth * filters.filters, new_run()
    v = du[SIDE * plane :]
    clear(du, 0, SIDE * plane)
    clear(dw, 0, slide.size * plane)
    while start < stop:
        next_spoiled(run, x, dz, starts, out_starts, slide, filters, start, stop)
        add_tile_gradients(du, v, dz, x, starts, out_starts, slide, filters, start, run[0])
        add_window_gradients(dw, v, dz, x, starts, out_starts, slide, filters, run[0], run[1])
        start = run[1]
    for i in range(0, plane, LANES):
        taps = evaluate_filter_transposed(line_at(du, i, plane, 0, SIDE, plane - i), slide.size)
        for tap in range(slide.size):
            add_to(dw, tap * plane + i, taps[tap], plane - i)


@njit(parallel=True)
def winograd1d_backward_weights(
    partials: Floats,
    size: int,
    scratch: Floats,
    dz: Floats,
    x: Floats,
    starts: Ints,
    out_starts: Ints,
    slide: Slide,
    filters: Filters,
    chunks: Chunks,
) -> None:
    """dU = Vᵀ (A dZ), and dW = Gᵀ dU. A chunk's scratch holds dU, and then the tiles."""
    for chunk in prange(chunks.first, chunks.last):
        start, stop = span(chunks, chunk, 1)
        at, plane = chunk * size, filters.depth * filters.filters
        du = scratch[chunk * (SIDE * plane + scratch_size(filters)) :]
        dw = partials[at:]
        sum_filter_gradient(dw, du, dz, x, starts, out_starts, slide, filters, start, stop)
        if size > slide.size * plane:
            db = partials[at + slide.size * plane : at + size]
            sum_rows(db, dz, start * filters.filters, stop * filters.filters)
