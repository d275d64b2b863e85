"""Rows of unequal length, which the kernels read in place."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


def rounded_up(count: int) -> int:
    """Keep only three leading bits, so that few sizes of plan serve all sizes of data."""
    grain = 1 << max(count.bit_length() - 3, 0)
    return -(-count // grain) * grain


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[spans[i, 0] : spans[i, 1]]`. Taking some rows copies no values.

    The entries of a sparse row are pairs of a column and a value.
    """

    values: NDArray[np.float32]  # (entries, width), in C order
    spans: NDArray[np.int64]  # (rows, 2), in C order

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> "Ragged":
        return replace(self, spans=self.spans[rows])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.spans[:, 1] - self.spans[:, 0]

    @property
    def size(self) -> int:
        return int(self.lengths.sum() * self.values.shape[1])

    def capacity(self, rows: int) -> int:
        """Return room enough for the entries of any `rows` of the rows."""
        lengths = self.lengths
        if rows < len(lengths):
            lengths = np.partition(lengths, -rows)[-rows:]
        return rounded_up(max(int(lengths.sum()), 1))

    def packed(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return the rows' entries end to end, and where each row starts and the last stops."""
        lengths = self.lengths
        starts = np.concatenate([[0], lengths.cumsum()])
        shifts = np.repeat(self.spans[:, 0] - starts[:-1], lengths)
        return self.values[np.arange(starts[-1]) + shifts], starts
