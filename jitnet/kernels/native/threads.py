"""Who may use threads: Numba's pool for a single pass, or the crew for a whole program.

The pool kills or hangs a forked child under OpenMP, and aborts the process when two Python
threads enter it under workqueue. So one caller at a time has the threads, and everyone else runs
the serial builds, which give the same bits.
"""

import functools
import multiprocessing
import os
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numba
from numba.core import config
from numba.np.ufunc import parallel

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
def launch_pool() -> None:
    """Start Numba's pool, and undo what that does to multiprocessing and to PyTorch."""
    start_method = multiprocessing.get_start_method(allow_none=True)
    torch: Any = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if hasattr(torch, "get_num_threads") else None
    numba.get_num_threads()
    multiprocessing.set_start_method(start_method, force=True)
    if torch_threads is not None:
        torch.set_num_threads(torch_threads)


def is_allowed() -> bool:
    return not _serial_only


def available() -> int:
    """Return how many threads this caller may use, as Numba's settings say."""
    if _serial_only:
        return 1
    # Asking a pool that has not started would start it.
    return int(numba.get_num_threads() if parallel._is_initialized else config.NUMBA_NUM_THREADS)


def borrow(wanted: int) -> tuple[AbstractContextManager[Any], int]:
    """Return what to hold while using threads, and how many to use: 1 if another caller has them.

    Unlike a bare acquire, a `with` cannot be left holding the lock by a Ctrl-C.
    """
    if wanted <= 1 or _serial_only or _pool_lock.locked():
        return nullcontext(), 1
    return _pool_lock, min(wanted, available())
