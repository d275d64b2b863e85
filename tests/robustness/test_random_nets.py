"""Random nets, by every route, against the float64 reference.

`fit` and `predict` work in place, skip gradients that nobody reads and fold layers together, and
what they may do depends on a layer's neighbours. So the neighbours are drawn at random.
"""

from collections import Counter

import pytest

import jitnet as jn
from jitnet.layers.merge import Spread
from tests.engine.plans import kernels_in, plan_of
from tests.reference.rules import RULES
from tests.robustness.random_nets import SEEDS, check, check_onnx, well_conditioned_case

QUICK_SEEDS = [*range(70), *range(70, 160, 2)]
HARD_SEEDS, HARD_INPUTS = range(3), ("large", "offset", "outliers")


def and_slowly(seeds, stop):
    return [n if n in seeds else pytest.param(n, marks=pytest.mark.slow) for n in range(stop)]


@pytest.mark.parametrize("seed", and_slowly(QUICK_SEEDS, 1500))
def test_every_route_and_file_agrees_with_the_reference(seed, tmp_path):
    check_onnx(check(seed, tmp_path), tmp_path / "net.onnx")


@pytest.mark.parametrize("inputs", HARD_INPUTS)
@pytest.mark.parametrize("seed", and_slowly(HARD_SEEDS, 120))
def test_large_inputs_large_means_and_outliers(seed, inputs, tmp_path):
    check(seed, tmp_path, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", ["noise", "offset", "outliers"])
def test_the_screen_gives_up_few_nets(inputs):
    assert sum(well_conditioned_case(seed, inputs).given_up > 0 for seed in range(0, 40, 2)) <= 5


@pytest.mark.slow
def test_every_public_layer_has_a_rule_and_is_in_nets_that_pass_the_screen():
    public = [getattr(jn, name) for name in jn.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, jn.Layer)}
    nets = [well_conditioned_case(seed, "noise").drawn.net for seed in SEEDS]
    used = {type(part) for net in nets for part in net._parts}
    assert kinds - used == {jn.Layer, jn.CustomLayer}, "draw it, or draw it more often"
    assert any(issubclass(kind, jn.CustomLayer) for kind in used)
    assert {kind for kind in kinds if kind.__name__ not in RULES} == {jn.Layer, jn.CustomLayer}


def features_of(case):
    net, inputs = case.drawn.net, case.drawn.net._wiring.inputs.values()
    calls, outputs, heads = net._wiring.calls, net._wiring.outputs, net._signature.scored
    reads = Counter(number for _, *sources in calls for number in sources)
    sizes = Counter(layer for layer, _ in {(use.layer, use.specs) for use in net._uses})
    ends = {name: net._graph.nodes[number].op for name, number in net._graph.outputs.items()}
    several = [net.layers[layer] for layer, *sources in calls if len(sources) > 1]
    rows = len(next(iter(case.predictions.values())))
    room = {
        n: int(case.drawn.lengths[x][:rows].sum())
        for n, x in net._wiring.inputs.items()
        if x.sequence
    }
    plan = plan_of(net, rows, capacities=room)[0]
    kernels = " ".join(kernels_in(plan))
    return {
        "a fork": max(reads.values()) > 1,
        "one value twice": any(len(set(sources)) < len(sources) for _, *sources in calls),
        "an output that is read": any(number in reads for number in outputs.values()),
        "a shared layer": len(net.layers) < len(calls),
        "a Block on two sizes": any(type(k) is jn.Block and n > 1 for k, n in sizes.items()),
        "a tied table": any(isinstance(layer, jn.Unembedding) for layer in net.layers),
        "a padding id": any(x.pad is not None and not x.sequence for x in inputs),
        "padded sequences": any(x.pad is not None and x.sequence for x in inputs),
        "a ragged list": any(isinstance(x, list) for x in case.xs.values()),
        "sparse rows": bool(case.drawn.sparse),
        "sparse rows and sequences": bool(case.drawn.sparse and room),
        "a session": case.drawn.is_stream,
        "a first state": any(hasattr(layer, "bidirectional") for layer in several),
        "attention to another": any(isinstance(layer, jn.Attention) for layer in several),
        "a broadcast": any(isinstance(node.op, Spread) for node in net._graph.nodes),
        "a frozen layer": any(not layer.trainable and layer.params for layer in net.layers),
        "no loss": len(heads) < len(outputs),
        "its own link": any(getattr(ends[n], "name", 0) == head.link for n, head in heads.items()),
        "a sample": any(isinstance(layer, jn.GaussianSample) for layer in net.layers),
        "a likelihood": any(isinstance(h.loss, jn.losses.GaussianNLL) for h in heads.values()),
        "chunks": plan.batch.samples.last > 1,
        "Winograd": "winograd" in kernels,
        "a table": bool(case.drawn.slots),
        "a dense layer on bins": "binned" in kernels,
        "a padding id within a text": any(x.tokens for x in inputs),
        "scaled targets": any(layer._target_scale for layer in net.layers),
        "winners": "winners" in kernels,
        "close bounds": bool(case.close_bounds),
    }


@pytest.mark.slow
def test_the_nets_that_pass_the_screen_have_every_feature():
    counts = Counter()
    for seed in SEEDS:
        counts.update(features_of(well_conditioned_case(seed, "noise")))
    assert min(counts.values()) >= 5, counts
    assert counts["chunks"] >= 20 and counts["close bounds"] >= 0.85 * len(SEEDS), counts
