"""What a Table makes of dates, quantities written as text, row numbers and wild cells."""

import datetime as dt
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitnet as jn
from jitnet.data.table import Coding

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
ROWS = 600
MOMENTS = pd.Series(pd.to_datetime(RNG.integers(-(10**7), 10**8, ROWS), unit="s"))
DAYS = MOMENTS.dt.floor("D")
AMOUNTS = RNG.integers(-5000, 900_000, ROWS)


def coded(training, cells=None):
    """Encode one column as a batch, and check that its first cells alone give the same."""
    coding = Coding.learn({"c": training})
    cells = training if cells is None else cells
    batch, _ = coding.encode({"c": cells})
    alone = cells.to_pylist() if hasattr(cells, "to_pylist") else list(cells)
    assert_allclose(batch[:9], [coding.encode({"c": c})[0][0] for c in alone[:9]], atol=1e-6)
    return batch


def standardised(*columns):
    values = np.column_stack(columns).astype(float)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def test_a_date_is_a_trend_and_its_calendar_parts():
    parts = MOMENTS.dt
    expected = MOMENTS.astype("int64"), parts.month, parts.day, parts.day_of_week, parts.hour
    assert_allclose(coded(MOMENTS), standardised(*expected), atol=1e-6)


def test_parts_that_the_data_does_not_go_round_are_left_out():
    scales = Coding.learn({"c": pd.date_range("2024-03-20", periods=30)}).scales
    assert [scale.part for scale in scales] == ["value", "weekday"]


SPELLINGS = {
    "seconds": DAYS.to_numpy("M8[s]"),
    "nanoseconds": DAYS.to_numpy("M8[ns]"),
    "days": DAYS.to_numpy().astype("M8[D]"),
    "dates": DAYS.dt.date.tolist(),
    "timestamps": DAYS.tolist(),
    "periods": DAYS.dt.to_period("D"),
    "polars date": pl.Series(DAYS.dt.date.tolist()),
    "polars datetime": pl.Series(DAYS.to_numpy("M8[ms]")),
    "arrow date": pa.array(DAYS.dt.date.tolist()),
    "arrow timestamp": pa.chunked_array([DAYS.to_numpy("M8[s]")]),
    **{
        form: DAYS.dt.strftime(form)
        for form in ("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.000", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y")
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_day_is_one_instant_however_it_comes(spelling):
    expected = coded(DAYS)
    assert_array_equal(coded(SPELLINGS[spelling]), expected)
    assert_array_equal(coded(DAYS, SPELLINGS[spelling]), expected)


@pytest.mark.parametrize("form", ["%m/%d/%Y %I:%M:%S %p", "%d/%m/%y %H:%M:%S", "%d.%m.%Y %H:%M:%S"])
def test_the_order_of_day_and_month_follows_from_the_column(form):
    assert_array_equal(coded(MOMENTS.dt.strftime(form)), coded(MOMENTS))


def test_dates_that_could_be_read_two_ways_are_refused():
    texts = [f"{a}/{b}/2024" for a in range(1, 13) for b in range(1, 13)]
    with pytest.raises(ValueError, match=r"column 'c'.*its day or its month first"):
        Coding.learn({"c": texts})


def test_a_zoned_date_is_one_instant_in_any_zone():
    utc = MOMENTS.dt.tz_localize("UTC")
    elsewhere = utc.dt.tz_convert(dt.timezone(-dt.timedelta(hours=3.5)))
    for cells in elsewhere, [each.isoformat() for each in elsewhere], pl.Series(utc.tolist()):
        assert_array_equal(coded(utc, cells), coded(MOMENTS))


def test_a_missing_date_is_flagged():
    for cells in DAYS.where(DAYS.index > 0), ["", *SPELLINGS["%Y-%m-%d"][1:]]:
        rows = coded(cells)
        assert rows[0].tolist() == [0, 0, 0, 0, 1] and not rows[1:, -1].any()


def test_durations_and_times_of_day():
    spans = MOMENTS - MOMENTS[0]
    expected = standardised(spans.dt.total_seconds())
    for cells in spans, spans.tolist(), spans.astype(str), pl.Series(spans.to_numpy("m8[ms]")):
        assert_allclose(coded(cells), expected, atol=1e-6)
    assert_array_equal(coded(spans, ["P1DT2H30M"]), coded(spans, [dt.timedelta(hours=26.5)]))
    expected = standardised((MOMENTS - DAYS).dt.total_seconds(), MOMENTS.dt.hour)
    for cells in MOMENTS.dt.time, MOMENTS.dt.strftime("%H:%M:%S"):
        assert_allclose(coded(cells), expected, atol=1e-6)


@pytest.mark.parametrize("form", ["${:,}", "{:,} kg", "{}%", "{}", "{:,.2f}"])
def test_quantities_as_text_are_their_numbers(form):
    texts = [form.format(amount) for amount in AMOUNTS]
    assert_array_equal(coded(texts), coded(AMOUNTS))
    assert_array_equal(coded(texts, AMOUNTS), coded(AMOUNTS))


def test_a_word_for_a_gap_does_not_turn_measurements_into_categories():
    ages = RNG.integers(20, 30, ROWS).tolist()
    for word in " ", "?", "N/A":
        assert_array_equal(coded([word, *map(str, ages)]), coded([None, *ages]))


@pytest.mark.parametrize("stray", ["ask", "3 kg", "1,5", "$1.2M"])
def test_quantities_that_cannot_all_be_read_are_refused_by_name(stray):
    with pytest.raises((TypeError, ValueError), match="row 600, column 'c'"):
        Coding.learn({"c": [*(f"${amount:,}" for amount in AMOUNTS), stray]})


@pytest.mark.parametrize(
    "codes", [["007", "12", "13"], ["1", "2", "3"], ["1 year", "2 years", "10+ years"], ["1.2.3"]]
)
def test_text_that_works_as_categories_stays_so(codes):
    assert Coding.learn({"c": codes * 50}).slots == (len(codes) + 1,)


@pytest.mark.parametrize("rows", [30, ROWS])
def test_free_text_is_named_in_a_warning_and_in_the_summary(rows):
    frame = {"note": [f"note {i}" for i in range(rows)], "pay": AMOUNTS[:rows]}
    with pytest.warns(UserWarning, match="'note' goes unused"):
        table = jn.Table(frame)
    assert table._coding.slots == (1,)
    assert "unused: 'note'" in jn.Net(table, [jn.Dense(1)]).summary()


@pytest.mark.parametrize("name", ["Unnamed: 0", "", "index", "id", "PassengerId", "row_number"])
def test_row_numbers_are_not_read(name):
    frame = pd.DataFrame({name: np.arange(ROWS), "pay": AMOUNTS}).sample(frac=0.7, random_state=0)
    table = jn.Table(frame)
    net = jn.Net(table, [jn.Dense(1)], seed=0)
    assert table.columns == ("pay",) and f"unused: {name!r}" in net.summary()
    for x in frame[["pay"]], frame.to_numpy(), frame[["pay"]].to_numpy():
        assert_array_equal(net.predict(x), net.predict(frame))
    assert name in jn.Table(frame, categorical=[name], min_count=1).columns


def test_a_saved_index_cannot_give_sorted_labels_away():
    frame = pd.read_csv(io.StringIO(pd.DataFrame({"noise": RNG.normal(size=ROWS)}).to_csv()))
    net = jn.Net(jn.Table(frame), [jn.Dense(2)], loss="cross_entropy", seed=0)
    y = np.arange(ROWS) * 2 // ROWS
    history = jn.Trainer(net, jn.Adam(0.03)).fit(frame, y, epochs=10, validation=0.3)
    assert history["val_accuracy"][-1] < 0.6


def test_numbers_that_only_look_like_row_numbers_are_read():
    frame = {"year": np.arange(ROWS), "shop_id": AMOUNTS % 9, "index": AMOUNTS / 7, "paid": AMOUNTS}
    assert jn.Table(frame).columns == tuple(frame)


@pytest.mark.parametrize("share", [0.002, 0.05])
@pytest.mark.parametrize("wild", [99_999_999, -9999, 1e300])
@pytest.mark.parametrize("zeros", [0, 0.7])
def test_a_few_wild_cells_neither_flatten_nor_swamp_their_column(share, wild, zeros):
    values = RNG.normal(50, 10, ROWS) * (RNG.random(ROWS) > zeros)
    count = max(round(share * ROWS), 1)
    values[:count] = wild
    numbers = coded(values)[:, 0]
    assert numbers[count:].std() > 0.5 and abs(numbers).max() < 10
    assert np.corrcoef(numbers[count:], values[count:])[0, 1] > 0.9999
    assert abs(coded(values, [1e30, -1e30])).max() < 10


def test_a_long_tail_is_not_cut():
    values = RNG.lognormal(0, 1.5, ROWS)
    assert_allclose(coded(values), standardised(values), atol=1e-5)


def test_bins_let_a_linear_net_learn_a_curve():
    x = RNG.uniform(-3, 3, ROWS)
    errors = []
    for bins in 0, None:
        net = jn.Net(jn.Table({"x": x}, bins=bins), [jn.Dense(1)], loss="mse", seed=0)
        jn.Trainer(net, jn.Adam(0.05)).fit({"x": x}, np.cos(2 * x), epochs=40)
        errors.append(net.mean_loss({"x": x}, np.cos(2 * x)))
    assert errors[0] > 0.4 and errors[1] < 0.01


@pytest.mark.parametrize("bins", [1, 4, 5, 24])
@pytest.mark.parametrize("ties", [[0.0], [-9.0, 0.0, 1.0, 9.0]])
def test_ties_waste_no_bins_and_add_none(bins, ties):
    x = np.append(np.linspace(-2.005, 2.005, 100), np.repeat(ties, 1000))
    (scale,) = Coding.learn({"x": x}, bins=bins).scales
    edges = np.array(scale.edges) * scale.deviation + scale.mean
    assert_allclose(edges[[0, -1]], [x.min(), x.max()], rtol=1e-5)
    assert len(edges) <= bins + 1
    if bins == 24:  # the tie at 0 is set apart from its neighbours
        assert len(edges) > 20 and np.count_nonzero(abs(edges) < 0.03) == 3


def test_the_rare_values_of_a_column_of_zeros_do_not_swamp_the_others():
    x = {"pool": np.append(np.zeros(997), [400, 500, 600])}
    assert Coding.learn(x).encode(x)[0].max() == pytest.approx(5)
    assert Coding.learn(x, bins=0).encode(x)[0].std() == pytest.approx(1)


def test_what_read_table_gives_is_read_as_the_frame_is(tmp_path):
    frame = pd.DataFrame({"sold": DAYS, "price": AMOUNTS, "label": AMOUNTS % 2})
    written = frame.assign(price=frame["price"].map("${:,}".format))
    written.to_csv(tmp_path / "sales.csv", date_format="%d/%m/%Y")
    columns, _ = jn.datasets.read_table(tmp_path / "sales.csv")
    assert Coding.learn(columns) == Coding.learn(frame[["sold", "price"]])
