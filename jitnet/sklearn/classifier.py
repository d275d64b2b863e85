"""The classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, is_multilabel

from jitnet.data import Array
from jitnet.losses import BinaryCrossEntropy, CrossEntropy, Hinge, Loss, SquaredHinge
from jitnet.runtime import Doubles
from jitnet.sklearn.base import NetEstimator, has_epochs
from jitnet.sklearn.rows import Rows, as_labels, checked_weights, class_weights, require_two


def _gives_probabilities(classifier: "NetClassifier") -> bool:
    loss = classifier.loss
    return loss == "log_loss" or isinstance(loss, CrossEntropy | BinaryCrossEntropy)


@dataclass(eq=False, repr=False, kw_only=True)
class NetClassifier(ClassifierMixin, NetEstimator):  # type: ignore[misc]
    """A neural-network classifier, with the parameters and attributes of `MLPClassifier`.

    X is (n, features), and y is (n,) labels or (n, k) 0s and 1s. These are as in scikit-learn:

    - `hidden_layer_sizes` and `activation` make the hidden layers, and `alpha` is the L2 penalty.
    - `solver` is "adam", "sgd" or "lbfgs". `max_iter` limits its epochs or iterations, and
      `max_fun` limits how often "lbfgs" works out the loss.
    - A step takes `batch_size` rows, in a new order each epoch if `shuffle`, and the first rate is
      `learning_rate_init`.
    - "sgd" has `momentum`, which looks ahead if `nesterovs_momentum`. Its `learning_rate` is
      "constant", "adaptive", or "invscaling" with the exponent `power_t`.
    - `beta_1`, `beta_2` and `epsilon` are Adam's betas and eps.
    - Training ends after `n_iter_no_change` epochs that gain less than `tol`. With
      `early_stopping`, the gain is in the loss on a held-out `validation_fraction` of X.
    - `random_state` seeds it, `verbose` prints progress, and with `warm_start` a `fit` goes on from
      the last.

    It adds these:

    - `loss` is "log_loss", "hinge", "squared_hinge", or an object from `jitnet.losses`.
    - `class_weight` is a dict from label to weight, or "balanced".
    - X may be a frame with text, categories and gaps, which a `jitnet.Table` then reads. A dense
      array is standardised, unless `layers` is given.
    - `categorical` lists the names or positions of columns of codes.
    - `dropout` is the share of each hidden layer's outputs that training drops.
    - `layers` are jitnet layers in place of the hidden ones. The output layer is added to them.
    - `weights` says whether `layers` that have weights "keep" them or start "fresh".
    - `net_`, after `fit`, is the `jitnet.Net`, which knows the labels and can be saved alone.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> model = jn.sklearn.NetClassifier(32, learning_rate_init=0.05, random_state=0).fit(X, y)
    >>> model.predict([[1, 0], [1, 1]]).tolist()
    ['other', 'same']
    """

    loss: str | Loss = "log_loss"
    class_weight: Mapping[Any, float] | str | None = None

    _named_losses: ClassVar[Mapping[str, Loss]] = {
        "log_loss": BinaryCrossEntropy(),
        "hinge": Hinge(),
        "squared_hinge": SquaredHinge(),
    }

    @available_if(has_epochs)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Any:
        """Train for one epoch on `X`, `y` and `sample_weight`, which are as in `fit`.

        The first call must name all the `classes`.
        """
        if self.class_weight == "balanced":
            raise ValueError('partial_fit sees too few rows for "balanced"; give the weights.')
        if not self.__sklearn_is_fitted__():
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> Array:
        """Return the label of each row of `X`, or for multi-label targets a row of 0s and 1s."""
        decisions = self._decisions(self._outputs(X))
        return decisions if self._multilabel else np.asarray(self.classes_[decisions])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Doubles:
        """Return the logarithm of `predict_proba` for `X`, finite even where that rounds to 0."""
        z = self._outputs(X)
        if self._multilabel:
            return np.asarray(log_expit(z))
        if self.n_outputs_ == 1:
            return np.asarray(log_expit(np.hstack([-z, z])))
        one_against_rest = self._loss().task == "labels"
        return np.asarray(log_softmax(log_expit(z) if one_against_rest else z, axis=1))

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Doubles:
        """Return (n, k) probabilities: one for each row of `X` and each of `classes_`."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(lambda self: not _gives_probabilities(self))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Doubles:
        """Return (n, k) scores for the rows of `X`, or of two classes the second's lead, (n,)."""
        z = self._outputs(X)
        if self._multilabel or len(self.classes_) > 2:
            return z
        return z[:, 0] if self.n_outputs_ == 1 else z[:, 1] - z[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _loss(self) -> Loss:
        if self.loss == "log_loss" and not self._multilabel and len(self.classes_) > 2:
            return CrossEntropy()
        return super()._loss()

    def _learn_outputs(self, y: Array, classes: ArrayLike | None) -> None:
        check_classification_targets(y)
        self._multilabel = is_multilabel(y)
        if self._multilabel:
            self.classes_, self._label_type = np.arange(y.shape[1]), y.dtype
        else:
            self.classes_ = np.unique(y if classes is None else classes)
        count, task = len(self.classes_), self._loss().task
        require_two(self.classes_)
        if task == "values" or (self._multilabel and task != "labels"):
            kind = "multi-label targets" if self._multilabel else "classes"
            raise ValueError(f"loss={self.loss!r} is not a loss for {kind}.")
        self.n_outputs_ = 1 if count == 2 and task == "labels" and not self._multilabel else count

    def _start(self, x: Any, y: Array, weights: Array | None) -> None:
        super()._start(x, y, weights)
        if not self._multilabel:
            self.net_.classes = as_labels(self.classes_)
        link = self._loss()._link or "identity"
        self.out_activation_ = "logistic" if link == "sigmoid" else link

    def _as_rows(self, x: Any, y: Array, weights: Array | None) -> Rows:
        if self._multilabel:
            if y.shape[1:] != (self.n_outputs_,) or not np.isin(y, (0, 1)).all():
                raise ValueError(f"y must have {self.n_outputs_} columns of 0s and 1s.")
            if self.class_weight is not None:
                raise ValueError("class_weight needs one class for each row; use sample_weight.")
            return Rows(x, y.astype(np.float32), weights)
        indices = self._indices_of(y)
        if self.class_weight is not None:
            by_row = class_weights(self.class_weight, self.classes_, indices)
            weights = checked_weights(by_row if weights is None else by_row * weights, len(y))
        return Rows(x, indices, weights)

    def _indices_of(self, y: Array) -> Array:
        if y.ndim > 1:
            raise ValueError(f"y has shape {y.shape}; expected one label for each row.")
        labels, inverse = np.unique(y, return_inverse=True)
        position = {label: index for index, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in labels.tolist() if label not in position]:
            raise ValueError(f"y holds {unknown[:20]}, which are not in classes_: {self.classes_}.")
        return np.asarray(np.array([position[label] for label in labels.tolist()])[inverse])

    def _strata(self, y: Array) -> Array | None:
        """Split each class in proportion, if each has enough rows for that."""
        if self._multilabel:
            return None
        _, counts = np.unique(y, return_counts=True)
        smaller_side = min(self.validation_fraction, 1 - self.validation_fraction) * len(y)
        return y if counts.min() >= 2 and smaller_side >= len(counts) else None

    def _decisions(self, outputs: Doubles) -> Array:
        if self._multilabel:
            return np.asarray(outputs > 0, self._label_type)
        return np.asarray(outputs.argmax(axis=1) if self.n_outputs_ > 1 else outputs[:, 0] > 0, int)

    def _validation_score(self, outputs: Doubles, rows: Rows) -> float:
        right = (self._decisions(outputs) == rows.y).reshape(len(rows.y), -1).all(axis=1)
        return float(np.average(right, weights=rows.weights))
