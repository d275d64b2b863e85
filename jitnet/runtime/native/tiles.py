"""The LLVM behind `kernels.math.tile`: each operation, unrolled over a tile's registers."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from jitnet.runtime.native import vectors
from jitnet.runtime.native.primitive import INT64, Operand
from jitnet.runtime.native.target import LANES


class TileType(vectors.RegisterType):
    def __init__(self, height: int, width: int) -> None:
        """`height` counts rows and `width` counts vectors."""
        self.height, self.width = height, width
        registers = ir.ArrayType(ir.ArrayType(vectors.FLOATS, width), height)
        super().__init__(f"Tile{height}x{width}x{LANES}", registers)


vectors.model_in_registers(TileType)


def _plus(operand: Operand, amount: int) -> ir.Value:
    return operand.builder.add(operand.integer, INT64(amount))


def row_start(builder: ir.IRBuilder, starts: Operand, first: Operand, row: int) -> ir.Value:
    return builder.load(starts.pointer(_plus(first, row)))


def _not_unrolled(builder: ir.IRBuilder, integer: ir.Value) -> ir.Value:
    """Return the integer, through an empty instruction that LLVM may not duplicate.

    The loop around it is then not unrolled, which would spill the tile from its registers.
    """
    nothing = ir.InlineAsm(ir.FunctionType(INT64, [INT64]), "", "=r,0")
    return builder.call(nothing, [integer], attrs=("convergent", "nounwind", "readnone"))


def repeat_row(type_: TileType, builder: ir.IRBuilder, values: Operand) -> ir.Value:
    tile = type_.llvm_type(None)
    for column in range(type_.width):
        vector = vectors.load(values, INT64(column * LANES))
        for row in range(type_.height):
            tile = builder.insert_value(tile, vector, [row, column])
    return tile


def add_outer(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> ir.Value:
    *column_of_a, b, b_at = operands
    b_row = [vectors.load(b, _plus(b_at, column * LANES)) for column in range(tile.type.width)]
    return _add_outer(tile, b_row, *column_of_a)


def add_outer_with(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> ir.Value:
    *column_of_a, b_row = operands
    return _add_outer(tile, cgutils.unpack_tuple(builder, b_row.value), *column_of_a)


def _add_outer(tile: Operand, b_row: list[ir.Value], *column_of_a: Operand) -> ir.Value:
    a, a_rows, first, a_column = column_of_a
    builder, sums = tile.builder, tile.value
    starts = [row_start(builder, a_rows, first, row) for row in range(tile.type.height)]
    offset = _not_unrolled(builder, a_column.integer)
    factors = [vectors.splat(builder, builder.load(a.pointer(start, offset))) for start in starts]
    cells = [(row, column) for row in range(len(factors)) for column in range(len(b_row))]
    # The shorter side stays in registers, while the longer one passes through a single one.
    for row, column in sorted(cells, key=lambda cell: cell[len(b_row) > len(factors)]):
        before = builder.extract_value(sums, [row, column])
        total = vectors.multiply_add(builder, factors[row], b_row[column], before)
        sums = builder.insert_value(sums, total, [row, column])
    return sums


def store_tile(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> None:
    c, c_rows, first, rows, c_column, columns, add, low, high = operands
    height, width = tile.type.height, tile.type.width
    lows, highs, is_added = vectors.as_vector(low), vectors.as_vector(high), add.cast(types.boolean)

    def store_row(row: int, adding: bool, last_count: Any) -> None:
        start = builder.add(row_start(builder, c_rows, first, row), c_column.integer)
        for column in range(width):
            at = builder.add(start, INT64(column * LANES))
            count = last_count if column == width - 1 else None
            vector = builder.extract_value(tile.value, [row, column])
            if adding:
                vector = builder.fadd(vector, vectors.load(c, at, count))
            vector = vectors.smaller(builder, vectors.larger(builder, vector, lows), highs)
            vectors.store(c, at, vector, count)

    def store_rows(at_edge: bool) -> None:
        with builder.if_else(is_added) as branches:
            for branch, adding in zip(branches, (True, False), strict=True):
                with branch:
                    for row in range(height):
                        if not at_edge:
                            store_row(row, adding, None)
                            continue
                        is_inside = builder.icmp_signed("<", _plus(first, row), rows.integer)
                        with builder.if_then(is_inside):
                            store_row(row, adding, _plus(columns, (1 - width) * LANES))

    all_rows = builder.icmp_signed("<=", _plus(first, height), rows.integer)
    all_columns = builder.icmp_signed("==", columns.integer, INT64(width * LANES))
    with builder.if_else(builder.and_(all_rows, all_columns), likely=True) as (inside, at_edge):
        with inside:
            store_rows(at_edge=False)
        with at_edge:
            store_rows(at_edge=True)


def load_strip(type_: TileType, builder: ir.IRBuilder, values: Operand) -> ir.Value:
    strip = type_.llvm_type(None)
    for row in range(type_.height):
        strip = builder.insert_value(strip, vectors.load(values, INT64(row * LANES)), [row, 0])
    return strip


def add_strip(builder: ir.IRBuilder, strip: Operand, values: Operand) -> None:
    for row in range(strip.type.height):
        at, vector = INT64(row * LANES), builder.extract_value(strip.value, [row, 0])
        vectors.store(values, at, builder.fadd(vectors.load(values, at), vector))


def _strip_pointers(strip: Operand, x: Operand, offsets: Operand, at: Operand) -> list[ir.Value]:
    builder, pointers = x.builder, []
    for row in range(strip.type.height):
        offset = builder.load(offsets.pointer(INT64(row)))
        # The table never changes, so its loads may be hoisted past the stores to x.
        offset.set_metadata("invariant.load", builder.module.add_metadata([]))
        pointer = x.pointer(offset, at.integer, reach=INT64(LANES))
        pointers.append(builder.bitcast(pointer, vectors.FLOATS.as_pointer()))
    return pointers


def add_gathered(
    builder: ir.IRBuilder, strip: Operand, factor: Operand, *place: Operand
) -> ir.Value:
    sums, factors = strip.value, vectors.as_vector(factor)
    for row, pointer in enumerate(_strip_pointers(strip, *place)):
        vector, before = builder.load(pointer, align=4), builder.extract_value(sums, [row, 0])
        total = vectors.multiply_add(builder, factors, vector, before)
        sums = builder.insert_value(sums, total, [row, 0])
    return sums


def scatter_scaled(builder: ir.IRBuilder, strip: Operand, factor: Operand, *place: Operand) -> None:
    factors = vectors.as_vector(factor)
    for row, pointer in enumerate(_strip_pointers(strip, *place)):
        vector = builder.extract_value(strip.value, [row, 0])
        before = builder.load(pointer, align=4)
        builder.store(vectors.multiply_add(builder, factors, vector, before), pointer, align=4)
