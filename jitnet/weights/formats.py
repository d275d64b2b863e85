"""The exact formats in which a Predictor holds a matrix. `kernels.fast.packed` has their layout."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.kernels.fast import packed
from jitnet.kernels.fast.packed import STRIP, Strips
from jitnet.runtime import Floats, ceil_div
from jitnet.weights.memory import LINE_FLOATS, zeros
from jitnet.weights.store import Supply

Copy = Callable[[NDArray[Any], NDArray[Any]], object]  # to the first array, from the second


class Format(NamedTuple):
    dtype: type[np.generic]  # of the values as they are held
    narrow: Copy
    widen: Copy
    passes: packed.PackedPasses


def _to_upper_halves(halves: NDArray[np.uint16], values: Floats) -> None:
    np.right_shift(values.view(np.uint32), 16, out=halves, casting="unsafe")


def _from_upper_halves(values: Floats, halves: NDArray[np.uint16]) -> None:
    np.left_shift(halves, 16, out=values.view(np.uint32), dtype=np.uint32)


FORMATS = {
    "float32": Format(np.float32, np.copyto, np.copyto, packed.FLOAT32),
    "float16": Format(np.float16, np.copyto, np.copyto, packed.FLOAT16),
    "bfloat16": Format(np.uint16, _to_upper_halves, _from_upper_halves, packed.BFLOAT16),
}


class Packed(NamedTuple):
    """A (terms, units) matrix in strips. Their width depends on the CPU, so never save `values`."""

    values: Floats  # raw memory
    terms: int
    units: int
    format: str
    is_transpose: bool = False  # of the layer's array, as for a table that also gives scores

    @property
    def size(self) -> int:
        return self.terms * self.units

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def passes(self) -> packed.PackedPasses:
        return FORMATS[self.format].passes

    @property
    def strips(self) -> Strips:
        """The matrix as its passes take it."""
        return Strips(self.values, self.terms, self.units)

    @property
    def supply(self) -> Supply:
        return Supply(self.fill, self.format)

    def unpack(self, out: Floats) -> None:
        """Overwrite a (terms, units) array, which may be a transposed view, with the matrix."""
        for strip, columns in _strips_beside(self, out):
            FORMATS[self.format].widen(columns, strip)

    def fill(self, out: Floats) -> None:
        """Overwrite a contiguous array with the layer's own, whose last axis is the columns."""
        matrix = out.reshape(-1, out.shape[-1])
        self.unpack(matrix.T if self.is_transpose else matrix)


def packed_size(terms: int, units: int, format: str) -> int:
    """Return how many floats of memory a matrix takes. They are whole cache lines."""
    size = (terms * units + STRIP) * np.dtype(FORMATS[format].dtype).itemsize
    return ceil_div(size, 4 * LINE_FLOATS) * LINE_FLOATS


def pack(matrix: Floats, format: str, memory: Floats | None = None) -> Packed:
    """Copy a (terms, units) array, which may be a transposed view, into a format that holds it.

    A model's matrices are best given parts of one block as their `memory`. Only a large block gets
    huge pages, from which a product reads half as fast again.
    """
    terms, units = matrix.shape
    values = zeros(packed_size(terms, units, format)) if memory is None else memory
    result = Packed(values, terms, units, format)
    for strip, columns in _strips_beside(result, matrix):
        FORMATS[format].narrow(strip, columns)
    return result


def _strips_beside(held: Packed, matrix: Floats) -> Iterator[tuple[NDArray[Any], Floats]]:
    """Yield views of the same numbers on both sides: all the whole strips, and then the last."""
    values, terms, units = held.values.view(FORMATS[held.format].dtype), held.terms, held.units
    if matrix.shape != (terms, units) or matrix.dtype != np.float32:
        raise ValueError(f"expected float32 {terms, units}, got {matrix.dtype} {matrix.shape}.")
    whole = units // STRIP
    edge = whole * STRIP
    strips = values[: terms * edge].reshape(whole, terms, STRIP)
    yield strips, matrix[:, :edge].reshape(terms, whole, STRIP).swapaxes(0, 1)
    yield values[terms * edge : terms * units].reshape(terms, units - edge), matrix[:, edge:]
