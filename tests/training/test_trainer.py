"""What one step does, and how `fit` strings steps together."""

import tracemalloc

import numpy as np
import pytest

import jitnet as jn
from tests import reference
from tests.nets import blobs, mlp, snapshot, unsettle
from tests.reference import assert_close


def one_weight(value):
    return jn.Net(1, [jn.Dense(1, init=value, bias=False)], loss="half_squared_error")


def is_weight(net):
    named = [item for layer in net.layers for item in layer.params.items()]
    return np.concatenate([np.full(values.size, name.endswith("W")) for name, values in named])


@pytest.mark.parametrize("rows", [1, 4])
def test_adams_first_step_does_not_depend_on_the_batch_size(rows):
    net = one_weight(1.0)
    assert jn.Trainer(net, jn.Adam(0.01)).step(np.ones(rows), np.zeros(rows)) == 0.5
    assert net.params[0] == pytest.approx(0.99, abs=1e-7)


@pytest.mark.parametrize("optimizer", [jn.SGD(0.1), jn.Adam(0.1)], ids=repr)
@pytest.mark.parametrize("convention", ["standard", "dl4j-0.9"])
def test_l1_leaves_a_zero_weight_at_zero(optimizer, convention):
    net = one_weight(0.0)
    jn.Trainer(net, optimizer, l1=1, convention=convention).fit([0.0], [0.0], epochs=3)
    assert net.params[0] == 0


@pytest.mark.parametrize("clip_value", [None, 0.5])
def test_the_old_dl4j_order(rng, clip_value):
    net, (x, y), lr, l1, l2 = unsettle(mlp(), rng), blobs(10), 0.1, 0.02, 0.1
    settings = {"l1": l1, "l2": l2, "clip_value": clip_value, "convention": "dl4j-0.9"}
    trainer, velocity = jn.Trainer(net, jn.Nesterov(lr), **settings), 0
    for rows in (10, 3, 7):
        mean, w = reference.run(net, x[:rows], y[:rows]), net.params * is_weight(net)
        summed = np.clip(rows * mean.grads, -(clip_value or np.inf), clip_value or np.inf)
        velocity = 0.9 * velocity + summed
        update = lr * (summed + 0.9 * velocity) + l2 * w + l1 * np.sign(w)
        expected, penalty = net.params - update / rows, (l1 * abs(w) + l2 / 2 * w**2).sum()
        assert trainer.step(x[:rows], y[:rows]) == pytest.approx(mean.loss + penalty / rows, 1e-5)
        assert_close(net.params, expected, 1e-6)


def test_multipliers_scale_the_rate_and_the_penalties_and_nest(rng):
    inner, (x, y) = jn.Dense(7), blobs()
    net = unsettle(mlp(jn.Residual([inner])), rng)
    net.layers[0].lr_multiplier, net.layers[2].penalty_multiplier = 0.5, 0
    inner.lr_multiplier, inner.penalty_multiplier = 3, 2
    net.layers[1].lr_multiplier, net.layers[1].penalty_multiplier = 0.5, 2
    rate, strength = np.repeat([[0.5, 1.5, 1], [1, 4, 0]], [42, 56, 24], axis=1)

    mean, w = reference.run(net, x, y), net.params * is_weight(net)
    slope = mean.grads + strength * (0.01 * np.sign(w) + 0.1 * w)
    score = mean.loss + (strength * (0.01 * abs(w) + 0.05 * w**2)).sum()
    gradient, own_score = net.gradient_and_score(x, y, l1=0.01, l2=0.1)
    assert_close([*gradient.flat, own_score], [*slope, score], 1e-6)
    expected = net.params - 0.1 * rate * (slope + 0.2 * strength * net.params)
    trainer = jn.Trainer(net, jn.SGD(0.1, weight_decay=0.2), l1=0.01, l2=0.1)
    assert trainer.step(x, y) == pytest.approx(score, 1e-5)
    assert_close(net.params, expected, 1e-6)


def test_freezing_holds_from_the_next_step_until_it_is_lifted():
    block, data = jn.Residual([jn.Dense(7), jn.BatchNorm()]), blobs()
    trainer = jn.Trainer(mlp(block), jn.AdamW(0.1), l1=0.1, l2=0.1, clip_norm=1)

    def moves(layer):
        before = snapshot(jn.Net(layer.input_shape, [layer], weights="keep"))
        trainer.step(*data)
        return snapshot(jn.Net(layer.input_shape, [layer], weights="keep")) != before

    assert moves(block)
    block.trainable = False
    assert not moves(block)
    assert moves(trainer.net.layers[0])  # the gradient still passes through
    block.trainable = True
    assert moves(block)


def test_a_frozen_layer_counts_in_neither_the_penalty_nor_the_clipped_norm():
    net, (x, y) = mlp(), blobs()
    net.layers[0].trainable, before = False, net.params.copy()
    score = net.mean_loss(x, y) + np.square(net.layers[1].params["W"]).sum() / 2
    assert jn.Trainer(net, jn.SGD(1), l2=1, clip_norm=0.1).step(x, y) == pytest.approx(score, 1e-5)
    assert np.linalg.norm(net.params - before) == pytest.approx(0.1, 1e-4)


def test_a_wholly_frozen_net_is_refused():
    net = one_weight(1.0)
    net.layers[0].trainable = False
    with pytest.raises(ValueError, match="nothing to train"):
        jn.Trainer(net, jn.SGD()).step([1], [1])


def test_a_new_head_trains_on_a_frozen_body():
    old, (x, y) = mlp(jn.BatchNorm()), blobs(90)
    jn.Trainer(old, jn.Adam(0.02)).fit(x, y, epochs=30)
    new = jn.Net(
        5, [*old.layers[:-1], jn.Dense(1)], loss="binary_cross_entropy", seed=1, weights="keep"
    )
    for layer in new.layers[:-1]:
        layer.trainable = False
    before = snapshot(old)
    jn.Trainer(new, jn.Adam(0.05)).fit(x, y == 2, epochs=30)
    assert new.evaluate(x, y == 2).accuracy > 0.85
    assert np.array_equal(new.activations(x)[-2], old.activations(x)[-2])
    assert snapshot(old) == before
    assert old.layers[0].trainable


def test_weights_and_masks_follow_their_rows_through_shuffling(rng):
    net, (x, _), y = mlp(loss="mse"), blobs(), rng.normal(size=(24, 3))
    factors = {"sample_weight": rng.uniform(0, 2, 24), "mask": rng.random((24, 3)) < 0.5}
    expected = reference.run(net, x, y, **factors).loss
    history = jn.Trainer(net, jn.SGD(0), batch_size=7).fit(x, y, epochs=2, **factors)
    assert history["loss"] == pytest.approx([expected] * 2, 1e-5)


def test_a_mask_trains_one_output_as_q_learning_needs():
    net, (x, _) = mlp(loss="huber"), blobs()
    before = net.layers[1].params["W"].copy()
    jn.Trainer(net, jn.Adam()).step(
        x, np.ones((24, 3)), mask=np.tile([False, True, False], (24, 1))
    )
    assert (net.layers[1].params["W"] != before).any(axis=0).tolist() == [False, True, False]


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("class_weight", "by_class"),
    [({"c": 5, "a": 0}, [0, 1, 5]), ([1, 2, 3], [1, 2, 3]), ("balanced", [1 / 2, 4 / 3, 4])],
    ids=str,
)
def test_class_weights_multiply_sample_weights(rng, class_weight, by_class, one_hot):
    net, (x, _), y = mlp(classes=["a", "b", "c"]), blobs(12), np.repeat([0, 1, 2], [8, 3, 1])
    weights, labels = rng.random(12), np.eye(3)[y] if one_hot else np.take(net.classes, y)
    expected = (
        net.params - reference.run(net, x, y, sample_weight=weights * np.take(by_class, y)).grads
    )
    jn.Trainer(net, jn.SGD(1)).fit(x, labels, sample_weight=weights, class_weight=class_weight)
    assert_close(net.params, expected, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": np.ones(23)}, r"sample_weight has shape \(23,\); expected \(24,\)"),
        ({"sample_weight": 5 - np.arange(24)}, "sample_weight: row 6 holds -1;"),
        ({"sample_weight": np.full(24, np.nan)}, "sample_weight: row 0 holds NaN"),
        ({"mask": np.ones(24)}, r"mask has shape \(24,\); expected \(24, 3\)"),
        ({"class_weight": {3: 1}}, "class_weight names 3"),
        ({"class_weight": [1, 2]}, "class_weight has shape"),
        ({"epochs": -1}, "epochs must be at least 0"),
        ({"validation": "val"}, r"validation must be a fraction, a pair \(x, y\)"),
        ({"callbacks": [jn.EarlyStopping]}, "callback 0 must be"),
        ({"callbacks": [lambda logs: None]}, r"must take \(trainer, logs\)"),
    ],
)
def test_a_bad_option_of_fit_changes_nothing(options, message):
    net = mlp()
    before = snapshot(net)
    with pytest.raises((TypeError, ValueError), match=message):
        jn.Trainer(net, jn.SGD(0.1)).fit(*blobs(), **options)
    assert snapshot(net) == before


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jn.Trainer(mlp(), jn.Adam), "optimizer must be one such as"),
        (lambda: jn.Trainer(mlp(loss=None), jn.SGD()).fit(*blobs()), "This net has no loss"),
        (lambda: jn.Trainer(mlp(), jn.SGD(), batch_size=0), "batch_size must be at least 1"),
        (lambda: jn.Trainer(mlp(), jn.SGD(), l2=-1), "l2 must be at least 0"),
        (lambda: jn.Trainer(mlp(), jn.SGD(), clip_norm=0), "clip_norm must be above 0"),
        (lambda: jn.Trainer(mlp(), jn.SGD(), convention="dl4j"), "standard, dl4j-0.9"),
        (lambda: jn.SGD(-0.1), "SGD: lr must be at least 0"),
        (lambda: jn.SGD("0.1"), "SGD: lr must be a number"),
        (lambda: jn.Adam(betas=(0.9, 1)), "Adam: betas must be at least 0 and below 1"),
        (lambda: setattr(jn.Adam(), "lr", np.nan), "Adam: lr must be finite"),
        (lambda: setattr(jn.Adam(), "learning_rate", 1), "no setting 'learning_rate'; set lr"),
        (lambda: setattr(jn.Trainer(mlp(), jn.SGD()), "lr", 1), "set trainer.optimizer.lr"),
        (lambda: setattr(jn.Trainer(mlp(), jn.SGD()), "l2_decay", 1), "set trainer.l2"),
        (lambda: setattr(mlp(), "trainable", False), "set trainable on each of net.layers"),
        (lambda: jn.Trainer(mlp(), jn.SGD(lambda step: -1)).step(*blobs()), "rate at step 0"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        make()


def test_settings_may_change_between_steps():
    net = one_weight(1.0)
    trainer = jn.Trainer(net, jn.SGD(0.5))
    trainer.step([1], [0])
    trainer.optimizer.lr, trainer.l2 = 0.25, 1
    trainer.step([1], [0])
    assert net.params[0] == 0.25


class Recorder(jn.CustomLayer):
    def __init__(self):
        self.batches = []

    def output(self, x, train):
        self.batches.append(x[:, 0].astype(int).tolist())
        return x

    def gradient(self, x, y, dy):
        return dy


def batches_seen(seed, **options):
    net = jn.Net(1, [Recorder(), jn.Dense(1)], loss="mse", seed=seed)
    jn.Trainer(net, jn.SGD(0), batch_size=4).fit(np.arange(10), np.zeros(10), epochs=2, **options)
    return net.layers[0].batches


def test_each_epoch_has_every_row_once_in_an_order_from_the_seed():
    assert batches_seen(0, shuffle=False) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]] * 2
    first, second = np.concatenate(batches_seen(0)).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second
    assert batches_seen(0) == batches_seen(0) != batches_seen(1)


def test_a_second_fit_goes_on_where_the_first_ended():
    whole, halves = (
        jn.Trainer(mlp(jn.Dropout(0.3)), jn.Adam(jn.schedules.Cosine(0.1, 20)), batch_size=5)
        for _ in range(2)
    )
    scores = [halves.fit(*blobs(), epochs=2).scores for _ in range(2)]
    assert np.array_equal(whole.fit(*blobs(), epochs=4).scores, np.concatenate(scores))
    assert snapshot(whole.net) == snapshot(halves.net)
    assert (halves.steps, halves.epochs, len(halves.history["loss"])) == (20, 4, 2)


def test_fit_is_a_loop_of_steps():
    fitted, stepped = (jn.Trainer(mlp(jn.Dropout(0.3)), jn.NAdam(), batch_size=5) for _ in range(2))
    x, y = blobs()
    scores = [stepped.step(x[at : at + 5], y[at : at + 5]) for at in range(0, 24, 5)]
    assert fitted.fit(x, y, shuffle=False).scores.tolist() == scores
    assert snapshot(fitted.net) == snapshot(stepped.net)


def test_dropout_in_a_step_uses_one_mask_for_both_directions():
    net = jn.Net(1, [jn.Dense(400, init=1.0, bias=False), jn.Dropout(0.5)], loss="mae", seed=0)
    score = jn.Trainer(net, jn.SGD(100)).step([1], np.full((1, 400), -1))
    kept = net.params != 1
    assert net.params[kept] == pytest.approx(0.5)
    assert score == pytest.approx(1 + 2 * kept.mean())
    assert 0.4 < kept.mean() < 0.6


def test_the_history():
    net, (x, y), held_out = mlp(), blobs(10), blobs(9, seed=1)
    schedule = jn.schedules.Exponential(0.5, 0.5)
    history = jn.Trainer(net, jn.SGD(schedule), batch_size=4).fit(
        x, y, epochs=2, validation=held_out
    )
    assert history["loss"] == pytest.approx(history.scores.reshape(2, 3) @ [0.4, 0.4, 0.2])
    assert history["lr"] == [schedule(2), schedule(5)]
    assert history["val_loss"][-1] == net.mean_loss(*held_out)
    assert history["val_accuracy"][-1] == net.evaluate(*held_out).accuracy
    pytest.importorskip("pandas")
    frame = history.to_frame()
    assert (frame.index.tolist(), frame.to_dict("list")) == ([1, 2], history)


def test_the_logged_loss_leaves_out_the_penalty():
    history = jn.Trainer(one_weight(2.0), jn.SGD(0), l2=1).fit([1], [1], validation=([1], [0]))
    assert (history, history.scores.tolist()) == (
        {"loss": [0.5], "val_loss": [2], "lr": [0]},
        [2.5],
    )


def test_steps_allocate_no_array(rng):
    """The smallest array that a step could want, one signal of a batch, would take 128 KiB."""
    layers = [jn.Dense(256, activation="relu"), jn.BatchNorm(), jn.Dropout(0.1), jn.Dense(256)]
    net, x = jn.Net(256, layers, loss="mse", seed=0), rng.random((512, 256), np.float32)
    trainer = jn.Trainer(net, jn.Adam(), batch_size=128, l2=0.1, clip_norm=1)
    for work in (lambda: trainer.step(x[:128], x[:128]), lambda: trainer.fit(x, x, epochs=3)):
        work()
        tracemalloc.start()
        try:
            work()
            assert tracemalloc.get_traced_memory()[1] < 32 * 1024
        finally:
            tracemalloc.stop()
