"""A process that takes one training step, over a process that only imports torch."""

import compileall
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from ..timing import seconds_taken

WARM_RUNS = 5

# A script of its own, so that the time holds nothing that a user's script would not import.
SCRIPT = """
import numpy as np
import jitnet as jn

net = jn.Net({input}, [{hidden}, jn.Dense(10)], loss="cross_entropy", seed=0)
rng = np.random.default_rng(0)
x, y = {x}, rng.integers(10, size={labels})
jn.Trainer(net, jn.Adam(lr=1e-3), batch_size=len(x)).fit(x, y)
"""
NETS = {
    "mlp": {
        "input": 784,
        "hidden": 'jn.Dense(256, activation="relu"), jn.Dense(128, activation="relu")',
        "x": "rng.random((64, 784), np.float32)",
        "labels": 64,
    },
    "cnn": {
        "input": (28, 28, 1),
        "hidden": 'jn.Conv(8, 5, pad="same", activation="relu"), jn.MaxPool(2), '
        'jn.Conv(16, 5, pad="same", activation="relu"), jn.MaxPool(3)',
        "x": "rng.random((64, 28, 28, 1), np.float32)",
        "labels": 64,
    },
    "lstm": {
        "input": "jn.Input(32, sequence=True)",
        "hidden": "jn.LSTM(128)",
        "x": "rng.random((32, 64, 32), np.float32)",
        "labels": 32,
    },
    "gpt": {
        "input": "jn.Input(ids=65, sequence=True)",
        "hidden": "jn.Embedding(128), jn.Positions(64), "
        "*(jn.TransformerBlock(4, causal=True) for _ in range(4)), jn.LayerNorm()",
        "x": "rng.integers(65, size=(12, 64))",
        "labels": (12, 64),
    },
}


def process_seconds(script: str, **env: str) -> float:
    """Time a Python process from its start to its exit."""
    command = [sys.executable, "-c", script]
    return seconds_taken(lambda: subprocess.run(command, env=os.environ | env, check=True))


def cold_and_warm_seconds(net: str) -> tuple[float, float]:
    """Time a first step with an empty cache, and then with the cache that this left."""
    script = SCRIPT.format(**NETS[net])
    with TemporaryDirectory() as cache:
        cold = process_seconds(script, NUMBA_CACHE_DIR=cache)
        if not any(path.is_file() for path in Path(cache).rglob("*")):
            raise RuntimeError("nothing was cached in NUMBA_CACHE_DIR, so the start was not cold")
        return cold, min(process_seconds(script, NUMBA_CACHE_DIR=cache) for _ in range(WARM_RUNS))


def report() -> None:
    # Torch has its bytecode from pip. A checkout lacks it where Python may not write any.
    compileall.compile_dir(Path(find_spec("jitnet").origin).parent, quiet=1)
    torch = min(process_seconds("import torch") for _ in range(WARM_RUNS))
    rows = []
    for net in NETS:
        cold, warm = cold_and_warm_seconds(net)
        rows.append((net, warm, warm / torch, cold, cold / torch))
    headers = ("net", "warm s", "over torch", "cold s", "over torch")
    print(tabulate(rows, headers, floatfmt=".2f"))
    print(f"\nImporting torch takes {torch:.2f} s.")
