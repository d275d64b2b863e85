"""A convolution's fast routes, and the choice among them and the plain passes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.cuts import CACHED_FLOATS
from jitnet.engine.routes.conv import Convolution, direct_backward, direct_cycles, direct_forward
from jitnet.kernels.fast import winograd as kernels
from jitnet.kernels.fast import winograd_small as small
from jitnet.kernels.fast.winners import (
    LARGEST_BAND,
    SHORT_STRIP,
    gradient_by_tap,
    weights_by_filter,
    winners_backward,
)
from jitnet.kernels.fast.winograd import plane_size, tile_side, tiles_per_sample, whole_vectors
from jitnet.kernels.fast.winograd_transforms import POINTS
from jitnet.kernels.math import MOST_ADDITIONS
from jitnet.kernels.window import Window
from jitnet.runtime import NOTHING, Chunks, Floats, Ints, Kernel, ceil_div, cut
from jitnet.runtime.simd import LANES
from jitnet.support import Margins

# The Winograd route of a convolution.

TRANSFORM_CYCLES = 110  # for one vector of channels of one tile
FETCH_CYCLES = 3  # for one vector of U from beyond the L2 cache
FEWEST_TILES = 24  # in a chunk, so that U is worth fetching
FEWEST_CHUNKS = 4
HANDFUL = 8  # up to this many tiles, reading a large U takes over twice as long as using it


class Tiling(NamedTuple):
    """The passes that differ with the size of a tile."""

    points: int
    tiles_per_sample: Callable[[Window], int]
    filters: Kernel[...]
    inputs: Kernel[...]
    outputs: Kernel[...]


LARGE_TILES = Tiling(
    POINTS,
    tiles_per_sample,
    kernels.winograd_filters,
    kernels.winograd_inputs,
    kernels.winograd_outputs,
)
SMALL_TILES = Tiling(
    small.POINTS,
    small.tiles_per_sample,
    small.winograd_small_filters,
    small.winograd_small_inputs,
    small.winograd_small_outputs,
)


def winograd_fits(size: tuple[int, int], *steps: int) -> bool:
    """Whether it has transforms for filters of this size, with these strides and dilations."""
    return size in ((3, 3), (5, 5)) and max(steps) == 1


class Winograd:
    def __init__(self, job: Convolution, plan: NodePlan) -> None:
        self.job, self.plan, window = job, plan, job.window
        self.tiles = tiles_per_sample(window)
        self.chunks = plan.samples
        if plan.samples.size * self.tiles < FEWEST_TILES and not plan.cuts.serial:
            blocks = max(plan.rows * self.tiles // FEWEST_TILES, FEWEST_CHUNKS)
            self.chunks = plan.cuts.in_blocks(blocks)

    @staticmethod
    def fits(job: Convolution) -> bool:
        window = job.window
        steps = window.stride_y, window.stride_x, window.dilation_y, window.dilation_x
        return window.groups == 1 and winograd_fits((window.size_y, window.size_x), *steps)

    def has_short_sums(self) -> bool:
        """The backward pass adds to dU once for each batch of a chunk's tiles."""
        return self.chunks.size * self.tiles <= MOST_ADDITIONS * self._batch(self.chunks)

    def spare_cells(self) -> tuple[int, int]:
        """Return the rows and columns that the input lacks for whole tiles."""
        window = self.job.window
        side = tile_side(window)
        rows = ceil_div(window.out_height, side) * side + window.size_y - 1 - window.height
        columns = ceil_div(window.out_width, side) * side + window.size_x - 1 - window.width
        return max(rows, 0), max(columns, 0)

    def _forward_chunks(self) -> Chunks:
        """Share a sample's tiles among threads, if there are too few samples."""
        chunks = self.chunks
        if self.plan.cuts.serial or chunks.last >= FEWEST_CHUNKS:
            return chunks
        parts = self.plan.cuts.parts(chunks.size * self.tiles / FEWEST_TILES, chunks.last)
        return cut(chunks.total, chunks.size, parts)

    def _batch(self, chunks: Chunks) -> int:
        """Return how many tiles to take at a time: what fits the cache, but enough to pay for U."""
        window = self.job.window
        in_cache = 2 * CACHED_FLOATS // (POINTS * (window.depth + window.out_depth))
        most = max(in_cache, 2 * FEWEST_TILES)
        tiles = ceil_div(chunks.size * self.tiles, chunks.parts)
        return ceil_div(tiles, 12 * max(round(tiles / most), 1)) * 12  # whole register tiles

    def cycles(self, products: int, *, backward: bool) -> float:
        window, chunks = self.job.window, self.chunks if backward else self._forward_chunks()
        inputs, outputs = ceil_div(window.depth, LANES), ceil_div(window.out_depth, LANES)
        u_vectors, batch = POINTS * window.depth * outputs, self._batch(chunks)
        multiplying = POINTS * (window.depth + 6) * outputs / 2
        each_tile = (
            products * (multiplying + TRANSFORM_CYCLES * inputs) + TRANSFORM_CYCLES * outputs
        )
        tiles = self.plan.rows * self.tiles
        fetches = products * math.ceil(tiles / batch) + (2 * chunks.last if backward else 0)
        if not self.plan.prepared.fixed:
            fetches += 3
        return tiles * each_tile + fetches * (FETCH_CYCLES * u_vectors + 100 * POINTS)

    def _by_channel(self) -> Chunks:
        depth = self.job.window.depth
        return self.plan.cuts.items(depth, Cost(POINTS * self.job.window.out_depth))

    def _scratch(self, chunks: Chunks) -> tuple[Floats, Floats]:
        window, batch = self.job.window, self._batch(chunks)
        v = self.plan.per_chunk(POINTS * plane_size(batch, window.depth), chunks)
        return v, self.plan.per_chunk(POINTS * plane_size(batch, window.out_depth), chunks)

    @property
    def _shares_points(self) -> bool:
        """Whether U is too large for a cache, and the tiles too few for each thread to read it."""
        window = self.job.window
        is_large = POINTS * window.depth * window.out_depth > 8 * CACHED_FLOATS
        return is_large and self.plan.rows * self.tiles < FEWEST_CHUNKS * FEWEST_TILES

    @property
    def _takes_small_tiles(self) -> bool:
        is_served = self.plan.prepared.fixed and self.job.window.size_y == 3
        return is_served and self._shares_points and self.plan.rows * self.tiles <= HANDFUL

    def forward(self, x: Signal, z: Signal) -> None:
        plan, (window, w, b, _), chunks = self.plan, self.job, self._forward_chunks()
        strip = (kernels.strip_width if plan.prepared.fixed else whole_vectors)(window.out_depth)
        tiling = SMALL_TILES if self._takes_small_tiles else LARGE_TILES
        size = tiling.points * kernels.strip_plane_size(window, strip)
        self.u = plan.prepare(tiling.filters, size, w, window, strip, self._by_channel())
        if self._shares_points:
            self._forward_by_points(x, z, strip, tiling)
            return
        settings = z.epilogue, window, strip, self._batch(chunks), chunks
        v, m = self._scratch(chunks)
        plan.forward(kernels.winograd_forward.bind(z.w, v, m, x.w, self.u, w, b, *settings))

    def _forward_by_points(self, x: Signal, z: Signal, strip: int, tiling: Tiling) -> None:
        plan, window = self.plan, self.job.window
        tiles, points = plan.rows * tiling.tiles_per_sample(window), tiling.points
        v, m = (plan.per_run(points * plane_size(tiles, width)) for width in (x.depth, z.depth))
        by_tile, by_point = cut(tiles, ceil_div(tiles, FEWEST_CHUNKS)), cut(points, points // 12)
        plan.forward(
            tiling.inputs.bind(v, x.w, window, by_tile),
            kernels.winograd_products.bind(m, v, self.u, window, strip, tiles, by_point),
            tiling.outputs.bind(z.w, m, x.w, self.job.w, self.job.b, z.epilogue, window, by_tile),
        )

    def backward(self, x: Signal, z: Signal) -> None:
        plan, (window, w, b, grads), chunks = self.plan, self.job, self.chunks
        du = dw = db = NOTHING
        spoiled = plan.lasting(chunks.last, np.int64)
        if plan.learning:
            total = plan.lasting(self.u.size)
            du, dw = plan.partials(total, chunks), plan.lasting(w.size * chunks.last)
            db = plan.partials(grads[w.size :], chunks) if b.size else NOTHING
            arguments = grads[: w.size], total, dw, spoiled, window, self._by_channel()
            plan.convert_gradient(kernels.winograd_filter_gradient.bind(*arguments))
        outputs = NOTHING if x.dw is None else x.dw, du, dw, db, spoiled, *self._scratch(chunks)
        inputs, settings = (z.gradient, x.w, self.u, w), (window, self._batch(chunks), chunks)
        plan.backward(kernels.winograd_backward.bind(*outputs, *inputs, *settings))


# The winners-only route for the backward pass of a convolution and a max pool.

BAND_FLOATS = 3 * 1024
SMALLEST_BAND = 48


def winners_fit(job: Convolution, plan: NodePlan, pool: Window) -> bool:
    window = job.window
    unpadded = (
        pool.pad_top == pool.pad_left == 0
        and (pool.out_height - 1) * pool.stride_y + pool.size_y <= pool.height
        and (pool.out_width - 1) * pool.stride_x + pool.size_x <= pool.width
    )
    # The pass adds to dw once for each band of a chunk's pooled pixels.
    bands = plan.samples.size * pool.out_height * pool.out_width / _winners_band(window, pool)
    return unpadded and window.dilation_x == window.groups == 1 and bands <= MOST_ADDITIONS


def _winners_band(window: Window, pool: Window) -> int:
    each = window.height * window.width * window.depth // (pool.out_height * pool.out_width)
    return min(max(BAND_FLOATS // max(each, 1), SMALLEST_BAND), LARGEST_BAND)


def winners_spare_rows(window: Window) -> int:
    """Return the rows to add below the input, so that no vector runs into the next sample."""
    overruns = window.size_x * window.depth % LANES != 0
    return ceil_div(LANES, window.width * window.depth) if overruns else 0


def _winners_vectors(window: Window) -> int:
    covering = window.size_y * ceil_div(window.size_x * window.depth, LANES)
    return ceil_div(covering, SHORT_STRIP) * SHORT_STRIP


def winners_cycles(job: Convolution, plan: NodePlan, pool: Window, products: int) -> float:
    vectors, filters = _winners_vectors(job.window), job.window.out_depth
    winners = plan.rows * pool.out_height * pool.out_width * filters
    each = 5 + vectors * (0.7 if products == 1 else 1.6)
    return winners * each + plan.samples.last * filters * vectors * 10 + 6 * job.cost.weights


def _winners_tables(window: Window, pool: Window) -> tuple[Ints, Ints, Ints]:
    """Return the kernels' `offsets`, `taps` and `cells`."""
    line, run = window.width * window.depth, window.size_x * window.depth
    rows, along = np.arange(window.size_y)[:, np.newaxis], np.arange(0, run, LANES)
    # Spare vectors have weights of 0, so any place in the patch will do for them.
    offsets = np.resize(rows * window.dilation_y * line + along, _winners_vectors(window))
    taps = rows * along.size * LANES + np.arange(run)
    down, across = np.ogrid[: pool.size_y, : pool.size_x]
    cells = down * window.stride_y * line + across * window.stride_x * window.depth
    return offsets.astype(np.int64), taps.astype(np.int64).ravel(), cells.astype(np.int64).ravel()


def backward_by_winners(
    job: Convolution, plan: NodePlan, x: Signal, y: Signal, winners: Floats, pool: Window
) -> None:
    window, chunks = job.window, plan.samples
    offsets, taps, cells = _winners_tables(window, pool)
    filters, width = window.out_depth, offsets.size * LANES
    by_filter = taps, filters, width, plan.cuts.items(filters, Cost(4 * taps.size))
    rows = NOTHING
    if x.dw is not None:
        rows = plan.prepare(weights_by_filter, filters * width, job.w, *by_filter)
    total = plan.lasting(filters * width + ceil_div(filters, 16) * 16)
    plan.convert_gradient(gradient_by_tap.bind(job.grads, total, *by_filter))

    fields = window._replace(
        out_height=pool.out_height,
        out_width=pool.out_width,
        stride_y=window.stride_y * pool.stride_y,
        stride_x=window.stride_x * pool.stride_x,
    )
    outputs = NOTHING if x.dw is None else x.dw, plan.partials(total, chunks), total.size
    inputs = y.gradient, winners, x.w, rows, offsets, cells
    arguments = *outputs, *inputs, fields, _winners_band(window, pool), chunks
    plan.backward(winners_backward.bind(*arguments))


# Choosing the quickest route for a convolution, alone or together with the max pool after it.


class Route:
    """Pad the input by `margins`, and then call `wire`. Under `by_winners`, z needs no gradient."""

    def __init__(
        self,
        job: Convolution,
        margins: Margins,
        plan: NodePlan,
        x: Signal,
        pool: Window | None = None,
    ) -> None:
        products = (x.dw is not None) + plan.learning  # of the backward pass
        if pool is not None:  # outputs that no window of the pool covers are not computed
            covered = job.window._replace(out_height=pool.height, out_width=pool.width)
            job = job._replace(window=covered)
        winograd = Winograd(job, plan) if plan.fast and Winograd.fits(job) else None
        if winograd and winograd.cycles(1, backward=False) > 0.9 * direct_cycles(job, plan, 1):
            winograd = None

        cycles = direct_cycles(job, plan, products)
        self._winograd_backward = False
        accurate = winograd and winograd.has_short_sums()
        if winograd and accurate and (quicker := winograd.cycles(products, backward=True)) < cycles:
            self._winograd_backward, cycles = True, quicker
        self.by_winners = False
        if pool is not None and plan.learning and winners_fit(job, plan, pool):
            through_pool = 4 * plan.rows * job.cost.outputs / LANES
            self.by_winners = winners_cycles(job, plan, pool, products) < cycles + through_pool

        rows, columns = winograd.spare_cells() if winograd else (0, 0)
        rows += winners_spare_rows(job.window) if self.by_winners else 0
        self.job, self.margins = job.padded_further(margins, rows, columns)
        self._plan, self._winograd = plan, winograd and Winograd(self.job, plan)

    def wire(self, x: Signal, z: Signal) -> None:
        if self._winograd:
            self._winograd.forward(x, z)
        else:
            direct_forward(self.job, self._plan, x, z)
        if z.dw is not None and self._winograd and self._winograd_backward:
            self._winograd.backward(x, z)
        elif z.dw is not None:
            direct_backward(self.job, self._plan, x, z)
