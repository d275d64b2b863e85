"""Optimizers, with PyTorch's formulas and defaults. The maths is in `kernels.step.rules`.

An optimizer holds only settings, all of which may be changed between steps. Its running moments
belong to the Trainer.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

from jitnet.kernels.step import updates
from jitnet.kernels.step.rules import Hyper
from jitnet.schedules import Rate, checked_rate
from jitnet.support import Configured, constructor_defaults
from jitnet.support.arguments import real

Betas = tuple[float, float]

_not_negative = functools.partial(real, least=0)
_fraction = functools.partial(real, least=0, below=1)


def _betas(betas: Any, name: str) -> Betas:
    if not isinstance(betas, tuple | list) or len(betas) != 2:
        raise TypeError(f"{name} must be two numbers, got {betas!r}.")
    return _fraction(betas[0], name), _fraction(betas[1], name)


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "lr": checked_rate,
    "betas": _betas,
    "eps": functools.partial(real, least=1e-37),
    **dict.fromkeys(("momentum", "alpha", "rho"), _fraction),
    **dict.fromkeys(("weight_decay", "lr_decay", "momentum_decay"), _not_negative),
}


class Optimizer(Configured):
    """`lr` is a number, or a function of the step. `weight_decay` covers every trainable array."""

    lr: Rate
    weight_decay: float
    _rule: ClassVar[updates.Rule]
    _decoupled: ClassVar[bool] = False

    def __setattr__(self, name: str, value: Any) -> None:
        kind, settings = type(self).__name__, constructor_defaults(type(self))
        if type(self).__module__ == __name__ and name not in settings:  # it would change nothing
            raise AttributeError(f"{kind} has no setting {name!r}, only {', '.join(settings)}.")
        checked = CHECKS[name](value, f"{kind}: {name}") if name in CHECKS else value
        super().__setattr__(name, checked)

    def _hyper(self) -> Hyper:
        raise NotImplementedError


class SGD(Optimizer):
    """Gradient descent, with momentum if asked."""

    _rule = updates.SGD

    def __init__(
        self, lr: Rate = 1e-3, *, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay

    def _hyper(self) -> Hyper:
        return Hyper(self.momentum, 0.0, 0.0, 0.0)


class Nesterov(SGD):
    """Momentum that looks ahead: PyTorch's `SGD(nesterov=True)`, and DL4J's `Nesterovs`."""

    _rule = updates.NESTEROV

    def __init__(
        self, lr: Rate = 1e-3, *, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        super().__init__(lr, momentum=momentum, weight_decay=weight_decay)


class Adam(Optimizer):
    """The mean gradient, over the root of the mean squared gradient."""

    _rule = updates.ADAM

    def __init__(
        self,
        lr: Rate = 1e-3,
        *,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr, self.betas, self.eps, self.weight_decay = lr, betas, eps, weight_decay

    def _hyper(self) -> Hyper:
        return Hyper(*self.betas, self.eps, 0.0)


class AdamW(Adam):
    """Adam, with a weight decay that bypasses the moments."""

    _decoupled = True

    def __init__(
        self,
        lr: Rate = 1e-3,
        *,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay)


class Adamax(Adam):
    """Adam, with the largest recent gradient in the place of the root mean square."""

    _rule = updates.ADAMAX

    def __init__(
        self,
        lr: Rate = 2e-3,
        *,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay)


class NAdam(Adam):
    """Adam with Nesterov's momentum."""

    _rule = updates.NADAM

    def __init__(
        self,
        lr: Rate = 2e-3,
        *,
        betas: Betas = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
    ) -> None:
        super().__init__(lr, betas=betas, eps=eps, weight_decay=weight_decay)
        self.momentum_decay = momentum_decay

    def _hyper(self) -> Hyper:
        return Hyper(*self.betas, self.eps, self.momentum_decay)


class Adagrad(Optimizer):
    """The gradient, over the root of the sum of all squared gradients so far."""

    _rule = updates.ADAGRAD

    def __init__(
        self,
        lr: Rate = 1e-2,
        *,
        lr_decay: float = 0.0,
        eps: float = 1e-10,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr, self.lr_decay, self.eps, self.weight_decay = lr, lr_decay, eps, weight_decay

    def _hyper(self) -> Hyper:
        return Hyper(0.0, 0.0, self.eps, self.lr_decay)


class Adadelta(Optimizer):
    """The gradient, scaled by the size of recent steps over that of recent gradients."""

    _rule = updates.ADADELTA

    def __init__(
        self, lr: Rate = 1.0, *, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0.0
    ) -> None:
        self.lr, self.rho, self.eps, self.weight_decay = lr, rho, eps, weight_decay

    def _hyper(self) -> Hyper:
        return Hyper(0.0, self.rho, self.eps, 0.0)


class RMSprop(Optimizer):
    """The gradient, over the root of the mean squared gradient. ConvNetJS calls it windowgrad."""

    _rule = updates.RMSPROP

    def __init__(
        self,
        lr: Rate = 1e-2,
        *,
        alpha: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        self.lr, self.alpha, self.eps = lr, alpha, eps
        self.momentum, self.weight_decay = momentum, weight_decay

    def _hyper(self) -> Hyper:
        return Hyper(self.momentum, self.alpha, self.eps, 0.0)
