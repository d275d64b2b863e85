"""Operations that are plain Python to a reader and a few LLVM instructions to Numba.

The Python body states the meaning, and is what runs under `NUMBA_DISABLE_JIT=1`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import templates
from numba.extending import lower_builtin

from jitnet.runtime.native import target

F = TypeVar("F", bound=Callable[..., Any])
FLOAT, INT32, INT64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class Operand:
    """An argument of a primitive, while its code is being emitted."""

    def __init__(self, context: Any, builder: ir.IRBuilder, type_: Any, value: ir.Value) -> None:
        self.context, self.builder, self.type, self.value = context, builder, type_, value

    def cast(self, to: Any) -> ir.Value:
        return self.context.cast(self.builder, self.value, self.type, to)

    @property
    def integer(self) -> ir.Value:
        return self.cast(types.int64)

    def pointer(self, *offsets: ir.Value, reach: ir.Value | None = None) -> ir.Value:
        """Return the address of this array's element at the sum of the offsets.

        Under `NUMBA_BOUNDSCHECK=1`, check that `reach` elements from there are in the array.
        """
        builder = self.builder
        array = self.context.make_array(self.type)(self.context, builder, self.value)
        pointer, first = array.data, INT64(0)
        for offset in offsets:
            pointer, first = builder.gep(pointer, [offset]), builder.add(first, offset)
        if target.BOUNDS_CHECKED:
            last = first if reach is None else builder.add(first, builder.sub(reach, INT64(1)))
            for index in (first, last):
                cgutils.do_boundscheck(self.context, builder, index, array.nitems)
        return pointer


def declare(key: Any, result_type: Callable[..., Any]) -> None:
    """Teach Numba what `key` returns for given argument types. None means it does not apply."""

    class Template(templates.AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Sequence[Any], keywords: Any) -> Any:
            plain = [types.unliteral(arg) for arg in args]
            result = result_type(*plain)
            return None if result is None else templates.signature(result, *plain)

    Template.key = staticmethod(key)
    templates.infer_global(key, types.Function(Template))


def define(key: Any, emit: Callable[..., Any], *argument_types: Any) -> None:
    """Compile calls of `key` to what `emit(builder, *operands)` emits."""

    @lower_builtin(key, *argument_types)  # type: ignore[untyped-decorator]
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> Any:
        pairs = zip(signature.args, values, strict=True)
        result = emit(builder, *(Operand(context, builder, *pair) for pair in pairs))
        return context.get_dummy_value() if result is None else result


def primitive(returns: Any, emit: Callable[..., Any]) -> Callable[[F], F]:
    """Give a Python function a compiled form. `returns` is a type, or a function of the types."""

    def attach(function: F) -> F:
        declare(function, (lambda *_: returns) if isinstance(returns, types.Type) else returns)
        define(function, emit, types.VarArg(types.Any))
        return function

    return attach


def call_named(builder: ir.IRBuilder, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    """Emit a call of an LLVM intrinsic or a linked symbol."""
    function_type = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def wrap_array(context: Any, builder: ir.IRBuilder, type_: Any, data: Any, size: Any) -> ir.Value:
    """Emit a flat Numba array over memory that someone else owns."""
    array = context.make_array(type_)(context, builder)
    item_bytes = INT64(type_.dtype.bitwidth // 8)
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=[size],
        strides=[item_bytes],
        itemsize=item_bytes,
        meminfo=None,
    )
    return array._getvalue()
