"""Vectors of `LANES` float32 values: one register of the CPU at hand.

Inside a kernel they add, multiply and compare like small NumPy arrays, and a plain number stands
for itself in every lane. Each function's body says what it does; `native.vectors` has the LLVM.
A `count` is how many values are left in a row: only the first `min(count, LANES)` are touched.

A float32 sum drifts as it grows, and after 2**24 like terms it stops. So a sum whose length the
user decides is kept in a `wide` vector, of float64, or in a buffer of `Doubles`.
"""

from typing import Any, TypeAlias

import numpy as np
from numba.core import types

from jitnet.runtime.arrays import Bytes, Doubles, Floats
from jitnet.runtime.native import vectors as llvm
from jitnet.runtime.native.primitive import primitive
from jitnet.runtime.native.target import LANES as LANES
from jitnet.runtime.native.vectors import lanewise, mask_type, vector_type, wide_type

Vector: TypeAlias = Any
Mask: TypeAlias = Any


def _lanes(array: Any, at: int, count: int, step: int = 1) -> Any:
    """Return the indices that a vector covers. Unlike a slice, they fail outside the array."""
    if at < 0:
        raise IndexError(f"index {at} is before the start of a buffer of {array.size}")
    return at + step * np.arange(min(count, LANES))


def _type_of_lanes(vector: Any) -> Any:
    return types.float64 if vector == wide_type else types.float32


def _emit_load(builder: Any, array: Any, at: Any, count: Any = None) -> Any:
    return llvm.load(array, at.integer, count and count.integer)


def _emit_store(builder: Any, array: Any, at: Any, vector: Any, count: Any = None) -> None:
    convert = llvm.as_wide if llvm.type_loaded_from(array.type) == wide_type else llvm.as_vector
    llvm.store(array, at.integer, convert(vector), count and count.integer)


@primitive(vector_type, lanewise(lambda builder, vector: vector))
def splat(value: Any) -> Vector:
    """Make a vector of a number. A product, which otherwise waits for a sum, is multiplied out."""
    return np.full(LANES, value, np.float32)


@primitive(wide_type, lambda builder, value: llvm.as_wide(value))
def wide(value: Any) -> Vector:
    """Make a vector of float64. Arithmetic with it stays so, and any other use rounds it."""
    return splat(value).astype(np.float64)


@primitive(llvm.type_loaded_from, _emit_load)
def load(array: Floats | Doubles, at: int, count: int = LANES) -> Vector:
    """Read a vector, which is wide if the array is. Lanes past `count` are 0."""
    vector = np.zeros(LANES, array.dtype)
    vector[:count] = array[_lanes(array, at, count)]
    return vector


@primitive(types.none, _emit_store)
def store(array: Floats | Doubles, at: int, vector: Vector, count: int = LANES) -> None:
    array[_lanes(array, at, count)] = np.full(LANES, vector, array.dtype)[:count]


@primitive(vector_type, llvm.load_bytes)
def load_bytes(array: Bytes, at: int) -> Vector:
    return splat(array[_lanes(array, at, LANES)])


@primitive(vector_type, llvm.load_float16)
def load_float16(array: Floats, at: int) -> Vector:
    """Read and widen 16-bit values, two to each element of the array. `at` counts those values."""
    return splat(array.view(np.float16)[_lanes(array, at, LANES)])


@primitive(vector_type, llvm.load_bfloat16)
def load_bfloat16(array: Floats, at: int) -> Vector:
    """The same for bfloat16, which is the upper half of a float32."""
    halves = array.view(np.uint16)[_lanes(array, at, LANES)]
    return (halves.astype(np.uint32) << 16).view(np.float32)


@primitive(vector_type, llvm.load_strided)
def load_strided(array: Floats, at: int, step: int, count: int) -> Vector:
    """Read every `step`th value. Lanes past `count` repeat the last one."""
    return array[_lanes(array, at, count, step)][np.minimum(np.arange(LANES), count - 1)]


@primitive(types.none, llvm.store_strided)
def store_strided(vector: Vector, array: Floats, at: int, step: int, count: int) -> None:
    array[_lanes(array, at, count, step)] = vector[:count]


@primitive(types.none, llvm.transpose_square)
def transpose_square(
    target: Floats, target_at: int, target_step: int, source: Floats, at: int, step: int
) -> None:
    """Copy a square of `LANES` rows, `step` apart, with its rows and columns exchanged."""
    square = np.array([load(source, at + row * step) for row in range(LANES)])
    for row, vector in enumerate(square.T):
        store(target, target_at + row * target_step, vector)


@primitive(vector_type, lambda builder: builder.sitofp(llvm.LANE_NUMBERS, llvm.FLOATS))
def lane_numbers() -> Vector:
    return np.arange(LANES, dtype=np.float32)


@primitive(mask_type, lambda builder, count: llvm.first_lanes(builder, count.integer))
def first_lanes(count: int) -> Mask:
    return np.arange(LANES) < count


@primitive(vector_type, lanewise(lambda builder, *vectors: builder.select(*vectors)))
def where(mask: Mask, chosen: Vector, otherwise: Vector) -> Vector:
    return splat(np.where(mask, chosen, otherwise))


@primitive(vector_type, lanewise(llvm.larger))
def at_least(vector: Vector, low: Vector) -> Vector:
    """Like `max`, but a NaN in `vector` stays a NaN."""
    return where(vector < low, low, vector)


@primitive(vector_type, lanewise(llvm.smaller))
def at_most(vector: Vector, high: Vector) -> Vector:
    """Like `min`, but a NaN in `vector` stays a NaN."""
    return where(vector > high, high, vector)


@primitive(vector_type, llvm.intrinsic("fabs"))
def magnitude(vector: Vector) -> Vector:
    return np.abs(vector)


@primitive(vector_type, llvm.intrinsic("sqrt"))
def sqrt(vector: Vector) -> Vector:
    return np.sqrt(splat(vector))


@primitive(_type_of_lanes, llvm.reduction(lambda builder, left, right: builder.fadd(left, right)))
def lane_sum(vector: Vector) -> Any:
    return vector.sum()


@primitive(_type_of_lanes, llvm.reduction(llvm.larger))
def lane_max(vector: Vector) -> Any:
    """Return the largest lane. A NaN may or may not win."""
    return vector.max()


@primitive(vector_type, lanewise(llvm.power_of_two))
def power_of_two(exponent: Vector) -> Vector:
    """Return 2 to the power of whole numbers from -126 to 127, and 0 for -127."""
    return np.exp2(exponent) * (exponent != -127)


@primitive(vector_type, lanewise(llvm.exponent_of))
def exponent_of(vector: Vector) -> Vector:
    """Return floor(log2(vector)), for positive lanes."""
    return splat((vector.view(np.int32) >> 23) - 127)


@primitive(vector_type, llvm.uniform)
def uniform(key: int, index: int) -> Vector:
    """Return numbers `index`, `index + 1`, ... of the random stream named `key`, in [0, 1)."""
    bits = np.arange(LANES, dtype=np.uint32) + np.uint32((int(index) + int(key)) % 2**32)
    bits = (bits ^ bits >> 16) * np.uint32(0x21F0AAAD) ^ np.uint32((int(key) >> 32) % 2**32)
    bits = (bits ^ bits >> 15) * np.uint32(0x735A2D97)
    return splat(((bits ^ bits >> 15) >> 8) * 2.0**-24)
