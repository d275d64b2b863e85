"""The buffers and calls of attention."""

from collections.abc import Sequence

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.kernels.sequence import attention as kernels
from jitnet.kernels.sequence.attention import QUERIES, Heads, block_size
from jitnet.kernels.sequence.steps import remember_steps
from jitnet.runtime import Chunks, Ints, ceil_div, cut


def wire(plan: NodePlan, y: Signal, qkv: Sequence[Signal], heads: Heads, buckets: Ints) -> None:
    """`heads` lacks only its stream and its most keys. Any weights of the node are the biases."""
    q, k, v = qkv
    starts, key_starts, session = plan.starts_of(q.spec), plan.starts_of(k.spec), plan.session
    keys, values, spans = k.w, v.w, (key_starts[:-1], key_starts[1:])
    key_room = session.room * plan.batch.rows or plan.timeline(k.spec).cuts.rows
    if session.room:
        keys, values = (session.keep(k.depth, by_step=True) for _ in range(2))
        spans = plan.per_run(plan.batch.rows, np.int64), plan.per_run(plan.batch.rows, np.int64)
        places = starts, session.fed, session.cache_steps, k.depth
        for cache, new in ((keys, k.w), (values, v.w)):
            remembered = cache, *spans, new, *places
            plan.forward(remember_steps.bind(*remembered))

    most_keys = k.spec.steps if k.spec.steps > 0 else session.room or key_room
    most_keys = min(most_keys, heads.before + QUERIES + heads.after)
    heads = heads._replace(stream=plan.new_stream() if heads.rate else 0, most_keys=most_keys)
    biases, size = plan.weights.params, block_size(heads)
    inputs = q.w, keys, values, biases, buckets, starts, *spans, plan.clock, heads
    by_group, in_parts = _cuts(plan, heads, min(ceil_div(key_room, plan.batch.rows), most_keys))
    arguments = y.w, plan.per_chunk(size, in_parts), *inputs, in_parts
    plan.forward(kernels.attention_forward.bind(*arguments))
    if y.dw is None:
        return
    # One pass gives all the gradients; any that nobody needs goes to scratch.
    dq, dk, dv = (plan.per_run(x.w.size) if x.dw is None else x.dw for x in qkv)
    dbiases = plan.per_run(plan.batch.rows * biases.size, np.float64)
    outputs = dq, dk, dv, dbiases, plan.per_chunk(2 * size, by_group)
    everything = *outputs, y.gradient, *inputs, by_group
    calls = [kernels.attention_backward.bind(*everything)]
    if biases.size and plan.learning:
        calls.append(kernels.sum_bias_gradients.bind(plan.grads, dbiases, plan.batch.rows))
    plan.backward(*calls)


def _cuts(plan: NodePlan, heads: Heads, keys: int) -> tuple[Chunks, Chunks]:
    """Cut the backward pass by groups of heads, and the forward pass by heads and queries."""
    batch, queries = plan.batch, ceil_div(plan.rows, plan.batch.rows)

    def by(count: int) -> Chunks:
        each = Cost(count * queries * keys, count * queries, 4 * heads.width * keys)
        return batch.items(batch.rows * heads.count // count, each)

    chunks, blocks = by(1), ceil_div(queries, QUERIES)
    if plan.session.room and chunks.last == 1 and not batch.serial:  # the cache is far away
        chunks = cut(chunks.total, ceil_div(chunks.total, 2))
    parts = 1 if batch.serial else min(batch.parts(blocks / 4, chunks.last), blocks)
    return by(heads.group), cut(chunks.total, chunks.size, parts)
