"""Evaluation of real-valued predictions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jitnet.evaluation.report import PrintedTable, Report
from jitnet.runtime import Doubles
from jitnet.support import as_numeric, require_finite

_PRINTED_COLUMNS = 20


class PerColumn(NamedTuple):
    """One value per output."""

    mse: Doubles
    mae: Doubles
    rmse: Doubles
    r2: Doubles


class RegressionEvaluation(Report):
    """MSE, MAE, RMSE and R² of each output, over any number of batches, in constant memory.

    >>> evaluation = jn.RegressionEvaluation()
    >>> evaluation.add([0, 2, 4], [0, 2, 6])
    >>> round(evaluation.mae, 3), evaluation.r2
    (0.667, 0.5)
    """

    def __init__(self) -> None:
        self._start(np.zeros(0))

    def _start(self, origin: Doubles) -> None:
        # Targets are measured from their first row, so that a large offset costs no precision
        # and a constant column has a spread of exactly 0.
        self._origin = origin.copy()
        self._mean = np.zeros_like(origin)
        self._spread = np.zeros_like(origin)  # the sum of squared deviations from the mean
        self._squared_error = np.zeros_like(origin)
        self._absolute_error = np.zeros_like(origin)

    def add(self, targets: ArrayLike, predictions: ArrayLike) -> None:
        """Count a batch of `targets` and `predictions`. Both are (n,), (n, k) or images."""
        targets, predictions = self._checked(targets, predictions)
        n = len(targets)
        if n == 0:
            return
        if self.count == 0:
            self._start(targets[0])

        errors = predictions - targets
        self._squared_error += np.sum(errors**2, axis=0)
        self._absolute_error += np.sum(np.abs(errors), axis=0)

        shifted = targets - self._origin
        mean = shifted.mean(axis=0)
        self._pool(n, mean, np.sum((shifted - mean) ** 2, axis=0))

    def _pool(self, n: int, mean: Doubles, spread: Doubles) -> None:
        """Chan's rule: the spread of two groups is each one's own plus that between their means."""
        gap, share = mean - self._mean, n / (self.count + n)
        self._spread += spread + gap**2 * self.count * share
        self._mean += gap * share
        self.count += n

    def _merge(self, other: "RegressionEvaluation") -> None:
        if not self.count:
            self._start(other._origin)
        elif (columns := len(other._origin)) != len(self._origin):
            raise ValueError(f"Cannot merge an evaluation of {columns} columns.")
        self._squared_error += other._squared_error
        self._absolute_error += other._absolute_error
        self._pool(other.count, other._mean + (other._origin - self._origin), other._spread)

    @property
    def per_column(self) -> PerColumn:
        """Arrays of MSE, MAE, RMSE and R².

        A constant target has an R² of 1 if it is predicted exactly, else 0. One row has NaN.
        """
        self._require_rows()
        mse = self._squared_error / self.count
        unexplained = np.where(self._squared_error > 0, 1.0, 0.0)
        np.divide(self._squared_error, self._spread, out=unexplained, where=self._spread > 0)
        r2 = 1 - unexplained if self.count > 1 else np.full_like(mse, np.nan)
        return PerColumn(mse, self._absolute_error / self.count, np.sqrt(mse), r2)

    @property
    def mse(self) -> float:
        """The mean squared error, averaged over the columns."""
        return float(self.per_column.mse.mean())

    @property
    def mae(self) -> float:
        """The mean absolute error, averaged over the columns."""
        return float(self.per_column.mae.mean())

    @property
    def rmse(self) -> float:
        """The root of each column's MSE, averaged over the columns."""
        return float(self.per_column.rmse.mean())

    @property
    def r2(self) -> float:
        """The share of each column's variance that is explained, averaged over the columns."""
        return float(self.per_column.r2.mean())

    def _checked(self, targets: ArrayLike, predictions: ArrayLike) -> tuple[Doubles, Doubles]:
        truth, said = as_numeric(targets, "targets"), as_numeric(predictions, "predictions")
        if not _alike(truth.shape, said.shape):
            raise ValueError(
                "Expected targets and predictions of one shape, (n, k); "
                f"got {truth.shape} and {said.shape}."
            )
        n, k = len(truth), math.prod(truth.shape[1:])
        if k == 0 or (self.count and k != len(self._origin)):
            expected = len(self._origin) or "1 or more"
            raise ValueError(f"Expected {expected} columns, got shape {truth.shape}.")
        require_finite(truth, "targets", first_row=self.count, source=targets)
        require_finite(said, "predictions", first_row=self.count, source=predictions)
        return truth.astype(np.float64).reshape(n, k), said.astype(np.float64).reshape(n, k)

    def _headline(self) -> str:
        return f"MSE {self.mse:.5g}, MAE {self.mae:.5g}, RMSE {self.rmse:.5g}, R2 {self.r2:.4f}"

    def _details(self) -> Iterator[str | PrintedTable]:
        if (k := len(self._origin)) == 1:
            return
        printed = np.transpose(self.per_column)[:_PRINTED_COLUMNS]
        rows = [
            [column, f"{mse:.5g}", f"{mae:.5g}", f"{rmse:.5g}", f"{r2:.4f}"]
            for column, (mse, mae, rmse, r2) in enumerate(printed)
        ]
        yield PrintedTable(["column", "MSE", "MAE", "RMSE", "R2"], rows)
        if k > _PRINTED_COLUMNS:
            yield f"The first {_PRINTED_COLUMNS} of {k:,} columns; per_column has them all."


def _alike(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Tell whether two batches hold the same rows, allowing for flat rows and axes of length 1."""
    if not a or not b or a[0] != b[0]:
        return False
    axes_a, axes_b = ([size for size in shape[1:] if size != 1] for shape in (a, b))
    if len(axes_a) > 1 and len(axes_b) > 1:
        return axes_a == axes_b
    return math.prod(axes_a) == math.prod(axes_b)
