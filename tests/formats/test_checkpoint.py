import errno
import os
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
