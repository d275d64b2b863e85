"""A kernel's arguments as a row of 64-bit words, so that one driver can call any kernel.

Each word is three integers, (base, per chunk, per member), and stands for
`base + per chunk * chunk + per member * member`. One row thus serves every chunk of a pass, on
whichever member of the team of threads runs it.
"""

import struct
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.np.numpy_support import as_dtype

from jitnet.runtime.arrays import Bytes, Doubles, Floats, Ints
from jitnet.runtime.native.primitive import INT64, wrap_array

Word = tuple[int, int, int]

NUMBA_TYPES: dict[Any, Any] = {
    Floats: types.float32[::1],
    Doubles: types.float64[::1],
    Ints: types.int64[::1],
    Bytes: types.uint8[::1],
    int: types.int64,
    bool: types.boolean,
    float: types.float32,
    type(None): types.none,
}


def numba_type(annotation: Any) -> Any:
    """Return the Numba type of an annotation: a buffer, a number, or a named tuple of those."""
    if annotation not in NUMBA_TYPES:
        fields = [numba_type(field) for field in typing.get_type_hints(annotation).values()]
        NUMBA_TYPES[annotation] = types.BaseTuple.from_types(fields, annotation)
    return NUMBA_TYPES[annotation]


def address(array: np.ndarray[Any, Any]) -> int:
    return int(array.__array_interface__["data"][0])


def encode(type_: Any, value: Any) -> Iterator[Word]:
    """Yield the words of one argument: an address and a length for an array."""
    if isinstance(type_, types.Array):
        usable = value.flags.c_contiguous and value.flags.aligned and value.ndim == 1
        if not usable or value.dtype != as_dtype(type_.dtype):
            raise TypeError(f"a kernel needs a flat, contiguous {type_.dtype} array here")
        yield address(value), 0, 0
        yield value.size, 0, 0
    elif hasattr(value, "live_count"):  # see `_as_of_now`
        first, last, _, _, parts = value
        for word in (first, last, -(last // parts), address(value.live_count), parts):
            yield word, 0, 0
    elif isinstance(type_, types.BaseTuple):
        for field_type, field in zip(type_, value, strict=True):
            yield from encode(field_type, field)
    elif isinstance(type_, types.Float):
        yield struct.unpack("q", struct.pack("d", value))[0], 0, 0
    else:
        yield int(value), 0, 0


def _as_of_now(builder: ir.IRBuilder, size: ir.Value, total: ir.Value) -> list[ir.Value]:
    """Emit `LiveChunks.now`. For those, `size` is minus their blocks and `total` an address."""
    before = builder.block
    with builder.if_then(builder.icmp_signed("<", size, INT64(0)), likely=False):
        count, blocks = builder.load(builder.inttoptr(total, INT64.as_pointer())), builder.neg(size)
        each = builder.udiv(builder.add(count, builder.sub(blocks, INT64(1))), blocks)
        live = builder.block
    results = [builder.phi(INT64), builder.phi(INT64)]
    for result, fixed, changed in zip(results, (size, total), (each, count), strict=True):
        result.add_incoming(fixed, before)
        result.add_incoming(changed, live)
    return results


def _decode(context: Any, builder: ir.IRBuilder, type_: Any, next_word: Callable[[], Any]) -> Any:
    if isinstance(type_, types.Array):
        data = builder.inttoptr(next_word(), ir.IntType(8).as_pointer())
        return wrap_array(context, builder, type_, data, next_word())
    if isinstance(type_, types.BaseTuple):
        fields = [_decode(context, builder, field, next_word) for field in type_]
        if type_.instance_class.__name__ == "Chunks":
            fields[2:4] = _as_of_now(builder, *fields[2:4])
        return context.make_tuple(builder, type_, fields)
    if isinstance(type_, types.Float):
        double = builder.bitcast(next_word(), ir.DoubleType())
        return context.cast(builder, double, types.float64, type_)
    if isinstance(type_, types.Boolean):
        return builder.icmp_signed("!=", next_word(), INT64(0))
    return next_word()


ENTRY_TYPE = ir.FunctionType(INT64, [INT64.as_pointer(), INT64, INT64])


def emit_arguments(context: Any, builder: ir.IRBuilder, argument_types: Sequence[Any]) -> list[Any]:
    """Inside an `entry(words, chunk, member)`, emit the code that undoes `encode`."""
    words, chunk, member = builder.function.args
    position = 0

    def next_word() -> ir.Value:
        nonlocal position
        base, per_chunk, per_member = (
            builder.load(builder.gep(words, [INT64(position + i)])) for i in range(3)
        )
        position += 3
        shift = builder.add(builder.mul(per_chunk, chunk), builder.mul(per_member, member))
        return builder.add(base, shift)

    return [_decode(context, builder, type_, next_word) for type_ in argument_types]
