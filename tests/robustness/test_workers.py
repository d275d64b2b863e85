"""Compiling in further processes, and doing without them."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from jitnet.kernels.epilogue import NO_EPILOGUE
from jitnet.kernels.math import sum_partials
from jitnet.kernels.merge import add_forward
from jitnet.runtime import cut, jit
from jitnet.runtime.native import cache, target, workers
from tests.robustness.processes import ROOT, in_new_process, posix_only

pytestmark = pytest.mark.skipif(target.JIT_DISABLED, reason="nothing is compiled")


@pytest.fixture
def cold(tmp_path):
    return {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_NUM_THREADS": 2}


def results():
    """Build two kernels at once. Return what they give, and which were compiled in this process."""
    here, compile_ = [], jit._compile
    jit._compile = lambda symbol: here.append(symbol) or compile_(symbol)
    jit.build_all([sum_partials.symbol, add_forward.symbol])
    total = np.zeros(2, np.float32)
    sum_partials(total, np.ones(6, np.float32), cut(2, 2))
    add_forward(total, total, total, 1.0, NO_EPILOGUE, 2, cut(1, 1))
    return total.tolist(), len(here)


def children():
    return psutil.Process().children()


def workers_come_and_go():
    workers.IDLE_SECONDS = 0.5
    found, started = results(), len(children())
    while children():
        time.sleep(0.05)
    return found, started >= 2


def test_workers_compile_and_end_by_themselves(cold):
    assert in_new_process(workers_come_and_go, env=cold) == (([6, 6], 0), True)


def without_processes():
    def refuse(*_, **__):
        raise PermissionError

    subprocess.Popen = refuse
    return results()


def with_workers_that_die():
    workers.SCRIPT = "raise SystemExit(1)"
    return results()


def in_a_frozen_app():
    sys.frozen = True
    workers.WORKERS = workers.Workers()
    return results()


@pytest.mark.slow
@pytest.mark.parametrize("hindrance", [without_processes, with_workers_that_die, in_a_frozen_app])
def test_the_process_compiles_for_itself_if_it_must(cold, hindrance):
    assert in_new_process(hindrance, env=cold) == ([6, 6], 2)


def with_the_cache_spoiled(how):
    """The process sleeps through its workers' compiles, and their results are lost meanwhile."""
    sleep, entries = time.sleep, [cache.folder() / k.symbol for k in (sum_partials, add_forward)]

    def suspended(_):
        time.sleep = sleep
        while not all(entry.exists() for entry in entries):
            sleep(0.05)
        sleep(0.2)  # for the workers to check what they wrote
        match how:
            case "deleted":
                shutil.rmtree(cache.folder())
            case "damaged":
                for entry in entries:
                    entry.write_bytes(b"")

    time.sleep = suspended
    return results(), list(cache.folder().glob("draft*"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["deleted", "damaged"])
def test_what_the_cache_loses_during_a_compile_is_compiled_again(cold, how):
    assert in_new_process(with_the_cache_spoiled, how, env=cold) == (([6, 6], 2), [])


def interrupted_while_waiting():
    sleep, waits = time.sleep, []

    def interrupt(_):
        waits.append(len(children()))
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    time.sleep = interrupt
    with pytest.raises(KeyboardInterrupt):
        jit.build_all([sum_partials.symbol])
    time.sleep = sleep
    return len(waits), waits[0] > 0, children(), results()


def test_an_interrupt_ends_the_first_wait_and_the_workers(cold):
    assert in_new_process(interrupted_while_waiting, env=cold) == (1, True, [], ([6, 6], 0))


def forked_beside_a_worker():
    jit.build_all([add_forward.symbol])
    (worker,) = children()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        found = pool.apply(results)
    return found, worker.status() != psutil.STATUS_ZOMBIE


@pytest.mark.slow
@posix_only
def test_a_forked_child_has_workers_of_its_own(cold):
    before = "from jitnet.runtime.native import workers; workers.IDLE_SECONDS = 999"
    assert in_new_process(forked_beside_a_worker, before=before, env=cold) == (([6, 6], 0), True)


def moving_between_compiles(folder):
    os.chdir(folder)
    workers.IDLE_SECONDS = 999
    jit.build_all([add_forward.symbol])
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    return results(), os.listdir()


@pytest.mark.slow
def test_a_relative_cache_folder_stays_where_the_workers_write(cold, tmp_path):
    env = cold | {"NUMBA_CACHE_DIR": "cache", "PYTHONPATH": ROOT}
    assert in_new_process(moving_between_compiles, str(tmp_path), env=env) == (([6, 6], 0), [])


def without_threads():
    def refuse(_):
        raise RuntimeError("can't start new thread")

    threading.Thread.start = refuse
    return results(), children()


@pytest.mark.slow
def test_workers_end_at_once_if_no_thread_can_wait_to_end_them(cold):
    assert in_new_process(without_threads, env=cold) == (([6, 6], 0), [])


def asking_all_at_once(count):
    """Every thread finds the cache empty, and only then does the first get its turn."""
    sys.frozen = True
    workers.WORKERS = workers.Workers()
    at_hand, barrier = workers.WORKERS.at_hand, threading.Barrier(count)
    compiled, compile_ = [], jit._compile
    jit._compile = lambda symbol: compiled.append(symbol) or compile_(symbol)

    @contextlib.contextmanager
    def after_the_others():
        barrier.wait()
        with at_hand():
            yield

    workers.WORKERS.at_hand = after_the_others
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(jit.build_all, [[add_forward.symbol]] * count))
    return compiled


def test_threads_that_want_one_kernel_compile_it_once(cold):
    assert in_new_process(asking_all_at_once, 4, env=cold) == [add_forward.symbol]


def after_an_idle_worker_was_killed():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # as many command-line programs do
    workers.IDLE_SECONDS = 999
    jit.build_all([add_forward.symbol])
    (worker,) = children()
    worker.kill()
    os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
    return results()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "waitid"), reason="needs SIGPIPE and waitid")
def test_a_worker_that_died_while_idle_is_given_nothing(cold):
    assert in_new_process(after_an_idle_worker_was_killed, env=cold) == ([6, 6], 1)


def test_cpus_of_one_level_get_the_same_code():
    def level(cpu, *names):
        return target.instruction_level(cpu, ",".join(["-sse4a", *(f"+{name}" for name in names)]))

    assert level("znver3", *target.LEVEL_3, "sha") == level("haswell", *target.LEVEL_3)
    assert level("znver4", *target.LEVEL_4, "gfni") == ("x86-64-v4", "")
    assert level("znver4", *target.LEVEL_4, "avx512vnni") == ("x86-64-v4", "+avx512vnni")
    assert level("alderlake", *target.LEVEL_3, "avxvnni") == ("x86-64-v3", "+avxvnni")
    assert level("sandybridge", "avx") == ("sandybridge", "-sse4a,+avx")
    assert level("knl", *target.LEVEL_3, "avx512f")[0] == "knl"
