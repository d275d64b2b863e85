"""SciPy's sparse rows give what the same rows give when dense, and are never made so."""

import tracemalloc

import numba
import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.reference import assert_close
from tests.robustness.processes import in_new_process

sparse = pytest.importorskip("scipy.sparse", reason="SciPy is not installed")

ROWS, WIDTH = 45, 37
RNG = np.random.default_rng(0)
DENSE = RNG.standard_normal((ROWS, WIDTH), np.float32) * (RNG.random((ROWS, WIDTH)) < 0.15)
DENSE[[0, 17, -1]] = 0
X, Y = sparse.csr_array(DENSE), RNG.integers(0, 3, ROWS)
FIRST_LAYERS = {
    "relu": lambda: [jn.Dense(19, activation="relu")],
    "no bias": lambda: [jn.Dense(1, bias=False)],
    "batch norm after": lambda: [jn.Dense(8), jn.BatchNorm()],
    "layer norm": lambda: [jn.LayerNorm()],
    "rescale": lambda: [jn.Rescale(2, 1)],
    "residual": lambda: [jn.Residual([jn.Dense(WIDTH)])],
    "two readers": lambda: [jn.Residual([jn.Dense(5)], shortcut=[jn.Dense(5, activation="tanh")])],
}


def net_of(first="relu", width=WIDTH):
    return jn.Net(width, [*FIRST_LAYERS[first](), jn.Dense(3)], loss="cross_entropy", seed=0)


@pytest.mark.parametrize("first", FIRST_LAYERS)
@pytest.mark.parametrize(
    "rows", [slice(None), slice(1, 3), [0, 17]], ids=["all", "two", "only zeros"]
)
def test_every_route_agrees_with_float64(first, rows):
    net, x, y = net_of(first), X[rows], Y[rows]
    net.params += np.random.default_rng(1).normal(0, 0.1, net.params.size)
    expected = reference.run(net, DENSE[rows], y)
    for server in net, jn.Predictor(net):
        assert_close(server.predict(x), expected.prediction)
        assert (server.classify(x) == expected.prediction.argmax(axis=1)).all()
    assert_close(net.activations(x)[0], expected.outputs[0])
    assert_close(net.forward(x).to_array(), expected.output)
    assert_close([net.backward(y), net.mean_loss(x, y)], [expected.loss] * 2)
    assert_close(net.grads, expected.grads)
    assert_close(net.gradient_and_score(x, y)[0].flat, expected.grads)
    assert net.evaluate(x, y).accuracy == np.mean(expected.prediction.argmax(axis=1) == y)

    expected = reference.run(net, DENSE[rows], y, train=True)
    assert_close([jn.Trainer(net, jn.SGD(0.1)).step(x, y)], [expected.loss])
    if first != "batch norm after" or x.shape[0] > 2:  # whose gradient on two rows is all rounding
        assert_close(net.grads, expected.grads)


@pytest.mark.parametrize(
    "first", [lambda: jn.Dense(9), lambda: jn.Dropout(0.3), jn.Standardize, jn.BatchNorm]
)
@pytest.mark.parametrize("held_out", [True, False])
def test_fit_follows_the_dense_fit(first, held_out):
    def fitted(x):
        net = jn.Net(WIDTH, [first(), jn.Dense(3)], loss="cross_entropy", seed=0)
        trainer = jn.Trainer(net, jn.SGD(0.05), batch_size=8, l2=0.01)
        options = {"validation": 0.2 if held_out else (x[:9], Y[:9]), "epochs": 3}
        losses = trainer.fit(x, Y, sample_weight=np.linspace(1, 2, ROWS), **options)["val_loss"]
        batches = [(x[:20], Y[:20]), (x[20:], Y[20:])]
        return net.params, [*losses, *trainer.fit(batches, validation=batches)["val_loss"]]

    for got, expected in zip(fitted(X), fitted(DENSE), strict=True):
        assert_close(got, expected)


def test_a_graph_takes_a_sparse_input_beside_a_dense_one():
    def fitted(words, other):
        a, b, shared = jn.Input(WIDTH), jn.Input(WIDTH), jn.Dense(6, activation="relu")
        z = jn.Dense(3)(jn.Concat()(shared(a), shared(b), jn.Dense(2)(a)))
        net = jn.Net.from_graph({"a": a, "b": b}, z, loss="cross_entropy", seed=0)
        x = {"a": words, "b": other}
        jn.Trainer(net, jn.SGD(0.1), batch_size=8).fit(x, Y, epochs=2)
        return net.params, jn.Predictor(net).predict(x), net.gradient_and_score(x, Y)[0].flat

    expected = fitted(DENSE, DENSE[::-1])
    for other in DENSE[::-1], X[::-1]:
        for got, wanted in zip(fitted(X, other), expected, strict=True):
            assert_close(got, wanted)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_format_and_dtype(family, form):
    net = net_of()
    for dtype in "?bBhHiIlLfdg":
        dense = np.abs(3 * DENSE).astype(dtype)
        x = getattr(sparse, f"{form}_{family}")(dense)
        assert_close(net.predict(x), reference.run(net, dense).prediction)
    assert_close(net.forward(x).to_array(), reference.run(net, dense).output)
    with pytest.raises(TypeError, match="complex"):
        net.predict(x.astype(complex))


@pytest.mark.parametrize("form", ["coo", "csr", "dok"])
def test_an_array_of_one_axis_is_one_sample(form):
    net, x = net_of(), getattr(sparse, f"{form}_array")(DENSE[1])
    if x.ndim != 1:
        pytest.skip("this SciPy has no sparse arrays of one axis")
    assert net.predict(x).shape == (3,)
    assert_close(net.predict(x), net.predict(DENSE[1]))
    assert_close([net.mean_loss(x, 2)], [net.mean_loss(DENSE[1], 2)])


def test_no_rows_are_predicted_but_not_trained_on():
    net = net_of()
    assert net.predict(X[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="zero rows"):
        jn.Trainer(net, jn.Adam()).fit(X[:0], Y[:0])


@pytest.mark.parametrize("first", ["relu", "rescale"])
@pytest.mark.parametrize("dtype", [np.float64, np.int8, bool])
def test_duplicates_count_as_scipy_counts_them_and_the_matrix_is_left_alone(first, dtype):
    values, columns = np.array([1, 2, 0, 3, 100, 100], dtype), [5, 2, 7, 5, 1, 1]
    x, net = sparse.csr_array((values, columns, [0, 4, 6]), (2, WIDTH)), net_of(first)
    expected = net.gradient_and_score(x.toarray(), Y[:2])[0].flat
    for given in x, x.tocoo():
        assert_close(net.gradient_and_score(given, Y[:2])[0].flat, expected)
    assert x.indices.tolist() == columns


def test_one_very_long_row_among_short_ones():
    dense = np.eye(40, 100_000, dtype=np.float32)
    dense[23] = 0.01
    x, net = sparse.csr_array(dense), net_of(width=100_000)
    expected = reference.run(net, dense, Y[:40])
    assert_close(net.predict(x), expected.prediction)
    history = jn.Trainer(net, jn.SGD(0), batch_size=8).fit(x, Y[:40])
    assert_close(history["loss"], [expected.loss])


def damaged(form, field, at, value):
    x = X.asformat(form, copy=True)
    getattr(x, field)[at] = value
    return x


def with_short_indptr():
    x = X.copy()
    x.indptr = x.indptr[:-3]
    return x


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: damaged("csr", "data", 0, np.nan), f"row 1, column {X.indices[0]}, holds nan"),
        (lambda: damaged("coo", "data", -1, np.inf), "row 43, .* holds inf"),
        (lambda: X.astype(float) * 1e300, "row 1, .* finite float32"),
        (lambda: damaged("csr", "indices", 0, WIDTH), "row 1, column 37"),
        (lambda: damaged("csr", "indices", 0, -1), "row 1, column -1"),
        (lambda: damaged("csr", "indptr", 5, 10**6), "damaged"),
        (lambda: damaged("csr", "indptr", -1, 10**6), "damaged"),
        (with_short_indptr, "damaged"),
        (lambda: damaged("csc", "indices", 0, 10**9), "damaged"),
        (lambda: damaged("csc", "indptr", 5, 10**9), "damaged"),
        (lambda: damaged("bsr", "indptr", 5, 10**9), "damaged"),
        (lambda: damaged("coo", "row", 0, 10**9), "damaged"),
        (lambda: X[:, 1:], r"shape \(45, 36\), but the net takes rows of 37"),
    ],
)
def test_a_bad_matrix_is_named_and_changes_nothing(make, message):
    net = net_of()
    before, trainer = net.params.copy(), jn.Trainer(net, jn.Adam())
    for call in net.predict, net.forward, lambda x: trainer.fit(x, Y), lambda x: trainer.step(x, Y):
        with pytest.raises(ValueError, match=message):
            call(make())
    assert (net.params == before).all()


def test_images_and_ids_cannot_be_sparse():
    for net in jn.Net((6, 6, 1), [jn.Dense(2)]), jn.Net(jn.Input(ids=5), [jn.Embedding(2)]):
        with pytest.raises(TypeError, match="toarray"):
            net.predict(X[:, : np.prod(net.input_shape)])


def wide_rows(rows, width, per_row=20):
    rng = np.random.default_rng(0)
    entries = rng.random(rows * per_row), rng.integers(0, width, rows * per_row)
    x = sparse.csr_array((*entries, per_row * np.arange(rows + 1)), (rows, width))
    return x, rng.integers(0, 3, rows)


def bits_by_thread_count():
    (x, y), results = wide_rows(600, 20_000), []
    for threads in (1, 2):
        numba.set_num_threads(threads)
        net = net_of(width=20_000)
        jn.Trainer(net, jn.Adam(), batch_size=256).fit(x, y, epochs=2)
        arrays = net.params, net.predict(x), net.gradient_and_score(x, y)[0].flat
        results.append([array.tobytes() for array in arrays])
    return results


def test_one_thread_and_two_give_the_same_bits():
    one, two = in_new_process(bits_by_thread_count, env={"NUMBA_NUM_THREADS": 2})
    assert one == two


def test_not_even_one_batch_is_made_dense():
    (x, y), dense_batch = wide_rows(1000, 100_000), 4 * 500 * 100_000

    def use(net):
        jn.Trainer(net, jn.Adam(), batch_size=500).fit(x, y, validation=(x, y))
        net.gradient_and_score(x, y)
        jn.Predictor(net).predict(x)

    use(net_of("no bias", 100_000))  # compiles
    tracemalloc.start()
    try:
        use(net_of("no bias", 100_000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 4 * 100_000 < peak < dense_batch / 10


@pytest.mark.parametrize("steps", [None, 4])
def test_the_plain_passes_take_sparse_rows_after_a_sequence(rng, steps):
    inputs = {"series": jn.Input(3, sequence=True, steps=steps), "bag": jn.Input(WIDTH)}
    joined = jn.Add()(*(jn.Dense(2)(each) for each in inputs.values()))
    net, series = jn.Net.from_graph(inputs, joined, seed=0), rng.normal(size=(ROWS, 4, 3))
    given, expected = {"series": series, "bag": X}, net.predict({"series": series, "bag": DENSE})
    assert_close(net.forward(given).w, expected)
    assert_close(net.activations(given)[-1], expected)
    assert jn.check_gradients(net, given, entries=2) < 0.01
