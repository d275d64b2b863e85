"""Calling passes directly, on buffers that show any stray read or write."""

import math

import numpy as np
from hypothesis import strategies as st

from jitnet.kernels.epilogue import Epilogue
from jitnet.runtime.chunks import Chunks, cut
from jitnet.runtime.native.target import JIT_DISABLED

GUARD = 40  # values on each side: more than two of the widest vectors
POISON = {np.dtype("float32"): np.nan, np.dtype("float64"): np.nan, np.dtype("uint8"): 255}

CLAMP = Epilogue(-0.25, 0.5)  # usual values meet both limits
seeds = st.integers(0, 2**32)
batches = st.integers(1, 5)
sides = st.integers(1, 4 if JIT_DISABLED else 7)
# Below, at and above each vector width, with primes among them.
depths = st.sampled_from([1, 2, 3, 4, 5, 7, 8, 9, 16, 17, *([] if JIT_DISABLED else [31, 50])])


@st.composite
def cuts(draw, parts=1):
    """A batch's rows, cut into blocks, each in up to `parts` parts."""
    total = draw(batches)
    return cut(total, draw(st.integers(1, total)), draw(st.integers(1, parts)))


class Bench:
    """Makes guarded buffers, and runs passes on them.

    Guards and fresh outputs hold NaN, so a stray read or a missed write spoils the result.
    """

    def __init__(self, seed, *, parallel=True):
        self.rng, self.parallel = np.random.default_rng(seed), parallel
        self._blocks, self._read_only = [], []

    def normal(self, *shape):
        """Return float64 noise that float32 holds exactly."""
        return self.rng.standard_normal(shape, np.float32).astype(np.float64)

    def writable(self, values, dtype=np.float32):
        block = np.full(np.size(values) + 2 * GUARD, POISON[np.dtype(dtype)], dtype)
        block[GUARD:-GUARD] = np.ravel(values)
        self._blocks.append(block)
        self._read_only += [block[:GUARD], block[-GUARD:]]
        return block[GUARD:-GUARD]

    def input(self, values, dtype=np.float32):
        buffer = self.writable(values, dtype)
        self._read_only.append(buffer)
        return buffer

    def output(self, *shape, dtype=np.float32):
        return self.writable(np.full(math.prod(shape), np.nan), dtype)

    def run(self, kernel, *arguments):
        """Run a pass's worker on each chunk, last first. The parallel build must then agree."""
        before, untouched = [block.copy() for block in self._blocks], _bits(self._read_only)
        *operands, chunks = arguments
        if kernel.parallel and isinstance(chunks, Chunks):
            for chunk in reversed(range(chunks.first, chunks.last)):
                kernel(*operands, chunks._replace(first=chunk, last=chunk + 1))
            if self.parallel:
                by_chunk = _bits(self._blocks)
                for block, values in zip(self._blocks, before, strict=True):
                    block[:] = values
                kernel(*arguments)
                assert _bits(self._blocks) == by_chunk, f"{kernel.name}: the builds disagree"
        else:
            kernel(*arguments)
        assert _bits(self._read_only) == untouched, f"{kernel.name} wrote outside its outputs"


def _bits(arrays):
    return [array.tobytes() for array in arrays]


def blocks(chunks):
    return chunks.last // chunks.parts


def summed(partials, chunks):
    return partials.reshape(blocks(chunks), -1).sum(axis=0, dtype=np.float64)
