"""Step time and memory over 100,000 Adam steps after half of the hidden units have died."""

from statistics import median

from tabulate import tabulate

from ..contenders.with_jitnet import Epoch
from ..timing import seconds_taken
from ..workloads import WORKLOADS

STEPS = 100_000
STEPS_PER_ROW = 10_000
DEAD_BIAS = -1e4


def report() -> None:
    import psutil  # Only this figure needs it, and asv imports this module.

    work = WORKLOADS["tabular"]
    epoch = Epoch(work)

    def step_and_megabytes() -> tuple[float, float]:
        seconds = median(seconds_taken(epoch) for _ in range(STEPS_PER_ROW // work.steps))
        return 1e6 * seconds / work.steps, psutil.Process().memory_info().rss / 1e6

    # The units learn first: only moments that were not zero can decay into denormals.
    epoch()
    rows = {"all alive": step_and_megabytes()}
    for layer in epoch.trainer.net.layers[:-1]:
        layer.params["b"][::2] = DEAD_BIAS
    for done in range(STEPS_PER_ROW, STEPS + 1, STEPS_PER_ROW):
        rows[f"to {done:,}"] = step_and_megabytes()

    alive, _ = rows["all alive"]
    table = [(name, step, step / alive, megabytes) for name, (step, megabytes) in rows.items()]
    print(tabulate(table, ("steps", "us per step", "over alive", "resident MB"), floatfmt=".2f"))
