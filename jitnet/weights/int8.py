"""Matrices in 8-bit blocks: rounding them, and packing them for `kernels.fast.int8`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.kernels.fast import int8
from jitnet.kernels.fast.int8 import LARGEST_CODE, W_WORDS, plane_size
from jitnet.kernels.fast.packed import STRIP, PackedPasses
from jitnet.runtime import Floats, ceil_div
from jitnet.runtime.native.codes import BLOCK, RAISED_BY, SCALE
from jitnet.weights.formats import Packed
from jitnet.weights.store import Supply

INT8 = "int8"
TINY = np.float32(1e-30)  # so that nothing is divided by 0
USUAL_RATIO, WIDEST_RATIO = 8, 1e12  # of the sizes of two rows
PIECE_VALUES = 1 << 17  # what is rounded at a time, so that it stays in the cache


class Blocks(NamedTuple):
    """A matrix as a file holds it: a weight is its code times its scale times its factor.

    For (terms, units) codes, the scales are (blocks, units) and the factors (terms, 1). A table
    that also gives scores has all three transposed.
    """

    codes: NDArray[np.int8]
    scales: Floats
    factors: Floats

    @classmethod
    def of(cls, matrix: Floats, gains: Floats | None = None) -> "Blocks":
        """Round a (terms, units) matrix. `gains` are those of a norm that gives its input."""
        largest = np.maximum(matrix.max(axis=0), -matrix.min(axis=0))
        if not np.isfinite(largest).all():
            raise ValueError("int8 cannot hold weights that are NaN or infinite.")
        codes, factors = np.empty(matrix.shape, np.int8), _factors(matrix, largest, gains)
        scales = np.empty((ceil_div(len(matrix), BLOCK), matrix.shape[1]), np.float32)
        for rows, blocks in _pieces(matrix):
            values = _in_blocks(part := np.divide(matrix[rows], factors[rows], order="C"))
            scales[blocks] = np.maximum(np.abs(values).max(axis=1) / LARGEST_CODE, TINY)
            values /= scales[blocks, np.newaxis]
            codes[rows] = np.rint(values, out=values).reshape(-1, part.shape[1])[: len(part)]
        return cls(codes, scales, factors)

    @property
    def is_transpose(self) -> bool:
        return self.factors.size > len(self.factors)

    def transposed(self, wanted: bool = True) -> "Blocks":
        return Blocks(self.codes.T, self.scales.T, self.factors.T) if wanted else self

    def fill(self, out: Floats) -> None:
        """Overwrite an array with the weights that these stand for."""
        codes, scales, factors = self.transposed(self.is_transpose)
        matrix = out.T if self.is_transpose else out
        for rows, blocks in _pieces(codes):
            each_scale = np.repeat(scales[blocks], BLOCK, axis=0)[: len(codes[rows])]
            matrix[rows] = codes[rows] * each_scale * factors[rows]


def supply_of(blocks: Callable[[], Blocks]) -> Supply:
    return Supply(lambda out: blocks().fill(out), INT8, blocks)


def _factors(matrix: Floats, largest: Floats, gains: Floats | None) -> Floats:
    """Return what to move from each row of W to its input, so that blocks hold like sizes.

    A row of an unusual size shares that evenly with its input. If it is far off, or all rows differ
    widely, the inputs must be in different units, and take it all. A channel to which a norm gives
    a large gain hands most of that to W.
    """
    shares = (np.abs(matrix[rows]) / np.maximum(largest, TINY) for rows, _ in _pieces(matrix))
    sizes = _over_median(np.concatenate([each.mean(axis=1) for each in shares]))
    kept = np.clip(sizes, 1 / USUAL_RATIO, USUAL_RATIO) ** (0.5 / (1 + np.log(sizes).var()))
    factors: Floats = sizes / kept
    if gains is not None:
        factors /= np.maximum(_over_median(np.abs(gains)), 1) ** 0.75
    return factors[:, np.newaxis]


def _over_median(sizes: Floats) -> Floats:
    sizes = np.maximum(sizes, max(sizes.max() / WIDEST_RATIO, TINY))
    return sizes / np.median(sizes)


def _pieces(matrix: NDArray[Any]) -> Iterator[tuple[slice, slice]]:
    """Yield a few blocks at a time: which rows they are, and which blocks."""
    step = ceil_div(PIECE_VALUES, BLOCK * matrix.shape[1])
    for first in range(0, ceil_div(len(matrix), BLOCK), step):
        yield slice(first * BLOCK, (first + step) * BLOCK), slice(first, first + step)


def _in_blocks(rows: NDArray[Any], multiple: int = 1) -> NDArray[Any]:
    """Return them as (blocks, 32, columns), with zeros up to a `multiple` of columns."""
    padding = (0, -len(rows) % BLOCK), (0, -rows.shape[1] % multiple)
    padded = np.pad(rows, padding) if np.any(padding) else rows
    return padded.reshape(-1, BLOCK, padded.shape[1])


def floats_for(terms: int, units: int) -> int:
    """Return how much memory a packed matrix takes, in whole cache lines."""
    return W_WORDS * plane_size(terms, units) + ceil_div(terms, BLOCK) * BLOCK


class PackedBlocks(Packed):
    @classmethod
    def of(cls, blocks: Blocks, memory: Floats) -> "PackedBlocks":
        codes, scales, factors = blocks.transposed(blocks.is_transpose)
        (terms, units), is_transpose = codes.shape, blocks.is_transpose
        packed = cls(memory, terms, units, INT8, is_transpose)
        own_codes, own_scales, own_factors = packed._views()
        for rows, some in _pieces(codes):
            raised = _in_blocks(codes[rows], STRIP).view(np.uint8) ^ RAISED_BY
            by_word = raised.reshape(own_codes[some].shape)
            for byte in range(4):  # NumPy is quickest along a long last axis
                own_codes[some, :, byte] = by_word[:, :, byte]
        own_scales[:] = np.pad(scales, ((0, 0), (0, -units % STRIP))).reshape(own_scales.shape)
        own_factors[:] = factors
        return packed

    def blocks(self) -> Blocks:
        raised, scales, factors = self._views()
        codes = (raised.reshape(BLOCK * len(raised), -1) ^ RAISED_BY).view(np.int8)
        own = codes[: self.terms, : self.units], scales.reshape(len(scales), -1)[:, : self.units]
        return Blocks(*own, factors).transposed(self.is_transpose)

    def _views(self) -> tuple[NDArray[np.uint8], Floats, Floats]:
        """Return the codes, (blocks, 8, 4, strips, STRIP), the scales, and the factors."""
        size = W_WORDS * plane_size(self.terms, self.units)
        shape = ceil_div(self.units, STRIP), ceil_div(self.terms, BLOCK), STRIP
        words = self.values[:size].reshape(W_WORDS, -1)[:, : np.prod(shape)].reshape(-1, *shape)
        codes = words[:SCALE, ..., np.newaxis].view(np.uint8).transpose(2, 0, 4, 1, 3)
        factors = self.values[size : size + self.terms, np.newaxis]
        return codes, words[SCALE].swapaxes(0, 1), factors

    @property
    def passes(self) -> PackedPasses:
        return int8.INT8

    @property
    def supply(self) -> Supply:
        return supply_of(self.blocks)
