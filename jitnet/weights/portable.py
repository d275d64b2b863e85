"""A packed matrix as a file or a pickle holds it: in its own format, but laid out for no CPU.

It is a dict of arrays, by the suffix of their names. The type of the first tells the format.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.runtime import ceil_div
from jitnet.runtime.native.codes import BLOCK
from jitnet.support import Shape
from jitnet.weights import int8
from jitnet.weights.formats import FORMATS
from jitnet.weights.int8 import Blocks
from jitnet.weights.store import Supply, Weights

Arrays: TypeAlias = dict[str, NDArray[Any]]

SUFFIXES = "", ".scales", ".factors"  # of the fields of `Blocks`
FORMAT_OF = {np.dtype(format.dtype): name for name, format in FORMATS.items()}


def packed_arrays(weights: Weights) -> dict[str, Arrays]:
    """Return, by role, those of a layer's own weights that are packed."""
    return {
        role: _arrays_of(held.supply, weights.shapes.params[role])
        for role, held in weights.apart.items()
    }


def supplies_of(weights: Weights, packed: Mapping[str, Arrays]) -> dict[str, Supply]:
    """Supply a layer's own weights again: those in its buffers, and any `packed_arrays`."""
    plain = weights._replace(apart=packed).arrays
    return {role: Supply.of(array) for role, array in plain.items()} | {
        role: supply_of(arrays[""].dtype, arrays.__getitem__) for role, arrays in packed.items()
    }


def _arrays_of(supply: Supply, shape: Shape) -> Arrays:
    if supply.blocks:
        return dict(zip(SUFFIXES, map(np.ascontiguousarray, supply.blocks()), strict=True))
    format = FORMATS[supply.stored_as]
    format.narrow(array := np.empty(shape, format.dtype), supply.values(shape))
    return {"": array}


def block_shapes(rows: int, columns: int) -> list[list[Shape]]:
    """Return the shapes that a matrix's `Blocks` may have: down its columns, or along its rows."""
    return [
        [(rows, columns), (ceil_div(rows, BLOCK), columns), (rows, 1)],
        [(rows, columns), (rows, ceil_div(columns, BLOCK)), (1, columns)],
    ]


def supply_of(dtype: np.dtype[Any], read: Callable[[str], NDArray[Any]]) -> Supply:
    """`read` gives the array with a suffix."""
    if dtype == np.int8:
        return int8.supply_of(lambda: Blocks(*map(read, SUFFIXES)))
    name = FORMAT_OF[dtype]
    return Supply(lambda out: FORMATS[name].widen(out, read("")), name)
