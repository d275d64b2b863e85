"""The buffers and calls of attention."""

from collections.abc import Sequence

from jitnet.engine import Cost, Plan, Signal
from jitnet.engine.buffers import buffer_of
from jitnet.kernels.sequence import attention as kernels
from jitnet.kernels.sequence.attention import QUERIES, Heads, block_size
from jitnet.kernels.sequence.steps import remember_steps
from jitnet.runtime import Chunks, Floats, ceil_div, cut


def wire(
    plan: Plan, y: Signal, qkv: Sequence[Signal], count: int, causal: bool, rate: float
) -> None:
    q, k, v = qkv
    starts, key_starts = plan.starts_of(q.spec), plan.starts_of(k.spec)
    keys, values, key_room = k.w, v.w, plan.session_steps or plan.timeline(k.spec).cuts.rows
    if plan.session_steps:
        key_starts = plan.indices(2)
        keys, values = _cache(plan, k.depth), _cache(plan, k.depth)
        for memory, new in ((keys, k.w), (values, v.w)):
            plan.forward(remember_steps.bind(memory, key_starts, new, starts, plan.fed, k.depth))

    most_keys = k.spec.steps if k.spec.steps > 0 else key_room
    stream = plan.new_stream() if rate else 0
    heads = Heads(count, q.depth // count, causal, rate, stream, most_keys)
    inputs, size = (q.w, keys, values, starts, key_starts, plan.clock, heads), block_size(heads)
    chunks, in_parts = _cuts(plan, heads, ceil_div(key_room, plan.batch.rows))
    arguments = y.w, plan.scratch(size, in_parts), *inputs, in_parts
    plan.forward(kernels.attention_forward.bind(*arguments))
    if y.dw is not None:
        # One pass gives all three gradients; any that nobody needs goes to scratch.
        dq, dk, dv = (plan.unchunked(x.w.size) if x.dw is None else x.dw for x in qkv)
        everything = dq, dk, dv, plan.scratch(2 * size, chunks), y.gradient, *inputs, chunks
        plan.backward(kernels.attention_backward.bind(*everything))


def _cache(plan: Plan, width: int) -> Floats:
    """Return what stands for a row of each step that a session has had."""
    memory: Floats = plan.remembered(width)
    buffer = buffer_of(memory)
    assert buffer is not None
    buffer.grows_by_step = True
    return memory


def _cuts(plan: Plan, heads: Heads, keys: int) -> tuple[Chunks, Chunks]:
    """Cut by samples and heads. If those are few, the forward pass is also cut by queries."""
    batch, queries = plan.batch, ceil_div(plan.rows, plan.batch.rows)
    each = Cost(queries * keys, queries, 4 * heads.width * keys)
    chunks = batch.items(batch.rows * heads.count, each)
    blocks = ceil_div(queries, QUERIES)
    parts = 1 if batch.serial else min(batch.parts(blocks / 4, chunks.last), blocks)
    return chunks, cut(chunks.total, chunks.size, parts)
