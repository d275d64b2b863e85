"""The buffers and calls of attention."""

from collections.abc import Sequence

import numpy as np

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.kernels.sequence import attention as kernels
from jitnet.kernels.sequence.attention import QUERIES, Heads, block_size
from jitnet.kernels.sequence.steps import remember_steps
from jitnet.runtime import Chunks, ceil_div, cut


def wire(
    plan: NodePlan, y: Signal, qkv: Sequence[Signal], count: int, causal: bool, rate: float
) -> None:
    q, k, v = qkv
    starts, key_starts = plan.starts_of(q.spec), plan.starts_of(k.spec)
    keys, values, key_room = k.w, v.w, plan.session.room or plan.timeline(k.spec).cuts.rows
    if plan.session.room:
        key_starts = plan.per_run(2, np.int64)
        keys, values = (plan.session.keep(k.depth, by_step=True) for _ in range(2))
        for memory, new in ((keys, k.w), (values, v.w)):
            plan.forward(
                remember_steps.bind(memory, key_starts, new, starts, plan.session.fed, k.depth)
            )

    most_keys = k.spec.steps if k.spec.steps > 0 else key_room
    stream = plan.new_stream() if rate else 0
    heads = Heads(count, q.depth // count, causal, rate, stream, most_keys)
    inputs, size = (q.w, keys, values, starts, key_starts, plan.clock, heads), block_size(heads)
    chunks, in_parts = _cuts(plan, heads, ceil_div(key_room, plan.batch.rows))
    arguments = y.w, plan.per_chunk(size, in_parts), *inputs, in_parts
    plan.forward(kernels.attention_forward.bind(*arguments))
    if y.dw is not None:
        # One pass gives all three gradients; any that nobody needs goes to scratch.
        dq, dk, dv = (plan.per_run(x.w.size) if x.dw is None else x.dw for x in qkv)
        everything = dq, dk, dv, plan.per_chunk(2 * size, chunks), y.gradient, *inputs, chunks
        plan.backward(kernels.attention_backward.bind(*everything))


def _cuts(plan: NodePlan, heads: Heads, keys: int) -> tuple[Chunks, Chunks]:
    """Cut by samples and heads. If those are few, the forward pass is also cut by queries."""
    batch, queries = plan.batch, ceil_div(plan.rows, plan.batch.rows)
    each = Cost(queries * keys, queries, 4 * heads.width * keys)
    chunks = batch.items(batch.rows * heads.count, each)
    blocks = ceil_div(queries, QUERIES)
    parts = 1 if batch.serial else min(batch.parts(blocks / 4, chunks.last), blocks)
    return chunks, cut(chunks.total, chunks.size, parts)
