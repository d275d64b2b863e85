import csv
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import jitnet as jn
from jitnet.data.batch import Batch
from jitnet.training import callbacks, iterables
from tests.nets import blobs, mlp, snapshot


def new_trainer(lr=0.1):
    return jn.Trainer(mlp(jn.BatchNorm()), jn.SGD(lr), batch_size=8)


def scripted(trainer, name, values, *others):
    """Fit with `values` logged under `name`. Return the history, and the net after each epoch."""
    snapshots = []

    def log(trainer, logs):
        logs[name] = values[len(snapshots)]
        snapshots.append(snapshot(trainer.net))

    return trainer.fit(*blobs(), epochs=len(values), callbacks=[log, *others]), snapshots


def test_the_order_of_calls():
    calls = []

    class Diary(jn.Callback):
        def on_fit_begin(self, trainer):
            calls.append("begin")

        def on_step_end(self, trainer, score):
            calls.append((trainer.steps, score))

        def on_epoch_end(self, trainer, logs):
            calls.append(logs["loss"])

        def on_fit_end(self, trainer):
            calls.append("end")

    history = new_trainer().fit(*blobs(16), epochs=2, callbacks=[Diary()])
    steps, (first, second) = list(enumerate(history.scores, 1)), history["loss"]
    assert calls == ["begin", *steps[:2], first, *steps[2:], second, "end"]
    assert history == new_trainer().fit(*blobs(16), epochs=2)


def test_a_value_logged_now_and_then_keeps_its_epoch():
    def log(trainer, logs):
        if trainer.epochs == 2:
            logs["mine"] = 7

    history = new_trainer().fit(*blobs(), epochs=3, callbacks=[log])
    np.testing.assert_equal(history["mine"], [np.nan, 7, np.nan])


def test_an_exception_in_a_callback_leaves_the_history_and_a_usable_trainer():
    trainer = new_trainer()
    with pytest.raises(ZeroDivisionError):
        trainer.fit(*blobs(), epochs=5, callbacks=[lambda trainer, logs: 1 / (2 - trainer.epochs)])
    assert len(trainer.history["loss"]) == 2
    assert len(trainer.fit(*blobs())["loss"]) == 1


@pytest.mark.parametrize(
    ("name", "values", "options", "epochs", "best", "reason"),
    [
        ("val_loss", [3, 1, 2, 1, 0], {}, 4, 1, "patience"),
        ("val_loss", [3, 4, 2, 5], {}, 4, 2, None),
        ("val_loss", [3, 2.9, 2.8, 0], {"min_delta": 0.5}, 3, 0, "patience"),
        ("val_loss", [1, 2, 3, 4], {"patience": None}, 4, 0, None),
        ("val_loss", [3, 2, 1, 0], {"target": 1}, 3, 2, "target"),
        ("val_accuracy", [0.1, 0.3, 0.2, 0.2, 1], {}, 4, 1, "patience"),
        ("val_accuracy", [0.89, 0.9, 1], {"target": 0.9, "min_delta": 0.05}, 2, 1, "target"),
        ("macro F1", [1, 2, 0, 0], {}, 4, 1, "patience"),
        ("layer2_norm", [1, 2, 3, 0], {}, 3, 0, "patience"),
        ("recall_loss", [1, 2, 3, 0], {}, 3, 0, "patience"),
        ("reward", [1, 2, 0, 0, 9], {"mode": "max"}, 4, 1, "patience"),
    ],
)
def test_early_stopping(name, values, options, epochs, best, reason):
    monitor = None if name == "val_loss" else name
    trainer, stopping = (
        new_trainer(),
        jn.EarlyStopping(monitor=monitor, **{"patience": 2} | options),
    )
    for _ in range(2):  # each fit starts it afresh
        history, snapshots = scripted(trainer, name, values, stopping)
        assert (len(history["loss"]), stopping.best_epoch, stopping.reason) == (
            epochs,
            best,
            reason,
        )
        assert stopping.best == values[best]
        assert snapshot(trainer.net) == snapshots[best]


def test_early_stopping_may_keep_the_last_weights():
    trainer, stopping = new_trainer(), jn.EarlyStopping(patience=1, restore_best=False)
    _, snapshots = scripted(trainer, "val_loss", [1, 2, 3], stopping)
    assert snapshot(trainer.net) == snapshots[1] != snapshots[0]


def test_a_time_limit_stops_within_an_epoch(monkeypatch):
    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    stopping = jn.EarlyStopping(time_limit=2)
    history = new_trainer().fit([blobs()] * 9, epochs=5, callbacks=[stopping])
    assert (len(history.scores), len(history["loss"]), stopping.reason) == (2, 1, "time_limit")


def test_a_missing_monitor_lists_what_is_logged():
    with pytest.raises(ValueError, match=r"'val_accuracy', but only \['loss', 'lr'\] are logged"):
        new_trainer().fit(*blobs(), callbacks=[jn.EarlyStopping(monitor="val_accuracy")])


@pytest.mark.parametrize("kind", [jn.EarlyStopping, jn.ReduceOnPlateau, jn.Checkpoint])
def test_a_monitor_that_is_nan_is_an_error(kind, tmp_path):
    saving = {"path": tmp_path / "a.safetensors", "keep": "best"} if kind is jn.Checkpoint else {}
    (x, y), watcher = blobs(), kind(monitor="val_auc", **saving)
    with pytest.raises(ValueError, match=r"'val_auc', which is NaN.*two classes"):
        new_trainer().fit(x, y, validation=(x, 0 * y), metrics=["auc"], callbacks=[watcher])


def test_reduce_on_plateau():
    plateau = jn.ReduceOnPlateau(factor=0.5, patience=2, min_lr=0.02)
    for _ in range(2):  # a new trainer does not compete with the old one's best
        trainer, rates = new_trainer(), []
        for values in ([5, 6], [6, 4, 4, 4, 4, 4, 4, 4]):
            rates += scripted(trainer, "val_loss", values, plateau)[0]["lr"]
        assert rates == [0.1] * 3 + [0.05] * 3 + [0.025] * 2 + [0.02] * 2


def test_reduce_on_plateau_refuses_a_schedule_before_training():
    trainer = new_trainer(jn.schedules.Cosine(0.1, 9))
    with pytest.raises(ValueError, match="not a schedule"):
        trainer.fit(*blobs(), callbacks=[jn.ReduceOnPlateau()])
    assert trainer.steps == 0


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_csv_log_is_continued_and_gains_columns(tmp_path):
    trainer, path = new_trainer(), tmp_path / "log.csv"
    first = trainer.fit(*blobs(), epochs=2, callbacks=[jn.CSVLogger(path)])
    second = trainer.fit(*blobs(), validation=blobs(), callbacks=[jn.CSVLogger(path)])
    rows = rows_of(path)
    assert [row["epoch"] for row in rows] == ["1", "2", "3"]
    assert [float(row["loss"]) for row in rows] == first["loss"] + second["loss"]
    assert [row["val_loss"] for row in rows] == ["", "", str(second["val_loss"][0])]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "text", ['\ufeff"epoch","lr","loss"\r\n7,1,2\r\n', "loss , epoch,lr\n2,7,1"]
)
def test_a_log_that_an_editor_has_saved_is_continued(tmp_path, text):
    path = tmp_path / "log.csv"
    path.write_bytes(text.encode())
    new_trainer().fit(*blobs(), callbacks=[jn.CSVLogger(path)])
    assert [row["lr"] for row in rows_of(path)] == ["1", "0.1"]


def test_text_in_the_log_is_never_a_formula(tmp_path):
    scripted(new_trainer(), "=name", ["@café", -1], jn.CSVLogger(tmp_path / "log.csv"))
    assert [row["'=name"] for row in rows_of(tmp_path / "log.csv")] == ["'@café", "-1"]


def test_a_bad_log_path_fails_before_training(tmp_path):
    trainer, data = new_trainer(), tmp_path / "data.csv"
    data.write_text("label,x\n1,2\n")
    with pytest.raises(ValueError, match="holds something other than a log"):
        trainer.fit(*blobs(), callbacks=[jn.CSVLogger(data)])
    with pytest.raises(FileNotFoundError):
        trainer.fit(*blobs(), callbacks=[jn.CSVLogger(tmp_path / "missing" / "log.csv")])
    assert (trainer.steps, data.read_text()) == (0, "label,x\n1,2\n")


@pytest.mark.parametrize("rank", [0, 1])
def test_only_the_first_rank_writes_the_log(tmp_path, rank):
    trainer = SimpleNamespace(comm=SimpleNamespace(rank=rank), epochs=1)
    logger = jn.CSVLogger(tmp_path / "log.csv")
    logger.on_fit_begin(trainer)
    logger.on_epoch_end(trainer, {"loss": 1.0})
    assert (tmp_path / "log.csv").exists() == (rank == 0)


@pytest.mark.parametrize("in_batches", [False, True])
def test_kept_weights_have_the_loss_that_is_reported(in_batches, tmp_path):
    """Under momentum this overshoots, so an epoch's end is far from where its step was taken."""
    net, path, ones = (
        jn.Net(1, [jn.Dense(1, init=0, bias=False)], loss="mse"),
        tmp_path / "a",
        [1.0],
    )
    stopping, best = jn.EarlyStopping(patience=2), jn.Checkpoint(f"{path}.safetensors", keep="best")
    data = [[(ones, ones)]] if in_batches else (ones, ones)
    jn.Trainer(net, jn.SGD(0.25, momentum=0.9)).fit(*data, epochs=9, callbacks=[stopping, best])
    assert (stopping.best_epoch, stopping.best) == (1, pytest.approx(0.04))
    for kept in (net, jn.load(best.path)):
        assert kept.mean_loss(ones, ones) == pytest.approx(0.04)


def test_that_loss_is_weighted_as_training_is():
    trainer, stopping, (x, y) = new_trainer(), jn.EarlyStopping(), blobs()
    trainer.fit(x, y, sample_weight=np.arange(24) < 6, callbacks=[stopping])
    assert stopping.best == pytest.approx(trainer.net.mean_loss(x[:6], y[:6]) / 4)


def test_of_a_long_stream_evenly_spread_batches_are_kept(monkeypatch):
    monkeypatch.setattr(iterables, "KEPT_FLOATS", 10)
    kept = iterables.KeptBatches()
    for number in range(100):
        kept.add(Batch((), (np.full(2, number),)))
    assert [batch.arrays[0][0] for batch in kept.batches] == [0, 32, 64, 96]
