"""A disk cache of compiled kernels that cannot go stale.

Numba's own cache misses edits to callees in other files, confuses the serial and parallel builds
of one function, and can be corrupted by two processes. Here a folder is named by a hash of all
that the machine code depends on, and each build is one checksummed file, written atomically.
"""

import contextlib
import functools
import hashlib
import marshal
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba

from jitnet.kernels.native import target

KERNEL_SOURCES = Path(__file__).parent.parent
KEPT_FOLDERS = 8
DIGEST_BYTES = 32


def _fingerprint() -> str:
    settings = (
        (sys.version, numba.__version__, llvmlite.__version__, int(numba.config.OPT)),
        (target.TRIPLE, target.CPU, target.FEATURES, target.BOUNDS_CHECKED),
    )
    digest = hashlib.sha256(repr(settings).encode())
    for source in sorted(KERNEL_SOURCES.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


# Taken at import, so that it describes the code that this process runs, whatever is edited later.
FINGERPRINT = _fingerprint()


def _user_cache() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~")
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches")
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


@functools.cache
def folder() -> Path:
    """Return where this version's kernels are kept for this CPU. It may not exist yet."""
    root = numba.config.CACHE_DIR or _user_cache()
    # Without a home, "~" would be a folder in the working one, which anybody may have filled.
    if not numba.config.CACHE_DIR and root.startswith("~"):
        root = KERNEL_SOURCES / "__pycache__"
    return Path(root, "jitnet", "kernels", FINGERPRINT)


def read(name: str) -> Any | None:
    """Return what was stored under `name`, or None if it is missing or damaged."""
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    digest, payload = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
    if _digest(name, payload) != digest:
        return None
    with contextlib.suppress(OSError):
        os.utime(folder())  # in use, so not the next to be pruned
    return marshal.loads(payload)


def write(name: str, value: Any) -> None:
    """Store nested tuples of bytes and text. Without a writable folder, do nothing."""
    payload = marshal.dumps(value)
    with contextlib.suppress(OSError):
        if not folder().is_dir():
            folder().mkdir(parents=True, exist_ok=True)
            _prune()
        with tempfile.TemporaryDirectory(dir=folder()) as staging:
            draft = Path(staging, name)
            draft.write_bytes(_digest(name, payload) + payload)
            draft.replace(folder() / name)


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{FINGERPRINT}/{name}".encode() + payload).digest()


def _prune() -> None:
    """Delete the folders of other versions and CPUs, except the most recently used."""
    folders = sorted(folder().parent.iterdir(), key=lambda path: path.stat().st_mtime)
    for old in folders[:-KEPT_FOLDERS]:
        if old != folder():
            shutil.rmtree(old, ignore_errors=True)
