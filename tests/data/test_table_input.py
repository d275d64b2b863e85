"""Nets that take a `Table`, from the frame to the saved file."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close

ROWS = 240
RNG = np.random.default_rng(0)
AGES, PAY = RNG.normal(40, 10, ROWS), RNG.normal(3e4, 5e3, ROWS)
COLUMNS = {
    "age": [None if row % 7 == 3 else age for row, age in enumerate(AGES.tolist())],
    "job": RNG.choice(np.array(["cook", "nurse", "pilot", None]), ROWS).tolist(),
    "pay": PAY.tolist(),
    "city": RNG.choice(["Bath", "Leeds"], ROWS).tolist(),
}
USERS = RNG.integers(0, 9, ROWS)
LABELS = ((np.array(COLUMNS["job"]) == "cook") ^ (PAY > 3e4)).astype(int)


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def library(name):
    return pytest.importorskip(name, reason=f"{name} is not installed")


FORMS = {
    "dict": dict,
    "records": records,
    "pandas": lambda columns: library("pandas").DataFrame(columns),
    "nullable pandas": lambda columns: library("pandas").DataFrame(columns).convert_dtypes(),
    "polars": lambda columns: library("polars").DataFrame(columns),
    "arrow": lambda columns: library("pyarrow").table(columns),
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def part(rows, columns=COLUMNS):
    return {name: cells[rows] for name, cells in columns.items()}


def row_net(table=None, **options):
    layers = [jn.Dense(16, activation="tanh"), jn.Dense(2)]
    options = {"loss": "cross_entropy", "seed": 0} | options
    return jn.Net(table or jn.Table(COLUMNS), layers, **options)


def graph_net():
    table, user = jn.Table(COLUMNS), jn.Input(ids=9)
    joined = jn.Concat()(jn.Dense(5, activation="tanh")(table), table, jn.Embedding(3)(user))
    inputs = {"facts": table, "user": user}
    return jn.Net.from_graph(inputs, jn.Dense(2)(joined), loss="cross_entropy", seed=0)


WITH_USERS = COLUMNS | {"user": USERS.tolist()}
every_net = pytest.mark.parametrize("make", [row_net, graph_net])


def trained(net, x=WITH_USERS, epochs=2):
    trainer = jn.Trainer(net, jn.Adam(0.02))
    trainer.fit(x, LABELS, epochs=epochs)
    return trainer


def two_bins(values):
    """Those below and above the median, by interpolation. A gap is at the mean."""
    edges = np.nanquantile(values, [0, 0.5, 1], method="lower")
    fills = np.column_stack([np.interp(values, edges, y) for y in ([0, 1, 1], [0, 0, 1])])
    at_mean = [np.interp(np.nanmean(values), edges, y) for y in ([0, 1, 1], [0, 0, 1])]
    return (np.where(np.isnan(fills), at_mean, fills) - np.nanmean(fills, axis=0)) / 2


def loss_in_float64(params):
    """The whole of `row_net` on a Table with two bins, from the raw cells on."""
    shapes = (4, 3), (3, 3), (13, 16), (16,), (16, 2), (2,)
    pieces = np.split(params, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    jobs, cities, w1, b1, w2, b2 = map(np.reshape, pieces, shapes)
    ages = np.array(COLUMNS["age"], float)
    x = np.column_stack(
        [
            np.nan_to_num((ages - np.nanmean(ages)) / np.nanstd(ages)),
            (PAY - PAY.mean()) / PAY.std(),
            np.isnan(ages),
            jobs[[[None, "cook", "nurse", "pilot"].index(job) for job in COLUMNS["job"]]],
            cities[[[None, "Bath", "Leeds"].index(city) for city in COLUMNS["city"]]],
            two_bins(ages),
            two_bins(PAY),
        ]
    )
    z = np.tanh(x @ w1 + b1) @ w2 + b2
    return np.mean(np.logaddexp(*z.T) - z[np.arange(ROWS), LABELS])


def test_the_loss_and_gradient_are_those_of_float64():
    net = row_net(jn.Table(COLUMNS, bins=2))
    params = net.params.astype(np.float64)
    steps = 1e-6 * np.eye(params.size)
    slopes = [(loss_in_float64(params + h) - loss_in_float64(params - h)) / 2e-6 for h in steps]

    gradient, score = net.gradient_and_score(COLUMNS, LABELS)
    assert_close([score, net.mean_loss(COLUMNS, LABELS)], [loss_in_float64(params)] * 2)
    assert_close(gradient.flat, slopes)
    jn.Trainer(net, jn.SGD(1.0, momentum=0), batch_size=ROWS).fit(COLUMNS, LABELS)
    assert_close(params - net.params, slopes)


@pytest.mark.parametrize("lazy", [False, True])
def test_many_columns_are_stacked_and_learn_as_separate_ones_do(lazy, monkeypatch, tmp_path):
    rng, sizes = np.random.default_rng(0), [2, 9, 3, 2] * 26 + [30]
    x = {f"c{i}": rng.permutation(np.arange(ROWS) % n).astype(str) for i, n in enumerate(sizes)}
    x["pay"] = PAY
    stacked = row_net(jn.Table(x, categorical=list(x)[:-1]))
    monkeypatch.setattr("jitnet.data.table_input.MOST_SEPARATE_EMBEDDINGS", 1000)
    separate = row_net(jn.Table(x, categorical=list(x)[:-1]))
    monkeypatch.undo()

    def as_stacked(net):
        tables, (w, b) = list(net.layers[0].params.values()), net.layers[1].params.values()
        rows = np.split(w, np.cumsum([1, *(table.shape[1] for table in tables)]))
        order = np.argsort([table.shape[1] for table in tables], kind="stable")
        w = rows[0], *(rows[1 + i] for i in order), rows[-1]
        arrays = *(tables[i] for i in order), *w, b, *net.layers[-1].params.values()
        return np.concatenate([array.ravel() for array in arrays])

    assert len(stacked.layers[0].params) == 3
    stacked.params = as_stacked(separate)
    for net in stacked, separate:
        jn.Trainer(net, jn.SGD(0.1, momentum=0), lazy=lazy).fit(x, LABELS, epochs=2)
        jn.save(net, tmp_path / "net.safetensors")
        assert_close(jn.Predictor(tmp_path / "net.safetensors").predict(x), stacked.predict(x))
    assert_close(stacked.params, as_stacked(separate))
    assert "c104" in separate.summary() and "Embedding(8)" in stacked.summary()
    for net in stacked, separate:
        net.params = net.gradient_and_score(x, LABELS)[0].flat
    assert_close(stacked.params, as_stacked(separate))


@every_net
def test_check_gradients_takes_its_rows(make):
    assert jn.check_gradients(make(), part(slice(6), WITH_USERS), LABELS[:6]) < 1e-3


@every_form
def test_it_learns_from_a_raw_frame_and_classifies_a_record(form):
    net = row_net(jn.Table(form(COLUMNS)))
    history = jn.Trainer(net, jn.Adam(0.03)).fit(
        form(COLUMNS), np.array(["no", "yes"])[LABELS], epochs=40, validation=0.1, metrics=["auc"]
    )
    assert history["val_auc"][-1] > 0.95
    record = {"pay": 2e4, "age": None, "city": "York"}
    answers = [jn.Predictor(net).classify(record | {"job": job}) for job in ("cook", "pilot")]
    assert answers == ["yes", "no"]


@every_net
@every_form
def test_every_form_gives_the_same_bits_whatever_the_order_of_its_columns(make, form):
    expected, net = trained(make()).net, make()
    x = form(dict(reversed(WITH_USERS.items())) | {"notes": ["-"] * ROWS})
    trained(net, x)
    assert net.params.tobytes() == expected.params.tobytes()
    assert (net.predict(x) == expected.predict(WITH_USERS)).all()
    assert net.evaluate(x, LABELS).accuracy == np.mean(net.classify(x) == LABELS)


@every_net
def test_one_record_or_row_gives_one_answer(make):
    net = make()
    expected = net.predict(WITH_USERS)[3]
    for one in records(WITH_USERS)[3], FORMS["pandas"](WITH_USERS).iloc[3]:
        for got in net.predict(one), jn.Predictor(net).predict(one):
            assert got.shape == (2,)
            assert_close(got, expected)
    assert net.predict(records(WITH_USERS)[3:4]).shape == (1, 2)


def test_a_graph_also_takes_its_table_by_name_and_names_what_is_missing():
    net = graph_net()
    assert (net.predict({"facts": COLUMNS, "user": USERS}) == net.predict(WITH_USERS)).all()
    without_pay = {name: cells for name, cells in WITH_USERS.items() if name != "pay"}
    for x, message in [
        (COLUMNS, "no column 'user'"),
        (records(COLUMNS), "row 0 has no column 'user'"),
        (without_pay, "no column 'pay'"),
        ({"fact": COLUMNS, "user": USERS}, "lacks 'facts' and has the unknown key 'fact'"),
        ({"facts": COLUMNS, "user": USERS[:5]}, "'facts' has 240, 'user' has 5"),
        (WITH_USERS | {"user": USERS + 1}, "holds the id 9"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.predict(x)


@every_net
@every_form
def test_batches_of_frames_train_as_one_frame_does(make, form):
    spans = [slice(start, start + 32) for start in range(0, ROWS, 32)]
    batches = [(form(part(rows, WITH_USERS)), LABELS[rows]) for rows in spans]
    whole, fed, stepped = (jn.Trainer(make(), jn.Adam()) for _ in range(3))
    expected = whole.fit(WITH_USERS, LABELS, shuffle=False, validation=(WITH_USERS, LABELS))
    assert_close(fed.fit(batches, validation=batches)["val_loss"], expected["val_loss"])
    for batch in batches:
        stepped.step(*batch)
    assert fed.net.params.tobytes() == stepped.net.params.tobytes() == whole.net.params.tobytes()


@every_net
def test_a_saved_or_pickled_trainer_goes_on_exactly(make, tmp_path):
    trainer = trained(make())
    jn.save(trainer, tmp_path / "trainer.safetensors")
    jn.save(trainer.net, tmp_path / "net.safetensors")
    expected = trainer.net.predict(WITH_USERS)
    for net in jn.load(tmp_path / "net.safetensors"), copy.deepcopy(trainer.net):
        assert (net.predict(WITH_USERS) == expected).all()
        assert net.summary() == trainer.net.summary()
    others = jn.load_trainer(tmp_path / "trainer.safetensors"), pickle.loads(pickle.dumps(trainer))
    for each in trainer, *others:
        each.fit(WITH_USERS, LABELS)
        assert each.net.params.tobytes() == trainer.net.params.tobytes()


@every_net
def test_a_predictor_serves_records_on_threads(make):
    net = trained(make()).net
    predictor = pickle.loads(pickle.dumps(jn.Predictor(net)))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(predictor.predict, records(WITH_USERS)))
    assert_close(answers, net.predict(WITH_USERS))


def test_two_nets_of_one_table_share_no_weights():
    table = jn.Table(COLUMNS)
    first, second = row_net(table), row_net(table)
    before = second.params.copy()
    trained(first)
    assert (first.layers[0].params["columns.0.W"] != second.layers[0].params["columns.0.W"]).all()
    for untrained in second, row_net(table), row_net(first.inputs):
        assert (untrained.params == before).all()


def test_layers_that_were_trained_behind_another_table_need_weights_said():
    net = trained(row_net()).net
    with pytest.raises(ValueError, match="trained in another net"):
        jn.Net(jn.Table(COLUMNS), net.layers[1:])
    kept = jn.Net(net.inputs, net.layers, loss=net.loss, weights="keep")
    assert (kept.predict(COLUMNS) == net.predict(COLUMNS)).all()


def test_embeddings_refuse_a_table_with_other_categories():
    other = jn.Table(COLUMNS | {"city": ["Bath", "Leeds", "York"] * (ROWS // 3)})
    with pytest.raises(ValueError, match="made for another Table"):
        jn.Net(other, row_net().layers)


@pytest.mark.parametrize(
    ("names", "y"),
    [
        (["pay"], PAY > 3e4),
        (["age", "pay"], PAY > 3e4),
        (["job"], np.array(COLUMNS["job"]) == "cook"),
        (["job", "city"], np.array(COLUMNS["city"]) == "Bath"),
    ],
)
def test_only_numbers_or_only_categories(names, y, tmp_path):
    x = {name: COLUMNS[name] for name in names}
    net = row_net(jn.Table(x))
    jn.Trainer(net, jn.Adam(0.03)).fit(x, y.astype(int), epochs=10)
    jn.save(net, tmp_path / "net.safetensors")
    assert np.mean(jn.load(tmp_path / "net.safetensors").classify(x) == y) > 0.95


def test_a_bad_cell_is_named_and_changes_nothing():
    net = row_net()
    before, bad = net.params.copy(), COLUMNS | {"pay": [*PAY[:-1], "lots"]}
    with pytest.raises(TypeError, match="row 239, column 'pay', holds 'lots'"):
        trained(net, bad)
    assert (net.params == before).all()


def test_the_summary_counts_each_columns_embedding_under_its_name():
    lines = [" ".join(line.split()) for line in row_net().summary().splitlines()]
    assert lines[2:6] == [
        "input (5,)",
        "0 TableEmbedding (57,) 0",
        "columns.0 Embedding(3) of 'job' (3,) 12",
        "columns.1 Embedding(3) of 'city' (3,) 9",
    ]
    assert lines[-1] == "total 983"


@pytest.mark.parametrize("name", ["net.onnx", "net.json"])
@every_net
def test_other_formats_refuse_it_by_name(make, name, tmp_path):
    with pytest.raises(ValueError, match=r"cannot express a Table.*safetensors"):
        jn.save(make(), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_zero_rows_are_predicted_but_not_trained_on():
    columns = {"age": [30.0, None, 50.0], "job": ["cook", "cook", None], "new": [True, False, True]}
    net = jn.Net(jn.Table(columns), [jn.Dense(2)], loss="cross_entropy", seed=0)
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    frames = pd.DataFrame(columns)[:0], pl.DataFrame(columns)[:0]
    for x in *frames, {name: [] for name in columns}, [], np.zeros((0, 3)):
        assert (net.predict(x).shape, net.classify(x).shape) == ((0, 2), (0,))
        with pytest.raises(ValueError, match="zero rows"):
            jn.Trainer(net, jn.Adam()).fit(x, [])
