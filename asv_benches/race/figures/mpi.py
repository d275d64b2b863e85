"""Two single-threaded MPI ranks against one process, with the same global batch."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ..contenders.with_jitnet import Epoch
from ..processes import ONE_THREAD
from ..timing import FEWEST_RUNS, seconds_taken
from ..workloads import WORKLOADS

WORK = WORKLOADS["cifar"]
ROUNDS = 3


def on_each_rank() -> None:
    from mpi4py import MPI

    epoch = Epoch(WORK)
    epoch.trainer.comm = MPI.COMM_WORLD
    epoch()
    # A fixed number of epochs, since ranks that each watched a clock would disagree.
    seconds = min(seconds_taken(epoch) for _ in range(FEWEST_RUNS))
    if MPI.COMM_WORLD.rank == 0:
        print(1e6 * seconds / WORK.steps, epoch.losses[0])


def step_microseconds_and_loss(ranks: int) -> tuple[float, float]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        raise SystemExit("This needs MPI: pip install mpi4py mpich")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", __name__]
    output = subprocess.check_output(command, env=os.environ | ONE_THREAD, text=True)
    microseconds, loss = map(float, output.split())
    return microseconds, loss


def report() -> None:
    rounds = [[step_microseconds_and_loss(ranks) for ranks in (1, 2)] for _ in range(ROUNDS)]
    (one, one_loss), (two, two_loss) = map(min, zip(*rounds, strict=True))
    print(f"1 process: {one:.0f} us per step, first epoch's loss {one_loss:.5f}")
    print(f"2 ranks:   {two:.0f} us per step, first epoch's loss {two_loss:.5f}")
    print(f"ratio {one / two:.2f}")


if __name__ == "__main__":
    on_each_rank()
