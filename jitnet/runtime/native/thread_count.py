"""How many threads to use: one number for the whole process.

It is what `numba.set_num_threads` was last given, or else NUMBA_NUM_THREADS, or else what the host
can keep busy. threadpoolctl and MPI may lower it.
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

_chosen: int | None = None
_limit = NO_LIMIT


def get() -> int:
    return min(_chosen or _default(), _limit)


def most() -> int:
    """Return a count that no later setting can exceed."""
    return max(int(config.NUMBA_NUM_THREADS), host.cpus())


def limit(count: int) -> None:
    """Use at most this many threads, until the next limit or `numba.set_num_threads`."""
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
        global _chosen, _limit
        check(n)
        _chosen, _limit = int(n), NO_LIMIT

    overload(choose)(lambda n: check)  # compiled code may call `set_num_threads` too
    parallel.snt_check = choose
    # It may have been called already. Asking a pool that has not started would start it.
    if parallel._is_initialized and numba.get_num_threads() < parallel.NUM_THREADS:
        choose(numba.get_num_threads())


class Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds a pool by its shared library. Ours is the one that loads the kernels."""

    user_api = internal_api = "jitnet"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return get()

    def set_num_threads(self, num_threads: int) -> None:
        limit(num_threads)

    def get_version(self) -> str:
        return VERSION


_follow_numba()
threadpoolctl.register(Controller)
