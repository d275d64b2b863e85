"""Ragged sequences on several ranks, whose shares of a batch differ in their numbers of steps.

Each scenario takes a communicator, or None for the process alone. One job runs them all.
"""

import numpy as np
import pytest

import jitnet as jn
from tests.mpi.launch import needs_mpi, on_ranks, world
from tests.mpi.test_training import outcome, rank_of

pytestmark = needs_mpi

RNG, ROWS = np.random.default_rng(0), np.arange(17)  # the last batch of 8 has one row
LENGTHS = 1 + ROWS * 7 % 11
TEXT = [RNG.integers(1, 7, steps) for steps in LENGTHS]
SERIES = [RNG.normal(size=(steps, 3)) for steps in LENGTHS]
TAGS, KINDS, WEIGHTS = [ids % 3 for ids in TEXT], ROWS % 2, RNG.uniform(size=17)


def taken(columns, rows):
    if isinstance(columns, dict):
        return {name: taken(column, rows) for name, column in columns.items()}
    return [columns[row] for row in rows] if isinstance(columns, list) else columns[rows]


def own_rows(comm, rows):
    return np.array_split(rows, comm.size)[comm.rank] if comm else rows


def padded(sequences):
    return np.array([np.roll(np.pad(s, (0, 12 - len(s))), n % 2) for n, s in enumerate(sequences)])


def trainer_of(comm, net):
    """Not Adam, which would blow up the rounding in a gradient of 0, such as the keys' bias has."""
    return jn.Trainer(net, jn.SGD(0.1, momentum=0.5), batch_size=8, comm=comm, l2=0.01)


def two_heads(comm):
    text = jn.Input(ids=7, sequence=True, pad=0)
    h = jn.Dropout(0.2)(jn.Positions(11)(jn.Embedding(4, init="lecun")(text)))
    h = jn.TransformerBlock(2, hidden=5, dropout=0.2)(h)
    last = jn.Dropout(0.2)(jn.GRU(3)(jn.Conv1D(3, 3, stride=2, pad="same")(h)))
    outputs = {"tags": jn.Dense(3)(h), "kind": jn.Dense(2)(last)}
    net = jn.Net.from_graph(text, outputs, loss="cross_entropy", seed=rank_of(comm))
    return trainer_of(comm, net)


def lists_with_validation(comm):
    trainer = two_heads(comm)
    trainer.fit(TEXT, {"tags": TAGS, "kind": KINDS}, epochs=2)
    trainer.fit(TEXT, {"tags": TAGS, "kind": KINDS}, validation=0.3, metrics=["f1"])
    return outcome(trainer)


def padded_arrays_with_weights_and_a_mask(comm):
    trainer, x, y = two_heads(comm), padded(TEXT), {"tags": padded(TAGS), "kind": KINDS}
    factors = {"sample_weight": WEIGHTS / 2, "mask": {"tags": x > 2}}
    trainer.fit(x, y, epochs=2, class_weight={"tags": "balanced"}, **factors)
    return outcome(trainer)


def own_rows_of_which_a_rank_may_have_none(comm):
    trainer, y = two_heads(comm), {"tags": TAGS, "kind": KINDS}
    batches = [own_rows(comm, rows) for rows in (ROWS[:7], ROWS[7:8], ROWS[8:])]
    batches = [(taken(TEXT, rows), taken(y, rows)) for rows in batches]
    scores = [trainer.step(*batch) for batch in [*batches, (TEXT, y)]]
    trainer.fit(batches, validation=batches[::2])
    return outcome(trainer, returned=scores)


def masks_that_only_some_ranks_have(comm):
    trainer, y = two_heads(comm), {"tags": TAGS, "kind": KINDS}
    mask = {"tags": [ids > 3 for ids in TEXT], "kind": np.outer(ROWS > 1, [1, 1])}
    batches = [own_rows(comm, rows) for rows in (ROWS[:7], ROWS[1:3], ROWS[:1], ROWS[8:])]
    batches = [(taken(TEXT, rows), taken(y, rows), None, taken(mask, rows)) for rows in batches]
    scores = [trainer.step(x, y, mask=mask) for x, y, _, mask in batches]
    trainer.fit(batches, validation=batches[::3])
    trainer.fit(TEXT, y, mask=mask, validation=0.3)
    flat = trainer_of(comm, jn.Net(1, [jn.Dense(1)], loss="mse", seed=0))
    rows = own_rows(comm, ROWS[:6])
    scores.append(flat.step(WEIGHTS[rows], KINDS[rows], mask=rows > 0))
    return outcome(trainer, returned=scores)


def numbers_for_each_step(comm):
    layers = [jn.LSTM(3, sequences=True, bidirectional=True), jn.Dropout(0.3), jn.Dense(3)]
    trainer = trainer_of(comm, jn.Net(jn.Input(3, sequence=True), layers, loss="mse", seed=0))
    rows, y = own_rows(comm, ROWS[:2]), [np.cumsum(each, axis=0) for each in SERIES]
    trainer.fit(SERIES, y, validation=(SERIES[1:2], y[1:2]), metrics=["r2"])
    return outcome(trainer, returned=trainer.step(taken(SERIES, rows), taken(y, rows)))


def windows_of_a_fixed_length(comm):
    x = np.lib.stride_tricks.sliding_window_view(np.concatenate(SERIES)[:22], 6, 0).swapaxes(1, 2)
    layers = [jn.Conv1D(2, 3), jn.Dropout(0.3), jn.MaxPool1D(2), jn.Flatten(), jn.Dense(1)]
    trainer = trainer_of(comm, jn.Net(jn.Input(3, steps=6), layers, loss="mse", seed=0))
    trainer.fit(x, WEIGHTS, epochs=2)
    rows = own_rows(comm, ROWS[:1])
    return outcome(trainer, returned=trainer.step(x[rows], WEIGHTS[rows]))


def steps_cut_from_a_row(comm):
    x = np.concatenate(SERIES)[:68].reshape(17, 12)
    y, layers = x.reshape(17, 4, 3).cumsum(axis=1), [jn.AsSequence(3), jn.Reverse(), jn.Dense(3)]
    trainer, rows = (
        trainer_of(comm, jn.Net(12, layers, loss="mse", seed=0)),
        own_rows(comm, ROWS[:1]),
    )
    trainer.fit(x, y, epochs=2, validation=(x[:2], y[:2]))
    return outcome(trainer, returned=trainer.step(x[rows], y[rows]))


SCENARIOS = [
    lists_with_validation,
    padded_arrays_with_weights_and_a_mask,
    own_rows_of_which_a_rank_may_have_none,
    masks_that_only_some_ranks_have,
    numbers_for_each_step,
    windows_of_a_fixed_length,
    steps_cut_from_a_row,
]


def refusal(comm):
    """The ranks have the same steps, but cut into other sequences."""
    x = np.split(np.arange(1, 7), [2 + comm.rank])
    with pytest.raises(ValueError) as caught:
        two_heads(comm).fit(x, {"tags": [ids % 3 for ids in x], "kind": [0, 1]})
    return str(caught.value)


def everything():
    return {function.__name__: function(world()) for function in [*SCENARIOS, refusal]}


@pytest.fixture(scope="module")
def alone():
    return {scenario.__name__: scenario(None) for scenario in SCENARIOS}


@pytest.fixture(scope="module")
def ranks(alone):
    return on_ranks(3, everything)


@pytest.mark.parametrize("name", [scenario.__name__ for scenario in SCENARIOS])
def test_all_ranks_have_the_model_and_history_of_one_process(name, ranks, alone):
    assert ranks[0][name].keys() == alone[name].keys()
    for key, expected in alone[name].items():
        np.testing.assert_allclose(ranks[0][name][key], expected, 2e-5, 2e-6, False, key)
    for rank in ranks[1:]:
        np.testing.assert_equal(rank[name], ranks[0][name])


def test_other_lengths_are_noticed_on_every_rank(ranks):
    for rank in ranks:
        assert "differ in their x and y" in rank["refusal"]
