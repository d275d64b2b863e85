"""The few operations below the level of Numba: stack memory, atomics and the float mode."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from jitnet.runtime.arrays import Floats, Ints
from jitnet.runtime.native import linking
from jitnet.runtime.native.primitive import INT32, INT64, Operand, call_named, primitive, wrap_array
from jitnet.runtime.native.target import IS_X86
from jitnet.runtime.native.words import ENTRY_TYPE

CACHE_LINE = 64
FLUSH_DENORMALS = 0x8040  # the flush-to-zero and denormals-are-zero bits of x86's MXCSR
VOID = ir.VoidType()


def stack_array(dtype: type[np.generic], size: int) -> Callable[[], Any]:
    """Return a function that gives a serial kernel an uninitialised array on its own stack."""
    array_type = numba.from_dtype(np.dtype(dtype))[::1]

    def emit(builder: ir.IRBuilder) -> ir.Value:
        context = cpu_target.target_context
        with builder.goto_entry_block():
            memory = builder.alloca(ir.ArrayType(context.get_data_type(array_type.dtype), size))
        memory.align = CACHE_LINE
        return wrap_array(context, builder, array_type, memory, INT64(size))

    @primitive(array_type, emit)
    def allocate() -> Any:
        return np.zeros(size, dtype)

    return allocate


def _atomic(operation: str) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, array: Operand, at: Operand, value: Operand) -> ir.Value:
        return builder.atomic_rmw(operation, array.pointer(at.integer), value.integer, "seq_cst")

    return emit


@primitive(types.int64, _atomic("add"))
def atomic_add(array: Ints, at: int, amount: int) -> int:
    """Add to an element, and return what it was."""
    array[at] += amount
    return int(array[at]) - amount


@primitive(types.int64, _atomic("max"))
def atomic_max(array: Ints, at: int, value: int) -> int:
    """Raise an element to `value`, and return what it was."""
    before = int(array[at])
    array[at] = max(before, value)
    return before


@primitive(types.int64, lambda b, array, at: b.load_atomic(array.pointer(at.integer), "seq_cst", 8))
def atomic_load(array: Ints, at: int) -> int:
    return int(array[at])


def _emit_prefetch(locality: int, builder: ir.IRBuilder, array: Operand, at: Operand) -> None:
    cell = builder.gep(array.pointer(INT64(0)), [at.integer])
    pointer = builder.bitcast(cell, cgutils.voidptr_t)
    for_reading, data = INT32(0), INT32(1)
    call_named(builder, "llvm.prefetch.p0", VOID, pointer, for_reading, INT32(locality), data)


@primitive(types.none, functools.partial(_emit_prefetch, 3))
def prefetch(array: Floats, at: int) -> None:
    """Start fetching an element that will soon be needed. It may lie outside the array."""


@primitive(types.none, functools.partial(_emit_prefetch, 2))
def prefetch_to_l2(array: Floats, at: int) -> None:
    """The same for one that is needed later, and should not yet take room in the L1 cache."""


def _emit_pause(builder: ir.IRBuilder) -> None:
    if IS_X86:
        call_named(builder, "llvm.x86.sse2.pause", VOID)


@primitive(types.none, _emit_pause)
def pause() -> None:
    """Tell the CPU that this is a waiting loop."""


def _emit_yield(builder: ir.IRBuilder) -> None:
    call_named(builder, "jitnet_yield", INT32)


@primitive(types.none, _emit_yield)
def yield_core() -> None:
    """Let the operating system run another thread here."""


if sys.platform == "win32":
    _yield = ctypes.windll.kernel32.SwitchToThread
else:
    _yield = ctypes.CDLL(None).sched_yield
linking.publish("jitnet_yield", ctypes.cast(_yield, ctypes.c_void_p).value or 0)


def _emit_float_mode(builder: ir.IRBuilder, mode: Operand | None = None) -> ir.Value:
    if not IS_X86:
        return INT64(0)
    register = cgutils.alloca_once(builder, INT32)
    address = builder.bitcast(register, cgutils.voidptr_t)
    call_named(builder, "llvm.x86.sse.stmxcsr", VOID, address)
    before = builder.load(register)
    after = mode.cast(types.int32) if mode else builder.or_(before, INT32(FLUSH_DENORMALS))
    builder.store(after, register)
    call_named(builder, "llvm.x86.sse.ldmxcsr", VOID, address)
    return builder.zext(before, INT64)


@primitive(types.int64, _emit_float_mode)
def flush_denormals() -> int:
    """Have this thread take values under 1e-38, which are slow on x86, as 0. Return the mode."""
    return 0


@primitive(types.int64, _emit_float_mode)
def restore_float_mode(mode: int) -> int:
    return mode


def _emit_entry_call(builder: ir.IRBuilder, entry: Operand, *operands: Operand) -> ir.Value:
    words, chunk, member = (operand.integer for operand in operands)
    function = builder.inttoptr(entry.integer, ENTRY_TYPE.as_pointer())
    return builder.call(function, [builder.inttoptr(words, INT64.as_pointer()), chunk, member])


@primitive(types.int64, _emit_entry_call)
def call_entry(entry: int, words: int, chunk: int, member: int) -> int:
    """Call the kernel whose entry is at an address. Return 1 if it raised."""
    raise RuntimeError("without the JIT, kernels have no addresses")
