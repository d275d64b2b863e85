"""Graphs, tables, sparse rows, metrics and loops of one's own, on several ranks.

Each scenario takes a communicator, or None for the process alone. One job runs them all.
"""

import numpy as np
import pytest

import jitnet as jn
from tests.mpi.launch import needs_mpi, on_ranks, world
from tests.mpi.test_training import IMAGES, WEIGHTS, X, Y, new_trainer, outcome, rank_of

sparse = pytest.importorskip("scipy.sparse")
pytestmark = needs_mpi

ROWS = np.arange(33)
XS = {"user": ROWS % 7, "film": ROWS % 5, "x": X}
YS = {"kind": Y, "size": X[:, :2]}
FRAME = {"age": np.where(ROWS % 6, X[:, 0], np.nan), "job": np.array(["a", "b", None])[ROWS % 3]}


def taken(columns, rows):
    return {name: column[rows] for name, column in columns.items()}


def own_rows(comm, rows):
    return np.array_split(rows, comm.size)[comm.rank] if comm else rows


def trainer_of(comm, net, **settings):
    return jn.Trainer(net, jn.Adam(0.01), batch_size=8, comm=comm, **settings)


def graph(comm, weight=0.5, swapped=False):
    inputs = {"user": jn.Input(ids=7), "film": jn.Input(ids=5), "x": jn.Input(5)}
    shared = jn.Dense(4, activation="tanh")
    pair = [shared(jn.Embedding(3)(inputs[name])) for name in ("user", "film")]
    code = jn.Dense(6)(jn.Concat()(*pair, inputs["x"]))
    h = jn.Concat()(jn.GaussianSample()(code), pair[swapped])
    outputs = {"kind": jn.Dense(3)(h), "size": jn.Dense(2)(h), "code": code}
    loss = {"kind": "cross_entropy", "size": "mse", "code": "gaussian_kl"}
    net = jn.Net.from_graph(
        inputs, outputs, loss=loss, loss_weights={"code": weight}, seed=rank_of(comm)
    )
    return trainer_of(comm, net, l2=0.01)


def table(comm, frame=FRAME):
    layers = [jn.Dense(4, activation="tanh"), jn.Dense(1)]
    return trainer_of(comm, jn.Net(jn.Table(frame), layers, loss="binary_cross_entropy", seed=0))


def a_graph_on_arrays(comm):
    trainer, metrics = graph(comm), ["auc", "average_precision", "f1", "mcc", "r2", "mae"]
    factors = {"sample_weight": {"size": WEIGHTS}, "class_weight": {"kind": "balanced"}}
    trainer.fit(XS, YS, epochs=2, validation=0.25, metrics=metrics, **factors)
    return outcome(trainer)


def a_graph_on_own_rows_of_which_a_rank_may_have_none(comm):
    trainer = graph(comm)
    batches = [own_rows(comm, rows) for rows in (ROWS[:9], ROWS[9:10], ROWS[10:])]
    batches = [(taken(XS, rows), taken(YS, rows)) for rows in batches]
    scores = [trainer.step(*batch) for batch in [*batches, (XS, YS)]]
    trainer.fit(batches, validation=[batches[0], batches[2]], metrics=["auc", "r2"])
    return outcome(trainer, returned=scores)


def metrics_of_one_ranks_validation(comm):
    trainer = new_trainer(comm)
    has_it = not comm or comm.rank == 1
    trainer.fit(X, Y, validation=(X, Y) if has_it else None, metrics=["auc"])
    return outcome(trainer)


def metrics_of_several_labels(comm):
    net, y = jn.Net(5, [jn.Dense(3)], loss="binary_cross_entropy", seed=0), X[:, :3] > 0
    trainer, rows = trainer_of(comm, net), own_rows(comm, ROWS)
    trainer.fit(X, y, validation=(X[rows], y[rows]), metrics=["auc", "iou"])
    return outcome(trainer)


def a_table(comm):
    trainer = table(comm)
    trainer.fit(FRAME, Y % 2, epochs=2, validation=(FRAME, Y % 2), metrics=["auc"])
    rows = own_rows(comm, ROWS[:1])
    score = trainer.step({name: list(v) for name, v in taken(FRAME, rows).items()}, Y[rows] % 2)
    return outcome(trainer, returned=score)


def sparse_rows(comm):
    trainer, x = new_trainer(comm), sparse.csr_array(X * (X > 0.5))
    trainer.fit(x, Y, epochs=2, validation=0.25, metrics=["auc"])
    trainer.fit(x, Y, shuffle=False, sample_weight=WEIGHTS, validation=(x[:1], Y[:1]))
    batches = [own_rows(comm, ROWS[:9]), own_rows(comm, ROWS[9:10]), ROWS]
    return outcome(trainer, returned=[trainer.step(x[rows], Y[rows]) for rows in batches])


def augmented_segmentation(comm):
    net = jn.Net((6, 6, 2), [jn.Rescale(1 / 255), jn.Conv(3, 1)], loss="cross_entropy", seed=0)
    trainer = trainer_of(comm, net, augment=jn.Augment(crop=True, shift=1, flip=True))
    factors = {"mask": IMAGES[..., 1] > 50, "class_weight": "balanced"}
    trainer.fit(IMAGES, IMAGES[..., 0] % 3, validation=0.25, metrics=["iou"], **factors)
    return outcome(trainer)


def an_own_loop(comm):
    net = jn.Net(5, [jn.Dense(4, activation="tanh"), jn.Dense(2)], seed=rank_of(comm))
    trainer = trainer_of(comm, net, l2=0.1, clip_norm=0.5)
    for step in range(4):
        rows = own_rows(comm, ROWS[6 * step : 6 * step + 12])
        net.backward(grad=(net.forward(X[rows]).to_array() - X[rows, :2]) / len(rows))
        if step == 1:
            net.grads[0] = np.nan if rank_of(comm) == 0 else 0
            with pytest.raises(jn.DivergenceError):
                trainer.apply_gradients()
        else:
            trainer.apply_gradients()
    return outcome(trainer)


def an_own_loop_that_moves_a_batch_norm(comm):
    """Equal shares' means average to the whole's mean."""
    trainer = new_trainer(comm, [jn.BatchNorm(), jn.Dense(3)])
    rows, state = own_rows(comm, ROWS[:12]), trainer.net.layers[0].state
    trainer.net.forward(X[rows], train=True)
    trainer.net.backward(Y[rows])
    trainer.apply_gradients()
    return {"mean": state["mean"]}


SCENARIOS = [
    a_graph_on_arrays,
    a_graph_on_own_rows_of_which_a_rank_may_have_none,
    metrics_of_one_ranks_validation,
    metrics_of_several_labels,
    a_table,
    sparse_rows,
    augmented_segmentation,
    an_own_loop,
    an_own_loop_that_moves_a_batch_norm,
]


def refusals(comm):
    """Return the messages of errors that leave the job alive."""
    rank, trainer, messages = comm.rank, new_trainer(comm), {}
    jobs = np.array(["a", "b" * (rank + 1), None])[ROWS % 3]
    attempts = {
        "wiring": lambda: graph(comm, swapped=rank == 1),
        "weights": lambda: graph(comm, weight=1 + rank),
        "means": lambda: table(comm, FRAME | {"age": FRAME["age"] + rank}),
        "categories": lambda: table(comm, FRAME | {"job": jobs}),
        "ids": lambda: graph(comm).fit(XS | {"film": (ROWS + rank) % 5}, YS),
        "sparse": lambda: trainer.fit(sparse.csr_array(np.maximum(X, rank)), Y),
        "fraction": lambda: trainer.fit(X, Y, validation=0.1 + 0.2 * rank),
        "metrics": lambda: trainer.fit(X, Y, validation=0.2, metrics=["auc"] * rank),
        "no validation": lambda: trainer.fit(X, Y, metrics=["auc"]),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
        except ValueError as error:
            messages[name] = str(error)
    return messages


def everything():
    return {function.__name__: function(world()) for function in [*SCENARIOS, refusals]}


@pytest.fixture(scope="module")
def alone():
    return {scenario.__name__: scenario(None) for scenario in SCENARIOS}


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def ranks(request, alone):
    return on_ranks(request.param, everything)


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_all_ranks_have_the_model_and_history_of_one_process(name, ranks, alone):
    assert ranks[0][name].keys() == alone[name].keys()
    for key, expected in alone[name].items():
        tolerances = (1e-12, 0) if key.endswith(("auc", "iou", "f1", "mcc")) else (2e-5, 2e-6)
        np.testing.assert_allclose(ranks[0][name][key], expected, *tolerances, False, key)
    for rank in ranks[1:]:
        np.testing.assert_equal(rank[name], ranks[0][name])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        ("wiring", "differ in their net"),
        ("weights", "differ in their loss weights"),
        ("means", "differ in their tables"),
        ("categories", "differ in their tables"),
        ("ids", "differ in their x and y"),
        ("sparse", "differ in their x and y"),
        ("fraction", "differ in their x and y"),
        ("metrics", "differ in their metrics"),
        ("no validation", "give validation= too"),
    ],
)
def test_a_difference_is_named_on_every_rank(ranks, attempt, message):
    for rank in ranks:
        assert message in rank["refusals"][attempt]
