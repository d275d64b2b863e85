"""A fault on one rank ends the whole job with a message, and checkpoints outlive the job."""

import os
import signal
import sys
import time

import numpy as np
import pytest

import jitnet as jn
from tests.mpi.launch import job, needs_mpi, on_ranks, world
from tests.mpi.test_training import X, Y, new_trainer
from tests.robustness.processes import call_of

pytestmark = needs_mpi


def bad_data(comm):
    x = X.copy()
    if comm.rank == 1:
        x[4, 0] = np.nan
    new_trainer(comm).fit(x, Y)


def failing_loader(comm):
    def batches():
        yield X, Y
        if comm.rank == 1:
            raise OSError("the disk is gone")
        yield X, Y

    try:
        new_trainer(comm).fit(batches())
    except OSError:  # a handler on one rank must not leave the others waiting
        time.sleep(3600)


def failing_layer(comm):
    class Failing(jn.CustomLayer):
        def output(self, x, train):
            return x if comm.rank == 0 else 1 // 0

    new_trainer(comm, [Failing(), jn.Dense(3)]).fit(X, Y)


def other_net(comm):
    new_trainer(comm, [jn.Dense(4 + comm.rank), jn.Dense(3)]).fit(X, Y)


def error_outside_fit(comm):
    new_trainer(comm)
    if comm.rank == 1:
        raise KeyError("my own mistake")
    comm.Barrier()


def early_exit(comm):
    trainer = new_trainer(comm)
    if comm.rank == 1:
        sys.exit()
    trainer.fit(X, Y)


def stuck_rank(comm):
    new_trainer(None).fit(X, Y)  # so that no compiler counts against the short time limit
    comm.Barrier()
    trainer = new_trainer(comm)
    time.sleep(3600 * comm.rank)
    trainer.fit(X, Y)


def ctrl_c(comm):
    def interrupt(trainer, logs):
        if comm.rank == 1:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)

    new_trainer(comm).fit(X, Y, epochs=3, callbacks=[interrupt])


FAULTS = {
    bad_data: "x: row 4 holds NaN",
    failing_loader: "the disk is gone",
    failing_layer: "ZeroDivisionError",
    other_net: "differ in their net",
    error_outside_fit: "my own mistake",
    early_exit: "exiting",
    stuck_rank: "has waited 2 seconds",
    ctrl_c: "KeyboardInterrupt",
}


def provoke(name):
    globals()[name](world())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_one_rank_ends_the_job_and_names_its_cause(fault):
    limit = {"JITNET_MPI_TIMEOUT": 2} if fault is stuck_rank else {}
    done = job(2, call_of(provoke, fault.__name__), limit)
    assert done.returncode != 0
    assert "ends the job" in done.stderr
    assert FAULTS[fault] in done.stderr


def exit_on_rank_0(status):
    new_trainer(world())
    if world().rank == 0:
        sys.exit(status)
    if status:
        world().bcast(None)
    time.sleep(0.5)
    print("rank 1 has finished")


@pytest.mark.slow
@pytest.mark.parametrize(("status", "code"), [("no data", 1), (3, 3), (0, 0)])
def test_under_mpi4pys_runner_only_a_failing_exit_ends_the_other_ranks(status, code):
    done = job(2, call_of(exit_on_rank_0, status), options=["-m", "mpi4py"])
    assert done.returncode == code
    assert ("rank 1 has finished" in done.stdout) == (code == 0)


def train_until_killed(folder):
    def die(trainer, logs):
        if trainer.epochs == 2:
            world().Barrier()
            if world().rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)

    own = f"{folder}/rank-{world().rank}"
    callbacks = [jn.Checkpoint(f"{own}.safetensors"), jn.CSVLogger(f"{own}.csv"), die]
    new_trainer(world()).fit(X, Y, epochs=5, callbacks=callbacks)


def resume(path):
    trainer = jn.load_trainer(path, comm=world())
    trainer.fit(X, Y, epochs=5 - trainer.epochs)
    return trainer.net.params


@pytest.mark.slow
def test_a_killed_job_resumes_from_rank_0s_checkpoint_on_more_ranks(tmp_path):
    alone = new_trainer(None)
    alone.fit(X, Y, epochs=5)

    done = job(2, call_of(train_until_killed, str(tmp_path)))
    assert done.returncode != 0
    assert "signal 9" in done.stdout + done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["rank-0.csv", "rank-0.safetensors"]
    path = tmp_path / "rank-0.safetensors"
    assert jn.load_trainer(path).epochs == 2
    for params in on_ranks(3, resume, str(path)):
        np.testing.assert_allclose(params, alone.net.params, 2e-5, 2e-6)
