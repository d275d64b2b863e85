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

from jitnet.runtime.arrays import Ints
from jitnet.runtime.chunks import share
from jitnet.runtime.clock import HALT
from jitnet.runtime.crew import LINE, close_run, open_run, wait_a_moment
from jitnet.runtime.jit import inline, njit
from jitnet.runtime.native.machine import (
    atomic_add,
    atomic_load,
    atomic_max,
    call_entry,
    flush_denormals,
    restore_float_mode,
)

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
    """Be member 0, and invite the crew to make the call of `join_team` at `entry` and `words`."""
    for at in range(FINISHED, counters.size, LINE):
        counters[at] = 0
    open_run(notice, entry, words)
    take_part(calls, tasks, stages, counters, clock, 0)
    close_run(notice)
