"""The callback that saves a Trainer as it goes."""

import os
from contextlib import suppress

from jitnet.errors import FormatError, warn
from jitnet.formats.atomic import replacing, require_writable
from jitnet.formats.native import container, models
from jitnet.formats.reading import Path, Record, as_path, field, opened
from jitnet.support import arguments
from jitnet.training.callbacks import Callback, Logs, Watch
from jitnet.training.trainer import Trainer


class Checkpoint(Callback):
    """A callback that saves the Trainer at `path`, a `.safetensors` file, for `load_trainer`.

    `keep` says which epoch the file holds. The "latest" is written after `every` epochs, and when
    `fit` ends. The "best" is judged by `monitor` and `mode`, as in `EarlyStopping`; a resumed run
    has to beat the file's best.

    While another program keeps the file from being replaced, the Trainer waits in a spare file
    beside it, which a warning names.

    >>> trainer = jn.Trainer(jn.Net(4, [jn.Dense(1)], loss="mse"), jn.Adam())
    >>> checkpoint = jn.Checkpoint("run.safetensors", every=2)
    >>> history = trainer.fit(np.eye(4), np.ones(4), epochs=3, callbacks=[checkpoint])
    >>> jn.load_trainer("run.safetensors").epochs
    3
    """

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
        self._watch = Watch(monitor, mode)
        self._earlier: Record = {}
        self._unsaved = False

    def _judges_weights_by(self, default: str) -> str | None:
        return (self.monitor or default) if self.keep == "best" else None

    def on_fit_begin(self, trainer: Trainer) -> None:
        self._watch, self._unsaved = Watch(self.monitor, self.mode), False
        models.describe(trainer)  # what cannot be saved should fail now, not after an epoch
        if _writes(trainer):
            require_writable(self.path)
            resumed = self.keep == "best" and trainer.epochs > 0
            self._earlier = self._best_in_file(trainer) if resumed else {}

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        self._move_spare_into_place()
        if self.keep == "latest":
            self._unsaved = True
            if trainer.epochs % self.every == 0:
                self._write(trainer, {})
            return
        name = self._watch.name_in(logs)
        if name in self._earlier:
            self._watch.best = self._earlier.pop(name)
        if self._watch.improves(logs, of_weights=True):
            self._write(trainer, {"best": {name: float(self._watch.best)}})

    def on_fit_end(self, trainer: Trainer) -> None:
        self._move_spare_into_place()
        if self._unsaved:
            self._write(trainer, {})

    def _write(self, trainer: Trainer, notes: Record) -> None:
        self._unsaved = False
        if not _writes(trainer):
            return
        description, tensors = models.describe(trainer)
        stem = os.path.splitext(os.path.realpath(self.path))[0]
        spare = f"{stem}.spare-{os.urandom(4).hex()}.safetensors"
        try:
            with replacing(self.path, spare) as file:
                container.write(file, description | notes, tensors)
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
        """Return {monitor: value} if the file is from an earlier part of this trainer's run."""
        newest = self._spare if self._spare and os.path.exists(self._spare) else self.path
        with suppress(FileNotFoundError, FormatError), opened(newest) as (_, file):
            description = container.read(file)[0]
            if field(field(description, "net", dict), "seed", int) == trainer.net.seed:
                best = field(description, "best", dict, {})
                return {name: field(best, name, float) for name in best}
        return {}


def _writes(trainer: Trainer) -> bool:
    """Under MPI every rank has the same Trainer, and the first one writes it."""
    return trainer.comm is None or bool(trainer.comm.rank == 0)
