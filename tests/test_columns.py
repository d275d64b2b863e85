"""Frames that a net reads by position: their names are kept and checked, their cells never kept."""

import copy
import datetime
import pickle
import subprocess
import sys

import numpy as np
import pytest

import jitnet as jn

pd, pl, pa = (pytest.importorskip(name) for name in ("pandas", "polars", "pyarrow"))
FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
FRAMES["batch"] = pa.record_batch
A, B = np.random.default_rng(0).normal(size=(2, 12))
X, SWAPPED = pd.DataFrame({"a": A, "b": B}), pd.DataFrame({"b": B, "a": A})


@pytest.fixture(params=FRAMES)
def frame(request):
    return FRAMES[request.param]


def fitted(net, x, y, **options):
    jn.Trainer(net, jn.SGD(0.1)).fit(x, y, **options)
    return net


def row(outputs=1):
    return jn.Net(2, [jn.Rescale(2), jn.Dense(3), jn.Dense(outputs)], loss="mse", seed=0)


def misordered(what="x"):
    return pytest.raises(ValueError, match=rf"{what}.*columns differ .* in another order")


def twins(net, folder):
    jn.save(net, folder / "net.safetensors")
    loaded = jn.load(folder / "net.safetensors")
    return net, loaded, pickle.loads(pickle.dumps(net)), copy.deepcopy(net)


def test_every_kind_of_frame_trains_as_its_array_does(frame, tmp_path):
    x, y = frame({"a": A, "b": B}), frame({"p": B, "q": A})
    net = fitted(row(2), x, y, validation=(x, y))
    expected = fitted(row(2), np.c_[A, B], np.c_[B, A]).predict(np.c_[A, B])
    for twin in twins(net, tmp_path):
        assert (twin.columns, twin.target_columns) == (("a", "b"), ("p", "q"))
        np.testing.assert_array_equal(twin.predict(x), expected)
        with misordered():
            twin.predict(frame({"b": B, "a": A}))
        with misordered("y"):
            twin.evaluate(x, frame({"q": A, "p": B}))
    with pytest.raises(ValueError, match="row 1, column 'b', holds NaN"):
        net.predict(frame({"a": [1.0, 2.0], "b": [1.0, None]}))


def test_each_input_keeps_its_own_columns(tmp_path):
    left, right, tower = jn.Input(2), jn.Input(2), jn.Block([jn.Dense(3)])
    ends = {"sum": jn.Add()(tower(left), last := tower(right)), "last": jn.Dense(1)(last)}
    net = jn.Net.from_graph({"left": left, "right": right}, ends, loss={"last": "mse"})
    x = {"left": X, "right": SWAPPED}
    for twin in twins(fitted(net, x, A), tmp_path):
        assert twin.columns == {"left": ("a", "b"), "right": ("b", "a")}
        with misordered(r"x\['right'\]"):
            jn.Predictor(twin).predict(x | {"right": X})
        assert twin.subnet("right", "last").columns == ("b", "a")
        head = jn.Dense(1)(twin.outputs["sum"])
        assert jn.Net.from_graph(twin.inputs, head, weights="keep").columns == twin.columns


def test_columns_go_where_the_weights_that_they_trained_go(tmp_path):
    for net in twins(fitted(row(2), X, X), tmp_path):
        body = net.layers[:-1]
        for layers in [*body, jn.Dense(2)], [jn.Dropout(0.1), jn.Block(body[1:])]:
            tuned = jn.Net(2, layers, weights="keep")
            assert (tuned.columns, tuned.target_columns) == (("a", "b"), None)
        assert jn.Net(2, net.layers, weights="keep").target_columns == ("a", "b")
        assert jn.Net(2, net.layers, weights="fresh").columns is None
        assert jn.Net(2, [body[0], jn.Dense(1)]).columns is None
        end = net.subnet(net.layers[1], net.outputs)
        assert (end.columns, end.target_columns) == (None, ("a", "b"))


def test_batches_give_their_columns_to_the_net_and_its_validation():
    assert fitted(row(2), [(X, SWAPPED)], None).target_columns == ("b", "a")
    with misordered():
        fitted(row(), [(X, A)], None, validation=(SWAPPED, A))


def test_other_columns_need_the_users_word():
    net, renamed = fitted(row(), X, A), X.set_axis(["c", "d"], axis=1)
    with pytest.raises(ValueError, match=r"missing \['a', 'b'\].*set net\.columns = None"):
        fitted(net, renamed, A)
    net.columns = None
    assert fitted(net, renamed, A).columns == ("c", "d")


def test_own_loops_sequences_and_numbered_columns_are_checked_too():
    stepped, passed = row(), row()
    jn.Trainer(stepped, jn.SGD()).step(X, A)
    passed.forward(X, train=True)
    assert stepped.columns == passed.columns == ("a", "b")
    net = jn.Net(jn.Input(2, sequence=True), [jn.GRU(1)], loss="mse")
    fitted(net, [X, X[:3]], [0, 1])
    for use in net.predict, jn.Predictor(net).session().feed, lambda x: net.predict([X, x]):
        with misordered():
            use(SWAPPED)
    years = X.set_axis([2019, 2020], axis=1)
    with misordered():
        fitted(row(), years, A).predict(years[[2020, 2019]])
    assert fitted(row(), pd.DataFrame(X.to_numpy()), A).columns is None


def test_one_frame_serves_named_inputs_and_outputs(frame):
    def new_net():
        size, user = jn.Input(1), jn.Input(ids=12)
        both = jn.Concat()(size, jn.Embedding(2)(user))
        ends = {"price": jn.Dense(1)(both), "kind": jn.Dense(2)(both)}
        losses = {"price": "mse", "kind": "cross_entropy"}
        return jn.Net.from_graph({"size": size, "user": user}, ends, loss=losses, seed=0)

    x, y = {"size": A, "user": np.arange(12)}, {"kind": ["new", "used"] * 6, "price": B}
    whole = frame(y | x)
    net = fitted(new_net(), whole, whole)
    np.testing.assert_array_equal(net.params, fitted(new_net(), x, y).params)
    assert net.classes == {"kind": ("new", "used")}
    with pytest.raises(ValueError, match="y lacks 'price'"):
        net.evaluate(whole, frame({"kind": y["kind"]}))


@pytest.mark.parametrize(
    "cell",
    [
        datetime.date(2020, 1, 1),
        datetime.datetime(2020, 1, 1),
        datetime.time(1),
        datetime.timedelta(1),
    ],
)
def test_a_time_is_no_number(frame, cell):
    given = frame({"a": [1, 2], "when": [cell, cell]})
    with pytest.raises(TypeError, match="column 'when'"):
        row().predict(given)
    with pytest.raises(TypeError, match="column 'when'"):
        row(2).evaluate(np.eye(2), given)


def test_categories_and_row_numbers_are_no_quantities(frame):
    with pytest.raises(ValueError, match="'Unnamed: 0' holds row numbers"):
        fitted(row(), frame({"Unnamed: 0": np.arange(12), "a": A}), A)
    codes = pd.DataFrame({"a": A, "zip": pd.Categorical([10, 35, 20] * 4)})
    for x in codes, pa.table(codes):
        with pytest.raises(ValueError, match=r"'zip' holds categories.*jn\.Table"):
            fitted(row(), x, A)
        ins = {"a": jn.Input(1), "zip": jn.Input(1)}
        net = jn.Net.from_graph(ins, jn.Add()(*ins.values()), loss="mse")
        with pytest.raises(ValueError, match=r"x\['zip'\] holds categories"):
            fitted(net, x, A)
    for harmless in pd.Categorical([0, 1] * 6), pd.Categorical([1, 2, 3] * 4, ordered=True):
        assert fitted(row(), codes.assign(zip=harmless), A).columns == ("a", "zip")


def test_arrays_need_no_library_of_frames():
    script = "import sys, jitnet as jn; jn.Net(1, []).predict([[1]]); print(*sys.modules)"
    assert b"narwhals" not in subprocess.check_output([sys.executable, "-c", script])
