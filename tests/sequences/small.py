"""Small nets and ragged data that the tests of sequences share."""

import numpy as np

import jitnet as jn
from tests.reference import assert_close

LENGTHS = [4, 1, 7, 2, 5]


def net_of(input_, *layers, loss="mse", **options):
    """No parameter stays at 0 or 1, where a mistake could hide."""
    net = jn.Net(input_, layers, loss=loss, seed=0, **options)
    net.params[:] += np.random.default_rng(1).normal(0, 0.1, net.params.size)
    return net


def regressor(features=3):
    return net_of(jn.Input(features, sequence=True), jn.GRU(5, sequences=True), jn.Dense(2))


def tagger(*more, **options):
    layers = jn.Embedding(4), jn.GRU(5, sequences=True), *more, jn.Dense(3)
    return net_of(jn.Input(ids=9, sequence=True, pad=0), *layers, loss="cross_entropy", **options)


def series(rng, features=3, lengths=LENGTHS):
    return [rng.normal(size=(steps, features)) for steps in lengths]


def ids(rng, stop=9, lengths=LENGTHS, start=1):
    return [rng.integers(start, stop, steps) for steps in lengths]


def padded(rows, filler=0, before=(0, 3, 1, 6, 0), steps=8):
    grid = np.full((len(rows), steps, *np.shape(rows[0])[1:]), filler)
    for line, row, start in zip(grid, rows, before, strict=True):
        line[start : start + len(row)] = row
    return grid


def assert_rows_close(actual, expected):
    assert [np.shape(row) for row in actual] == [np.shape(row) for row in expected]
    assert_close(np.concatenate(list(actual)), np.concatenate(list(expected)))


def step_losses(net, x, y):
    """Return the cross-entropy of every step, from predictions of one sequence at a time."""
    return np.concatenate(
        [-np.log(net.predict(row)[np.arange(len(t)), t]) for row, t in zip(x, y, strict=True)]
    )
