"""`lazy=True`: a step updates only the rows that its batch used."""

import copy
import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import jitnet as jn
from jitnet.engine.program import Program
from tests.formats.nets import rewrite
from tests.mpi.launch import needs_mpi, on_ranks, world
from tests.reference import assert_close

IDS, WIDTH = 50, 19
OPTIMIZERS = "SGD Nesterov Adam AdamW Adamax NAdam Adagrad Adadelta RMSprop".split()  # noqa: SIM905


def looked_up(ids=IDS, width=WIDTH):
    return jn.Net(jn.Input(ids=ids), [jn.Embedding(width), jn.Dense(1)], loss="mse", seed=0)


def single_ids(rng, rows):
    x = rng.integers(IDS, size=rows)
    return x, x


def padded():
    text = jn.Input(ids=IDS, sequence=True, pad=3)
    layers = [jn.Embedding(WIDTH), jn.Positions(9), jn.SequencePool("mean"), jn.Dense(1)]
    return jn.Net(text, layers, loss="mse", seed=0)


def sequences(rng, rows):
    x = [np.array([7, *rng.integers(4, IDS, size=rng.integers(1, 5)), 3]) for _ in range(rows)]
    return x, np.setdiff1d(np.concatenate(x), [3])


def called_twice(layer=jn.Embedding, **kind):
    a, b, table = jn.Input(**kind or {"ids": IDS}), jn.Input(**kind or {"ids": IDS}), layer(WIDTH)
    y = jn.Dense(1)(jn.Multiply()(table(a), table(b)))
    return jn.Net.from_graph({"a": a, "b": b}, y, loss="mse", seed=0)


def pairs_of(draw):
    def pairs(rng, rows):
        (a, used_by_a), (b, used_by_b) = draw(rng, rows), draw(rng, rows)
        return {"a": a, "b": b}, np.union1d(used_by_a, used_by_b)

    return pairs


def on_rows(bias=True):
    layers = [jn.Dense(WIDTH, activation="tanh", bias=bias), jn.Dense(1)]
    return jn.Net(IDS, layers, loss="mse", seed=0)


def sparse_rows(rng, rows):
    x = scipy.sparse.csr_array(rng.normal(size=(rows, IDS)) * (rng.random((rows, IDS)) < 0.04))
    return x, x.indices


KINDS = {
    "ids": (looked_up, single_ids),
    "padded sequences": (padded, sequences),
    "called twice": (called_twice, pairs_of(single_ids)),
    "sparse rows": (on_rows, sparse_rows),
    "sparse rows, no bias": (lambda: on_rows(bias=False), sparse_rows),
    "sparse rows twice": (lambda: called_twice(jn.Dense, shape=IDS), pairs_of(sparse_rows)),
}


def state_of(trainer):
    params, moments = trainer.net.params, trainer._learner.state.moments
    return np.vstack([params, moments if trainer.steps else np.zeros((len(moments), params.size))])


def gradient_of(net, x, y):
    twin = copy.deepcopy(net)
    twin.forward(x, train=True)
    twin.backward(y)
    return twin.grads


def unused_of(net, used):
    """Mark the parameters in the other rows of a net's first array."""
    unused = np.zeros(net.params.size, bool)
    unused[: IDS * WIDTH] = np.repeat(~np.isin(np.arange(IDS), used), WIDTH)
    return unused


@pytest.mark.parametrize("kind", KINDS)
def test_adam_is_pytorchs_sparse_adam(kind, rng, torch):
    """An eps this large shows where it is added."""
    build, draw = KINDS[kind]
    net, options = build(), {"lr": 0.01, "eps": 1e-3}
    trainer = jn.Trainer(net, jn.Adam(**options), lazy=True)
    table, rest = map(torch.tensor, np.split(net.params.astype(float), [IDS * WIDTH]))
    table = table.reshape(IDS, WIDTH)
    peers = torch.optim.SparseAdam([table], **options), torch.optim.Adam([rest], **options)
    for rows in (9, 9, 1, 30, 9, 4, 9):
        (x, used), y = draw(rng, rows), rng.normal(size=(rows, 1))
        gradient, used = torch.tensor(gradient_of(net, x, y)).double(), np.unique(used)
        values = gradient[: table.numel()].reshape(table.shape)[used]
        table.grad = torch.sparse_coo_tensor(used[None], values, table.shape, check_invariants=True)
        rest.grad = gradient[table.numel() :]
        for peer in peers:
            peer.step()
        trainer.step(x, y)
        assert_close(net.grads, gradient)
        assert_close(net.params, torch.cat([table.ravel(), rest]))


@pytest.mark.parametrize("convention", ["standard", "dl4j-0.9"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_used_rows_take_the_usual_step_and_the_others_none(name, convention, rng):
    optimizer = getattr(jn, name)(0.01, weight_decay=0.1)
    if name in ("Adam", "AdamW"):
        optimizer.eps = 1e-20
    settings = {"l1": 0.01, "l2": 0.1, "clip_value": 0.2, "convention": convention}
    trainer = jn.Trainer(looked_up(), optimizer, **settings)
    trainer.net.layers[0].lr_multiplier = 0.5
    for trainer.lazy in (True, False, True, True):
        (x, used), y = single_ids(rng, 20), rng.normal(size=(20, 1))
        usual, before = copy.deepcopy(trainer), state_of(trainer)
        usual.lazy, unused = False, unused_of(trainer.net, used) & trainer.lazy
        left_out = before[0, unused]
        penalty = 0.01 * abs(left_out).sum() + 0.05 * left_out @ left_out
        score = usual.step(x, y) - penalty / (1 if convention == "standard" else 20)
        assert trainer.step(x, y) == pytest.approx(score, rel=1e-5)
        assert_close(state_of(trainer)[:, ~unused], state_of(usual)[:, ~unused])
        np.testing.assert_array_equal(state_of(trainer)[:, unused], before[:, unused])
        assert_close(trainer.net.grads, usual.net.grads)


def test_without_momentum_several_tables_among_other_layers_learn_as_usual(rng):
    text, user, rows = jn.Input(ids=3000, sequence=True), jn.Input(ids=7), jn.Input(IDS)
    branches = [jn.GRU(32)(jn.Embedding(33)(text)), jn.Embedding(1)(user), jn.Dense(5)(rows)]
    inputs = {"text": text, "user": user, "rows": rows}
    net = jn.Net.from_graph(inputs, jn.Dense(1)(jn.Concat()(*branches)), loss="mse", seed=0)
    x = {"text": [rng.integers(3000, size=rng.integers(1, 40)) for _ in range(300)]}
    x |= {"user": rng.integers(7, size=300), "rows": sparse_rows(rng, 300)[0]}
    y, twin = rng.normal(size=300), copy.deepcopy(net)
    for each in (net, twin):
        jn.Trainer(each, jn.SGD(0.1), batch_size=128, lazy=each is net).fit(x, y, epochs=2)
    assert_close(net.params, twin.params)
    assert_close(net.grads, twin.grads)


def test_the_norm_that_is_clipped_is_of_the_used_rows_and_all_other_arrays(rng):
    net, (x, used), y = looked_up(), single_ids(rng, 20), rng.normal(size=(20, 1))
    before = net.params.copy()
    slope = 0.5 * before * ~unused_of(net, used)
    slope[-1] = 0  # the bias
    gradient = gradient_of(net, x, y) + slope
    jn.Trainer(net, jn.SGD(1.0), l2=0.5, clip_norm=0.25, lazy=True).step(x, y)
    assert_close(before - net.params, 0.25 * gradient / np.linalg.norm(gradient))


def test_a_frozen_table_stays_and_then_counts_its_own_steps(rng):
    trainer, y = jn.Trainer(looked_up(), jn.Adam(0.01, eps=1e-20), lazy=True), np.ones((2, 1))
    table = trainer.net.layers[0]
    before, table.trainable = table.params["W"].copy(), False
    trainer.fit([4, 5], y, epochs=20)
    table.trainable = True
    trainer.step([1, 1], y)
    assert_close(abs(table.params["W"] - before), 0.01 * np.eye(IDS)[1, :, None].repeat(WIDTH, 1))


def test_weights_that_are_also_read_whole_are_updated_as_usual(rng):
    words = jn.Embedding(WIDTH)
    tied = jn.Net(jn.Input(ids=IDS), [words, jn.Unembedding(words)], loss="cross_entropy")
    scaled = jn.Net(IDS, [jn.Rescale(2), jn.Dense(1)], loss="mse")
    rows, y = sparse_rows(rng, 8)[0], np.arange(8)
    for net, x in ((tied, y[::-1]), (scaled, rows), (on_rows(), rows.toarray())):
        results = []
        for lazy in (False, True):
            trainer = jn.Trainer(copy.deepcopy(net), jn.AdamW(), batch_size=3, lazy=lazy)
            trainer.fit(x, y, epochs=2)
            results.append(state_of(trainer))
        np.testing.assert_array_equal(*results)


def test_sparse_and_dense_batches_may_take_turns(rng):
    trainer, y = jn.Trainer(on_rows(), jn.Adam(), lazy=True), np.ones((4, 1))
    for x in (sparse_rows(rng, 4)[0], rng.normal(size=(4, IDS)), scipy.sparse.csr_array((4, IDS))):
        expected = gradient_of(trainer.net, x, y)
        trainer.step(x, y)
        assert_close(trainer.net.grads, expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda net, x, y: (net.forward(x), net.backward(y)),
        lambda net, x, y: jn.Trainer(net, jn.SGD()).step(x, y),
        lambda net, x, y: jn.Trainer(net, jn.SGD(), lazy=True).step(x, y),
        lambda net, x, y: net.grads.fill(1),
        lambda net, x, y: setattr(net, "grads", np.ones(net.params.size)),
        lambda net, x, y: net.layers[0].grads["W"].fill(1),
    ],
)
def test_a_step_leaves_nothing_of_a_gradient_from_elsewhere(write):
    trainer = jn.Trainer(net := looked_up(), jn.Adam(), lazy=True)
    trainer.step([1], [1.0])
    write(net, [2], [1.0])
    expected = gradient_of(net, [3], [1.0])
    trainer.step([3], [1.0])
    assert_close(net.grads, expected)


def test_each_embedding_of_a_table_is_lazy(rng):
    columns = {name: rng.choice([f"{name}{n}" for n in range(100)], 2000) for name in "ab"}
    frame = pd.DataFrame(columns | {"c": rng.normal(size=2000)})
    net = jn.Net(jn.Table(frame), [jn.Dense(1)], loss="mse", seed=0)
    before = copy.deepcopy(net.layers[0].params)
    jn.Trainer(net, jn.AdamW(0.1), lazy=True).step(frame[:3], np.arange(3.0))
    moved = [
        (net.layers[0].params[name] != table).any(axis=1).sum() for name, table in before.items()
    ]
    assert moved == [frame[name][:3].nunique() for name in "ab"]


def test_runs_threads_files_and_pickles_change_no_bit(rng, tmp_path):
    """The net is large enough for several threads, and its update for several chunks."""
    x, y = rng.zipf(1.2, (3, 1024)) % 5000, rng.normal(size=(3, 1024, 1))
    layers = [jn.Embedding(67), jn.Dense(64, activation="tanh"), jn.Dense(1)]
    net = jn.Net(jn.Input(ids=5000), layers, loss="mse", seed=0)
    first = jn.Trainer(net, jn.Adam(0.01), batch_size=1024, l1=1e-4, clip_norm=0.1, lazy=True)
    first.step(x[2], y[2])
    jn.save(first, tmp_path / "run.safetensors")
    others = jn.load_trainer(tmp_path / "run.safetensors"), pickle.loads(pickle.dumps(first))
    first.fit(x.ravel(), y.ravel(), epochs=2, shuffle=False)
    for other, threads in zip(others, (1, None), strict=True):
        with threadpool_limits(threads):
            for batch in (0, 1, 2) * 2:
                other.step(x[batch], y[batch])
        np.testing.assert_array_equal(state_of(other), state_of(first))


def test_a_file_without_the_setting_is_not_lazy(tmp_path):
    jn.save(jn.Trainer(looked_up(), jn.Adam(), lazy=True), path := tmp_path / "run.safetensors")
    rewrite(path, lambda description, _: description["trainer"].pop("lazy"))
    assert jn.load_trainer(path).lazy is False


@pytest.mark.parametrize("kind", ["ids", "called twice", "sparse rows"])
def test_a_step_that_diverges_late_in_a_run_is_undone(kind, rng):
    build, draw = KINDS[kind]
    (x, _), y = draw(rng, 80), rng.normal(size=80)
    trainer, twin = (jn.Trainer(build(), jn.Adam(0.1), batch_size=4, lazy=True) for _ in range(2))
    for each in (trainer, twin):
        each.fit(x, y, shuffle=False)
    y[61] = 1e30
    with pytest.raises(jn.DivergenceError):
        trainer.fit(x, y, shuffle=False)
    twin.fit({n: x[n][:60] for n in x} if isinstance(x, dict) else x[:60], y[:60], shuffle=False)
    np.testing.assert_array_equal(state_of(trainer), state_of(twin))


def test_an_interrupted_run_is_undone(rng):
    trainer = jn.Trainer(looked_up(), jn.Adam(0.1), batch_size=4, lazy=True)
    (x, y), run, before = single_ids(rng, 80), Program.run, None

    def interrupted(program, count):
        run(program, count)
        if before is not None:
            raise KeyboardInterrupt

    with mock.patch.object(Program, "run", interrupted):
        trainer.fit(x, y)
        before = state_of(trainer)
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(x, y)
    np.testing.assert_array_equal(state_of(trainer), before)


def test_a_padding_id_is_no_use_of_its_row():
    net = jn.Net(jn.Input(ids=IDS, pad=3), [jn.Embedding(WIDTH), jn.Dense(1)], loss="mse", seed=0)
    net.layers[0].params["W"][:] = 1
    jn.Trainer(net, jn.AdamW(0.1), lazy=True).step([3, 4], [9.0, 9.0])
    assert np.flatnonzero((net.layers[0].params["W"] != 1).any(axis=1)).tolist() == [4]


def test_what_cannot_be_lazy_says_so():
    with pytest.raises(ValueError, match="no batch to tell it which rows"):
        jn.Trainer(looked_up(), jn.Adam(), lazy=True).apply_gradients()
    with pytest.raises(TypeError, match="lazy"):
        jn.Trainer(looked_up(), jn.Adam(), lazy="no")


def refused_and_then_trained():
    trainer = jn.Trainer(looked_up(), jn.Adam(), lazy=True, comm=world())
    for train in (trainer.fit, trainer.step):
        with pytest.raises(ValueError, match="cannot be used under MPI"):
            train([1], [1.0])  # which leaves one rank without a row
    trainer.lazy = False
    trainer.step([1], [1.0])
    return trainer.steps


@needs_mpi
def test_all_ranks_refuse_a_lazy_step_together():
    assert on_ranks(2, refused_and_then_trained) == [1, 1]
