"""The fused, plain and serial routes against the float64 reference, on random nets."""

import pytest

import jitnet as jn
from jitnet.kernels.clock import new_clock
from jitnet.training.step import training_plan
from tests.robustness.random_nets import check, random_net

SEEDS = range(80)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_route_agrees_with_the_reference(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(SEEDS), 1000))
def test_every_route_agrees_on_many_more_nets(seed):
    check(seed)


def test_the_nets_use_every_layer_and_many_are_cut_into_chunks():
    nets = list(map(random_net, SEEDS))
    public = [getattr(jn, name) for name in jn.__all__]
    kinds = {kind for kind in public if isinstance(kind, type) and issubclass(kind, jn.Layer)}
    assert kinds - {type(part) for net, _ in nets for part in net._parts} == {
        jn.Layer,
        jn.CustomLayer,
    }
    assert sum(training_plan(net, rows, new_clock()).samples.last > 1 for net, rows in nets) >= 15
