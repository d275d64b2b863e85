import inspect
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest

import jitnet as jn

pytest.importorskip("sklearn", reason="scikit-learn is not installed")

from scipy import sparse
from sklearn import datasets
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.estimator_checks import check_estimator

from jitnet.sklearn import NetClassifier, NetRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = scale(RNG.standard_normal((120, 5)))
SIGNAL = X @ RNG.standard_normal((5, 3))
LABELS = SIGNAL.argmax(axis=1)
WEIGHTS = RNG.uniform(0.5, 4, len(X))
PROBLEMS = {
    "binary": (NetClassifier, MLPClassifier, SIGNAL[:, 0] > 0, {}),
    "multi-class": (NetClassifier, MLPClassifier, LABELS, {}),
    "multi-label": (NetClassifier, MLPClassifier, (SIGNAL > 0).astype(int), {}),
    "one target": (NetRegressor, MLPRegressor, SIGNAL[:, 0], {}),
    "three targets": (NetRegressor, MLPRegressor, SIGNAL, {}),
    "counts": (NetRegressor, MLPRegressor, RNG.poisson(np.exp(SIGNAL)), {"loss": "poisson"}),
}
MINIBATCH_EXCEPTIONS = {
    f"check_sample_weight_equivalence_on_{kind}_data": "repeated rows make other minibatches"
    for kind in ("dense", "sparse")
}
needs_weights_in_peer = pytest.mark.skipif(
    "sample_weight" not in inspect.signature(MLPClassifier.fit).parameters,
    reason="scikit-learn before 1.7 has no sample weights or Poisson loss to compare with",
)


def small(kind=NetClassifier, **options):
    return kind(**{"hidden_layer_sizes": 7, "max_iter": 5, "random_state": 0} | options)


def assert_same_weights(ours, theirs, atol):
    pairs = zip(ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True)
    for mine, peers in pairs:
        np.testing.assert_allclose(mine, peers, atol=atol, rtol=0)


# scikit-learn's contract


@pytest.mark.parametrize("kind", [NetClassifier, NetRegressor])
def test_check_estimator(kind):
    estimator = kind(hidden_layer_sizes=(20,), learning_rate_init=0.02, max_iter=40)
    results = check_estimator(estimator, expected_failed_checks=MINIBATCH_EXCEPTIONS, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    ("ours", "theirs"), [(NetClassifier, MLPClassifier), (NetRegressor, MLPRegressor)]
)
def test_has_every_parameter_of_its_peer_with_the_same_default(ours, theirs):
    assert theirs().get_params().items() <= ours().get_params().items()


@pytest.mark.slow
def test_grid_search_over_a_pipeline_in_two_processes():
    x, y = datasets.load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), small(max_iter=30))
    grid = {"netclassifier__learning_rate_init": [1e-7, 0.02]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(x, y)
    assert search.best_params_ == {"netclassifier__learning_rate_init": 0.02}
    assert search.best_score_ == cross_val_score(search.best_estimator_, x, y, cv=2).mean() > 0.9


# The same training as its peer's


@needs_weights_in_peer
@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("weighted", [False, True])
def test_follows_its_peer_step_for_step(problem, weighted):
    ours, theirs, y, options = PROBLEMS[problem]
    options = options | {"hidden_layer_sizes": (7, 4), "solver": "sgd", "alpha": 0.5}
    options |= {"learning_rate_init": 0.01, "max_iter": 12, "shuffle": False, "random_state": 3}
    options["batch_size"] = len(X) if weighted else 40
    weights = WEIGHTS if weighted else None
    if problem == "counts":  # in the units that jitnet would put them in
        y = y / np.average(y, 0, weights)
    elif ours is NetRegressor:
        y = StandardScaler().fit_transform(y.reshape(len(y), -1), sample_weight=weights).squeeze()
    ours, theirs = (kind(**options).fit(X, y, weights) for kind in (ours, theirs))

    assert_same_weights(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    if hasattr(theirs, "predict_proba"):
        np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    if problem not in ("three targets", "counts"):  # whose losses it reports on another scale
        np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-5)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "logistic", "epsilon": 1e-12},
        {"activation": "tanh", "beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-12},
        {"solver": "sgd", "nesterovs_momentum": False, "momentum": 0.5},
        {"solver": "sgd", "momentum": 0, "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "momentum": 0, "learning_rate": "adaptive", "tol": 0.02},
        {"solver": "sgd", "tol": 0.03},
    ],
    ids=str,
)
def test_options_mean_what_its_peers_do(options):
    options = options | {"shuffle": False, "batch_size": 60, "learning_rate_init": 0.02}
    options |= {"hidden_layer_sizes": (7,), "max_iter": 40, "n_iter_no_change": 2}
    ours, theirs = (
        small(kind, **options).fit(X, LABELS) for kind in (NetClassifier, MLPClassifier)
    )
    assert ours.n_iter_ == theirs.n_iter_
    assert (ours.n_iter_ < 40) == ("tol" in options)
    assert_same_weights(ours, theirs, atol=1e-4)


def test_lbfgs_finds_its_peers_minimum_and_takes_weights_for_repeats():
    options = {"hidden_layer_sizes": (), "solver": "lbfgs", "alpha": 3.0, "max_iter": 200}
    repeats = np.arange(len(X)) % 4
    ours = small(**options).fit(X, LABELS, repeats)
    theirs = small(MLPClassifier, **options).fit(X.repeat(repeats, axis=0), LABELS.repeat(repeats))
    assert ours.loss_ == pytest.approx(theirs.loss_, rel=1e-4)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=5e-3)
    assert not hasattr(ours, "partial_fit")


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_scores_as_well_as_its_peer_on_the_bundled_data(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kinds = NetClassifier, MLPClassifier
    if name == "diabetes":
        kinds, y = (NetRegressor, MLPRegressor), scale(y)
    ours, theirs = (
        cross_val_score(kind(max_iter=40, random_state=0), scale(x), y, cv=3).mean()
        for kind in kinds
    )
    assert ours >= theirs - 0.01


def test_warns_only_when_the_epochs_run_out(recwarn):
    small(max_iter=500, tol=0.1).fit(X, LABELS)
    assert not recwarn
    for solver in ("adam", "lbfgs"):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            small(max_iter=2, solver=solver).fit(X, LABELS)


def test_a_beta_that_float32_rounds_to_one_follows_its_peer():
    options = {"beta_2": 0.99999999, "epsilon": 1e-12, "shuffle": False, "hidden_layer_sizes": (7,)}
    ours, theirs = (small(kind, **options) for kind in (NetClassifier, MLPClassifier))
    assert_same_weights(ours.fit(X, LABELS), theirs.fit(X, LABELS), atol=1e-4)


# L-BFGS in float32

LINE = np.linspace(-3, 3, 200)[:, np.newaxis]
WAVE = np.sin(LINE[:, 0])


def quiet_lbfgs(x, y, kind=NetRegressor, **options):
    options = {"hidden_layer_sizes": 20, "activation": "tanh", "max_iter": 1000} | options
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return small(kind, solver="lbfgs", **options).fit(x, y)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        *((1000 + WAVE, {"random_state": seed}) for seed in range(4)),
        (np.column_stack([1e5 + WAVE, WAVE**2 - 500]), {}),
        (1000 + WAVE, {"loss": "huber"}),
        (1000 + 30 * WAVE, {"loss": "poisson", "random_state": 2}),
    ],
)
def test_lbfgs_fits_targets_far_from_zero(y, options):
    assert quiet_lbfgs(LINE, y, **options).score(LINE, y) > 0.998


def test_lbfgs_goes_on_from_a_warm_start_far_from_zero():
    y = 1000 + WAVE
    model = quiet_lbfgs(LINE, y, warm_start=True, alpha=0)
    loss = model.loss_
    assert loss == pytest.approx(np.mean((model.predict(LINE) - y) ** 2) / 2, rel=0.05)
    assert model.set_params(max_iter=1).fit(LINE, y).loss_ < 1.05 * loss


def test_lbfgs_backs_off_from_a_step_that_overflows():
    x, rates = np.array([[0.0], [100], [200]]), np.array([1.0, 20, 400])
    model = quiet_lbfgs(x, rates, loss="poisson", hidden_layer_sizes=(), alpha=0, random_state=1)
    np.testing.assert_allclose(model.predict(x), rates, rtol=1e-3)
    assert model.loss_ == pytest.approx(np.mean(rates - rates * np.log(rates)))
    assert (pickle.loads(pickle.dumps(model)).predict(x) == model.predict(x)).all()


@pytest.mark.parametrize(
    ("kind", "y", "loss"),
    [
        (NetRegressor, SIGNAL, "squared_error"),
        (NetRegressor, 1e6 * SIGNAL, "squared_error"),
        (NetRegressor, SIGNAL[:, 0], "absolute_error"),
        (NetClassifier, LABELS, "log_loss"),
    ],
)
def test_lbfgs_is_silent_where_only_rounding_or_a_kink_stops_it(kind, y, loss):
    model = quiet_lbfgs(X, y, kind, loss=loss, hidden_layer_sizes=(), alpha=0, tol=0)
    assert model.score(X, y) > 0.99999


def test_lbfgs_says_why_it_stopped_short():
    class Backwards(jn.losses.CustomLoss):
        def value(self, output, target):
            return (output - target) ** 2

        def gradient(self, output, target):
            return 2 * (target - output)

    for options, advice in ({"loss": Backwards()}, "line search"), ({"max_fun": 3}, "max_fun"):
        with pytest.warns(ConvergenceWarning, match=advice):
            small(NetRegressor, solver="lbfgs", **options).fit(X, SIGNAL)


# Labels and data


def test_partial_fit_keeps_four_classes_in_order_through_saving(tmp_path):
    x, y = np.eye(4), np.array(list("abcd"))
    model = small(learning_rate_init=0.05)
    for _ in range(60):
        model.partial_fit(x[:3], y[:3], classes=list("dcba"))
        assert model.predict_proba(x).shape == (4, 4)
        model.partial_fit(x[3:], y[3:])
    jn.save(model.net_, tmp_path / "net.safetensors")
    loaded = jn.load(tmp_path / "net.safetensors")

    assert model.classes_.tolist() == list(loaded.classes) == list("abcd")
    for predicted in model.predict(x), pickle.loads(pickle.dumps(model)).predict(x):
        assert predicted.tolist() == loaded.classify(x).tolist() == list("abcd")
    np.testing.assert_allclose(loaded.predict(x), model.predict_proba(x), atol=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        ["yes", "no", "maybe"],
        np.array(["b", "a", "c"], object),
        [7, -1, 2**60 + 1],
        [2.0, 0.0, 9.0],
    ],
    ids=str,
)
def test_labels_come_back_under_early_stopping(names, tmp_path):
    y = np.asarray(names)[LABELS]
    model = small(early_stopping=True, learning_rate_init=0.05, max_iter=60).fit(X, y)
    assert model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.8
    jn.save(model.net_, tmp_path / "net.safetensors")
    assert jn.load(tmp_path / "net.safetensors").classify(X).tolist() == model.predict(X).tolist()


def test_dates_serve_as_labels():
    y = np.datetime64("2020-01-01") + LABELS
    model = small(learning_rate_init=0.05, max_iter=40).fit(X, y)
    assert (model.predict(X) == y).mean() > 0.9


def test_a_dataframes_columns_go_by_name_in_the_estimator_and_its_net():
    pandas = pytest.importorskip("pandas", reason="pandas is not installed")
    frame = pandas.DataFrame(X, columns=list("abcde"))
    model = small().fit(frame, pandas.Series(LABELS).map("xyz".__getitem__).astype("category"))
    assert set(model.predict(frame)) <= set("xyz")
    for predict in model.predict, model.net_.predict:
        assert (predict(frame[list("edcba")]) == predict(frame)).all()
        with pytest.raises(ValueError, match="no column 'e'"):
            predict(frame[list("abcd")])


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_rows_train_as_dense_ones_do(solver):
    x, layers = X * (X > 0), [jn.Dense(7, activation="relu")]  # with which neither is scaled
    model = small(layers=layers, solver=solver, batch_size=50, early_stopping=True)
    dense, packed = (clone(model).fit(rows, LABELS, WEIGHTS) for rows in (x, sparse.csc_array(x)))
    assert_same_weights(packed, dense, atol=1e-6)
    assert packed.validation_loss_curve_ == pytest.approx(dense.validation_loss_curve_)
    np.testing.assert_allclose(
        packed.predict_proba(sparse.coo_array(x)), dense.predict_proba(x), 1e-5
    )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_sparse_rows_are_never_made_dense(solver):
    x, y = sparse.eye_array(5000, 10_000, format="csr"), np.arange(5000) % 2
    model = small(hidden_layer_sizes=1, solver=solver, batch_size=2000, early_stopping=True)
    model.fit(x, y).predict(x)  # compiles
    tracemalloc.start()
    try:
        model.fit(x, y).predict(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 250 * 10_000  # 250 dense rows


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("features", [5, 3000])
def test_a_row_gets_the_same_bits_alone_and_among_others(features, form):
    dense = np.random.default_rng(0).standard_normal((70, features), np.float32)
    x = form(dense)
    model = small(NetRegressor, max_iter=1).fit(x, dense[:, 0])
    for rows in (1, 2, 3, 9):
        assert (model.predict(x[:rows]) == model.predict(x)[:rows]).all()


def test_confident_probabilities_keep_their_digits():
    model = small(hidden_layer_sizes=()).fit([[-1], [1]], [0, 1])
    model.coefs_, model.intercepts_ = [[[1.0]]], [[0.0]]
    assert model.predict_proba([[30]])[0, 0] == pytest.approx(np.exp(-30), rel=1e-6, abs=0)
    assert model.predict_log_proba([[1000]]).tolist() == [[-1000, 0]]


# Defaults on raw data


def test_early_stopping_watches_the_loss_where_accuracy_says_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 10))
    y = x[:, 0] + rng.logistic(size=len(x)) > 3.2
    model = NetClassifier(early_stopping=True, random_state=0).fit(x[:2000], y[:2000])
    assert np.argmax(model.validation_scores_) < 3 < np.argmin(model.validation_loss_curve_)
    assert roc_auc_score(y[2000:], model.predict_proba(x[2000:])[:, 1]) > 0.7  # 0.77 at best


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize(("size", "offset"), [(1e5, 3e5), (1e-6, 0), (1, 1e9)])
def test_the_units_of_features_and_targets_change_nothing(solver, size, offset):
    y, model = SIGNAL[:, 0], small(NetRegressor, solver=solver, max_iter=10, tol=0.02)
    plain, moved = clone(model).fit(X, y), model.fit(size * X + offset, size * y + offset)
    found = (moved.predict(size * X + offset) - offset) / size
    np.testing.assert_allclose(found, plain.predict(X), atol=1e-3)
    assert moved.loss_ / size**2 == pytest.approx(plain.loss_, rel=1e-3)
    assert moved.n_iter_ == plain.n_iter_


@pytest.mark.parametrize("loss", [jn.losses.GaussianNLL(), jn.losses.Quantile([0.1, 0.5])], ids=str)
@pytest.mark.parametrize("y", [SIGNAL[:, 0], SIGNAL], ids=["one", "three"])
def test_a_loss_may_need_several_outputs_for_each_target(loss, y):
    model = small(NetRegressor, loss=loss, learning_rate_init=0.03, max_iter=150).fit(X, 1e4 * y)
    assert model.predict(X).shape == y.shape and model.score(X, 1e4 * y) > 0.9
    assert model.net_.predict(X).size == 2 * y.size


def test_arrays_may_have_gaps_at_first_or_later():
    x = np.where(np.arange(X.size).reshape(X.shape) % 17, X, np.nan)
    selector = SequentialFeatureSelector(small(max_iter=1), n_features_to_select=1, cv=2)
    assert selector.fit(x, LABELS).support_.sum() == 1
    model = small().fit(X, LABELS)
    expected = model.predict_proba(np.where(np.isnan(x), X.mean(axis=0), x))
    np.testing.assert_allclose(model.predict_proba(x), expected, atol=1e-6)


# What it adds


@pytest.mark.parametrize(
    "options", [{}, {"solver": "sgd", "learning_rate": "invscaling", "learning_rate_init": 0.1}]
)
def test_warm_starts_and_partial_fits_give_the_bits_of_one_fit(options):
    model = small(dropout=0.2, batch_size=32, max_iter=6, **options)
    whole = clone(model).fit(X, LABELS)
    warm, partial = clone(model).set_params(max_iter=1, warm_start=True), clone(model)
    for _ in range(6):
        warm = pickle.loads(pickle.dumps(warm.fit(X, LABELS)))
        partial.partial_fit(X, LABELS, classes=[0, 1, 2])
    for other in warm, partial:
        assert other.net_.params.tobytes() == whole.net_.params.tobytes()
        assert other.loss_curve_ == whole.loss_curve_
        assert (other.predict_proba(X) == whole.predict_proba(X)).all()


def test_a_warm_start_takes_up_new_settings_but_refuses_a_new_shape():
    model = small(warm_start=True).fit(X, LABELS)
    before = model.net_.params.copy()
    model.set_params(learning_rate_init=1e-30).fit(X, LABELS)
    assert (model.net_.params == before).all()
    model.set_params(learning_rate_init=0.1, solver="sgd").fit(X, LABELS)
    assert model.loss_curve_[-1] < model.loss_curve_[-5]
    with pytest.raises(ValueError, match="warm_start=False"):
        model.set_params(activation="tanh").fit(X, LABELS)


def test_dropout_changes_training_and_not_prediction():
    plain, dropped = (small(dropout=rate).fit(X, LABELS) for rate in (0, 0.5))
    assert not np.allclose(plain.coefs_[0], dropped.coefs_[0])
    plain.coefs_, plain.intercepts_ = dropped.coefs_, dropped.intercepts_
    assert (plain.predict_proba(X) == dropped.predict_proba(X)).all()


@pytest.mark.parametrize(
    ("names", "weights"),
    [
        (["a", "b", "c"], {"b": 5}),
        (["1", "2", "3"], {"1": 1, "2": 5}),
        (["1", "2", "3"], {2: 5}),
        ([1.0, 2.0, 3.0], {1: 1, 2: 5, 3: 1, 4: 9}),
    ],
    ids=str,
)
def test_class_weights_multiply_sample_weights(names, weights):
    y = np.array(names)[LABELS]
    by_class = small(class_weight=weights).fit(X, y, WEIGHTS)
    by_row = small().fit(X, y, WEIGHTS * np.where(LABELS == 1, 5, 1))
    assert_same_weights(by_class, by_row, atol=0)


def test_balancing_goes_by_the_classes_that_the_rows_hold():
    x, y = X[LABELS != 1], LABELS[LABELS != 1]
    balanced = small(class_weight="balanced", warm_start=True).fit(X, LABELS, X_val=x, y_val=y)
    recall = recall_score(y, balanced.predict(x), labels=[0, 2], average="macro")
    assert balanced.validation_scores_[-1] == pytest.approx(recall)

    by_row = small(warm_start=True).fit(X, LABELS, compute_sample_weight("balanced", LABELS))
    by_row.fit(x, y, compute_sample_weight("balanced", y))
    assert_same_weights(balanced.fit(x, y), by_row, atol=0)


def test_balancing_finds_a_rare_class():
    x, y = datasets.make_classification(600, weights=[0.95], class_sep=0.6, random_state=0)
    plain, balanced = (
        recall_score(y, small(class_weight=weight, learning_rate_init=0.02).fit(x, y).predict(x))
        for weight in (None, "balanced")
    )
    assert balanced > plain + 0.3


@pytest.mark.parametrize("problem", ["binary", "multi-class", "multi-label", "three targets"])
def test_early_stopping_keeps_the_best_epoch_of_the_validation_curve(problem):
    kind, _, y, _ = PROBLEMS[problem]
    model = small(kind, early_stopping=True, learning_rate_init=0.2, max_iter=200, alpha=0)
    model.fit(X[:30], y[:30], X_val=X[30:], y_val=y[30:])
    best = np.argmin(model.validation_loss_curve_)
    assert best < model.n_iter_ - 1 < 199
    assert model.score(X[30:], y[30:]) == pytest.approx(model.validation_scores_[best])
    assert model.best_validation_score_ == max(model.validation_scores_)

    # A full batch's training loss is from before its step, so it is that of the kept weights.
    expected = model.validation_loss_curve_[best]
    model.set_params(early_stopping=False).partial_fit(X[30:], y[30:])
    assert model.loss_ == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", jn.losses.SVM()], ids=str)
@pytest.mark.parametrize("y", [LABELS, LABELS == 0], ids=["three", "two"])
def test_margin_losses_give_decisions_and_no_probabilities(loss, y):
    model = small(loss=loss, learning_rate_init=0.05, max_iter=40).fit(X, y)
    scores = model.decision_function(X)
    assert (model.predict(X) == (scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))).all()
    assert model.score(X, y) > 0.9
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    y = SIGNAL[:, 0] + 100 * (np.arange(len(X)) % 20 == 0)
    model = small(NetRegressor, hidden_layer_sizes=(), learning_rate_init=0.05, max_iter=150)
    assert clone(model).set_params(loss=loss).fit(X, y).score(X, SIGNAL[:, 0]) > 0.98
    assert model.fit(X, y).score(X, SIGNAL[:, 0]) < 0


def test_layers_of_ones_own_are_copied_and_get_an_output_layer():
    x, y = datasets.load_digits(return_X_y=True)
    layers = [jn.Rescale(1 / 16), jn.Reshape((8, 8, 1)), jn.Conv(8, 3, activation="relu")]
    model = small(layers=layers, learning_rate_init=0.02).fit(x[::2], y[::2])
    assert model.score(x[1::2], y[1::2]) > 0.85
    assert [type(layer) for layer in model.net_.layers[2:]] == [jn.Conv, jn.Dense]
    assert not layers[2].params
    assert (clone(model).fit(x[::2], y[::2]).net_.params == model.net_.params).all()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_standardize_layer_learns_from_the_data(solver):
    model = small(layers=[jn.Standardize()], solver=solver, learning_rate_init=0.1, max_iter=40)
    assert model.fit(1000 + 50 * X, LABELS).score(1000 + 50 * X, LABELS) > 0.9


# Bad input


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden_layer_sizes": (3, 0)}, "hidden_layer_sizes must be at least 1"),
        ({"activation": "Relu"}, "activation must be one of"),
        ({"solver": "newton"}, "solver must be one of"),
        ({"alpha": -1}, "alpha"),
        ({"batch_size": "all"}, "batch_size"),
        ({"dropout": 1}, "dropout"),
        ({"dropout": 0.1, "solver": "lbfgs"}, "random"),
        ({"layers": [jn.Residual([jn.Dropout(0.1)])], "solver": "lbfgs"}, "random"),
        ({"dropout": 0.1, "layers": []}, "among them"),
        ({"layers": [jn.Dense]}, "entry 0 must be a layer"),
        ({"loss": "mse"}, "loss must be one of"),
        ({"loss": jn.losses.MSE()}, "not a loss for classes"),
        ({"class_weight": {0: -1}}, "each of class_weight must be at least 0"),
        ({"class_weight": {0: 1, 7: 2}}, r"names \[7\], which are not"),
        ({"class_weight": "even"}, "class_weight, unless a dict"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "too small"),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_leaves_the_estimator_unfitted(options, message):
    model = small(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, LABELS)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.fit(X[:, :2], SIGNAL[:, 0]), "continuous"),
        (lambda model: model.fit(X[:, :2], np.zeros(len(X))), "one class"),
        (lambda model: model.fit(X[:, :2], LABELS, 0), "zero"),
        (lambda model: model.fit(X, LABELS, X_val=X), "both"),
        (lambda model: model.fit(X, LABELS, X_val=X, y_val=LABELS + 1), r"\[3\], which are not"),
        (lambda model: model.partial_fit(X, LABELS + 1), r"\[3\], which are not"),
        (lambda model: model.partial_fit(X, LABELS, classes=[0, 1]), "not the same"),
        (lambda model: setattr(model, "coefs_", [np.zeros((5, 7))]), "shapes"),
    ],
)
def test_bad_data_leaves_a_fitted_estimator_as_it_was(call, message):
    model = small().fit(X, LABELS)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert (model.predict_proba(X) == before).all()
