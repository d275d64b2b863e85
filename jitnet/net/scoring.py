"""Scoring a net's outputs on a data set: the mean loss, and the evaluation that suits its task."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from jitnet.data import Array, Batch, Head
from jitnet.data.targets import class_count
from jitnet.errors import DivergenceError
from jitnet.evaluation import Evaluation, MultiLabelEvaluation, RegressionEvaluation
from jitnet.losses import Hinge
from jitnet.net.inference import Inference
from jitnet.runtime import Doubles
from jitnet.support.ragged import Ragged

AnyEvaluation: TypeAlias = Evaluation | MultiLabelEvaluation | RegressionEvaluation


def new_evaluations(
    heads: Mapping[str, Head], batch: Batch, *, curves: bool | None
) -> dict[str, AnyEvaluation]:
    """Return an empty evaluation for each head whose output can be compared with its targets."""
    evaluations: dict[str, AnyEvaluation] = {}
    for name, head in heads.items():
        task, has_labels = head.loss.task if head.loss else "values", batch.has("labels", name)
        if not (has_labels or batch.has("y", name)) or not _is_comparable(head):
            continue
        names = head.classes or range(class_count(head.spec.shape))
        if task == "values" and head.classes is None and not has_labels:
            evaluations[name] = RegressionEvaluation()
        elif task == "labels" and head.spec.depth > 1 and not has_labels:
            evaluations[name] = MultiLabelEvaluation(names, curves=curves)
        else:
            evaluations[name] = Evaluation(names, curves=curves)
    return evaluations


def _estimates(head: Head, outputs: Array) -> Array:
    return head.loss._estimates(outputs) if head.loss else outputs


def _is_comparable(head: Head) -> bool:
    return _estimates(head, np.zeros((0, *head.spec.shape))).shape[1:] == head.target_shape


def threshold(head: Head) -> float:
    """Return the output above which a label counts as present: 0 for a margin, as under Hinge."""
    return 0.0 if isinstance(head.loss, Hinge) else 0.5


class Scores:
    """Each head's summed loss over the rows so far, and its evaluation if it has one."""

    def __init__(self, heads: Mapping[str, Head], evaluations: Mapping[str, AnyEvaluation] = {}):
        self.heads, self.evaluations, self.rows = heads, dict(evaluations), 0
        self.totals: dict[str, Doubles] = {}  # the summed loss, and how many rows or steps count

    @property
    def losses(self) -> dict[str, float]:
        """A head of which everything is masked has NaN."""
        totals = self.totals.items()
        return {
            name: float(total / count) if count else math.nan for name, (total, count) in totals
        }

    @property
    def loss(self) -> float:
        known = {name: loss for name, loss in self.losses.items() if not math.isnan(loss)}
        return sum(self.heads[n].weight * loss for n, loss in known.items()) if known else math.nan

    def add(self, inference: Inference, batches: Iterable[Batch]) -> "Scores":
        for batch in batches:
            for part, outputs, losses in inference.microbatches(batch):
                for name, values in losses.items():
                    self._add_to(name, float(values.sum(dtype=np.float64)), outputs[name], part)
                self.rows += part.rows
        return self

    def merge(
        self, rows: int, totals: Mapping[str, Doubles], evaluations: Mapping[str, Any]
    ) -> None:
        """Count what another process, or training, has scored."""
        self.rows += rows
        for name, total in totals.items():
            self.totals[name] = self.totals.get(name, 0.0) + total
        for name, evaluation in evaluations.items():
            if self.evaluations.setdefault(name, evaluation) is not evaluation:
                self.evaluations[name].merge(evaluation)

    def _add_to(self, name: str, loss: float, outputs: Array, batch: Batch) -> None:
        if not (np.isfinite(loss) and np.isfinite(outputs).all()):
            raise DivergenceError(
                f"The net's output or loss is not finite, in the rows from {self.rows} on; "
                "check the scale of the data and of the weights."
            )
        head, count = self.heads[name], float(len(outputs))
        if (kept := batch.find("kept", name)) is not None:
            flags = kept.packed()[0] if isinstance(kept, Ragged) else kept
            count *= np.count_nonzero(flags) / flags.size
        self.totals[name] = self.totals.get(name, 0.0) + np.array([loss, count])
        if name in self.evaluations:
            batch = batch.of(name).by_step() if head.spec.steps else batch
            _evaluate(self.evaluations[name], name, head, batch, outputs)


def _counted(name: str, head: Head, batch: Batch, needs_whole: bool) -> Array | slice:
    """Mark the pixels that have some weight and are not masked, or take all if nothing is."""
    weights, mask = batch.find("weights", name), batch.find("mask", name)
    kept = np.ones((batch.rows, head.spec.pixels), bool)
    if weights is not None:
        kept &= weights.reshape(batch.rows, -1) > 0
    if mask is not None:
        unmasked = mask.reshape(*kept.shape, -1) > 0
        kept &= unmasked.all(axis=2) if needs_whole else unmasked.any(axis=2)
    return slice(None) if kept.all() else kept.reshape(-1)


def _evaluate(evaluation: AnyEvaluation, name: str, head: Head, batch: Batch, y: Array) -> None:
    labels, cut, depth = batch.find("labels", name), threshold(head), head.target_shape[-1]
    kept = _counted(name, head, batch, needs_whole=labels is None)
    outputs = _estimates(head, y).reshape(-1, depth)[kept]
    if labels is not None:
        evaluation.add(labels.reshape(-1)[kept], outputs)
        return
    truth = np.asarray(batch.find("y", name), np.float32).reshape(-1, depth)[kept]
    if isinstance(evaluation, RegressionEvaluation):
        # A row is a whole sample, unless its pixels may be left out one by one.
        by_pixel = any(c.role in ("weights", "mask") and c.shape for c in batch.of(name).columns)
        width = depth if by_pixel else depth * head.spec.pixels
        if evaluation.count and len(evaluation.per_column.mse) != width:
            raise ValueError("To evaluate images of numbers, give every batch a mask, or none.")
        evaluation.add(truth.reshape(-1, width), outputs.reshape(-1, width))
    elif isinstance(evaluation, MultiLabelEvaluation):
        # Margins are squeezed into 0 to 1, in the same order and with 0 going to one half.
        evaluation.add(truth > 0.5, outputs if cut else 0.5 + 0.5 * outputs / (1 + abs(outputs)))
    elif depth == 1:
        evaluation.add((truth[:, 0] > 0.5).astype(int), np.hstack([2 * cut - outputs, outputs]))
    else:
        evaluation.add(truth.argmax(axis=1), outputs)
