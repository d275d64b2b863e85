"""Nothing grows with the square of the classes or the columns, unless the user asks for it."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import jitnet as jn


@contextmanager
def memory_below(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def wide_net(classes):
    return jn.Net(2, [jn.Dense(len(classes))], loss="cross_entropy", classes=classes, seed=0)


def test_validating_and_evaluating_make_no_matrix(rng):
    net, x = wide_net(range(6000)), rng.normal(size=(16, 2))
    y = np.where(np.arange(16) < 4, net.classify(x), 5999)
    trainer = jn.Trainer(net, jn.SGD(0))
    trainer.fit(x, y, validation=(x[:1], y[:1]))  # compiles
    with memory_below(20e6):  # the matrix takes 288 MB
        history = trainer.fit(x, y, validation=(x, y))
        evaluation = net.evaluate(x, y)
        assert "accuracy 0.2500" in repr(evaluation)
    assert history["val_accuracy"] == [0.25]
    assert evaluation.per_class.support[5999] == 12


def test_balancing_makes_no_one_hot_rows():
    trainer = jn.Trainer(wide_net(range(6000)), jn.SGD(0))
    with memory_below(10e6):  # they take 96 MB
        trainer.fit(np.ones((4000, 2)), np.arange(4000), class_weight="balanced", epochs=0)


class Name(str):
    """Counts how often it is compared."""

    comparisons = 0
    __hash__ = str.__hash__

    def __eq__(self, other):
        Name.comparisons += 1
        return str.__eq__(self, other)

    def __str__(self):
        return self


def names():
    return [Name(number) for number in range(300)]


def weigh_every_class():
    trainer = jn.Trainer(wide_net(names()), jn.SGD(0))
    trainer.fit([([[1, 2]], ["7"])], class_weight=dict.fromkeys(names(), 2.0))
    assert trainer.history["loss"] == [pytest.approx(2 * trainer.net.mean_loss([[1, 2]], ["7"]))]


def find_every_curve():
    evaluation = jn.Evaluation(names())
    evaluation.add([0, 299], np.eye(300)[[0, 299]])
    assert np.nansum([evaluation.roc_auc(name) for name in names()]) == 2


def refuse_other_columns():
    net = jn.Net(300, [])
    net.columns = tuple(names())
    with pytest.raises(ValueError, match="in another order"):
        net.predict(SimpleNamespace(columns=names()[::-1]))


@pytest.mark.parametrize("use", [weigh_every_class, find_every_curve, refuse_other_columns])
def test_a_name_is_found_without_a_search(use):
    Name.comparisons = 0
    use()
    assert Name.comparisons < 10 * 300
