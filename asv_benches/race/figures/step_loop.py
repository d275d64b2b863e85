"""A Python loop over `Trainer.step` on the tabular net, against the same loop in PyTorch."""

import numpy as np

from ..contenders.with_jitnet import build_trainer
from ..processes import in_fresh_process
from ..rounds import measure
from ..timing import best_step
from ..workloads import WORKLOADS, Workload

ROUNDS = 3


def loop_microseconds(work: Workload) -> float:
    trainer = build_trainer(work)
    inputs, labels = (np.split(array, work.steps) for array in work.data(work.steps))

    def epoch() -> None:
        for x, y in zip(inputs, labels, strict=True):
            trainer.step(x, y)

    return best_step(epoch, work.steps)


def report() -> None:
    work = WORKLOADS["tabular"]
    torch, ours = [], []
    for _ in range(ROUNDS):
        torch.append(in_fresh_process(measure, "torch", "train", work))
        ours.append(in_fresh_process(loop_microseconds, work))
    print(f"torch {min(torch):.1f} us, jitnet {min(ours):.1f} us per step")
    print(f"ratio {min(torch) / min(ours):.2f}")
