"""The memory that kernels work on."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from jitnet.runtime import Chunks, Floats
from jitnet.runtime.native.words import address
from jitnet.weights.memory import aligned


class Buffer:
    """The record of a plan's array. `np.asarray` gives the array, and `buffer_of` leads back.

    With `chunks` it is *transient*: each chunk has an equal slot, and a run writes every value
    before reading it, so a program may put it anywhere. Without, it is *lasting*, and stays here.
    """

    grows_by_step = False  # it stands for a session's memory, whose size is that of each step

    def __init__(self, size: int, chunks: Chunks | None = None, *, cleared: bool = True) -> None:
        self.size, self.chunks = size, chunks
        self._values = aligned(size, np.zeros if cleared else np.empty)
        self.__array_interface__ = self._values.__array_interface__
        self.address = address(self._values)

    def make_lasting(self) -> None:
        if self.chunks is not None:
            self.chunks, self._values[:] = None, 0


def buffer_of(value: Any) -> Buffer | None:
    """Return the buffer that an array is a view of, whatever its slice, shape or type."""
    while isinstance(value, np.ndarray):
        value = value.base
    return value if isinstance(value, Buffer) else None


class Prepared:
    """Weights rearranged for fast routes, held once for all the plans and threads of one net.

    Threads that meet here at once write the same values to the same place, so need no lock.
    """

    def __init__(self, *, fixed: bool = False) -> None:
        self.fixed = fixed  # the weights never change, so each array is filled only once
        self.arrays: dict[Hashable, Floats] = {}
        self.filled: set[Hashable] = set()
