import errno
import itertools
import os
import pickle
import types

import numpy as np
import pytest

import jitnet as jn
from tests.formats import nets


def new_trainer():
    return jn.Trainer(nets.small(), jn.Adam(0.01), batch_size=8)


def logging(name, values):
    return lambda trainer, logs: logs.update({name: values[trainer.epochs - 1]})


def test_an_interrupted_run_resumes_from_the_latest(path):
    def crash(trainer, logs):
        if trainer.epochs == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        new_trainer().fit(*nets.data(), epochs=7, callbacks=[jn.Checkpoint(path, every=2), crash])
    resumed, whole = jn.load_trainer(path), new_trainer()
    assert resumed.epochs == 4
    resumed.fit(*nets.data(), epochs=3, callbacks=[jn.Checkpoint(path, every=2)])
    whole.fit(*nets.data(), epochs=7)
    assert np.array_equal(jn.load(path).params, whole.net.params)


@pytest.mark.parametrize(
    ("monitor", "mode", "epoch"), [("cost", None, 2), ("val_f1", None, 3), ("cost", "max", 3)]
)
def test_the_best_is_kept(path, monitor, mode, epoch):
    checkpoint = jn.Checkpoint(path, keep="best", monitor=monitor, mode=mode)
    callbacks = [logging(monitor, [2, 1, 4, 3]), checkpoint]
    new_trainer().fit(*nets.data(), epochs=4, callbacks=callbacks)
    assert jn.load_trainer(path).epochs == epoch


def test_a_resumed_run_must_beat_the_files_best_and_a_new_run_need_not(path):
    def best_after(trainer, epochs):
        callbacks = [logging("loss", [9, 1, 5, 4, 0]), jn.Checkpoint(path, keep="best")]
        trainer.fit(*nets.data(), epochs=epochs, callbacks=callbacks)
        return jn.load_trainer(path).epochs

    assert best_after(new_trainer(), 2) == 2
    resumed = jn.load_trainer(path)
    assert best_after(resumed, 2) == 2
    assert best_after(resumed, 1) == 5
    assert best_after(new_trainer(), 1) == 1


def scoring(*values):
    values = iter(values)
    return lambda trainer, logs: logs.update(val_loss=next(values))


SUCCESSORS = {
    "the same net": lambda net, path: net,
    "a loaded net": lambda net, path: jn.load(path),
    "its layers": lambda net, path: jn.Net(
        net.input_shape, net.layers, loss=net.loss, weights="keep", seed=99
    ),
}


@pytest.mark.parametrize("is_reused", [True, False])
@pytest.mark.parametrize("successor", SUCCESSORS)
def test_a_new_trainer_of_a_trained_net_must_beat_the_best(path, successor, is_reused):
    first, checkpoint = new_trainer(), jn.Checkpoint(path, keep="best")
    first.fit(*nets.data(), epochs=2, callbacks=[scoring(1, 2), checkpoint])
    best = path.read_bytes()
    second = jn.Trainer(SUCCESSORS[successor](first.net, path), jn.SGD(0.1))
    checkpoint = checkpoint if is_reused else jn.Checkpoint(path, keep="best")
    second.fit(*nets.data(), callbacks=[scoring(3), checkpoint])
    assert path.read_bytes() == best
    second.fit(*nets.data(), epochs=2, callbacks=[scoring(2, 0.5), checkpoint])
    assert np.array_equal(jn.load(path).params, second.net.params)


def test_a_loaded_net_on_other_data_starts_afresh(path):
    (x, y), checkpoint = nets.data(), jn.Checkpoint(path, keep="best")
    new_trainer().fit(x, y, callbacks=[scoring(1), checkpoint])
    second = jn.Trainer(jn.load(path), jn.SGD(0.1))
    second.fit(-x, y, callbacks=[scoring(3), checkpoint])
    assert np.array_equal(jn.load(path).params, second.net.params)


class Halving(jn.Callback):
    def on_fit_end(self, trainer):
        trainer.net.params /= 2


@pytest.mark.parametrize("every", [1, 2])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_the_file_has_the_net_that_fit_ended_with(path, order, every):
    callbacks = [jn.EarlyStopping(patience=2), Halving(), jn.Checkpoint(path, every=every)]
    trainer, callbacks = new_trainer(), [callbacks[number] for number in order]
    trainer.fit(*nets.data(), epochs=9, callbacks=[scoring(1, 2, 3), *callbacks])
    assert np.array_equal(jn.load(path).params, trainer.net.params)


@pytest.mark.parametrize("by_pickle", [False, True])
@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize("interrupted", range(1, 8))
def test_a_resumed_run_is_the_same_run(path, interrupted, saves_first, by_pickle):
    def run(trainer, last=None):
        def crash(trainer, logs):
            if trainer.epochs == last:
                raise KeyboardInterrupt

        watchers = [jn.ReduceOnPlateau(factor=0.5, patience=2), jn.EarlyStopping(patience=5)]
        watchers.insert(0 if saves_first else 2, jn.Checkpoint(path))
        script = logging("val_loss", [5, 1, 2, 3, 2, 4, 2, 0])
        trainer.fit(*nets.data(), epochs=8 - trainer.epochs, callbacks=[script, *watchers, crash])
        return trainer.epochs, trainer.optimizer.lr, trainer.net.params.tolist()

    expected, trainer = run(new_trainer()), new_trainer()
    with pytest.raises(KeyboardInterrupt):
        run(trainer, interrupted)
    resumed = pickle.loads(pickle.dumps(trainer)) if by_pickle else jn.load_trainer(path)
    assert run(resumed) == expected
    assert expected[:2] == (7, 0.0025)


def test_the_file_has_a_rate_that_a_later_callback_set(path):
    def slow_down(trainer, logs):
        trainer.optimizer.lr /= 2

    checkpoint = jn.Checkpoint(path, keep="best")
    new_trainer().fit(*nets.data(), epochs=2, callbacks=[scoring(1, 2), checkpoint, slow_down])
    assert jn.load_trainer(path).optimizer.lr == 0.005


def test_callbacks_start_afresh_on_other_data(path):
    (x, y), stopping = nets.data(), jn.EarlyStopping(patience=1)
    callbacks = [scoring(1), jn.EarlyStopping(), jn.Checkpoint(path, keep="best")]
    new_trainer().fit(x, y, callbacks=callbacks)
    jn.load_trainer(path).fit(-x, y, epochs=2, callbacks=[scoring(5, 4), stopping])
    assert (stopping.best, stopping.best_epoch) == (4, 1)


@pytest.fixture
def reader(monkeypatch):
    """Refuse to replace files, as Windows does, while `has_it_open`."""
    reader, replace = types.SimpleNamespace(has_it_open=True), os.replace

    def refusing(source, target):
        if reader.has_it_open and str(target).endswith(".safetensors"):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    return reader


@pytest.mark.parametrize("closed_after", [2, 3, 4])
@pytest.mark.parametrize(("keep", "epoch"), [("latest", 4), ("best", 2)])
def test_an_open_file_is_replaced_at_the_next_chance(path, reader, keep, epoch, closed_after):
    in_file = {}

    def look_and_close(trainer, logs):
        in_file[trainer.epochs] = path.exists()
        reader.has_it_open = trainer.epochs < closed_after

    callbacks = [logging("loss", [2, 1, 4, 3]), jn.Checkpoint(path, keep=keep), look_and_close]
    with pytest.warns(UserWarning, match="another program may have it open"):
        new_trainer().fit(*nets.data(), epochs=4, callbacks=callbacks)
    expected = new_trainer()
    expected.fit(*nets.data(), epochs=epoch)
    assert np.array_equal(jn.load(path).params, expected.net.params)
    assert in_file == {number: number > closed_after for number in range(1, 5)}
    assert list(path.parent.iterdir()) == [path]


def test_a_file_that_stays_open_leaves_the_spare_that_the_warning_names(path, reader):
    path.write_bytes(b"old")
    trainer = new_trainer()
    with pytest.warns(UserWarning) as caught:
        trainer.fit(*nets.data(), epochs=3, callbacks=[jn.Checkpoint(path)])
    (spare,) = set(path.parent.iterdir()) - {path}
    assert f"epoch 3 is kept in {spare.resolve()}" in str(caught[-1].message)
    assert np.array_equal(jn.load_trainer(spare).net.params, trainer.net.params)
    assert path.read_bytes() == b"old"


def test_a_later_fit_must_beat_the_best_in_the_spare(path, reader):
    trainer, callbacks = new_trainer(), [logging("loss", [1, 2]), jn.Checkpoint(path, keep="best")]
    with pytest.warns(UserWarning):
        trainer.fit(*nets.data(), callbacks=callbacks)
    reader.has_it_open = False
    trainer.fit(*nets.data(), callbacks=callbacks)
    assert jn.load_trainer(path).epochs == 1


def test_save_raises_for_an_open_file(path, reader):
    with pytest.raises(PermissionError, match=r"model\.safetensors"):
        jn.save(new_trainer(), path)
    assert not list(path.parent.iterdir())


def test_a_bad_path_fails_before_the_first_step(tmp_path):
    trainer = new_trainer()
    with pytest.raises(FileNotFoundError):
        trainer.fit(*nets.data(), callbacks=[jn.Checkpoint(tmp_path / "no" / "a.safetensors")])
    assert trainer.steps == 0


@pytest.mark.parametrize("rank", [0, 1])
def test_only_rank_0_writes(path, rank):
    trainer, checkpoint = new_trainer(), jn.Checkpoint(path)
    trainer._comm = types.SimpleNamespace(rank=rank)
    checkpoint.on_fit_begin(trainer)
    checkpoint.on_epoch_end(trainer, {"loss": 1.0})
    assert path.exists() == (rank == 0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.json", {}),
        ("a.safetensors", {"keep": "all"}),
        ("a.safetensors", {"monitor": "val_loss"}),
        ("a.safetensors", {"keep": "best", "every": 2}),
    ],
)
def test_bad_arguments(name, options):
    with pytest.raises(ValueError, match="Checkpoint"):
        jn.Checkpoint(name, **options)
