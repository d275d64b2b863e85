"""Within one run, a table's gradient is cleared only where the last step wrote to it."""

import copy

import numpy as np
import pytest

import jitnet as jn


def lone(ids):
    return jn.Dense(40)(jn.Embedding(5)(ids))


def shared(ids):
    table = jn.Embedding(40)
    return jn.Add()(table(ids), jn.Activation("tanh")(table(ids)))


def tied(ids):
    table = jn.Embedding(5)
    return jn.Unembedding(table)(table(ids))


@pytest.mark.parametrize("model", [lone, shared, tied])
@pytest.mark.parametrize("options", [{}, {"l1": 0.1, "l2": 0.1, "clip_norm": 0.01}], ids=str)
def test_fit_gives_the_bits_of_single_steps(model, options, rng):
    ids = jn.Input(ids=40)
    net = jn.Net.from_graph(ids, model(ids), loss="cross_entropy", seed=0)
    x, y = rng.integers(0, 40, (2, 203))
    whole, stepwise = (
        jn.Trainer(copy.deepcopy(net), jn.Adam(0.1), batch_size=4, **options) for _ in "ab"
    )
    whole.fit(x, y, epochs=2, shuffle=False)
    for start in [*range(0, 203, 4)] * 2:
        stepwise.step(x[start : start + 4], y[start : start + 4])
    np.testing.assert_array_equal(whole.net.params, stepwise.net.params)
