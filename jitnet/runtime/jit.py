"""The one place for compile options, caching and thread safety.

A pass is written once, as a `prange` over chunks under `@njit(parallel=True)`, and has two builds.
Calling it runs the parallel build. `fit` and `predict` hand the serial build one chunk at a time,
and it also stands in whenever the thread pool is unsafe to enter. Annotations pin the signature,
and nothing is compiled before it is first needed.
"""

import ctypes
import functools
import gc
import importlib
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numba import prange
from numba.core import types
from numba.extending import register_jitable

from jitnet.runtime.arrays import Ints
from jitnet.runtime.native import backend, cache, linking, target, threads, workers
from jitnet.runtime.native.primitive import declare, define
from jitnet.runtime.native.words import Word, address, encode, numba_type

__all__ = ["Call", "Calls", "Kernel", "Ready", "inline", "njit", "prange"]

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])
Entry = Callable[[int, int, int], int]

OPTIONS: dict[str, Any] = {
    "fastmath": False,  # it would delete the NaN checks, and let two builds round differently
    "error_model": "numpy",  # no test for zero before a division
    "_nrt": False,  # no reference counts, and no way to allocate
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# Only `prange` loops become parallel: Numba must not rewrite anything else.
PRANGE_ONLY = dict.fromkeys(
    ("comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"), False
)
ENTRY_POINT = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

PARALLEL = ".parallel"  # ends the symbol of a parallel build

KERNELS: dict[str, "Kernel[...]"] = {}


class Build(NamedTuple):
    address: int
    entry: Entry


BUILDS: dict[str, Build] = {}  # those that are loaded, by symbol


class Kernel(Generic[P]):
    """A function that is compiled on first use, and that Python or another kernel can call."""

    def __init__(self, function: Callable[P, None], parallel: bool, variant: str) -> None:
        functools.update_wrapper(self, function)
        self.function, self.parallel = function, parallel
        self.name = ".".join(filter(None, (function.__name__, variant)))
        self.symbol = linking.SYMBOL_PREFIX + self.name
        if KERNELS.setdefault(self.symbol, self) is not self:
            raise ValueError(f"two kernels are named {self.name}")
        declare(self, lambda *_: types.none)
        define(self, self._emit_call, types.VarArg(types.Any))

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """The Numba type of each argument, by name."""
        hints = typing.get_type_hints(self.function)
        names = inspect.signature(self.function).parameters
        return {name: numba_type(hints[name]) for name in names}

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> "Call":
        """Return this call without making it, for a plan to make many times."""
        return Call(self, dict(zip(self.parameters, args, strict=False)) | kwargs)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        self.bind(*args, **kwargs).run()

    def build(self, parallel: bool = False) -> Build:
        """Return the serial or the parallel build."""
        symbol = self.symbol_of(parallel)
        if symbol not in BUILDS:
            build_all([symbol])
        return BUILDS[symbol]

    def symbol_of(self, parallel: bool) -> str:
        return self.symbol + PARALLEL * parallel

    def _emit_call(self, builder: Any, *operands: Any) -> None:
        linking.emit_linked_call(builder, self.symbol, list(self.parameters.values()), operands)


def build_all(symbols: Iterable[str]) -> None:
    """Load some builds, and all that they call. Those that the cache lacks are compiled at once."""
    if not (missing := [symbol for symbol in dict.fromkeys(symbols) if symbol not in BUILDS]):
        return
    units = workers.code_for(missing, BUILDS, _module_of, _compile)
    if any(symbol.endswith(PARALLEL) for symbol in missing):
        threads.launch_pool()  # whose symbols the code is linked to
    with backend.holding_compiler():
        for symbol in missing:
            _load(symbol, units)


def _kernel_of(symbol: str) -> Kernel[...]:
    return KERNELS[symbol.removesuffix(PARALLEL)]


def _module_of(symbol: str) -> str:
    return _kernel_of(symbol).function.__module__


def _compile(symbol: str) -> linking.Unit:
    kernel, options = _kernel_of(symbol), OPTIONS
    if symbol.endswith(PARALLEL):
        threads.launch_pool()
        options = options | {"parallel": {"prange": True, **PRANGE_ONLY}}
    with backend.holding_compiler():
        argument_types = list(kernel.parameters.values())
        unit = linking.compile_kernel(kernel.function, symbol, argument_types, options)
    cache.write(symbol, tuple(unit))
    return unit


def _load(symbol: str, units: dict[str, linking.Unit]) -> None:
    if symbol not in BUILDS:
        for callee in units[symbol].needs:
            _load(callee, units)
        start = linking.load(symbol, units[symbol])
        BUILDS[symbol] = Build(start, ENTRY_POINT(start))


def serve() -> None:
    """Be one of the `workers`."""
    if sys.argv[1] != str(cache.folder()):  # it has other code, or other settings, than its parent
        sys.exit(1)
    backend.leave_numba_only_the_ir()
    gc.freeze()
    gc.set_threshold(100_000)  # the compiler makes millions of objects, and few become garbage
    for module, symbol, ticket in map(str.split, sys.stdin):
        importlib.import_module(module)
        if symbol.removesuffix(PARALLEL) not in KERNELS:
            sys.exit(workers.UNKNOWN_KERNEL)
        _compile(symbol)
        if not cache.has(symbol):  # the disk is full, say
            sys.exit(1)
        (cache.folder() / ticket).unlink(missing_ok=True)


class Call(NamedTuple):
    """A kernel and its arguments."""

    kernel: Kernel[...]
    arguments: dict[str, Any]

    def encode(self) -> dict[str, list[Word]]:
        pairs = self.kernel.parameters.items()
        return {name: list(encode(type_, self.arguments[name])) for name, type_ in pairs}

    def ready(self, parallel: bool = False) -> "Ready":
        row = np.array([word for words in self.encode().values() for word in words], np.int64)
        return Ready(self, self.kernel.build(parallel).entry, row)

    def run(self) -> None:
        Calls([self])()


class Calls:
    """Calls to make in order: each on the pool, if it has several chunks and that is safe."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._widths = calls, list(map(self._width, calls))
        self._widest = max(self._widths, default=1)
        self._ready: dict[bool, list[Ready]] = {}  # with the pool, and without

    @staticmethod
    def _width(call: Call) -> int:
        chunks = call.arguments.get("chunks")
        return chunks.last - chunks.first if chunks and call.kernel.parallel else 1

    def __call__(self) -> None:
        if target.JIT_DISABLED:
            with np.errstate(all="ignore"):
                for call in self._calls:
                    items = call.arguments.items()
                    current = {k: v.now() if hasattr(v, "now") else v for k, v in items}
                    call.kernel.function(**current)
            return
        if self._widest == 1:
            self._make(self._readied(False))
            return
        pool, team_size = threads.borrow(self._widest)
        with pool:
            calls = self._readied(team_size > 1)
            with threads.sized_pool() if team_size > 1 else nullcontext():
                self._make(calls)

    def _readied(self, pooled: bool) -> list["Ready"]:
        if pooled not in self._ready:
            ways = [pooled and width > 1 for width in self._widths]
            pairs = list(zip(self._calls, ways, strict=True))
            build_all(call.kernel.symbol_of(parallel) for call, parallel in pairs)
            self._ready[pooled] = [call.ready(parallel) for call, parallel in pairs]
        return self._ready[pooled]

    @staticmethod
    def _make(calls: list["Ready"]) -> None:
        for ready in calls:
            if ready():
                raise IndexError(f"{ready.call.kernel.name} went outside a buffer")


class Ready:
    """A compiled call with its arguments encoded. Calling it returns 1 if the kernel raised."""

    def __init__(self, call: Call, entry: Entry, words: Ints) -> None:
        self.call, self.words = call, words  # both own memory that the kernel will read
        self._entry, self._address = entry, address(words)

    def __call__(self) -> int:
        return self._entry(self._address, 0, 0)


def njit(*, parallel: bool = False, variant: str = "") -> Callable[[Callable[P, None]], Kernel[P]]:
    """Numba's `njit` under our policy. `variant` tells apart the kernels made by one factory."""
    return lambda function: Kernel(function, parallel, variant)


def inline(function: F) -> F:
    """Mark a small helper that is compiled into the kernels that use it."""
    register_jitable(forceinline=True, **OPTIONS)(function)
    return function
