"""The trainer: a net, an optimizer, and the settings of a step."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from numpy.typing import ArrayLike

from jitnet import arguments
from jitnet.kernels.clock import CURSOR, STEP
from jitnet.kernels.updates import Shaping
from jitnet.net import Net
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback, as_callbacks
from jitnet.training.data import Format, checked_data
from jitnet.training.fit import Fit
from jitnet.training.history import History
from jitnet.training.optimizers import Optimizer
from jitnet.training.step import Recipe, Step
from jitnet.training.stepper import Stepper

__all__ = ["Trainer"]


def _limit(value: Any, name: str) -> float | None:
    return None if value is None else arguments.real(value, name, above=0)


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "batch_size": arguments.whole,
    "convention": functools.partial(arguments.choice, known=("standard", "dl4j-0.9")),
    **dict.fromkeys(("l1", "l2"), functools.partial(arguments.real, least=0)),
    **dict.fromkeys(("clip_norm", "clip_value"), _limit),
}


class Trainer:
    """Trains a net. The keyword settings are attributes, and may be changed between steps.

    The penalty is `l1 * sum(|W|) + l2 / 2 * sum(W²)`, on weights only. Under the "standard"
    `convention` a step is: mean gradient, penalty, clipping, the optimizer's rule. Under
    "dl4j-0.9" it is: summed gradient, clipping, rule, penalty, and division by the rows.
    """

    def __init__(
        self,
        net: Net,
        optimizer: Optimizer,
        *,
        batch_size: int = 32,
        l1: float = 0.0,
        l2: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        augment: Augment | None = None,
        convention: str = "standard",
    ) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"Trainer takes a Net, got {type(net).__name__}.")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be one such as jn.Adam(lr=1e-3), got {optimizer!r}.")
        net._required_loss()
        self._net, self._optimizer = net, optimizer
        self.batch_size, self.l1, self.l2, self.convention = batch_size, l1, l2, convention
        self.clip_norm, self.clip_value, self.augment = clip_norm, clip_value, augment
        self.history = History()  # of the last `fit`, even one that an exception ended
        self._stepper = Stepper(net, optimizer._rule.moments)
        self._epochs, self._stopping = 0, False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "augment" and value is not None:
            if not isinstance(value, Augment):
                raise TypeError(f"augment must be a jn.Augment, got {value!r}.")
            if len(self._net.input_shape) < 3 or math.prod(self._net.output_shape[:-1]) > 1:
                raise ValueError("augment needs a net that takes images and does not give images.")
        super().__setattr__(name, CHECKS[name](value, name) if name in CHECKS else value)

    @property
    def net(self) -> Net:
        return self._net

    @property
    def optimizer(self) -> Optimizer:
        return self._optimizer

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return int(self._stepper.clock[STEP])

    @property
    def epochs(self) -> int:
        """The number of epochs so far."""
        return self._epochs

    def fit(
        self,
        x: ArrayLike | Iterable[Any],
        y: ArrayLike | None = None,
        *,
        epochs: int = 1,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        shuffle: bool = True,
        sample_weight: ArrayLike | None = None,
        class_weight: Mapping[Any, float] | ArrayLike | None = None,
        mask: ArrayLike | None = None,
        callbacks: Iterable[Callback | Callable[..., Any]] = (),
        progress: bool | None = None,
    ) -> History:
        """Train for some more epochs, and return their history.

        Without y, x is a re-iterable of batches, each `(x, y)`, `(x, y, sample_weight)` or
        `(x, y, sample_weight, mask)`. `class_weight` maps labels to weights, or is "balanced".
        `progress` is by default on in a terminal or a notebook.
        """
        epochs = arguments.whole(epochs, "epochs", least=0)
        with self._alone():
            run = Fit(self, epochs, as_callbacks(callbacks), progress)
            if y is not None:
                run.on_arrays(x, y, sample_weight, mask, class_weight, validation, bool(shuffle))
            elif sample_weight is not None or mask is not None:
                raise ValueError("Without y, sample_weight and mask belong in each batch.")
            else:
                run.on_batches(x, class_weight, validation)
        return self.history

    def step(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        mask: ArrayLike | None = None,
    ) -> float:
        """Make one update on this batch, and return its score from before the update."""
        net = self._net
        data = checked_data(net, net.classes, self.augment, x, y, sample_weight, mask)
        with self._alone():
            step = self._step_for(len(data.x), data.format)
            self._stepper.clock[CURSOR] = 0
            with step.reading(data.converted()):
                self._stepper.burst(step, self._optimizer.lr, 1, lambda record: None)
            return float(step.record[0, 1])

    def stop(self) -> None:
        """Have the running `fit` close its epoch and return. Callbacks and threads may call this."""
        self._stopping = True

    @contextmanager
    def _alone(self) -> Iterator[None]:
        lock = self._net._training_lock
        if lock.locked():
            raise RuntimeError("This net is already being trained, by another thread or by fit.")
        with lock:
            yield

    def _step_for(self, rows: int, format: Format) -> Step:
        optimizer, standard = self._optimizer, self.convention == "standard"
        decay = optimizer.weight_decay
        shaping = Shaping(
            self.l1,
            self.l2,
            self.clip_value or math.inf,
            self.clip_norm or math.inf,
            *((0.0, decay) if optimizer._decoupled else (decay, 0.0)),
            gain=1 if standard else rows,
            early=1 if standard else 0,
        )
        layers = tuple(
            (p.trainable, p.lr_multiplier, p.penalty_multiplier) for p in self._net._parts
        )
        recipe = Recipe(
            rows, format, optimizer._rule, optimizer._hyper(), shaping, self.augment, layers
        )
        return self._stepper.step_for(recipe)
