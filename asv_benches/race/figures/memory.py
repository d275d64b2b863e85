"""A process's peak memory above its data, on 60,000 and 600,000 uint8 images."""

import sys
from collections.abc import Callable

import numpy as np
from tabulate import tabulate

import jitnet as jn

from ..processes import in_fresh_process

CALLS = ("fit", "predict", "evaluate")
FEW, MANY = 60_000, 600_000


def images(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw images directly as bytes, so that no larger temporary sets the peak."""
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(count, 28, 28), dtype=np.uint8), rng.integers(10, size=count)


def image_calls() -> dict[str, Callable[[np.ndarray, np.ndarray], object]]:
    """Return each of `CALLS` on a small conv net, as a function of images and labels."""
    layers = [
        jn.Rescale(1 / 255),
        jn.Conv(8, 5, pad="same", activation="relu"),
        jn.MaxPool(2),
        jn.Conv(16, 5, pad="same", activation="relu"),
        jn.MaxPool(3),
        jn.Dense(10),
    ]
    net = jn.Net((28, 28, 1), layers, loss="cross_entropy", seed=0)
    trainer = jn.Trainer(net, jn.Adam(lr=1e-3), batch_size=64)
    return {
        "fit": lambda x, y: trainer.fit(x, y, progress=False),
        "predict": lambda x, _: net.predict(x),
        "evaluate": net.evaluate,
    }


def megabytes_above_data(call: str, count: int) -> float:
    """Make the call, and return this process's peak, with Python and Numba, less the data."""
    import resource  # Unix only, and asv imports this module everywhere.

    x, y = images(count)
    image_calls()[call](x, y)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return (peak - x.nbytes - y.nbytes) / 1e6


def report() -> None:
    rows = []
    for call in CALLS:
        # Fill the cache, or the compiler's memory would count in the first figure alone.
        in_fresh_process(megabytes_above_data, call, FEW)
        few, many = (in_fresh_process(megabytes_above_data, call, count) for count in (FEW, MANY))
        rows.append((call, few, many, many - few))
    headers = ("call", f"MB above {FEW:,} images", f"above {MANY:,}", "growth")
    print(tabulate(rows, headers, floatfmt=".0f"))
