"""Learning rates that change with the step, counted from 0 over all of a Trainer's calls.

Any function of the step serves as well. It is called ahead of time, so must depend on nothing else.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

from jitnet.support import Fixed
from jitnet.support.arguments import function, real, whole

__all__ = ["Cosine", "Exponential", "Inverse", "OneCycle", "Polynomial", "Step", "WarmUp"]

Rate: TypeAlias = float | Callable[[int], float]
MOST_STEPS = 2**62


def checked_rate(lr: Rate, name: str) -> Rate:
    if isinstance(lr, type):
        raise TypeError(f"{name} is the class {lr.__name__}; call it to make a schedule.")
    return function(lr, name, "step") if callable(lr) else real(lr, name, least=0)


def _eased(start: float, end: float, progress: float) -> float:
    """Go from start to end along half a cosine, and stay there."""
    return end + (start - end) * (1 + math.cos(math.pi * min(progress, 1))) / 2


class Step(Fixed):
    """A learning rate that falls in stairs: `lr` * `gamma` ** (step // `every`).

    >>> optimizer = jn.SGD(jn.schedules.Step(0.1, 100, gamma=0.5))
    >>> [optimizer.lr(step) for step in (0, 99, 100, 200)]
    [0.1, 0.1, 0.05, 0.025]
    """

    def __init__(self, lr: float, every: int, *, gamma: float = 0.1) -> None:
        self.lr = real(lr, "Step: lr", least=0)
        self.every = whole(every, "Step: every", most=MOST_STEPS)
        self.gamma = real(gamma, "Step: gamma", least=0)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        return self.lr * self.gamma ** (step // self.every)


class Exponential(Fixed):
    """A learning rate that starts at `lr`, and is multiplied by `gamma` after every step.

    >>> round(jn.SGD(jn.schedules.Exponential(0.1, 0.999)).lr(1000), 3)
    0.037
    """

    def __init__(self, lr: float, gamma: float) -> None:
        self.lr = real(lr, "Exponential: lr", least=0)
        self.gamma = real(gamma, "Exponential: gamma", least=0)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        return self.lr * self.gamma**step


class Inverse(Fixed):
    """A learning rate that falls ever more slowly: `lr` / (1 + `gamma` * step) ** `power`.

    >>> jn.SGD(jn.schedules.Inverse(0.1, 0.01)).lr(100)
    0.05
    """

    def __init__(self, lr: float, gamma: float, *, power: float = 1.0) -> None:
        self.lr = real(lr, "Inverse: lr", least=0)
        self.gamma = real(gamma, "Inverse: gamma", least=0)
        self.power = real(power, "Inverse: power", least=0)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        return self.lr / math.pow(1 + self.gamma * step, self.power)


class Polynomial(Fixed):
    """A learning rate that goes from `lr` to `end` as (1 - step / `steps`) ** `power`, and stays.

    >>> optimizer = jn.SGD(jn.schedules.Polynomial(0.1, 1000))
    >>> [optimizer.lr(step) for step in (0, 500, 1000, 2000)]
    [0.1, 0.05, 0.0, 0.0]
    """

    def __init__(self, lr: float, steps: int, *, power: float = 1.0, end: float = 0.0) -> None:
        self.lr = real(lr, "Polynomial: lr", least=0)
        self.steps = whole(steps, "Polynomial: steps", most=MOST_STEPS)
        self.power = real(power, "Polynomial: power", above=0)
        self.end = real(end, "Polynomial: end", least=0)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        return self.end + (self.lr - self.end) * math.pow(max(1 - step / self.steps, 0), self.power)


class Cosine(Fixed):
    """A learning rate that goes from `lr` to `end` along half a cosine of `steps`, and stays there.

    >>> optimizer = jn.Adam(jn.schedules.Cosine(0.01, 1000, end=0.002))
    >>> [round(optimizer.lr(step), 4) for step in (0, 500, 1000)]
    [0.01, 0.006, 0.002]
    """

    def __init__(self, lr: float, steps: int, *, end: float = 0.0) -> None:
        self.lr = real(lr, "Cosine: lr", least=0)
        self.steps = whole(steps, "Cosine: steps", most=MOST_STEPS)
        self.end = real(end, "Cosine: end", least=0)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        return _eased(self.lr, self.end, step / self.steps)


class OneCycle(Fixed):
    """A learning rate that rises from lr / 25 to `lr`, and then falls to lr / 250,000.

    The cycle lasts `steps`, and the rise takes the share `rise` of them. These are the rates of
    PyTorch's `OneCycleLR`. The momentum stays as it is.

    >>> optimizer = jn.Adam(jn.schedules.OneCycle(0.01, 1000))
    >>> [round(optimizer.lr(step), 4) for step in (0, 299, 999)]
    [0.0004, 0.01, 0.0]
    """

    def __init__(self, lr: float, steps: int, *, rise: float = 0.3) -> None:
        self.lr = real(lr, "OneCycle: lr", least=0)
        self.steps = whole(steps, "OneCycle: steps", most=MOST_STEPS)
        self.rise = real(rise, "OneCycle: rise", least=0, below=1)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        peak = max(self.rise * self.steps - 1, 0)
        if step < peak:
            return _eased(self.lr / 25, self.lr, step / peak)
        fall = self.steps - 1 - peak or 1  # a cycle of one step is all peak
        return _eased(self.lr, self.lr / 250_000, (step - peak) / fall)


class WarmUp(Fixed):
    """A learning rate that rises in a straight line over `steps`, and then is `lr`.

    That is a number, or a schedule whose own steps start when the rise ends.

    >>> optimizer = jn.AdamW(jn.schedules.WarmUp(jn.schedules.Cosine(0.01, 900), 100))
    >>> [round(optimizer.lr(step), 4) for step in (0, 49, 100, 550)]
    [0.0001, 0.005, 0.01, 0.005]
    """

    def __init__(self, lr: Rate, steps: int) -> None:
        self.lr = checked_rate(lr, "WarmUp: lr")
        self.steps = whole(steps, "WarmUp: steps", most=MOST_STEPS)

    def __call__(self, step: int) -> float:
        """Return the rate at this `step`, counted from 0."""
        rate = self.lr(max(step - self.steps, 0)) if callable(self.lr) else self.lr
        return rate * min((step + 1) / self.steps, 1)
