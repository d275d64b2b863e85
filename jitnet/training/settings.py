"""The settings of a training step, each checked as it is set."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jitnet.kernels.step.updates import Shaping
from jitnet.support import arguments
from jitnet.training.augment import Augment
from jitnet.training.optimizers import Optimizer


def _limit(value: Any, name: str) -> float | None:
    return None if value is None else arguments.real(value, name, above=0)


def _augment(value: Any, name: str) -> Augment | None:
    if not isinstance(value, Augment | None):
        raise TypeError(f"{name} must be a jn.Augment, got {value!r}.")
    return value


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "batch_size": arguments.whole,
    **dict.fromkeys(("l1", "l2"), functools.partial(arguments.real, least=0)),
    **dict.fromkeys(("clip_norm", "clip_value"), _limit),
    "augment": _augment,
    "convention": functools.partial(arguments.choice, known=("standard", "dl4j-0.9")),
    "lazy": arguments.flag,
}


@dataclass
class StepSettings:
    batch_size: int = 32
    l1: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    clip_value: float | None = None
    augment: Augment | None = None
    convention: str = "standard"
    lazy: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, CHECKS[name](value, name))

    def shaping(self, optimizer: Optimizer, rows: int) -> Shaping:
        decay, standard = optimizer.weight_decay, self.convention == "standard"
        return Shaping(
            self.l1,
            self.l2,
            self.clip_value or math.inf,
            self.clip_norm or math.inf,
            *((0.0, decay) if optimizer._decoupled else (decay, 0.0)),
            gain=1 if standard else rows,
            early=1 if standard else 0,
        )
