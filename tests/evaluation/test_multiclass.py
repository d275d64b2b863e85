import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jitnet.evaluation import Evaluation, RegressionEvaluation, class_metrics

metrics = pytest.importorskip("sklearn.metrics")


def problem(k, *, ties=False, n=300, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.append(np.arange(k), rng.integers(0, k, n - k) ** 2 // k))
    scores = rng.normal(size=(n, k)) + np.eye(k)[truth]
    return truth, scores.round() if ties else scores


def evaluated(truth, scores, classes=None, **options):
    evaluation = Evaluation(classes or range(np.shape(scores)[1]), **options)
    for rows in np.split(np.arange(len(truth)), [1, 1, 4]):
        evaluation.add(np.asarray(truth)[rows], np.asarray(scores)[rows])
    return evaluation


def assert_counts_match(evaluation, truth, predicted):
    labels = range(len(evaluation.classes))
    score = metrics.precision_recall_fscore_support
    assert evaluation.accuracy == metrics.accuracy_score(truth, predicted)
    assert evaluation.mcc == pytest.approx(metrics.matthews_corrcoef(truth, predicted), abs=1e-12)
    assert_array_equal(
        evaluation.confusion, metrics.confusion_matrix(truth, predicted, labels=labels)
    )
    assert_allclose(evaluation.per_class, score(truth, predicted, labels=labels, zero_division=0))
    for kind in ("macro", "micro", "weighted"):
        expected = score(truth, predicted, average=kind, zero_division=0)
        assert_allclose(evaluation.average(kind), expected[:3])


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("k", [2, 3, 7])
def test_counts_and_curves_equal_scikit_learns(k, ties):
    truth, scores = problem(k, ties=ties)
    evaluation = evaluated(truth, scores)
    assert_counts_match(evaluation, truth, scores.argmax(axis=1))
    for label in range(k):
        column = truth == label, scores[:, label]
        for ours, theirs in [
            *zip(evaluation.roc_curve(label), metrics.roc_curve(*column), strict=True),
            *zip(evaluation.pr_curve(label), metrics.precision_recall_curve(*column), strict=True),
            (evaluation.roc_auc(label), metrics.roc_auc_score(*column)),
            (evaluation.average_precision(label), metrics.average_precision_score(*column)),
        ]:
            assert_allclose(ours, theirs)


@pytest.mark.filterwarnings("ignore:A single label was found")
@pytest.mark.parametrize(
    ("truth", "predicted"),
    [
        ([0, 1, 0, 1], [0, 1, 0, 1]),
        ([0, 0, 1, 1], [0, 2, 1, 2]),
        ([0, 1, 2, 3], [1, 1, 1, 1]),
        ([2, 2, 2, 2], [2, 2, 2, 2]),
        ([0, 1, 0, 1], [1, 0, 1, 0]),
    ],
)
def test_classes_that_never_occur(truth, predicted):
    assert_counts_match(evaluated(truth, np.eye(4)[predicted]), truth, predicted)


def test_mean_areas():
    truth, scores = problem(5)
    p = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    evaluation = evaluated(truth, p)
    assert_allclose(evaluation.roc_auc(), metrics.roc_auc_score(truth, p, multi_class="ovr"))
    assert_allclose(evaluation.average_precision(), metrics.average_precision_score(truth, p))


def test_the_second_of_two_classes_is_the_positive_one():
    truth, scores = problem(2)
    evaluation = evaluated(truth, scores, ["ham", "spam"])
    expected = metrics.average_precision_score(truth, scores[:, 1])
    assert_allclose(
        [evaluation.average_precision(), evaluation.average_precision("spam")], expected
    )


def test_a_class_without_rows_has_no_roc_area():
    evaluation = evaluated([0, 1, 0, 1], np.eye(3)[[0, 1, 0, 1]])
    assert np.isnan(evaluation.roc_auc(2))
    assert (evaluation.roc_auc(), evaluation.average_precision(2)) == (1, 0)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("classes", [7, 260])
def test_top_k_needs_no_kept_scores(classes, ties):
    truth, scores = problem(classes, ties=ties, n=600)
    evaluation = evaluated(truth, scores, curves=False)
    for k in (1, 2, 5):
        assert evaluation.top_k(k) == metrics.top_k_accuracy_score(truth, scores, k=k)
    assert evaluation.top_k(1000) == 1
    with pytest.raises(ValueError, match="curves=False"):
        evaluation.roc_auc()


def test_a_class_that_is_never_predicted_counts_as_zero_and_is_named():
    evaluation = evaluated([0, 0, 1, 1, 2, 2], np.eye(3)[[0, 0, 1, 1, 1, 1]])
    figures = evaluation.precision, evaluation.recall, evaluation.f1
    assert figures == pytest.approx((0.5, 0.6667, 0.5556), abs=5e-5)
    assert "Class 2 was never predicted" in str(evaluation)


def test_reports_show_names_as_text():
    evaluation = evaluated([0, 0, 1, 1], np.eye(2)[[0, 0, 0, 0]], ["cat", "<b>{dog}"])
    lines = [line.split() for line in str(evaluation).splitlines()]
    assert ["cat", "0.5000", "1.0000", "0.6667", "2"] in lines
    assert ["<b>{dog}", "2", "0"] in lines
    assert "&lt;b&gt;{dog}" in evaluation._repr_html_()
    assert "<b>" not in evaluation._repr_html_()
    assert str(pickle.loads(pickle.dumps(evaluation))) == str(evaluation)


def test_the_caller_may_reuse_its_buffers():
    truth, scores = np.array([0, 1], np.uint8), np.eye(2, dtype=np.float32)
    evaluation = Evaluation(range(2))
    evaluation.add(truth, scores)
    truth[:], scores[:], evaluation.confusion[:] = 0, 0, 0
    assert (evaluation.roc_auc(), evaluation.accuracy) == (1, 1)


@pytest.mark.parametrize(
    ("truth", "scores", "message"),
    [
        ([0, 2], np.eye(2), "row 3 holds 2; expected a whole number from 0 to 1"),
        ([-1, 0], np.eye(2), "row 2 holds -1"),
        ([0, 0.5], np.eye(2), "row 3 holds 0.5"),
        ([0, np.nan], np.eye(2), "row 3 holds nan"),
        ([0], np.eye(2), r"shape \(2,\), got \(1,\)"),
        ([0, 1], [0, 1], r"shape \(n, 2\), got \(2,\)"),
        ([0, 1], [[0, 1], [np.nan, 0]], "scores: row 3 holds NaN"),
    ],
)
def test_a_bad_batch_is_refused_and_not_counted(truth, scores, message):
    evaluation = Evaluation(range(2))
    evaluation.add([0.0, 1.0], np.eye(2))
    with pytest.raises(ValueError, match=message):
        evaluation.add(truth, scores)
    assert (evaluation.count, evaluation.confusion.sum(), evaluation.top_k(2)) == (2, 2, 1)


def test_bad_arguments():
    evaluation = evaluated(*problem(3), ["a", "b", "c"])
    for call, message in [
        (lambda: Evaluation(["a", "a"]), "repeat: 'a'"),
        (lambda: Evaluation([]), "at least one"),
        (lambda: Evaluation(range(3)).accuracy, "no rows"),
        (lambda: evaluation.roc_curve(), "'a', 'b', 'c'; got None"),
        (lambda: evaluation.roc_auc(0), "'a', 'b', 'c'; got 0"),
        (lambda: evaluation.average("mean"), "macro"),
        (lambda: evaluation.top_k(0), "at least 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="range"):
        Evaluation(10)
    assert str(Evaluation(range(3))) == "no rows yet"


@pytest.mark.slow
@pytest.mark.parametrize(("curves", "limit"), [(True, 27e6), (False, 1e6)])
def test_memory_on_600_000_rows(curves, limit):
    truth, scores = problem(10, n=1000)
    scores = scores.astype(np.float32)
    tracemalloc.start()
    evaluation = Evaluation(range(10), curves=curves)
    for _ in range(600):
        evaluation.add(truth, scores)
    str(evaluation)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit


def test_scores_are_dropped_once_they_are_too_many(monkeypatch):
    monkeypatch.setattr(class_metrics, "MOST_KEPT_SCORES", 700)
    truth, scores = problem(7)
    evaluation = evaluated(truth[:100], scores[:100], curves=None)
    assert evaluation.roc_auc(1) == pytest.approx(
        metrics.roc_auc_score(truth[:100] == 1, scores[:100, 1])
    )
    evaluation.add(truth[100:], scores[100:])
    assert_counts_match(evaluation, truth, scores.argmax(axis=1))
    assert len(pickle.dumps(evaluation)) < scores[:100].nbytes / 2
    with pytest.raises(ValueError, match="too many; evaluate with curves=True"):
        evaluation.roc_auc()


def test_merging_counts_the_rows_of_both():
    truth, scores = problem(7)
    evaluation = evaluated(truth[:100], scores[:100])
    evaluation.merge(evaluated(truth[100:], scores[100:]))
    assert_counts_match(evaluation, truth, scores.argmax(axis=1))
    assert evaluation.roc_auc(1) == pytest.approx(metrics.roc_auc_score(truth == 1, scores[:, 1]))
    with pytest.raises(ValueError, match="other classes"):
        evaluation.merge(evaluated(truth, scores, classes=list("abcdefg")))
    with pytest.raises(TypeError, match="RegressionEvaluation"):
        evaluation.merge(RegressionEvaluation())
    evaluation.merge(evaluated(truth, scores, curves=False))
    with pytest.raises(ValueError, match="curves=False"):
        evaluation.roc_auc()


def test_a_pickle_that_holds_the_whole_matrix_opens_and_goes_on():
    truth, scores = problem(7)
    state = vars(evaluated(truth[:200], scores[:200]))
    del state["_cells"]
    state["_confusion"] = metrics.confusion_matrix(truth[:200], scores[:200].argmax(axis=1))
    evaluation = Evaluation.__new__(Evaluation)
    evaluation.__setstate__(state)
    evaluation.add(truth[200:], scores[200:])
    assert_counts_match(evaluation, truth, scores.argmax(axis=1))


def test_the_matrix_of_no_rows_is_zeros():
    assert Evaluation(range(2)).confusion.tolist() == [[0, 0], [0, 0]]
