"""Each rewrite happens where it may, and not where a value has another reader."""

from unittest import mock

import numpy as np
import pytest

import jitnet as jn
from jitnet.graph import OUTPUT
from jitnet.net.rewrites import before_link, with_link
from jitnet.runtime.jit import Call
from tests import reference
from tests.engine.plans import as_run
from tests.reference import assert_close

ENCODE = Call.encode


def graph_of(*layers):
    return jn.Net((4, 4, 2), layers)._graph


def ops_of(graph):
    return [getattr(node.op, "name", type(node.op).__name__) for _, node in graph.steps]


def also_giving(graph, number):
    return graph.giving({**graph.outputs, "other": number})


def test_a_link_is_cut_off_or_added_once():
    bare, linked = graph_of(jn.Dense(4)), graph_of(jn.Dense(4, activation="softmax"))
    assert before_link(bare, OUTPUT, "softmax") is bare
    assert before_link(linked, OUTPUT, "sigmoid") is linked
    assert ops_of(before_link(linked, OUTPUT, "softmax")) == ["Dense", "Reshape"]
    for graph in (bare, linked):
        assert ops_of(with_link(graph, OUTPUT, "softmax")) == ["Dense", "softmax"]


@pytest.mark.parametrize(
    ("link", "shape", "is_cut"),
    [("softmax", (1, 1, 4), True), ("softmax", (2, 1, 2), False), ("sigmoid", (2, 1, 2), True)],
)
def test_a_link_is_found_through_a_reshape_that_commutes_with_it(link, shape, is_cut):
    graph = before_link(graph_of(jn.Dense(4, activation=link), jn.Reshape(shape)), OUTPUT, link)
    assert (link not in ops_of(graph)) == is_cut


def test_cutting_one_outputs_link_leaves_the_other_output_whole():
    graph = graph_of(jn.Dense(4, activation="softmax"), jn.Dense(3))
    cut = before_link(also_giving(graph, 2), "other", "softmax")
    assert ops_of(cut) == ["Dense", "softmax", "Dense", "Reshape"]


@pytest.mark.parametrize(
    ("layers", "ops"),
    [
        (lambda: [jn.Conv(3, 1), jn.MaxPool(2)], ["ConvPool"]),
        (lambda: [jn.Conv(3, 1, activation="relu"), jn.MaxPool(2)], ["ConvPool"]),
        (lambda: [jn.Conv(3, 1), jn.Activation("relu"), jn.MaxPool(2)], ["ConvPool"]),
        (lambda: [jn.Conv(3, 1), jn.MaxPool(2), jn.Activation("relu")], ["ConvPool"]),
        (lambda: [jn.Conv(3, 1), jn.MaxPool(2), jn.MaxPool(2)], ["ConvPool", "MaxPool"]),
        (lambda: [jn.Activation("relu"), jn.MaxPool(2)], ["MaxPool"]),
        (lambda: [jn.Activation("relu"), jn.Residual([jn.MaxPool(1)])], ["relu", "MaxPool", "Add"]),
        (lambda: [jn.Conv(3, 1, activation="gelu"), jn.MaxPool(2)], ["Conv", "gelu", "MaxPool"]),
        (lambda: [jn.Conv(3, 1), jn.Residual([jn.MaxPool(1)])], ["Conv", "MaxPool", "Add"]),
    ],
)
def test_a_convolution_takes_in_a_pool_that_alone_reads_it(layers, ops):
    assert ops_of(as_run(graph_of(*layers()))) == ops


@pytest.mark.parametrize(
    ("layers", "ops"),
    [
        (lambda: [jn.Conv(3, 1), jn.BatchNorm(), jn.BatchNorm()], ["Conv"]),
        (lambda: [jn.Residual([jn.Conv(2, 1), jn.BatchNorm()])], ["Conv", "Add"]),
        (lambda: [jn.Dense(3, activation="relu"), jn.BatchNorm()], ["Dense", "relu", "BatchNorm"]),
        (lambda: [jn.Dense(3), jn.Residual([jn.BatchNorm()])], ["Dense", "BatchNorm", "Add"]),
    ],
)
def test_a_norm_is_folded_into_a_layer_that_it_alone_reads(layers, ops):
    assert ops_of(jn.Predictor(jn.Net((4, 4, 2), layers()))._inference.graph) == ops


def test_an_output_counts_as_a_reader():
    pooled = graph_of(jn.Conv(3, 1), jn.MaxPool(2))
    assert ops_of(as_run(also_giving(pooled, 1))) == ["Conv", "MaxPool"]
    z = jn.Conv(3, 1)(x := jn.Input((4, 4, 2)))
    normed = jn.Predictor(jn.Net.from_graph(x, {"z": z, "normed": jn.BatchNorm()(z)}))
    assert ops_of(normed._inference.graph) == ["Conv", "BatchNorm"]


def test_training_and_serving_use_the_rewrites():
    layers = [jn.Conv(8, 5), jn.BatchNorm(), jn.Conv(16, 5, activation="relu"), jn.MaxPool(3)]
    net = jn.Net((20, 20, 1), [*layers, jn.Dense(3, activation="softmax")], loss="cross_entropy")
    x, y, bound = jn.Vol(20, 20, 1, n=64, std=1), [0] * 64, set()
    with mock.patch.object(Call, "encode", lambda c: bound.add(c.kernel.name) or ENCODE(c)):
        jn.Predictor(net).predict(x)
        assert not [name for name in bound if "affine" in name]
        bound.clear()
        jn.Trainer(net, jn.SGD()).step(x, y)
    assert "winners_backward" in bound
    assert not [name for name in bound if "softmax" in name]


def classifier(**length):
    block = jn.TransformerBlock(2, norm_first=False, dropout=0.2)
    layers = [jn.Embedding(6), block, jn.SequencePool("first"), jn.Dense(3)]
    net = jn.Net(jn.Input(ids=9, **length), layers, loss="cross_entropy", seed=0)
    net.params[:] += np.random.default_rng(0).normal(0, 0.3, net.params.size)
    return net


def test_after_the_last_attention_only_a_first_step_is_computed():
    graph = classifier(steps=5)._graph
    products = [node for _, node in as_run(graph).steps if isinstance(node.op, jn.Dense)]
    assert [node.spec.steps for node in products] == [5, 5, 5, 1, 1, 1, 0]
    pool = next(node for _, node in graph.steps if isinstance(node.op, jn.SequencePool))
    kept = as_run(also_giving(graph, pool.inputs[0])).steps
    assert [node.spec.steps for _, node in kept if isinstance(node.op, jn.Dense)] == [5] * 6 + [0]


def test_that_changes_neither_a_padded_sample_nor_what_dropout_draws():
    net, twin = (classifier(sequence=True, pad=0) for _ in range(2))
    x, y = np.array([[3, 1, 4, 1], [0, 0, 0, 7], [5, 2, 0, 0]]), np.arange(3)
    assert_close(net.predict(x), reference.run(net, x).prediction)
    jn.Trainer(net, jn.SGD(1.0)).step(x, y)
    twin.forward(x, train=True)
    twin.backward(y)
    assert_close(net.params, twin.params - twin.grads)
