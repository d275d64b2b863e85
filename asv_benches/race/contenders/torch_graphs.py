"""The nets of `graphs.py` in PyTorch. Each takes its inputs in the order that `data` gives them."""

from itertools import pairwise

import torch
from torch import nn

from ..graphs import Graph, Ratings, UNet


class RatingsModule(nn.Module):
    def __init__(self, work: Ratings) -> None:
        super().__init__()
        self.users, self.items = (nn.Embedding(work.ids, work.width) for _ in range(2))
        self.dense = nn.ModuleList(nn.Linear(*sizes) for sizes in work.dense_sizes)

    def forward(self, user: torch.Tensor, item: torch.Tensor) -> torch.Tensor:
        h = torch.cat([self.users(user), self.items(item)], dim=1)
        *hidden, logits = self.dense
        for layer in hidden:
            h = torch.relu_(layer(h))
        return logits(h)


def level(channels: int, filters: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, filters, 3, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(filters, filters, 3, padding=1),
        nn.ReLU(inplace=True),
    )


class UNetModule(nn.Module):
    def __init__(self, work: UNet) -> None:
        super().__init__()
        rising = list(pairwise(reversed(work.filters)))
        self.top = level(work.shape[-1], work.filters[0])
        self.down = nn.ModuleList(level(*sizes) for sizes in pairwise(work.filters))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(*sizes, 2, stride=2) for sizes in rising)
        self.up = nn.ModuleList(level(2 * filters, filters) for _, filters in rising)
        self.logits = nn.Conv2d(work.filters[0], work.classes, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        h, skips = self.top(image), []
        for down in self.down:
            skips.append(h)
            h = down(nn.functional.max_pool2d(h, 2))
        for widen, up in zip(self.widen, self.up, strict=True):
            h = up(torch.cat([widen(h), skips.pop()], dim=1))
        return self.logits(h)


def build(work: Graph) -> nn.Module:
    match work:
        case Ratings():
            return RatingsModule(work)
        case UNet():
            return UNetModule(work)
