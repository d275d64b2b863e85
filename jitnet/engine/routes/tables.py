"""The passes that use only some rows of their weights: a lookup, and a product with sparse rows."""

import numpy as np

from jitnet.engine import NodePlan, Signal
from jitnet.engine.plan import RowUse
from jitnet.engine.routes import packed
from jitnet.kernels.embedding import (
    NONE,
    embedding_backward,
    embedding_forward,
    sparse_backward_weights,
    sparse_forward,
)
from jitnet.kernels.math import sum_rows
from jitnet.kernels.step.lazy import add_entries, add_lookups
from jitnet.runtime import Chunks, Doubles, Floats, Ints, ceil_div, cut
from jitnet.weights.formats import Packed

MOST_BLOCKS = 8  # each looks through all the ids


def by_rows(
    plan: NodePlan, rows: int, width: int, uses: int
) -> tuple[tuple[Doubles, Ints, Ints], Chunks]:
    """Cut a table's gradient by its rows. Return the scratch that its pass needs, and the cut."""
    blocks = plan.cuts.flat((rows + uses) * width).last
    chunks = cut(rows, ceil_div(rows, min(blocks, rows, MOST_BLOCKS)))
    latest = plan.lasting(rows, np.int64)  # which the next step reads
    return (plan.per_chunk(width, chunks, np.float64), latest, plan.per_run(uses, np.int64)), chunks


def lookup(plan: NodePlan, ids: Floats, y: Signal, table: Floats | Packed, pad: int | None) -> None:
    if isinstance(table, Packed):
        packed.lookup(plan, ids, y, table)
        return
    plan.forward(embedding_forward.bind(y.w, ids, table, y.size, plan.samples))
    pad = NONE if pad is None else pad
    if plan.learning and plan.lazy_table:
        operands = y.gradient, ids, pad, plan.samples
        plan.lazy_table.uses.append(RowUse(plan.rows, add_lookups, operands))
    elif plan.learning:
        scratch, chunks = by_rows(plan, table.size // y.size, y.size, plan.rows)
        outputs = plan.grads, *scratch
        inputs = y.gradient, ids, plan.undisturbed_steps(), pad
        plan.weight_gradient(embedding_backward.bind(*outputs, *inputs, plan.samples, chunks))


def sparse_product(plan: NodePlan, x: Signal, z: Signal, w: Floats | Packed, b: Floats) -> None:
    if isinstance(w, Packed):
        packed.sparse_product(plan, x, z, w, b)
        return
    assert x.sparse is not None
    rows = x.w, x.sparse
    plan.forward(sparse_forward.bind(z.w, *rows, w, b, z.epilogue, z.size, plan.samples))
    if plan.learning and plan.lazy_table:
        plan.lazy_table.uses.append(RowUse(x.w.size // 2, add_entries, (z.gradient, *rows)))
        if b.size:
            plan.weight_gradient(sum_rows.bind(plan.grads, z.gradient, 0, plan.rows * z.size))
    elif plan.learning:
        scratch, chunks = by_rows(plan, x.size, z.size, x.w.size // 2)
        outputs = plan.grads, *scratch
        inputs = z.gradient, *rows, plan.undisturbed_steps()
        plan.weight_gradient(sparse_backward_weights.bind(*outputs, *inputs, z.size, chunks))
