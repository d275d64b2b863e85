"""The progress bar of `fit`."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Real
from typing import Any

from jitnet.support import terminal


class Progress:
    """Draws on a tqdm bar, if it has one."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar

    def advance(self, steps: int, epoch: int, epochs: int) -> None:
        if self._bar is not None:
            self._bar.set_description_str(f"epoch {epoch}/{epochs}", refresh=False)
            self._bar.update(steps)

    def show(self, logs: Mapping[str, float]) -> None:
        if self._bar is not None:
            numbers = {name: value for name, value in logs.items() if isinstance(value, Real)}
            shown = (f"{name} {value:.4g}" for name, value in numbers.items() if name != "lr")
            self._bar.set_postfix_str(", ".join(shown), refresh=False)


@contextmanager
def progress_bar(wanted: bool | None, steps: int | None) -> Iterator[Progress]:
    """Show a bar if `wanted`, or if that is None and someone is watching."""
    shown = terminal.is_watched() if wanted is None else bool(wanted)
    token = terminal.wants_notices.set(shown)
    try:
        if shown:
            with _bar_class()(total=steps, unit="step", dynamic_ncols=True) as bar:
                yield Progress(bar)
        else:
            yield Progress()
    finally:
        terminal.wants_notices.reset(token)


def _bar_class() -> Any:
    from tqdm import tqdm

    if terminal.in_notebook() and find_spec("ipywidgets"):
        from tqdm.notebook import tqdm  # type: ignore[assignment]

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # no thread that outlives the bar

    Bar.set_lock(threading.RLock())  # tqdm's own would fix multiprocessing's start method
    return Bar
