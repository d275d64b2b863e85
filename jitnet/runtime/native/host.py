"""What this process was given of the machine: its cores, its CPU quota and its memory.

Containers and cluster schedulers set quotas through Linux's control groups. A group is a folder of
small files, and a process is bound by its own group and by every group above that.
"""

import functools
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_int
from pathlib import Path, PurePosixPath

import psutil
from threadpoolctl import ThreadpoolController

MEMBERSHIPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")
OPENMP_BINDINGS = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}


def cores() -> set[int]:
    """Return the cores that this process may run on."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    return os.sched_getaffinity(os.getpid()).union(*_openmp_places())


def _openmp_places() -> Iterator[list[int]]:
    """Told to bind threads, OpenMP pins the main one as it loads. It remembers the other cores."""
    if OPENMP_BINDINGS.isdisjoint(os.environ):
        return
    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        for place in range(runtime.dynlib.omp_get_num_places()):
            numbers = (c_int * runtime.dynlib.omp_get_place_num_procs(place))()
            runtime.dynlib.omp_get_place_proc_ids(place, numbers)
            yield list(numbers)


@contextmanager
def unpinned() -> Iterator[None]:
    """Start threads inside this: each inherits the cores of the thread that starts it."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    own = os.sched_getaffinity(0)
    try:
        with suppress(OSError):  # a sandbox may forbid it
            os.sched_setaffinity(0, cores())
        yield
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, own)


@functools.cache
def cpus() -> int:
    """Return how many threads can be kept busy: the cores, or the CPU quota rounded up."""
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([len(cores()), *(math.ceil(time / period) for time, period in quotas)])


def memory_bytes() -> int:
    """Return the size of the machine's memory, or of the container's if that is less."""
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(size for (size,) in limits)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files for each group that sets them. "max" and -1 set nothing."""
    for group in _groups(controller):
        words = [word for file in files for word in _read(group / file).split()]
        if words and all(word.isdigit() for word in words):
            yield [int(word) for word in words]


def _groups(controller: str) -> Iterator[Path]:
    """Version 1 has a tree of groups for each controller. Version 2 has one, with no name."""
    for line in _read(MEMBERSHIPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = PurePosixPath(path.lstrip("/"))
            yield from (GROUPS / controller / group for group in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
