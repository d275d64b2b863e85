"""`python -m jitnet info` and `warmup`: what this installation is, and compiling it ahead."""

import importlib
import platform
from collections.abc import Sequence

import llvmlite
import numba
import numpy as np

import jitnet
from jitnet.runtime.jit import BUILDS, KERNELS, build_all
from jitnet.runtime.native import cache, target, threads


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
        "compiled for": target.CODE_CPU,
        "vector width": f"{32 * target.LANES} bits ({target.LANES} float32 values)",
        "threads": threads.available(),
        "threading layer": threading_layer,
        "cache folder": cache.folder(),
    }
    for name, value in facts.items():
        print(f"{name:<17}{value}")


def warmup(models: Sequence[str], *, all_builds: bool) -> None:
    """Compile into the cache what serving these models needs, or else all that any net can."""
    if target.JIT_DISABLED:
        raise ValueError("NUMBA_DISABLE_JIT is set, so there is nothing to compile.")
    _require_writable_cache()
    for path in models:
        jitnet.Predictor(jitnet.load(path)).warm()
    if all_builds or not models:
        for module in cache.modules():
            importlib.import_module(module)  # which enters its kernels in KERNELS
        pooled = all_builds and not target.BOUNDS_CHECKED  # which runs serial builds only
        parallel = [k.symbol_of(True) for k in KERNELS.values() if pooled and k.parallel]
        build_all([*KERNELS, *parallel])
    print(f"{len(BUILDS)} kernel builds for this CPU ({target.CODE_CPU}) are in {cache.folder()}")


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
