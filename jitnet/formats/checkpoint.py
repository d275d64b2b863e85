"""The callback that saves a Trainer as it goes."""

from contextlib import suppress

from jitnet import arguments
from jitnet.errors import FormatError
from jitnet.formats.atomic import replacing, require_writable
from jitnet.formats.native import container, models
from jitnet.formats.reading import Path, Record, as_path, field, opened
from jitnet.training.callbacks import Callback, Logs, Watch
from jitnet.training.trainer import Trainer


class Checkpoint(Callback):
    """Keeps the Trainer of the "latest" or the "best" epoch in a `.safetensors` file.

    The latest is written after `every` epochs, and when `fit` ends. The best is judged by
    `monitor` and `mode`, as in `EarlyStopping`; a resumed run has to beat the file's best.
    """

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

    def on_fit_begin(self, trainer: Trainer) -> None:
        self._watch, self._unsaved = Watch(self.monitor, self.mode), False
        models.describe(trainer)  # what cannot be saved should fail now, not after an epoch
        if _writes(trainer):
            require_writable(self.path)
            resumed = self.keep == "best" and trainer.epochs > 0
            self._earlier = self._best_in_file(trainer) if resumed else {}

    def on_epoch_end(self, trainer: Trainer, logs: Logs) -> None:
        if self.keep == "latest":
            self._unsaved = True
            if trainer.epochs % self.every == 0:
                self._write(trainer, {})
            return
        name = self.monitor or ("val_loss" if "val_loss" in logs else "loss")
        if name in self._earlier:
            self._watch.best = self._earlier.pop(name)
        if self._watch.improves(logs):
            self._write(trainer, {"best": {name: float(logs[name])}})

    def on_fit_end(self, trainer: Trainer) -> None:
        if self._unsaved:
            self._write(trainer, {})

    def _write(self, trainer: Trainer, notes: Record) -> None:
        self._unsaved = False
        if _writes(trainer):
            description, tensors = models.describe(trainer)
            with replacing(self.path) as file:
                container.write(file, description | notes, tensors)

    def _best_in_file(self, trainer: Trainer) -> Record:
        """Return {monitor: value} if the file is from an earlier part of this trainer's run."""
        with suppress(FileNotFoundError, FormatError), opened(self.path) as (_, file):
            description = container.read(file)[0]
            if field(field(description, "net", dict), "seed", int) == trainer.net.seed:
                best = field(description, "best", dict, {})
                return {name: field(best, name, float) for name in best}
        return {}


def _writes(trainer: Trainer) -> bool:
    """Under MPI every rank has the same Trainer, and the first one writes it."""
    return trainer.comm is None or bool(trainer.comm.rank == 0)
