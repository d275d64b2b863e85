"""Any number of ranks trains the model that one process does.

Each scenario takes a communicator, or None for the process alone. One job runs them all.
"""

import contextlib
import io
import os
import pickle

import numpy as np
import pytest

import jitnet as jn
from jitnet.runtime.native import threads
from tests import reference
from tests.mpi.launch import needs_mpi, on_ranks, world
from tests.robustness.processes import in_new_process

pytestmark = needs_mpi

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(33, 5)), RNG.integers(0, 3, 33)  # the last batch of 8 has one row
IMAGES, WEIGHTS = RNG.integers(0, 256, (33, 7, 8, 2), np.uint8), RNG.uniform(size=33)


def rank_of(comm):
    return comm.rank if comm else 0


def new_trainer(comm, layers=None, shape=5, optimizer=None, **settings):
    layers = layers or [jn.Dense(8, activation="relu"), jn.Dropout(0.3), jn.Dense(3)]
    net = jn.Net(shape, layers, loss="cross_entropy", seed=rank_of(comm))
    return jn.Trainer(net, optimizer or jn.Adam(lr=0.01), batch_size=8, comm=comm, **settings)


def outcome(trainer, **more):
    history, net = trainer.history, trainer.net
    counts = [trainer.steps, trainer.epochs, net.seed]
    model = {"params": net.params, "grads": net.grads, "state": net._state, "counts": counts}
    return {**history, "scores": history.scores, **model, **more}


def dropout_and_validation(comm):
    trainer = new_trainer(comm, l2=0.01, clip_norm=0.5)
    trainer.fit(X, Y, epochs=3, validation=(X[:11], Y[:11]), sample_weight=WEIGHTS)
    return outcome(trainer)


def runs_on_arrays_read_in_place(comm):
    trainer, x = new_trainer(comm), X.astype(np.float32)
    trainer.fit(x, Y, epochs=2)
    trainer.fit(np.asfortranarray(x) if rank_of(comm) else x, Y)  # only rank 0 can read in place
    x[25] = 3e38
    with pytest.raises(jn.DivergenceError, match="step 18"):
        trainer.fit(x, Y, shuffle=False)
    trainer.fit(x[:25], Y[:25], shuffle=False)
    return outcome(trainer)


def augmented_images(comm):
    layers = [jn.Standardize(), jn.Conv(4, 3, activation="relu"), jn.MaxPool(2), jn.Dense(3)]
    trainer = new_trainer(comm, layers, (6, 6, 2), augment=jn.Augment(crop=True, flip=True))
    trainer.fit(IMAGES, Y, epochs=2, validation=(IMAGES[:1], Y[:1]), class_weight="balanced")
    return outcome(trainer)


def dl4j_convention_and_a_frozen_layer(comm):
    trainer = new_trainer(comm, optimizer=jn.SGD(0.1), convention="dl4j-0.9", l1=0.01)
    trainer.net.layers[0].trainable = False
    trainer.fit(X, Y, epochs=2, shuffle=False)
    return outcome(trainer)


def own_batches_and_own_validation(comm):
    """Rank 0 has two batches, of which one is empty, and the last rank has three."""
    rows, held = [np.arange(0, 9), np.arange(9, 14), np.arange(14, 17)], np.arange(20)
    if comm:
        last = comm.rank == comm.size - 1
        first = np.array_split(rows[0], comm.size)[comm.rank]
        rows = [first, *rows[1:]] if last else [first, first[:0]]
        held = np.split(held, [3, 8][: comm.size - 1])[comm.rank]
    trainer = new_trainer(comm)
    trainer.fit([(X[r], Y[r]) for r in rows], epochs=2, validation=(X[held], Y[held]))
    return outcome(trainer)


def steps_on_shared_and_own_rows(comm):
    trainer = new_trainer(comm)
    scores = [trainer.step(X[:7], Y[:7]), trainer.step(X[0], Y[0])]
    for rows in (np.arange(10), np.arange(1)):
        own = np.array_split(rows, comm.size)[comm.rank] if comm else rows
        scores.append(trainer.step(X[own], Y[own]))
    return outcome(trainer, returned=scores)


def early_stopping(comm):
    trainer = new_trainer(comm)
    callbacks = [jn.ReduceOnPlateau(patience=1, factor=0.5), jn.EarlyStopping(patience=3)]
    trainer.fit(X, Y, epochs=50, validation=(X, (Y + 1) % 3), callbacks=callbacks)
    assert trainer.epochs < 50
    return outcome(trainer)


def a_stop_from_one_rank(comm):
    class Stop(jn.Callback):
        def on_step_end(self, trainer, score):
            if trainer.steps == 7 and rank_of(comm) == (1 if comm else 0):
                trainer.stop()

    trainer = new_trainer(comm)
    trainer.fit(X, Y, epochs=5, callbacks=[Stop()])
    assert trainer.steps == 7
    return outcome(trainer)


def weights_changed_on_rank_0(comm):
    trainer = new_trainer(comm)
    if rank_of(comm) == 0:
        trainer.net.params[:] *= 0.5
    trainer.fit(X, Y)
    return outcome(trainer)


def divergence_in_one_row(comm):
    net = jn.Net(5, [jn.Dense(1)], loss="mse", seed=0)
    trainer, x = jn.Trainer(net, jn.SGD(0.1), batch_size=8, comm=comm), X.copy()
    x[17] = 1e30
    with pytest.raises(jn.DivergenceError, match="step 2"):
        trainer.fit(x, Y, shuffle=False)
    with pytest.raises(jn.DivergenceError):
        trainer.fit(X, Y, validation=(x, Y))
    trainer.fit(X, Y)
    return outcome(trainer)


def pickled_and_joined_later(comm):
    trainer = new_trainer(comm)
    trainer.fit(X, Y)
    trainer = pickle.loads(pickle.dumps(trainer))
    assert trainer.comm is None
    trainer.fit(X, Y)
    trainer.comm = comm
    trainer.fit(X, Y)
    trainer.comm = None
    trainer.fit(X, Y)
    return outcome(trainer)


def a_communicator_of_one(comm):
    trainer = new_trainer(comm and comm.Split(comm.rank))
    trainer.fit(X, Y)
    return outcome(trainer)


SCENARIOS = [
    dropout_and_validation,
    runs_on_arrays_read_in_place,
    augmented_images,
    dl4j_convention_and_a_frozen_layer,
    own_batches_and_own_validation,
    steps_on_shared_and_own_rows,
    early_stopping,
    a_stop_from_one_rank,
    weights_changed_on_rank_0,
    divergence_in_one_row,
    pickled_and_joined_later,
    a_communicator_of_one,
]


def normed(comm):
    layers = [jn.Dense(4), jn.BatchNorm(), jn.Dense(3)]
    return new_trainer(comm, layers, optimizer=jn.SGD(0.1))


def batch_norm(comm):
    trainer = normed(comm)
    trainer.step(X[:11], Y[:11])
    first = {"first grads": trainer.net.grads.copy(), "first state": trainer.net._state.copy()}
    trainer.fit(X, Y, epochs=2)
    return outcome(trainer, **first)


def refusals(comm):
    """Return the messages of errors that leave the job alive."""
    rank, trainer = comm.rank, new_trainer(comm)
    attempts = {
        "net": lambda: new_trainer(comm, [jn.Dense(4 + rank), jn.Dense(3)]),
        "optimizer": lambda: new_trainer(comm, optimizer=jn.Adam(lr=0.1 + rank)),
        "l2": lambda: new_trainer(comm, l2=rank),
        "x and y": lambda: trainer.fit(X + rank, Y),
        "epochs": lambda: trainer.fit(X, Y, epochs=1 + rank),
        "shuffle": lambda: trainer.fit(X, Y, shuffle=rank == 0),
    }
    messages = {}
    for name, attempt in attempts.items():
        with pytest.raises(ValueError, match="differ") as caught:
            attempt()
        messages[name] = str(caught.value)
    with pytest.raises(TypeError, match="comm must be"):
        jn.Trainer(trainer.net, jn.Adam(), comm="world")
    new_trainer(comm, optimizer=jn.Adam(lr=lambda step: 0.1)).fit(X, Y)  # alike, though unequal
    return messages


def printed(comm):
    with contextlib.redirect_stderr(io.StringIO()) as text:
        new_trainer(comm).fit(X, Y, progress=True)
    return text.getvalue()


def rows_read(comm):
    """Count the rows that pass through a layer on this rank."""

    class Counter(jn.CustomLayer):
        rows = 0

        def output(self, x, train):
            self.rows += len(x)
            return x

    counter = Counter()
    new_trainer(comm, [counter, jn.Dense(3)]).fit(X, Y, validation=(X, Y))
    return counter.rows


def everything():
    functions = [*SCENARIOS, batch_norm, refusals, printed, rows_read]
    return {f.__name__: f(world()) for f in functions} | {"threads": threads.available()}


@pytest.fixture(scope="module")
def alone():
    return {scenario.__name__: scenario(None) for scenario in SCENARIOS}


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def ranks(request, alone):
    """Each rank's results. `alone` comes first, so that the ranks find most kernels compiled."""
    return on_ranks(request.param, everything, env={"NUMBA_NUM_THREADS": None})


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_ranks_give_the_model_and_history_of_one_process(name, ranks, alone):
    assert ranks[0][name].keys() == alone[name].keys()
    for key, expected in alone[name].items():
        np.testing.assert_allclose(ranks[0][name][key], expected, 2e-5, 2e-6, err_msg=key)


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in [*SCENARIOS, batch_norm]])
def test_all_ranks_end_with_the_same_bits(name, ranks):
    for rank in ranks[1:]:
        np.testing.assert_equal(rank[name], ranks[0][name])


def test_batch_norm_uses_each_ranks_rows_and_averages_the_statistics(ranks):
    net, grads, state = normed(None).net, 0, 0
    for rows in np.split(np.arange(11), {2: [5], 3: [3, 7]}[len(ranks)]):
        own = reference.run(net, X[rows], Y[rows], train=True)
        grads += len(rows) / 11 * own.grads
        state += len(rows) / 11 * np.concatenate(list(own.state[net.layers[1]].values()))
    reference.assert_close(ranks[0]["batch_norm"]["first grads"], grads)
    reference.assert_close(ranks[0]["batch_norm"]["first state"], state)


def test_a_difference_is_named_on_every_rank(ranks):
    for rank in ranks:
        assert len(rank["refusals"]) == 6
        for name, message in rank["refusals"].items():
            assert f"differ in their {name}: rank 0 has" in message


def test_only_rank_0_shows_progress(ranks):
    assert ["epoch 1/1" in rank["printed"] for rank in ranks] == [True, False, False][: len(ranks)]


def test_ranks_share_out_the_rows(ranks):
    counts = [rank["rows_read"] for rank in ranks]
    assert sum(counts) >= 2 * len(X)
    assert max(counts) < 1.3 * 2 * len(X) / len(ranks)


def test_ranks_on_one_host_share_its_cores(ranks):
    assert sum(rank["threads"] for rank in ranks) <= max(os.cpu_count(), len(ranks))


def modules_after_training():
    import sys

    dropout_and_validation(None)
    return list(sys.modules)


def test_training_without_a_communicator_imports_no_mpi(alone):
    modules = in_new_process(modules_after_training)
    assert not {"mpi4py", "jitnet.training.mpi"} & set(modules)
