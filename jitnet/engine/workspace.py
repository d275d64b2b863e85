"""What one caller keeps between calls: its programs, and one block of memory that they share."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from jitnet.runtime import NOTHING
from jitnet.runtime.native.words import address
from jitnet.weights.memory import zeros

# What programs hold of their own may add up to a few times the largest's, or to a small amount.
KEPT_PROGRAMS, KEPT_FLOATS = 4, 4 << 20
TABLE_FLOATS = 1 << 14  # about what a program takes beside its buffers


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
            values = zeros(size)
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
