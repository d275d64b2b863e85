"""A loop of `forward`, `backward` and `apply_gradients`, against the same loop in PyTorch."""

from ..contenders.with_jitnet import OwnLoop
from ..processes import in_fresh_process
from ..rounds import measure
from ..timing import best_step
from ..workloads import OWN_LOOPS, WORKLOADS, Workload

ROUNDS = 3


def loop_microseconds(work: Workload) -> float:
    return best_step(OwnLoop(work), work.steps)


def report() -> None:
    for name in OWN_LOOPS:
        work, torch, ours = WORKLOADS[name], [], []
        for _ in range(ROUNDS):
            torch.append(in_fresh_process(measure, "torch", "train", work))
            ours.append(in_fresh_process(loop_microseconds, work))
        print(
            f"{name}: torch {min(torch):.1f} us, jitnet {min(ours):.1f} us per step, "
            f"ratio {min(torch) / min(ours):.2f}"
        )
