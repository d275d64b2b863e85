"""PyTorch at its best on a CPU.

It gets channels-last tensors cut into batches beforehand, fused optimizers, denormals flushed to
zero, and the better of one thread and all. It runs eagerly: on nets this small, `torch.compile`
is slower. `with_compiled.py` runs those on which it may not be.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from ..graphs import Graph
from ..sequences import SequenceNet
from ..timing import best_call, best_step, cores
from ..workloads import ADAM_LR, DROPOUT_RATE, MOMENTUM, NESTEROV_LR, Layer, Shape, Workload
from . import torch_graphs, torch_sequences

Batch = tuple[list[torch.Tensor], torch.Tensor]  # the inputs, and the labels


class Residual(nn.Module):
    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(x) + x)


def relu() -> nn.Module:
    return nn.ReLU(inplace=True)


def linear(shape: Shape, units: int) -> list[nn.Module]:
    product = nn.Linear(math.prod(shape), units)
    return [product] if len(shape) == 1 else [nn.Flatten(), product]


def normed_conv(channels: int, filters: int, size: int, groups: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(channels, filters, size, padding=size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(filters),
    ]


def translate(layer: Layer, shape: Shape) -> list[nn.Module]:
    kind, width, size = layer
    channels = shape[-1]
    match kind:
        case "conv":
            return [nn.Conv2d(channels, width, size, padding="same"), relu()]
        case "pool":
            return [nn.MaxPool2d(size)]
        case "dense":
            return [*linear(shape, width), relu()]
        case "residual":
            first, second = normed_conv(width, width, size), normed_conv(width, width, size)
            return [Residual(*first, relu(), *second)]
        case "separable":
            depthwise = normed_conv(channels, channels, size, groups=channels)
            return [*depthwise, relu(), *normed_conv(channels, width, 1), relu()]
        case "gelu":
            return [*linear(shape, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(DROPOUT_RATE)]


def build_net(work: Workload) -> nn.Sequential:
    *hidden, (_, features) = work.stages()
    modules = [module for layer, shape in hidden for module in translate(layer, shape)]
    return nn.Sequential(*modules, *linear(features, work.classes))


def build_classifier(work: Workload) -> nn.Sequential:
    """Return the net as it is served: in evaluation mode, ending in probabilities."""
    return nn.Sequential(*build_net(work), nn.Softmax(dim=1)).eval()


def as_tensor(rows: np.ndarray) -> torch.Tensor:
    """Give images PyTorch's axis order, while their memory stays channels-last."""
    tensor = torch.from_numpy(rows)
    return tensor.movedim(3, 1) if rows.ndim == 4 else tensor


def on_better_thread_count(measure: Callable[[], float]) -> float:
    torch.set_flush_denormal(True)
    best = math.inf
    for threads in (cores(), 1):
        torch.set_num_threads(threads)
        best = min(best, measure())
    return best


def cut_batches(work: Workload | Graph) -> list[Batch]:
    inputs, labels = work.data(work.steps)
    columns = labels, *(inputs.values() if isinstance(inputs, dict) else [inputs])
    parts = (as_tensor(column).split(work.batch) for column in columns)
    return [(xs, y) for y, *xs in zip(*parts, strict=True)]


def make_epoch(work: Workload | Graph, net: nn.Module, batches: list[Batch]) -> Callable[[], None]:
    if work.optimizer == "adam":
        optimizer = torch.optim.Adam(net.parameters(), lr=ADAM_LR, fused=True)
    else:
        optimizer = torch.optim.SGD(
            net.parameters(), lr=NESTEROV_LR, momentum=MOMENTUM, nesterov=True, fused=True
        )

    def epoch() -> None:
        for xs, y in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(*xs), y)
            loss.backward()
            optimizer.step()

    return epoch


def train(work: Workload | Graph) -> float:
    if isinstance(work, SequenceNet):
        net, batches = torch_sequences.build(work), torch_sequences.batches(work)
    else:
        build = torch_graphs.build if isinstance(work, Graph) else build_net
        net, batches = build(work).to(memory_format=torch.channels_last), cut_batches(work)
    epoch = make_epoch(work, net, batches)
    return on_better_thread_count(lambda: best_step(epoch, work.steps))


def predict(work: Workload) -> float:
    net = build_classifier(work).to(memory_format=torch.channels_last)
    rows, _ = work.data(1)
    with torch.inference_mode():
        return on_better_thread_count(lambda: best_call(net, as_tensor(rows)))
