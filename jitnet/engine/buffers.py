"""The memory that kernels work on."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from jitnet.runtime import NOTHING, Chunks, Floats, Ints
from jitnet.runtime.native.words import address
from jitnet.support.ragged import rounded_up
from jitnet.weights.memory import aligned, zeros


class Buffer:
    """The record of a plan's array. `np.asarray` gives the array, and `buffer_of` leads back.

    With `chunks` it is *transient*: each chunk has an equal slot, and a run writes every value
    before reading it, so a program may put it anywhere. Without, it is *lasting*, and stays here.
    """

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


class SessionState:
    """What a plan's nodes keep from one run to the next, if it serves sessions.

    Many sessions share a program. So nodes are given empty buffers, which stand for the arrays of
    whichever session is running. Those have a row for each of its streams.
    """

    def __init__(self, room: int, streams: int) -> None:
        self.room = room  # the most steps that a stream may have; 0 if the plan is for no session
        self.fed = np.zeros(streams, np.int64)  # how many steps each has had
        self.cache_steps = np.zeros(1, np.int64)  # how many each has room for, in its arrays
        self._kept: dict[Buffer, tuple[int, DTypeLike, bool]] = {}

    def keep(self, size: int, dtype: DTypeLike = np.float32, *, by_step: bool = False) -> Any:
        """Return what stands for `size` values of a lone stream, or for each step of any."""
        buffer = Buffer(0)
        if self.room and size:
            assert by_step or len(self.fed) == 1
            self._kept[buffer] = size, dtype, by_step
        return np.asarray(buffer).view(dtype)

    def resume(self, arrays: list[Any], fed: Ints, steps: int) -> dict[Buffer, Any]:
        """Grow a session's `arrays` to hold so many steps. Return what each buffer stands for."""
        kept = self._kept.values()
        if not arrays:
            arrays += [np.zeros((len(fed), 1, size), dtype) for size, dtype, _ in kept]
        growing = [number for number, (*_, by_step) in enumerate(kept) if by_step]
        if growing and arrays[growing[0]].shape[1] < steps:
            _grow(arrays, growing, rounded_up(steps))
        steps = arrays[growing[0]].shape[1] if growing else steps
        self.fed[: len(fed)], self.fed[len(fed) :], self.cache_steps[0] = fed, 0, steps
        return dict(zip(self._kept, arrays, strict=True))


def _grow(caches: list[Floats], numbers: list[int], steps: int) -> None:
    """They share one block, which gets huge pages. Without those, keys take long to find."""
    block = zeros(sum(caches[n][:, 0].size for n in numbers) * steps)
    for number in numbers:
        streams, known, width = (old := caches[number]).shape
        own, block = np.split(block, [streams * steps * width])
        caches[number] = own.reshape(streams, steps, width)
        caches[number][:, :known] = old


# What one caller keeps between calls: its programs, and one block of memory that they share.

# What programs hold of their own may add up to a few times the largest's, or to a small amount.
KEPT_PROGRAMS, KEPT_FLOATS = 4, 4 << 20
TABLE_FLOATS = 1 << 14  # about what a program takes beside its buffers
RESTING_FLOATS = 1 << 26  # a smaller block is not worth the time to fetch its pages again


class Kept(Protocol):
    @property
    def own_floats(self) -> int: ...


T = TypeVar("T", bound=Kept)


class MemoryBlock:
    """Memory for transient buffers. It grows to what the largest program needs, and may move."""

    def __init__(self) -> None:
        self.values, self.address = NOTHING, 0

    def reserve(self, size: int) -> None:
        if size > self.values.size:
            self._move_to(zeros(size))

    def rest(self) -> None:
        """Give a large block's pages back to the system, until a program next writes to them."""
        if self.values.size > RESTING_FLOATS:
            self._move_to(zeros(self.values.size))

    def _move_to(self, values: Floats) -> None:
        self.values, self.address = values, address(values)


class Workspace(Generic[T]):
    """One thread uses it at a time."""

    def __init__(self) -> None:
        self.block = MemoryBlock()
        self.kept: dict[Any, T] = {}  # the oldest first

    def get(self, key: Any, make: Callable[..., T], room: int = KEPT_PROGRAMS) -> T:
        """Return what is kept under a key, or else `make(key, block)`.

        The oldest then go, until the rest take no more memory than `room` of the largest would.
        """
        kept = self.kept
        if found := kept.get(key):
            return found
        kept[key] = made = make(key, self.block)
        while self._is_overfull(room):
            del kept[next(iter(kept))]
        return made

    def _is_overfull(self, room: int) -> bool:
        sizes = [each.own_floats + TABLE_FLOATS for each in self.kept.values()]
        return sum(sizes) > max(room * max(sizes), KEPT_FLOATS)
