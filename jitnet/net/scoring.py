"""Scoring a net's outputs on a data set: the mean loss, and the evaluation that suits its task."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from jitnet.data import Array, Batch, Head
from jitnet.data.targets import class_count
from jitnet.errors import DivergenceError
from jitnet.evaluation import Evaluation, MultiLabelEvaluation, RegressionEvaluation
from jitnet.losses import Hinge, Poisson
from jitnet.net.inference import Inference

AnyEvaluation: TypeAlias = Evaluation | MultiLabelEvaluation | RegressionEvaluation


def new_evaluation(name: str, head: Head, batch: Batch, *, curves: bool) -> AnyEvaluation:
    task, has_labels = head.loss.task if head.loss else "values", batch.find("y", name) is None
    if task == "values" and head.classes is None and not has_labels:
        return RegressionEvaluation()
    names = head.classes or range(class_count(head.spec.shape))
    if task == "labels" and head.spec.depth > 1 and not has_labels:
        return MultiLabelEvaluation(names, curves=curves)
    return Evaluation(names, curves=curves)


def threshold(head: Head) -> float:
    """Return the output above which a label counts as present: 0 for a margin, as under Hinge."""
    return 0.0 if isinstance(head.loss, Hinge) else 0.5


def score(
    inference: Inference, batch: Batch, evaluations: Mapping[str, AnyEvaluation] = {}
) -> dict[str, float]:
    """Return each head's mean loss, and add every row to its evaluation if it has one."""
    totals: dict[str, float] = {}
    for start, part, outputs, losses in inference.slabs(batch):
        for name, values in losses.items():
            totals[name] = totals.get(name, 0.0) + float(values.sum(dtype=np.float64))
            if not (np.isfinite(totals[name]) and np.isfinite(outputs[name]).all()):
                raise DivergenceError(
                    f"The net's output or loss is not finite, in the rows from {start} on; "
                    "check the scale of the data and of the weights."
                )
            if name in evaluations:
                _add(evaluations[name], name, inference.heads[name], part, outputs[name])
    return {name: total / batch.rows for name, total in totals.items()}


def _add(evaluation: AnyEvaluation, name: str, head: Head, batch: Batch, outputs: Array) -> None:
    if isinstance(head.loss, Poisson) and head.loss.log_input:
        outputs = np.exp(outputs)  # counts compare with rates, not with their logarithms
    labels, cut = batch.find("labels", name), threshold(head)
    if labels is not None:
        evaluation.add(labels.reshape(-1), outputs.reshape(-1, head.spec.depth))
        return
    width = head.spec.size if isinstance(evaluation, RegressionEvaluation) else head.spec.depth
    truth = np.asarray(batch.find("y", name), np.float32).reshape(-1, width)
    outputs = outputs.reshape(-1, width)
    if isinstance(evaluation, RegressionEvaluation):
        evaluation.add(truth, outputs)
    elif isinstance(evaluation, MultiLabelEvaluation):
        # Margins are squeezed into 0 to 1, in the same order and with 0 going to one half.
        evaluation.add(truth > 0.5, outputs if cut else 0.5 + 0.5 * outputs / (1 + abs(outputs)))
    elif width == 1:
        evaluation.add((truth[:, 0] > 0.5).astype(int), np.hstack([2 * cut - outputs, outputs]))
    else:
        evaluation.add(truth.argmax(axis=1), outputs)
