"""The regressor."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from jitnet.data import Array
from jitnet.graph import OUTPUT
from jitnet.losses import MAE, GaussianNLL, HalfSquaredError, Huber, Loss, Poisson, Quantile
from jitnet.net.target_scales import (
    BY_DIFFERENCE,
    can_scale,
    centre_and_spread,
    loss_unit,
    scale_for,
)
from jitnet.runtime import Doubles
from jitnet.sklearn.base import NetEstimator, RawOutputs, has_epochs
from jitnet.sklearn.rows import Rows


@dataclass(eq=False, repr=False, kw_only=True)
class NetRegressor(RegressorMixin, NetEstimator):  # type: ignore[misc]
    """A neural-network regressor, with the parameters and attributes of `MLPRegressor`.

    X is (n, features), or a frame with text, categories and gaps, and y is (n,) or (n, k). `loss`
    is "squared_error", "poisson", "absolute_error", "huber", or an object from `jitnet.losses`.
    Targets may be in any units, since the net learns their centre and spread. After `fit`, `net_`
    is that `jitnet.Net`. Under "poisson" it gives the logarithm of the rate.

    The other parameters are explained in `NetClassifier`:

    - `hidden_layer_sizes`, `activation`, `dropout`, `layers`, `weights` and `categorical` make the
      net.
    - `solver`, `alpha`, `batch_size`, `shuffle`, `learning_rate`, `learning_rate_init`, `power_t`,
      `momentum`, `nesterovs_momentum`, `beta_1`, `beta_2` and `epsilon` decide each step.
    - `max_iter`, `max_fun`, `tol`, `n_iter_no_change`, `early_stopping` and `validation_fraction`
      decide when training ends.
    - `random_state`, `warm_start` and `verbose` seed it, resume it and have it print.

    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> model = jn.sklearn.NetRegressor(32, learning_rate_init=0.05, random_state=0)
    >>> model.fit(X, X[:, 0] * X[:, 1]).score(X, X[:, 0] * X[:, 1]) > 0.9
    True
    """

    loss: str | Loss = "squared_error"

    _targets = None  # their centre and spread, unless the net does not scale them

    _named_losses: ClassVar[Mapping[str, Loss]] = {
        "squared_error": HalfSquaredError(),
        "poisson": Poisson(log_input=True),
        "absolute_error": MAE(),
        "huber": Huber(),
    }

    @available_if(has_epochs)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Any:
        """Train for one epoch on `X`, `y` and `sample_weight`, which are as in `fit`."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Doubles:
        """Return the values for the rows of `X`: (n,) for one target, and (n, k) for several."""
        values = self._values(self._outputs(X))
        return values[:, 0] if values.shape[1] == 1 else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _learn_outputs(self, y: Array, classes: ArrayLike | None) -> None:
        loss = self._loss()
        if loss.task != "values":
            raise ValueError(f"loss={self.loss!r} is a loss for classes; use NetClassifier.")
        by_target = len(loss.quantiles) if isinstance(loss, Quantile) else 1
        by_target = 2 if isinstance(loss, GaussianNLL) else by_target
        self.n_outputs_ = by_target * (1 if y.ndim == 1 else y.shape[1])
        gives_logarithm = isinstance(loss, Poisson) and loss.log_input
        self.out_activation_ = "exp" if gives_logarithm else "identity"

    def _start(self, x: Any, y: Array, weights: Array | None) -> None:
        super()._start(x, y, weights)
        self._targets, self._unit = None, 1.0
        if can_scale(self.net_._signature.heads[OUTPUT]):
            weights = np.ones(len(y)) if weights is None else weights
            centre, spread = centre_and_spread(self._as_values(y), weights)
            self._targets = centre, np.where(spread > 0, spread, 1)
            self._unit = float(loss_unit(self._loss(), *self._targets).mean())
            self._scale_net(0)

    def _shift(self) -> Any:
        """What training takes off both targets and outputs, to spare float32's digits."""
        return self._targets[0] if self._targets and isinstance(self._loss(), BY_DIFFERENCE) else 0

    def _scale_net(self, shift: Any, unit: float | None = None) -> None:
        if self._targets:
            centre, spread = self._targets
            units = None if unit is None else np.full_like(spread, unit)
            self.net_._scale_outputs(
                {OUTPUT: scale_for(self._loss(), centre - shift, spread, units)}
            )
            self._raw = RawOutputs(self.net_)

    @contextmanager
    def _training(self) -> Iterator[None]:
        # A line search needs the gradient of the very loss that it sees.
        self._scale_net(self._shift(), self._unit if self.solver == "lbfgs" else None)
        try:
            yield
        finally:
            self._scale_net(0)

    def _as_values(self, y: Array) -> Doubles:
        values: Doubles = check_array(
            y.reshape(len(y), -1),
            dtype=np.float64,
            ensure_non_negative=isinstance(self._loss(), Poisson),
            input_name="y",
        )
        if values.shape[1:] != (expected := self.net_._signature.heads[OUTPUT].target_shape):
            raise ValueError(f"y has {values.shape[1]} columns; expected {expected[0]}.")
        return values

    def _as_rows(self, x: Any, y: Array, weights: Array | None) -> Rows:
        shifted = self._as_values(y) - self._shift()
        return Rows(x, check_array(shifted, dtype=np.float32, order="C", input_name="y"), weights)

    def _values(self, outputs: Any) -> Doubles:
        return np.asarray(self._loss()._estimates(outputs))

    def _validation_score(self, outputs: Doubles, rows: Rows) -> float:
        return float(r2_score(rows.y, self._values(outputs), sample_weight=rows.weights))
