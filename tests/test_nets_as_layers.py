"""A net that is called on values joins a graph as a copy, with its weights."""

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close


@pytest.fixture(params=["as drawn", "trained"])
def net(request, rng):
    net = jn.Net(4, [jn.Dense(5, activation="tanh"), jn.BatchNorm(), jn.Dense(3)], loss="mse")
    if request.param == "trained":
        jn.Trainer(net, jn.SGD(0.1)).fit(rng.normal(size=(8, 4)), rng.normal(size=(8, 3)))
    return net


def test_layers_go_before_and_after_it_and_the_original_is_left_alone(net, rng):
    x, pixels, before = rng.normal(size=(8, 4)), jn.Input(4), net.params.copy()
    output = jn.Rescale(2, 1)(net(jn.Rescale(0.5)(pixels)))
    whole = jn.Net.from_graph(pixels, output, loss="mse", seed=1)
    assert_close(whole.predict(x), 2 * net.predict(x / 2) + 1)
    jn.Trainer(whole, jn.SGD(0.1)).fit(x, x[:, :3])
    assert np.array_equal(net.params, before) and not np.array_equal(whole.params, before)


def test_calls_for_one_graph_share_the_weights_and_other_graphs_do_not(net, rng):
    a, b, x = jn.Input(4), jn.Input(4), rng.normal(size=(2, 6, 4))
    twins = jn.Net.from_graph({"a": a, "b": b}, jn.Subtract()(net(a), net(b)))
    other = jn.Net.from_graph(a, net(a))
    other.params[:] = 0
    assert twins.params.size == net.params.size
    assert_close(twins.predict({"a": x[0], "b": x[1]}), net.predict(x[0]) - net.predict(x[1]))


def test_each_call_takes_the_weights_of_that_moment(net):
    x, first = jn.Input(4), net.params.copy()
    early = net(x)
    net.params[:] = 1
    both = jn.Net.from_graph(x, jn.Add()(early, net(x)))
    assert np.array_equal(both.params, np.append(first, net.params))


def test_named_inputs_and_outputs_and_a_tied_table():
    ids, gain, words = jn.Input(ids=7), jn.Input(3), jn.Embedding(3)
    vector = jn.Multiply()(words(ids), gain)
    outputs = {"vector": vector, "scores": jn.Unembedding(words)(vector)}
    net, raw = jn.Net.from_graph({"ids": ids, "gain": gain}, outputs), jn.Input(3)
    scores = net({"gain": jn.Rescale(3)(raw), "ids": ids})["scores"]
    got = jn.Net.from_graph({"ids": ids, "raw": raw}, scores).predict(
        {"ids": [2], "raw": [[1, 1, 1]]}
    )
    assert_close(got, 3 * words.params["W"][[2]] @ words.params["W"].T)
    with pytest.raises(ValueError, match=r"dict of \['ids', 'gain'\]"):
        net(ids)


def test_misuse_says_what_to_do(net):
    with pytest.raises(TypeError, match="call predict"):
        net(np.ones((2, 4)))
    with pytest.raises(ValueError, match=r"made for an input of shape \(4,\)"):
        jn.Net.from_graph(x := jn.Input(6), net(x))
