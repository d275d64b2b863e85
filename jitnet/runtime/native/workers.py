"""Further processes that compile kernels into the cache.

Numba compiles on one core at a time, and cannot be interrupted. A process that only waits for
workers uses every core, and can stop them at once.
"""

import atexit
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from jitnet.runtime.native import cache, host, threads

MOST_WORKERS = 8  # each takes about 200 MB, and a net has a few dozen kernels
IDLE_SECONDS = 5.0  # one compile often follows another, and a worker takes a second to start
UNKNOWN_KERNEL = 3  # the exit code of a worker that is sound, but lacks a kernel made at run time
SCRIPT = "import sys; sys.path[:] = sys.argv[2:]; import jitnet.runtime.jit as j; j.serve()"


class Worker:
    """It reads a module's name, a symbol and a ticket from each line, and compiles to the cache.

    The ticket is an empty file there, which it deletes when it is done. To wait for the result
    instead would be to wait for ever, if the cache lost that before it was seen.
    """

    def __init__(self) -> None:
        with host.unpinned():
            self._process = subprocess.Popen(
                [sys.executable, "-c", SCRIPT, str(cache.folder()), *map(str, sys.path)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # a Ctrl-C is for its parent to act on
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        self.symbol: str | None = None
        self._ticket: Path | None = None

    def take(self, module: str, symbol: str, ticket: Path) -> None:
        self.symbol, self._ticket = symbol, ticket
        assert self._process.stdin is not None
        if self.exit_code is None:  # a broken pipe would end a program that has SIGPIPE turned on
            with contextlib.suppress(OSError):  # it has just died, which `exit_code` will show
                self._process.stdin.write(f"{module} {symbol} {ticket.name}\n".encode())

    @property
    def has_ticket(self) -> bool:
        return self._ticket is not None and os.path.exists(self._ticket)

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def end(self) -> None:
        with self._process:
            self._process.kill()
        if self._ticket:
            with contextlib.suppress(OSError):
                self._ticket.unlink()


class Workers:
    def __init__(self) -> None:
        self.forget()
        # In a frozen or an embedded Python, the executable is some other program.
        is_python = Path(sys.executable or "").name.lower().startswith("python")
        self._can_start = is_python and not getattr(sys, "frozen", False)

    def forget(self) -> None:
        """A forked child must leave its parent's workers alone."""
        self._all: list[Worker] = []
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def at_hand(self) -> Iterator[None]:
        """Have them for one caller. They end with an error, or once nobody has come for a while."""
        with self._lock:
            if self._timer:
                self._timer.cancel()
            try:
                yield
            except BaseException:
                self.end()
                raise
            if self._all:
                self._end_later()

    def _end_later(self) -> None:
        self._timer = threading.Timer(IDLE_SECONDS, self.end)
        self._timer.daemon = True
        try:
            self._timer.start()
        except RuntimeError:  # no more threads are allowed, or Python is exiting
            self.end()

    def end(self) -> None:
        with self._lock:
            while self._all:
                self._all.pop().end()

    @property
    def are_busy(self) -> bool:
        return any(worker.symbol for worker in self._all)

    def give(self, module: str, symbol: str) -> bool:
        """Return whether a worker has taken the kernel. If none is busy then, none ever will."""
        if not module.startswith(cache.PACKAGES):
            return False
        idle = next((worker for worker in self._all if worker.symbol is None), None)
        has_room = len(self._all) < min(threads.available(), MOST_WORKERS)
        if idle is None and not (has_room and self._can_start):
            return False
        try:
            if idle is None:
                with cache.draft():
                    self._all.append(idle := Worker())
            idle.take(module, symbol, cache.new_file())
        except OSError:  # there is no cache to write to, or no process to be had
            self._can_start = False
            return False
        return True

    def finished(self) -> list[str]:
        """Return the symbols that workers are done with, or have died on."""
        symbols = []
        for worker in list(self._all):
            has_ended = worker.exit_code is not None
            if worker.symbol and (has_ended or not worker.has_ticket):
                symbols.append(worker.symbol)
                worker.symbol = None
            if has_ended:
                self._can_start &= worker.exit_code == UNKNOWN_KERNEL
                self._all.remove(worker)
                worker.end()
        return symbols


WORKERS = Workers()
atexit.register(WORKERS.end)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=WORKERS.forget)
