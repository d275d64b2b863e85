"""Data-parallel training. Imported only when a Trainer is given a communicator."""

from jitnet.training.mpi.fit import SharedFit
from jitnet.training.mpi.steps import join, step

__all__ = ["SharedFit", "join", "step"]
