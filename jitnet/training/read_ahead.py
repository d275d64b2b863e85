"""Reading batches from a user's iterable on a thread, while the last one trains."""

import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from jitnet.data.checks import as_parts

BATCHES_AHEAD = 2
POLL_SECONDS = 0.05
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
