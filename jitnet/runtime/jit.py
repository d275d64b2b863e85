"""The one place for compile options, caching and thread safety.

A pass is written once, as a `prange` over chunks under `@njit(parallel=True)`, and has two builds.
Calling it runs the parallel build. The serial build is the pass's worker: `fit` and `predict` hand
it one chunk at a time, and it stands in whenever the thread pool is unsafe to enter. Annotations
pin the signature, and nothing is compiled before it is first needed.
"""

import ctypes
import functools
import inspect
import types as python_types
import typing
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numba import prange
from numba.core import types
from numba.extending import register_jitable

from jitnet.runtime.arrays import Ints
from jitnet.runtime.native import cache, compiler, linking, target, threads
from jitnet.runtime.native.primitive import declare, define
from jitnet.runtime.native.words import Word, address, encode, numba_type
from jitnet.support.terminal import announce_compiling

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

KERNELS: dict[str, "Kernel[...]"] = {}


class Build(NamedTuple):
    address: int
    entry: Entry


class Kernel(Generic[P]):
    """A function that is compiled on first use, and that Python or another kernel can call."""

    def __init__(self, function: Callable[P, None], parallel: bool, variant: str) -> None:
        functools.update_wrapper(self, function)
        self.function, self.parallel = function, parallel
        self.name = ".".join(filter(None, (function.__name__, variant)))
        self.symbol = linking.SYMBOL_PREFIX + self.name
        self._builds: dict[bool, Build] = {}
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
        if parallel not in self._builds:
            if parallel:
                threads.launch_pool()  # whose symbols the code is linked to
            with compiler.borrow():
                if parallel not in self._builds:
                    self._builds[parallel] = self._load_or_compile(parallel)
        return self._builds[parallel]

    def _load_or_compile(self, parallel: bool) -> Build:
        symbol = self.symbol + (".parallel" if parallel else "")
        stored = cache.read(symbol)
        if stored is None:
            start = self._compile(symbol, parallel)
        else:
            body, entry = (linking.Unit(*unit) for unit in stored)
            for callee in body.needs:
                KERNELS[callee].build()
            linking.publish(symbol, linking.load(body))
            start = linking.load(entry)
        return Build(start, ENTRY_POINT(start))

    def _compile(self, symbol: str, parallel: bool) -> int:
        announce_compiling()
        # Numba names machine code after the function, and builds must not share a name.
        source = self.function
        clone = python_types.FunctionType(
            source.__code__, source.__globals__, closure=source.__closure__
        )
        clone.__qualname__ = symbol.replace(".", "_")
        options = OPTIONS | ({"parallel": {"prange": True, **PRANGE_ONLY}} if parallel else {})
        argument_types = list(self.parameters.values())
        body, body_address = linking.compile_kernel(clone, argument_types, options)
        linking.publish(symbol, body_address)
        entry, start = linking.compile_entry(symbol, argument_types)
        cache.write(symbol, (tuple(body), tuple(entry)))
        return start

    def _emit_call(self, builder: Any, *operands: Any) -> None:
        self.build()
        linking.emit_linked_call(builder, self.symbol, list(self.parameters.values()), operands)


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
                    call.kernel.function(
                        **{k: v.now() if hasattr(v, "now") else v for k, v in items}
                    )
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
            pairs = zip(self._calls, self._widths, strict=True)
            self._ready[pooled] = [call.ready(pooled and width > 1) for call, width in pairs]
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
