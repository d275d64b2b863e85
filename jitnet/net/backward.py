"""Starting a plain backward pass: from the losses of a net's heads, or from a user's gradients."""

import operator
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jitnet.data import Array, Batch, Column, Signature
from jitnet.data.checks import truth_batch
from jitnet.data.names import by_output, label_of
from jitnet.data.samples import serves_for
from jitnet.engine.tape import PlainPasses, PlainRun
from jitnet.graph import OUTPUT
from jitnet.losses import Truth
from jitnet.net.rewrites import BeforeLink
from jitnet.support import as_numeric, require_finite
from jitnet.support.arrays import are_indices

LONE_LABELS = (Column("labels", OUTPUT, ()),)


def scored_output(passes: PlainPasses, name: str) -> Hashable:
    """Name the value that a head's loss reads: the one before its link, if it ends in that."""
    return before if (before := BeforeLink(name)) in passes.outputs else name


class PlainLosses:
    """Gives each head's output the gradient of its loss, for targets in these columns."""

    def __init__(self, passes: PlainPasses, signature: Signature, columns: tuple[Column, ...]):
        plan, actions = passes.plan, []
        heads = [signature.heads[column.name] for column in columns]
        self._weights = [head.weight for head in heads]
        self._losses = np.zeros((len(columns), plan.rows), np.float32)
        self._targets = [np.zeros(plan.rows * column.width, np.float32) for column in columns]
        for column, head, *buffers in zip(columns, heads, self._losses, self._targets, strict=True):
            assert head.loss is not None
            z = passes.outputs[scored_output(passes, column.name)]
            truth = Truth(buffers[1], column.role == "labels", gain=head.weight)
            actions.append(head.loss._action(plan, buffers[0], z, truth))
        self._run = PlainRun(actions)

    def __call__(self, arrays: tuple[Any, ...]) -> float:
        for targets, array in zip(self._targets, arrays, strict=True):
            targets.reshape(array.shape)[...] = array
        self._run()
        totals = np.add.reduce(self._losses, 1, np.float64).tolist()
        return sum(map(operator.mul, totals, self._weights)) / self._losses.shape[1]


def _as_lone_labels(signature: Signature, rows: int, y: Any) -> Batch | None:
    """Pass the usual targets, class indices, quickly: checking them in full rivals a small step."""
    if signature.names_outputs or type(y) is not np.ndarray or y.shape != (rows,):
        return None
    spec, loss, classes, _ = signature.heads[OUTPUT]
    is_usual = loss and loss.task == "classes" and classes is None and len(spec.shape) == 1
    return Batch(LONE_LABELS, (y,)) if is_usual and are_indices(y, spec.depth) else None


def start_from_losses(passes: PlainPasses, signature: Signature, y: object, single: bool) -> float:
    """Return the mean loss."""
    columns, arrays = _as_lone_labels(signature, passes.plan.rows, y) or truth_batch(
        signature, passes.plan.rows, single, y
    )
    if not (losses := passes.losses.get(columns)):
        losses = passes.losses[columns] = PlainLosses(passes, signature, columns)
    if len(passes.outputs) > len(columns):
        passes.set_gradients({})
    return float(losses(arrays))


def checked_gradients(
    passes: PlainPasses, signature: Signature, grad: object
) -> Mapping[Hashable, Array]:
    dys: dict[Hashable, Array] = {}
    for name, given in by_output(signature, grad, signature.heads, "grad").items():
        label, rows, spec = label_of("grad", name), passes.plan.rows, signature.heads[name].spec
        dys[name] = dy = as_numeric(given, label)
        by_row = dy.ndim > 0 and len(dy) == rows and serves_for(dy.shape[1:], spec.shape)
        if not (by_row or dy.shape == (rows * spec.size,) or (rows, dy.shape) == (1, spec.shape)):
            raise ValueError(f"{label} has shape {dy.shape}, but the output {(rows, *spec.shape)}.")
        require_finite(dy, label)
    return dys
