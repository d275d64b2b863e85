"""Serving in int8: its accuracy, what is rounded, and its files."""

import copy
import pickle

import numpy as np
import pytest

import jitnet as jn
from jitnet.engine.routes import packed
from jitnet.formats.native import models
from jitnet.kernels.fast.int8 import STAGGER
from tests import reference
from tests.formats import nets
from tests.robustness.random_nets import one_thread
from tests.test_packing import formats_of, served

WIDE = 256


@pytest.fixture(autouse=True)
def on_a_cpu_that_gains(monkeypatch):
    monkeypatch.setitem(packed.INT8_SPEEDS, packed.BYTE_PRODUCT, 1.4)


def rounded(net):
    predictor = jn.Predictor(net, precision="int8")
    assert "int8" in formats_of(predictor)
    return predictor


def dense(w, b=0):
    net = jn.Net(len(w), [jn.Dense(w.shape[1])])
    net.layers[0].params.update(W=w, b=np.full(w.shape[1], b))
    return net


def error_of(result, expected, axis=None):
    return np.linalg.norm(result - expected, axis=axis) / np.linalg.norm(expected, axis=axis)


def log_softmax(z):
    return z - np.logaddexp.reduce(z.astype(np.float64), axis=1, keepdims=True)


def language_model(ids=1000, tied=True):
    words, block = jn.Embedding(WIDE), jn.TransformerBlock(4, hidden=2 * WIDE, causal=True)
    layers = [words, block, jn.LayerNorm(), jn.Unembedding(words) if tied else jn.Dense(ids)]
    return jn.Net(jn.Input(ids=ids, sequence=True), layers, seed=0)


def test_the_largest_codes_do_not_saturate(rng):
    x, w = rng.choice([-1.0, 1.0], (5, WIDE)), rng.choice([-1.0, 1.0], (WIDE, WIDE))
    x[:2], w[:, 0] = [[1], [-1]], -1
    np.testing.assert_allclose(rounded(dense(w)).predict(x), x @ w, rtol=1e-6, atol=1e-4)


def test_a_row_does_not_depend_on_its_neighbours(rng):
    predictor, x = rounded(dense(np.eye(WIDE))), np.zeros((2, WIDE))
    x[:, :2] = [0.1, 0.2], [100, 0]
    assert predictor.predict(x)[0].tobytes() == predictor.predict(x[0]).tobytes()
    np.testing.assert_allclose(predictor.predict(x)[0], x[0], atol=0.2 / 253)  # half a code


@pytest.mark.parametrize("mixes", [False, True])
def test_small_outputs_are_as_exact_as_large_ones(mixes, rng):
    sizes, x = np.resize([100, 0.1], WIDE), rng.uniform(0.5, 1, (50, WIDE))
    w = (rng.random((WIDE, WIDE)) if mixes else np.eye(WIDE)) * sizes
    np.testing.assert_allclose(rounded(dense(w)).predict(x), x @ w, rtol=0.01)


def test_inputs_in_very_different_units_all_count(rng):
    units = 10 ** rng.uniform(-3, 5, WIDE)
    x, w = rng.normal(size=(50, WIDE)) * units, rng.normal(size=(WIDE, WIDE)) / units[:, None]
    assert error_of(rounded(dense(w)).predict(x), x @ w) < 0.01


def test_a_bias_outlives_tiny_weights_and_rows_of_zeros(rng):
    x = np.stack([np.ones(WIDE), np.zeros(WIDE)])
    z = rounded(dense(np.full((WIDE, WIDE), 1e-7), 5)).predict(x)
    np.testing.assert_allclose(z[0], 5 + WIDE * 1e-7, rtol=WIDE / 32 * 2**-24)
    assert (z[1] == 5).all() and (rounded(dense(np.zeros((WIDE, WIDE)), 5)).predict(x) == 5).all()


def test_an_overflow_to_nan_stays_nan():
    net = jn.Net(2, [jn.Dense(WIDE), jn.Dense(WIDE), jn.Dense(WIDE, activation="relu")], seed=0)
    net.layers[0].params["W"][:], x = 1e30, [[1e30, 0], [1e-30, 0]]
    assert np.isnan(net.predict(x)[0]).all()
    assert np.isnan(rounded(net).predict(x)).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize(("terms", "units"), [(1, 9000), (33, 900), (250, 1001), (1000, 250)])
def test_any_width_is_right_to_one_percent(terms, units, rng):
    x, w = rng.normal(size=(7, terms)), rng.normal(size=(terms, units))
    predictor = jn.Predictor(dense(w), precision="int8")
    assert ("int8" in formats_of(predictor)) == (terms > 33)  # padding would cost the gain
    assert error_of(predictor.predict(x), x @ w, axis=1).max() < 0.01


def test_a_few_huge_channels_before_a_tied_head_do_no_harm(rng):
    net, ids, wild = language_model(), rng.integers(1000, size=(4, 30)), [5, 70, 200]
    table, norm = net.layers[0].params["W"], net.layers[2].params
    table[:, wild] = -0.1 + 0.001 * rng.normal(size=(1000, 3))  # as in GPT-2
    norm["gamma"][wild], norm["beta"][wild] = 17, 150
    exact, ours = (log_softmax(each.predict(ids).reshape(-1, 1000)) for each in (net, rounded(net)))
    assert (np.exp(exact) * (exact - ours)).sum(axis=1).mean() < 0.001


@pytest.mark.parametrize("tied", [True, False])
def test_a_text_gives_the_same_bits_in_any_batch_and_on_any_threads(tied, rng):
    predictor = rounded(net := language_model(tied=tied))
    assert formats_of(predictor) == ["int8"] * (8 - tied)
    texts = [rng.integers(1000, size=length) for length in (1, 40, 7, 90, 33)]
    together = predictor.predict(texts)
    assert error_of(np.concatenate(together), np.concatenate(net.predict(texts))) < 0.03
    with one_thread():
        for text, expected, again in zip(texts, together, predictor.predict(texts), strict=True):
            assert again.tobytes() == expected.tobytes()
            assert predictor.predict([text])[0].tobytes() == expected.tobytes()
    session = predictor.session()
    steps = np.concatenate([session.feed(texts[2][i : i + 1]) for i in range(7)])
    assert error_of(steps, together[2]) < 0.01


def test_sparse_rows(rng):
    sparse = pytest.importorskip("scipy.sparse")
    net = jn.Net(WIDE + 9, [jn.Dense(WIDE - 1, activation="relu")], seed=0)
    x = rng.normal(size=(5, WIDE + 9)) * (rng.random((5, WIDE + 9)) < 0.1)
    result = rounded(net).predict(sparse.csr_array(x))
    assert error_of(result, reference.run(net, x).prediction) < 0.01


def test_what_would_not_gain_stays_as_it_is(monkeypatch):
    bag = [jn.Embedding(WIDE), jn.SequencePool("mean"), jn.Dense(WIDE), jn.Dense(3)]
    for net, formats in [
        (jn.Net(jn.Input(ids=1000, sequence=True), bag), ["int8"]),  # many lookups for a product
        (jn.Net((4, 4, WIDE), [jn.Conv(WIDE, 1)]), ["float32"]),
        (jn.Net(5000, [jn.Dense(WIDE)]), ["float32"]),  # it is likely to get sparse rows
        (jn.Net(16, [jn.Dense(16)]), []),
    ]:
        assert formats_of(jn.Predictor(net, precision="int8")) == formats
    monkeypatch.setitem(packed.INT8_SPEEDS, packed.BYTE_PRODUCT, 0.5)
    assert set(formats_of(jn.Predictor(language_model(), precision="int8"))) == {"float32"}


def test_the_summary_says_which_is_which_and_the_bytes():
    lines = rounded(jn.Net(WIDE, [jn.Dense(WIDE), jn.Dropout(0.1), jn.Dense(3)])).summary()
    assert [line.split() for line in lines.splitlines()[2:]] == [
        ["0", "Dense(256)", "int8", f"{WIDE * WIDE * 9 // 8 + 8 * WIDE + 9 * 4 * STAGGER:,}"],
        ["2", "Dense(3)", "float32", "3,084"],
        ["total", "83,468"],
    ]


def normed():
    net = jn.Net(WIDE, [jn.Dense(2 * WIDE), jn.BatchNorm(), jn.Dense(WIDE)], seed=0)
    net.layers[1].state.update(var=np.linspace(0.5, 3, 2 * WIDE), mean=np.full(2 * WIDE, 0.3))
    return net


@pytest.mark.parametrize("make", [language_model, lambda: language_model(tied=False), normed])
def test_a_file_and_a_pickle_are_small_and_give_the_same_bits(make, rng, tmp_path, monkeypatch):
    predictor = rounded(net := make())
    x = rng.normal(size=(3, WIDE)) if make is normed else rng.integers(1000, size=(2, 9))
    jn.save(net, whole := tmp_path / "whole.safetensors")
    jn.save(predictor, small := tmp_path / "small.safetensors")
    assert small.stat().st_size < 0.3 * whole.stat().st_size
    pickled = pickle.dumps(predictor)
    assert len(pickled) < 0.33 * whole.stat().st_size
    others = [jn.Predictor(whole, precision="int8"), jn.Predictor(small, precision="int8")]
    monkeypatch.setitem(packed.INT8_SPEEDS, packed.BYTE_PRODUCT, 0.5)  # as on another CPU
    for again in *others, jn.Predictor(small), pickle.loads(pickled), copy.copy(predictor):
        assert again.summary() == predictor.summary()
        assert again.predict(x).tobytes() == predictor.predict(x).tobytes()


def test_only_a_predictor_takes_rounded_weights(tmp_path):
    jn.save(predictor := rounded(normed()), path := tmp_path / "small.safetensors")
    with pytest.raises(ValueError, match=r"small\.safetensors.* int8.*jn\.Predictor\(path\)"):
        jn.load(path)
    for name in "model.onnx", "model.json":
        with pytest.raises(ValueError, match=f"{name}.* int8"):
            jn.save(predictor, tmp_path / name)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("format", ["float32", "float16", "bfloat16"])
def test_an_exact_predictor_is_saved_as_it_is_held(format, rng, tmp_path):
    predictor, x = served(net := language_model(), format), rng.integers(1000, size=(2, 9))
    jn.save(predictor, path := tmp_path / "served.safetensors")
    assert path.stat().st_size < (1.01 if format == "float32" else 0.51) * net.params.nbytes
    assert jn.Predictor(path).summary() == predictor.summary()
    assert jn.Predictor(path).predict(x).tobytes() == predictor.predict(x).tobytes()
    assert jn.load(path).params.tobytes() == net.params.tobytes()
    jn.save(predictor, tmp_path / "served.onnx")
    reference.assert_close(jn.load(tmp_path / "served.onnx").predict(x), net.predict(x))


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: tensors.pop("params.0.W.scales"),
        lambda tensors: tensors.update({"params.0.W.factors": np.ones((3, 1), np.float32)}),
        lambda tensors: tensors.update({"params.0.W.scales": np.ones((8, 512))}),
        lambda tensors: tensors.update({"params.0.b": np.ones(512, np.int8)}),
    ],
)
def test_blocks_that_do_not_fit_are_refused(change, tmp_path):
    description, tensors = models.describe(rounded(normed()))
    change(tensors)
    (path := tmp_path / "bad.safetensors").write_bytes(nets.packed(description, tensors))
    with pytest.raises(ValueError, match=r"its tensor 'params\.0\.[Wb]' is int8"):
        jn.Predictor(path)


def test_bad_input():
    with pytest.raises(ValueError, match=r"precision.*float32.*int8"):
        jn.Predictor(normed(), precision="int4")
    net = normed()
    net.layers[2].params["W"][0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        jn.Predictor(net, precision="int8")
