"""The estimators on frames with text, categories and gaps."""

import pickle

import numpy as np
import pytest

import jitnet as jn

pytest.importorskip("sklearn", reason="scikit-learn is not installed")
pytest.importorskip("pandas", reason="pandas is not installed")

import pandas
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jitnet.sklearn import NetClassifier, NetRegressor
from tests.reference import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = 300
RNG = np.random.default_rng(0)
PAY, SHOP = RNG.normal(3e4, 5e3, ROWS), RNG.integers(0, 6, ROWS)
JOB, IS_GAP = RNG.choice(np.array(["cook", "nurse", None]), ROWS), RNG.random(ROWS) < 0.2
COLUMNS = {
    "pay": np.where(IS_GAP, None, PAY).tolist(),
    "job": JOB.tolist(),
    "town": np.array(list("abcdef"))[SHOP].tolist(),
}
FRAME = pandas.DataFrame(COLUMNS).astype({"town": "category"})
VALUES = np.where(IS_GAP, 2, (PAY - 3e4) / 5e3) + (JOB == "cook") - 2 * (SHOP % 2)
LABELS = np.where(VALUES > 0, "high", "low")
NUMBERS = pandas.DataFrame({"size": (PAY - 3e4) / 5e3, "shop": SHOP, "open": IS_GAP})


def polars_frame():
    polars = pytest.importorskip("polars", reason="Polars is not installed")
    return polars.DataFrame(COLUMNS, schema_overrides={"town": polars.Categorical})


def small(kind=NetClassifier, **options):
    usual = {"hidden_layer_sizes": 12, "max_iter": 25, "batch_size": 32, "learning_rate_init": 0.02}
    return kind(**usual | {"random_state": 0} | options)


@pytest.mark.parametrize(("kind", "y"), [(NetClassifier, LABELS), (NetRegressor, VALUES)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "sgd"},
        {"solver": "lbfgs", "max_iter": 60, "alpha": 0.1},
        {"early_stopping": True},
        {"layers": [jn.BatchNorm(), jn.Dense(8, activation="tanh")]},
    ],
    ids=str,
)
def test_it_learns_from_text_categories_and_gaps(kind, y, options):
    model = small(kind, **options).fit(FRAME[:240], y[:240])
    assert model.score(FRAME[240:], y[240:]) > 0.89
    assert (model.n_features_in_, list(model.feature_names_in_)) == (3, ["pay", "job", "town"])
    assert (pickle.loads(pickle.dumps(model)).predict(FRAME) == model.predict(FRAME)).all()


@pytest.mark.parametrize(
    "make",
    [polars_frame, FRAME.convert_dtypes, COLUMNS.copy, lambda: FRAME.to_dict("records")],
    ids=["polars", "nullable", "dict", "records"],
)
def test_every_form_of_table_gives_the_same_bits(make):
    expected, model = (small(max_iter=2).fit(x, LABELS) for x in (FRAME, make()))
    assert (model.predict_proba(make()) == expected.predict_proba(FRAME)).all()
    assert list(model.feature_names_in_) == list(COLUMNS)


def test_it_trains_as_a_trainer_does_on_the_raw_frame():
    model = small(NetRegressor, max_iter=1, learning_rate_init=1e-30, alpha=0, warm_start=True)
    net = pickle.loads(pickle.dumps(model.fit(FRAME, VALUES).net_))
    model.set_params(solver="sgd", momentum=0, learning_rate_init=0.1, shuffle=False)
    jn.Trainer(net, jn.SGD(0.1, momentum=0)).fit(FRAME, VALUES, shuffle=False)
    assert_close(model.fit(FRAME, VALUES).net_.params, net.params)


def test_its_net_serves_raw_rows_from_a_file_and_columns_go_by_name(tmp_path):
    model = small().fit(FRAME, LABELS)
    jn.save(model.net_, tmp_path / "net.safetensors")
    later = FRAME[["town", "job", "pay"]].assign(notes="-")
    served = jn.load(tmp_path / "net.safetensors").classify(later)
    assert served.tolist() == model.predict(later).tolist() == model.predict(FRAME).tolist()
    strangers = [{"pay": 3e4, "job": job, "town": "a"} for job in ("pilot", None)]
    assert (model.predict_proba(strangers[0]) == model.predict_proba(strangers[1:])).all()


def test_validation_rows_of_ones_own_are_coded_as_the_training_rows_are():
    model = small(NetRegressor, early_stopping=True)
    held_out = FRAME["job"] == "cook"
    x_val, y_val = FRAME[held_out], VALUES[held_out]
    model.fit(FRAME[:200], VALUES[:200], X_val=x_val, y_val=y_val)
    assert model.score(x_val, y_val) == pytest.approx(max(model.validation_scores_))


def test_warm_starts_and_partial_fits_give_the_bits_of_one_fit():
    whole, warm, partial = small(max_iter=3), small(max_iter=1, warm_start=True), small()
    for _ in range(3):
        warm = pickle.loads(pickle.dumps(warm.fit(FRAME, LABELS)))
        partial.partial_fit(FRAME, LABELS, classes=["high", "low"])
    expected = whole.fit(FRAME, LABELS).net_.params.tobytes()
    assert warm.net_.params.tobytes() == partial.net_.params.tobytes() == expected
    with pytest.raises(ValueError, match="warm_start=False"):
        warm.set_params(categorical=["pay"]).fit(FRAME, LABELS)


@pytest.mark.parametrize("make", [FRAME.copy, polars_frame], ids=["pandas", "polars"])
def test_pipelines_and_searches(make):
    assert cross_val_score(small(), make(), LABELS, cv=3, error_score="raise").min() > 0.9
    scaler = make_column_transformer((StandardScaler(), [0]), remainder="passthrough")
    pipeline = make_pipeline(scaler.set_output(transform="pandas"), small())
    grid = {"netclassifier__learning_rate_init": [1e-7, 0.02]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(FRAME, LABELS)
    assert search.best_score_ > 0.9


@pytest.mark.parametrize(
    ("x", "categorical"),
    [
        (NUMBERS, ["shop"]),
        (NUMBERS, "shop"),
        (NUMBERS, np.array([1])),
        (NUMBERS.set_axis([1, 7, 3], axis=1), [7]),
        (NUMBERS.to_numpy(float), [1]),
        (NUMBERS.to_numpy(object).tolist(), [1]),
    ],
)
def test_categorical_names_columns_of_codes(x, categorical):
    linear = small(hidden_layer_sizes=())
    assert linear.fit(x, SHOP % 2).score(x, SHOP % 2) < 0.8
    coded = clone(linear.set_params(categorical=categorical))
    assert coded.fit(x, SHOP % 2).score(x, SHOP % 2) == 1


def test_a_frame_of_numbers_is_standardised_and_its_categories_are_codes():
    linear, frame = small(hidden_layer_sizes=()), NUMBERS.assign(size=PAY)
    assert linear.fit(frame, PAY > 3e4).score(frame, PAY > 3e4) > 0.97
    frame = frame.astype({"shop": "category"})
    assert linear.fit(frame, SHOP % 2).score(frame, SHOP % 2) == 1
    assert not hasattr(linear.fit([[0], [1]], [0, 1]), "feature_names_in_")


@pytest.mark.parametrize("dtype", ["float64", "Float64", "object"])
def test_a_later_gap_in_plain_numbers_is_the_mean(dtype):
    later, model = NUMBERS.astype({"size": dtype}), small(max_iter=2).fit(NUMBERS, LABELS)
    later.loc[4, "size"] = None
    filled = later.fillna({"size": NUMBERS["size"].mean()})
    assert_close(model.predict_proba(later), model.predict_proba(filled))


@pytest.mark.parametrize(
    ("x", "y", "categorical", "message"),
    [
        (FRAME, LABELS, ["shop"], "names 'shop', but frame has no such column"),
        (FRAME, LABELS, [3], "names '3'"),
        (FRAME, LABELS, [False, True, True], "names 'False'"),
        (FRAME, LABELS[1:], None, "inconsistent numbers of samples"),
        (FRAME, None, None, "y is None"),
        (FRAME[:0], LABELS[:0], None, "zero rows"),
        (FRAME.assign(pay=np.inf), LABELS, None, "row 0, column 'pay', holds inf"),
        (FRAME.assign(z=1j), LABELS, None, "column 'z'.* is of type complex"),
        (sparse.eye_array(ROWS), LABELS, [0], "X is sparse"),
        (PAY, LABELS, [0], "Expected 2D array"),
    ],
)
def test_a_bad_table_is_named_and_changes_nothing(x, y, categorical, message):
    fresh, fitted = small(), small(max_iter=1).fit(NUMBERS, LABELS)
    before = fitted.predict_proba(NUMBERS)
    for model in fresh, fitted:
        with pytest.raises((TypeError, ValueError), match=message):
            model.set_params(categorical=categorical).fit(x, y)
    assert (fitted.predict_proba(NUMBERS) == before).all()
    with pytest.raises(NotFittedError):
        fresh.predict(FRAME)


def test_zero_rows_are_refused_as_scikit_learn_does():
    with pytest.raises(ValueError, match="X has zero rows"):
        NetClassifier().partial_fit(FRAME, LABELS, classes=np.unique(LABELS)).predict(FRAME[:0])
