import dataclasses
import datetime
import json
import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jitnet.data.table import Coding, categorical

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error")

BIG = 2**62
DATA = {
    "age": [1, None, 3, 2],
    "job": ["b", "a", None, "b"],
    "pay": [0.5, 0.5, 2.5, 2.5],
    "owner": [True, None, False, True],
    "code": [BIG + 1, BIG, None, BIG],
}
RECORDS = [dict(zip(DATA, row, strict=True)) for row in zip(*DATA.values(), strict=True)]
# age, pay, age's flag, job, owner, code
ENCODED = np.array(
    [
        [-(1.5**0.5), -1, 0, 2, 2, 2],
        [0, -1, 1, 1, 0, 1],
        [1.5**0.5, 1, 0, 0, 1, 0],
        [0, 1, 0, 2, 2, 1],
    ],
    np.float32,
)
OBJECTS = pd.DataFrame(DATA, dtype=object)


def masked(cells):
    return np.ma.array(
        [cells[0] if c is None else c for c in cells], mask=[c is None for c in cells]
    )


SOURCES = {
    "lists": DATA,
    "records": RECORDS,
    "masked arrays": {name: masked(cells) for name, cells in DATA.items()},
    "masked cells": {name: list(masked(cells)) for name, cells in DATA.items()},
    "pandas objects": OBJECTS,
    "pandas usual": pd.DataFrame(DATA).assign(code=OBJECTS["code"]),
    "pandas nullable": pd.DataFrame({name: pd.array(cells) for name, cells in DATA.items()}),
    "pandas category": OBJECTS.assign(
        job=pd.Categorical(DATA["job"], ["z", "b", "a"]),
        code=pd.Categorical.from_codes([1, 0, -1, 0], [BIG, BIG + 1]),
    ),
    "polars": pl.DataFrame(DATA),
    "polars categorical": pl.DataFrame(DATA, schema_overrides={"job": pl.Categorical}),
    "polars enum": pl.DataFrame(DATA, schema_overrides={"job": pl.Enum(["z", "b", "a"])}),
    "polars series": pl.DataFrame(DATA).to_dict(),
    "arrow": pa.table(DATA),
    "arrow arrays": {name: pa.array(cells) for name, cells in DATA.items()},
    "arrow dictionary": pa.table(DATA | {"job": pa.array(DATA["job"]).dictionary_encode()}),
    "pandas on arrow": pa.table(DATA).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture
def coding():
    return Coding.learn(DATA, ["code"])


def encoded(training, cells, **options):
    """Encode one column as a batch, and check that each cell alone gives the same."""
    coding = Coding.learn({"c": training}, **options)
    batch, _ = coding.encode({"c": cells})
    assert_array_equal(batch, np.concatenate([coding.encode({"c": c})[0] for c in cells]))
    return batch.squeeze().tolist()


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_same(coding, source):
    assert Coding.learn(SOURCES[source], ["code"]) == coding
    assert (coding.names, coding.numbers, coding.slots) == (tuple(DATA), 3, (3, 3, 3))
    array, single = coding.encode(SOURCES[source])
    assert_array_equal(array, ENCODED, strict=True)
    assert array.flags.c_contiguous and not single


@pytest.mark.parametrize("row", range(4))
def test_a_row_alone_is_as_in_a_batch(coding, row):
    for x in (RECORDS[row], OBJECTS.iloc[row], SOURCES["pandas nullable"].iloc[row]):
        array, single = coding.encode(x)
        assert_array_equal(array, ENCODED[[row]], strict=True)
        assert single


def test_columns_go_by_name_and_an_array_by_position(coding):
    shuffled = OBJECTS.iloc[:, ::-1].assign(label=[[]] * 4)
    for x in (shuffled, shuffled.to_dict("records"), shuffled.to_dict("list"), OBJECTS.to_numpy()):
        assert_array_equal(coding.encode(x)[0], ENCODED)


def test_names_need_not_be_strings():
    frame = pd.DataFrame([[1.0, 5], [3.0, 6]])
    coding = Coding.learn(frame, [1])
    assert coding.encode(frame.to_dict("records"))[0].tolist() == [[-1, 1], [1, 2]]


def test_numbers_are_as_in_scikit_learn(rng):
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    x = rng.normal([0, 1e6, 1.7e18], [1e-9, 1, 1e13], (101, 3))
    x[::7, 1] = np.nan
    expected = np.nan_to_num(preprocessing.StandardScaler().fit_transform(x))
    array, _ = Coding.learn(pd.DataFrame(x)).encode(x)
    assert_allclose(array, np.column_stack([expected, np.isnan(x[:, 1])]), atol=1e-6)


@pytest.mark.parametrize("size", [1e-300, 1e300, Decimal("0.5"), BIG])
def test_any_size_of_number_is_standardised(size):
    assert encoded([size, 3 * size], [size, 2 * size]) == pytest.approx([-1, 0])


def test_what_training_never_saw_gives_zero():
    assert encoded([0.1] * 3, [0.1, 1e30, None]) == [0, 0, 0]
    assert encoded([None, np.nan], [1.5, "a", None]) == [0, 0, 0]
    gaps = [None, np.nan, np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), np.ma.masked]
    assert encoded([1, 2], gaps) == encoded(["a"], gaps) == [0] * len(gaps)


def test_a_code_matches_in_any_type():
    threes = [3, 3.0, np.int8(3), Decimal(3), "3", "3.0", "003"]
    assert encoded([3, 5], [*threes, 4, "4"], categorical="c") == [1] * 7 + [0, 0]
    assert encoded(["007", "12", "x"], [7, 12.0, "7", 8]) == [1, 2, 0, 0]
    assert encoded([3, "3", "x"], [3, "3"], categorical="c") == [1, 1]
    assert encoded([False, True], ["TRUE", "false", 1, np.False_]) == [2, 1, 2, 1]
    assert encoded(["FALSE", "TRUE"], [True, False]) == [2, 1]
    assert encoded(np.float32([0.1, 0.2]), [0.2, "0.1"], categorical="c") == [2, 1]


def test_the_category_dtype_makes_codes():
    frame = pd.DataFrame({"a": pd.Categorical([5, 7, 5]), "b": pd.cut([1, 2, 9], [0, 5, 10])})
    assert Coding.learn(frame).encode(frame)[0].tolist() == [[1, 1], [2, 1], [1, 2]]


DICTIONARY = pa.array([5, 9, 7, 5]).dictionary_encode()


@pytest.mark.parametrize(
    "frame",
    [
        {"a": pd.Categorical([5, 9, 7, 5])},
        {"a": pd.Series([5, 9, 7, 5], dtype="category")},
        {"a": DICTIONARY},
        pa.table({"a": DICTIONARY}),
        pa.record_batch({"a": DICTIONARY}),
        pa.table({"a": DICTIONARY}).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_numbers_that_are_declared_categories_are_codes_wherever_they_are(frame):
    assert Coding.learn(frame).encode(frame)[0].ravel().tolist() == [1, 3, 2, 1]


def test_an_interval_matches_however_pandas_spells_its_ends():
    frame = pd.DataFrame({"age": pd.cut([10, 30, np.nan, 70], [0, 18, 65, 100])})
    for training in frame, frame.to_dict("records"), frame.astype(object).dropna().astype(str):
        for x in frame, frame.to_dict("records"):
            assert Coding.learn(training).encode(x)[0].ravel().tolist() == [1, 2, 0, 3]


def test_rare_categories_share_a_slot():
    assert Coding.learn({"c": list("abcdef")}).slots == (7,)
    assert encoded(["a"] * 991 + ["b"] * 5 + ["c"] * 4, list("abcd")) == [1, 2, 0, 0]
    assert encoded(list("aab"), list("ab"), min_count=2) == [1, 0]


@pytest.mark.parametrize(
    ("training", "cell", "message"),
    [
        ([1, 2], "three", "text in a column of numbers"),
        ([1, 2], "3 kg", "in kg, but the column is in no unit"),
        ([1, 2], np.inf, "not finite"),
        ([1, 2], 10**400, "too large for float64"),
        ([1, 2], np.timedelta64(1, "ns"), "a duration in a column of numbers"),
        (["2020-01-01"], 5, "is no date"),
        (["2020-01-01"], "2020-02-30", "is no date"),
        (["2020-01-01"], "01/02/2020", "its day or its month first"),
        (["2020-01-01"], "2020-01-01T00:00Z", "has a time zone"),
        (["2020-01-01T00:00Z"], "2020-01-01", "has no time zone"),
        ([datetime.timedelta(1)], 5, "is no duration"),
        (["10:30"], "noon", "is no time of day"),
        ([1, 2], 1j, "of type complex"),
        (["a"], {}, "of type dict"),
        (["a"], 1, "held text in training"),
        ([True], "yes", "held numbers or booleans"),
        (["07", "7"], 7, "may mean '07' or '7'"),
        (["1"], float(BIG), "last digits"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_cell_is_named(training, cell, message):
    coding = Coding.learn({"c": training})
    for x, row in (({"c": cell}, 0), ({"c": [None, cell]}, 1)):
        pattern = f"test: row {row}, column 'c', holds .*{message}"
        with pytest.raises((TypeError, ValueError), match=pattern):
            coding.encode(x, "test")


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (OBJECTS.drop(columns="job"), "x has no column 'job'"),
        ({"age": 1}, "x has no column 'job', 'pay'"),
        ([RECORDS[0], {"age": 1}], "x: row 1 has no column 'job'"),
        (pd.concat([OBJECTS, OBJECTS["pay"]], axis=1), "two columns named 'pay'"),
        (DATA | {"pay": [1]}, "'pay' has 1 rows, but column 'age' has 4"),
        (RECORDS[0] | {"job": ["a"]}, "column 'job', holds .* of type list"),
        ([[1, 2]], "row 0 must be a dict"),
        (np.zeros((2, 3)), r"shape \(rows, 5\)"),
        (pl.LazyFrame(DATA), r"x\.collect\(\)"),
        (None, "got NoneType"),
    ],
)
def test_a_bad_table_is_refused(coding, x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        coding.encode(x)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({}, {}, "no columns"),
        ({"a": []}, {}, "zero rows"),
        ({"a": 1}, {}, "'a' must be a list"),
        ({"a": np.ones((2, 2))}, {}, "1-D array"),
        ({"a": [1, "x"]}, {}, "frame: row 1, column 'a'.*categorical="),
        ({"a": np.array([1, np.inf])}, {}, "row 1, column 'a', holds inf"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "two columns named 'a'"),
        ([{"a": 1}, {"a": 1, "b": 2}], {}, "row 0 has no column 'b'"),
        (DATA, {"categorical": ["jobs"]}, "categorical names 'jobs'"),
        (DATA, {"min_count": 0}, "min_count must be at least 1"),
        (DATA, {"bins": -1}, "bins must be at least 0"),
        ({"Unnamed: 0": [0, 1]}, {}, "only numbers its rows"),
    ],
)
def test_a_bad_frame_is_not_learned(frame, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Coding.learn(frame, **options)


def test_a_coding_is_plain_data(coding):
    record = json.loads(json.dumps(coding.description(), allow_nan=False))
    for twin in (Coding.from_description(record), pickle.loads(pickle.dumps(coding))):
        assert twin == coding
        assert_array_equal(twin.encode(DATA)[0], ENCODED)
    with pytest.raises(dataclasses.FrozenInstanceError):
        coding.names = ()


def damaged(record):
    yield from (None, [], {}, {"columns": []}, {"columns": [1]}, record | {"more": 1})
    yield {"columns": record["columns"] * 2}
    for entry in record["columns"]:
        for key in entry:
            if key != "is_unused":  # which older files lack
                yield {"columns": [{k: v for k, v in entry.items() if k != key}]}
            for junk in (None, {}, [[]], [None], [1, 1.0], [np.nan], np.nan, 10**400):
                yield {"columns": [entry | {key: junk}]}
    for scale in (
        ["value", 0, -1],
        ["year", 0, 1],
        ["value", 0, 1, 2, 1],
        ["value", 0, 1, 0, 1, [0, 1]],
    ):
        yield {"columns": [record["columns"][0] | {"scales": [scale]}]}


def test_a_damaged_description_is_refused(coding):
    for record in damaged(coding.description()):
        with pytest.raises((TypeError, ValueError), match="table's"):
            Coding.from_description(record)


def test_a_column_of_format_2_is_neither_clipped_nor_binned():
    column = {"kind": "numeric", "name": "c", "mean": 1, "scale": 0.5, "flagged": False}
    coding = Coding.from_description({"columns": [column]})
    assert coding.encode({"c": [2, 1001]})[0].tolist() == [[2], [2000]] and not len(coding.bins())
    for x in {"c": 1e39}, {"c": [1e39]}:
        with pytest.raises(ValueError, match="too large for float32 once standardised"):
            coding.encode(x)


def test_slots_are_limited(coding, monkeypatch):
    monkeypatch.setattr(categorical, "MAX_SLOTS", 2)
    with pytest.raises(ValueError, match="at most 1 values"):
        Coding.from_description(coding.description())
    with pytest.raises(ValueError, match="raise min_count"):
        Coding.learn(DATA)


def test_polars_needs_neither_pandas_nor_arrow():
    script = (
        "import sys; sys.modules['pandas'] = sys.modules['pyarrow'] = None\n"
        "from jitnet.data.table import Coding\n"
        "assert 'polars' not in sys.modules\n"
        f"import polars; frame = polars.DataFrame({DATA})\n"
        "Coding.learn(frame).encode(frame)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
