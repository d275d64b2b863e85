"""A disk cache of compiled kernels that cannot go stale.

Numba's own cache misses edits to callees in other files, confuses the serial and parallel builds
of one function, and can be corrupted by two processes. Here a folder is named by a hash of all
that the machine code depends on, and each build is one checksummed file, written atomically.
"""

import contextlib
import functools
import hashlib
import importlib.util
import marshal
import os
import pkgutil
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba

from jitnet.runtime.native import target

PACKAGES = "jitnet.kernels", "jitnet.runtime"  # all that machine code is made from
KEPT_FOLDERS = 8
DIGEST_BYTES = 32


def _specs(spec: Any) -> Iterator[Any]:
    """Yield a module's spec and those within it, importing none, since some import this one."""
    yield spec
    for inner in pkgutil.iter_modules(spec.submodule_search_locations or [], f"{spec.name}."):
        yield from _specs(inner.module_finder.find_spec(inner.name, None))


def modules() -> dict[str, Any]:
    """Return the spec of every module in PACKAGES, be they in a folder, a zip or a frozen app."""
    tops = map(importlib.util.find_spec, PACKAGES)
    return {spec.name: spec for top in tops for spec in _specs(top)}


def _code_of(spec: Any) -> bytes:
    """Return a module's source, or its bytecode if it was shipped without."""
    source: str | None = spec.loader.get_source(spec.name)
    if source is None:
        # Later versions of the format give one code object different bytes from run to run.
        return marshal.dumps(spec.loader.get_code(spec.name), 2)
    return source.encode()


def _fingerprint() -> str:
    settings = (
        (sys.version, numba.__version__, llvmlite.__version__, int(numba.config.OPT)),
        (target.TRIPLE, target.CODE_CPU, target.CODE_FEATURES, target.BOUNDS_CHECKED),
        (target.LANES, target.BYTE_PRODUCT),
    )
    digest = hashlib.sha256(repr(settings).encode())
    specs = modules()
    if len(specs) == len(PACKAGES):  # an importer that lists nothing: no entry can be trusted
        digest.update(os.urandom(DIGEST_BYTES))
    for name in sorted(specs):
        digest.update(_code_of(specs[name]))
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
    """Return where this version's kernels are kept for this kind of CPU. It may not exist yet."""
    root = numba.config.CACHE_DIR or _user_cache()
    # Without a home, "~" would be a folder in the working one, which anybody may have filled.
    if not numba.config.CACHE_DIR and root.startswith("~"):
        root = Path(__file__).with_name("__pycache__")
    # Absolute, or after a `chdir` this process would look where its workers do not write.
    return Path(root, "jitnet", "kernels", FINGERPRINT).absolute()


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


def has(name: str) -> bool:
    return read(name) is not None


def write(name: str, value: Any) -> None:
    """Store nested tuples of bytes and text. Without a writable folder, do nothing."""
    payload = marshal.dumps(value)
    with contextlib.suppress(OSError), draft() as path:
        path.write_bytes(_digest(name, payload) + payload)
        path.replace(folder() / name)


def new_file() -> Path:
    """Make an empty file in the folder, or raise OSError.

    On Windows, `tempfile` takes a denial for a clash of names, and tries again for ever.
    """
    if not folder().is_dir():
        folder().mkdir(parents=True, exist_ok=True)
        _prune()
    path = folder() / f"draft-{os.urandom(8).hex()}"
    path.touch(exist_ok=False)
    return path


@contextlib.contextmanager
def draft() -> Iterator[Path]:
    """Give a `new_file` for a while."""
    path = new_file()
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{FINGERPRINT}/{name}".encode() + payload).digest()


def _prune() -> None:
    """Delete the folders of other versions and CPUs, except the most recently used."""
    folders = sorted(folder().parent.iterdir(), key=lambda path: path.stat().st_mtime)
    for old in folders[:-KEPT_FOLDERS]:
        if old != folder():
            shutil.rmtree(old, ignore_errors=True)
