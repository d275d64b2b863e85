"""Forks, spawns, threads and PyTorch, under each of Numba's threading layers."""

import importlib
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numba
import numpy as np
import pytest

import jitnet as jn
from tests.robustness.models import X, Y, bits_of, new_trainer, train_and_predict
from tests.robustness.processes import in_new_process, listed_threads, posix_only, running_threads


def is_installed(layer):
    try:
        return bool(importlib.import_module(f"numba.np.ufunc.{layer}pool"))
    except ImportError:
        return False


LAYERS = ["workqueue", *filter(is_installed, ["omp", "tbb"])]
TWO_THREADS = {"NUMBA_NUM_THREADS": 2}
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")


@pytest.fixture(params=LAYERS)
def env(request):
    return TWO_THREADS | {"NUMBA_THREADING_LAYER": request.param}


@pytest.fixture(scope="module")
def expected():
    return train_and_predict()


def in_children(method):
    results = [train_and_predict()]
    assert numba.threading_layer()  # raises unless the parent has used the pool
    with multiprocessing.get_context(method).Pool(2) as pool:
        results += pool.map(train_and_predict, range(2))
    return [*results, train_and_predict()]


@posix_only
def test_a_forked_child_of_a_process_that_has_trained(env, expected):
    assert in_new_process(in_children, "fork", env=env) == [expected] * 4


def test_a_spawned_child(expected):
    assert in_new_process(in_children, "spawn", env=TWO_THREADS) == [expected] * 4


def predict_in_forked_pool():
    trainer = new_trainer()
    trainer.fit(X, Y)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return trainer.net.predict(X), pool.map(trainer.net.predict, [X, X])


@posix_only
def test_a_trained_net_predicts_in_a_forked_pool(env):
    own, children = in_new_process(predict_in_forked_pool, env=env)
    np.testing.assert_array_equal(children, [own, own])


def fork_beside_a_compiling_thread():
    from numba.core.compiler_lock import global_compiler_lock

    held = threading.Event()

    def compile_for_a_while():
        with global_compiler_lock:
            held.set()
            threading.Event().wait(0.5)

    threading.Thread(target=compile_for_a_while).start()
    held.wait()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(train_and_predict)


@posix_only
def test_a_fork_while_another_thread_compiles(expected):
    assert in_new_process(fork_beside_a_compiling_thread, time_limit=30) == expected


def train_on(trainer):
    trainer.fit(X, Y)
    return bits_of(trainer)


def under_joblib(backend):
    from joblib import Parallel, delayed

    trainers = [new_trainer() for _ in range(3)]
    own = train_on(trainers.pop())
    # With this limit, every array reaches a worker process as a read-only memory map.
    return own, Parallel(2, backend=backend, max_nbytes=1)(map(delayed(train_on), trainers))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("joblib"), reason="needs joblib")
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_a_trainer_sent_through_joblib(backend, expected):
    own, workers = in_new_process(under_joblib, backend, env=TWO_THREADS)
    assert workers == [own, own]


def beside_torch():
    import torch

    torch.set_num_threads(3)
    results = []
    for _ in range(2):
        assert torch.ones(300, 300).mm(torch.ones(300, 300)).sum() == 300**3
        results.append(train_and_predict())
    return results, torch.get_num_threads()


@pytest.mark.slow
@needs_torch
@pytest.mark.parametrize("first", ["torch", "jitnet"])
def test_beside_pytorch_in_either_import_order(first, env, expected):
    assert in_new_process(beside_torch, before=f"import {first}", env=env) == ([expected] * 2, 3)


@pytest.mark.slow
@needs_torch
@posix_only
def test_importing_in_the_forked_child_of_a_parent_that_used_only_pytorch(expected):
    fork = """if True:
        import os, torch
        torch.set_num_threads(2)
        torch.ones(1 << 20).exp().sum()
        if os.fork():
            os._exit(bool(os.wait()[1]))
    """
    assert in_new_process(train_and_predict, before=fork, env=TWO_THREADS) == expected


def on_many_threads():
    with ThreadPoolExecutor(4) as pool:
        trained = list(pool.map(train_and_predict, range(8)))
        trainer = new_trainer()
        trainer.fit(X, Y)
        requests = [X[start : start + rows] for start in range(40) for rows in (1, 7, 400)]
        for model in (trainer.net, jn.Predictor(trainer.net)):
            answers = list(pool.map(model.predict, requests))
            np.testing.assert_equal(answers, list(map(model.predict, requests)))
    return trained, numba.threading_layer()


def test_many_threads_train_their_own_nets_and_predict_with_one(env, expected):
    layer = env["NUMBA_THREADING_LAYER"]
    assert in_new_process(on_many_threads, env=env) == ([expected] * 8, layer)


def test_a_second_fit_on_one_net_is_refused_and_harms_nothing():
    trainer, undisturbed = new_trainer(), new_trainer()
    rival = jn.Trainer(trainer.net, jn.SGD())

    def intrude(trainer, logs):
        with ThreadPoolExecutor(1) as pool:
            for method in (trainer.fit, rival.fit, rival.step):
                with pytest.raises(RuntimeError, match="already being trained"):
                    pool.submit(method, X, Y).result(60)

    trainer.fit(X, Y, epochs=2, callbacks=[intrude])
    undisturbed.fit(X, Y, epochs=2)
    assert bits_of(trainer) == bits_of(undisturbed)


def global_state_after_use():
    train_and_predict()
    new_trainer().fit(X, Y, progress=True)
    draws = np.random.random(), random.random()  # noqa: NPY002
    kept_denormal = bool(np.float32(1e-30) * np.float32(1e-10))
    return (
        multiprocessing.get_start_method(allow_none=True),
        draws,
        kept_denormal,
        listed_threads(),
    )


def test_the_start_method_the_global_random_state_and_the_float_mode_are_left_alone(env):
    seed = "import numpy, random; numpy.random.seed(1); random.seed(1)"
    draws = np.random.RandomState(1).random(), random.Random(1).random()
    assert in_new_process(global_state_after_use, before=seed, env=env) == (None, draws, True, 1)


def train_a_tiny_net():
    net = jn.Net(2, [jn.Dense(20, activation="relu"), jn.Dense(2)], loss="cross_entropy")
    jn.Trainer(net, jn.Adam()).fit(X[:, :2], Y % 2, epochs=3)
    with pytest.raises(ValueError, match="not initialized"):
        numba.threading_layer()
    return running_threads()


def test_a_tiny_net_starts_no_thread():
    assert in_new_process(train_a_tiny_net, env=TWO_THREADS) == 1


# Repeatability


@pytest.mark.parametrize("threads", [1, 3, 8])
def test_one_seed_gives_the_same_bits_on_any_number_of_threads(threads, expected):
    env = {"NUMBA_NUM_THREADS": threads, "PYTHONHASHSEED": threads}
    assert in_new_process(train_and_predict, env=env) == expected


def test_two_nets_of_one_seed_agree_in_turn_interleaved_and_on_two_threads():
    def train(trainer, epochs=4):
        trainer.fit(X, Y, epochs=epochs)

    in_turn, interleaved, threaded = ([new_trainer(), new_trainer()] for _ in range(3))
    for trainer in in_turn:
        train(trainer)
    for trainer in interleaved * 4:
        train(trainer, 1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(train, threaded))
    assert len(set(map(bits_of, in_turn + interleaved + threaded))) == 1


@pytest.mark.parametrize("l2", [0, 0.01])
@pytest.mark.parametrize("name", ["SGD", "Nesterov", "Adam", "NAdam", "Adadelta", "RMSprop"])
def test_the_bits_do_not_depend_on_how_many_steps_run_in_one_call(name, l2):
    """That number follows the wall clock, so it differs from one run to the next."""

    class EachStep(jn.Callback):
        def on_step_end(self, trainer, score):
            pass

    def bits(callbacks):
        trainer = jn.Trainer(new_trainer(8).net, getattr(jn, name)(0.01), l2=l2)
        trainer.fit(X, Y, epochs=2, callbacks=callbacks)
        return bits_of(trainer)

    assert bits([]) == bits([EachStep()])
