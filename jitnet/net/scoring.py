"""Scoring a net's outputs on a data set: the mean loss, and the evaluation that suits its task."""

from typing import TypeAlias

import numpy as np

from jitnet.data.samples import Array
from jitnet.data.targets import Classes, Targets, class_count
from jitnet.errors import DivergenceError
from jitnet.evaluation import Evaluation, MultiLabelEvaluation, RegressionEvaluation
from jitnet.losses import Hinge, Poisson
from jitnet.net.inference import Inference

AnyEvaluation: TypeAlias = Evaluation | MultiLabelEvaluation | RegressionEvaluation


def new_evaluation(
    inference: Inference, targets: Targets, classes: Classes | None, *, curves: bool
) -> AnyEvaluation:
    task, depth = inference.loss.task if inference.loss else "values", inference.output_shape[-1]
    if task == "values" and classes is None and not targets.are_indices:
        return RegressionEvaluation()
    names = classes or range(class_count(inference.output_shape))
    if task == "labels" and depth > 1 and not targets.are_indices:
        return MultiLabelEvaluation(names, curves=curves)
    return Evaluation(names, curves=curves)


def threshold(inference: Inference) -> float:
    """Return the output above which a label counts as present: 0 for a margin, as under Hinge."""
    return 0.0 if isinstance(inference.loss, Hinge) else 0.5


def score(
    inference: Inference, x: Array, targets: Targets, evaluation: AnyEvaluation | None = None
) -> float:
    """Return the mean loss, and add every row to the evaluation if there is one."""
    total, depth = 0.0, inference.output_shape[-1]
    for start, outputs, losses in inference.slabs(x, targets):
        total += float(losses.sum(dtype=np.float64))
        if not (np.isfinite(total) and np.isfinite(outputs).all()):
            raise DivergenceError(
                f"The net's output or loss is not finite, in the rows from {start} on; "
                "check the scale of the data and of the weights."
            )
        if evaluation is not None:
            truth = targets.dense(start, start + len(outputs), depth).astype(np.float32)
            if isinstance(inference.loss, Poisson) and inference.loss.log_input:
                outputs = np.exp(outputs)  # counts compare with rates, not with their logarithms
            _add(evaluation, truth, outputs, threshold(inference))
    return total / len(x)


def _add(evaluation: AnyEvaluation, truth: Array, outputs: Array, cut: float) -> None:
    if isinstance(evaluation, RegressionEvaluation):
        evaluation.add(truth, outputs.reshape(truth.shape))
        return
    truth, outputs = (array.reshape(-1, outputs.shape[-1]) for array in (truth, outputs))
    if isinstance(evaluation, MultiLabelEvaluation):
        # Margins are squeezed into 0 to 1, in the same order and with 0 going to one half.
        evaluation.add(truth > 0.5, outputs if cut else 0.5 + 0.5 * outputs / (1 + abs(outputs)))
    elif outputs.shape[1] == 1:
        evaluation.add((truth[:, 0] > 0.5).astype(int), np.hstack([2 * cut - outputs, outputs]))
    else:
        evaluation.add(truth.argmax(axis=1), outputs)
