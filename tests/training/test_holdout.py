"""Which rows a validation fraction holds out."""

import pickle

import numpy as np
import pytest

import jitnet as jn
from jitnet.datasets import windows
from jitnet.training.holdout import are_shuffled_windows, overlaps_of, split_of


def batch_of(x, y, loss="mse", outputs=None, input_=None, mask=None):
    inputs = {k: jn.Input(v[0].size) for k, v in x.items()} if isinstance(x, dict) else None
    first = jn.Concat()(*inputs.values()) if inputs else input_ or jn.Input(np.size(x[0]))
    pooled = jn.GRU(2)(jn.Embedding(2)(first) if first.ids else first) if input_ else first
    last = jn.Dense(outputs or np.size(y[0]))(pooled)
    net = jn.Net.from_graph(inputs or first, last, loss=loss)
    return jn.Trainer(net, jn.SGD())._learner.checked(x, y, None, mask)


def split(*data, fraction=0.2, shuffle=True, **options):
    batch = batch_of(*data, **options)
    return [np.arange(batch.rows)[part] for part in split_of(batch, fraction, shuffle)]


def test_nets_made_of_a_trained_one_are_scored_on_the_same_rows(rng, tmp_path):
    x, y = rng.normal(size=(200, 30)), rng.integers(2, size=200)
    net = jn.Net(30, [jn.Dense(64), jn.Dense(2)], loss="cross_entropy", seed=0)
    expected = jn.Trainer(net, jn.Adam(0.01)).fit(x, y, epochs=30, validation=0.25)["val_loss"][-1]
    jn.save(net, tmp_path / "net.safetensors")
    twin = jn.Net(30, net.layers, loss="cross_entropy", weights="keep", seed=1)
    for other in (twin, jn.load(tmp_path / "net.safetensors")):
        assert jn.Trainer(other, jn.SGD(0)).fit(x, y, validation=0.25)["val_loss"] == [expected]


def test_the_form_of_the_labels_and_of_the_features_moves_no_row(rng):
    x, y = rng.normal(size=(333, 5)), rng.random(333) < 0.2
    held = split(x, y, "cross_entropy", 2)[1]
    for form in (
        (x, 1 - y, "cross_entropy", 2),
        (x, np.eye(2)[1 * y], "cross_entropy"),
        (x[:, :2] * 9, y, "binary_cross_entropy"),
        (x, 2.0 * y - 1, "mse"),
    ):
        assert np.array_equal(split(*form)[1], held)
    assert np.isin(split(x, x[:, 0])[1], held).mean() > 0.9


def test_a_trainer_of_an_early_release_keeps_its_rows(rng):
    x, y = rng.normal(size=(2, 50, 1))
    trainer = jn.Trainer(jn.Net(1, [jn.Dense(1)], loss="mse", seed=3), jn.SGD(0))
    trainer._learner.has_legacy_rules = True
    held = np.random.default_rng([3, 2]).permutation(50)[:10]
    history = pickle.loads(pickle.dumps(trainer)).fit(x, y, validation=0.2)
    assert history["val_loss"] == [pytest.approx(trainer.net.mean_loss(x[held], y[held]))]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([490, 10], [98, 2]), ([498, 2], [99, 1]), ([300, 150, 49, 1], [60, 30, 10, 0])],
)
def test_each_class_gives_its_share(rng, sizes, expected):
    for _ in range(20):
        y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
        held = split(rng.normal(size=500), y, "cross_entropy", len(sizes))[1]
        assert np.bincount(y[held], minlength=len(sizes)).tolist() == expected


def test_many_small_classes_give_their_share_together():
    y = np.append(np.zeros(1000, int), np.arange(1000) // 2 + 1)
    trained, held = split(np.ones(2000), y, "cross_entropy", 501)
    assert np.mean(y[held] > 0) == pytest.approx(0.5, abs=0.06)
    assert len(set(y[trained])) == 501


def test_rare_labels_among_several_and_under_a_mask_give_their_share(rng):
    x, y = rng.normal(size=500), rng.random((500, 3)) < [0.5, 0, 0.3]
    y[rng.choice(250, 10, replace=False), 1] = True
    assert y[split(x, y, "binary_cross_entropy")[1], 1].sum() == 2
    gaps = np.where(np.arange(500) < 250, y[:, 1], np.nan)
    held = split(x, gaps, "binary_cross_entropy", mask=~np.isnan(gaps))[1]
    assert (np.nansum(gaps[held]), np.isnan(gaps[held]).sum()) == (2, 50)


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / x.std(axis, keepdims=True)


FORMS = {
    "view": lambda x: x,
    "copy": lambda x: np.float32(x),
    "scaled": lambda x: standardized(x, (0, 1)),
    "by column": lambda x: standardized(x, 0),
    "by window": lambda x: standardized(x, 1),
    "flat": lambda x: x.reshape(len(x), -1),
    "channels first": lambda x: x.swapaxes(1, 2).reshape(len(x), -1),
    "newest first": lambda x: x[:, ::-1],
    "named": lambda x: {"noise": np.sin(np.arange(len(x)) ** 2.0), "past": x},
    "in a table": lambda x: np.hstack(
        [np.sin(np.arange(60.0 * len(x)) ** 2).reshape(-1, 60), x[..., 0]]
    ),
}


@pytest.mark.parametrize(("stride", "horizon"), [(1, 1), (1, 40), (3, [9, 2]), (10, range(1, 30))])
@pytest.mark.parametrize("lengths", [[900], [700, 5, 1000, 400]], ids=["one", "several"])
@pytest.mark.parametrize("form", FORMS)
def test_windows_share_no_step_across_the_split(rng, form, lengths, stride, horizon):
    series = [1e3 * rng.random() + rng.normal(size=(n, 3)).cumsum(axis=0) for n in lengths]
    clocks = [10_000 * number + np.arange(n) for number, n in enumerate(lengths)]
    options = {"horizon": horizon, "stride": stride}
    x, y = windows(series, 24, targets=[each[:, 0] for each in series], **options)
    times = np.column_stack(windows(clocks, 24, **options))
    input_ = jn.Input(3, steps=24) if form in ("view", "copy", "scaled", "by window") else None
    trained, held = split(FORMS[form](x), y, input_=input_)
    assert len(held) == round(0.2 * len(x))
    for number in np.flatnonzero(np.array(lengths) > 5):
        before, after = (
            times[rows][times[rows, 0] // 10_000 == number] for rows in (trained, held)
        )
        assert 0 < after.min() - before.max() <= (25 if form == "by window" else 1) + 2 * stride


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("kind", ["ramp", "sine", "bits", "rain", "letters"])
def test_series_of_few_or_smooth_values_are_split_by_time(rng, kind, shuffle):
    series = {
        "ramp": np.arange(1030),
        "sine": np.sin(np.arange(1030) / 7),
        "bits": rng.integers(2, size=1030),
        "rain": rng.exponential(size=1030) * (rng.random(1030) < 0.05),
        "letters": rng.integers(26, size=1030),
    }[kind]
    input_ = jn.Input(ids=26, sequence=True) if kind == "letters" else None
    trained, held = split(*windows(series, 16, horizon=15), input_=input_, shuffle=shuffle)
    assert (trained.tolist(), held.tolist()) == (list(range(770)), list(range(800, 1000)))


@pytest.mark.parametrize("form", ["copy", "by column", "by window"])
def test_dropped_windows_do_not_end_a_series(rng, form):
    x, y = windows(rng.normal(size=(2000, 3)), 24)
    rows = np.flatnonzero(np.repeat(np.arange(len(x)) % 9 > 0, 7)[: len(x)])
    trained, held = split(FORMS[form](x[rows]), y[rows])
    assert 24 < rows[held].min() - rows[trained].max() < 60


def test_series_too_short_for_a_gap_are_held_out_whole_or_refused(rng):
    x, y = windows(list(rng.normal(size=(50, 30, 1))), 20)
    trained, held = split(x, y)
    assert (len(trained), len(held), len(set(held // 10))) == (400, 100, 10)
    with pytest.raises(ValueError, match="none is left to train on"):
        split(*windows(rng.normal(size=70), 40))


def test_windows_out_of_order_are_refused(rng):
    x, y = windows(rng.normal(size=(900, 2)), 24)
    rows = rng.permutation(len(x))[:600]
    with pytest.raises(ValueError, match="overlapping windows, but not in the order of time"):
        split(x[rows], y[rows])


def ordinary_data(rng, rows):
    normal, digits = rng.normal(size=(rows, 12)), jn.datasets.digits()[0][0][:rows]
    lengths, days = rng.integers(1, 9, (rows, 1)), np.arange(rows)
    ids = rng.zipf(1.5, (rows, 30)) % 50 * (np.arange(30) < lengths)
    return {
        "normal": normal,
        "sorted": np.sort(normal.round(), axis=0),
        "sorted rows": np.sort(normal, axis=1),
        "repeated": normal.repeat(3, axis=0)[:rows],
        "opposites": np.column_stack([normal[:, 0], -normal[:, 0]]),
        "walks": normal.cumsum(axis=0),
        "counting": np.arange(rows * 6).reshape(rows, 6),
        "weekdays": np.hstack([np.eye(7)[days % 7], normal]),
        "one-hot": np.eye(5)[rng.integers(5, size=rows)],
        "identity": np.eye(rows),
        "sparse": rng.random((rows, 300)) < 0.01,
        "bits": rng.integers(2, size=(rows, 3)),
        "truth table": days[:, np.newaxis] >> np.arange(9) & 1,
        "digits": digits,
        "padded": ids,
        "padded before": ids[:, ::-1],
        "constant": np.ones((rows, 9)),
        "side by side": windows(rng.normal(size=8 * rows + 1), 8, stride=8)[0],
    }


@pytest.mark.parametrize("rows", [5, 12, 40, 500])
def test_ordinary_data_is_not_taken_for_windows(rng, rows):
    for name, x in ordinary_data(rng, rows).items():
        batch = batch_of(x, np.arange(rows) % 3, "cross_entropy", 3)
        assert not (overlaps_of(batch) or are_shuffled_windows(batch)), name
