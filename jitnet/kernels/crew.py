"""The threads that help to run a compiled program.

A `prange` ends only when every thread of the pool has turned up. If the system has sidelined one,
that costs milliseconds, which is longer than most steps take. The crew's helpers instead join a run
if they can, and the caller waits only for those that did. Between runs they spin for about a
millisecond, giving way to any other thread, and then sleep.
"""

import _thread
import atexit
import threading
import time

import numpy as np

from jitnet.kernels.buffers import Ints
from jitnet.kernels.jit import Ready, inline, njit
from jitnet.kernels.native import threads
from jitnet.kernels.native.machine import atomic_add, atomic_load, call_entry, pause, yield_core

LINE = 8
RUN = 0  # counts up as a run opens and as it closes, so is odd while one may be joined
ENTRY, WORDS, WANTED = 1, 2, 3  # what to call, and how many helpers may
JOINED = LINE  # how many helpers are inside the run
SPINS_BEFORE_YIELDING = 2000
SPINS_BEFORE_SLEEPING = 4000


@inline
def wait_a_moment(spins: int) -> None:
    if spins < SPINS_BEFORE_YIELDING:
        pause()
    else:
        yield_core()


@njit()
def help_until_idle(notice: Ints, number: int) -> None:
    """Join every run that opens, and return when none has for a while."""
    seen, spins = 0, 0
    while spins < SPINS_BEFORE_SLEEPING and number < atomic_load(notice, WANTED):
        run = atomic_load(notice, RUN)
        if run % 2 == 0 or run == seen:
            wait_a_moment(spins)
            spins += 1
            continue
        atomic_add(notice, JOINED, 1)
        if atomic_load(notice, RUN) == run:  # it may have closed in the meantime
            call_entry(notice[ENTRY], notice[WORDS], 0, 0)
        atomic_add(notice, JOINED, -1)
        seen, spins = run, 0


@inline
def open_run(notice: Ints, entry: int, words: int) -> None:
    notice[ENTRY], notice[WORDS] = entry, words
    atomic_add(notice, RUN, 1)


@inline
def close_run(notice: Ints) -> None:
    atomic_add(notice, RUN, 1)
    spins = 0
    while atomic_load(notice, JOINED):
        wait_a_moment(spins)
        spins += 1


class Crew:
    """Only the caller that holds the pool, through `threads.borrow`, may use this."""

    def __init__(self) -> None:
        self.notice: Ints = np.zeros(2 * LINE, np.int64)
        self._alarms: list[threading.Lock] = []  # one for each helper, which sleeps on it
        self._asleep: set[int] = set()
        self._dismissed = False

    def muster(self, helpers: int) -> None:
        """Have this many helpers look out for a run."""
        self.notice[WANTED] = helpers = 0 if self._dismissed else helpers
        while len(self._alarms) < helpers:
            alarm, work = (
                threading.Lock(),
                help_until_idle.bind(self.notice, len(self._alarms)).ready(),
            )
            alarm.acquire()
            try:
                # Not a `threading.Thread`, which programs would take for one of theirs to wait for.
                _thread.start_new_thread(self._serve, (len(self._alarms), alarm, work))
            except RuntimeError:  # no more threads are allowed, and the caller can do without
                break
            self._alarms.append(alarm)
        for number, alarm in enumerate(self._alarms[:helpers] if self._asleep else ()):
            if number in self._asleep and alarm.locked():
                alarm.release()

    def _serve(self, number: int, alarm: threading.Lock, work: Ready) -> None:
        while True:
            work()
            self._asleep.add(number)
            alarm.acquire()
            self._asleep.discard(number)

    def dismiss(self) -> None:
        """Get the helpers out of compiled code, before the interpreter frees it."""
        self._dismissed, self.notice[WANTED] = True, 0
        deadline = time.monotonic() + 0.1
        while (
            threads.is_allowed()
            and len(self._asleep) < len(self._alarms)
            and time.monotonic() < deadline
        ):
            time.sleep(0.001)


CREW = Crew()
atexit.register(CREW.dismiss)
