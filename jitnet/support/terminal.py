"""What is shown in a terminal or a notebook: progress, the wait for the compiler, and tables."""

import functools
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from html import escape
from importlib.util import find_spec
from typing import Any

LINE_WIDTH = 72

# `fit` sets this from its `progress` argument. None means: if someone is watching.
wants_notices: ContextVar[bool | None] = ContextVar("wants_notices", default=None)


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def is_watched() -> bool:
    """Tell a terminal or a notebook from a pipe or a file."""
    return bool(getattr(sys.stderr, "isatty", bool)()) or in_notebook()


def bar(total: int | None, **options: Any) -> Any:
    """Return a tqdm bar that leaves nothing behind in the process."""
    from tqdm import tqdm

    if in_notebook() and find_spec("ipywidgets"):
        from tqdm.notebook import tqdm  # type: ignore[assignment]

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # no thread that outlives the bar

    Bar.set_lock(threading.RLock())  # tqdm's own would fix multiprocessing's start method
    return Bar(total=total, dynamic_ncols=True, **options)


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


# Tables, whose first column is set left and the others right


def text_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Lay out cells in aligned columns, under a ruled header."""
    lines = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(display_width, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(_aligned(line, widths) for line in lines)


def html_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], caption: str | None = None
) -> str:
    """Make an HTML table in which every cell and the caption stay text."""
    title = "" if caption is None else f"<caption>{escape(caption)}</caption>"
    head = _html_row("th", header)
    body = "".join(_html_row("td", row) for row in rows)
    # The classes stop Jupyter from typesetting what lies between two dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{title}'
        f"<thead>{head}</thead><tbody>{body}</tbody></table>"
    )


def _html_row(tag: str, row: Sequence[object]) -> str:
    cells = (
        f'<{tag} style="text-align:{"right" if column else "left"}">{escape(str(cell))}</{tag}>'
        for column, cell in enumerate(row)
    )
    return f"<tr>{''.join(cells)}</tr>"


def _aligned(line: list[str], widths: list[int]) -> str:
    cells = []
    for column, (cell, width) in enumerate(zip(line, widths, strict=True)):
        padding = " " * (width - display_width(cell))
        cells.append(padding + cell if column else cell + padding)
    return "  ".join(cells).rstrip()


def one_line(cell: object) -> str:
    """Spell out line breaks and terminal codes, which would break the layout."""
    return "".join(
        repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in str(cell)
    )


def display_width(text: str) -> int:
    """Count terminal cells: two for an East Asian character, none for a combining accent."""
    visible = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)
