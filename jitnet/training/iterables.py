"""Batches from a user's iterable: reading them ahead on a thread, and keeping some of them."""

import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from jitnet.data import Batch
from jitnet.data.checks import as_parts

BATCHES_AHEAD = 2
POLL_SECONDS = 0.05
KEPT_FLOATS = 8 << 20
END = object()


def _copied(part: Any) -> Any:
    """Copy an array or a tensor: a loader may fill the same one again for its next batch."""
    if isinstance(part, list) and part and hasattr(part[0], "shape"):  # of sequences
        return list(map(_copied, part))
    if isinstance(part, Mapping):
        return {name: _copied(each) for name, each in part.items()}
    if hasattr(part, "clone"):
        return part.clone()
    return part.copy() if hasattr(part, "copy") else part


def copies_of(batches: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    for number, batch in enumerate(batches):
        yield tuple(map(_copied, as_parts(batch, number)))


@contextmanager
def read_ahead(batches: Iterable[Any]) -> Iterator[Iterator[tuple[Any, ...]]]:
    """Give an iterator over the batches, which raises what reading them raises."""
    ready: queue.Queue[Any] = queue.Queue(BATCHES_AHEAD)
    stopped = threading.Event()

    def read() -> None:
        try:
            for batch in copies_of(batches):
                if stopped.is_set():
                    return
                ready.put(batch)
                if stopped.is_set():
                    return
            ready.put(END)
        except BaseException as error:
            ready.put(error)

    def take() -> Iterator[tuple[Any, ...]]:
        while True:
            try:
                item = ready.get(timeout=POLL_SECONDS)  # Windows sees no Ctrl-C in an endless wait
            except queue.Empty:
                continue
            if item is END:
                return
            if isinstance(item, BaseException):
                raise item
            yield item

    # A daemon, because nothing can end it while it is inside the user's code.
    reader = threading.Thread(target=read, name="jitnet-read-ahead", daemon=True)
    try:
        reader.start()
        yield take()
    finally:
        stopped.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
        if reader.is_alive():
            reader.join(5 * POLL_SECONDS)


class KeptBatches:
    """An epoch's batches, or every so many of them if they are large.

    An iterable is not read again, since that could use up data that was meant for training.
    """

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self._offered, self._every, self._floats = 0, 1, 0

    def add(self, batch: Batch) -> None:
        if batch.rows and self._offered % self._every == 0:
            self.batches.append(batch)
            self._floats += _floats_in(batch)
        self._offered += 1
        if self._floats > KEPT_FLOATS and len(self.batches) > 1:
            self.batches, self._every = self.batches[::2], 2 * self._every
            self._floats = sum(map(_floats_in, self.batches))


def _floats_in(batch: Batch) -> int:
    return sum(array.size for array in batch.arrays)
