"""Writing a file so that a kill or a full disk leaves the old one whole."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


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
