"""The nets of `sequences.py` in PyTorch.

Convolutions want (batch, features, steps), and everything else (batch, steps, features). A net that
starts with one gets its data transposed beforehand, and axes are swapped only where they must be.
"""

from collections.abc import Callable

import torch
from torch import nn

from ..sequences import Convolve, Embed, Extent, Linear, Pool, Recur, SequenceNet, Stage, Transform

CELLS = {"RNN": nn.RNN, "LSTM": nn.LSTM, "GRU": nn.GRU}


class Apply(nn.Module):
    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x)


class Recurrent(nn.Module):
    def __init__(self, stage: Recur, width: int) -> None:
        super().__init__()
        self.every_step = stage.every_step
        self.cell = CELLS[stage.cell](
            width, stage.units, batch_first=True, bidirectional=stage.bidirectional
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states, last = self.cell(x)
        if self.every_step:
            return states
        h = last[0] if isinstance(self.cell, nn.LSTM) else last
        return torch.cat(h.unbind(), dim=1)


class Positions(nn.Module):
    def __init__(self, x: Extent) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(x.rows, x.width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.table


class Block(nn.Module):
    def __init__(self, stage: Transform, width: int) -> None:
        super().__init__()
        self.heads, self.causal = stage.heads, stage.causal
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.output = nn.Linear(width, width)
        self.dense = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.output(mixed.transpose(1, 2).flatten(2))
        return x + self.dense(x)


def wants_steps_last(stage: Stage) -> bool:
    return isinstance(stage, Convolve) or (isinstance(stage, Pool) and stage.size is not None)


def translate(stage: Stage, x: Extent, steps_axis: int) -> list[nn.Module]:
    match stage:
        case Embed(width):
            return [nn.Embedding(x.width, width)]
        case Linear(units):
            return [nn.Linear(x.width, units)]
        case Recur():
            return [Recurrent(stage, x.width)]
        case Convolve(filters, size, stride, dilation):
            conv = nn.Conv1d(x.width, filters, size, stride, stage.pad, dilation)
            return [conv, nn.ReLU(inplace=True)]
        case Pool("mean", None):
            return [Apply(lambda h: h.mean(steps_axis))]
        case Pool("max", None):
            return [Apply(lambda h: h.max(steps_axis).values)]
        case Pool(how, size):
            return [nn.MaxPool1d(size) if how == "max" else nn.AvgPool1d(size)]
        case Transform(blocks):
            stack = [Block(stage, x.width) for _ in range(blocks)]
            return [Positions(x), *stack, nn.LayerNorm(x.width)]


def count_parameters(net: nn.Module) -> int:
    """Leave out the second bias of an RNN or an LSTM, which is only ever added to the first."""
    return sum(
        values.numel()
        for module in net.modules()
        for name, values in module.named_parameters(recurse=False)
        if not (isinstance(module, nn.RNN | nn.LSTM) and name.startswith("bias_hh"))
    )


def build(work: SequenceNet) -> nn.Module:
    """Return a net whose logits are a matrix, with a row for each label."""
    modules: list[nn.Module] = []
    steps_last = wants_steps_last(work.hidden[0])
    for stage, x in work.stages():
        stays_a_sequence = stage.output(x).length is not None
        if stays_a_sequence and steps_last != wants_steps_last(stage):
            modules.append(Apply(lambda h: h.transpose(1, 2)))
            steps_last = not steps_last
        modules += translate(stage, x, steps_axis=2 if steps_last else 1)
    if stays_a_sequence:
        modules.append(nn.Flatten(0, 1))
    net = nn.Sequential(*modules)
    work.check_parameters("PyTorch", count_parameters(net))
    return net


def batches(work: SequenceNet) -> list[tuple[list[torch.Tensor], torch.Tensor]]:
    x, labels = map(torch.from_numpy, work.data(work.steps))
    if wants_steps_last(work.hidden[0]):
        x = x.transpose(1, 2).contiguous()
    pairs = zip(x.split(work.batch), labels.split(work.batch), strict=True)
    return [([part], y.flatten()) for part, y in pairs]
