"""Safe use of Numba's compiler, which survives neither a Ctrl-C nor a fork in mid-compile."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

# A fork waits for the compiler: the child would inherit a lock that no thread of its own holds.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@contextmanager
def borrow() -> Iterator[None]:
    """Hold the compiler, and hold back Ctrl-C, which would leave its tables half filled."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        with global_compiler_lock:
            yield
        return
    held_back: list[Any] = []
    signal.signal(signal.SIGINT, lambda *interrupt: held_back.append(interrupt))
    try:
        with global_compiler_lock:
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held_back:
            handler(*held_back[0])
