"""The LLVM behind `runtime.simd`: a vector type, its operators, and loads and stores."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model

from jitnet.runtime.native.primitive import (
    FLOAT,
    INT32,
    INT64,
    Operand,
    call_named,
    declare,
    define,
)
from jitnet.runtime.native.target import FEATURES, LANES, WIDENS_FLOAT16

FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT32, LANES)
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
LANE_NUMBERS = ir.Constant(INTS, list(range(LANES)))
SUFFIX = f"v{LANES}f32"
Emitter = Callable[..., Any]


class RegisterType(types.Type):  # type: ignore[misc]
    """A Numba type whose values are one LLVM value, and so can live in registers."""

    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


def model_in_registers(type_class: type[RegisterType]) -> None:
    class Model(models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, type_: RegisterType) -> None:
            super().__init__(manager, type_, type_.llvm_type)

    register_model(type_class)(Model)


class ProductType(RegisterType):
    """Two factors, not yet multiplied, so that a sum with them can be one fused multiply-add.

    LLVM would fuse too, if allowed, but it chooses anew in each copy of a loop. The serial and
    parallel builds of a pass would then round differently.
    """

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return Conversion.safe if other == vector_type else None


model_in_registers(RegisterType)
model_in_registers(ProductType)
product_type = ProductType(f"Product{LANES}", ir.ArrayType(FLOATS, 2))
vector_type = RegisterType(f"Vector{LANES}", FLOATS)
wide_type = RegisterType(f"Wide{LANES}", DOUBLES)
mask_type = RegisterType(f"Mask{LANES}", ir.VectorType(ir.IntType(1), LANES))


def pick_lanes(builder: ir.IRBuilder, left: Any, right: Any, lanes: list[int]) -> ir.Value:
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
    return builder.shuffle_vector(left, right, order)


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return pick_lanes(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * LANES)


def _factors(builder: ir.IRBuilder, product: ir.Value) -> list[ir.Value]:
    return [builder.extract_value(product, which) for which in (0, 1)]


@lower_cast(product_type, vector_type)  # type: ignore[untyped-decorator]
def _multiplied(context: Any, builder: ir.IRBuilder, old: Any, new: Any, product: Any) -> ir.Value:
    return builder.fmul(*_factors(builder, product))


def as_vector(operand: Operand) -> ir.Value:
    """Return a vector in float32, and a number of any type as float32 in every lane."""
    if operand.type == wide_type:
        return operand.builder.fptrunc(operand.value, FLOATS)
    if isinstance(operand.type, RegisterType):
        return operand.cast(vector_type) if operand.type == product_type else operand.value
    return splat(operand.builder, operand.cast(types.float32))


def as_wide(operand: Operand) -> ir.Value:
    if operand.type == wide_type:
        return operand.value
    return operand.builder.fpext(as_vector(operand), DOUBLES)


def lanewise(emit: Emitter) -> Emitter:
    return lambda builder, *operands: emit(builder, *map(as_vector, operands))


def intrinsic(name: str) -> Emitter:
    return lanewise(lambda b, *vectors: call_named(b, f"llvm.{name}.{SUFFIX}", FLOATS, *vectors))


def _add_operator(
    function: Any, result: RegisterType, narrow: Emitter, wide: Any = None, arity: int = 2
) -> None:
    """`wide` is the instruction to use when an operand is in float64, as the result then is."""

    def result_type(*args: Any) -> RegisterType | None:
        if wide and wide_type in args:
            return wide_type
        return result if any(isinstance(arg, RegisterType) for arg in args) else None

    def emit(builder: ir.IRBuilder, *operands: Operand) -> ir.Value:
        if wide and any(operand.type == wide_type for operand in operands):
            return wide(builder, *map(as_wide, operands))
        return narrow(builder, *operands)

    declare(function, result_type)
    define(function, emit, *[RegisterType] * arity)
    if arity == 2:
        define(function, emit, RegisterType, types.Number)
        define(function, emit, types.Number, RegisterType)


def multiply_add(builder: ir.IRBuilder, *terms: ir.Value) -> ir.Value:
    return call_named(builder, f"llvm.fmuladd.{SUFFIX}", FLOATS, *terms)


def _sum(sign: Emitter) -> Emitter:
    def emit(builder: ir.IRBuilder, left: Operand, right: Operand) -> ir.Value:
        if right.type == product_type:
            a, b = _factors(builder, right.value)
            return multiply_add(builder, sign(builder, a), b, as_vector(left))
        term = sign(builder, as_vector(right))
        if left.type == product_type:
            return multiply_add(builder, *_factors(builder, left.value), term)
        return builder.fadd(as_vector(left), term)

    return emit


def _comparison(sign: str) -> Emitter:
    compare = ir.IRBuilder.fcmp_unordered if sign == "!=" else ir.IRBuilder.fcmp_ordered
    return lanewise(lambda builder, left, right: compare(builder, sign, left, right))


for _name, _result, _emit in (
    ("add", vector_type, _sum(lambda builder, vector: vector)),
    ("sub", vector_type, _sum(ir.IRBuilder.fneg)),
    ("mul", product_type, lanewise(lambda builder, *pair: cgutils.pack_array(builder, pair))),
    ("truediv", vector_type, lanewise(ir.IRBuilder.fdiv)),
):
    _wide = getattr(ir.IRBuilder, "f" + _name.removeprefix("true"))
    _add_operator(getattr(operator, _name), _result, _emit, _wide)
    _add_operator(getattr(operator, f"i{_name}"), _result, _emit, _wide)
for _name, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _add_operator(getattr(operator, _name), mask_type, _comparison(_sign))
_add_operator(operator.and_, mask_type, lanewise(ir.IRBuilder.and_))
_add_operator(operator.or_, mask_type, lanewise(ir.IRBuilder.or_))
_add_operator(operator.neg, vector_type, lanewise(ir.IRBuilder.fneg), arity=1)


def _at_most_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", count, INT64(LANES)), count, INT64(LANES))


def first_lanes(builder: ir.IRBuilder, count: ir.Value) -> ir.Value:
    count = builder.trunc(_at_most_lanes(builder, count), INT32)
    return builder.icmp_signed("<", LANE_NUMBERS, splat(builder, count))


def type_loaded_from(array: Any, *_: Any) -> RegisterType:
    return wide_type if array.dtype == types.float64 else vector_type


def _masked(action: str, array: Operand) -> str:
    return f"llvm.masked.{action}.v{LANES}f{array.type.dtype.bitwidth}.p0"


def _vector_pointer(array: Operand, at: ir.Value, count: ir.Value) -> ir.Value:
    pointer = array.pointer(at, reach=_at_most_lanes(array.builder, count))
    return array.builder.bitcast(pointer, type_loaded_from(array.type).llvm_type.as_pointer())


def _whole_or_partial(builder: ir.IRBuilder, count: ir.Value) -> Any:
    """Branch on whether `count` values fill a vector, as they usually do."""
    return builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), likely=True)


def load(array: Operand, at: ir.Value, count: ir.Value | None = None) -> ir.Value:
    builder, vector = array.builder, type_loaded_from(array.type).llvm_type
    if count is None:
        return builder.load(_vector_pointer(array, at, INT64(LANES)), align=4)
    pointer, result = _vector_pointer(array, at, count), cgutils.alloca_once(builder, vector)
    with _whole_or_partial(builder, count) as (whole, partial):
        with whole:
            builder.store(builder.load(pointer, align=4), result)
        with partial:
            operands = pointer, INT32(4), first_lanes(builder, count), vector(None)
            builder.store(call_named(builder, _masked("load", array), vector, *operands), result)
    return builder.load(result)


def store(array: Operand, at: ir.Value, vector: ir.Value, count: ir.Value | None = None) -> None:
    builder = array.builder
    if count is None:
        builder.store(vector, _vector_pointer(array, at, INT64(LANES)), align=4)
        return
    pointer = _vector_pointer(array, at, count)
    with _whole_or_partial(builder, count) as (whole, partial):
        with whole:
            builder.store(vector, pointer, align=4)
        with partial:
            _store_partly(array, pointer, vector, count)


def _store_partly(array: Operand, pointer: Any, vector: Any, count: Any) -> None:
    builder = array.builder
    if "+avx512f" in FEATURES:
        operands = vector, pointer, INT32(4), first_lanes(builder, count)
        call_named(builder, _masked("store", array), ir.VoidType(), *operands)
        return
    # AVX's masked store is microcoded on AMD. A half, a quarter and an eighth are quicker.
    pointer, size = builder.bitcast(pointer, vector.type.element.as_pointer()), LANES
    while size := size // 2:
        low = pick_lanes(builder, vector, vector, list(range(size)))
        high = pick_lanes(builder, vector, vector, list(range(size, 2 * size)))
        stored = builder.and_(count, INT64(size))
        is_stored = builder.icmp_signed("!=", stored, INT64(0))
        with builder.if_then(is_stored):
            builder.store(low, builder.bitcast(pointer, low.type.as_pointer()), align=4)
        pointer, vector = builder.gep(pointer, [stored]), builder.select(is_stored, high, low)


def load_bytes(builder: ir.IRBuilder, array: Operand, at: Operand) -> ir.Value:
    pointer = array.pointer(at.integer, reach=INT64(LANES))
    pointer = builder.bitcast(pointer, ir.VectorType(ir.IntType(8), LANES).as_pointer())
    return builder.sitofp(builder.zext(builder.load(pointer, align=1), INTS), FLOATS)


def _load_halves(array: Operand, at: Operand) -> ir.Value:
    """Read 16-bit values, of which each element of the array holds two."""
    builder, half = array.builder, ir.IntType(16)
    pair, odd = builder.ashr(at.integer, INT64(1)), builder.and_(at.integer, INT64(1))
    array.pointer(pair, reach=builder.add(odd, INT64(LANES // 2)))  # only to check the bounds
    pointer = builder.gep(builder.bitcast(array.pointer(), half.as_pointer()), [at.integer])
    return builder.load(builder.bitcast(pointer, ir.VectorType(half, LANES).as_pointer()), align=2)


def load_bfloat16(builder: ir.IRBuilder, array: Operand, at: Operand) -> ir.Value:
    bits = builder.zext(_load_halves(array, at), INTS)
    return builder.bitcast(builder.shl(bits, _ints(16)), FLOATS)


def load_float16(builder: ir.IRBuilder, array: Operand, at: Operand) -> ir.Value:
    halves = _load_halves(array, at)
    if WIDENS_FLOAT16:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
    # Without the instruction, LLVM would call a library that is not there.
    bits = builder.zext(halves, INTS)
    size = builder.and_(bits, _ints(0x7FFF))
    is_finite, is_tiny = (builder.icmp_signed("<", size, _ints(n)) for n in (0x7C00, 0x400))
    rebias = builder.select(is_finite, _ints(127 - 15 << 23), _ints(255 - 31 << 23))
    usual = builder.add(builder.shl(size, _ints(13)), rebias)
    tiny = builder.fmul(builder.sitofp(size, FLOATS), ir.Constant(FLOATS, [2.0**-24] * LANES))
    widened = builder.select(is_tiny, builder.bitcast(tiny, INTS), usual)
    sign = builder.shl(builder.xor(bits, size), _ints(16))
    return builder.bitcast(builder.or_(widened, sign), FLOATS)


def _each_strided(
    visit: Callable[[list[ir.Value]], None],
    array: Operand,
    at: Operand,
    step: Operand,
    count: Operand,
) -> None:
    """Emit `visit` on one address for each lane. Spare lanes repeat the last that counts."""
    builder, lanes = array.builder, [INT64(lane) for lane in range(LANES)]

    def pointers(lanes: list[ir.Value]) -> list[ir.Value]:
        return [array.pointer(at.integer, builder.mul(lane, step.integer)) for lane in lanes]

    last = builder.sub(count.integer, INT64(1))
    is_whole = builder.icmp_signed(">=", last, lanes[-1])
    with builder.if_else(is_whole, likely=True) as (whole, partial):
        with whole:
            visit(pointers(lanes))
        with partial:
            clamped = [builder.select(builder.icmp_signed("<", i, last), i, last) for i in lanes]
            visit(pointers(clamped))


def load_strided(builder: ir.IRBuilder, *place: Operand) -> ir.Value:
    result = cgutils.alloca_once(builder, FLOATS)

    def gather(pointers: list[ir.Value]) -> None:
        vector = FLOATS(None)
        for lane, pointer in enumerate(pointers):
            vector = builder.insert_element(vector, builder.load(pointer), INT32(lane))
        builder.store(vector, result)

    _each_strided(gather, *place)
    return builder.load(result)


def store_strided(builder: ir.IRBuilder, vector: Operand, *place: Operand) -> None:
    values = as_vector(vector)

    def scatter(pointers: list[ir.Value]) -> None:
        # Backwards, so that the last lane that counts overwrites the spare ones.
        for lane, pointer in reversed(list(enumerate(pointers))):
            builder.store(builder.extract_element(values, INT32(lane)), pointer)

    _each_strided(scatter, *place)


def larger(builder: ir.IRBuilder, value: ir.Value, low: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", value, low), low, value)


def smaller(builder: ir.IRBuilder, value: ir.Value, high: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", value, high), high, value)


def reduction(combine: Emitter) -> Emitter:
    def emit(builder: ir.IRBuilder, operand: Operand) -> ir.Value:
        vector, size = operand.value if operand.type == wide_type else as_vector(operand), LANES
        while size := size // 2:
            swapped = pick_lanes(builder, vector, vector, [lane ^ size for lane in range(LANES)])
            vector = combine(builder, vector, swapped)
        return builder.extract_element(vector, INT32(0))

    return emit


def _ints(value: int) -> ir.Constant:
    return ir.Constant(INTS, [value] * LANES)


def power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    # Adding 2**23 leaves a whole number in the low bits, from where it shifts into the exponent.
    biased = builder.fadd(exponent, ir.Constant(FLOATS, [2.0**23 + 127] * LANES))
    return builder.bitcast(builder.shl(builder.bitcast(biased, INTS), _ints(23)), FLOATS)


def exponent_of(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    biased = builder.lshr(builder.bitcast(vector, INTS), _ints(23))
    return builder.sitofp(builder.sub(biased, _ints(127)), FLOATS)


def uniform(builder: ir.IRBuilder, key: Operand, index: Operand) -> ir.Value:
    def low_half(value: ir.Value) -> ir.Value:
        return splat(builder, builder.trunc(value, INT32))

    def fold(bits: ir.Value, shift: int) -> ir.Value:
        return builder.xor(bits, builder.lshr(bits, _ints(shift)))

    bits = builder.add(low_half(builder.add(index.integer, key.integer)), LANE_NUMBERS)
    bits = builder.mul(fold(bits, 16), _ints(0x21F0AAAD))
    bits = builder.xor(bits, low_half(builder.lshr(key.integer, INT64(32))))
    bits = builder.mul(fold(bits, 15), _ints(0x735A2D97))
    top = builder.sitofp(builder.lshr(fold(bits, 15), _ints(8)), FLOATS)
    return builder.fmul(top, ir.Constant(FLOATS, [2.0**-24] * LANES))


def transpose_square(builder: ir.IRBuilder, *operands: Operand) -> None:
    target, target_at, target_step, source, source_at, source_step = operands

    def row(at: Operand, step: Operand, number: int) -> ir.Value:
        return builder.add(at.integer, builder.mul(step.integer, INT64(number)))

    rows = [load(source, row(source_at, source_step, number)) for number in range(LANES)]
    # Swap ever smaller off-diagonal blocks.
    size = LANES
    while size := size // 2:
        lows = [i + LANES - size if i & size else i for i in range(LANES)]
        highs = [i + LANES if i & size else i + size for i in range(LANES)]
        for upper in (number for number in range(LANES) if not number & size):
            pair = rows[upper], rows[upper + size]
            rows[upper] = pick_lanes(builder, *pair, lows)
            rows[upper + size] = pick_lanes(builder, *pair, highs)
    for number, vector in enumerate(rows):
        store(target, row(target_at, target_step, number), vector)
