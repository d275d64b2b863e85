"""The data that `fit` scores after each epoch, and what it logs of it."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from jitnet.data import Batch, Signature
from jitnet.data.checks import as_parts, is_batches
from jitnet.evaluation import Evaluation, MultiLabelEvaluation, RegressionEvaluation
from jitnet.net.inference import Inference
from jitnet.net.scoring import Scores, new_evaluations
from jitnet.support import arguments, blaming

NO_VALIDATION = "metrics are measured on the validation data; give validation= too."
FROM_CURVES = {"auc": "roc_auc", "average_precision": "average_precision"}
OF_CLASSES = "accuracy", "precision", "recall", "f1", "iou", "dice", *FROM_CURVES
METRICS: dict[type, tuple[str, ...]] = {
    Evaluation: (*OF_CLASSES, "mcc"),
    MultiLabelEvaluation: OF_CLASSES,
    RegressionEvaluation: ("mse", "mae", "rmse", "r2"),
}


class Validation:
    """Checks its data and the `metrics` as it is made, and not after an epoch.

    `checked` makes a batch of (x, y) and any sample weights and mask. `source` is such a batch, or
    a function that gives batches anew for each epoch.
    """

    def __init__(
        self, given: Any, checked: Callable[..., Batch], signature: Signature, metrics: list[str]
    ) -> None:
        self.source = given if isinstance(given, Batch) else _source_of(given, checked)
        if (first := next(iter(self._read()), None)) is None:
            raise ValueError("No data came: validation has no batches.")
        self._sample, self._curves = first.take(slice(0)), bool(FROM_CURVES.keys() & metrics)
        evaluations = new_evaluations(signature.heads, first, curves=False)
        offered = {head: METRICS[type(each)] for head, each in evaluations.items()}
        self._measured = [head for head in offered if {"accuracy", *metrics} & {*offered[head]}]
        known = dict.fromkeys(name for names in offered.values() for name in names)
        if metrics and not known:
            raise ValueError("metrics cannot be measured: no target is like an output.")
        for name in metrics:
            arguments.choice(name, "Each of metrics", known)

    @property
    def fingerprint(self) -> str:
        return self.source.fingerprint() if isinstance(self.source, Batch) else "validation batches"

    def _read(self) -> Iterable[Batch]:
        return [self.source] if isinstance(self.source, Batch) else self.source()

    def scores(self, inference: Inference, signature: Signature) -> Scores:
        heads = {name: signature.heads[name] for name in self._measured}
        evaluations = new_evaluations(heads, self._sample, curves=self._curves)
        return Scores(signature.heads, evaluations).add(inference, self._read())


def _source_of(given: Any, checked: Callable[..., Batch]) -> Batch | Callable[[], Iterator[Batch]]:
    if isinstance(given, tuple | list) and not _holds_batches(given, checked):
        if not 2 <= len(given) <= 4:
            raise TypeError(
                "validation must be a pair (x, y), with any weights and mask after them."
            )
        with blaming("validation"):
            return checked(*given)
    if not is_batches(given) or isinstance(given, Iterator):
        raise TypeError(
            "validation must be a fraction, a pair (x, y), or batches that can be read again "
            f"each epoch; got {type(given).__name__}."
        )

    def read() -> Iterator[Batch]:
        with blaming("validation"):
            for number, batch in enumerate(given):
                parts = as_parts(batch, number)
                with blaming(f"batch {number}"):
                    data = checked(*parts)
                yield data

    if isinstance(given, tuple | list):
        for _ in read():
            pass  # these are at hand, so a bad one need not wait for an epoch
    return read


def losses_of(scores: Scores, signature: Signature) -> dict[str, float]:
    by_head = scores.losses if len(signature.heads) > 1 else {}
    return {"loss": scores.loss} | {signature.logged_as(n, "loss"): by_head[n] for n in by_head}


def logs_of(scores: Scores, signature: Signature, metrics: list[str]) -> dict[str, float]:
    if not scores.rows:
        raise ValueError("No data came: validation has no batches this time.")
    logs = losses_of(scores, signature)
    for name, evaluation in scores.evaluations.items():
        for metric in ("accuracy", *metrics):
            if metric in METRICS[type(evaluation)]:
                value = _measure(evaluation, metric) if evaluation.count else math.nan
                logs[signature.logged_as(name, metric)] = value
    return {f"val_{name}": value for name, value in logs.items()}


def _measure(evaluation: Any, metric: str) -> Any:
    if metric in FROM_CURVES:
        return getattr(evaluation, FROM_CURVES[metric])()
    return getattr(evaluation, metric)


def _holds_batches(given: tuple[Any, ...] | list[Any], checked: Callable[..., Batch]) -> bool:
    """Tell [(x, y), (x, y)] from [x, y], where x and y may be nested lists themselves."""
    if not all(isinstance(item, tuple | list) and 2 <= len(item) <= 4 for item in given):
        return False
    if not 2 <= len(given) <= 4:
        return True

    def is_valid(parts: Any) -> bool:
        try:
            checked(*parts)
        except (TypeError, ValueError):
            return False
        return True

    # If neither reading is valid, the error is that of the likelier one.
    return not is_valid(given) and (isinstance(given, list) or is_valid(given[0]))


def as_metrics(metrics: Any, is_validated: bool) -> list[str]:
    if isinstance(metrics, Mapping) or not isinstance(metrics, Iterable | None):
        raise TypeError(f'metrics must be a list of names, such as ["auc"]; got {metrics!r}.')
    names = [metrics] if isinstance(metrics, str) else [] if metrics is None else list(metrics)
    if names and not is_validated:
        raise ValueError(NO_VALIDATION)
    return names


def require_distinct_logs(signature: Signature) -> None:
    """An output named "val" would log its training loss as "val_loss"."""
    names = signature.scored if len(signature.heads) > 1 else {}
    for name in names:
        if name == "val" or (name.startswith("val_") and name[4:] in names):
            raise ValueError(
                f'The output {name!r} would be logged as "{name}_loss", and so is a validation '
                "loss; give it another name."
            )
