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
import time
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from jitnet.runtime.native import cache, host, threads
from jitnet.runtime.native.linking import Unit
from jitnet.support.terminal import compile_progress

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


# Getting machine code: from the cache, or from workers, or else by compiling it here.

POLL_SECONDS = 0.005


def code_for(
    symbols: Iterable[str],
    loaded: Container[str],
    module_of: Callable[[str], str],
    compile_here: Callable[[str], Unit],
) -> dict[str, Unit]:
    """Return the code of some builds, and of all that they call and that is not yet loaded.

    What a kernel calls is known only once it is compiled, so the list grows on the way.
    """
    units: dict[str, Unit] = {}
    seen: set[str] = set()
    waiting: list[str] = []

    def want(symbol: str) -> None:
        if symbol not in seen and symbol not in loaded:
            seen.add(symbol)
            if stored := cache.read(symbol):
                receive(symbol, Unit(*stored))
            else:
                waiting.append(symbol)

    def receive(symbol: str, unit: Unit) -> None:
        units[symbol] = unit
        for callee in unit.needs:
            want(callee)

    for symbol in symbols:
        want(symbol)
    if not waiting:
        return units

    with WORKERS.at_hand(), compile_progress() as show:
        # Another thread may have compiled some while this one waited for the workers.
        for symbol in waiting.copy():
            waiting.remove(symbol)
            seen.remove(symbol)
            want(symbol)
        cached = len(units)
        while waiting or WORKERS.are_busy:
            # The latest first: callees lead to further ones, and no core should wait for those.
            while waiting and WORKERS.give(module_of(waiting[-1]), waiting[-1]):
                show(waiting.pop(), len(units) - cached, len(seen) - cached)
            if not WORKERS.are_busy:
                symbol = waiting.pop()
                show(symbol, len(units) - cached, len(seen) - cached)
                receive(symbol, compile_here(symbol))
                continue
            time.sleep(POLL_SECONDS)
            for symbol in WORKERS.finished():
                stored = cache.read(symbol)
                receive(symbol, Unit(*stored) if stored else compile_here(symbol))
    return units
