"""Who may use threads: Numba's pool for a single pass, or the helpers for a whole program.

The pool kills or hangs a forked child under OpenMP, and aborts the process when two Python
threads enter it under workqueue. So one caller at a time has the threads, and everyone else runs
the serial builds, which give the same bits.
"""

import functools
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numba
from numba.np.ufunc import parallel

from jitnet.runtime.native import host, target, thread_count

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
def launch_pool() -> None:
    """Start Numba's pool, and undo what that does to multiprocessing and to PyTorch."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch: Any = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if hasattr(torch, "get_num_threads") else None
    with host.unpinned():
        numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if torch_threads is not None:
        torch.set_num_threads(torch_threads)


@contextmanager
def sized_pool() -> Iterator[None]:
    """Have the launched pool use our count, where Numba would use the calling thread's."""
    own = parallel._get_num_threads()
    try:
        parallel._set_num_threads(min(available(), parallel.NUM_THREADS))
        yield
    finally:
        parallel._set_num_threads(own)


def is_allowed() -> bool:
    return not _serial_only


def available() -> int:
    return 1 if _serial_only else thread_count.get()


def borrow(wanted: int) -> tuple[AbstractContextManager[Any], int]:
    """Return what to hold while using threads, and how many to use: 1 if another caller has them.

    Unlike a bare acquire, a `with` cannot be left holding the lock by a Ctrl-C.
    """
    if wanted <= 1 or _serial_only or _pool_lock.locked():
        return nullcontext(), 1
    return _pool_lock, min(wanted, thread_count.get())
