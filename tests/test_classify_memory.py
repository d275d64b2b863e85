"""`classify` keeps labels, and never all the scores."""

import tracemalloc

import numpy as np

import jitnet as jn


def test_memory_follows_the_slab(rng):
    net, x = jn.Net(2, [jn.Dense(1000)], seed=0), rng.normal(size=(30_000, 2)).astype(np.float32)
    net.classify(x[:5000])
    tracemalloc.start()
    try:
        labels = net.classify(x)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * len(x) * 1000 / 5
    scores = x[::7].astype(np.float64) @ net.layers[0].params["W"]
    assert (scores.max(1) - scores[np.arange(len(scores)), labels[::7]] < 1e-6).all()
    assert net.classify(x[:0]).shape == (0,)
