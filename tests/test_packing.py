"""A Predictor holds each weight once, in the format of its source, and every reader can use it."""

import gc
import pickle
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from jitnet.weights import Supply
from tests import reference
from tests.kernels.test_packed import each_format, exact_in
from tests.reference import assert_close


def served(net, format):
    """Round a net's weights, and return the Predictor of a file that would hold them so."""
    net.params[:] = exact_in(format, net.params)
    of = Supply.of
    with mock.patch.object(Supply, "of", lambda values: of(values)._replace(stored_as=format)):
        return jn.Predictor(net)


def formats_of(predictor):
    store = predictor._inference._model.store
    return [each.apart["W"].format for each in store.values() if "W" in each.apart]


def language_model(ids=301, width=70):
    words = jn.Embedding(width)
    layers = [words, jn.GRU(width, sequences=True), jn.Dense(130), jn.Dense(width)]
    return jn.Net(jn.Input(ids=ids, sequence=True), [*layers, jn.Unembedding(words)], seed=0)


@each_format
def test_a_language_model_with_a_tied_table(format, rng):
    predictor, ids = served(net := language_model(), format), rng.integers(301, size=(3, 11))
    assert formats_of(predictor) == [format] * 4
    scores = predictor.predict(ids)
    assert_close(scores, net.predict(ids))
    assert scores.tobytes() == jn.Predictor(net).predict(ids).tobytes()
    session = predictor.session()
    assert_close(np.concatenate([session.feed(ids[0, i : i + 1]) for i in range(11)]), scores[0])
    again = pickle.loads(pickle.dumps(predictor))
    assert formats_of(again) == [format] * 4
    assert again.predict(ids).tobytes() == scores.tobytes()


@each_format
def test_a_table_that_is_only_looked_up_is_packed_to_save_memory(format, rng):
    net = jn.Net(jn.Input(ids=1000), [jn.Embedding(9)], seed=0)
    predictor, ids = served(net, format), rng.integers(1000, size=20)
    assert formats_of(predictor) == [format] * (format != "float32")
    np.testing.assert_array_equal(predictor.predict(ids), net.layers[0].params["W"][ids])


@each_format
def test_sparse_rows_and_dense_ones(format, rng):
    sparse = pytest.importorskip("scipy.sparse")
    net = jn.Net(200, [jn.Dense(67, activation="relu")], seed=0)
    predictor, x = served(net, format), rng.normal(size=(5, 200)) * (rng.random((5, 200)) < 0.1)
    assert formats_of(predictor) == [format]
    for rows in (x, sparse.csr_array(x)):
        assert_close(predictor.predict(rows), reference.run(net, x).prediction)


@pytest.mark.parametrize("rows", [1, 2, 5])
def test_convolutions_are_packed_unless_a_route_needs_them_plain(rows, rng):
    layers = [
        jn.Conv(70, 3, stride=2),
        jn.BatchNorm(),
        jn.Conv(100, 1, activation="relu"),
        jn.MaxPool(2),
        jn.Conv(100, 3, pad=1, groups=2),
        jn.Conv(66, 3, pad=1),
        jn.Conv(80, 2),
    ]
    net, x = jn.Net((9, 9, 12), layers, seed=0), rng.normal(size=(rows, 9, 9, 12))
    predictor = served(net, "bfloat16")
    assert formats_of(predictor) == ["float32", "bfloat16", "bfloat16"]  # the first is folded
    assert_close(predictor.predict(x), reference.run(net, x).prediction)


@each_format
def test_each_weight_is_held_once(format):
    net, batches = language_model(ids=20_000, width=64), ([[1]], [[1, 2, 3, 4]])
    for ids in batches:  # so that nothing is left to compile
        served(net, format).predict(ids)
    tracemalloc.start()
    predictor = served(net, format)
    for ids in batches:
        predictor.predict(ids)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < (1.3 if format == "float32" else 0.8) * net.params.nbytes
