"""Attention: Y = softmax(Q Kᵀ / √width) V, for each head of each sample.

q, y: (steps, heads, width).  k, v: (key steps, heads, width).  A head is a strided view, so nothing
is transposed. Queries are taken a block at a time, and their weights P are never stored: the
backward pass works them out again. Memory is thus linear in the length.
Items are the heads of all samples. Outputs are overwritten.
"""

import math
from typing import NamedTuple

import numpy as np

from jitnet.kernels.math import Matrix, adding, multiply, overwriting, row_major, transposed
from jitnet.kernels.math.functions import exp
from jitnet.runtime import Chunks, Floats, Ints, ceil_div, inline, njit, prange, span
from jitnet.runtime.clock import FIRST_ROW, scramble, stream_key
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


class Heads(NamedTuple):
    count: int  # type: ignore[assignment]
    width: int
    causal: bool  # a query sees no key after its own, and the last query's own is the last key
    rate: float  # at which weights are dropped
    stream: int
    most_keys: int


@inline
def line_size(keys: int) -> int:
    """A query's weights fill an odd number of cache lines, so that rows do not evict each other."""
    return (ceil_div(keys, 16) | 1) * 16


@inline
def block_size(heads: Heads) -> int:
    return QUERIES * line_size(heads.most_keys)


@inline
def head_of(values: Floats, first_step: int, steps: int, heads: Heads, head: int) -> Matrix:
    depth = heads.count * heads.width
    return row_major(values, first_step * depth + head * heads.width, steps, heads.width, depth)


@inline
def weights_in(values: Floats, rows: int, keys: int) -> Matrix:
    return row_major(values, 0, rows, keys, line_size(keys))


@njit()
def weigh_keys(p: Floats, queries: Matrix, keys: Matrix, heads: Heads) -> None:
    """P = softmax(Q Kᵀ / √width), for a block of queries. Keys that one may not see get 0."""
    rows, count, scale = queries.rows.count, keys.rows.count, 1 / math.sqrt(heads.width)
    multiply(weights_in(p, rows, count), queries, transposed(keys), overwriting(p), 0, 1)
    for row in range(rows):
        start = row * line_size(count)
        stop = start + (count - (rows - 1 - row) if heads.causal else count)
        tops, sums = splat(-np.inf), wide(0)
        for at in range(start, stop, LANES):
            tops = at_least(tops, where(first_lanes(stop - at), load(p, at), -np.inf))
        top = lane_max(tops)
        for at in range(start, stop, LANES):
            power = where(first_lanes(stop - at), exp(splat((load(p, at) - top) * scale)), 0)
            store(p, at, power)
            sums += power
        shrink = splat(1 / lane_sum(sums))
        for at in range(start, start + count, LANES):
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
    starts: Ints,
    key_starts: Ints,
    clock: Ints,
    heads: Heads,
    chunks: Chunks,
) -> None:
    """Y = P V, which is 0 where there are no keys. Parallel over items and, in parts, queries."""
    for chunk in prange(chunks.first, chunks.last):
        p = scratch[chunk * block_size(heads) :]
        first_item, last_item = span(chunks, chunk, 1)
        for item in range(first_item, last_item):
            sample, head = divmod(item, heads.count)
            start, steps = starts[sample], starts[sample + 1] - starts[sample]
            key_start, keys = key_starts[sample], key_starts[sample + 1] - key_starts[sample]
            for first in range(chunk % chunks.parts * QUERIES, steps, chunks.parts * QUERIES):
                rows = min(QUERIES, steps - first)
                seen = keys - (steps - first - rows) if heads.causal else keys
                Q, K = (
                    head_of(q, start + first, rows, heads, head),
                    head_of(k, key_start, seen, heads, head),
                )
                weigh_keys(p, Q, K, heads)
                for row in range(rows if heads.rate else 0):
                    key, line = key_of_query(clock, heads, item, first + row), row * line_size(seen)
                    for i in range(0, seen, LANES):
                        store(p, line + i, load(p, line + i) * dropout_mask(key, i, heads))
                Y, V = (
                    head_of(y, start + first, rows, heads, head),
                    head_of(v, key_start, seen, heads, head),
                )
                multiply(Y, weights_in(p, rows, seen), V, overwriting(y), 0, 1)


@njit()
def through_softmax(dp: Floats, p: Floats, start: int, keys: int, key: int, heads: Heads) -> None:
    """For one query: dS = P (dP - sum(P dP)) / √width, in place. P becomes what dropout left."""
    products, scale = wide(0), 1 / math.sqrt(heads.width)
    for at in range(start, start + keys, LANES):
        gradient = where(first_lanes(start + keys - at), load(dp, at), 0)
        if heads.rate:
            gradient = splat(gradient * dropout_mask(key, at - start, heads))
        store(dp, at, gradient)
        products += load(p, at) * gradient
    expected = lane_sum(products)
    for at in range(start, start + keys, LANES):
        store(dp, at, load(p, at) * (load(dp, at) - expected) * scale)
        if heads.rate:
            store(p, at, load(p, at) * dropout_mask(key, at - start, heads))


@njit(parallel=True)
def attention_backward(
    dq: Floats,
    dk: Floats,
    dv: Floats,
    scratch: Floats,
    dy: Floats,
    q: Floats,
    k: Floats,
    v: Floats,
    starts: Ints,
    key_starts: Ints,
    clock: Ints,
    heads: Heads,
    chunks: Chunks,
) -> None:
    """dV = Pᵀ dY and dP = dY Vᵀ. With the scores' gradient dS: dQ = dS K and dK = dSᵀ Q.

    The last block of queries sees every key, so it goes first, and the others add to its dK and dV.
    Parallel over items.
    """
    for chunk in prange(chunks.first, chunks.last):
        p = scratch[2 * chunk * block_size(heads) :]
        dp = p[block_size(heads) :]
        first_item, last_item = span(chunks, chunk, 1)
        for item in range(first_item, last_item):
            sample, head = divmod(item, heads.count)
            start, steps = starts[sample], starts[sample + 1] - starts[sample]
            key_start, keys = key_starts[sample], key_starts[sample + 1] - key_starts[sample]
            for first in range(max(steps - 1, 0) // QUERIES * QUERIES, -1, -QUERIES):
                rows = min(QUERIES, steps - first)
                seen = keys - (steps - first - rows) if heads.causal else keys
                Q, dY = (
                    head_of(q, start + first, rows, heads, head),
                    head_of(dy, start + first, rows, heads, head),
                )
                K, V = (
                    head_of(k, key_start, seen, heads, head),
                    head_of(v, key_start, seen, heads, head),
                )
                P, dS = weights_in(p, rows, seen), weights_in(dp, rows, seen)
                weigh_keys(p, Q, K, heads)
                multiply(dS, dY, transposed(V), overwriting(dp), 0, 1)
                for row in range(rows):
                    key = key_of_query(clock, heads, item, first + row) if heads.rate else 0
                    through_softmax(dp, p, row * line_size(seen), seen, key, heads)
                summing = adding(dk, first + rows < steps)
                multiply(
                    head_of(dq, start + first, rows, heads, head), dS, K, overwriting(dq), 0, 1
                )
                multiply(
                    head_of(dk, key_start, seen, heads, head), transposed(dS), Q, summing, 0, 1
                )
                multiply(
                    head_of(dv, key_start, seen, heads, head), transposed(P), dY, summing, 0, 1
                )
