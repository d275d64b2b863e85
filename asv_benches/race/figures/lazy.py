"""A step with `lazy=True` on an embedding of 32 columns, against PyTorch with `SparseAdam`."""

from typing import Any

import numpy as np
from tabulate import tabulate

from ..processes import in_fresh_process
from ..timing import best_step

CASES = (10_000, 256), (1_000_000, 32), (1_000_000, 256), (1_000_000, 4096)  # ids, batch size
WIDTH, STEPS, ROUNDS = 32, 200, 2


def data(ids: int, batch: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    return rng.integers(ids, size=STEPS * batch), rng.random((STEPS * batch, 1), np.float32)


def jitnet_microseconds(ids: int, batch: int) -> tuple[float, float]:
    """Time a step in `fit`, and in a loop over `Trainer.step`."""
    import jitnet as jn

    x, y = data(ids, batch)
    net = jn.Net(jn.Input(ids=ids), [jn.Embedding(WIDTH), jn.Dense(1)], loss="mse", seed=0)
    trainer = jn.Trainer(net, jn.Adam(), batch_size=batch, lazy=True)
    batches = list(zip(np.split(x, STEPS), np.split(y, STEPS), strict=True))
    in_fit = best_step(lambda: trainer.fit(x, y, progress=False), STEPS)
    return in_fit, best_step(lambda: [trainer.step(*each) for each in batches], STEPS)


def torch_microseconds(ids: int, batch: int) -> float:
    import torch

    x, y = (torch.from_numpy(array).split(batch) for array in data(ids, batch))
    table, head = torch.nn.Embedding(ids, WIDTH, sparse=True), torch.nn.Linear(WIDTH, 1)
    optimizers = torch.optim.SparseAdam(table.parameters()), torch.optim.Adam(head.parameters())

    def epoch() -> None:
        for rows, targets in zip(x, y, strict=True):
            torch.nn.functional.mse_loss(head(table(rows)), targets).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    return best_step(epoch, STEPS)


def report() -> None:
    table = []
    for case in CASES:
        rounds = [
            (
                in_fresh_process(torch_microseconds, *case),
                *in_fresh_process(jitnet_microseconds, *case),
            )
            for _ in range(ROUNDS)
        ]
        torch, in_fit, in_loop = np.min(rounds, axis=0)
        table.append((*case, torch, in_fit, in_loop, torch / in_fit, torch / in_loop))
    headers = "ids", "batch", "torch us", "fit us", "step us", "fit ratio", "step ratio"
    print(tabulate(table, headers, floatfmt=".1f"))
