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
