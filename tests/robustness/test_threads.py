"""How many threads run, on which cores and stacks, and when they spin."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from types import SimpleNamespace
from unittest import mock

import numba
import pytest
from threadpoolctl import threadpool_limits

from jitnet.runtime import driver, jit
from jitnet.runtime.native import host, threads
from tests.robustness.models import X, Y, bits_of, new_trainer
from tests.robustness.processes import compile_timers, in_new_process, running_threads

TWO_THREADS, UNSET = {"NUMBA_NUM_THREADS": 2}, {"NUMBA_NUM_THREADS": None}
CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def threads_of_predict():
    driver.HELPERS.notice[driver.WANTED] = 0
    new_trainer().net.predict(X)
    return 1 + int(driver.HELPERS.notice[driver.WANTED])


def threads_of_forward():
    """Return the largest count that Numba's pool is given for a pass."""
    counts, call = [1], jit.Ready.__call__

    def spy(ready):
        if threads._pool_lock.locked() and ready.call.kernel.parallel:
            serial = jit.BUILDS.get(ready.call.kernel.symbol)
            counts.append(1 if serial and serial.entry is ready._entry else numba.get_num_threads())
        return call(ready)

    with mock.patch.object(jit.Ready, "__call__", spy):
        new_trainer().net.gradient_and_score(X, Y)
    return max(counts)


def counts():
    """Return the count that `predict` and `forward` agree on, here and on another thread."""
    uses = threads_of_predict, threads_of_forward
    (count,) = {count for use in uses for count in (use(), on_another_thread(use))}
    return count


def counts_under_each_setting():
    seen = {}
    with threadpool_limits(1):
        seen["limited"] = counts()
    seen["restored"] = counts()
    for count in (1, 2):
        numba.set_num_threads(count)
        seen[f"set to {count}"] = counts()
    with threadpool_limits(3):
        seen["limited to more"] = counts()
    with threadpool_limits(1, user_api="blas"):
        seen["BLAS limited"] = counts()
    with pytest.raises(ValueError, match="between 1 and 3"):
        numba.set_num_threads(4)
    numba.njit(lambda: numba.set_num_threads(1))()
    return seen, numba.get_num_threads()


def test_numba_and_threadpoolctl_set_one_count_for_all_threads():
    seen, numbas_own = in_new_process(counts_under_each_setting, env={"NUMBA_NUM_THREADS": 3})
    assert seen == {
        "limited": 1,
        "restored": 3,
        "set to 1": 1,
        "set to 2": 2,
        "limited to more": 2,
        "BLAS limited": 2,
    }
    assert numbas_own == 1


def test_a_count_set_before_the_import_holds():
    before = "import numba; numba.set_num_threads(1)"
    assert in_new_process(counts, before=before, env=TWO_THREADS) == 1


def change_and_restore_numbas_count():
    """As UMAP and other libraries do around their own work."""
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    numba.set_num_threads(before)


def counts_under_a_quota_of_one():
    with mock.patch.object(host, "cpus", lambda: 1):
        default = threads_of_predict()
        change_and_restore_numbas_count()
        return default, threads_of_predict()


@pytest.mark.parametrize(("env", "count"), [(UNSET, 1), (TWO_THREADS, 2)])
def test_only_the_environment_variable_lifts_a_quota(env, count):
    assert in_new_process(counts_under_a_quota_of_one, env=env) == (count, count)


def counts_around_limits():
    seen = []
    with threadpool_limits(2):
        with threadpool_limits(1):
            change_and_restore_numbas_count()
            seen.append(threads.available())
        seen.append(threads.available())
    seen.append(threads.available())
    for user_api in ("jitnet", "blas"):
        numba.set_num_threads(2)
        with threadpool_limits(1, user_api):
            numba.set_num_threads(3)
            seen.append(threads.available())
        numba.set_num_threads(4)
        seen.append(threads.available())
    return seen


def test_a_limit_holds_until_its_block_ends_whatever_numba_is_told():
    seen = in_new_process(counts_around_limits, env={"NUMBA_NUM_THREADS": 4})
    assert seen == [1, 2, 4, 1, 4, 3, 4]


def cores_of_helpers():
    own = os.sched_getaffinity(0)
    others = set(os.listdir("/proc/self/task"))
    new_trainer().net.predict(X)
    others |= {str(timer.native_id) for timer in compile_timers()}
    helpers = set(os.listdir("/proc/self/task")) - others
    assert os.sched_getaffinity(0) == own, "the caller stays where OpenMP put it"
    return own, [os.sched_getaffinity(int(helper)) for helper in helpers]


@pytest.mark.skipif(len(CORES) < 2 or host.cpus() < 2, reason="needs Linux and two CPUs")
@pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")
@pytest.mark.parametrize(
    "before", ["import torch", "import jitnet, numba; numba.set_num_threads(2)"]
)
def test_helpers_have_all_the_cores_when_openmp_has_pinned_the_main_thread(before):
    env = UNSET | {"OMP_PROC_BIND": "true", "NUMBA_THREADING_LAYER": "omp"}
    own, helpers = in_new_process(cores_of_helpers, before=before, env=env)
    assert len(own) == 1
    assert helpers
    assert all(cores == CORES for cores in helpers)


def train(stack_bytes=None):
    if stack_bytes:
        threading.stack_size(stack_bytes)
    trainer = new_trainer()
    trainer.fit(X, Y, epochs=20)
    return bits_of(trainer), stack_bytes and (threading.stack_size(), running_threads())


def test_helpers_have_their_own_stack_size_and_leave_the_programs():
    assert in_new_process(train, 32768, env=TWO_THREADS) == (train()[0], (32768, 2))


def test_a_helper_spins_only_while_runs_come_back_to_back(monkeypatch):
    """The helper's loop runs here, on a clock that only its naps move."""
    short, long = driver.SHORT_NAP_SECONDS / 2, 0.1
    naps = iter([long] * 20 + [short, short, long] * 5 + [short] * 20 + [long])
    clock, spun = [0.0], []

    def sleep():
        clock[0] += next(naps)

    monkeypatch.setattr(driver, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    helper = SimpleNamespace(alarm=SimpleNamespace(acquire=sleep))
    with pytest.raises(StopIteration):
        driver.Helper._serve(helper, lambda: spun.append(False), lambda: spun.append(True))
    waking = driver.BACK_TO_BACK - 1
    assert spun == [False] * (35 + waking) + [True] * (20 - waking) + [False]


def wakings_of_a_helper_wakeed_as_it_leaves():
    entries, wakeed = threading.Semaphore(0), threading.Event()

    def work():
        entries.release()
        wakeed.wait()

    with mock.patch.object(jit.Call, "ready", lambda call: work):
        driver.HELPERS.wake(1)
    first = entries.acquire(timeout=60)
    driver.HELPERS.wake(1)
    wakeed.set()
    return first + entries.acquire(timeout=60)


def test_a_helper_on_its_way_to_sleep_is_woken_for_the_next_run():
    assert in_new_process(wakings_of_a_helper_wakeed_as_it_leaves) == 2
