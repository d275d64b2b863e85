"""PyTorch under `torch.compile`, on all threads, for the nets that ask for it."""

import torch

from ..graphs import Graph
from ..sequences import SequenceNet
from ..timing import best_step, cores
from ..workloads import Workload
from . import torch_sequences
from .with_torch import make_epoch


def train(work: Workload | Graph) -> float | None:
    if not (isinstance(work, SequenceNet) and work.compiled):
        return None
    torch.set_flush_denormal(True)
    torch.set_num_threads(cores())
    net = torch.compile(torch_sequences.build(work))
    return best_step(make_epoch(work, net, torch_sequences.batches(work)), work.steps)
