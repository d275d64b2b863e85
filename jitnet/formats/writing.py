"""What writers share: a file that is whole or not there, and what `predict` adds to the layers."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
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


def predicting_graph(net: Net) -> Graph:
    return net._inference.graph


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


def padding_value(net: Net, output: str) -> float:
    """Return what `predict` gives at the padding of this output."""
    return net._filler(output)
