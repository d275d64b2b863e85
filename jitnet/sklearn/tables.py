"""Estimators for raw tables, which need no tuning: ensembles of small nets behind one `Table`."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score
from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from jitnet.data import Array
from jitnet.graph import OUTPUT
from jitnet.layers import Concat, Maximum, Slice
from jitnet.layers.values import Value
from jitnet.losses import MSE, CrossEntropy, Loss, Quantile
from jitnet.net import Net
from jitnet.net.target_scales import centre_and_spread, scale_for
from jitnet.runtime import Doubles
from jitnet.sklearn.base import RawOutputs, unchanged_on_error
from jitnet.sklearn.ensemble import Ensemble
from jitnet.sklearn.folds import Examples
from jitnet.sklearn.rows import (
    as_labels,
    checked_weights,
    class_weights,
    coded,
    learn_columns,
    require_two,
)
from jitnet.sklearn.settings import SEEDS, layer_sizes
from jitnet.support.arguments import whole


@dataclass(eq=False, repr=False, kw_only=True)
class TableEstimator(BaseEstimator):  # type: ignore[misc]
    members: int = 5
    hidden: int | Sequence[int] | None = None
    epochs: int | None = None
    categorical: Sequence[str | int] = ()
    random_state: int | np.random.RandomState | None = None

    def _checked_targets(self, y: Any) -> Array:
        """Return y as class indices, (n,), or as values, (n, k)."""
        raise NotImplementedError

    def _trained_net(self, examples: Examples, ensemble: Ensemble) -> Net:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Any:
        """Train the members, join them into `net_`, and return the estimator.

        `X` is a frame, a dict of columns, a list of records or a dense array, and `y` has its
        targets. `sample_weight`, (n,), weighs each row's loss. Rows that share a value in `groups`,
        (n,), are never divided between a member's training and its validation.
        """
        ensemble = Ensemble(
            whole(self.members, "members"),
            None if self.hidden is None else layer_sizes(self.hidden, "hidden"),
            None if self.epochs is None else whole(self.epochs, "epochs"),
            check_random_state(self.random_state).randint(SEEDS),
        )
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        with unchanged_on_error(self):
            columns, codes = learn_columns(self, X)
            targets = self._checked_targets(y)
            check_consistent_length(range(len(next(iter(columns.values())))), targets, groups)
            weights = checked_weights(sample_weight, len(targets))
            examples = Examples.of(columns, codes, targets, weights, groups)
            self.net_ = self._trained_net(examples, ensemble)
            self._raw = RawOutputs(self.net_)
        return self

    def _outputs(self, X: Any) -> Doubles:
        check_is_fitted(self)
        return self._raw.of(coded(self, self.net_.inputs, X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class TableClassifier(ClassifierMixin, TableEstimator):  # type: ignore[misc]
    """A classifier for a raw table, with its text, gaps and dates, that needs no tuning.

    It averages the scores of several small nets, its `members`, and each is validated on its own
    fold of the rows. After `fit`, `net_` is all of them as one `jitnet.Net`, which takes raw rows.

    - `hidden` is the width of each hidden layer, or None for two of 64.
    - `epochs` is the most that a member trains for. If None, it follows from the number of rows.
    - `categorical` lists the names or positions of columns whose numbers are codes.
    - `class_weight` is a dict from label to weight, or "balanced".
    - `random_state` seeds it.

    >>> frame = {"age": [23, 61, None, 35] * 10, "job": ["cook", "pilot", "pilot", "cook"] * 10}
    >>> labels = ["no", "yes", "yes", "no"] * 10
    >>> model = jn.sklearn.TableClassifier(random_state=0).fit(frame, labels)
    >>> model.predict([{"age": 58, "job": "pilot"}]).tolist()
    ['yes']
    """

    class_weight: Mapping[Any, float] | str | None = None

    def predict(self, X: Any) -> Array:
        """Return the likeliest label of each row of `X`."""
        indices = self._outputs(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> Doubles:
        """Return (n, k) probabilities: one for each row of `X` and each of `classes_`."""
        return np.asarray(softmax(self._outputs(X), axis=1))

    def _checked_targets(self, y: Any) -> Array:
        labels = column_or_1d(
            check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True
        )
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        require_two(self.classes_)
        return np.asarray(indices)

    def _trained_net(self, examples: Examples, ensemble: Ensemble) -> Net:
        y, weights = examples.y, examples.weights
        weights = weights * class_weights(self.class_weight, self.classes_, y, weights)
        shares = np.bincount(y, weights, len(self.classes_)) / weights.sum()
        guess = np.log(shares + 0.1 / len(y))
        scores = ensemble.train(examples._replace(weights=weights), CrossEntropy(), guess)
        return ensemble.net(examples.table, scores, CrossEntropy(), as_labels(self.classes_))


@dataclass(eq=False, repr=False, kw_only=True)
class TableRegressor(RegressorMixin, TableEstimator):  # type: ignore[misc]
    """A regressor for a raw table, with its text, gaps and dates, that needs no tuning.

    y is (n,) or (n, k), in any units. With `quantiles`, such as [0.05, 0.5, 0.95], it predicts
    those in the place of the mean, and they never cross. `members`, `hidden`, `epochs`,
    `categorical`, `random_state` and `net_` are as in `TableClassifier`.

    >>> frame = {"sqft": np.linspace(500, 3000, 200), "city": ["Davis", "Galt"] * 100}
    >>> model = jn.sklearn.TableRegressor(random_state=0).fit(frame, 200 * frame["sqft"])
    >>> model.predict([{"sqft": 1500, "city": "Davis"}]).round(-4).tolist()
    [300000.0]
    """

    quantiles: Sequence[float] | None = None

    def predict(self, X: Any) -> Doubles:
        """Return the values for the rows of `X`: (n,) for one target, and (n, k) for several.

        With `quantiles`, a last axis has each of them.
        """
        return self._outputs(X).reshape(-1, *self._answer_shape)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R² on `X` and `y`, under any `sample_weight`.

        With `quantiles`, it is the mean share of each one's pinball loss that the model saves.
        """
        if not isinstance(loss := self._loss(), Quantile):
            return float(super().score(X, y, sample_weight))
        answers = zip(loss.quantiles, np.moveaxis(self.predict(X), -1, 0), strict=True)
        shares = [
            d2_pinball_score(y, at, alpha=q, sample_weight=sample_weight) for q, at in answers
        ]
        return float(np.mean(shares))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self) -> Loss:
        return MSE() if self.quantiles is None else Quantile(self.quantiles)

    def _checked_targets(self, y: Any) -> Array:
        values: Array = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        loss = self._loss()
        levels = (len(loss.quantiles),) if isinstance(loss, Quantile) else ()
        self._answer_shape = (*(values.shape[1:] if values.size > len(values) else ()), *levels)
        return values.reshape(len(values), -1)

    def _trained_net(self, examples: Examples, ensemble: Ensemble) -> Net:
        loss, y, weights = self._loss(), examples.y, examples.weights
        centre, spread = centre_and_spread(y, weights)
        standard = examples._replace(y=(y - centre) / np.where(spread > 0, spread, 1))
        if isinstance(loss, Quantile):
            guess = np.quantile(standard.y, loss.quantiles, axis=0).T.ravel()
            output = _uncrossed(ensemble.train(standard, loss, guess), loss.quantiles)
        else:
            output = ensemble.train(standard, loss, np.zeros(y.shape[1]))
        net = ensemble.net(examples.table, output, loss)
        net._scale_outputs({OUTPUT: scale_for(loss, centre, spread)})
        return net


def _uncrossed(outputs: Value, quantiles: Sequence[float]) -> Value:
    """Raise each quantile of each target to at least the one below it."""
    columns = [Slice(at, at + 1)(outputs) for at in range(outputs.shape[-1])]
    for first in range(0, len(columns), len(quantiles)):
        for lower, higher in itertools.pairwise(first + np.argsort(quantiles)):
            columns[higher] = Maximum()(columns[higher], columns[lower])
    return Concat()(*columns)
