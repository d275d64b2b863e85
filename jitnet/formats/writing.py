"""What writers share: files that are whole or not there, and a net's layers and labels."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from jitnet.graph import Graph, Node
from jitnet.layers import Standardize
from jitnet.net import Net
from jitnet.runtime import Doubles


@contextmanager
def _draft_for(path: str) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a new file beside the one that `path` leads to, and that file's real path."""
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".jitnet-{os.urandom(8).hex()}.tmp")
    try:
        if os.path.isdir(target):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))  # a rename would not ask
        with open(draft, "xb") as file:
            yield file, target
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None  # the user's name for it
    finally:
        with suppress(OSError):
            os.remove(draft)


def require_writable(path: str) -> None:
    with _draft_for(path):
        pass


@contextmanager
def replacing(path: str, spare: str | None = None) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the place of `path` once it is whole.

    Windows raises PermissionError while the old file is open. The new one is then left as `spare`.
    """
    with _draft_for(path) as (file, target):
        with suppress(OSError):  # there is no old file, or this disk has no modes
            shutil.copymode(target, file.name)
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        try:
            os.replace(file.name, target)
        except PermissionError:
            if spare:
                os.rename(file.name, spare)
            raise


@contextmanager
def replacing_files(
    folder: str, old: Iterable[str]
) -> Iterator[Callable[[str], AbstractContextManager[BinaryIO]]]:
    """Yield a function that opens new files by name, which then take the place of the `old` ones.

    Any failure leaves the folder as it was. Links are replaced, and not what they lead to.
    """
    new: list[str] = []

    def create(name: str) -> AbstractContextManager[BinaryIO]:
        new.append(name)
        return replacing(os.path.join(scratch, f"new-{len(new) - 1}"))

    def move(source: str, target: str) -> None:
        os.replace(source, target)
        undo.callback(os.replace, target, source)

    def make(path: str) -> None:
        if not os.path.isdir(path):
            os.makedirs(path)
            undo.callback(os.rmdir, path)

    with ExitStack() as undo:
        make(folder)
        scratch = tempfile.mkdtemp(".tmp", ".jitnet-", folder)
        # If even undoing fails, old files are left in it, and not deleted with it.
        undo.callback(_remove_drafts, scratch)
        yield create
        for name in old:
            if os.path.isdir(path := os.path.join(folder, name)):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
            move(path, os.path.join(scratch, f"old-{name.replace('/', '-')}"))
        for number, name in enumerate(new):
            make(os.path.dirname(path := os.path.join(folder, name)))
            move(os.path.join(scratch, f"new-{number}"), path)
        undo.pop_all()
    shutil.rmtree(scratch, ignore_errors=True)


def _remove_drafts(scratch: str) -> None:
    if not any(name.startswith("old-") for name in os.listdir(scratch)):
        shutil.rmtree(scratch)


def entries_for(
    graph: Graph, table: Mapping[type, Callable[..., None]], form: str
) -> dict[int, tuple[Node, Callable[..., None]]]:
    """Look up every node that must run. A subclass may compute anything, so has no entry."""
    for _, node in graph.steps:
        if type(node.op) not in table:
            raise ValueError(f"{node.label}: {form} cannot express this layer.")
    return {number: (node, table[type(node.op)]) for number, node in graph.steps}


def mean_and_std(layer: Standardize) -> tuple[Doubles, Doubles]:
    if not layer._is_learned:
        raise ValueError("it has no mean and std yet; fit the net first.")
    return layer.state["mean"].astype(np.float64), layer.state["std"].astype(np.float64)


def plain_classes(net: Net) -> Any:
    """Return the net's classes if JSON can hold them as they are."""
    labels = [label for head in net._signature.heads.values() for label in head.classes or ()]
    return net.classes if all(type(label) in (str, int, float, bool) for label in labels) else None
