"""Turn a Python function into machine code under a name of our choosing, and load it again.

Numba copies a callee into each of its callers and optimises it there again. Kernels instead call
each other by symbol, as C functions do, so that each is compiled once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target

from jitnet.runtime.native import words
from jitnet.runtime.native.primitive import INT64, Operand

SYMBOL_PREFIX = "jitnet."


class Unit(NamedTuple):
    """Machine code, as it is cached."""

    function: str
    needs: list[str]  # the symbols of other kernels, to be loaded first
    code: Any


def _unit(library: Any, function: str) -> Unit:
    declared = (f.name for f in library._final_module.functions if f.is_declaration)
    needs = [name for name in declared if name.startswith(SYMBOL_PREFIX)]
    return Unit(function, needs, library.serialize_using_object_code())


def compile_kernel(
    function: Callable[..., Any], argument_types: Sequence[Any], options: dict[str, Any]
) -> tuple[Unit, int]:
    """Compile `function` with Numba. Return its code and its address."""
    dispatcher = numba.njit(types.none(*argument_types), **options)(function)
    (result,) = dispatcher.overloads.values()
    name = result.fndesc.llvm_func_name
    return _unit(result.library, name), result.library.get_pointer_to_function(name)


def compile_entry(symbol: str, argument_types: Sequence[Any]) -> tuple[Unit, int]:
    """Compile `entry(words, chunk, member)`, which calls a kernel and returns 1 if it raised."""
    context, name = cpu_target.target_context, f"entry.{symbol}"
    module = context.create_module(name)
    builder = ir.IRBuilder(ir.Function(module, words.ENTRY_TYPE, name).append_basic_block())
    values = words.emit_arguments(context, builder, argument_types)
    status = _emit_call(context, builder, symbol, argument_types, values)
    builder.ret(builder.zext(status.is_error, INT64))

    library = context.codegen().create_library(name)
    library.enable_object_caching()
    library.add_ir_module(module)
    library.finalize()
    return _unit(library, name), library.get_pointer_to_function(name)


def load(unit: Unit) -> int:
    """Load cached code, whose `needs` must be published already. Return its address."""
    library = cpu_target.target_context.codegen().unserialize_library(unit.code)
    return int(library.get_pointer_to_function(unit.function))


def publish(symbol: str, address: int) -> None:
    llvm.add_symbol(symbol, address)


def emit_linked_call(
    builder: ir.IRBuilder, symbol: str, argument_types: Sequence[Any], operands: Sequence[Operand]
) -> None:
    """Inside one kernel, emit a call of another, and pass on any exception."""
    context = operands[0].context
    values = [operand.cast(type_) for operand, type_ in zip(operands, argument_types, strict=True)]
    status = _emit_call(context, builder, symbol, argument_types, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)


def _emit_call(
    context: Any, builder: ir.IRBuilder, symbol: str, argument_types: Sequence[Any], values: Any
) -> Any:
    convention = context.call_conv
    function_type = convention.get_function_type(types.none, argument_types)
    callee = cgutils.get_or_insert_function(builder.module, function_type, symbol)
    status, _ = convention.call_function(builder, callee, types.none, argument_types, values)
    return status
