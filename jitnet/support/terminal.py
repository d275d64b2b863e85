"""Whether a person is watching, and telling them about a wait for the compiler."""

import functools
import sys
from contextvars import ContextVar

# `fit` sets this from its `progress` argument. None means: if someone is watching.
wants_notices: ContextVar[bool | None] = ContextVar("wants_notices", default=None)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def is_watched() -> bool:
    """Tell a terminal or a notebook from a pipe or a file."""
    return bool(getattr(sys.stderr, "isatty", bool)()) or in_notebook()


def announce_compiling() -> None:
    wanted = wants_notices.get()
    if is_watched() if wanted is None else wanted:
        _announce_once()


@functools.cache
def _announce_once() -> None:
    notice = (
        "jitnet: compiling kernels for this CPU. It takes some seconds, and they are then cached."
    )
    print(f"\r{notice}", file=sys.stderr, flush=True)
