"""Run the contenders in turn and collect their times.

Each has a process to itself, so no idle thread pool spins beside it. Rounds alternate between the
contenders, and each is judged by its best round. Doubts are settled for the peers: see their files.
"""

import faulthandler
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from importlib import import_module

from .graphs import Graph
from .processes import fresh_processes
from .workloads import Workload

CONTENDERS = {
    "train": ("torch", "compiled", "jax", "jitnet"),
    "predict": ("onnxruntime", "torch", "jitnet"),
}
HUNG_AFTER_SECONDS = 600


@dataclass
class Result:
    """One workload's microseconds in each round, and its failures, both by contender."""

    work: Workload | Graph
    times: dict[str, list[float]] = field(default_factory=dict)
    failures: dict[str, list[str]] = field(default_factory=dict)

    def best(self, contender: str) -> float | None:
        return min(self.times.get(contender, ()), default=None)

    def ratio(self) -> float | None:
        """Return the fastest peer's time over jitnet's, if both ran. Above 1, jitnet leads."""
        ours = self.best("jitnet")
        peers = [min(times) for name, times in self.times.items() if name != "jitnet"]
        return min(peers) / ours if ours and peers else None


def measure(contender: str, job: str, work: Workload | Graph) -> float | None:
    """Return microseconds per step or call, or None for a net that the contender does not build."""
    faulthandler.dump_traceback_later(HUNG_AFTER_SECONDS, exit=True)
    try:
        return getattr(import_module(f".contenders.with_{contender}", __package__), job)(work)
    finally:
        faulthandler.cancel_dump_traceback_later()


def one_round(
    contender: str, job: str, works: dict[str, Workload | Graph]
) -> Iterator[tuple[str, float | Exception | None]]:
    """Yield each workload's outcome, going on in a new process whenever one dies."""
    waiting = list(works)
    while waiting:
        with fresh_processes() as process:
            first = waiting[0]
            while waiting:
                name = waiting.pop(0)
                try:
                    yield name, process.submit(measure, contender, job, works[name]).result()
                except BrokenProcessPool:
                    yield name, RuntimeError("the process crashed or hung")
                    # An earlier net may have damaged the heap, so this one gets a clean try.
                    if name != first:
                        waiting.insert(0, name)
                    break
                except Exception as error:
                    yield name, error


def race(
    job: str, works: dict[str, Workload | Graph], contenders: Sequence[str], rounds: int
) -> dict[str, Result]:
    results = {name: Result(work) for name, work in works.items()}
    for number in range(1, rounds + 1):
        for contender in contenders:
            if sys.stderr.isatty():
                print(f"round {number} of {rounds}: {contender}", file=sys.stderr)
            for name, outcome in one_round(contender, job, works):
                if isinstance(outcome, Exception):
                    cause = f"{type(outcome).__name__}: {outcome}"
                    results[name].failures.setdefault(contender, []).append(cause)
                elif outcome is not None:
                    results[name].times.setdefault(contender, []).append(outcome)
    return results
