"""Fresh processes, so that no measurement inherits another's threads, memory or crash."""

import faulthandler
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")

ONE_THREAD = {"NUMBA_NUM_THREADS": "1"}
SPAWN = multiprocessing.get_context("spawn")


def _prepare(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    faulthandler.enable(all_threads=False)


def fresh_processes(count: int = 1, env: dict[str, str] | None = None) -> ProcessPoolExecutor:
    """Return a pool of new interpreters, which see `env` before they import Numba or a peer."""
    return ProcessPoolExecutor(count, SPAWN, initializer=_prepare, initargs=(env or {},))


def in_fresh_process(
    function: Callable[..., Result], *args: Any, env: dict[str, str] | None = None
) -> Result:
    with fresh_processes(env=env) as pool:
        return pool.submit(function, *args).result()
