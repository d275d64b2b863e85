import numpy as np
import pytest
from numpy.testing import assert_allclose

from jitnet.evaluation import RegressionEvaluation

metrics = pytest.importorskip("sklearn.metrics")


def evaluated(targets, predictions):
    evaluation = RegressionEvaluation()
    evaluation.add(targets, predictions)
    return evaluation


@pytest.mark.parametrize("offset", [0, 1e9])
def test_values_equal_scikit_learns(offset):
    rng = np.random.default_rng(0)
    targets = offset + np.sort(rng.normal(size=(500, 3)), axis=0) * [1, 10, 100]
    predictions = targets + rng.normal(size=(500, 3))
    evaluation = RegressionEvaluation()
    for rows in np.split(np.arange(500), [0, 1, 8, 300]):
        evaluation.add(targets[rows], predictions[rows])

    for name, metric in [
        ("mse", metrics.mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("rmse", metrics.root_mean_squared_error),
        ("r2", metrics.r2_score),
    ]:
        expected = metric(targets, predictions, multioutput="raw_values")
        assert_allclose(getattr(evaluation.per_column, name), expected, rtol=1e-10)
        assert_allclose(getattr(evaluation, name), metric(targets, predictions), rtol=1e-10)


def test_flat_targets_never_broadcast():
    assert evaluated([1, 2, 3], [[1], [2], [3]]).mse == 0


def test_unsigned_images_do_not_wrap():
    evaluation = evaluated(np.full((2, 5, 6), 200, np.uint8), np.zeros((2, 5, 6, 1), np.uint8))
    assert (evaluation.mae, evaluation.mse) == (200, 40_000)
    assert "first 20 of 30 columns" in str(evaluation)


def test_r2_where_the_target_does_not_vary():
    assert evaluated([[0.1, 0.1]] * 3, [[0.1, 0.2]] * 3).per_column.r2.tolist() == [1, 0]
    assert np.isnan(evaluated([1], [2]).r2)


def test_report():
    evaluation = evaluated([[0, 0], [2, 4]], [[0, 2], [2, 2]])
    assert str(evaluation).splitlines()[0] == "2 rows: MSE 2, MAE 1, RMSE 1, R2 0.5000"
    assert str(evaluation).splitlines()[-1].split() == ["1", "4", "2", "2", "0.0000"]
    assert ">0.0000</td>" in evaluation._repr_html_()


@pytest.mark.parametrize(
    ("targets", "predictions", "message"),
    [
        ([[1, 2]], [[1, 2]] * 2, r"\(1, 2\) and \(2, 2\)"),
        (np.zeros((1, 2, 3)), np.zeros((1, 3, 2)), "one shape"),
        (1, 1, "one shape"),
        ([1], [1], "Expected 2 columns"),
        ([[1, 2]], [[1, np.inf]], "predictions: row 1 holds inf"),
    ],
)
def test_a_bad_batch_is_refused_and_not_counted(targets, predictions, message):
    evaluation = evaluated([[0, 0]], [[1, 1]])
    with pytest.raises(ValueError, match=message):
        evaluation.add(targets, predictions)
    assert (evaluation.count, evaluation.mse) == (1, 1)
