"""What a loss is a mean over: the samples, pixels or steps that a mask keeps."""

import math
import pickle

import numpy as np
import pytest

import jitnet as jn
from tests.reference import assert_close

GRIDS = {"rows": (), "pixels": (3, 5), "steps": (10,)}


def linear(kind, loss, outputs=4):
    input_ = jn.Input(3, sequence=True) if kind == "steps" else (*GRIDS[kind], 3)
    layer = jn.Conv(outputs, 1) if kind == "pixels" else jn.Dense(outputs)
    net = jn.Net(input_, [layer], loss=loss)
    net.params = np.sin(np.arange(net.params.size))
    return net


@pytest.mark.parametrize("by_output", [False, True])
@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
@pytest.mark.parametrize("kind", GRIDS)
def test_what_is_masked_is_as_if_it_were_not_there(rng, kind, loss, by_output):
    grid = 203, *GRIDS[kind]
    x, weights, kept = rng.normal(size=(*grid, 3)), rng.uniform(0, 2, 203), rng.random(grid) < 0.2
    y = rng.normal(size=(*grid, 4)) if loss == "mse" else rng.integers(4, size=grid)
    kept[:20] = False
    mask = np.repeat(kept[..., np.newaxis], 4, -1) if by_output or kind == "rows" else kept
    by_row = np.broadcast_to(weights.reshape(-1, *[1] * len(GRIDS[kind])), grid)[kept]
    plain = jn.Trainer(linear("rows", loss), jn.SGD(1))
    expected = plain.step(x[kept], y[kept], sample_weight=by_row)

    trainer = jn.Trainer(linear(kind, loss), jn.SGD(0), batch_size=7)
    factors = {"sample_weight": weights, "mask": mask}
    history = trainer.fit(x, y, validation=(x, y, weights, mask), **factors)
    assert [*history["loss"], *history["val_loss"]] == pytest.approx([expected] * 2, 1e-5)
    assert trainer.step(x[:20], y[:20], mask=mask[:20]) == 0
    trainer.optimizer.lr = 1
    assert trainer.step(x, y, **factors) == pytest.approx(expected, 1e-5)
    assert_close(trainer.net.params, plain.net.params)


def test_ragged_batches_count_by_their_steps(rng):
    x = [rng.normal(size=(length, 3)) for length in (1, 1, 40, 2, 9, 1, 1)]
    y = [np.full((len(steps), 1), 5.0 * (len(steps) == 1)) for steps in x]
    net = linear("steps", "mse", 1)
    expected = np.mean((np.concatenate(net.predict(x)) - np.concatenate(y)) ** 2)
    trainer = jn.Trainer(net, jn.SGD(0), batch_size=2)
    batches = [(x[:2], y[:2]), (x[2:], y[2:])]
    for history in (trainer.fit(x, y, validation=(x, y)), trainer.fit(batches, validation=batches)):
        assert [*history["loss"], *history["val_loss"]] == pytest.approx([expected] * 2, 1e-5)


@pytest.mark.parametrize("augment", [jn.Augment(shift=2), jn.Augment(crop=True, flip=True)])
def test_augmented_images_count_the_pixels_that_they_show(rng, augment):
    net = jn.Net((4, 4, 1), [jn.Conv(4, 1, init=0)], loss="cross_entropy", seed=0)
    grid = (30, 6, 6) if augment.crop else (30, 4, 4)
    trainer = jn.Trainer(net, jn.SGD(0), batch_size=8, augment=augment)
    for mask in (None, rng.random(grid) < 0.3):
        history = trainer.fit(np.ones(grid), np.ones(grid, int), mask=mask, validation=0.2)
        assert [*history.scores, *history["val_loss"]] == pytest.approx([math.log(4)] * 4)


def test_an_output_that_is_all_masked_has_no_loss_and_spoils_no_other():
    x = jn.Input(1)
    net = jn.Net.from_graph(x, {name: jn.Dense(1, init=0)(x) for name in "ab"}, loss="mse")
    y, mask = {"a": np.full(4, 2), "b": np.full(4, np.nan)}, {"b": np.zeros(4)}
    history = jn.Trainer(net, jn.SGD(0)).fit(np.ones(4), y, mask=mask)
    np.testing.assert_equal([history[name] for name in ("loss", "b_loss")], [[4], [np.nan]])


def test_a_trainer_of_an_early_release_keeps_its_divisor():
    trainer = jn.Trainer(jn.Net(1, [jn.Dense(1, init=0)], loss="mse"), jn.SGD(0))
    batch = {"x": np.ones(4), "y": np.ones(4), "mask": np.arange(4) < 1}
    assert pickle.loads(pickle.dumps(trainer)).step(**batch) == 1
    trainer._learner.has_legacy_rules = True
    assert pickle.loads(pickle.dumps(trainer)).step(**batch) == 0.25
