"""The register tile: a small block of a matrix product that is summed without leaving the CPU.

A tile of 6 rows by 2 vectors does 12 vector multiply-adds for every 8 loads, which is what keeps
the arithmetic units busy. LLVM does not find this by itself, so the tile is a type of its own.
Rows are found through a table of their starts, so they may lie anywhere in a buffer.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba.core import types

from jitnet.runtime import Floats, Ints
from jitnet.runtime.native import tiles as llvm
from jitnet.runtime.native.primitive import primitive
from jitnet.runtime.simd import LANES, Vector

Tile: TypeAlias = Any


def tile_maker(height: int, vectors: int) -> Callable[[Floats], Tile]:
    """Return the function that makes tiles of one shape, each row a copy of the given values."""
    tile_type = llvm.TileType(height, vectors)

    @primitive(tile_type, functools.partial(llvm.repeat_row, tile_type))
    def new_tile(row: Floats) -> Tile:
        return np.tile(row[: vectors * LANES], (height, 1))

    return new_tile


@primitive(lambda tile, *_: tile, llvm.add_outer)
def add_outer(
    tile: Tile, a: Floats, a_rows: Ints, first: int, a_column: int, b: Floats, b_at: int
) -> Tile:
    """Return the tile plus the outer product of a column of A and a row of B."""
    height, width = tile.shape
    return tile + np.outer(a[a_rows[first : first + height] + a_column], b[b_at + np.arange(width)])


@primitive(lambda tile, *_: tile, llvm.add_outer_with)
def add_outer_with(
    tile: Tile, a: Floats, a_rows: Ints, first: int, a_column: int, b_row: tuple[Vector, ...]
) -> Tile:
    """The same, for a row of B that is loaded already."""
    return add_outer(tile, a, a_rows, first, a_column, np.concatenate(b_row), 0)


@primitive(types.none, llvm.store_tile)
def store_tile(
    tile: Tile,
    c: Floats,
    c_rows: Ints,
    first: int,
    rows: int,
    c_column: int,
    columns: int,
    add: bool,
    low: float,
    high: float,
) -> None:
    """Write or add a tile to rows `first` to `rows` of C, held between `low` and `high`.

    Only the tile's last vector may be cut short by `columns`.
    """
    for row, values in zip(range(first, rows), tile, strict=False):
        cells = c_rows[row] + c_column + np.arange(columns)
        sums = values[:columns] + c[cells] if add else values[:columns]
        c[cells] = np.clip(sums, low, high)


# A strip is a tile one vector wide, whose vectors belong at scattered offsets of a buffer.


def strip_loader(height: int) -> Callable[[Floats], Tile]:
    """Return the function that reads the first `height` vectors of a buffer into a strip."""
    strip_type = llvm.TileType(height, 1)

    @primitive(strip_type, functools.partial(llvm.load_strip, strip_type))
    def load_strip(values: Floats) -> Tile:
        return values[: height * LANES].reshape(height, LANES).copy()

    return load_strip


@primitive(types.none, llvm.add_strip)
def add_strip(strip: Tile, values: Floats) -> None:
    values[np.arange(strip.size)] += strip.ravel()


@primitive(lambda strip, *_: strip, llvm.add_gathered)
def add_gathered(strip: Tile, factor: float, x: Floats, offsets: Ints, at: int) -> Tile:
    """Return the strip plus `factor` times the vectors of x at `at + offsets`."""
    return strip + factor * x[at + offsets[: len(strip), np.newaxis] + np.arange(LANES)]


@primitive(types.none, llvm.scatter_scaled)
def scatter_scaled(strip: Tile, factor: float, x: Floats, offsets: Ints, at: int) -> None:
    """Add `factor` times the strip to the vectors of x at `at + offsets`, which may overlap."""
    for vector, offset in zip(strip, offsets, strict=False):
        x[at + offset + np.arange(LANES)] += factor * vector
