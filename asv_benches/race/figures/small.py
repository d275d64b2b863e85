"""The 2-20-2 net with default threads and with one: its step, and the cores that it keeps busy."""

import time

from tabulate import tabulate

from ..contenders.with_jitnet import Epoch
from ..processes import ONE_THREAD, in_fresh_process
from ..timing import best_step
from ..workloads import WORKLOADS

ROUNDS = 3
SECONDS = 1


def step_and_busy_cores() -> tuple[float, float]:
    work = WORKLOADS["tiny"]
    epoch = Epoch(work)
    microseconds = best_step(epoch, work.steps)
    start, cpu_start = time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        epoch()
    return microseconds, (time.process_time() - cpu_start) / elapsed


def report() -> None:
    settings = {"default": None, "one": ONE_THREAD}
    rounds = [
        {name: in_fresh_process(step_and_busy_cores, env=env) for name, env in settings.items()}
        for _ in range(ROUNDS)
    ]
    rows = []
    for name in settings:
        steps, busy_cores = zip(*(results[name] for results in rounds), strict=True)
        rows.append((name, min(steps), max(busy_cores)))
    print(tabulate(rows, ("threads", "us per step", "CPU time per wall time"), floatfmt=".2f"))
