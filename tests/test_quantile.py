import pickle

import numpy as np
import pytest

import jitnet as jn
from jitnet.losses import Quantile
from tests.reference import assert_close

LEVELS = 0.9, 0.05, 0.5


def pinball(z, y):
    """Return each target's loss, and each output's slope in that."""
    error = np.reshape(z, (*y.shape, len(LEVELS))).astype(float) - y[..., np.newaxis]
    slope = np.where(error > 0, 1 - np.array(LEVELS), -np.array(LEVELS)) / len(LEVELS)
    return (slope * error).sum(axis=-1), slope


@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_loss_is_scikit_learns(rng, offset):
    score = pytest.importorskip("sklearn.metrics").mean_pinball_loss
    z, y = (np.float32(offset + rng.normal(size=(301, width))) for width in (15, 5))
    each = [score(np.float64(y), z[:, n::3], alpha=level) for n, level in enumerate(LEVELS)]
    assert jn.Net(15, [], loss=Quantile(LEVELS)).mean_loss(z, y) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("kind", ["rows", "images", "steps"])
def test_a_weighted_and_masked_step_follows_the_formula(rng, kind):
    grid = {"rows": (), "images": (3, 2), "steps": (5,)}[kind]
    input_ = jn.Input(4, sequence=True) if kind == "steps" else (*grid, 4)
    net = jn.Net(
        input_, [jn.Conv(6, 1) if kind == "images" else jn.Dense(6)], loss=Quantile(LEVELS)
    )
    net.params = rng.normal(size=net.params.size)
    x, y = rng.normal(size=(7, *grid, 4)), rng.normal(size=(7, *grid, 2))
    weights, mask = rng.uniform(0, 2, 7), rng.uniform(0.5, 2, y.shape)
    mask[..., 0] *= rng.random(y.shape[:-1]) < 0.5
    values, slopes = pinball(net.predict(x), y)
    share = mask * weights.reshape(7, *[1] * (y.ndim - 1)) / y.size
    dz, before = (slopes * share[..., np.newaxis]).reshape(-1, 6), net.params.copy()
    gaps = np.where(mask, y, np.nan)
    score = jn.Trainer(net, jn.SGD(1)).step(x, gaps, sample_weight=weights, mask=mask)
    assert score == pytest.approx((values * share).sum(), 1e-5)
    assert_close(before - net.params, np.append(x.reshape(-1, 4).T @ dz, dz.sum(axis=0)))


def test_the_outputs_learn_their_quantiles_and_survive_saving(rng, tmp_path):
    x, y = np.zeros((2000, 1)), rng.exponential(size=(2000, 2)) * [1, 2]
    net = jn.Net(1, [jn.Dense(6)], loss=Quantile(np.array(LEVELS)), seed=0)
    trainer = jn.Trainer(net, jn.Adam(lambda step: 0.3 * 0.99**step), batch_size=2000)
    history = trainer.fit(x, y, epochs=600, validation=(x, y), metrics=["mae"])
    assert net.predict(x[0]).reshape(2, 3) == pytest.approx(np.quantile(y, LEVELS, 0).T, abs=0.03)
    assert history["val_mae"][-1] == pytest.approx(abs(y - np.median(y, 0)).mean(), 1e-3)
    jn.save(net, tmp_path / "net.safetensors")
    for again in (jn.load(tmp_path / "net.safetensors"), pickle.loads(pickle.dumps(net))):
        assert again.loss.quantiles == LEVELS
        assert again.mean_loss(x, y) == pytest.approx(history["val_loss"][-1])


@pytest.mark.parametrize(
    ("levels", "outputs", "median"),
    [([0.9, 0.1], [9, 1], 5), ([0.2, 0.6, 0.9], [0, 4, 50], 3), (0.9, [7], 7)],
)
def test_evaluate_judges_the_median(levels, outputs, median):
    net = jn.Net(len(outputs), [], loss=Quantile(levels))
    assert net.evaluate([outputs] * 2, [0, 0]).mae == pytest.approx(median)


@pytest.mark.parametrize("levels", [[], [0.5, 0.5], [0, 0.5], [5, 95], "0.5", None])
def test_bad_quantiles_are_refused(levels):
    with pytest.raises((TypeError, ValueError), match=r"Quantile: .*quantiles must be"):
        Quantile(levels)


def test_the_outputs_must_be_a_multiple_of_the_quantiles():
    with pytest.raises(ValueError, match="each of 3 quantiles, but there are 4 outputs"):
        jn.Net(2, [jn.Dense(4)], loss=Quantile(LEVELS))
