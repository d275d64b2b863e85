"""Whether a person is watching, and telling them about a wait for the compiler."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

LINE_WIDTH = 72

# `fit` sets this from its `progress` argument. None means: if someone is watching.
wants_notices: ContextVar[bool | None] = ContextVar("wants_notices", default=None)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def is_watched() -> bool:
    """Tell a terminal or a notebook from a pipe or a file."""
    return bool(getattr(sys.stderr, "isatty", bool)()) or in_notebook()


@contextmanager
def compile_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a function that shows a kernel's symbol, how many are done, and how many are known."""
    wanted = wants_notices.get()
    if not (is_watched() if wanted is None else wanted):
        yield lambda *_: None
        return
    _announce_once()

    def show(symbol: str, done: int, known: int) -> None:
        _overwrite_line(f"jitnet: kernel {done + 1} of {known}, {symbol.partition('.')[2]}")

    try:
        yield show
    finally:
        _overwrite_line("")


def _overwrite_line(text: str) -> None:
    print(f"\r{text[:LINE_WIDTH]:<{LINE_WIDTH}}\r", end="", file=sys.stderr, flush=True)


@functools.cache
def _announce_once() -> None:
    notice = (
        "jitnet: compiling kernels for this CPU. It takes some seconds, and they are then cached."
    )
    print(f"\r{notice}", file=sys.stderr, flush=True)
