"""Asking for memory."""

import functools
import mmap
from collections.abc import Callable

import numpy as np

from jitnet.runtime import Floats
from jitnet.runtime.native import host
from jitnet.runtime.native.words import address

LINE_FLOATS = 16
FEWEST_MAPPED = 1 << 14

physical_bytes = functools.cache(host.memory_bytes)


def require_memory(floats: int, what: str) -> None:
    """Refuse now what the system would promise, and then kill the process for touching."""
    available = physical_bytes()
    if 4 * floats > available:
        raise MemoryError(
            f"{what} would take {4 * floats / 2**30:,.1f} GiB, "
            f"and this process may have {available / 2**30:,.1f} GiB."
        )


def aligned(size: int, make: Callable[..., Floats]) -> Floats:
    """Return values that start on a cache line, with a spare one behind them."""
    require_memory(size, "A buffer")
    block = make(size + 2 * LINE_FLOATS, np.float32)
    start = -(address(block) // 4) % LINE_FLOATS
    return block[start : start + size]


def zeros(size: int) -> Floats:
    """The system gives their pages only as they are written, so unused ones cost nothing."""
    return aligned(size, np.zeros)


def idle_zeros(size: int) -> Floats:
    """For zeros that are seldom used. Up to 32 MiB, `calloc` may clear pages, and so take them."""
    if size < FEWEST_MAPPED:
        return np.zeros(size, np.float32)
    return np.frombuffer(mmap.mmap(-1, 4 * size, access=mmap.ACCESS_COPY), np.float32)
