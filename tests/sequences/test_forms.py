"""The forms that sequences, their targets and their results take."""

import copy

import numpy as np
import pytest

import jitnet as jn
from jitnet.net import inference
from tests.reference import assert_close
from tests.sequences.small import (
    LENGTHS,
    assert_rows_close,
    ids,
    net_of,
    padded,
    regressor,
    series,
    step_losses,
    tagger,
)


def objects(rows):
    column = np.empty(len(rows), object)
    column[:] = rows
    return column


def pandas_series(rows):
    return pytest.importorskip("pandas").Series(rows, index=range(len(rows), 0, -1))


def polars_series(rows):
    return pytest.importorskip("polars").Series([row.tolist() for row in rows])


def nested(rows):
    return [row.tolist() for row in rows]


def loss_of_step(net, x, y, **factors):
    return jn.Trainer(copy.deepcopy(net), jn.SGD(0.0)).step(x, y, **factors)


@pytest.mark.parametrize("form", [list, tuple, nested, objects, pandas_series, polars_series])
def test_a_list_of_any_kind_gives_a_list(rng, form):
    for net, x, y in (regressor(), series(rng), series(rng, 2)), (tagger(), ids(rng), ids(rng, 3)):
        predicted = net.predict(form(x))
        assert isinstance(predicted, list)
        assert_rows_close(predicted, [net.predict(row) for row in x])
        assert net.mean_loss(form(x), form(y)) == net.mean_loss(x, y)


def test_an_array_in_any_layout_gives_an_array(rng):
    net, x = regressor(), rng.normal(size=(4, 6, 3))
    windows = jn.datasets.windows(x[0], 3)[0]
    layouts = np.asfortranarray(x), x[::-1, ::-2], np.broadcast_to(x[0], x.shape), x.astype(">f4")
    for given in (x, *layouts, x.transpose(1, 0, 2), windows, windows[::-1], windows[:, ::2]):
        assert_close(net.predict(given), [net.predict(row.copy()) for row in given])


def test_one_feature_needs_no_axis(rng):
    net = net_of(jn.Input(1, sequence=True), jn.GRU(5, sequences=True), jn.Dense(1))
    x, y = rng.normal(size=(2, 4, 6, 1))
    expected = net.predict(x)
    assert_close(net.predict(x[..., 0]), expected)
    assert_rows_close(net.predict(list(x[..., 0])), expected)
    for one in x[0], x[0, :, 0], x[0, :, 0].tolist():
        assert net.predict(one).shape == (6, 1)
        assert_close(net.predict(one), expected[0])
    assert net.mean_loss(x[..., 0], y[..., 0]) == pytest.approx(np.mean((expected - y) ** 2))


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_one_sequence_has_targets_without_a_batch_axis(rng, steps):
    net, (x,), (y,) = tagger(), ids(rng, lengths=[steps]), ids(rng, 3, [steps])
    expected = pytest.approx(step_losses(net, [x], [y]).mean(), rel=1e-5)
    for targets in y, y.tolist(), np.eye(3)[y], y[:, np.newaxis]:
        assert net.mean_loss(x, targets) == expected
    assert loss_of_step(net, x, y, sample_weight=2) / 2 == expected


def test_zero_rows_give_zero_rows():
    assert regressor().predict([]) == tagger().classify([]) == []
    assert regressor().predict(np.zeros((0, 4, 3))).shape[::2] == (0, 2)
    assert net_of(jn.Input(3, sequence=True), jn.GRU(5)).predict([]).shape == (0, 5)
    with pytest.raises(ValueError, match="zero rows"):
        regressor().mean_loss([], [])


def test_padding_at_either_end_gives_zeros_and_changes_nothing(rng):
    net, x = tagger(jn.GRU(2, sequences=True, bidirectional=True)), ids(rng)
    expected = padded([net.predict(row) for row in x], 0.0)
    assert_close(net.predict(padded(x)), expected)
    assert_rows_close(net.predict(list(padded(x))), expected)
    assert_close(net.predict(padded(x)[1]), expected[1])
    np.testing.assert_array_equal(net.classify(padded(x)), expected.argmax(-1))


@pytest.mark.parametrize("junk", [-100, np.nan, np.inf, 1e30])
def test_targets_in_the_padding_are_never_read(rng, junk):
    net, x, y = tagger(), ids(rng), ids(rng, 3)
    expected = pytest.approx(step_losses(net, x, y).mean(), rel=1e-5)
    one_hot = padded([np.eye(3)[row] for row in y], junk)
    for targets in y, padded(y, junk), list(padded(y, junk)), one_hot:
        assert net.mean_loss(padded(x), targets) == expected
        assert loss_of_step(net, padded(x), targets) == expected
    assert net.mean_loss(x, padded(y, junk, [0] * 5, max(LENGTHS))) == expected


def test_after_a_change_of_length_the_padding_comes_last(rng):
    net, x = tagger(jn.Conv1D(4, 3, stride=2, pad="same")), ids(rng)
    alone = [net.predict(row) for row in x]
    assert [len(row) for row in alone] == [2, 1, 4, 1, 3]
    assert_close(net.predict(padded(x)), padded(alone, 0.0, [0] * 5, 4))
    y = ids(rng, 3, [2, 1, 4, 1, 3])
    for targets in y, padded(y, -1, [0] * 5, 4):
        assert net.mean_loss(padded(x), targets) == pytest.approx(step_losses(net, x, y).mean())


@pytest.mark.parametrize("filler", [np.array("<pad>"), None])
def test_text_labels_by_step(rng, filler):
    x, names = ids(rng), np.array(["adj", "noun", "verb"])
    y, net = [names[row % 3] for row in x], tagger()
    jn.Trainer(net, jn.Adam(0.05)).fit(padded(x), padded(y, filler), epochs=60)
    assert net.classes == tuple(names)
    assert nested(net.classify(x)) == nested(y)
    assert net.classify(padded(x)).tolist() == padded(y, np.array("", "U4")).tolist()
    assert net.evaluate(x, nested(y)).count == sum(LENGTHS)


def test_a_masked_text_label_may_be_anything():
    net, x = tagger(classes=["a", "b", "c"]), [[1, 2, 3], [4]]
    loss = loss_of_step(net, x, [["c", "?", "a"], ["b"]], mask=[[1, 0, 1], [1]])
    assert loss == pytest.approx(step_losses(net, x, [[2, 0, 0], [1]]) @ [1, 0, 1, 1] / 3)


def test_weights_and_masks_multiply_each_steps_loss(rng):
    net, x, y = tagger(), ids(rng), ids(rng, 3, start=0)
    losses, by_sample = step_losses(net, x, y), rng.random(5)
    factors = [rng.random(steps) * (rng.random(steps) > 0.3) for steps in LENGTHS]
    flat, repeated = np.concatenate(factors), np.repeat(by_sample, LENGTHS)
    gaps = [np.where(f, row, -100) for f, row in zip(factors, y, strict=True)]
    cases = [
        (y, {"sample_weight": by_sample}, repeated),
        (y, {"sample_weight": by_sample[:, np.newaxis]}, repeated),
        (y, {"sample_weight": factors}, flat),
        (y, {"sample_weight": padded(factors, np.nan), "mask": factors}, flat**2),
        (gaps, {"mask": padded(factors, -1.0), "sample_weight": by_sample}, flat * repeated),
        (y, {"class_weight": {1: 3.0}, "mask": factors}, flat * (1 + 2 * (np.hstack(y) == 1))),
    ]
    counts = np.bincount(np.hstack(y)[flat > 0])
    balanced = (counts.mean() / counts)[np.hstack(y)]
    cases += [(gaps, {"class_weight": "balanced", "mask": factors}, flat * balanced)]
    for targets, given, weights in cases:
        history = jn.Trainer(net, jn.SGD(0.0)).fit(padded(x), targets, **given)
        steps = np.count_nonzero(flat) if "mask" in given else len(flat)
        assert history["loss"] == pytest.approx([losses @ weights / steps], rel=1e-5)


def test_balanced_classes_count_only_the_steps_that_train(rng):
    net, x, y = tagger(), ids(rng), ids(rng, 3, start=0)
    trainer, counts = jn.Trainer(net, jn.SGD(0.0)), np.bincount(np.hstack(y[:3]))
    history = trainer.fit(x, y, class_weight="balanced", validation=0.4, shuffle=False)
    weights = (counts.mean() / counts)[np.hstack(y[:3])]
    assert history["loss"] == pytest.approx([np.mean(step_losses(net, x[:3], y[:3]) * weights)])


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("share", [0.0, 0.6])
def test_a_masked_target_may_be_missing(rng, width, share):
    net, x, y = regressor(), series(rng), series(rng, 2)
    mask = [rng.random((steps, width)) < share for steps in LENGTHS]
    gaps = [np.where(m, row, np.nan) for m, row in zip(mask, y, strict=True)]
    errors = np.vstack(mask) * (np.vstack(net.predict(x)) - np.vstack(y)) ** 2
    expected = errors.mean(axis=1).sum() / max(np.vstack(mask).any(axis=1).sum(), 1)
    assert loss_of_step(net, x, gaps, mask=mask) == pytest.approx(expected, rel=1e-5)
    if share:
        whole = np.vstack(mask).all(axis=1)
        assert net.evaluate(x, gaps, mask=mask).mse == pytest.approx(errors[whole].mean(), rel=1e-5)


def test_scores_are_means_over_steps_across_microbatches_and_batches(rng, monkeypatch):
    lengths = [*rng.integers(1, 12, 18), 40, 2]
    net, x, y = tagger(), ids(rng, lengths=lengths), ids(rng, 3, lengths, 0)
    monkeypatch.setattr(net._inference, "_most", inference.MicrobatchSize(4, 16))
    alone = [net.predict(row) for row in x]
    right = np.vstack(alone).argmax(axis=1) == np.hstack(y)
    losses = step_losses(net, x, y)
    assert_rows_close(net.predict(x), alone)
    assert net.mean_loss(x, y) == pytest.approx(losses.mean(), rel=1e-5)
    batches = [(x[:3], y[:3]), (x[3:], y[3:])]
    assert net.evaluate(x, y).accuracy == net.evaluate(batches).accuracy == right.mean()
    for validation, first in ((x, y), 0), (batches, 0), (0.25, sum(lengths[:15])):
        history = jn.Trainer(net, jn.SGD(0.0)).fit(
            x, y, validation=validation, shuffle=False, metrics=["f1"]
        )
        assert history["val_loss"] == pytest.approx([losses[first:].mean()], rel=1e-5)
        assert history["val_accuracy"] == pytest.approx([right[first:].mean()])
    assert history["val_f1"] == pytest.approx([net.evaluate(x[15:], y[15:]).f1])


def test_activations_have_the_form_of_x(rng):
    net, x = tagger(jn.SequencePool("mean")), ids(rng)
    embedded, states, pooled, _ = net.activations(padded(x))
    assert_close(embedded, padded([net.layers[0].params["W"][row] for row in x], 0.0))
    assert_close(pooled, states.sum(axis=1) / np.c_[LENGTHS])
    assert_close(padded(net.activations(x)[1], 0.0), states)
    assert_close(net.activations(x[2])[1], states[2, 1:])


def test_your_own_gradient_in_each_form(rng):
    net, x, y = regressor(), series(rng), series(rng, 2)
    output = net.forward(x, train=True)
    assert_close(output.to_array(), padded(net.predict(x), 0.0, [0] * 5, 7))
    net.backward(y)
    expected = net.grads.copy()
    grad = [(p - t) / sum(LENGTHS) for p, t in zip(net.predict(x), y, strict=True)]
    assert_close(output.dw, padded(grad, 0.0, [0] * 5, 7))
    grid = padded(grad, np.nan, [0] * 5, 7)
    for given in grad, grid, grid.ravel(), grid[:, None], jn.Vol.from_array(grid[:, None]):
        net.forward(x, train=True)
        net.backward(grad=given)
        assert_close(net.grads, expected)


@pytest.mark.parametrize("rows", [1, 3])
def test_a_vol_gets_the_gradient_of_its_steps(rng, rows):
    net = net_of(jn.Input(3, sequence=True), jn.Dense(2))
    x, y = rng.normal(size=(rows, 5, 3)), rng.normal(size=(rows, 5, 2))
    vol = jn.Vol.from_array(x[:, np.newaxis])
    net.forward(vol)
    net.backward(y)
    assert_close(vol.dw, (net.predict(x) - y) / (5 * rows) @ net.layers[0].params["W"].T)


def test_sequences_and_rows_go_in_and_come_out_together(rng):
    words, sound, facts = jn.Input(ids=9, sequence=True, pad=0), regressor().inputs, jn.Input(2)
    joined = jn.Concat()(jn.Add()(jn.Embedding(3)(words), sound), facts)
    states = jn.GRU(5, sequences=True)(joined)
    net = jn.Net.from_graph(
        {"words": words, "sound": sound, "facts": facts},
        {"tags": jn.Dense(3)(states), "score": jn.Dense(1)(jn.SequencePool("max")(states))},
        loss={"tags": "cross_entropy", "score": "mse"},
        loss_weights={"score": 0.5},
        seed=0,
    )
    x = {"words": padded(ids(rng)), "sound": series(rng), "facts": rng.normal(size=(5, 2))}
    y = {"tags": ids(rng, 3), "score": rng.normal(size=5)}
    alone = [net.predict({name: x[name][row] for name in x}) for row in range(5)]
    together = net.predict(x)
    assert_rows_close(together["tags"], [each["tags"] for each in alone])
    assert_close(together["score"], [each["score"] for each in alone])
    chances = np.vstack(list(together["tags"]))
    chances = chances[chances.any(axis=1)][np.arange(sum(LENGTHS)), np.hstack(y["tags"])]
    expected = -np.log(chances).mean() + 0.5 * np.mean((together["score"][:, 0] - y["score"]) ** 2)
    net.forward(x)
    losses = [net.backward(y), net.mean_loss(x, y), loss_of_step(net, x, y)]
    assert losses == pytest.approx([expected] * 3, rel=1e-5)
    assert loss_of_step(net, x, y, sample_weight=[2] * 5) == pytest.approx(2 * expected, rel=1e-5)
    assert {name: e.count for name, e in net.evaluate(x, y).items()} == {"tags": 19, "score": 5}


def test_a_captioner_trains_on_cropped_images(rng):
    image, words = jn.Input((4, 4, 1)), jn.Input(3, sequence=True)
    tags = jn.Dense(2)(jn.Concat()(words, jn.Dense(2)(image)))
    inputs = {"image": image, "words": words}
    cropped, plain = (jn.Net.from_graph(inputs, tags, loss="cross_entropy", seed=0) for _ in "ab")
    x = series(rng)
    y = [np.where(row[:, 0] > 0, "up", "down") for row in x]
    shades = rng.normal(size=(len(x), 1, 1, 1))  # every window of such an image is the same
    for net, side, augment in (cropped, 6, jn.Augment(crop=True)), (plain, 4, None):
        images = np.tile(shades, (1, side, side, 1))
        jn.Trainer(net, jn.SGD(0.1), augment=augment).fit({"image": images, "words": x}, y)
    assert cropped.classes == ("down", "up")
    assert_close(cropped.params, plain.params)


def test_a_loss_without_targets_takes_a_list_and_weights_by_step(rng):
    x = series(rng)
    weights = [rng.random(len(row)) for row in x]
    by_step, as_batch, by_row = (
        net_of(jn.Input(3, sequence=sequence), jn.Dense(4), loss="gaussian_kl")
        for sequence in (True, True, False)
    )
    rows, factors = np.vstack(x), np.concatenate(weights)
    expected = jn.Trainer(by_row, jn.SGD(0.1)).step(rows, None, sample_weight=factors)
    history = jn.Trainer(by_step, jn.SGD(0.1)).fit(x, sample_weight=weights)
    jn.Trainer(as_batch, jn.SGD(0.1)).fit([(x, None, weights)])
    assert_close(history["loss"], [expected])
    assert_close(by_step.params, by_row.params)
    assert_close(as_batch.params, by_row.params)
