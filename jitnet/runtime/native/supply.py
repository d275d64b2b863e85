"""Getting machine code: from the cache, or from workers, or else by compiling it here."""

import time
from collections.abc import Callable, Container, Iterable

from jitnet.runtime.native import cache
from jitnet.runtime.native.linking import Unit
from jitnet.runtime.native.workers import WORKERS
from jitnet.support.terminal import compile_progress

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
