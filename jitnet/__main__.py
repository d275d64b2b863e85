"""The command line: `python -m jitnet demo`, `info` and `warmup`."""

import argparse
import importlib
import platform
import sys
from collections.abc import Callable, Sequence

import llvmlite
import numba
import numpy as np
from tqdm import tqdm

import jitnet
from jitnet import demo, terminal
from jitnet.kernels.jit import KERNELS
from jitnet.kernels.native import cache, target, threads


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


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jitnet", description=jitnet.__doc__)
    parser.add_argument("--version", action="version", version=f"jitnet {jitnet.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    training = commands.add_parser("demo", help="train a conv net on real images and evaluate it")
    training.add_argument(
        "data",
        nargs="?",
        choices=demo.DEMOS,
        default="digits",
        help="digits (the default) comes with jitnet; fashion-mnist is a download of 31 MB",
    )
    training.add_argument("--epochs", type=_at_least(1), help="instead of the demo's own number")
    training.add_argument("--seed", type=_at_least(0), default=0, help="0 unless given")

    commands.add_parser("info", help="show versions, vector width, threads and the cache folder")

    compiling = commands.add_parser("warmup", help="compile now, so that fit and predict never do")
    compiling.add_argument(
        "--all", action="store_true", help="also the parallel builds that forward and backward use"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.command == "demo":
            demo.run(options.data, epochs=options.epochs, seed=options.seed)
        elif options.command == "warmup":
            warmup(all_builds=options.all)
        else:
            info()
    except (OSError, ValueError) as error:
        print(f"jitnet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
