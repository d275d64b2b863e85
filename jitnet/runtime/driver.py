"""The compiled loop that runs a whole network, many steps at a time, without Python.

It knows kernels only by address, so it is compiled once for all architectures. A step is a list of
*stages*, which run in order. A stage is a set of *tasks*, which may run at the same time. A task is
a run of consecutive kernel calls on one chunk, so that its data stays in one core's cache.

The caller leads a team of threads through the whole run. Its members claim tasks and wait for
tasks, never for each other, so the caller finishes the run alone if the system sidelines the rest.

calls: (calls, 2), the addresses of a kernel's entry and of its arguments' words.
tasks: (tasks, 3), the first call, the call after the last, and the chunk.
stages: (stages + 1,), the first task of each.
counters: what the members share, each value on a cache line of its own.
"""

import _thread
import atexit
import threading
import time

import numpy as np

from jitnet.runtime.arrays import Ints
from jitnet.runtime.chunks import share
from jitnet.runtime.clock import HALT
from jitnet.runtime.jit import Ready, inline, njit
from jitnet.runtime.native import host, threads
from jitnet.runtime.native.machine import (
    atomic_add,
    atomic_load,
    atomic_max,
    call_entry,
    flush_denormals,
    pause,
    restore_float_mode,
    yield_core,
)

# The threads that help to run a compiled program.
#
# A `prange` ends only when every thread of the pool has turned up. If the system has sidelined one,
# that costs milliseconds, which is longer than most steps take. Helpers instead join a run if they
# can, and the caller waits only for those that did.
#
# Between runs a helper sleeps, so a quiet server pays nothing for it. Waking is slow, though, so
# once runs come back to back it spins for a millisecond or two first, giving way to any other
# thread.

LINE = 8  # integers in a cache line
# Places in the `notice`, through which a run is offered to the helpers.
RUN = 0  # counts up as a run opens and as it closes, so is odd while one may be joined
ENTRY, WORDS, WANTED = 1, 2, 3  # what to call, and how many helpers may
JOINED = LINE  # how many helpers are inside the run
SPINS_BEFORE_YIELDING = 2000
FEW_SPINS, MANY_SPINS = 10, 4000  # before sleeping, when runs are sparse and when back to back
SHORT_NAP_SECONDS = 1e-3
BACK_TO_BACK = 8  # short naps in a row; a lone `predict` may be several runs
STACK_BYTES = 4 << 20  # kernels keep scratch on the stack, whatever size the program has chosen


@inline
def wait_a_moment(spins: int) -> None:
    if spins < SPINS_BEFORE_YIELDING:
        pause()
    else:
        yield_core()


@njit()
def help_until_idle(notice: Ints, number: int, patience: int) -> None:
    """Join every run that opens, and return when none has for `patience` spins."""
    seen, spins = 0, 0
    while spins < patience and number < atomic_load(notice, WANTED):
        run = atomic_load(notice, RUN)
        if run % 2 == 0 or run == seen:
            # The last spins always yield: the caller may need this very core to open its run.
            wait_a_moment(MANY_SPINS - patience + spins)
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


class Helper:
    """A thread that sleeps until its alarm is released, and then joins runs until it is idle."""

    def __init__(self, notice: Ints, number: int) -> None:
        self.alarm, self.is_working = threading.Lock(), False
        self.alarm.acquire()
        brief, patient = (
            help_until_idle.bind(notice, number, spins).ready() for spins in (FEW_SPINS, MANY_SPINS)
        )
        chosen = threading.stack_size(STACK_BYTES)
        try:
            with host.unpinned():
                # Not a `threading.Thread`, which programs would take for one of theirs to wait for.
                _thread.start_new_thread(self._serve, (brief, patient))
        finally:
            threading.stack_size(chosen)

    def _serve(self, brief: Ready, patient: Ready) -> None:
        short_naps = 0
        while True:
            fell_asleep = time.perf_counter()
            self.alarm.acquire()
            nap = time.perf_counter() - fell_asleep
            short_naps = short_naps + 1 if nap < SHORT_NAP_SECONDS else 0
            work = patient if short_naps >= BACK_TO_BACK else brief
            self.is_working = True
            work()
            self.is_working = False


class Helpers:
    """Only the caller that holds the pool, through `threads.borrow`, may use them."""

    def __init__(self) -> None:
        self.notice: Ints = np.zeros(2 * LINE, np.int64)
        self._helpers: list[Helper] = []
        self._dismissed = False

    def wake(self, count: int) -> None:
        """Have this many helpers look out for a run."""
        self.notice[WANTED] = count = 0 if self._dismissed else count
        while len(self._helpers) < count:
            try:
                self._helpers.append(Helper(self.notice, len(self._helpers)))
            except RuntimeError:  # no more threads are allowed, and the caller can do without
                break
        # Even one that seems to be working: it may be on its way to sleep, waiting for the GIL.
        for helper in self._helpers[:count]:
            if helper.alarm.locked():
                helper.alarm.release()

    def dismiss(self) -> None:
        """Get the helpers out of compiled code, before the interpreter frees it."""
        self._dismissed, self.notice[WANTED] = True, 0
        deadline = time.monotonic() + 0.1
        while (
            threads.is_allowed()
            and any(helper.is_working or not helper.alarm.locked() for helper in self._helpers)
            and time.monotonic() < deadline
        ):
            time.sleep(0.001)


HELPERS = Helpers()
atexit.register(HELPERS.dismiss)


# The loop

REPEATS, MEMBERS, FAILED = range(3)
FINISHED = LINE  # how many tasks have been finished in this run
ARRIVED = 2 * LINE  # how many helpers have joined
CLAIMS = 3 * LINE  # for each task of a stage, the number of the last stage in which it was claimed


@inline
def run_task(calls: Ints, tasks: Ints, counters: Ints, task: int, member: int) -> None:
    for call in range(tasks[3 * task], tasks[3 * task + 1]):
        if call_entry(calls[2 * call], calls[2 * call + 1], tasks[3 * task + 2], member):
            counters[FAILED] = 1


@inline
def claim(counters: Ints, place: int, ticket: int) -> bool:
    at = CLAIMS + place * LINE
    return atomic_load(counters, at) < ticket and atomic_max(counters, at, ticket) < ticket


@inline
def wait_for_tasks(counters: Ints, due: int) -> None:
    spins = 0
    while atomic_load(counters, FINISHED) < due:
        wait_a_moment(spins)
        spins += 1


@njit()
def run_alone(calls: Ints, tasks: Ints, stages: Ints, counters: Ints, clock: Ints) -> None:
    mode = flush_denormals()
    for _ in range(counters[REPEATS]):
        for task in range(stages[stages.size - 1]):
            run_task(calls, tasks, counters, task, 0)
        if clock[HALT]:
            break
    restore_float_mode(mode)


@njit()
def take_part(
    calls: Ints, tasks: Ints, stages: Ints, counters: Ints, clock: Ints, member: int
) -> None:
    """Do one member's share of every stage from the front, and then the others' from the back."""
    mode = flush_denormals()
    ticket, due = 0, 0
    for repeat in range(counters[REPEATS]):
        for stage in range(stages.size - 1):
            first, count = stages[stage], stages[stage + 1] - stages[stage]
            ticket, due, finished = ticket + 1, due + count, 0
            sharers = min(counters[MEMBERS], count)
            for turn in range(sharers if member < sharers else 0):
                start, stop = share(count, 1, (member + turn) % sharers, sharers)
                for i in range(stop - start):
                    place = stop - 1 - i if turn else start + i
                    if not claim(counters, place, ticket):
                        break
                    run_task(calls, tasks, counters, first + place, member)
                    finished += 1
            if finished:
                atomic_add(counters, FINISHED, finished)
            wait_for_tasks(counters, due)
        if 0 < atomic_load(clock, HALT) <= repeat + 1:  # a member may lag behind the clock
            break
    restore_float_mode(mode)


@njit()
def join_team(calls: Ints, tasks: Ints, stages: Ints, counters: Ints, clock: Ints) -> None:
    member = 1 + atomic_add(counters, ARRIVED, 1)
    if member < counters[MEMBERS]:
        take_part(calls, tasks, stages, counters, clock, member)


@njit()
def lead_team(
    calls: Ints,
    tasks: Ints,
    stages: Ints,
    counters: Ints,
    clock: Ints,
    notice: Ints,
    entry: int,
    words: int,
) -> None:
    """Be member 0, and invite helpers to make the call of `join_team` at `entry` and `words`."""
    for at in range(FINISHED, counters.size, LINE):
        counters[at] = 0
    open_run(notice, entry, words)
    take_part(calls, tasks, stages, counters, clock, 0)
    close_run(notice)
