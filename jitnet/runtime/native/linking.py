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

from jitnet.runtime.native import backend, words
from jitnet.runtime.native.primitive import INT64, Operand

SYMBOL_PREFIX, ENTRY_PREFIX = "jitnet.", "entry."


class Unit(NamedTuple):
    """The machine code of one build of a kernel, as it is cached."""

    needs: list[str]  # the symbols of other kernels, to be loaded first
    code: bytes


def compile_kernel(
    function: Callable[..., Any], symbol: str, argument_types: Sequence[Any], options: Any
) -> Unit:
    """Compile `function` under the name `symbol`, and its entry. Nothing is loaded."""
    dispatcher = numba.njit(types.none(*argument_types), **options)(function)
    (result,) = dispatcher.overloads.values()
    module = result.library._final_module.clone()
    body = module.get_function(result.fndesc.llvm_func_name)
    body.name = symbol
    body.add_function_attribute("noinline")  # or its entry would be a second copy
    module.link_in(llvm.parse_assembly(str(_entry(symbol, argument_types))))
    backend.optimise(module, [symbol, ENTRY_PREFIX + symbol])
    declared = [each.name for each in module.functions if each.is_declaration]
    if any(name.startswith("_ZN") for name in declared):  # loading it would end the process
        raise RuntimeError(f"Numba has left one of the helpers of {symbol} out of its code.")
    needs = [name for name in declared if name.startswith(SYMBOL_PREFIX)]
    return Unit(needs, backend.machine_code(module))


def _entry(symbol: str, argument_types: Sequence[Any]) -> ir.Module:
    """Write `entry(words, chunk, member)`, which calls a kernel and returns 1 if it raised."""
    context, name = cpu_target.target_context, ENTRY_PREFIX + symbol
    module = context.codegen()._create_empty_module(name)
    builder = ir.IRBuilder(ir.Function(module, words.ENTRY_TYPE, name).append_basic_block())
    values = words.emit_arguments(context, builder, argument_types)
    status = _emit_call(context, builder, symbol, argument_types, values)
    builder.ret(builder.zext(status.is_error, INT64))
    return module


def load(symbol: str, unit: Unit) -> int:
    """Load a build, whose `needs` must be loaded already. Return the address of its entry."""
    return backend.load(unit.code, ENTRY_PREFIX + symbol)


def publish(symbol: str, address: int) -> None:
    llvm.add_symbol(symbol, address)


def emit_linked_call(
    builder: ir.IRBuilder, symbol: str, argument_types: Sequence[Any], operands: Sequence[Operand]
) -> None:
    """Inside one kernel, emit a call of another, and pass on any exception."""
    publish(symbol, 1)  # for any copy that Numba loads by itself, which is never run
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
