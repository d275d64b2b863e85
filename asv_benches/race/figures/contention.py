"""Two training processes at once, with default threads, against a single-threaded one alone."""

import time
from threading import Barrier

from tabulate import tabulate

from ..contenders.with_jitnet import Epoch
from ..processes import ONE_THREAD, SPAWN, fresh_processes
from ..timing import cores
from ..workloads import WORKLOADS

NAMES = ("tabular", "mlp", "mnist", "cifar")
SECONDS = 3
LONGEST_COMPILE_SECONDS = 600


def mean_step_microseconds(name: str, start_together: Barrier) -> float:
    """Return the mean step: the best one would be from a moment when the other process slept."""
    work = WORKLOADS[name]
    epoch = Epoch(work)
    epoch()
    start_together.wait(LONGEST_COMPILE_SECONDS)
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        epoch()
        steps += work.steps
    return 1e6 * elapsed / steps


def side_by_side(name: str, count: int, env: dict[str, str] | None = None) -> list[float]:
    with SPAWN.Manager() as manager, fresh_processes(count, env) as pool:
        barrier = manager.Barrier(count)
        return list(pool.map(mean_step_microseconds, [name] * count, [barrier] * count))


def report() -> None:
    rows = []
    for name in NAMES:
        (alone,) = side_by_side(name, 1, ONE_THREAD)
        pair = side_by_side(name, 2)
        rows.append((name, alone, *pair, alone / max(pair)))
    headers = ("workload", "alone us", "first us", "second us", "speed of the slower")
    print(tabulate(rows, headers, floatfmt=("", ".1f", ".1f", ".1f", ".2f")))
    print(f"\nOn {cores()} cores. A speed of 1 is that of the single-threaded process alone.")
