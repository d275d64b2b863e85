"""Optimizers, with PyTorch's formulas and defaults. The maths is in `kernels.step.rules`.

An optimizer holds only settings, all of which may be changed between steps. Its running moments
belong to the Trainer.
"""

import functools
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from jitnet.kernels.step import updates
from jitnet.kernels.step.rules import Hyper
from jitnet.schedules import Rate, checked_rate
from jitnet.support import Configured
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
    _set_instead: ClassVar[Mapping[str, str]] = {"learning_rate": "lr"}

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(self).__name__
        checked = CHECKS[name](value, f"{kind}: {name}") if name in CHECKS else value
        super().__setattr__(name, checked)

    def _hyper(self) -> Hyper:
        raise NotImplementedError


@dataclass(repr=False, eq=False)
class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    `lr` is the learning rate: a number, or a function of the step, as in `jitnet.schedules`.
    `momentum` is the share of the last direction that is added to the gradient. `weight_decay`
    times each trainable parameter is added to its gradient. All may be changed between steps.

    >>> net = jn.Net(1, [jn.Dense(1, init=1.0, bias=False)], loss="mse")
    >>> score = jn.Trainer(net, jn.SGD(0.125)).step([[1]], [0])  # the gradient is 2
    >>> print(net.params)
    [0.75]
    """

    lr: Rate = 1e-3
    _: KW_ONLY
    momentum: float = 0.0
    weight_decay: float = 0.0
    _rule = updates.SGD

    def _hyper(self) -> Hyper:
        return Hyper(self.momentum, 0.0, 0.0, 0.0)


@dataclass(repr=False, eq=False)
class Nesterov(SGD):
    """Momentum that looks ahead: PyTorch's `SGD(nesterov=True)`, and DL4J's `Nesterovs`.

    `lr`, `momentum` and `weight_decay` are as in `SGD`.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Nesterov(0.01))
    >>> trainer.optimizer.momentum
    0.9
    """

    _: KW_ONLY
    momentum: float = 0.9
    _rule = updates.NESTEROV


@dataclass(repr=False, eq=False)
class Adam(Optimizer):
    """The usual optimizer: the mean gradient, over the root of the mean squared gradient.

    `lr` is the learning rate: a number, or a function of the step, as in `jitnet.schedules`.
    `betas` are the shares of those two running means that each step keeps, and `eps` is added to
    the root. `weight_decay` times each trainable parameter is added to its gradient.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam(0.01))
    >>> trainer.optimizer.lr /= 2  # any setting may be changed between steps
    >>> trainer.optimizer
    Adam(lr=0.005)
    """

    lr: Rate = 1e-3
    _: KW_ONLY
    betas: Betas = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    _rule = updates.ADAM

    def _hyper(self) -> Hyper:
        return Hyper(*self.betas, self.eps, 0.0)


@dataclass(repr=False, eq=False)
class AdamW(Adam):
    """Adam, with a weight decay that bypasses the running means.

    Each step shrinks every trainable parameter by the share `lr` * `weight_decay`. `betas` and
    `eps` are as in `Adam`.

    >>> jn.AdamW(jn.schedules.Cosine(0.003, 1000), weight_decay=0.1)
    AdamW(lr=Cosine(0.003, 1000), weight_decay=0.1)
    """

    _: KW_ONLY
    weight_decay: float = 0.01
    _decoupled = True


@dataclass(repr=False, eq=False)
class Adamax(Adam):
    """Adam, with the largest recent gradient in the place of the root mean square.

    Each step keeps the second of `betas` as a share of that maximum. `lr`, `eps` and `weight_decay`
    are as in `Adam`.

    >>> jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adamax()).optimizer.lr
    0.002
    """

    lr: Rate = 2e-3
    _rule = updates.ADAMAX


@dataclass(repr=False, eq=False)
class NAdam(Adam):
    """Adam with Nesterov's momentum.

    The momentum rises from half the first of `betas` to all of it, the sooner the larger
    `momentum_decay` is. `lr`, `eps` and `weight_decay` are as in `Adam`.

    >>> jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.NAdam(0.01)).optimizer
    NAdam(lr=0.01)
    """

    lr: Rate = 2e-3
    _: KW_ONLY
    momentum_decay: float = 4e-3
    _rule = updates.NADAM

    def _hyper(self) -> Hyper:
        return Hyper(*self.betas, self.eps, self.momentum_decay)


@dataclass(repr=False, eq=False)
class Adagrad(Optimizer):
    """An optimizer that divides the gradient by the root of the sum of all its squares so far.

    `eps` is added to that root. The rate `lr` is divided by 1 + step * `lr_decay`, and
    `weight_decay` is as in `SGD`.

    >>> jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adagrad(0.1)).optimizer
    Adagrad(lr=0.1)
    """

    lr: Rate = 1e-2
    _: KW_ONLY
    lr_decay: float = 0.0
    eps: float = 1e-10
    weight_decay: float = 0.0
    _rule = updates.ADAGRAD

    def _hyper(self) -> Hyper:
        return Hyper(0.0, 0.0, self.eps, self.lr_decay)


@dataclass(repr=False, eq=False)
class Adadelta(Optimizer):
    """An optimizer that scales by the size of recent steps over that of recent gradients.

    The sizes are roots of running mean squares plus `eps`, and each step keeps the share `rho` of
    those means. `lr` and `weight_decay` are as in `SGD`.

    >>> jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adadelta(rho=0.95)).optimizer
    Adadelta(rho=0.95)
    """

    lr: Rate = 1.0
    _: KW_ONLY
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0
    _rule = updates.ADADELTA

    def _hyper(self) -> Hyper:
        return Hyper(0.0, self.rho, self.eps, 0.0)


@dataclass(repr=False, eq=False)
class RMSprop(Optimizer):
    """An optimizer that divides the gradient by the root of its mean square.

    Each step keeps the share `alpha` of that running mean, and `eps` is added to the root. `lr`,
    `momentum` and `weight_decay` are as in `SGD`. ConvNetJS calls it windowgrad.

    >>> jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.RMSprop(0.001)).optimizer
    RMSprop(lr=0.001)
    """

    lr: Rate = 1e-2
    _: KW_ONLY
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0.0
    weight_decay: float = 0.0
    _rule = updates.RMSPROP

    def _hyper(self) -> Hyper:
        return Hyper(self.momentum, self.alpha, self.eps, 0.0)
