import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jitnet.evaluation import MultiLabelEvaluation

metrics = pytest.importorskip("sklearn.metrics")


@pytest.mark.filterwarnings("ignore:No positive class")
def test_values_equal_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.random((200, 4)) < [0.5, 0.2, 0.1, 0]
    p = (0.3 * truth + rng.random((200, 4)) * [0.7, 0.7, 0.2, 0.4]).round(1)
    evaluation = MultiLabelEvaluation(list("abcd"))
    evaluation.add(truth[:7], p[:7])
    evaluation.add(truth[7:].astype(np.float32), p[7:])

    score = metrics.precision_recall_fscore_support
    assert evaluation.accuracy == metrics.accuracy_score(truth, p > 0.5)
    assert_array_equal(evaluation.confusion, metrics.multilabel_confusion_matrix(truth, p > 0.5))
    assert_allclose(evaluation.per_class, score(truth, p > 0.5, zero_division=0))
    for kind in ("macro", "micro", "weighted"):
        expected = score(truth, p > 0.5, average=kind, zero_division=0)
        assert_allclose(evaluation.average(kind), expected[:3])
    assert_allclose(evaluation.roc_auc(), metrics.roc_auc_score(truth[:, :3], p[:, :3]))
    assert_allclose(evaluation.average_precision(), metrics.average_precision_score(truth, p))
    assert "Classes 'c', 'd' were never predicted" in str(evaluation)


def test_one_label_takes_flat_arrays():
    evaluation = MultiLabelEvaluation(["spam"])
    evaluation.add([0, 1, 1], [0.1, 0.4, 0.9])
    assert (evaluation.precision, evaluation.recall, evaluation.roc_auc()) == (1, 0.5, 1)


@pytest.mark.parametrize(
    ("truth", "p", "message"),
    [
        ([[0, 2]], [[0, 1]], "truth_rows: row 0 holds 2"),
        ([[0, 1]] * 2, [[0, 1], [-3.0, 1]], "probabilities: row 1 holds -3"),
        ([[0, 1]], [[0, np.nan]], "row 0 holds nan"),
        ([[0, 1]], [[0, 1]] * 2, "1 rows, but probabilities has 2"),
        ([0, 1], [[0, 1]], r"shape \(n, 2\), got \(2,\)"),
    ],
)
def test_a_bad_batch_is_refused_and_not_counted(truth, p, message):
    evaluation = MultiLabelEvaluation(range(2))
    with pytest.raises(ValueError, match=message):
        evaluation.add(truth, p)
    assert evaluation.count == evaluation.confusion.sum() == 0
