"""What one caller keeps between calls: its programs, and one block of memory that they share."""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from jitnet.engine import buffers
from jitnet.runtime import NOTHING
from jitnet.runtime.native.words import address

# A few programs are kept in any case, and more while what they hold of their own is small.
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
            values = buffers.zeros(size)
            self.values, self.address = values, address(values)


class Workspace(Generic[T]):
    """One thread uses it at a time."""

    def __init__(self, always_kept: int = KEPT_PROGRAMS) -> None:
        self.block, self._always_kept = MemoryBlock(), always_kept
        self.kept: dict[Any, T] = {}  # the oldest first

    def get(self, key: Any, make: Callable[..., T]) -> T:
        """Return what is kept under a key, or else `make(key, block)`."""
        kept = self.kept
        if found := kept.get(key):
            return found
        kept[key] = made = make(key, self.block)
        while len(kept) > self._always_kept and self._own_floats() > KEPT_FLOATS:
            del kept[next(iter(kept))]
        return made

    def _own_floats(self) -> int:
        return sum(each.own_floats + TABLE_FLOATS for each in self.kept.values())
