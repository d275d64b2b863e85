"""How many threads to use: one number for the whole process.

It is NUMBA_NUM_THREADS, or else what the host can keep busy. `numba.set_num_threads` may lower it,
and so may a limit from threadpoolctl or MPI. Neither undoes the other: libraries call
`numba.set_num_threads` to restore Numba's own count, which knows of no quota and no limit.
"""

import os
import sys

import numba
import threadpoolctl
from numba.core import config
from numba.extending import overload
from numba.np.ufunc import parallel

from jitnet.runtime.native import host
from jitnet.version import VERSION

NO_LIMIT = sys.maxsize
SET_IN_ENVIRONMENT = "NUMBA_NUM_THREADS" in os.environ

_chosen = _limit = NO_LIMIT


def get() -> int:
    return min(_default(), _chosen, _limit)


def most() -> int:
    """Return a count that no later setting can exceed."""
    return max(int(config.NUMBA_NUM_THREADS), host.cpus())


def limit(count: int) -> None:
    """Use at most this many threads, until the next limit."""
    global _limit
    _limit = max(count, 1)


def _default() -> int:
    configured: int = config.NUMBA_NUM_THREADS
    if SET_IN_ENVIRONMENT or configured != config.NUMBA_DEFAULT_NUM_THREADS:
        return configured
    return host.cpus()


def _follow_numba() -> None:
    """Hear of each `numba.set_num_threads`, whose count Numba shows only to the thread that set it.

    Numba has no hook for that, so this wraps the function that checks the count.
    """
    check = parallel.snt_check

    def choose(n: int) -> None:
        global _chosen
        check(n)
        _chosen = int(n)

    overload(choose)(lambda n: check)  # compiled code may call `set_num_threads` too
    parallel.snt_check = choose
    # It may have been called already. Asking a pool that has not started would start it.
    if parallel._is_initialized and numba.get_num_threads() < parallel.NUM_THREADS:
        choose(numba.get_num_threads())


class Found(int):
    """A count that threadpoolctl has read. Setting it again restores the limit of that time.

    As a limit of its own, it would outlive whatever else had lowered the count.
    """

    limit: int


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds a pool by its shared library. Ours is the one that loads the kernels."""

    user_api = internal_api = "jitnet"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        found = Found(get())
        found.limit = _limit
        return found

    def set_num_threads(self, num_threads: int) -> None:
        limit(num_threads.limit if isinstance(num_threads, Found) else num_threads)

    def get_version(self) -> str:
        return VERSION


_follow_numba()
threadpoolctl.register(Controller)
