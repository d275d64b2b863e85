"""A column of numbers, each of which becomes (number - mean) / scale."""

import math
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.data.table.cells import Cells, Place, as_list, value_of
from jitnet.support.arguments import flag
from jitnet.support.arrays import FLOAT32_OVERFLOW

_TYPES_THAT_NUMPY_CONVERTS = frozenset({bool, int, float, np.int64, np.float64, type(None)})
_ROUNDING = 2 * sys.float_info.epsilon


@dataclass(frozen=True)
class NumericColumn:
    name: str
    mean: float
    scale: float  # 0 if the column never varied: the net learns nothing of it, so it is always 0
    flagged: bool  # whether it had gaps, without which a flag's weights would go untrained

    @classmethod
    def learn(cls, cells: Cells, place: Place) -> "NumericColumn":
        """Measure a column that has at least one number."""
        numbers = _as_floats(cells, place)
        present = numbers[~np.isnan(numbers)]
        # Scaling by a power of two is exact, and keeps the squares within float64.
        _, exponent = math.frexp(np.abs(present).max())
        small = np.ldexp(present, -exponent)
        mean, scale = (small.mean(), small.std()) if np.ptp(small) > _ROUNDING else (small[0], 0)
        has_gaps = len(present) < len(numbers)
        return cls(place.column, math.ldexp(mean, exponent), math.ldexp(scale, exponent), has_gaps)

    @classmethod
    def restore(cls, name: str, mean: Any, scale: Any, flagged: Any) -> "NumericColumn":
        """Build a column from fields that may be damaged."""
        for field, value in (("mean", mean), ("scale", scale)):
            if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
                raise ValueError(f"{field} must be a finite number.")
        if scale < 0:
            raise ValueError(f"scale must be at least 0, got {scale}.")
        return cls(name, float(mean), float(scale), flag(flagged, "flagged"))

    def encode_cell(self, cell: Any) -> float:
        """Standardise one cell. A gap is NaN."""
        standard = (_as_float(cell) - self.mean) / (self.scale or math.inf)
        if abs(standard) >= FLOAT32_OVERFLOW:
            raise ValueError(
                f"is too large for float32 once standardised (the column's mean is {self.mean:g} "
                f"and its deviation {self.scale:g})"
            )
        return standard

    def encode(self, cells: Cells, place: Place) -> NDArray[np.float64]:
        """Do as `encode_cell` does, to a whole column."""
        with np.errstate(all="ignore"):
            standard = (_as_floats(cells, place) - self.mean) / (self.scale or math.inf)
        if np.any(np.abs(standard) >= FLOAT32_OVERFLOW):
            place.convert(self.encode_cell, as_list(cells))  # raises, with the row
        return standard


def _as_float(cell: Any) -> float:
    value = value_of(cell)
    if isinstance(value, str):
        raise TypeError(
            "is text in a column of numbers; give a number, or None for a gap, or if the column "
            "holds codes, name it in categorical="
        )
    try:
        return math.nan if value is None else float(value)
    except OverflowError:
        raise ValueError("is too large for float64") from None


def _as_floats(cells: Cells, place: Place) -> NDArray[np.float64]:
    if isinstance(cells, np.ndarray) or set(map(type, cells)) <= _TYPES_THAT_NUMPY_CONVERTS:
        with suppress(OverflowError):
            numbers = np.asarray(cells, np.float64)
            if not np.isinf(numbers).any():
                return numbers
    return np.array(place.convert(_as_float, as_list(cells)))
