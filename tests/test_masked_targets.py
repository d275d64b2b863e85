"""A target may be NaN where the mask is 0."""

import numpy as np
import pytest

import jitnet as jn
from jitnet.losses import NAMED
from tests.nets import snapshot

X = np.random.default_rng(0).normal(size=(6, 4))
LABELS = np.arange(6) % 3
MASK = np.ones((6, 3))
MASK[0], MASK[1, 1], MASK[2, 0] = 0, 0, 0  # a whole row, a true class and a wrong one


class RelativeError(jn.losses.CustomLoss):
    def value(self, output, target):
        return (output / target - 1) ** 2

    def gradient(self, output, target):
        return 2 * (output / target - 1) / target


WAYS = {
    "arrays": lambda trainer, y, mask, **options: trainer.fit(X, y, mask=mask, **options),
    "batches": lambda trainer, y, mask: trainer.fit([(X, y, None, mask)]),
    "step": lambda trainer, y, mask: trainer.step(X, y, mask=mask),
}


def trained(way, loss, y, classes=None, **options):
    net = jn.Net(4, [jn.Dense(3, activation="sigmoid")], loss=loss, classes=classes, seed=0)
    WAYS[way](jn.Trainer(net, jn.SGD(0.1)), y, MASK, **options)
    assert net.grads.any()
    return snapshot(net)


@pytest.mark.parametrize(
    "loss", [*(n for n in NAMED if "gaussian" not in n), RelativeError()], ids=str
)
def test_every_loss_trains_as_on_finite_targets(loss):
    y = np.eye(3)[LABELS] + (0 if isinstance(loss, str) else 2)
    with_gaps = np.where(MASK, y, np.nan)
    for way in WAYS:
        assert trained(way, loss, with_gaps) == trained(way, loss, y)
    assert (np.isnan(with_gaps) == (MASK == 0)).all()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (LABELS, None),
        (LABELS + 5, [5, 6, 7]),
        (np.array([*"abc"], object)[LABELS], None),
        (np.eye(3)[LABELS], None),
    ],
)
def test_a_row_that_is_left_out_needs_no_class(y, classes, class_weight):
    y, other = (y.astype(object if y.dtype == object else float) for _ in range(2))
    y[0], other[0] = np.nan, other[1]
    ours, finite = (
        trained("arrays", "cross_entropy", labels, classes=classes, class_weight=class_weight)
        for labels in (y, other)
    )
    assert ours == finite


def test_pixels_that_are_left_out_need_no_class(rng):
    x, y = rng.normal(size=(2, 3, 4, 1)), rng.integers(0, 2, (2, 3, 4))
    known = rng.random(y.shape) < 0.7
    nets = [jn.Net((3, 4, 1), [jn.Conv(2, 1)], loss="cross_entropy", seed=0) for _ in range(2)]
    for net, labels in zip(nets, (y, np.where(known, y, np.nan)), strict=True):
        jn.Trainer(net, jn.SGD(0.1)).step(x, labels, mask=np.stack([known, known], axis=-1))
    assert snapshot(nets[0]) == snapshot(nets[1])


@pytest.mark.parametrize("way", WAYS)
def test_a_nan_that_counts_is_refused_with_its_row(way):
    rows, labels = np.where(MASK, np.eye(3)[LABELS], np.nan), np.array([np.nan, 1, np.nan, 0, 1, 2])
    rows[2, 1] = np.nan
    for loss, y in ("mse", rows), ("cross_entropy", rows), ("cross_entropy", labels):
        with pytest.raises(ValueError, match=r"y: row 2 holds (NaN|nan)"):
            trained(way, loss, y)


@pytest.mark.parametrize("gap", ["None", "NaN", "NA"])
def test_a_text_label_may_be_missing_where_it_is_masked(gap):
    gap = pytest.importorskip("pandas").NA if gap == "NA" else {"None": None, "NaN": np.nan}[gap]
    x, mask, ends = [X[:2], X[2:5]], [[1, 1], [1, 0, 1]], []
    for label in gap, "b":
        net = jn.Net(jn.Input(4, sequence=True), [jn.Dense(3)], loss="cross_entropy", seed=0)
        trainer = jn.Trainer(net, jn.SGD(0.1))
        with pytest.raises(ValueError, match="y: row 1, step 1, holds"):
            trainer.fit(x, [["a", "b"], ["c", gap, "a"]])
        trainer.fit(x, [["a", "b"], ["c", label, "a"]], mask=mask)
        ends.append((net.classes, net.params))
    np.testing.assert_equal(*ends)
