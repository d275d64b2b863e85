"""A column of quantities. It becomes one standard number or, for a date, several."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.table.kinds import DAY, HOUR, READERS, Reading, kind_of_array
from jitnet.data.table.sources import Cells, Place, factored
from jitnet.runtime import Doubles
from jitnet.support.arguments import LARGEST_FLOAT, choice, flag

WILD_SHARE = 0.1  # of a column, at most
WILD_LEAP = 5  # a value is wild if it lies so many times as far out as the one before it
MARGIN = 3  # how many deviations a number may go beyond the tame ones
FARTHEST_RARE = 5  # deviations, in a column that mostly holds one value
NARROWEST_BIN = 1e-12
SAMPLED_VALUES = 512
HEAVY_BINS = 4  # with a step on each side of such values, two edges are still left for the ends
_ROUNDING = 2 * sys.float_info.epsilon
_SECOND = np.timedelta64(1, "s")


def _days(seconds: Any) -> Any:
    return np.asarray(seconds // DAY, np.int64).astype("M8[D]")


# Each part of a date, from its seconds, and the seconds that the data must span to learn from it.
PARTS: dict[str, tuple[Callable[[Any], Any], int]] = {
    "value": (lambda seconds: seconds, 0),
    "month": (lambda seconds: _days(seconds).astype("M8[M]").astype(int) % 12, 330 * DAY),
    "day": (lambda seconds: ((d := _days(seconds)) - d.astype("M8[M]")).astype(int), 55 * DAY),
    "weekday": (lambda seconds: (seconds // DAY + 3) % 7, 6 * DAY),
    "hour": (lambda seconds: seconds // HOUR % 24, 2 * HOUR),
}
PARTS_OF = {"date": tuple(PARTS), "zoned date": tuple(PARTS), "time": ("value", "hour")}


class Scale(NamedTuple):
    """Makes one part of a quantity into (clip(part, low, high) - mean) / deviation.

    `edges` bound that number's bins, and `fills` are how full each is on average.
    """

    part: str
    mean: float
    deviation: float  # 0 if it never varied: the net learns nothing of it, so it is always 0
    low: float = -sys.float_info.max
    high: float = sys.float_info.max
    edges: tuple[float, ...] = ()
    fills: tuple[float, ...] = ()

    @classmethod
    def learn(cls, part: str, values: Doubles, bins: int) -> "Scale":
        values = np.sort(values)
        with np.errstate(over="ignore"):
            tame = _tame(values)
            # Scaling by a power of two is exact, and keeps the squares within float64.
            _, exponent = math.frexp(max(-tame[0], tame[-1]))
            tame, values = np.ldexp(tame, -exponent), np.ldexp(values, -exponent)
        if tame[-1] - tame[0] <= _ROUNDING:
            return cls(part, math.ldexp(tame[0], exponent), 0.0)
        low, high = tame[[0, -1]] + MARGIN * tame.std() * np.array([-1, 1])
        mean, deviation = values.clip(low, high, out=values).mean(), values.std()
        if bins and np.mean(values == values[len(values) // 2]) > 0.5:  # its bins show the detail
            deviation = max(deviation, np.abs(values - mean).max() / FARTHEST_RARE)
        standard = ((values - mean) / deviation).astype(np.float32)
        with np.errstate(over="ignore"):
            figures = np.nan_to_num(np.ldexp([mean, deviation, low, high], exponent))
        mean, deviation, low, high = figures.tolist()
        return cls(part, mean, deviation, low, high, *_bins_of(standard, bins))

    @classmethod
    def restore(cls, fields: Any) -> "Scale":
        """Build a scale from fields that may be damaged."""
        part, *figures, edges, fills = cls(*fields)
        for value in *figures, *edges, *fills:
            if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
                raise ValueError("a scale's figures must be finite numbers.")
        mean, deviation, low, high = map(float, figures)
        if deviation < 0 or low > high or len(fills) != max(len(edges) - 1, 0):
            raise ValueError("a scale's figures contradict each other.")
        return cls(choice(part, "part", PARTS), mean, deviation, low, high, (*edges,), (*fills,))


def _tame(values: Doubles) -> Doubles:
    """Leave out the few sorted values that lie far beyond the rest, such as 99999999 for a gap."""
    distances = np.abs(values - (median := values[len(values) // 2]))
    away = np.sort(distances[distances > _ROUNDING * abs(median)])
    outer = away[-1 - min(len(away) // 4, math.ceil(WILD_SHARE * len(values))) :]
    leaps = np.flatnonzero(outer[1:] > WILD_LEAP * outer[:-1])
    return values[distances <= outer[leaps[0]]] if leaps.size else values


def _bins_of(values: Any, bins: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the edges and fills of at most so many bins, with about equal shares of the values.

    A value that would fill several bins, such as the 0 of a rare count, gets a step on each side.
    """
    firsts = np.flatnonzero(np.append(True, np.diff(values) > NARROWEST_BIN))
    edges, counts = values[firsts], np.diff(firsts, append=len(values))
    if not bins or len(edges) <= 2:  # a line through two values says all
        return (), ()
    if len(edges) > bins + 1:
        is_heavy = counts >= HEAVY_BINS * len(values) / bins
        padded = np.pad(is_heavy, 1)
        steps = edges[padded[:-2] | is_heavy | padded[2:]]
        others = values[np.repeat(~is_heavy, counts)]
        edges = np.union1d(steps, _evenly(others, bins + 1 - len(steps)))
    edges = edges[np.append(True, np.diff(edges) > NARROWEST_BIN)]
    sample = values[:: len(values) // SAMPLED_VALUES + 1, None]
    fills = ((sample - edges[:-1]) / np.diff(edges)).clip(0, 1).mean(axis=0)
    return tuple(edges.tolist()), tuple(fills.tolist())


def _evenly(values: Any, count: int) -> Any:
    return values[np.arange(count) * (len(values) - 1) // (count - 1)]


@dataclass(frozen=True)
class NumericColumn:
    name: str
    reading: Reading
    scales: tuple[Scale, ...]
    flagged: bool  # whether it had gaps, without which a flag's weights would go untrained

    @classmethod
    def learn(cls, cells: Cells, place: Place, reading: Reading, bins: int) -> "NumericColumn":
        """Measure a column that has at least one quantity."""
        quantities = _quantities(cells, place, reading)
        present = quantities[~np.isnan(quantities)]
        scales = [Scale.learn("value", present, bins)]
        for part in PARTS_OF.get(reading.kind, ())[1:]:
            function, least_span = PARTS[part]
            if np.ptp(present) >= least_span and np.ptp(values := function(present)):
                scales.append(Scale.learn(part, values.astype(float), bins))
        return cls(place.column, reading, tuple(scales), len(present) < len(quantities))

    @classmethod
    def restore(cls, name: str, reading: Any, scales: Any, flagged: Any) -> "NumericColumn":
        """Build a column from fields that may be damaged."""
        kind, form = reading
        if not (isinstance(form, str) and scales):
            raise ValueError("it must have a form and a scale.")
        reading = Reading(choice(kind, "reading", READERS), form)
        return cls(name, reading, tuple(map(Scale.restore, scales)), flag(flagged, "flagged"))

    def encode_cell(self, cell: Any) -> list[float] | None:
        """Return one cell's standard numbers, or None for a gap."""
        if math.isnan(quantity := self.reading.of(cell)):
            return None
        numbers = []
        for part, mean, deviation, low, high, _, _ in self.scales:
            value = quantity if part == "value" else float(PARTS[part][0](quantity))
            value = low if value < low else high if value > high else value
            numbers.append(standard := (value - mean) / (deviation or math.inf))
            if abs(standard) > LARGEST_FLOAT:
                raise ValueError(
                    f"is too large for float32 once standardised (the column's mean is {mean:g} "
                    f"and its deviation {deviation:g})"
                )
        return numbers

    def encode(self, cells: Cells, place: Place) -> tuple[list[Doubles], Any]:
        """Return a whole column's standard numbers, with 0 at its gaps, and where those are."""
        quantities = _quantities(cells, place, self.reading)
        gaps, numbers = np.isnan(quantities), []
        for part, mean, deviation, low, high, _, _ in self.scales:
            with np.errstate(all="ignore"):
                standard = PARTS[part][0](quantities).clip(low, high) - mean
                standard /= deviation or np.inf
            standard[gaps] = 0
            if np.abs(standard).max(initial=0) > LARGEST_FLOAT:
                place.convert(self.encode_cell, factored(cells))  # raises, with the row
            numbers.append(standard)
        return numbers, gaps


def _quantities(cells: Cells, place: Place, reading: Reading) -> Doubles:
    """Do as `reading.of` does, to a whole column."""
    if isinstance(cells, np.ndarray):
        kind = kind_of_array(cells)
        if kind == reading.kind != "number":
            return np.asarray(cells.astype(f"{cells.dtype.kind}8[us]").view("m8[us]") / _SECOND)
        if kind == reading.kind and not np.isinf(cells).any():
            return np.asarray(cells, np.float64)
    cells = factored(cells)
    return np.array(place.convert(reading.of, cells), np.float64)[cells.codes]
