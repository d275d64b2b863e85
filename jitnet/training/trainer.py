"""The trainer: a net, an optimizer, and the settings of a step."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from jitnet.data import Batch, Column
from jitnet.data.checks import is_data_without_targets, with_columns_of
from jitnet.errors import DivergenceError
from jitnet.graph import OUTPUT
from jitnet.net import Net
from jitnet.net.scaling import require_precision
from jitnet.support import arguments, pickles
from jitnet.support.arrays import are_indices
from jitnet.support.configured import Guarded
from jitnet.training.augment import Augment
from jitnet.training.callbacks import Callback, as_callbacks
from jitnet.training.fit import Fit
from jitnet.training.history import History
from jitnet.training.learner import Learner, StepSettings
from jitnet.training.optimizers import Optimizer
from jitnet.training.validation import as_metrics

if TYPE_CHECKING:
    from jitnet.training.ranks import Ranks

T = TypeVar("T")


def _mpi() -> Any:
    """Import what only a user with a communicator needs."""
    from jitnet.training import mpi

    return mpi


class Setting(Generic[T]):
    """An attribute of a Trainer, which is checked as it is set. Its learner's settings hold it."""

    def __init__(self, check: Callable[..., T], **options: Any) -> None:
        self.check = partial(check, **options)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, trainer: "Trainer | None", owner: type) -> T:
        return self if trainer is None else getattr(trainer._learner.settings, self.name)  # type: ignore[return-value]

    def __set__(self, trainer: "Trainer", value: T) -> None:
        setattr(trainer._learner.settings, self.name, self.check(value, self.name))


def _limit(value: Any, name: str) -> float | None:
    return None if value is None else arguments.real(value, name, above=0)


def _augment(value: Any, name: str) -> Augment | None:
    if not isinstance(value, Augment | None):
        raise TypeError(f"{name} must be a jn.Augment, got {value!r}.")
    return value


# What people who come from ConvNetJS or PyTorch try to set on a trainer.
SET_ELSEWHERE = {
    "lr": "trainer.optimizer.lr",
    "learning_rate": "trainer.optimizer.lr",
    "momentum": "trainer.optimizer.momentum",
    "weight_decay": "trainer.optimizer.weight_decay",
    "l1_decay": "trainer.l1, to l1_decay / batch_size",
    "l2_decay": "trainer.l2, to l2_decay / batch_size",
}


class Trainer(Guarded):
    """Trains a `net` with an `optimizer`, such as `jn.Adam()`.

    The other arguments are also attributes, and may be changed between steps.

    - `batch_size` is the number of rows in a step of `fit`.
    - `l1` and `l2` add the penalty `l1 * sum(|W|) + l2 / 2 * sum(W²)`, on weights only.
    - `clip_value` limits each element of the gradient, and `clip_norm` then limits its length.
    - `augment` is an `Augment`, which changes training images at random.
    - `convention` is the order of a step. "standard" is: mean gradient, penalty, clipping, the
      optimizer's rule. "dl4j-0.9" is: summed gradient, clipping, rule, penalty, and division by the
      rows.
    - `lazy` has a step update only those rows of embeddings, and of the weights of sparse inputs,
      that its batch used, as PyTorch's `SparseAdam` does.
    - `comm` is an mpi4py communicator, whose ranks then share each batch and train one model.

    >>> (x, y), (x_test, y_test) = jn.datasets.digits()
    >>> net = jn.Net(64, [jn.Rescale(1 / 16), jn.Dense(10)], loss="cross_entropy", seed=0)
    >>> history = jn.Trainer(net, jn.Adam(0.01), l2=1e-4).fit(x, y, epochs=20)
    >>> net.evaluate(x_test, y_test).accuracy > 0.9
    True
    """

    batch_size = Setting(arguments.whole)
    l1, l2 = Setting(arguments.real, least=0), Setting(arguments.real, least=0)
    clip_norm, clip_value, augment = Setting(_limit), Setting(_limit), Setting(_augment)
    convention = Setting(arguments.choice, known=("standard", "dl4j-0.9"))
    lazy = Setting(arguments.flag)

    _ranks: "Ranks | None" = None  # None unless there are several
    _comm: Any = None
    _set_instead: ClassVar[Mapping[str, str]] = SET_ELSEWHERE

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
        lazy: bool = False,
        comm: Any = None,
    ) -> None:
        if not isinstance(net, Net):
            raise TypeError(f"Trainer takes a Net, got {type(net).__name__}.")
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be one such as jn.Adam(lr=1e-3), got {optimizer!r}.")
        self._learner, self._fast_path = Learner(net, optimizer), FastPath(net)
        self.batch_size, self.l1, self.l2, self.convention = batch_size, l1, l2, convention
        self.clip_norm, self.clip_value, self.augment = clip_norm, clip_value, augment
        self.lazy, self.comm = lazy, comm

    def _description(self) -> dict[str, Any]:
        """Return all that a file or a pickle holds of it, as plain data and public objects."""
        learner = self._learner
        given = {"net": self.net, "optimizer": self.optimizer, **vars(learner.settings)}
        return given | learner.resume_point()

    def _restore(self, description: Mapping[str, Any]) -> None:
        """Become the Trainer of a description, and take its moments for its own."""
        point, names = dict(description), ("net", "optimizer", *vars(StepSettings()))
        Trainer.__init__(self, **{name: point.pop(name) for name in names if name in point})
        self._learner.resume(**point)

    def __getstate__(self) -> dict[str, Any]:
        """Keep its history and a subclass's attributes too, but no communicator."""
        made = "_learner", "_fast_path", "_comm", "_ranks"
        added = {name: value for name, value in vars(self).items() if name not in made}
        return added | {"history": self.history, pickles.DESCRIPTION: self._description()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state) if pickles.DESCRIPTION in state else pickles.old_trainer(state)
        description = state.pop(pickles.DESCRIPTION)
        self._restore(description | {"moments": np.array(description["moments"])})
        self.history = state.pop("history", self.history)
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "augment" and isinstance(value, Augment):
            value._require_images(self.net._signature)
        super().__setattr__(name, value)

    @property
    def net(self) -> Net:
        """The net that it trains."""
        return self._learner.net

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer, whose settings, such as `lr`, may be changed between steps."""
        return self._learner.optimizer

    @property
    def history(self) -> History:
        """That of the last `fit`, even one that an exception ended."""
        return self._learner.history

    @history.setter
    def history(self, history: History) -> None:
        self._learner.history = history

    @property
    def comm(self) -> Any:
        """The MPI communicator, or None. All its ranks set it together, and get rank 0's model."""
        return self._comm

    @comm.setter
    def comm(self, comm: Any) -> None:
        if comm is not None or self._comm is not None:
            with self._training_lock():
                self._ranks, self._comm = _mpi().join(self._learner, comm), comm

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return self._learner.steps

    @property
    def epochs(self) -> int:
        """The number of epochs so far."""
        return self._learner.epochs

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        validation: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: Any = None,
        mask: Any = None,
        callbacks: Iterable[Callback | Callable[..., Any]] = (),
        progress: bool | None = None,
        metrics: Iterable[str] = (),
    ) -> History:
        """Train for some more `epochs`, and return their `History`.

        - `x` is (n, *input_shape), and `y` is (n,) labels or (n, *output_shape) targets. If no loss
          takes a target, y is None. Otherwise, without y, x is a re-iterable of batches, each
          `(x, y)`, `(x, y, sample_weight)` or `(x, y, sample_weight, mask)`.
        - `validation` is scored after each epoch. It is one such batch, a re-iterable of them, or
          the fraction of x to hold out. A fraction's rows follow from the data alone: each class
          gives its share, and overlapping windows of a series are split by time.
        - `metrics`, such as "auc", are measured on it, and logged as "val_auc".
        - `shuffle` puts the rows in a new order for each epoch. Without it, a fraction holds out
          the last rows.
        - `sample_weight`, (n,), multiplies each sample's loss. So does `class_weight`, which maps
          labels to weights or is "balanced".
        - `mask`, shaped like the outputs, multiplies each one's term of the loss. A sample, pixel
          or step that it leaves out altogether is not counted in the mean.
        - `callbacks` lists `Callback` objects, or functions of (trainer, logs).
        - `progress` shows a bar. It is by default on in a terminal or a notebook.

        For named inputs and outputs, x, y, the weights and the mask are dicts by name, or frames
        with a column for each.

        >>> x = np.random.default_rng(0).normal(size=(100, 4))
        >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam())
        >>> list(trainer.fit(x, x.sum(axis=1), epochs=5, validation=0.2, metrics=["r2"]))
        ['loss', 'val_loss', 'val_r2', 'lr']
        """
        new_fit = partial(_mpi().SharedFit, self._ranks) if self._ranks else Fit
        with self._ranks or contextlib.nullcontext(), self._training_lock():
            self.net._require_loss()
            self.net._begin_training()
            epochs = arguments.whole(epochs, "epochs", least=0)
            names = as_metrics(metrics, validation is not None or bool(self._ranks))
            fit = new_fit(self, self._learner, epochs, as_callbacks(callbacks), progress, names)
            if y is not None or is_data_without_targets(self.net._signature, x):
                require_precision(self.net, x, y)
                arrays = x, y, sample_weight, mask
                fit.train_on_arrays(arrays, class_weight, validation, bool(shuffle))
            elif sample_weight is not None or mask is not None:
                raise ValueError("Without y, sample_weight and mask belong in each batch.")
            else:
                fit.train_on_batches(x, class_weight, validation)
        return self.history

    def step(self, x: Any, y: Any, *, sample_weight: Any = None, mask: Any = None) -> float:
        """Make one update on this batch, and return its mean loss plus penalty from before it.

        `x`, `y`, `sample_weight` and `mask` are as in `fit`. All their rows make one batch,
        whatever the `batch_size`.

        >>> trainer = jn.Trainer(jn.Net(1, [jn.Dense(1, init=0.0)], loss="mse"), jn.SGD(0.125))
        >>> [trainer.step([[1]], [2]) for _ in range(3)]
        [4.0, 1.0, 0.25]
        """
        learner, fast_path = self._learner, self._fast_path
        if self._ranks:
            with self._ranks, self._training_lock():
                self.net._begin_training()
                return float(_mpi().step(learner, self._ranks, x, y, sample_weight, mask))
        with self._training_lock():
            learner.net._begin_training()
            plain = sample_weight is None and mask is None and learner.settings.augment is None
            if plain and fast_path.admits(x, y):
                try:
                    rows = len(x)
                    return learner.step(learner.program_for(fast_path.columns, rows, rows), (x, y))
                except DivergenceError:
                    pass  # Nothing has changed. The long way tells bad data from divergence.
            batch, net = learner.checked(x, y, sample_weight, mask), learner.net
            if not learner.steps:
                require_precision(net, x, y)
                net._set_signature(with_columns_of(net._signature, x, y))
            program = learner.program_for(batch.columns_for(batch.rows), batch.rows, batch.rows)
            if plain and program.is_compiled:  # a user's layer must never see a NaN
                fast_path.remember(x, y, batch)
            return learner.step(program, batch.arrays)

    def apply_gradients(self) -> None:
        """Make one update from `net.grads`, as `backward` or you have left them.

        The penalty, clipping and the optimizer's rule apply as in `step`, and the net needs no
        loss. Under MPI, the update follows the mean of all ranks' gradients.

        >>> net = jn.Net(2, [jn.Dense(1, init=1.0, bias=False)])
        >>> net.grads = [1, -1]
        >>> jn.Trainer(net, jn.SGD(0.5)).apply_gradients()
        >>> print(net.params)
        [0.5 1.5]
        """
        with self._ranks or contextlib.nullcontext(), self._training_lock():
            if self.lazy:
                raise ValueError(
                    "apply_gradients has no batch to tell it which rows a lazy step should update. "
                    "Use step, or set trainer.lazy = False for this call."
                )
            self.net._begin_training()
            if self._ranks:
                _mpi().average_gradients(self._learner, self._ranks)
            self._learner.apply_gradients()

    def stop(self) -> None:
        """Have the running `fit` close its epoch and return. For callbacks and other threads."""
        self._learner.is_stopping = True

    def _training_lock(self) -> threading.Lock:
        """Return the net's lock. Used directly by `with`, no Ctrl-C can leave it held."""
        lock = self._learner.net._training_lock
        if lock.locked():
            raise RuntimeError("This net is already being trained, by another thread or by fit.")
        return lock


class FastPath:
    """Lets through arrays of the same types and sample shapes as some that passed every check.

    In a loop over `step`, checking a small batch would rival training on it. Only these arrays'
    values can be wrong. Labels are checked here, and the kernels that gather a batch stop at
    anything that is not finite.
    """

    def __init__(self, net: Net) -> None:
        self._net, self._kind, self._depth = net, None, 0
        self.columns: tuple[Column, ...] = ()

    def remember(self, x: Any, y: Any, checked: Batch) -> None:
        kind, net = _kind_of(x, y), self._net
        if kind is None or net.classes is not None or not net._array_shape:
            return
        if x.shape != checked.arrays[0].shape:
            return
        if checked.columns[1].role == "labels":
            is_quick_to_check = y.dtype.kind in "iu"
        else:
            is_quick_to_check = net.loss._target_range == (-np.inf, np.inf)
        if is_quick_to_check:
            self._kind, self.columns, self._depth = kind, checked.columns, net.output_shape[-1]

    def admits(self, x: Any, y: Any) -> bool:
        if not self.columns or _kind_of(x, y) != self._kind:
            return False
        if not 0 < len(x) == len(y) or self._net._signature.heads[OUTPUT].classes:
            return False
        return self.columns[1].role == "y" or are_indices(y, self._depth)


def _kind_of(x: Any, y: Any) -> Any:
    if type(x) is type(y) is np.ndarray and x.ndim and y.ndim and x.dtype != object != y.dtype:
        return x.shape[1:], x.dtype, y.shape[1:], y.dtype
    return None
