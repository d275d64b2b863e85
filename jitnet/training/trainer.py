"""The trainer: a net, an optimizer, and the settings of a step."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jitnet.errors import DivergenceError
from jitnet.kernels.step.updates import Shaping
from jitnet.net import Net
from jitnet.net.inference import IN_TURN
from jitnet.runtime.clock import CURSOR, FIRST_ROW, STEP
from jitnet.support import arguments
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback, as_callbacks
from jitnet.training.data import Data, Format, checked_data
from jitnet.training.fit import Fit
from jitnet.training.history import History
from jitnet.training.optimizers import Optimizer
from jitnet.training.step import Recipe, Step
from jitnet.training.stepper import Stepper
from jitnet.training.tray import Tray
from jitnet.training.update import Settings

if TYPE_CHECKING:
    from jitnet.training.mpi.ranks import Ranks

__all__ = ["Trainer"]


def _mpi() -> Any:
    """Import what only a user with a communicator needs."""
    from jitnet.training.mpi import fit as mpi

    return mpi


def _limit(value: Any, name: str) -> float | None:
    return None if value is None else arguments.real(value, name, above=0)


CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "batch_size": arguments.whole,
    "convention": functools.partial(arguments.choice, known=("standard", "dl4j-0.9")),
    **dict.fromkeys(("l1", "l2"), functools.partial(arguments.real, least=0)),
    **dict.fromkeys(("clip_norm", "clip_value"), _limit),
}
# What people who come from ConvNetJS or PyTorch try to set on a trainer.
SET_ELSEWHERE = {
    "lr": "trainer.optimizer.lr",
    "learning_rate": "trainer.optimizer.lr",
    "momentum": "trainer.optimizer.momentum",
    "weight_decay": "trainer.optimizer.weight_decay",
    "l1_decay": "trainer.l1, to l1_decay / batch_size",
    "l2_decay": "trainer.l2, to l2_decay / batch_size",
}


class Trainer:
    """Trains a net. The keyword settings are attributes, and may be changed between steps.

    The penalty is `l1 * sum(|W|) + l2 / 2 * sum(W²)`, on weights only. Under the "standard"
    `convention` a step is: mean gradient, penalty, clipping, the optimizer's rule. Under
    "dl4j-0.9" it is: summed gradient, clipping, rule, penalty, and division by the rows.

    With `comm`, an mpi4py communicator, its ranks share each batch and train one model.
    """

    _ranks: "Ranks | None" = None  # None unless there are several
    _comm: Any = None
    _tray: Tray | None = None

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
        comm: Any = None,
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
        self._stepper = Stepper(net, optimizer._rule)
        self._epochs, self._stopping = 0, False
        self.comm = comm

    def __getstate__(self) -> dict[str, Any]:
        rebuilt, update = ("_comm", "_ranks", "_tray", "_stepper"), self._stepper.update
        kept = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return kept | {"_progress": (update.moments, self.steps, update.missed_steps)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if old := vars(self).get("_stepper"):  # as the first release pickled it
            self._progress = old.moments, int(old.clock[STEP]), None
        moments, *counts = vars(self).pop("_progress")
        self._stepper = Stepper(self._net, self._optimizer._rule)
        self._stepper.update.moments[...] = moments
        self._stepper.update.resume(*counts)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in SET_ELSEWHERE:  # it would change nothing
            raise AttributeError(f"A Trainer has no {name}; set {SET_ELSEWHERE[name]}.")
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
    def comm(self) -> Any:
        """The MPI communicator, or None. All its ranks set it together, and get rank 0's model."""
        return self._comm

    @comm.setter
    def comm(self, comm: Any) -> None:
        if comm is not None or self._comm is not None:
            with self._free_lock():
                ranks = None if comm is None else _mpi().join(self, comm)
                self._stepper.forget_programs()
                self._stepper.clock[FIRST_ROW] = 0
                self._comm, self._ranks = comm, ranks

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
        kind = _mpi().SharedFit if self._ranks else Fit
        with self._ranks or contextlib.nullcontext(), self._free_lock():
            epochs = arguments.whole(epochs, "epochs", least=0)
            run = kind(self, epochs, as_callbacks(callbacks), progress)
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
        if self._ranks:
            with self._ranks, self._free_lock():
                return float(_mpi().step(self, self._ranks, x, y, sample_weight, mask))
        with self._free_lock():
            net, tray = self._net, self._tray
            plain = sample_weight is None and mask is None and self.augment is None
            if plain and tray and tray.take(x, y):
                try:
                    return float(self._step_on(tray.data, np.shape(x)[0]).record[0, 1])
                except DivergenceError:
                    pass  # Nothing has changed. The long way tells bad data from divergence.
            data = checked_data(net, net.classes, self.augment, x, y, sample_weight, mask)
            step = self._step_on(data.converted(), len(data.x))
            if plain and step.program.is_compiled:  # a user's layer must never see a NaN
                self._tray = Tray.after(net, x, y, data)
            return float(step.record[0, 1])

    def stop(self) -> None:
        """Have the running `fit` close its epoch and return. For callbacks and other threads."""
        self._stopping = True

    def _free_lock(self) -> threading.Lock:
        """Return the net's lock. Used directly by `with`, no Ctrl-C can leave it held."""
        lock = self._net._training_lock
        if lock.locked():
            raise RuntimeError("This net is already being trained, by another thread or by fit.")
        return lock

    def _step_on(self, batch: Data, rows: int) -> Step:
        step = self._step_for(rows, batch.format)
        self._stepper.clock[CURSOR] = 0
        self._stepper.burst(step, batch, IN_TURN, self._optimizer.lr)
        return step

    def _step_for(self, rows: int, format: Format) -> Step:
        return self._stepper.step_for(self._recipe(rows, format, rows), Step)

    def _recipe(self, rows: int, format: Format, own_rows: int) -> Recipe:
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
        layers = self._layer_settings()
        self._stepper.update.adopt(Settings(shaping, optimizer._hyper(), layers))
        flags = self._net.winograd, *[layer[0] for layer in layers]
        return Recipe(rows, format, self.clip_norm is not None, self.augment, flags, own_rows)

    def _layer_settings(self) -> tuple[tuple[bool, float, float], ...]:
        return tuple(
            [(p.trainable, p.lr_multiplier, p.penalty_multiplier) for p in self._net._parts]
        )
