"""What both estimators do in `fit`, and the attributes that it leaves."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from jitnet.data import Array
from jitnet.data.checks import checked_batch
from jitnet.data.inputs import input_batch
from jitnet.data.table_input import Table
from jitnet.graph import OUTPUT
from jitnet.layers import Standardize
from jitnet.losses import HalfSquaredError, Loss
from jitnet.net import Net
from jitnet.net.inference import Inference
from jitnet.runtime import Doubles, Floats
from jitnet.sklearn.rows import (
    Rows,
    are_plain_numbers,
    checked_weights,
    coded,
    has_names,
    learn_columns,
)
from jitnet.sklearn.settings import Settings, dense_layers
from jitnet.sklearn.solvers import Lbfgs, Minibatches, as_objective
from jitnet.support.arguments import choice
from jitnet.training.holdout import split_of

# Fewer rows take a route that rounds differently, and scikit-learn asks that a row's prediction
# not depend on the rows that come with it.
FEWEST_ROWS = 8
ADVICE = {
    "max_iter": "raise max_iter",
    "max_fun": "raise max_fun",
    "line search": "the line search failed. Scale the data, and check a custom loss's gradient",
}


class RawOutputs(Inference):
    """A net's outputs before any softmax or sigmoid. Those and its targets' scale need float64."""

    def __init__(self, net: Net) -> None:
        graph, self.net = net._graph, net
        if net.layers[-1]._target_scale:
            graph = graph.giving({OUTPUT: graph.nodes[graph.outputs[OUTPUT]].inputs[0]})
        super().__init__(graph, {}, fewest_rows=FEWEST_ROWS)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.net,)

    def of(self, x: Any) -> Doubles:
        batch, _ = input_batch(self.net._signature, x, finite=False)
        outputs = self.outputs_of(batch)[OUTPUT].astype(np.float64)
        units = self.net.layers[-1]._target_scale
        return outputs * units.scale + units.offset if units else outputs


@contextmanager
def unchanged_on_error(estimator: BaseEstimator) -> Iterator[None]:
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


class NetEstimator(Settings, BaseEstimator):  # type: ignore[misc]
    loss: str | Loss
    net_: Net
    _table: Table | None = None  # what reads X, unless that is plain numbers
    _unit = 1.0  # of the loss: how large it is where the targets' spread would make it 1
    _least_watched: float | None = None  # None in earlier releases, which watched the score
    _named_losses: ClassVar[Mapping[str, Loss]]

    # What each estimator provides

    def _learn_outputs(self, y: Array, classes: ArrayLike | None) -> None:
        """Set `n_outputs_`, and whatever else the first targets decide."""
        raise NotImplementedError

    def _as_rows(self, x: Any, y: Array, weights: Array | None) -> Rows:
        """Put targets and weights as the net takes them."""
        raise NotImplementedError

    def _validation_score(self, outputs: Doubles, rows: Rows) -> float:
        raise NotImplementedError

    def _strata(self, y: Array) -> Array | None:
        return None

    def _loss(self) -> Loss:
        if isinstance(self.loss, Loss):
            return self.loss
        return self._named_losses[choice(self.loss, "loss", self._named_losses)]

    # Public

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
    ) -> Any:
        """Train for up to `max_iter` epochs, and return the estimator.

        `X` is (n, features), `y` is (n,) or (n, k), and `sample_weight`, (n,), weighs each row's
        loss. `X_val` and `y_val` give the validation curves. Under `early_stopping`, they are used
        instead of a `validation_fraction` of X.
        """
        with unchanged_on_error(self):
            fresh = not (self.warm_start and self.__sklearn_is_fitted__())
            rows = self._prepare(X, y, sample_weight, fresh=fresh)
            rows, validation = self._with_validation(rows, X_val, y_val)
            rows, penalty = as_objective(rows, self._gain(), self.alpha)
        with self._training():
            if self.solver == "lbfgs":
                search = Lbfgs(self.net_, rows, penalty, self._unit)
                self.loss_, ending = search.run(self)
                self.n_iter_ = search.iterations
            else:
                converged = self._run_epochs(self.max_iter, rows, penalty, validation)
                ending = "converged" if converged else "max_iter"
        if advice := ADVICE.get(ending):
            message = f"Training had not converged after {self.n_iter_} iterations; {advice}."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def coefs_(self) -> list[Floats]:
        """Each dense layer's (inputs, units) weights, as writable views."""
        return [layer.params["W"] for layer in dense_layers(self.net_)]

    @coefs_.setter
    def coefs_(self, arrays: Sequence[ArrayLike]) -> None:
        _copy_into(self.coefs_, arrays, "coefs_")

    @property
    def intercepts_(self) -> list[Floats]:
        """Each dense layer's bias, as writable views."""
        return [layer.params["b"] for layer in dense_layers(self.net_) if layer.bias]

    @intercepts_.setter
    def intercepts_(self, arrays: Sequence[ArrayLike]) -> None:
        _copy_into(self.intercepts_, arrays, "intercepts_")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.categorical is None
        tags.input_tags.allow_nan = self.layers is None or self.categorical is not None
        return tags

    # Before training

    def _prepare(
        self, X: Any, y: Any, sample_weight: Any, *, fresh: bool, classes: ArrayLike | None = None
    ) -> Rows:
        self._check_settings()
        if fresh:
            self.__dict__.pop("net_", None)
            self._learn_inputs(X)
        x, y = self._checked(X, y)
        weights = checked_weights(sample_weight, len(y))
        if fresh:
            self._learn_outputs(y, classes)
            self._start(x, y, weights)
        elif (wanted := self._blueprint(self.n_outputs_, self._loss())) != self._built_from:
            raise ValueError(
                f"Training cannot go on: the net is {self._built_from}, and the parameters now "
                f"ask for {wanted}. Call fit with warm_start=False."
            )
        return self._as_rows(x, y, weights)

    def _learn_inputs(self, X: Any) -> None:
        """Set `n_features_in_`, any `feature_names_in_`, and the Table if X needs one."""
        needs_table = self.categorical is not None or has_names(X)
        if needs_table or (self.layers is None and not are_plain_numbers(X)):
            columns, codes = learn_columns(self, X)
            self._table = Table(columns, categorical=codes, bins=0)
        else:
            self._table = None
            validate_data(self, X, skip_check_array=True)

    def _checked(self, X: Any, y: Any) -> tuple[Any, Array]:
        x = self._features(X)
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None.")
        _, y = check_X_y(x, y, accept_sparse=True, ensure_all_finite=False, multi_output=True)
        y = y.toarray() if issparse(y) else y
        return x, column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _features(self, X: Any) -> Any:
        """Return X as the net takes it."""
        if self._table:
            return coded(self, self._table, X)
        first = self.net_.layers[0] if self.__sklearn_is_fitted__() else None
        fills_gaps = isinstance(first, Standardize) and first._is_learned and not issparse(X)
        x = validate_data(
            self,
            X,
            reset=False,
            accept_sparse="csr",
            dtype=np.float32,
            order="C",
            ensure_all_finite="allow-nan" if fills_gaps else True,
        )
        if first and fills_gaps and (gaps := np.isnan(x)).any():
            return np.where(gaps, first.state["mean"], x)
        return x

    def _start(self, x: Any, y: Array, weights: Array | None) -> None:
        standardizes = not (self._table or issparse(x)) and self.layers is None
        inputs = self._table or self.n_features_in_
        self.net_ = self._new_net(inputs, self.n_outputs_, self._loss(), standardizes)
        self._built_from = self._blueprint(self.n_outputs_, self._loss())
        self._raw = RawOutputs(self.net_)
        self._minibatches: Minibatches | None = None
        self.n_layers_, self.n_iter_, self.t_ = len(dense_layers(self.net_)) + 1, 0, 0
        self.loss_curve_: list[float] = []
        self.validation_loss_curve_: list[float] = []
        self.validation_scores_: list[float] = []
        self.best_loss_, self.best_validation_score_ = math.inf, -math.inf
        self._least_watched = math.inf

    def _gain(self) -> int:
        """What turns a named loss's mean over the outputs into scikit-learn's sum."""
        loss = self._loss()
        summed = loss.task == "classes" or isinstance(loss, HalfSquaredError)
        return 1 if summed or isinstance(self.loss, Loss) else int(self.n_outputs_)

    def _with_validation(self, rows: Rows, X_val: Any, y_val: Any) -> tuple[Rows, Rows | None]:
        if (X_val is None) != (y_val is None):
            raise ValueError("Give both X_val and y_val, or neither.")
        if X_val is not None:
            if self.solver == "lbfgs":
                raise ValueError('solver="lbfgs" has no epochs to validate after; drop X_val.')
            return rows, self._as_rows(*self._checked(X_val, y_val), None)
        if not self.early_stopping or self.solver == "lbfgs":
            return rows, None
        if round(self.validation_fraction * len(rows.y)) < 2:
            raise ValueError("The validation set is too small; raise validation_fraction.")
        if self._least_watched is None:  # as earlier releases split them
            options = {"stratify": self._strata(rows.y), "random_state": self.net_.seed}
            numbers = np.arange(len(rows.y))
            parts = train_test_split(numbers, test_size=self.validation_fraction, **options)
        else:
            with self._training():
                batch = checked_batch(self.net_._signature, rows.x, rows.y)
            parts = split_of(batch, self.validation_fraction, shuffle=True)
        return rows.take(parts[0]), rows.take(parts[1])

    # Training

    @contextmanager
    def _training(self) -> Iterator[None]:
        """The net trains on class indices, which stand for labels of any type."""
        classes, self.net_.classes = self.net_.classes, None
        try:
            yield
        finally:
            self.net_.classes = classes

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Any:
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True.")
        with unchanged_on_error(self):
            fresh = not self.__sklearn_is_fitted__()
            rows = self._prepare(X, y, sample_weight, fresh=fresh, classes=classes)
            rows, penalty = as_objective(rows, self._gain(), self.alpha)
        with self._training():
            self._run_epochs(1, rows, penalty, None)
        return self

    def _run_epochs(self, epochs: int, rows: Rows, penalty: float, validation: Rows | None) -> bool:
        """Return whether training converged before the epochs ran out."""
        if self._minibatches is None or not self._minibatches.suits(self):
            self._minibatches = Minibatches(self.net_, self)
        solver, net = self._minibatches, self.net_
        solver.adopt(self, len(rows.y), penalty)
        live = (net.params, net._state) if self.early_stopping else ()
        best = [array.copy() for array in live]
        self.n_iter_, converged = 0, False
        while self.n_iter_ < epochs and not converged:
            loss, penalty = solver.epoch(self, rows)
            improvement = self._record(loss + self._unit * penalty, len(rows.y), validation)
            if improvement > 0:
                _copy_into(best, live, "best")
            converged = solver.has_converged(self, improvement)
        _copy_into(live, best, "best")
        return converged

    def _record(self, loss: float, count: int, validation: Rows | None) -> float:
        """Log an epoch, and return how far it beat the best before it."""
        self.n_iter_, self.t_, self.loss_ = self.n_iter_ + 1, self.t_ + count, loss
        self.loss_curve_.append(loss)
        improvement = (self.best_loss_ - loss) / self._unit
        self.best_loss_ = min(self.best_loss_, loss)
        line = f"Iteration {self.n_iter_}, loss = {loss:.8f}"
        if validation is not None:
            score = self._validation_score(self._raw.of(validation.x), validation)
            self.validation_scores_.append(score)
            mean_loss = self.net_.mean_loss(validation.x, validation.y)
            self.validation_loss_curve_.append(self._gain() * mean_loss)
            if self.early_stopping and self._least_watched is None:
                improvement = score - self.best_validation_score_
            elif self.early_stopping:
                improvement = self._watch(validation, mean_loss)
            self.best_validation_score_ = max(self.best_validation_score_, score)
            line += f", validation score = {score:.6f}"
        if self.verbose:
            print(line)
        return improvement

    def _watch(self, rows: Rows, loss: float) -> float:
        """Return how far the validation rows' loss, under any weights, is below its least."""
        if rows.weights is not None and rows.weights.any():
            weights = rows.weights / rows.weights.mean()
            loss = self.net_.mean_loss(rows.x, rows.y, sample_weight=weights)
        least = self._least_watched
        assert least is not None
        self._least_watched = min(least, loss)
        return self._gain() * (least - loss) / self._unit

    # Predicting

    def _outputs(self, X: Any) -> Doubles:
        check_is_fitted(self)
        return self._raw.of(self._features(X))


def has_epochs(estimator: NetEstimator) -> bool:
    return estimator.solver != "lbfgs"


def _copy_into(views: Sequence[Floats], arrays: Sequence[ArrayLike], name: str) -> None:
    expected, given = [view.shape for view in views], [np.shape(array) for array in arrays]
    if given != expected:
        raise ValueError(f"{name} has shapes {expected}, got {given}.")
    for view, array in zip(views, arrays, strict=True):
        view[...] = array
