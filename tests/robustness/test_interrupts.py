"""Ctrl-C leaves the model between two steps, wherever it lands."""

import itertools
import os
import pickle
import signal
import sys
import threading

import numpy as np
import pytest

from jitnet.kernels.math.spans import sum_partials
from jitnet.runtime.chunks import cut
from tests.robustness.models import BATCH, X, Y, bits_of, new_trainer
from tests.robustness.processes import in_new_process, listed_threads, posix_only

FOR_EVER = 10**9


class Endless:
    def __iter__(self):
        return itertools.cycle([(X[:BATCH], Y[:BATCH])])


def interrupted_by_a_signal(source):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, y = X[:BATCH], Y[:BATCH]  # every step is on this batch, so their number tells all
    data = {"arrays": (np.tile(x, (200, 1)), np.tile(y, 200)), "batches": (Endless(),)}
    trainer = new_trainer()
    trainer.step(x, y)
    for delay in (0.05, 0.13, 0.29):
        timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            trainer.fit(*data[source], epochs=FOR_EVER, shuffle=False)
        timer.join()
    threads = listed_threads()

    resumed, straight = pickle.loads(pickle.dumps(trainer)), new_trainer()
    resumed.step(x, y)
    for _ in range(resumed.steps):
        straight.step(x, y)
    return bits_of(resumed), bits_of(straight), threads


@posix_only
@pytest.mark.parametrize("source", ["arrays", "batches"])
def test_sigint_ends_fit_and_its_threads_and_training_can_go_on(source):
    resumed, straight, threads = in_new_process(interrupted_by_a_signal, source)
    assert resumed == straight
    assert threads == 1


def interrupted_at(moment, action):
    """Raise KeyboardInterrupt at one of the places where Python looks for signals.

    Those are where a function starts and where a C function has returned. Return whether the
    action lasted long enough.
    """
    events = itertools.count()

    def watch(frame, event, argument):
        ours = frame.f_globals.get("__name__", "").startswith("jitnet")
        if ours and event in ("call", "c_return") and next(events) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(watch)
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return next(events) > moment


def interrupted_everywhere(method):
    trainer, straight = new_trainer(), new_trainer()
    x, y = X[:BATCH], Y[:BATCH]
    actions = {
        "step": lambda: trainer.step(x, y),
        "arrays": lambda: trainer.fit(x, y, epochs=2, shuffle=False, validation=(x, y)),
        "batches": lambda: trainer.fit([(x, y)] * 2),
    }
    actions[method]()
    for moment in itertools.count():
        if not interrupted_at(moment, actions[method]):
            return moment, listed_threads()
        while straight.steps < trainer.steps:
            straight.step(x, y)
        assert bits_of(trainer) == bits_of(straight), f"torn at moment {moment}"


@pytest.mark.parametrize("method", ["step", "arrays", "batches"])
def test_an_interrupt_at_any_moment_leaves_whole_steps_and_no_lock_held(method):
    moments, threads = in_new_process(interrupted_everywhere, method)
    assert moments > 40  # the calls and returns of one step
    assert threads == 1


def interrupted_while_compiling():
    def watch(frame, event, argument):
        # Numba fills its tables from generators, which an exception would end for good.
        if frame.f_code.co_name == "sublist_iterator":
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    total, partials = np.zeros(2, np.float32), np.ones(6, np.float32)
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(watch)
        sum_partials(total, partials, cut(2, 2))
    sum_partials(total, partials, cut(2, 2))
    return total.tolist()


def test_an_interrupt_while_compiling_leaves_the_compiler_usable(tmp_path):
    cold = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_DISABLE_JIT": None}
    alone = "import sys; sys.frozen = True"  # so that it has no workers
    assert in_new_process(interrupted_while_compiling, before=alone, env=cold) == [3, 3]
