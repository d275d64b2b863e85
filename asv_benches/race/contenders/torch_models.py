"""Well-known image models with random weights, to be exported and served by every contender."""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn


def unit(inputs: int, filters: int, size: int, *activation: nn.Module, **options: int) -> nn.Module:
    conv = nn.Conv2d(inputs, filters, size, padding=size // 2, bias=False, **options)
    nn.init.kaiming_normal_(conv.weight)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), *activation)


class Sum(nn.ModuleList):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[0](x) + self[1](x)


class Excite(nn.Sequential):
    def __init__(self, width: int) -> None:
        narrow = width // 32 * 8 or 8
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, narrow, 1), nn.ReLU()
        super().__init__(*squeeze, nn.Conv2d(narrow, width, 1), nn.Hardsigmoid())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x)


def classifier(width: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000)]


def resnet18() -> nn.Module:
    layers, inputs = [unit(3, 64, 7, nn.ReLU(), stride=2), nn.MaxPool2d(3, 2, 1)], 64
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = filters // inputs
        main = unit(inputs, filters, 3, nn.ReLU(), stride=stride), unit(filters, filters, 3)
        side = unit(inputs, filters, 1, stride=2) if stride > 1 else nn.Identity()
        layers, inputs = [*layers, Sum([nn.Sequential(*main), side]), nn.ReLU()], filters
    return nn.Sequential(*layers, *classifier(512))


def inverted(
    widths: tuple[int, int, int], size: int, stride: int, kind: type[nn.Module], excites: bool
) -> nn.Module:
    inputs, wide, filters = widths
    block = nn.Sequential(
        unit(inputs, wide, 1, kind()) if wide != inputs else nn.Identity(),
        unit(wide, wide, size, kind(), stride=stride, groups=wide),
        Excite(wide) if excites else nn.Identity(),
        unit(wide, filters, 1),
    )
    return Sum([block, nn.Identity()]) if stride == 1 and inputs == filters else block


def mobilenet_v2() -> nn.Module:
    layers = [unit(3, 32, 3, nn.ReLU6(), stride=2), inverted((32, 32, 16), 3, 1, nn.ReLU6, False)]
    inputs = 16
    for filters, count, stride in [
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ]:
        for number in range(count):
            widths, inputs = (inputs, 6 * inputs, filters), filters
            layers.append(inverted(widths, 3, 1 if number else stride, nn.ReLU6, False))
    return nn.Sequential(*layers, unit(320, 1280, 1, nn.ReLU6()), *classifier(1280))


def mobilenet_v3_small() -> nn.Module:
    layers, inputs = [unit(3, 16, 3, nn.Hardswish(), stride=2)], 16
    stages = [
        (16, 16, 3, 2),
        (72, 24, 3, 2),
        (88, 24, 3, 1),
        (96, 40, 5, 2),
        *[(240, 40, 5, 1)] * 2,
    ]
    stages += [(120, 48, 5, 1), (144, 48, 5, 1), (288, 96, 5, 2), *[(576, 96, 5, 1)] * 2]
    for wide, filters, size, stride in stages:
        kind = nn.ReLU if size == 3 else nn.Hardswish
        layers.append(inverted((inputs, wide, filters), size, stride, kind, filters != 24))
        inputs = filters
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(576, 1024), nn.Hardswish()
    return nn.Sequential(*layers, unit(96, 576, 1, nn.Hardswish()), *head, nn.Linear(1024, 1000))


def export(model: Callable[[], nn.Module], batch: int, path: Path) -> Path:
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # the newer exporter needs a package
        torch.onnx.export(model().eval(), torch.zeros(batch, 3, 224, 224), path, dynamo=False)
    return path
