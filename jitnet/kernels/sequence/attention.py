"""Attention: Y = softmax(scale Q Kᵀ + B) V, for each head of each sample.

q, y: (steps, heads, width).  k, v: (key steps, heads / group, width).  A head is a strided view, so
nothing is transposed or repeated. A sample's keys are those from its `key_starts` to its
`key_stops`, and its last query has the place of its last key.

B, if there is one, depends on how far a key is after its query: for a distance d, it is
biases[buckets[d], head], where `buckets` has d = 0 in its middle and its ends serve all further.

Queries are taken a block at a time, with only the keys that they see. Their weights P are never
stored: the backward pass works them out again. Memory is thus linear in the length.
Outputs are overwritten.
"""

from typing import NamedTuple

import numpy as np

from jitnet.kernels.math import Matrix, adding, clear, multiply, overwriting, row_major, transposed
from jitnet.kernels.math.functions import LOG_2, exp2_of_negative
from jitnet.runtime import Chunks, Doubles, Floats, Ints, ceil_div, inline, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
from jitnet.runtime.native.machine import prefetch_to_l2
from jitnet.runtime.simd import (
    LANES,
    Vector,
    at_least,
    first_lanes,
    lane_max,
    lane_sum,
    load,
    splat,
    store,
    uniform,
    where,
    wide,
)

QUERIES = 32  # in a block
ALL = 1 << 40  # as a number of keys


class Heads(NamedTuple):
    count: int  # type: ignore[assignment]
    group: int  # so many neighbouring heads share their keys and values
    width: int
    scale: float
    before: int  # a query sees so many keys before its own place,
    after: int  # and so many after it
    rate: float  # at which weights are dropped
    stream: int = 0
    most_keys: int = 0  # that a block of queries sees


class Tile(NamedTuple):
    """A block of one head's queries, and the keys that any of them sees."""

    head: int
    rows: int
    first_key: int
    keys: int
    place: int  # of its first query, counted from its first key


@inline
def tile_of(heads: Heads, head: int, first: int, steps: int, keys: int) -> Tile:
    """For the queries from `first` on, of a sample with so many steps and keys."""
    rows, place = min(QUERIES, steps - first), keys - steps + first
    first_key, stop = max(place - heads.before, 0), min(place + rows + heads.after, keys)
    return Tile(head, rows, first_key, stop - first_key, place - first_key)


@inline
def line_size(keys: int) -> int:
    """A query's weights fill an odd number of cache lines, so that rows do not evict each other."""
    return (ceil_div(keys, 16) | 1) * 16


@inline
def block_size(heads: Heads) -> int:
    return QUERIES * line_size(heads.most_keys)


@inline
def queries_of(values: Floats, first_step: int, tile: Tile, heads: Heads) -> Matrix:
    depth = heads.count * heads.width
    at = first_step * depth + tile.head * heads.width
    return row_major(values, at, tile.rows, heads.width, depth)


@inline
def keys_of(values: Floats, key_start: int, tile: Tile, heads: Heads) -> Matrix:
    depth = heads.count // heads.group * heads.width
    at = (key_start + tile.first_key) * depth + tile.head // heads.group * heads.width
    return row_major(values, at, tile.keys, heads.width, depth)


@inline
def weights_in(values: Floats, tile: Tile) -> Matrix:
    return row_major(values, 0, tile.rows, tile.keys, line_size(tile.keys))


@inline
def place_of_bias(buckets: Ints, tile: Tile, row: int, key: int, heads: Heads) -> int:
    distance = min(max(key - tile.place - row + buckets.size // 2, 0), buckets.size - 1)
    return int(buckets[distance] * heads.count + tile.head)


@inline
def score_one_query(p: Floats, query: Matrix, keys: Matrix, width: int) -> None:
    """q Kᵀ, as when a text is written. For one row, a product's packing of Kᵀ would not pay."""
    for key in range(keys.rows.count):
        at, total = keys.at + key * keys.rows.step, splat(0)
        for i in range(0, width, LANES):
            own = load(query.values, query.at + i, width - i)
            total = total + own * load(keys.values, at + i, width - i)
        p[key] = lane_sum(total)


@inline
def fetch(rows: Matrix) -> None:
    """Ask for a head's keys or values, which lie too far apart for the CPU to foresee."""
    for row in range(rows.rows.count):
        for i in range(0, rows.columns.count, 16):
            prefetch_to_l2(rows.values, rows.at + row * rows.rows.step + i)


@njit()
def weigh_keys(
    p: Floats,
    queries: Matrix,
    keys: Matrix,
    biases: Floats,
    buckets: Ints,
    tile: Tile,
    heads: Heads,
) -> None:
    """P = softmax(scale Q Kᵀ + B), for a block of queries. Keys that one may not see get 0."""
    if tile.rows == 1:
        score_one_query(p, queries, keys, heads.width)
    else:
        multiply(weights_in(p, tile), queries, transposed(keys), overwriting(p), 0, 1)
    scale = heads.scale
    for row in range(tile.rows if tile.keys else 0):
        start = row * line_size(tile.keys)
        stop = start + min(tile.place + row + heads.after + 1, tile.keys)
        for key in range(tile.keys if biases.size else 0):
            p[start + key] += biases[place_of_bias(buckets, tile, row, key, heads)] / scale
        for key in range(tile.place + row - heads.before):  # fewer than a block's queries
            p[start + key] = -np.inf
        last = stop - 1 - (stop - 1 - start) % LANES
        store(p, last, where(first_lanes(stop - last), load(p, last), -np.inf))
        tops, sums = splat(-np.inf), wide(0)
        for at in range(start, stop, LANES):
            tops = at_least(tops, load(p, at))
        top = lane_max(tops)
        for at in range(start, stop, LANES):
            power = exp2_of_negative((load(p, at) - top) * (scale / LOG_2))
            store(p, at, power)
            sums += power
        shrink = splat(1 / lane_sum(sums))
        for at in range(start, start + tile.keys, LANES):
            store(p, at, load(p, at) * shrink if at < stop else splat(0))


@inline
def key_of_query(clock: Ints, heads: Heads, item: int, query: int) -> int:
    key = scramble(stream_key(clock, heads.stream), clock[FIRST_ROW] * heads.count + item)
    return scramble(key, query)


@inline
def dropout_mask(key: int, index: int, heads: Heads) -> Vector:
    return where(uniform(key, index) < heads.rate, 0, 1 / (1 - heads.rate))


@njit(parallel=True)
def attention_forward(
    y: Floats,
    scratch: Floats,
    q: Floats,
    k: Floats,
    v: Floats,
    biases: Floats,
    buckets: Ints,
    starts: Ints,
    key_starts: Ints,
    key_stops: Ints,
    clock: Ints,
    heads: Heads,
    chunks: Chunks,
) -> None:
    """Y = P V, which is 0 where there are no keys.

    Parallel over the heads of all samples and, in parts, over their queries.
    """
    for chunk in prange(chunks.first, chunks.last):
        p = scratch[chunk * block_size(heads) :]
        first_item, last_item = span(chunks, chunk, 1)
        for item in range(first_item, last_item):
            sample, head = divmod(item, heads.count)
            start, steps = starts[sample], starts[sample + 1] - starts[sample]
            key_start, keys = key_starts[sample], key_stops[sample] - key_starts[sample]
            for first in range(chunk % chunks.parts * QUERIES, steps, chunks.parts * QUERIES):
                tile = tile_of(heads, head, first, steps, keys)
                Q, K = queries_of(q, start + first, tile, heads), keys_of(k, key_start, tile, heads)
                Y, V = queries_of(y, start + first, tile, heads), keys_of(v, key_start, tile, heads)
                if steps == 1 and (item == first_item or head % heads.group == 0):
                    fetch(K)
                    fetch(V)
                weigh_keys(p, Q, K, biases, buckets, tile, heads)
                for row in range(tile.rows if heads.rate else 0):
                    key = key_of_query(clock, heads, item, first + row)
                    line = row * line_size(tile.keys)
                    for i in range(0, tile.keys, LANES):
                        mask = dropout_mask(key, tile.first_key + i, heads)
                        store(p, line + i, load(p, line + i) * mask)
                multiply(Y, weights_in(p, tile), V, overwriting(y), 0, 1)


@njit()
def through_softmax(dp: Floats, p: Floats, tile: Tile, row: int, key: int, heads: Heads) -> None:
    """For one query: dS = scale P (dP - sum(P dP)), in place. P becomes what dropout left."""
    start, products = row * line_size(tile.keys), wide(0)
    stop, origin = start + tile.keys, start - tile.first_key
    for at in range(start, stop, LANES):
        gradient = where(first_lanes(stop - at), load(dp, at), 0)
        if heads.rate:
            gradient = splat(gradient * dropout_mask(key, at - origin, heads))
        store(dp, at, gradient)
        products += load(p, at) * gradient
    expected = lane_sum(products)
    for at in range(start, stop, LANES):
        store(dp, at, load(p, at) * (load(dp, at) - expected) * heads.scale)
        if heads.rate:
            store(p, at, load(p, at) * dropout_mask(key, at - origin, heads))


@njit(parallel=True)
def attention_backward(
    dq: Floats,
    dk: Floats,
    dv: Floats,
    dbiases: Doubles,
    scratch: Floats,
    dy: Floats,
    q: Floats,
    k: Floats,
    v: Floats,
    biases: Floats,
    buckets: Ints,
    starts: Ints,
    key_starts: Ints,
    key_stops: Ints,
    clock: Ints,
    heads: Heads,
    chunks: Chunks,
) -> None:
    """dV = Pᵀ dY and dP = dY Vᵀ. With dS, the gradient of Q Kᵀ: dQ = dS K and dK = dSᵀ Q.

    dB = dS / scale, and `dbiases` gets its sums for each sample: (samples, buckets, heads).
    The last block of queries sees the last key, so it goes first, and the others add to its dK and
    dV. So do a group's further heads. Parallel over the groups of all samples.
    """
    for chunk in prange(chunks.first, chunks.last):
        p = scratch[2 * chunk * block_size(heads) :]
        dp = p[block_size(heads) :]
        first_group, last_group = span(chunks, chunk, 1)
        for item in range(first_group * heads.group, last_group * heads.group):
            sample, head = divmod(item, heads.count)
            start, steps = starts[sample], starts[sample + 1] - starts[sample]
            key_start, keys = key_starts[sample], key_stops[sample] - key_starts[sample]
            for at in range(head, biases.size, heads.count):
                dbiases[sample * biases.size + at] = 0
            for first in range(max(steps - 1, 0) // QUERIES * QUERIES, -1, -QUERIES):
                tile = tile_of(heads, head, first, steps, keys)
                Q, K = queries_of(q, start + first, tile, heads), keys_of(k, key_start, tile, heads)
                dY = queries_of(dy, start + first, tile, heads)
                P, dS = weights_in(p, tile), weights_in(dp, tile)
                V = keys_of(v, key_start, tile, heads)
                weigh_keys(p, Q, K, biases, buckets, tile, heads)
                multiply(dS, dY, transposed(V), overwriting(dp), 0, 1)
                for row in range(tile.rows):
                    key = key_of_query(clock, heads, item, first + row) if heads.rate else 0
                    through_softmax(dp, p, tile, row, key, heads)
                    for i in range(tile.keys if biases.size else 0):
                        at = sample * biases.size + place_of_bias(buckets, tile, row, i, heads)
                        dbiases[at] += dp[row * line_size(tile.keys) + i] / heads.scale

                dK, dV = keys_of(dk, key_start, tile, heads), keys_of(dv, key_start, tile, heads)
                adds = first + tile.rows < steps or head % heads.group > 0
                for unseen in range(0 if adds else tile.first_key):
                    at = dK.at - (1 + unseen) * dK.rows.step
                    clear(dk, at, at + heads.width)
                    clear(dv, at, at + heads.width)
                multiply(queries_of(dq, start + first, tile, heads), dS, K, overwriting(dq), 0, 1)
                multiply(dK, transposed(dS), Q, adding(dk, adds), 0, 1)
                multiply(dV, transposed(P), dY, adding(dv, adds), 0, 1)


@njit()
def sum_bias_gradients(total: Floats, dbiases: Doubles, samples: int) -> None:
    """Add up what `attention_backward` gave for each sample. Serial."""
    for at in range(total.size):
        so_far = 0.0
        for sample in range(samples):
            so_far += dbiases[sample * total.size + at]
        total[at] = so_far
