"""The processes of an MPI job, and ways for them to talk that never wait for ever.

Every exchange opens with a roll call, in which each rank says what it has come for. So a rank that
has left, or has called something else, is noticed at once. Any other fault aborts the whole job.
"""

import atexit
import enum
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from jitnet.errors import DivergenceError
from jitnet.runtime import Floats, Ints
from jitnet.runtime.native import host, thread_count
from jitnet.support.extras import require

MPI: Any = require("mpi4py.MPI", "mpi")

PATIENCE_VARIABLE, DEFAULT_PATIENCE = "JITNET_MPI_TIMEOUT", 1800
SPIN_SECONDS, NAP_SECONDS = 1.0, 1e-4
LAST_WORDS_SECONDS = 0.2  # launchers drop what they have not yet forwarded when a job aborts


class Purpose(enum.IntEnum):
    MAKING_A_TRAINER = enum.auto()
    CALLING_FIT = enum.auto()
    CALLING_STEP = enum.auto()
    BETWEEN_EPOCHS = enum.auto()
    TAKING_A_STEP = enum.auto()
    VALIDATING = enum.auto()
    EXITING = enum.auto()


class Disagreement(ValueError):
    """The ranks were given different things. All of them raise this together."""


class Ranks:
    """As a context, it aborts the job at any exception that the other ranks do not raise too."""

    def __init__(self, comm: Any) -> None:
        self.given, self.rank, self.size, self._pid = comm, comm.rank, comm.size, os.getpid()
        self._abort_on_uncaught_errors()
        self._patience = _patience()
        self._comm, request = comm.Idup()  # our messages must never meet the user's
        self._wait(request)
        self._leave_at_exit()
        self._share_cores()

    # Talking

    def roll_call(self, purpose: Purpose, *numbers: int) -> Ints:
        """Wait for all ranks, and return the numbers, up to three, of each: (numbers, ranks)."""
        answer = np.array([purpose, *numbers, 0, 0, 0][:4], np.int64)
        answers = np.empty((self.size, answer.size), np.int64)
        self._wait(self._comm.Iallgather(answer, answers), for_ever=purpose is Purpose.EXITING)
        if strays := np.flatnonzero(answers[:, 0] != purpose).tolist():
            ours, theirs = (
                Purpose(int(number)).name.lower().replace("_", " ")
                for number in (purpose, answers[strays[0], 0])
            )
            self._abort(f"it is {ours} while rank {strays[0]} is {theirs}.")
        return answers.T[1 : 1 + len(numbers)]

    def exchange(self, purpose: Purpose, value: Any) -> list[Any]:
        """Return every rank's value."""
        self.roll_call(purpose)
        return list(self._comm.allgather(value))

    def add_up(self, values: Floats) -> None:
        """Replace the values with their sums over all ranks."""
        self._wait(self._comm.Iallreduce(MPI.IN_PLACE, values))

    def broadcast(self, values: Floats | Ints) -> None:
        """Replace the values with rank 0's."""
        self._wait(self._comm.Ibcast(values))

    def _wait(self, request: Any, for_ever: bool = False) -> None:
        """Poll, because a blocking call has no time limit and does not see Ctrl-C."""
        started = time.monotonic()
        while not request.Test():
            waited = time.monotonic() - started
            if waited < SPIN_SECONDS and hasattr(os, "sched_yield"):
                os.sched_yield()
            elif waited < self._patience or for_ever:
                time.sleep(NAP_SECONDS)
            else:
                self._abort(
                    f"it has waited {self._patience:g} seconds for the other ranks. "
                    f"If they need longer, set {PATIENCE_VARIABLE}."
                )

    # Sharing a host

    def _share_cores(self) -> None:
        """Use no more threads than this rank's part of its cores, or of their quota."""
        name, cores = socket.gethostname(), host.cores()
        places = self.exchange(Purpose.MAKING_A_TRAINER, (name, cores))
        rivals = sum(1 for its_name, its_cores in places if its_name == name and its_cores & cores)
        thread_count.limit(min(thread_count.get(), host.cpus() // rivals))

    # Ending

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        in_training = isinstance(error, DivergenceError) and error.step is not None
        if error is not None and not (in_training or isinstance(error, Disagreement)):
            self._abort("".join(["\n", *traceback.format_exception(error)]))

    def _abort_on_uncaught_errors(self) -> None:
        report = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            report(kind, error, trace)
            if self._is_live():
                self._abort(f"{kind.__name__}: {error}")

        sys.excepthook = hook

    def _leave_at_exit(self) -> None:
        """Answer a last roll call, unless `python -m mpi4py` is to abort the job for a failure.

        It aborts only after all exit handlers, and tells nobody, so its setter is wrapped.
        """
        set_abort_status = MPI._set_abort_status

        def hook(status: int) -> None:
            set_abort_status(status)
            if status:
                atexit.unregister(self._leave)

        MPI._set_abort_status = hook
        atexit.register(self._leave)

    def _is_live(self) -> bool:
        return os.getpid() == self._pid and not MPI.Is_finalized()

    def _leave(self) -> None:
        if self._is_live():
            self.roll_call(Purpose.EXITING)

    def _abort(self, cause: str) -> NoReturn:
        try:
            sys.stderr.write(f"jitnet: rank {self.rank} ends the job: {cause}\n")
            sys.stderr.flush()
            sys.stdout.flush()
            time.sleep(LAST_WORDS_SECONDS)
        finally:
            MPI.COMM_WORLD.Abort(1)
            os._exit(1)  # MPICH's Abort can return before the launcher has acted


def _patience() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or DEFAULT_PATIENCE
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise ValueError(f"{PATIENCE_VARIABLE} must be a positive number of seconds, got {text!r}.")


_known: list[Ranks] = []


def ranks_of(comm: Any) -> Ranks | None:
    """Return a communicator's ranks, or None if this process is the only one."""
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"comm must be a communicator such as MPI.COMM_WORLD, got {comm!r}.")
    if comm.size == 1:
        return None
    if not any(ranks.given == comm for ranks in _known):
        _known.append(Ranks(comm))
    return next(ranks for ranks in _known if ranks.given == comm)
