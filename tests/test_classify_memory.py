"""`classify` keeps labels, and never all the scores. `evaluate` keeps only so many."""

import tracemalloc

import numpy as np
import pytest

import jitnet as jn
from jitnet.evaluation import class_metrics


def test_memory_follows_the_microbatch(rng):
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


def test_evaluate_keeps_many_scores_only_when_asked(rng, monkeypatch):
    monkeypatch.setattr(class_metrics, "MOST_KEPT_SCORES", 1000)
    net, x = jn.Net(10, [], loss="cross_entropy"), rng.normal(size=(101, 10))
    y = x.argmax(axis=1)
    assert net.evaluate(x[:100], y[:100]).roc_auc() > 0.9
    assert net.evaluate(x, y, curves=True).roc_auc() > 0.9
    evaluation = net.evaluate(x, y)
    assert evaluation.accuracy == 1
    with pytest.raises(ValueError, match="curves=True"):
        evaluation.roc_auc()
