"""The stopwatch that every contender shares."""

import os
import time
from collections.abc import Callable
from typing import Any

FEWEST_RUNS = 4
FEWEST_SECONDS = 0.2


def cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def seconds_taken(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def best_step(epoch: Callable[[], object], steps: int) -> float:
    """Return microseconds per step in the quickest epoch. The first, which compiles, is untimed."""
    epoch()
    seconds = [seconds_taken(epoch) for _ in range(FEWEST_RUNS)]
    while sum(seconds) < FEWEST_SECONDS:
        seconds.append(seconds_taken(epoch))
    return 1e6 * min(seconds) / steps


def best_call(predict: Callable[[Any], object], rows: Any) -> float:
    """Return microseconds per call of `predict`, in runs long enough for the clock."""
    calls = 3 if len(rows) > 1 else 200
    return best_step(lambda: [predict(rows) for _ in range(calls)], calls)
