"""The LLVM behind `kernels.tile`: each operation, unrolled over a tile's registers."""

from typing import Any

from llvmlite import ir
from numba.core import types

from jitnet.kernels.native import vectors
from jitnet.kernels.native.primitive import INT64, Operand, call_named
from jitnet.kernels.native.target import LANES


class TileType(vectors.RegisterType):
    def __init__(self, height: int, width: int) -> None:
        """`height` counts rows and `width` counts vectors."""
        self.height, self.width = height, width
        registers = ir.ArrayType(ir.ArrayType(vectors.FLOATS, width), height)
        super().__init__(f"Tile{height}x{width}x{LANES}", registers)


vectors.model_in_registers(TileType)


def _plus(operand: Operand, amount: int) -> ir.Value:
    return operand.builder.add(operand.integer, INT64(amount))


def _row_start(builder: ir.IRBuilder, starts: Operand, first: Operand, row: int) -> ir.Value:
    return builder.load(starts.pointer(_plus(first, row)))


def repeat_row(type_: TileType, builder: ir.IRBuilder, values: Operand) -> ir.Value:
    tile = type_.llvm_type(None)
    for column in range(type_.width):
        vector = vectors.load(values, INT64(column * LANES))
        for row in range(type_.height):
            tile = builder.insert_value(tile, vector, [row, column])
    return tile


def add_outer(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> ir.Value:
    a, a_rows, first, a_column, b, b_at = operands
    sums = tile.value
    b_row = [vectors.load(b, _plus(b_at, column * LANES)) for column in range(tile.type.width)]
    for row in range(tile.type.height):
        pointer = a.pointer(_row_start(builder, a_rows, first, row), a_column.integer)
        factor = vectors.splat(builder, builder.load(pointer))
        for column, vector in enumerate(b_row):
            terms = factor, vector, builder.extract_value(sums, [row, column])
            total = call_named(builder, f"llvm.fmuladd.{vectors.SUFFIX}", vectors.FLOATS, *terms)
            sums = builder.insert_value(sums, total, [row, column])
    return sums


def store_tile(builder: ir.IRBuilder, tile: Operand, *operands: Operand) -> None:
    c, c_rows, first, rows, c_column, columns, add, floor = operands
    last_column = tile.type.width - 1

    def store_rows(adding: bool, last_count: Any) -> None:
        for row in range(tile.type.height):
            with builder.if_then(builder.icmp_signed("<", _plus(first, row), rows.integer), True):
                start = _row_start(builder, c_rows, first, row)
                for column in range(tile.type.width):
                    at = builder.add(start, _plus(c_column, column * LANES))
                    count = last_count if column == last_column else None
                    vector = builder.extract_value(tile.value, [row, column])
                    if adding:
                        vector = builder.fadd(vector, vectors.load(c, at, count))
                    vector = vectors.larger(builder, vector, vectors.as_vector(floor))
                    vectors.store(c, at, vector, count)

    with builder.if_else(add.cast(types.boolean)) as branches:
        for branch, adding in zip(branches, (True, False), strict=True):
            with branch:
                store_rows(adding, _plus(columns, -last_column * LANES))
