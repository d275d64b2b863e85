"""Checked data as named columns. Training and inference are both fed this."""

import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.runtime import Ints
from jitnet.support import Shape
from jitnet.support.ragged import Ragged

CONVERTED_FLOATS = 1 << 20
COMPARED_ROWS = 64
IN_TURN: Ints = np.zeros(0, np.int64)  # an order of rows that is no shuffle

Array: TypeAlias = NDArray[Any]
Samples: TypeAlias = Array | Ragged
# An input; an output's targets, as values or as class indices; their weights; their mask.
# If the output is a sequence, those are by step, and each sample may have a weight as well.
# Where a mask leaves out whole pixels or steps, "kept" marks the others: the loss is their mean.
Role: TypeAlias = Literal["x", "y", "labels", "weights", "mask", "sample_weights", "kept"]


class Column(NamedTuple):
    """All that a program needs to know of an array."""

    role: Role
    name: str  # of the net's input or output
    shape: Shape  # of one sample
    dtype: type[np.generic] = np.float32  # as the kernels read it
    is_sparse: bool = False
    is_steps: bool = False  # each sample has a sequence of rows of this shape
    capacity: int = 0  # if it is a ragged input: room for the entries of one batch

    @property
    def width(self) -> int:
        """The values in a row or, if it is ragged, in an entry."""
        return 2 if self.is_sparse else math.prod(self.shape)

    @property
    def is_ragged(self) -> bool:
        return self.is_sparse or self.is_steps


def capacities_of(columns: Iterable[Column]) -> dict[str, int]:
    return {column.name: column.capacity for column in columns if column.capacity}


class Batch(NamedTuple):
    """Any number of samples: each array has a row for each, in any dtype and layout."""

    columns: tuple[Column, ...] = ()
    arrays: tuple[Any, ...] = ()  # of `Samples`

    @property
    def rows(self) -> int:
        return len(self.arrays[0]) if self.arrays else 0

    def find(self, role: Role, name: str) -> Array | None:
        return next((a for c, a in self.items() if (c.role, c.name) == (role, name)), None)

    def has(self, role: Role, name: str) -> bool:
        return self.find(role, name) is not None

    @property
    def is_masked(self) -> bool:
        """Whether a mask leaves out any whole sample, pixel or step."""
        return any(column.role == "kept" for column in self.columns)

    def items(self) -> Iterator[tuple[Column, Any]]:
        return zip(self.columns, self.arrays, strict=True)

    def of(self, head: str) -> "Batch":
        return batch_of({c: a for c, a in self.items() if c.name == head and c.role != "x"})

    def inputs(self) -> "Batch":
        return batch_of({column: array for column, array in self.items() if column.role == "x"})

    def sequences(self) -> dict[str, Ragged]:
        return {c.name: array for c, array in self.items() if c.is_steps and c.role == "x"}

    def by_step(self) -> "Batch":
        """Return the columns of a head that gives a sequence, with a row for each step."""
        columns = {c._replace(is_steps=False): a.packed()[0] for c, a in self.items() if c.is_steps}
        for column, array in self.items():
            if column.role == "sample_weights":
                weights = column._replace(role="weights")
                repeated = np.repeat(array, self.arrays[0].lengths)
                columns[weights] = repeated * columns.get(weights, np.ones(1)).ravel()
        return batch_of(columns)

    def columns_for(self, rows: int) -> tuple[Column, ...]:
        """Return the columns as a program for any `rows` of these samples must know them."""
        return tuple(
            column._replace(capacity=array.capacity(rows))
            if column.role == "x" and isinstance(array, Ragged)
            else column
            for column, array in self.items()
        )

    def dense_arrays(self) -> Iterator[Array]:
        """Yield plain arrays that hold just what these rows do."""
        for array in self.arrays:
            yield from array.packed() if isinstance(array, Ragged) else [array]

    def take(self, rows: slice | Ints) -> "Batch":
        return Batch(self.columns, tuple(array[rows] for array in self.arrays))

    def fingerprint(self) -> str:
        """Tell data sets apart by their length and a few rows, without reading them whole."""
        picked = self.take(np.linspace(0, self.rows - 1, COMPARED_ROWS, dtype=np.int64))
        checksum = digest(*(array.astype(np.float32) for array in picked.dense_arrays()))
        return f"{self.rows} rows with checksum {checksum:08x}"

    def is_flat(self) -> bool:
        """Tell whether the kernels can read the arrays as they are."""
        return all(is_flat_memory(array, column.dtype) for column, array in self.items())

    def flat(self) -> "Batch":
        return Batch(self.columns, tuple(flat(array, c.dtype) for c, array in self.items()))

    def blocks(self, order: Ints, batch_size: int) -> Iterator[tuple["Batch", Ints]]:
        """Yield flat batches, and the order to read each in, without converting all at once.

        Every block but the last is a whole number of steps.
        """
        if self.is_flat():
            yield self, order
            return
        width = sum(column.width for column in self.columns)
        rows = max(CONVERTED_FLOATS // (width * batch_size), 1) * batch_size
        for start in range(0, self.rows, rows):
            span = slice(start, start + rows)
            yield self.take(order[span] if order.size else span).flat(), IN_TURN


def batch_of(columns: dict[Column, Any]) -> Batch:
    return Batch(tuple(columns), tuple(columns.values()))


def digest(*arrays: Array) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def is_flat_memory(array: Samples, dtype: type[np.generic]) -> bool:
    """Tell whether a kernel can read the array as it is."""
    return isinstance(array, Ragged) or (
        array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    )


def flat(array: Samples, dtype: type[np.generic]) -> Any:
    if is_flat_memory(array, dtype):
        return array
    with np.errstate(over="ignore"):  # to an infinity, at which the program halts
        return np.array(array, dtype, order="C")
