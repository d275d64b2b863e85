"""The command line: `python -m jitnet demo`, `info` and `warmup`."""

import argparse
import contextlib
import importlib
import json
import math
import platform
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np

import jitnet as jn
from jitnet.runtime.jit import BUILDS, KERNELS, build_all
from jitnet.runtime.native import cache, target, threads

# demo: two conv nets, trained through the public API. Copy from them freely.

CLOTHES = "T-shirt trouser pullover dress coat sandal shirt sneaker bag boot"


def digits_net(seed: int) -> jn.Net:
    layers: list[jn.Layer] = [
        jn.Rescale(1 / 16),
        jn.Conv(16, 3, pad="same", activation="relu"),
        jn.Conv(32, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Dropout(0.3),
        jn.Dense(10),
    ]
    return jn.Net((8, 8, 1), layers, loss="cross_entropy", seed=seed)


def fashion_net(seed: int) -> jn.Net:
    layers: list[jn.Layer] = [
        jn.Rescale(1 / 255),
        jn.Conv(16, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Conv(32, 3, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Dropout(0.25),
        jn.Dense(128, activation="relu"),
        jn.Dropout(0.25),
        jn.Dense(10),
    ]
    return jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=seed)


class Demo(NamedTuple):
    load: Callable[[], Any]
    build: Callable[[int], jn.Net]
    class_names: list[str]
    epochs: int
    batch_size: int
    peak_lr: float


DEMOS = {
    "digits": Demo(jn.datasets.digits, digits_net, list("0123456789"), 30, 32, 1e-2),
    "fashion-mnist": Demo(jn.datasets.fashion_mnist, fashion_net, CLOTHES.split(), 12, 128, 5e-3),
}


def demo(name: str, *, epochs: int | None = None, seed: int = 0) -> None:
    """Train the named demo's net, and print how it does on the test images."""
    recipe = DEMOS[name]
    epochs = recipe.epochs if epochs is None else epochs
    (x, y), (x_test, y_test) = recipe.load()
    net = recipe.build(seed)
    print(net.summary(), end="\n\n")
    print(f"Training on {len(x):,} images, epochs: {epochs}.", flush=True)

    steps = epochs * math.ceil(len(x) / recipe.batch_size)
    optimizer = jn.Adam(jn.schedules.OneCycle(recipe.peak_lr, steps))
    jn.Trainer(net, optimizer, batch_size=recipe.batch_size).fit(x, y, epochs=epochs)

    evaluation = jn.Evaluation(recipe.class_names)
    evaluation.add(y_test, net.predict(x_test))
    print(f"\n{evaluation}\n\ntest accuracy {evaluation.accuracy:.3f}")


# info and warmup: what this installation is, and compiling it ahead


def info() -> None:
    """Print what a bug report or a benchmark should say about this installation."""
    threading_layer = "none"
    if threads.is_allowed():
        threads.launch_pool()
        threading_layer = numba.threading_layer()
    facts = {
        "jitnet": jn.__version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        "numpy": np.__version__,
        "numba": f"{numba.__version__}{' (JIT disabled)' if target.JIT_DISABLED else ''}",
        "llvmlite": llvmlite.__version__,
        "cpu": target.CPU,
        "compiled for": target.CODE_CPU + " with VNNI" * (target.BYTE_PRODUCT == "vnni"),
        "vector width": f"{32 * target.LANES} bits ({target.LANES} float32 values)",
        "threads": threads.available(),
        "threading layer": threading_layer,
        "cache folder": cache.folder(),
    }
    for name, value in facts.items():
        print(f"{name:<17}{value}")


def warmup(models: Sequence[str], *, all_builds: bool, options: dict[str, Any]) -> None:
    """Compile into the cache what serving these models needs, or else all that any net can."""
    if target.JIT_DISABLED:
        raise ValueError("NUMBA_DISABLE_JIT is set, so there is nothing to compile.")
    _require_writable_cache()
    for path in models:
        jn.Predictor(path, **options).warm()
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


# The arguments


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, got {text}")
        return int(text)

    return integer


def _keywords(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(given := json.loads(text), dict):
            return given
    raise argparse.ArgumentTypeError(f"expected a JSON object, got {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jitnet", description=jn.__doc__)
    parser.add_argument("--version", action="version", version=f"jitnet {jn.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    training = commands.add_parser("demo", help="train a conv net on real images and evaluate it")
    training.add_argument(
        "data",
        nargs="?",
        choices=DEMOS,
        default="digits",
        help="digits (the default) comes with jitnet; fashion-mnist is a download of 31 MB",
    )
    training.add_argument("--epochs", type=_at_least(1), help="instead of the demo's own number")
    training.add_argument("--seed", type=_at_least(0), default=0, help="0 unless given")

    commands.add_parser("info", help="show versions, vector width, threads and the cache folder")

    compiling = commands.add_parser("warmup", help="compile now, so that fit and predict never do")
    compiling.add_argument(
        "models",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="compile only what a Predictor of these needs",
    )
    compiling.add_argument(
        "--options",
        type=_keywords,
        default={},
        metavar="JSON",
        help="""a Predictor's options for the models, as in {"input_shape": [240, 320, 3]}""",
    )
    compiling.add_argument(
        "--all", action="store_true", help="also the parallel builds that forward and backward use"
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        if options.command == "demo":
            demo(options.data, epochs=options.epochs, seed=options.seed)
        elif options.command == "warmup":
            warmup(options.models, all_builds=options.all, options=options.options)
        else:
            info()
    except (OSError, TypeError, ValueError) as error:
        print(f"jitnet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
