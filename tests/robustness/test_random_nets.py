"""The fused, plain and serial routes against the float64 reference, on random nets."""

import pytest

import jitnet as jn
from tests.engine.plans import plan_of
from tests.robustness import random_graphs
from tests.robustness.random_nets import check, random_net, well_conditioned_case
from tests.sequences import test_parity

SEEDS, HARD_SEEDS = range(48), range(3)
HARD_INPUTS = "large", "offset", "outliers"


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_the_reference(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SEEDS), 1000))
def test_every_route_agrees_on_many_more_nets(seed):
    check(seed)


@pytest.mark.parametrize("inputs", HARD_INPUTS)
@pytest.mark.parametrize("seed", HARD_SEEDS)
def test_large_images_large_means_and_outliers(seed, inputs):
    check(seed, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("inputs", HARD_INPUTS)
@pytest.mark.parametrize("seed", range(len(HARD_SEEDS), 80))
def test_many_more_hard_inputs(seed, inputs):
    check(seed, inputs)


@pytest.mark.parametrize("inputs", ["noise", "offset", "outliers"])
def test_the_screen_gives_up_few_nets(inputs):
    assert sum(well_conditioned_case(seed, inputs)[-1] > 0 for seed in range(0, 40, 2)) <= 5


def test_the_nets_and_graphs_use_every_layer_and_many_are_cut_into_chunks():
    nets = list(map(random_net, SEEDS))
    public = [getattr(jn, name) for name in jn.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, jn.Layer)}
    in_graphs = [random_graphs.random_graph(seed).net for seed in random_graphs.SEEDS]
    used = {type(part) for net in (*(net for net, _ in nets), *in_graphs) for part in net._parts}
    on_sequences = *test_parity.LAYERS, *test_parity.MERGES, *test_parity.AFTER_AS_SEQUENCE[-1]
    used |= set(map(type, on_sequences))  # which are compared with PyTorch instead
    assert kinds - used == {jn.Layer, jn.CustomLayer}
    assert sum(plan_of(net, rows)[0].samples.last > 1 for net, rows in nets) >= 15
