"""Safe use of Numba's thread pool.

The pool kills or hangs a forked child under OpenMP, and aborts the process when two Python
threads enter it under workqueue. So one caller at a time holds it, and everyone else runs the
serial builds, which give the same bits.
"""

import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numba

from jitnet.kernels.native import target

FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _born_of_fork() -> bool:
    """Tell whether this process was forked before jitnet was imported, too early for our hook."""
    try:
        fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
        return bool(int(fields[6]) & FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


def _stay_serial() -> None:
    global _serial_only
    _serial_only = True


# An exception on a pool thread is lost, so bounds are only checked serially.
_serial_only = target.JIT_DISABLED or target.BOUNDS_CHECKED or _born_of_fork()
_pool_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stay_serial)


@functools.cache
def _launch() -> None:
    """Start the pool, and undo what that does to multiprocessing and to PyTorch."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if hasattr(torch, "get_num_threads") else None
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if torch is not None and torch_threads is not None:
        torch.set_num_threads(torch_threads)


def available() -> int:
    """Return how many threads the pool would give this caller."""
    if _serial_only:
        return 1
    _launch()
    return int(numba.get_num_threads())


@contextmanager
def borrow(wanted: int) -> Iterator[int]:
    """Hold the pool if it is free, and yield how many threads to use: 1 means stay out of it."""
    if wanted <= 1 or _serial_only or _pool_lock.locked():
        yield 1
        return
    # Unlike a bare acquire, `with` cannot be left holding the lock by a Ctrl-C.
    with _pool_lock:
        yield min(wanted, available())
