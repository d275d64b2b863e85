"""What `fit` takes as `validation` and `metrics`, and what it logs, for one head or several."""

import numpy as np
import pytest

import jitnet as jn
from tests.nets import blobs, mlp, snapshot

X, Y = blobs(40)


class Loader:
    """Fills the same arrays again for each batch."""

    def __init__(self, *parts, size=8):
        self.parts, self.size = parts, size

    def __iter__(self):
        def refilled(buffer, part, rows):
            if isinstance(part, dict):
                return {name: refilled(buffer[name], part[name], rows) for name in part}
            buffer[: self.size] = part[rows : rows + self.size]
            return buffer[: self.size]

        buffers = [
            {name: each.copy() for name, each in part.items()}
            if isinstance(part, dict)
            else part.copy()
            for part in self.parts
        ]
        for rows in range(0, 40, self.size):
            yield tuple(map(refilled, buffers, self.parts, [rows] * 4))


class Camera(jn.CustomLayer):
    def __init__(self):
        self.seen = {True: set(), False: set()}

    def output(self, x, train):
        self.seen[train] |= set(x[:, 0].astype(int).tolist())
        return x


def split(fraction, seed=0, fits=1, y=Y, **options):
    """Return the numbers of the rows that were trained on, and of those that were validated."""
    net = jn.Net(1, [Camera(), jn.Dense(1)], loss="mse", seed=seed)
    trainer = jn.Trainer(net, jn.SGD(0))
    for _ in range(fits):
        trainer.fit(np.arange(40), y, epochs=2, validation=fraction, **options)
    return sorted(net.layers[0].seen[True]), sorted(net.layers[0].seen[False])


def test_a_fraction_is_random_and_the_same_in_each_fit_or_else_the_last_rows():
    trained, held_out = split(0.25, fits=3)
    assert (len(held_out), sorted(trained + held_out)) == (10, list(range(40)))
    assert held_out == split(np.float32(0.25))[1] == split(0.25, seed=1)[1]
    assert split(0.25, shuffle=False) == (list(range(30)), list(range(30, 40)))


@pytest.mark.parametrize("class_weight", [None, {0: 3}, "balanced"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_fraction_is_as_if_the_rows_had_been_split_beforehand(rng, shuffle, class_weight):
    weights, y = rng.uniform(size=40), np.sort(Y)
    kept, held = split(0.25, y=y, shuffle=shuffle)
    options = {"epochs": 2, "shuffle": shuffle, "class_weight": class_weight}
    nets = [jn.Net(5, [jn.Standardize(), jn.Dense(3)], loss="cross_entropy", seed=0) for _ in "ab"]
    ours, theirs = (jn.Trainer(net, jn.Adam(0.1), batch_size=8) for net in nets)
    ours.fit(X, y, sample_weight=weights, validation=0.25, **options)
    validation = X[held], y[held], weights[held]
    theirs.fit(X[kept], y[kept], sample_weight=weights[kept], validation=validation, **options)
    assert ours.history == theirs.history
    assert snapshot(ours.net) == snapshot(theirs.net)


def validated(net, validation, x=X, y=Y, **options):
    history = jn.Trainer(net, jn.SGD(0)).fit(x, y, epochs=2, validation=validation, **options)
    return {name[4:]: values[-1] for name, values in history.items() if name.startswith("val_")}


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("kind", [tuple, list])
def test_nested_lists_are_told_from_batches(kind, rows):
    net, x, y = mlp(), X[:rows], Y[:rows]
    expected = {"loss": net.mean_loss(x, y), "accuracy": np.mean(net.classify(x) == y)}
    for given in (
        [x, y],
        [x.tolist(), y.tolist()],
        [list(x), tuple(np.eye(3)[y])],
        [x.tolist(), y.tolist(), [1] * rows],
        [x.tolist(), y.tolist(), [1] * rows, np.ones((rows, 3)).tolist()],
        [kind([x[i : i + 1], y[i : i + 1]]) for i in range(rows)],
        [kind([x.tolist(), y.tolist()])] * 2,
    ):
        assert validated(net, kind(given)) == pytest.approx(expected)


def test_one_sample_and_frames_serve():
    pandas = pytest.importorskip("pandas")
    net, frame = mlp(), pandas.DataFrame(X, columns=list("abcde"))
    assert validated(net, (X[1], Y[1]))["loss"] == pytest.approx(net.mean_loss(X[1:2], Y[1:2]))
    logs = validated(net, (frame, pandas.Series(Y)), frame)
    assert logs["loss"] == pytest.approx(net.mean_loss(X, Y))
    with pytest.raises(ValueError, match=r"validation.*another order"):
        validated(net, (frame[list("edcba")], Y), frame)


def test_weights_and_a_mask_count_in_a_tuple_and_in_batches(rng):
    net, y = mlp(loss="mse"), rng.normal(size=(40, 3))
    weights, mask = rng.choice([0, 0.5, 2], 40), rng.random((40, 3)) < 0.8
    errors, y[~mask] = net.predict(X) - y, np.nan
    whole = mask.all(axis=1) & (weights > 0)
    expected = {"loss": np.mean(errors**2 * mask * weights[:, None])}
    expected["mae"] = abs(errors[whole]).mean()
    for given in ((X, y, weights, mask), Loader(X, y, weights, mask)):
        assert validated(net, given, y=errors, metrics="mae") == pytest.approx(expected)
    assert net.evaluate(Loader(X, y, weights, mask)).mae == pytest.approx(expected["mae"])


@pytest.mark.parametrize("task", ["classes", "two classes", "one output", "labels", "values"])
def test_metrics_are_scikit_learns(rng, task):
    sk = pytest.importorskip("sklearn.metrics")
    loss, outputs, y = {
        "classes": ("cross_entropy", 3, Y),
        "two classes": ("cross_entropy", 2, np.array(["no", "yes"])[Y % 2]),
        "one output": ("binary_cross_entropy", 1, Y % 2),
        "labels": ("binary_cross_entropy", 3, rng.integers(2, size=(40, 3))),
        "values": ("mse", 2, rng.normal(size=(40, 2))),
    }[task]
    net = mlp(outputs=outputs, loss=loss)
    jn.Trainer(net, jn.SGD(0.1)).fit(X, y)
    p = net.predict(X).astype(float)
    if task == "values":
        expected = {"mse": sk.mean_squared_error(y, p), "mae": sk.mean_absolute_error(y, p)}
        expected |= {"rmse": sk.root_mean_squared_error(y, p), "r2": sk.r2_score(y, p)}
    else:
        said = p > 0.5 if task == "labels" else net.classify(X)
        scores = {"precision": sk.precision_score, "recall": sk.recall_score, "f1": sk.f1_score}
        scores |= {"iou": sk.jaccard_score, "dice": sk.f1_score}
        expected = {name: f(y, said, average="macro") for name, f in scores.items()}
        expected["accuracy"] = sk.accuracy_score(y, said)
        expected |= {} if task == "labels" else {"mcc": sk.matthews_corrcoef(y, said)}
        ranked = (Y % 2, p[:, -1]) if outputs < 3 else (y if y.ndim == 2 else np.eye(3)[y], p)
        expected["auc"] = sk.roc_auc_score(*ranked)
        expected["average_precision"] = sk.average_precision_score(*ranked)
    for given in ((X, y), Loader(X, y)):
        logs = validated(net, given, y=y, metrics=list(expected))
        assert logs == pytest.approx(expected | {"loss": net.mean_loss(X, y)}, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": 0}, "validation must be .*above 0"),
        ({"validation": 1.0}, "validation must be .*below 1"),
        ({"validation": True}, "validation must be"),
        ({"validation": 0.001}, "leaves one of the parts empty"),
        ({"validation": X}, "validation must be a fraction, a pair"),
        ({"validation": (X,)}, "validation must be a pair"),
        ({"validation": iter([(X, Y)])}, "can be read again"),
        ({"validation": []}, "validation has no batches"),
        ({"validation": [(X, Y + 1)]}, "validation: batch 0: y: row 2"),
        ({"validation": [(X, Y), (X, Y), (X, Y + 1)]}, "validation: batch 2: y: row 2"),
        ({"validation": ([[1, 2], [3, 4]], [0, 1])}, r"validation: x has shape \(2, 2\)"),
        ({"validation": (X, Y, -X[:, 0])}, "validation: sample_weight: row"),
        ({"metrics": ["auc"]}, "give validation= too"),
        ({"validation": 0.2, "metrics": ["r2"]}, "metrics must be one of accuracy.*'r2'"),
        ({"validation": 0.2, "metrics": [np.mean]}, "metrics"),
        ({"validation": 0.2, "metrics": {"a": ["auc"]}}, "metrics must be a list of names"),
        ({"validation": 0.2, "metrics": 5}, "metrics must be a list of names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named_before_any_training(options, message):
    trainer = jn.Trainer(mlp(jn.Standardize()), jn.SGD(0.1))
    before = snapshot(trainer.net)
    with pytest.raises((TypeError, ValueError), match=message):
        trainer.fit(X, Y, **options)
    assert snapshot(trainer.net) == before


# Several heads

XS, YS = {"a": X, "b": X[::-1] ** 2}, {"same": Y % 2, "digit": Y, "size": X[:, :2]}
LOSSES = {"same": "binary_cross_entropy", "digit": "cross_entropy", "size": "mse"}


def three_heads():
    inputs = {"a": jn.Input(5), "b": jn.Input(5)}
    h = jn.Dense(6, activation="tanh")(jn.Concat()(*inputs.values()))
    outputs = {"same": jn.Dense(1)(h), "digit": jn.Dense(3)(h), "size": jn.Dense(2)(h), "code": h}
    return jn.Net.from_graph(inputs, outputs, loss=LOSSES, loss_weights={"digit": 0.5}, seed=0)


def test_each_head_has_its_own_factors_and_its_own_logs(rng):
    net, weights, mask = three_heads(), rng.uniform(size=40), rng.random((40, 2)) < 0.7
    p = net.predict(XS)
    terms = {
        "same": -np.log(np.where(Y % 2, p["same"][:, 0], 1 - p["same"][:, 0])),
        "digit": -np.log(p["digit"][np.arange(40), Y]),
        "size": (p["size"] - YS["size"]) ** 2,
    }

    def losses(prefix, **factors):
        means = {name: np.mean(terms[name] * factors.get(name, 1)) for name in terms}
        if factors["size"] is mask:
            means["size"] /= mask.any(axis=1).mean()
        total = {f"{prefix}loss": means["same"] + 0.5 * means["digit"] + means["size"]}
        return total | {f"{prefix}{name}_loss": mean for name, mean in means.items()}

    trainer = jn.Trainer(net, jn.SGD(0), batch_size=16)
    factors = {"sample_weight": {"same": weights}, "mask": {"size": mask}}
    factors["class_weight"] = {"digit": {2: 5}, "same": [1, 2]}
    history = trainer.fit(XS, YS, validation=(XS, YS, weights), metrics=["mae"], **factors)
    assert {name: value for name, (value,) in history.items()} == pytest.approx(
        losses("", same=weights * (1 + Y % 2), digit=1 + 4 * (Y == 2), size=mask)
        | losses("val_", same=weights, digit=weights, size=weights[:, None])
        | {"val_same_accuracy": np.mean((p["same"][:, 0] > 0.5) == Y % 2), "lr": 0}
        | {"val_digit_accuracy": np.mean(p["digit"].argmax(1) == Y)}
        | {"val_size_mae": np.sqrt(terms["size"]).mean()},
        rel=1e-5,
    )
    for name in factors:
        with pytest.raises(ValueError, match=f"{name} has the unknown key 'code'"):
            trainer.fit(XS, YS, **{name: {"code": weights}})


def test_dicts_from_a_loader_that_reuses_its_arrays_train_as_arrays_do(rng):
    weights, mask = {"digit": rng.uniform(size=40)}, {"size": rng.random((40, 2)) < 0.7}
    ours, theirs = (jn.Trainer(three_heads(), jn.Adam(0.1), batch_size=8) for _ in range(2))
    options = {"epochs": 3, "metrics": ["auc", "r2"], "class_weight": {"same": [1, 2]}}
    ours.fit(Loader(XS, YS, weights, mask), validation=Loader(XS, YS), **options)
    theirs.fit(
        XS, YS, sample_weight=weights, mask=mask, validation=(XS, YS), shuffle=False, **options
    )
    assert snapshot(ours.net) == snapshot(theirs.net)
    assert ours.history == {k: pytest.approx(v, rel=1e-5) for k, v in theirs.history.items()}
    evaluations = ours.net.evaluate(Loader(XS, YS))
    assert list(evaluations) == list(LOSSES)
    assert evaluations["digit"].roc_auc() == ours.history["val_digit_auc"][-1]


@pytest.mark.parametrize(
    ("monitor", "best"),
    [
        ("val_digit_accuracy", max),
        ("val_same_auc", max),
        ("val_size_rmse", min),
        ("same_loss", min),
    ],
)
def test_callbacks_and_plots_follow_a_heads_logs(monitor, best, tmp_path):
    figure = pytest.importorskip("matplotlib.figure")
    stop, log = jn.EarlyStopping(monitor=monitor), jn.CSVLogger(tmp_path / "log.csv")
    history = jn.Trainer(three_heads(), jn.Adam(0.05)).fit(
        XS, YS, epochs=6, validation=(XS, YS), metrics=["auc", "rmse"], callbacks=[stop, log]
    )
    assert stop.best == best(history[monitor]) != history[monitor][0]
    assert (tmp_path / "log.csv").read_text().split()[0].split(",") == ["epoch", *history]
    ax = jn.plot.history(history, monitor.removeprefix("val_"), ax=figure.Figure().subplots())
    assert {line.get_label(): list(line.get_ydata()) for line in ax.lines}[monitor] == history[
        monitor
    ]


@pytest.mark.parametrize("name", ["val", "val_policy"])
def test_an_output_whose_logs_would_pass_for_validation_is_refused(name):
    x = jn.Input(5)
    net = jn.Net.from_graph(x, {"policy": jn.Dense(1)(x), name: jn.Dense(1)(x)}, loss="mse")
    with pytest.raises(ValueError, match=f"output '{name}'.*another name"):
        jn.Trainer(net, jn.SGD()).fit(X, {"policy": Y, name: Y})
