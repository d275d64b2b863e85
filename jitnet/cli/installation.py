"""`python -m jitnet info` and `warmup`: what this installation is, and compiling it ahead."""

import importlib
import platform

import llvmlite
import numba
import numpy as np
from tqdm import tqdm

import jitnet
from jitnet.runtime.jit import KERNELS
from jitnet.runtime.native import cache, target, threads
from jitnet.support import terminal


def info() -> None:
    """Print what a bug report or a benchmark should say about this installation."""
    threading_layer = "none"
    if threads.is_allowed():
        threads.launch_pool()
        threading_layer = numba.threading_layer()
    facts = {
        "jitnet": jitnet.__version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        "numpy": np.__version__,
        "numba": f"{numba.__version__}{' (JIT disabled)' if target.JIT_DISABLED else ''}",
        "llvmlite": llvmlite.__version__,
        "cpu": target.CPU,
        "vector width": f"{32 * target.LANES} bits ({target.LANES} float32 values)",
        "threads": threads.available(),
        "threading layer": threading_layer,
        "cache folder": cache.folder(),
    }
    for name, value in facts.items():
        print(f"{name:<17}{value}")


def warmup(*, all_builds: bool) -> None:
    """Compile into the cache all that `fit` and `predict` can use, or every build there is."""
    if target.JIT_DISABLED:
        raise ValueError("NUMBA_DISABLE_JIT is set, so there is nothing to compile.")
    _require_writable_cache()
    for module in cache.modules():
        importlib.import_module(module)  # which enters its kernels in KERNELS

    builds = [(kernel, False) for kernel in KERNELS.values()]
    if all_builds and not target.BOUNDS_CHECKED:  # which runs serial builds only
        builds += [(kernel, True) for kernel in KERNELS.values() if kernel.parallel]
    token = terminal.wants_notices.set(False)  # the bar says it already
    for kernel, parallel in tqdm(builds, "compiling", unit="kernel", disable=None):
        kernel.build(parallel)
    terminal.wants_notices.reset(token)
    print(f"{len(builds)} kernel builds for this CPU ({target.CPU}) are in {cache.folder()}")


def _require_writable_cache() -> None:
    """The cache itself shrugs off a folder it cannot write, but here that is the whole job."""
    try:
        with cache.draft():
            pass
    except OSError as error:
        raise OSError(
            f"Cannot write to {cache.folder()} ({error.strerror}); "
            "set NUMBA_CACHE_DIR to a folder that can be written."
        ) from error
