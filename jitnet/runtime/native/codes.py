"""The LLVM behind 8-bit products. A 32-bit lane holds four codes, or else a sum of their products.

Each CPU multiplies them in its own way, and all give the same sums.
"""

from collections.abc import Sequence

from llvmlite import ir

from jitnet.runtime.native import vectors
from jitnet.runtime.native.primitive import FLOAT, INT32, INT64, Operand, call_named
from jitnet.runtime.native.target import BYTE_PRODUCT, LANES
from jitnet.runtime.native.tiles import TileType, row_start
from jitnet.runtime.native.vectors import FLOATS, INTS

BLOCK, CODE_WORDS = 32, 8  # a block's terms, and the words that their codes fill
SCALE, START, FLIPS = range(CODE_WORDS, CODE_WORDS + 3)  # the words that follow those
RAISED_BY, FLIPS_BITS = 128 if BYTE_PRODUCT == "vnni" else 0, BYTE_PRODUCT == "pairs"
# Floats near this one are whole numbers, and their bits count as integers do. So adding it rounds a
# value to its code, and integer sums that start from it need only lose it to be floats.
ZERO = 1.5 * 2**23

VALUES, BITS, CODES = (ir.VectorType(each, BLOCK) for each in (FLOAT, INT32, ir.IntType(8)))
BYTES, SHORTS = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)


def _by_vnni(builder: ir.IRBuilder, sums: ir.Value, a: ir.Value, w: ir.Value) -> ir.Value:
    return call_named(builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", INTS, sums, w, a)


def _by_sdot(builder: ir.IRBuilder, sums: ir.Value, a: ir.Value, w: ir.Value) -> ir.Value:
    operands = (builder.bitcast(codes, BYTES) for codes in (a, w))
    return call_named(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", INTS, sums, *operands)


def _by_pairs(builder: ir.IRBuilder, sums: ir.Value, a: ir.Value, w: ir.Value) -> ir.Value:
    """`a` is at most 127, so two products cannot overflow 16 bits."""
    in_pairs, in_fours = {
        8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        16: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
    }[LANES]
    operands = (builder.bitcast(codes, BYTES) for codes in (a, w))
    pairs = call_named(builder, f"llvm.x86.{in_pairs}", SHORTS, *operands)
    ones = ir.Constant(SHORTS, [1] * SHORTS.count)
    return builder.add(sums, call_named(builder, f"llvm.x86.{in_fours}", INTS, pairs, ones))


def _code(builder: ir.IRBuilder, lanes: ir.Value, shift: ir.Value) -> ir.Value:
    return builder.ashr(builder.shl(lanes, shift), ir.Constant(INTS, [24] * LANES))


def _one_by_one(builder: ir.IRBuilder, sums: ir.Value, a: ir.Value, w: ir.Value) -> ir.Value:
    for shift in (ir.Constant(INTS, [bits] * LANES) for bits in range(0, 32, 8)):
        sums = builder.add(sums, builder.mul(_code(builder, a, shift), _code(builder, w, shift)))
    return sums


_add_dot = {"vnni": _by_vnni, "sdot": _by_sdot, "pairs": _by_pairs, "portable": _one_by_one}[
    BYTE_PRODUCT
]


def _column(height: int, place: Sequence[Operand], beyond: int = 0) -> list[ir.Value]:
    a, a_rows, first, at = place
    starts = (row_start(a.builder, a_rows, first, row) for row in range(height))
    word = a.builder.add(at.integer, INT64(beyond))
    return [vectors.splat(a.builder, a.builder.load(a.pointer(start, word))) for start in starts]


def _row(width: int, b: Operand, at: Operand) -> list[ir.Value]:
    return [vectors.load(b, b.builder.add(at.integer, INT64(i * LANES))) for i in range(width)]


def repeat_column(type_: TileType, builder: ir.IRBuilder, *place: Operand) -> ir.Value:
    tile = type_.llvm_type(None)
    for row, vector in enumerate(_column(type_.height, place)):
        for column in range(type_.width):
            tile = builder.insert_value(tile, vector, [row, column])
    return tile


def add_dots(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> ir.Value:
    def as_ints(words: list[ir.Value]) -> list[ir.Value]:
        return [builder.bitcast(each, INTS) for each in words]

    sums, height, (*place, w, w_at) = tile.value, tile.type.height, operands
    a_column, flips = as_ints(_column(height, place)), [INTS(None)] * height
    if FLIPS_BITS:
        flips = as_ints(_column(height, place, FLIPS))
    for column, w_codes in enumerate(as_ints(_row(tile.type.width, w, w_at))):
        for row, a_codes in enumerate(a_column):
            before = builder.bitcast(builder.extract_value(sums, [row, column]), INTS)
            total = _add_dot(builder, before, a_codes, builder.xor(w_codes, flips[row]))
            sums = builder.insert_value(sums, builder.bitcast(total, FLOATS), [row, column])
    return sums


def add_scaled(builder: ir.IRBuilder, tile: Operand, dots: Operand, *operands: Operand) -> ir.Value:
    sums, zero = tile.value, vectors.as_vector(operands[6])
    w_scales = _row(tile.type.width, *operands[4:6])
    for row, a_scale in enumerate(_column(tile.type.height, operands[:4])):
        for column, w_scale in enumerate(w_scales):
            dot = builder.fsub(builder.extract_value(dots.value, [row, column]), zero)
            before = builder.extract_value(sums, [row, column])
            total = vectors.multiply_add(builder, builder.fmul(dot, a_scale), w_scale, before)
            sums = builder.insert_value(sums, total, [row, column])
    return sums


def _place(array: Operand, type_: ir.Type, *offsets: ir.Value, words: int = 1) -> ir.Value:
    return array.builder.bitcast(array.pointer(*offsets, reach=INT64(words)), type_.as_pointer())


def largest_magnitude(builder: ir.IRBuilder, block: Operand) -> ir.Value:
    bits = builder.load(_place(block, BITS, words=BLOCK), align=4)
    sizes = builder.and_(bits, BITS([0x7FFFFFFF] * BLOCK))
    largest = call_named(builder, f"llvm.vector.reduce.smax.v{BLOCK}i32", INT32, sizes)
    return builder.bitcast(largest, FLOAT)


def store_codes(
    builder: ir.IRBuilder, coded: Operand, at: Operand, block: Operand, factor: Operand
) -> None:
    def total(unsigned: ir.Value) -> ir.Value:
        name = f"llvm.vector.reduce.add.v{BLOCK}i32"
        return call_named(builder, name, INT32, builder.zext(unsigned, BITS))

    def write(value: ir.Value, word: int, words: int = CODE_WORDS) -> None:
        place = _place(coded, value.type, at.integer, INT64(word), words=words)
        builder.store(value, place, align=4)

    lanes = vectors.as_vector(factor)
    factors = vectors.pick_lanes(builder, lanes, lanes, [0] * BLOCK)
    scaled = builder.fmul(builder.load(_place(block, VALUES, words=BLOCK), align=4), factors)
    codes = builder.trunc(
        builder.bitcast(builder.fadd(scaled, VALUES([ZERO] * BLOCK)), BITS), CODES
    )
    if FLIPS_BITS:
        flips = builder.ashr(codes, CODES([7] * BLOCK))
        codes = builder.sub(builder.xor(codes, flips), flips)
        missing = total(builder.and_(codes, flips))
        write(flips, FLIPS)
    else:
        raised = total(builder.xor(codes, CODES([-128] * BLOCK)))
        missing = builder.mul(builder.sub(INT32(128 * BLOCK), raised), INT32(RAISED_BY))
    write(codes, 0)
    write(builder.add(builder.bitcast(FLOAT(ZERO), INT32), missing), START, 1)


def byte_of(builder: ir.IRBuilder, vector: Operand, number: Operand) -> ir.Value:
    shift = builder.trunc(builder.mul(number.integer, INT64(8)), INT32)
    lanes = builder.lshr(builder.bitcast(vector.value, INTS), vectors.splat(builder, shift))
    return builder.sitofp(builder.and_(lanes, ir.Constant(INTS, [255] * LANES)), FLOATS)
