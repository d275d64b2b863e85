"""The solvers: minibatches an epoch at a time, and L-BFGS.

Each minimises scikit-learn's objective, (sum(weight * loss) + alpha / 2 * sum(W²)) / sum(weight),
where the sums are over a batch.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import xlogy

from jitnet.errors import DivergenceError
from jitnet.losses import Poisson
from jitnet.net import Net
from jitnet.net.backward import add_penalty
from jitnet.runtime import Doubles
from jitnet.sklearn.rows import Rows
from jitnet.sklearn.settings import Settings
from jitnet.training.optimizers import SGD
from jitnet.training.trainer import Trainer

AUTO_BATCH_SIZE = 200
SLOWING, SLOWEST_RATE = 5, 1e-6  # for learning_rate="adaptive"
# Falls in the loss, as shares of it, or of 1 if it is smaller.
LEAST_GAIN = 1e7 * np.finfo(float).eps  # below which SciPy stops
CLEAR_GAIN = 1e-4  # far above float32's rounding

Ending = Literal["converged", "max_iter", "max_fun", "line search"]


def as_objective(rows: Rows, gain: int, alpha: float) -> tuple[Rows, float]:
    """Return rows whose weights average `gain`, and the penalty that goes with one such row."""
    if rows.weights is None and gain == 1:
        return rows, alpha
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    if not weights.any():
        raise ValueError("The sample weights of the training rows are all zero.")
    scaled = (weights * (gain / weights.mean())).astype(np.float32)
    return rows._replace(weights=scaled), alpha / weights.mean()


class Minibatches:
    """All that one epoch leaves to the next, so that a later call goes on exactly from there."""

    def __init__(self, net: Net, settings: Settings) -> None:
        self.trainer = Trainer(net, settings._new_optimizer())
        self.rows_seen = self.slowings = self.stale_epochs = 0

    def suits(self, settings: Settings) -> bool:
        return type(self.trainer.optimizer) is type(settings._new_optimizer())

    def adopt(self, settings: Settings, count: int, penalty: float) -> None:
        """Take up settings that may have changed since the last call."""
        wanted = AUTO_BATCH_SIZE if settings.batch_size == "auto" else int(settings.batch_size)
        self.trainer.batch_size = min(wanted, count)
        self.trainer.l2 = penalty / self.trainer.batch_size
        for name, value in settings._new_optimizer().config().items():
            setattr(self.trainer.optimizer, name, value)

    def epoch(self, settings: Settings, rows: Rows) -> tuple[float, float]:
        """Train for an epoch, and return its mean loss and its mean penalty."""
        trainer, count = self.trainer, len(rows.y)
        trainer.optimizer.lr = self._rate(settings)
        history = trainer.fit(
            rows.x, rows.y, sample_weight=rows.weights, shuffle=settings.shuffle, progress=False
        )
        self.rows_seen += count
        loss, scores = history["loss"][0], history.scores
        missing = len(scores) * trainer.batch_size - count  # from the last batch
        return loss, float(scores.sum() * trainer.batch_size - scores[-1] * missing) / count - loss

    def has_converged(self, settings: Settings, improvement: float) -> bool:
        """Count an epoch. When patience runs out, slow down if that is asked for, or else stop."""
        self.stale_epochs = 0 if improvement >= settings.tol else self.stale_epochs + 1
        if self.stale_epochs <= settings.n_iter_no_change:
            return False
        self.stale_epochs = 0
        is_adaptive = settings.solver == "sgd" and settings.learning_rate == "adaptive"
        if is_adaptive and self._rate(settings) > SLOWEST_RATE:
            self.slowings += 1
            return False
        return True

    def _rate(self, settings: Settings) -> float:
        if settings.solver == "sgd" and settings.learning_rate == "invscaling":
            return settings.learning_rate_init / math.pow(self.rows_seen + 1, settings.power_t)
        return settings.learning_rate_init / math.pow(SLOWING, self.slowings)


class Point(NamedTuple):
    params: Doubles
    loss: float
    gradient: Doubles


class Lbfgs:
    """One search on all the rows at once, by SciPy, which expects float64, of a float32 net.

    A line search compares losses that differ in their last digits. If rounding hides the
    difference, SciPy takes that for convergence. So large constants are kept out of the outputs and
    the loss, and a search that stops is started again for as long as that gains anything.
    """

    def __init__(self, net: Net, rows: Rows, penalty: float, unit: float) -> None:
        """The search is on the loss in that `unit`, in which the net's steps leave its gradient."""
        self.net, self.l2, self.unit = net, penalty / len(rows.y), unit
        self.x, self.y, self.weights = rows
        self.standing = Trainer(net, SGD(lr=0))  # its step moves nothing, but leaves the gradient
        self.standing.fit(self.x, self.y, epochs=0, progress=False)  # for a Standardize to learn
        self.iterations = self.evaluations = 0

        # Poisson's loss is large even for a perfect fit, so it is measured from that fit's.
        self.is_poisson = isinstance(net.loss, Poisson) and net.loss.log_input
        self.least_loss = 0.0
        if self.is_poisson:
            self.least_loss = self._mean(self.y - xlogy(self.y, self.y, dtype=np.float64))

    def run(self, settings: Settings) -> tuple[float, Ending]:
        """Leave the net at the best point found, and return its loss and why the search ended."""
        self.best = Point(self.net.params.astype(np.float64), math.inf, np.zeros(0))
        try:
            self.best = self._at(self.best.params)
            ending = self._search(settings)
        finally:
            self.net.params = self.best.params
        return self.unit * self.best.loss + self.least_loss, ending

    def _search(self, settings: Settings) -> Ending:
        while abs(self.best.gradient).max() > settings.tol:
            if self.iterations >= settings.max_iter:
                return "max_iter"
            if self.evaluations >= settings.max_fun:
                return "max_fun"
            options = {
                "maxiter": settings.max_iter - self.iterations,
                "maxfun": settings.max_fun - self.evaluations,
                "gtol": settings.tol,
            }
            self.start = self.best
            result = minimize(
                self._try, self.start.params, method="L-BFGS-B", jac=True, options=options
            )
            self.iterations += result.nit
            if self.start.loss - self.best.loss <= LEAST_GAIN * max(abs(self.best.loss), 1):
                return "line search" if self._still_slopes() else "converged"
        return "converged"

    def _try(self, params: Doubles) -> tuple[float, Doubles]:
        try:
            point = self._at(params)
        except DivergenceError:  # a step too far: any higher loss makes the line search back off
            return self.start.loss + abs(self.start.loss) + 1, np.zeros_like(params)
        if point.loss < self.best.loss:
            self.best = point
        return point.loss, point.gradient

    def _still_slopes(self) -> bool:
        """Tell a failed search from a minimum, a kink or rounding: its slope holds for a while."""
        params, loss, gradient = self.best
        gain = CLEAR_GAIN * max(abs(loss), 1)
        rate = gain / max(float(gradient @ gradient), gain**2)  # a step at most 1 long
        # The net holds float32, in which a short step may be no step at all.
        there = (params - rate * gradient).astype(np.float32)
        step = there - params.astype(np.float32)
        slopes = gradient @ step, self._try(there.astype(np.float64))[1] @ step
        return all(gain / 2 < -slope < 2 * gain for slope in slopes)

    def _at(self, params: Doubles) -> Point:
        net = self.net
        net.params = params
        self.evaluations += 1
        loss = self.standing.step(self.x, self.y, sample_weight=self.weights)
        gradient = net.grads.copy()
        if self.is_poisson:  # in float64, where the difference keeps its digits
            z = net.forward(self.x, train=True).w.reshape(self.y.shape).astype(np.float64)
            loss = self._mean(np.exp(z) - self.y * z) - self.least_loss
        loss = loss / self.unit + add_penalty(gradient, net._parameters, 0, self.l2)
        return Point(params.copy(), loss, gradient.astype(np.float64))

    def _mean(self, terms: Doubles) -> float:
        return float(np.mean(terms.mean(axis=1) * (1 if self.weights is None else self.weights)))
