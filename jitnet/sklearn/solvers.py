"""The objective that every solver minimises, and minibatches an epoch at a time.

It is scikit-learn's, (sum(weight * loss) + alpha / 2 * sum(W²)) / sum(weight), where the sums are
over a batch.
"""

import math

import numpy as np

from jitnet.net import Net
from jitnet.sklearn.rows import Rows
from jitnet.sklearn.settings import Settings
from jitnet.training.trainer import Trainer

AUTO_BATCH_SIZE = 200
SLOWING, SLOWEST_RATE = 5, 1e-6  # for learning_rate="adaptive"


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
        if self._schedule(settings) == "adaptive" and self._rate(settings) > SLOWEST_RATE:
            self.slowings += 1
            return False
        return True

    def _rate(self, settings: Settings) -> float:
        if self._schedule(settings) == "invscaling":
            return settings.learning_rate_init / math.pow(self.rows_seen + 1, settings.power_t)
        return settings.learning_rate_init / math.pow(SLOWING, self.slowings)

    @staticmethod
    def _schedule(settings: Settings) -> str:
        return settings.learning_rate if settings.solver == "sgd" else "constant"
