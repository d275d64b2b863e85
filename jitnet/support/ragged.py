"""Rows of unequal length, which the kernels read in place."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def rounded_up(count: int) -> int:
    """Keep only three leading bits, so that few sizes of plan serve all sizes of batch."""
    grain = 1 << max(count.bit_length() - 3, 0)
    return -(-count // grain) * grain


def covered(firsts: Counts, lengths: Counts) -> Counts:
    """Return `range(first, first + length)` for each pair, end to end."""
    ends = lengths.cumsum()
    shifts = np.repeat(firsts - (ends - lengths), lengths)
    return np.asarray(shifts + np.arange(len(shifts)))


class SequenceForm(NamedTuple):
    """The form that a user's sequences had: their real steps, the padding before, and all steps."""

    lengths: Counts
    offsets: Counts
    totals: Counts
    is_list: bool

    def as_grid(self) -> "SequenceForm":
        return self._replace(totals=np.full_like(self.totals, self.totals.max()), is_list=False)

    def places(self) -> Counts:
        """Return where the real steps are among all."""
        return covered(self.totals.cumsum() - self.totals + self.offsets, self.lengths)

    def filled_with(self, steps: NDArray[Any], filler: Any = 0) -> Any:
        """Put real steps, which lie end to end, into this form. Padding gets the filler."""
        if (count := int(self.totals.sum())) != len(steps):
            real, steps = steps, np.full((count, *steps.shape[1:]), filler, steps.dtype)
            steps[self.places()] = real
        if self.is_list:
            return np.split(steps, self.totals.cumsum())[:-1]
        return steps.reshape(len(self.totals), self.totals.max(initial=0), *steps.shape[1:])


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[spans[i, 0] : spans[i, 1]]`. Taking some rows copies no values.

    A sparse row's entries are pairs of a column and a value. A sequence's are its steps.
    """

    values: NDArray[Any]  # (entries, width): for the kernels, float32 in C order
    spans: Counts  # (rows, 2), in C order
    padding: Counts | None = None  # (rows, 2): the steps that the user had before and after each
    is_list: bool = False  # the user gave a list, and not an array

    @classmethod
    def end_to_end(cls, values: NDArray[Any], lengths: Counts) -> "Ragged":
        ends = lengths.cumsum(dtype=np.int64)
        return cls(values, np.column_stack([ends - lengths, ends]))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | Counts) -> "Ragged":
        padding = None if self.padding is None else self.padding[rows]
        return Ragged(self.values, self.spans[rows], padding, self.is_list)

    @property
    def lengths(self) -> Counts:
        return self.spans[:, 1] - self.spans[:, 0]

    @property
    def size(self) -> int:
        return int(self.lengths.sum() * self.values.shape[1])

    @property
    def form(self) -> SequenceForm:
        lengths = self.lengths
        if self.padding is None:
            return SequenceForm(lengths, np.zeros_like(lengths), lengths, self.is_list)
        totals = lengths + self.padding.sum(axis=1)
        return SequenceForm(lengths, self.padding[:, 0], totals, self.is_list)

    def over(self, values: NDArray[Any]) -> "Ragged":
        """Return the same rows of other values."""
        return replace(self, values=values)

    def capacity(self, rows: int) -> int:
        """Return room enough for any `rows` of the rows, rounded up so that few plans serve.

        Spare rows count as the shortest: a merge with a fixed length reads that much of them.
        """
        lengths = self.lengths
        if rows < len(lengths):  # one plan serves all the batches of these, so it may be snug
            return max(rounded_up(int(np.partition(lengths, -rows)[-rows:].sum())), 1)
        spare = (rows - len(lengths)) * int(lengths.min()) if len(lengths) else 0
        return 1 << max(int(lengths.sum()) + spare - 1, 0).bit_length()

    def compact(self) -> "Ragged":
        """Return a copy whose rows lie end to end, with no overlaps and nothing between them."""
        values, starts = self.packed()
        return replace(self, values=values, spans=np.column_stack([starts[:-1], starts[1:]]))

    def packed(self) -> tuple[NDArray[Any], Counts]:
        """Return the rows' entries end to end, and where each row starts and the last stops."""
        lengths = self.lengths
        return self.values[covered(self.spans[:, 0], lengths)], np.append(0, lengths.cumsum())
