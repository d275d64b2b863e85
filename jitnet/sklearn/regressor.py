"""The regressor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if

from jitnet.data import Array
from jitnet.losses import MAE, HalfSquaredError, Huber, Loss, Poisson
from jitnet.runtime import Doubles
from jitnet.sklearn.base import NetEstimator, has_epochs
from jitnet.sklearn.rows import Rows


@dataclass(eq=False, repr=False, kw_only=True)
class NetRegressor(RegressorMixin, NetEstimator):  # type: ignore[misc]
    """A neural-network regressor, with the parameters and attributes of `MLPRegressor`.

    X is (n, features), or a frame with text, categories and gaps, and y is (n,) or (n, k). `loss`
    is "squared_error", "poisson", "absolute_error", "huber", or an object from `jitnet.losses`.
    After `fit`, `net_` is the `jitnet.Net`. Under "poisson" it gives the logarithm of the rate.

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
        return values[:, 0] if self.n_outputs_ == 1 else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _learn_outputs(self, y: Array, classes: ArrayLike | None) -> None:
        loss = self._loss()
        if loss.task != "values":
            raise ValueError(f"loss={self.loss!r} is a loss for classes; use NetClassifier.")
        self.n_outputs_ = 1 if y.ndim == 1 else y.shape[1]
        gives_logarithm = isinstance(loss, Poisson) and loss.log_input
        self.out_activation_ = "exp" if gives_logarithm else "identity"

    def _as_rows(self, x: Any, y: Array, weights: Array | None) -> Rows:
        targets = check_array(
            y.reshape(len(y), -1),
            dtype=np.float32,
            order="C",
            ensure_non_negative=isinstance(self._loss(), Poisson),
            input_name="y",
        )
        if targets.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {targets.shape[1]} columns; expected {self.n_outputs_}.")
        return Rows(x, targets, weights)

    def _values(self, outputs: Doubles) -> Doubles:
        return np.exp(outputs) if self.out_activation_ == "exp" else outputs

    def _validation_score(self, outputs: Doubles, rows: Rows) -> float:
        return float(r2_score(rows.y, self._values(outputs), sample_weight=rows.weights))
