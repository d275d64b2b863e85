"""TableClassifier and TableRegressor."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest

import jitnet as jn

pytest.importorskip("sklearn", reason="scikit-learn is not installed")
pytest.importorskip("pandas", reason="pandas is not installed")

import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.metrics import log_loss, mean_pinball_loss, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

from jitnet.sklearn import TableClassifier, TableRegressor, ensemble
from jitnet.sklearn.folds import Examples
from tests.reference import assert_close

pytestmark = pytest.mark.filterwarnings("error")
both = pytest.mark.parametrize("kind", [TableClassifier, TableRegressor])


def houses(rows, seed=0):
    """Return a raw frame, and prices whose noise has a deviation of 10,000."""
    rng = np.random.default_rng(seed)
    sqft, city = rng.integers(500, 3000, rows), rng.choice(["Davis", "Galt", "Lodi"], rows)
    sold = pd.Series(pd.to_datetime(rng.integers(19000, 20000, rows), unit="D"))
    frame = pd.DataFrame(
        {
            "sqft": np.where(rng.random(rows) < 0.02, np.nan, sqft),
            "city": city,
            "sold": sold.dt.strftime("%Y-%m-%d"),
            "tax": [f"${tax:,}" for tax in rng.integers(900, 9000, rows)],
        }
    )
    signal = 100 * frame["sqft"].fillna(1000) + 9e4 * (city == "Davis")
    return frame, signal + 5e4 * (sold.dt.day_of_week >= 5) + rng.normal(0, 1e4, rows)


FRAME, PRICES = houses(800)
LATER, LATER_PRICES = houses(1000, seed=1)
LABELS = np.where(PRICES > 2e5, "dear", "cheap")


def targets(kind):
    return LABELS if kind is TableClassifier else PRICES.to_numpy()


def answers(model, x=LATER):
    return getattr(model, "predict_proba", model.predict)(x)


def quick(kind, **options):
    return kind(**{"members": 2, "epochs": 5, "random_state": 0} | options)


@both
def test_check_estimator(kind):
    results = check_estimator(kind(members=2, hidden=16, epochs=20), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_it_learns_a_raw_frame_nearly_to_the_noise():
    model = TableRegressor(random_state=0).fit(FRAME, PRICES)
    assert np.sqrt(np.mean((model.predict(LATER) - LATER_PRICES) ** 2)) < 1.2e4
    model = TableClassifier(random_state=0).fit(FRAME, LABELS)
    assert model.score(LATER, np.where(LATER_PRICES > 2e5, "dear", "cheap")) > 0.93


@pytest.mark.parametrize(
    "model",
    [quick(TableClassifier), quick(TableRegressor), quick(TableRegressor, quantiles=[0.9, 0.1])],
    ids=["classes", "values", "quantiles"],
)
def test_its_net_gives_its_answers_from_a_file_and_for_one_record(model, tmp_path):
    model = clone(model).fit(FRAME, targets(type(model)))
    expected = answers(model).reshape(len(LATER), -1)
    jn.save(model.net_, tmp_path / "model.safetensors")
    predictor = jn.Predictor(jn.load(tmp_path / "model.safetensors"))
    assert_close(predictor.predict(LATER), expected)
    assert_close(predictor.predict(LATER.iloc[7].to_dict()), expected[7])
    assert (answers(pickle.loads(pickle.dumps(model))) == answers(model)).all()
    if isinstance(model, TableClassifier):
        assert (predictor.classify(LATER) == model.predict(LATER)).all()


@both
def test_neither_threads_nor_the_order_or_library_of_the_rows_change_a_bit(kind):
    y, order = targets(kind), np.random.default_rng(0).permutation(len(FRAME))
    expected = answers(quick(kind, members=3).fit(FRAME, y))
    with threadpool_limits(1):
        assert (answers(quick(kind, members=3).fit(FRAME, y)) == expected).all()
    others = pytest.importorskip("polars").DataFrame, pytest.importorskip("pyarrow").table, dict
    for form in others:
        x = form(FRAME.iloc[order].to_dict("list"))
        assert (answers(quick(kind, members=3).fit(x, y[order])) == expected).all()
    assert (answers(quick(kind, members=3, random_state=1).fit(FRAME, y)) != expected).any()


def test_it_works_in_a_pipeline_a_search_and_permutation_importance():
    pipeline = make_pipeline(FunctionTransformer(), quick(TableRegressor, members=1))
    grid = {"tableregressor__epochs": [1, 20]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(FRAME, PRICES)
    assert search.best_params_ == {"tableregressor__epochs": 20}
    found = permutation_importance(search, LATER, LATER_PRICES, n_repeats=1, random_state=0)
    assert list(FRAME.columns[np.argsort(-found.importances_mean)]) == list(FRAME)


# Folds


def examples(columns, y, groups=None):
    return Examples.of(columns, [], y, None, groups)


def test_folds_keep_groups_whole_and_classes_spread(rng):
    x, y, groups = rng.normal(size=300), (np.arange(300) < 10) * 1, rng.integers(0, 40, 300)
    each = examples({"x": x}, y)
    assert np.bincount(each.folds(5, rng), each.y).tolist() == [2] * 5
    each = examples({"x": x}, y, [f"patient {group}" for group in groups])
    folds = pd.Series(each.folds(5, rng))
    assert folds.nunique() == 5 and folds.groupby(groups[each.rows]).nunique().max() == 1


def test_groups_keep_it_from_learning_them_by_heart(rng):
    groups = np.arange(600) // 10
    x = rng.normal(size=(60, 8))[groups] + rng.normal(0, 0.01, (600, 8))
    y, strangers = rng.integers(0, 2, 60)[groups], (rng.normal(size=(400, 8)), np.arange(400) % 2)
    losses = [
        log_loss(
            strangers[1],
            quick(TableClassifier, epochs=20).fit(x, y, groups=given).predict_proba(strangers[0]),
        )
        for given in (groups, None)
    ]
    assert losses[0] < 0.75 < 1 < losses[1]


def test_copies_of_a_row_are_one_example_unless_chance_made_them(rng):
    columns, y = {name: rng.normal(size=50) for name in "abc"}, rng.integers(0, 2, 50)
    thrice = examples({name: cells.repeat(3) for name, cells in columns.items()}, y.repeat(3))
    assert thrice.weights.tolist() == [3] * 50
    assert len(examples({"a": rng.integers(0, 5, 50)}, y).y) == 50
    rows = np.arange(55) % 50
    assert len(examples({name: cells[rows] for name, cells in columns.items()}, y[rows]).y) == 55


def test_its_probabilities_are_as_sharp_as_the_truth(rng):
    """Two epochs leave the members timid, which the held-out rows show."""
    x = rng.normal(size=(6000, 1))
    truth = 1 / (1 + np.exp(-8 * x[:, 0]))
    y = rng.random(len(x)) < truth
    model = TableClassifier(hidden=[], epochs=2, random_state=0).fit(x[:1000], y[:1000])
    assert log_loss(y, model.predict_proba(x)) < 1.15 * log_loss(y, truth)


# Small and odd data


@both
@pytest.mark.parametrize("rows", [2, 20])
def test_few_rows(kind, rows):
    x = {"x": np.linspace(0, 1, rows)}
    y = (x["x"] > 0.5) * 1 if kind is TableClassifier else 3 * x["x"]
    model = kind(random_state=0).fit(x, y)
    assert np.isfinite(answers(model, x)).all() and (rows == 2 or model.score(x, y) > 0.89)


def test_a_hundred_classes_and_one_with_two_members(rng):
    y = np.append(np.arange(1500) % 99, [99, 99])
    x = rng.normal(size=(100, 10))[y] + rng.normal(0, 0.2, (len(y), 10))
    model = TableClassifier(members=2, random_state=0).fit(x, y)
    assert model.predict_proba(x).shape == (len(y), 100) and model.score(x, y) > 0.97


@pytest.mark.parametrize("quantiles", [None, [0.1, 0.9]])
def test_a_constant_target(quantiles):
    model = quick(TableRegressor, quantiles=quantiles).fit(FRAME, np.full(len(FRAME), 1234.5))
    assert (model.predict(LATER) == 1234.5).all()


@pytest.mark.parametrize(
    "change", [np.exp, lambda y: 1e9 + y, lambda y: 1e-9 * y], ids=["skewed", "offset", "tiny"]
)
def test_targets_of_any_shape_and_size(change, rng):
    x = rng.normal(size=(1000, 2))
    y = change(x[:, 0] + x[:, 1] / 2)
    assert TableRegressor(members=2, random_state=0).fit(x, y).score(x, y) > 0.95


def test_several_targets_each_keep_their_units():
    y = np.column_stack([PRICES, FRAME["sqft"].fillna(0) / 1e6])
    model = quick(TableRegressor, epochs=20).fit(FRAME, y)
    assert model.predict(LATER).shape == (len(LATER), 2) and model.score(FRAME, y) > 0.95
    model.set_params(quantiles=[0.1, 0.5, 0.9]).fit(FRAME, y)
    assert model.predict(LATER).shape == (len(LATER), 2, 3) and model.score(FRAME, y) > 0.75


@pytest.mark.slow
def test_fifty_thousand_categories(rng):
    shop = rng.integers(0, 50_000, 300_000)
    x = pd.DataFrame({"shop": pd.Categorical(shop), "size": rng.normal(size=len(shop))})
    y = rng.normal(size=50_000)[shop] + x["size"]
    assert TableRegressor(random_state=0).fit(x[9999:], y[9999:]).score(x[:9999], y[:9999]) > 0.8


def test_bins_are_never_made_for_all_rows(rng):
    x = rng.normal(size=(100_000, 20))
    model = quick(TableRegressor, hidden=4, epochs=1).fit(x[:999], x[:999, 0])  # compiles
    tracemalloc.start()
    try:
        model.fit(x, x[:, 0]).predict(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * x.nbytes  # all the bins would take twelve times that


def test_only_a_long_fit_shows_its_progress(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    monkeypatch.setattr(terminal, "isatty", lambda: True, raising=False)
    for seconds, is_shown in (1e9, False), (0, True):
        monkeypatch.setattr(ensemble, "QUIET_SECONDS", seconds)
        quick(TableRegressor).fit(FRAME, PRICES)
        assert ("100%" in terminal.getvalue()) == is_shown


# Options


def test_quantiles_cover_their_share_and_never_cross(rng):
    x = rng.uniform(0, 1, (12000, 2))
    y, levels = x[:, 0] + x[:, 1] * rng.normal(size=len(x)), [0.95, 0.05, 0.5, 0.501]
    model = TableRegressor(members=2, quantiles=levels, random_state=0).fit(x[:6000], y[:6000])
    found = model.predict(x[6000:])
    assert (y[6000:, None] < found).mean(axis=0) == pytest.approx(levels, abs=0.03)
    best = mean_pinball_loss(y[6000:], x[6000:] @ [1, 1.645], alpha=0.95)
    assert mean_pinball_loss(y[6000:], found[:, 0], alpha=0.95) < 1.05 * best
    assert (np.diff(model.predict(rng.normal(0, 3, (999, 2)))[:, [1, 2, 3, 0]]) >= 0).all()


def test_rows_without_weight_teach_nothing():
    junk = FRAME.assign(sqft=1e9, city="Nowhere")
    x, y, weights = pd.concat([junk, FRAME]), [*-PRICES, *PRICES], np.repeat([0, 1], len(FRAME))
    expected = quick(TableRegressor).fit(FRAME, PRICES).predict(LATER)
    assert (quick(TableRegressor).fit(x, y, weights).predict(LATER) == expected).all()


def test_weights_shift_the_mean_and_balancing_finds_a_rare_class(rng):
    x, y = rng.normal(size=(1000, 1)), np.arange(1000) % 2
    assert quick(TableRegressor).fit(x, y, 1 + 8 * y).predict(x).mean() == pytest.approx(
        0.9, abs=0.03
    )
    y = x[:, 0] + rng.normal(size=1000) > 2.3
    plain, balanced = (
        recall_score(y, quick(TableClassifier, class_weight=weight).fit(x, y).predict(x))
        for weight in (None, "balanced")
    )
    assert balanced > max(0.7, plain + 0.3)


def test_categorical_names_columns_of_codes(rng):
    x = rng.integers(0, 100, (2000, 1))
    y = rng.integers(0, 2, 100)[x[:, 0]]
    assert quick(TableClassifier, epochs=10, categorical=[0]).fit(x, y).score(x, y) == 1


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"members": 0}, {}, "members must be at least 1"),
        ({"hidden": [8, 0]}, {}, "each of hidden"),
        ({"epochs": 1.5}, {}, "epochs must be a whole number"),
        ({"quantiles": [5, 95]}, {}, "each of quantiles"),
        ({"categorical": ["town"]}, {}, "categorical names 'town'"),
        ({}, {"groups": np.zeros(len(FRAME))}, "only 1 group"),
        ({}, {"groups": [1, 2]}, "inconsistent numbers of samples"),
        ({}, {"y": PRICES.where(PRICES > 1e5)}, "y contains NaN"),
        ({}, {"X": FRAME.assign(sqft=np.inf)}, "row 0, column 'sqft', holds inf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_changes_nothing(options, arguments, message):
    fresh, fitted = quick(TableRegressor), quick(TableRegressor, epochs=1).fit(FRAME, PRICES)
    before = fitted.predict(LATER)
    for model in fresh, fitted:
        with pytest.raises((TypeError, ValueError), match=message):
            model.set_params(**options).fit(**{"X": FRAME, "y": PRICES} | arguments)
    assert (fitted.predict(LATER) == before).all()
    with pytest.raises(NotFittedError):
        fresh.predict(LATER)
