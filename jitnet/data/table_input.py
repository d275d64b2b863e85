"""The input that takes a raw table."""

import functools
import json
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitnet.data.table import Coding
from jitnet.layers.table import TableEmbedding
from jitnet.layers.values import Input, Value
from jitnet.support.arrays import MOST_IDS

MOST_SEPARATE_EMBEDDINGS = 100


class CodedRows(np.ndarray[Any, np.dtype[np.float32]]):
    """Rows that a Table has coded, for a caller that passes them many times."""


class Table(Input):
    """An input that learns its columns from a `frame`: pandas, Polars, Arrow or a dict of columns.

    Numbers are standardised, and a missing one becomes the mean and sets a flag. Each is also
    spread over at most `bins` piecewise-linear bins: by default 24, or fewer in a very wide table.
    A date becomes a trend and its calendar parts. Text, categories and booleans get an embedding
    each, with one slot for the missing, the rare and the unseen. `categorical` names columns of
    numbers that are codes. A value is rare if it is in fewer than `min_count` rows: by default 5,
    or fewer in a frame of under 400 rows.

    The net's x is then such a frame, or one dict of values. Your layers get each row as a flat
    sample.

    >>> frame = {"age": [39, 52, None, 23], "job": ["cook", "nurse", "cook", None]}
    >>> net = jn.Net(jn.Table(frame), [jn.Dense(8, activation="relu"), jn.Dense(1)], loss="mse")
    >>> net.predict(frame).shape, net.predict({"age": 30, "job": "pilot"}).shape
    ((4, 1), (1,))
    """

    def __init__(
        self,
        frame: Any,
        *,
        categorical: Iterable[str] = (),
        min_count: int | None = None,
        bins: int | None = None,
    ) -> None:
        self._take(Coding.learn(frame, categorical, min_count, bins))

    def _take(self, coding: Coding) -> None:
        self._coding = coding
        super().__init__(coding.numbers + len(coding.slots))
        stacked = len(coding.slots) > MOST_SEPARATE_EMBEDDINGS and sum(coding.slots) <= MOST_IDS
        self._embedding = TableEmbedding(coding.numbers, coding.slots, coding.bins(), stacked)
        self._embedding._take_ownership()  # so that each net copies it, and none trains another's
        self._embedded = self._embedding(self)

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that it reads."""
        return self._coding.names

    @functools.cached_property
    def _checksum(self) -> int:
        return zlib.crc32(json.dumps(self._coding.description()).encode())

    def _read_by(self, layer: Any) -> Value:
        if not isinstance(layer, TableEmbedding):
            return self._embedded
        if not layer.is_like(self._embedding):
            raise ValueError(
                "This TableEmbedding was made for another Table. Use that one, which is its net's "
                "`inputs`, or leave the layer out."
            )
        return self

    def __repr__(self) -> str:
        return f"Table({list(self.columns)})"

    def __getstate__(self) -> dict[str, Any]:
        return self._coding.description()

    def __setstate__(self, description: dict[str, Any]) -> None:
        self._take(Coding.from_description(description))


def coded_rows(table: Table, x: Any, label: str) -> CodedRows:
    return table._coding.encode(x, label)[0].view(CodedRows)
