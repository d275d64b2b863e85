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

    It adds these:

    - `loss` may also be "absolute_error", "huber", or an object from `jitnet.losses`.
    - X may be a frame with text, categories and gaps, which a `jitnet.Table` then reads.
    - `categorical`: the names or positions of columns of codes. Any list, even an empty one,
      has a Table read X.
    - `dropout`: the share of each hidden layer's outputs that training drops.
    - `layers`: jitnet layers in place of the hidden ones. The output layer is added to them.
    - `weights`: whether `layers` that have weights "keep" them or start "fresh".
    - `net_`, after `fit`: the `jitnet.Net`. Under "poisson" it gives the logarithm of the rate.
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
        """Train for one epoch on these rows."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Doubles:
        """Return `(n,)` values for one target, and `(n, k)` for several."""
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
