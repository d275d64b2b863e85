import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import blobs, mlp, snapshot, unsettle
from tests.reference import assert_close


def test_it_is_a_snapshot_and_leaves_the_net_alone(rng):
    net, (x, y) = unsettle(mlp(jn.Dense(4, bias=False), jn.BatchNorm()), rng), blobs()
    before, expected = snapshot(net), reference.run(net, x).prediction
    predictor = jn.Predictor(net)
    assert snapshot(net) == before
    jn.Trainer(net, jn.SGD(1)).fit(x, y)
    assert_close(predictor.predict(x), expected)
    assert_close(pickle.loads(pickle.dumps(predictor)).predict(x[0]), expected[0])


def test_many_threads_at_once():
    predictor, (x, _) = jn.Predictor(mlp(jn.BatchNorm())), blobs(40)
    batches = [x[start : start + 1 + start % 5] for start in range(36)] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(predictor.predict, batches))
    for batch, result in zip(batches, results, strict=True):
        assert np.array_equal(result, predictor.predict(batch))


def test_subclasses_with_constructors_of_their_own_are_folded(rng):
    class Linear(jn.Dense):
        def __init__(self, width):
            super().__init__(width, bias=False)

    class MemoryBlock(jn.Residual):
        def __init__(self, width):
            super().__init__([Linear(width), jn.BatchNorm()], activation="relu")

    net, (x, _) = unsettle(mlp(MemoryBlock(7)), rng), blobs()
    assert_close(jn.Predictor(net).predict(x), net.predict(x))


def test_it_takes_only_a_net():
    with pytest.raises(TypeError, match="Predictor takes a Net, got str"):
        jn.Predictor("model.safetensors")


@pytest.mark.parametrize("steps", [None, 5, 8])
@pytest.mark.parametrize("bias", [True, False])
def test_a_norm_is_folded_into_the_last_projection_of_attention(rng, steps, bias):
    layers = [jn.Attention(2, bias=bias), jn.BatchNorm()]
    net = unsettle(jn.Net(jn.Input(8, sequence=True, steps=steps), layers, seed=0), rng)
    x = rng.normal(size=(3, steps or 4, 8))
    assert_close(jn.Predictor(net).predict(x), net.predict(x))
