"""Every route against the float64 reference, on random graphs."""

from collections import Counter

import pytest

import jitnet as jn
from jitnet.layers.merge import Spread
from tests.engine.plans import plan_of
from tests.robustness.random_graphs import SEEDS, check, well_conditioned_case

try:
    import onnx  # noqa: F401
    import onnxruntime
except ImportError:
    onnxruntime = None


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_the_reference(seed, tmp_path):
    check(seed, tmp_path, onnxruntime)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SEEDS), 500))
def test_every_route_agrees_on_many_more_graphs(seed, tmp_path):
    check(seed, tmp_path, onnxruntime)


def test_onnx_runtime_is_among_the_routes():
    if onnxruntime is None:
        pytest.skip("onnx or onnxruntime is not installed, so the graphs were not exported")


def features_of(drawn, rows):
    net, calls, outputs, _ = drawn
    reads = Counter(number for _, *sources in calls for number in sources)
    sizes = Counter(layer for layer, _ in {(use.layer, use.specs) for use in net._uses})
    ends = {name: net._graph.nodes[number].op for name, number in net._graph.outputs.items()}
    links = {name: loss._link for name, loss in net.loss.items()}
    return {
        "a fork": max(reads.values()) > 1,
        "one value twice": any(len(set(sources)) < len(sources) for _, *sources in calls),
        "an output that is read": any(number in reads for number in outputs.values()),
        "a shared layer": len(net.layers) < len(calls),
        "a Block on two sizes": any(type(k) is jn.Block and n > 1 for k, n in sizes.items()),
        "a tied table": any(isinstance(layer, jn.Unembedding) for layer in net.layers),
        "a padding id": any(x.pad is not None for x in net.inputs.values()),
        "a broadcast": any(isinstance(node.op, Spread) for node in net._graph.nodes),
        "a frozen layer": any(not layer.trainable and layer.params for layer in net.layers),
        "no loss": len(net.loss) < len(outputs),
        "its own link": any(getattr(ends[name], "name", 0) == links[name] for name in links),
        "a sample": any(isinstance(layer, jn.GaussianSample) for layer in net.layers),
        "a likelihood": any(isinstance(loss, jn.losses.GaussianNLL) for loss in net.loss.values()),
        "chunks": plan_of(net, rows)[0].samples.last > 1,
    }


def test_the_graphs_that_pass_the_screen_have_every_feature():
    counts, given_up = Counter(), 0
    for seed in SEEDS:
        drawn, xs, *_, attempts = well_conditioned_case(seed)
        counts.update(features_of(drawn, len(xs["x0"])))
        given_up += attempts > 0
    assert min(counts.values()) >= 5, counts
    assert given_up <= len(SEEDS) // 4
