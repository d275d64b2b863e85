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

from jitnet.kernels.math import (
    MOST_ADDITIONS,
    Matrix,
    add_to,
    adding,
    clear,
    multiply,
    overwriting,
    row_major,
    transposed,
)
from jitnet.kernels.math.functions import LOG_2, exp2_of_negative
from jitnet.runtime import Chunks, Doubles, Floats, Ints, ceil_div, inline, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
from jitnet.runtime.native.machine import prefetch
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
KEY_RUN = 16  # that a lone query takes at a time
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


@njit()
def weigh_keys(p: Floats, biases: Floats, buckets: Ints, tile: Tile, heads: Heads) -> None:
    """Turn a block's Q Kᵀ into P = softmax(scale Q Kᵀ + B). Keys that a query may not see get 0."""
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


# A lone query, as when a text is written, spends its time waiting for the keys and values. So it
# takes a run of them through all its heads, in the order of memory, and fetches the next run.


@inline
def score_run(p: Floats, p_at: int, query: Matrix, keys: Matrix) -> None:
    """p = q Kᵀ."""
    width, step = keys.columns.count, keys.rows.step
    whole = width - width % LANES
    for key in range(keys.rows.count):
        at, total = keys.at + key * step, splat(0)
        for i in range(0, whole, LANES):
            total = total + load(query.values, query.at + i) * load(keys.values, at + i)
            prefetch(keys.values, at + KEY_RUN * step + i)
        if whole < width:
            rest = load(query.values, query.at + whole, width - whole)
            total = total + rest * load(keys.values, at + whole, width - whole)
        p[p_at + key] = lane_sum(total)


@inline
def mix_run(y: Matrix, p: Floats, p_at: int, values: Matrix) -> None:
    """y += p V."""
    width, step = values.columns.count, values.rows.step
    for i in range(0, width, LANES):
        total = splat(0)
        for key in range(values.rows.count):
            at = values.at + key * step + i
            total = total + splat(p[p_at + key]) * load(values.values, at, width - i)
            prefetch(values.values, at + KEY_RUN * step)
        add_to(y.values, y.at + i, total, width - i)


@njit()
def attend_alone(
    y: Floats,
    p: Floats,
    q: Floats,
    k: Floats,
    v: Floats,
    biases: Floats,
    buckets: Ints,
    step: int,
    key_start: int,
    tile: Tile,
    count: int,
    heads: Heads,
) -> None:
    """Y = P V for the query at `step`, in `count` heads from the tile's on. Each has a row of p."""
    head, _, first_key, keys, place = tile
    line, run = line_size(keys), max(KEY_RUN, ceil_div(keys, MOST_ADDITIONS))
    for first in range(0, keys, run):
        for i in range(count):
            own = Tile(head + i, 1, first_key + first, min(run, keys - first), place - first)
            K = keys_of(k, key_start, own, heads)
            score_run(p, i * line + first, queries_of(q, step, own, heads), K)
    for i in range(count):
        weigh_keys(p[i * line :], biases, buckets, Tile(head + i, 1, first_key, keys, place), heads)
    at = queries_of(y, step, tile, heads).at
    clear(y, at, at + count * heads.width)
    for first in range(0, keys, run):
        for i in range(count):
            own = Tile(head + i, 1, first_key + first, min(run, keys - first), place - first)
            V = keys_of(v, key_start, own, heads)
            mix_run(queries_of(y, step, own, heads), p, i * line + first, V)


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
                if steps == 1 and not heads.rate:
                    count = min(last_item - item, heads.count - head, QUERIES - head % QUERIES)
                    if item == first_item or head % QUERIES == 0:
                        attend_alone(
                            y, p, q, k, v, biases, buckets, start, key_start, tile, count, heads
                        )
                    continue
                Q, K = queries_of(q, start + first, tile, heads), keys_of(k, key_start, tile, heads)
                Y, V = queries_of(y, start + first, tile, heads), keys_of(v, key_start, tile, heads)
                multiply(weights_in(p, tile), Q, transposed(K), overwriting(p), 0, 1)
                weigh_keys(p, biases, buckets, tile, heads)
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
                multiply(P, Q, transposed(K), overwriting(p), 0, 1)
                weigh_keys(p, biases, buckets, tile, heads)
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
