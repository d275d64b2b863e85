"""A process that takes one training step, over a process that only imports torch."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from ..timing import seconds_taken

WARM_RUNS = 5

# A script of its own, so that the time holds nothing that a user's script would not import.
SCRIPT = """
import numpy as np
import jitnet as jn

net = jn.Net({shape}, [{hidden}, jn.Dense(10)], loss="cross_entropy", seed=0)
x = np.random.default_rng(0).random((64, *{shape}), np.float32)
jn.Trainer(net, jn.Adam(lr=1e-3), batch_size=64).{method}(x, np.arange(64) % 10)
"""
NETS = {
    "mlp": ((784,), 'jn.Dense(256, activation="relu"), jn.Dense(128, activation="relu")'),
    "cnn": (
        (28, 28, 1),
        'jn.Conv(8, 5, pad="same", activation="relu"), jn.MaxPool(2), '
        'jn.Conv(16, 5, pad="same", activation="relu"), jn.MaxPool(3)',
    ),
}


def process_seconds(script: str, **env: str) -> float:
    """Time a Python process from its start to its exit."""
    command = [sys.executable, "-c", script]
    return seconds_taken(lambda: subprocess.run(command, env=os.environ | env, check=True))


def cold_and_warm_seconds(net: str, method: str) -> tuple[float, float]:
    """Time a first step with an empty cache, and then with the cache that this left."""
    shape, hidden = NETS[net]
    script = SCRIPT.format(shape=shape, hidden=hidden, method=method)
    with TemporaryDirectory() as cache:
        cold = process_seconds(script, NUMBA_CACHE_DIR=cache)
        if not any(path.is_file() for path in Path(cache).rglob("*")):
            raise RuntimeError("nothing was cached in NUMBA_CACHE_DIR, so the start was not cold")
        return cold, min(process_seconds(script, NUMBA_CACHE_DIR=cache) for _ in range(WARM_RUNS))


def report() -> None:
    torch = min(process_seconds("import torch") for _ in range(WARM_RUNS))
    rows = []
    for net in NETS:
        for method in ("fit", "step"):
            cold, warm = cold_and_warm_seconds(net, method)
            rows.append((net, method, warm, warm / torch, cold, cold / torch))
    headers = ("net", "first call", "warm s", "over torch", "cold s", "over torch")
    print(tabulate(rows, headers, floatfmt=".2f"))
    print(f"\nImporting torch takes {torch:.2f} s.")
