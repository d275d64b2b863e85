"""The callback that saves a Trainer as it goes."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jitnet.data.batch import digest
from jitnet.errors import FormatError, warn
from jitnet.formats.native import container, models
from jitnet.formats.reading import Path, Record, as_path, field, opened
from jitnet.formats.writing import replacing, require_writable
from jitnet.support import Shape, arguments
from jitnet.training.callbacks import Callback, Logs, Watch, is_first_rank
from jitnet.training.trainer import Trainer


class Checkpoint(Callback):
    """A callback that saves the Trainer at `path`, a `.safetensors` file, for `load_trainer`.

    `keep` says which epoch the file holds. The "latest" is written after `every` epochs, and when
    `fit` ends, with what other callbacks have done to the Trainer, wherever they are in the list.
    The "best" is judged by `monitor` and `mode`, as in `EarlyStopping`. A resumed run, or a new
    Trainer of the trained net, has to beat the file's best.

    While another program keeps the file from being replaced, the Trainer waits in a spare file
    beside it, which a warning names.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam())
    >>> checkpoint = jn.Checkpoint("run.safetensors", every=2)
    >>> history = trainer.fit(np.eye(4), np.ones(4), epochs=3, callbacks=[checkpoint])
    >>> jn.load_trainer("run.safetensors").epochs
    3
    """

    _saves_trainer = True
    _spare: str | None = None

    def __init__(
        self,
        path: Path,
        *,
        keep: str = "latest",
        every: int = 1,
        monitor: str | None = None,
        mode: str | None = None,
    ) -> None:
        self.path = as_path(path)
        self.keep = arguments.choice(keep, "Checkpoint: keep", ["latest", "best"])
        self.every = arguments.whole(every, "Checkpoint: every")
        self.monitor, self.mode = monitor, mode
        if not self.path.lower().endswith(".safetensors"):
            raise ValueError(f"Checkpoint: path must end in .safetensors, got {self.path!r}.")
        if keep == "latest" and (monitor or mode):
            raise ValueError('Checkpoint: monitor and mode are for keep="best".')
        if keep == "best" and every != 1:
            raise ValueError('Checkpoint: every is for keep="latest".')
        self._start_anew()

    def _start_anew(self) -> None:
        self._watch, self._has_epochs = Watch(self.monitor, self.mode), False
        self._written: tuple[int, str] | None = None  # the weights' checksum, and the description
        self._notes: Record | None = None  # if the file is to hold the Trainer as it is now
        self._earlier: Record = {}

    def _judges_weights_by(self, default: str) -> str | None:
        return (self.monitor or default) if self.keep == "best" else None

    def on_fit_begin(self, trainer: Trainer) -> None:
        self._start_anew()
        models.describe(trainer)  # what cannot be saved should fail now, not after an epoch
        if is_first_rank(trainer):
            require_writable(self.path)
            self._earlier = self._best_in_file(trainer) if self.keep == "best" else {}

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        self._move_spare_into_place()
        self._has_epochs, self._notes = True, None
        if self.keep == "best":
            name = self._watch.name_in(logs)
            if name in self._earlier:
                self._watch.best = self._earlier.pop(name)
            if self._watch.improves(logs, of_weights=True):
                best = {name: float(self._watch.best)}
                self._notes = {"best": best, "best_on": _judged_on(trainer)}
        elif trainer.epochs % self.every == 0:
            self._notes = {}
        self._save(trainer)

    def on_fit_end(self, trainer: Trainer) -> None:
        self._move_spare_into_place()
        self._notes = {} if self.keep == "latest" and self._has_epochs else None
        self._save(trainer)

    def _on_settled(self, trainer: Trainer) -> None:
        # The best value was that of the weights in the file, so those must stay.
        if self.keep == "latest" or (self._written and self._written[0] == _digest_of(trainer)):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        """Write the file if it is due, unless it already holds just this."""
        if self._notes is None or not is_first_rank(trainer):
            return
        description, tensors = models.describe(trainer)
        contents = _digest_of(trainer), repr(description | self._notes)
        if contents != self._written:
            self._write(trainer, description | self._notes, tensors)
            self._written = contents

    def _write(self, trainer: Trainer, description: Record, tensors: container.Tensors) -> None:
        stem = os.path.splitext(os.path.realpath(self.path))[0]
        spare = f"{stem}.spare-{os.urandom(4).hex()}.safetensors"
        try:
            with replacing(self.path, spare) as file:
                container.write(file, description, tensors)
        except PermissionError:
            if not os.path.exists(spare):
                raise
            self._supersede_spare(spare)
            warn(
                f"Checkpoint: {self.path} cannot be replaced; another program may have it open. "
                f"Until it can, epoch {trainer.epochs} is kept in {spare}."
            )
        else:
            self._supersede_spare(None)

    def _supersede_spare(self, newer: str | None) -> None:
        if self._spare:
            with suppress(OSError):
                os.remove(self._spare)
        self._spare = newer

    def _move_spare_into_place(self) -> None:
        if self._spare:
            with suppress(PermissionError, FileNotFoundError):  # still open, or moved by the user
                os.replace(self._spare, os.path.realpath(self.path))
                self._spare = None

    def _best_in_file(self, trainer: Trainer) -> Record:
        """Return {monitor: value} if the file is from an earlier part of this net's training."""
        net = trainer.net
        if not trainer.epochs and any(part._is_as_drawn for part in net._parts):
            return {}
        newest = self._spare if self._spare and os.path.exists(self._spare) else self.path
        with suppress(FileNotFoundError, FormatError), opened(newest) as (_, file):
            description, tensors = container.read(file)
            has_trained = trainer.epochs or any(part._has_learned for part in net._parts)
            is_own = has_trained and field(field(description, "net", dict), "seed", int) == net.seed
            # A net that was loaded, or made of another's layers, is known by what it is scored on.
            has_same_data = description.get("best_on", "") == _judged_on(trainer)
            own_shapes = _shapes(models.describe(net)[1])
            if (is_own or has_same_data) and _shapes(tensors) == own_shapes:
                best = field(description, "best", dict, {})
                return {name: field(best, name, float) for name in best}
        return {}


def _digest_of(trainer: Trainer) -> int:
    return digest(trainer.net._params, trainer.net._state)


def _shapes(tensors: Mapping[str, Any]) -> dict[str, Shape]:
    return {name: each.shape for name, each in tensors.items() if name.startswith("params.")}


def _judged_on(trainer: Trainer) -> Any:
    """Return a fingerprint of the data on which this fit's callbacks judge the net."""
    return trainer._description()["judged_on"]
