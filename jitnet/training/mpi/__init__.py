"""Data-parallel training. Imported only when a Trainer is given a communicator."""

from jitnet.training.mpi.fit import SharedFit
from jitnet.training.mpi.steps import average_gradients, join, step

__all__ = ["SharedFit", "average_gradients", "join", "step"]
