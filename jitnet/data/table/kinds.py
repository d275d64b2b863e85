"""Deciding what a column holds, and reading its cells as quantities: numbers, or seconds.

The decision goes by the cells, since dtypes differ between sources. A reader takes a value and its
column's *form*, which is a number's unit or the order of a date's fields. Its errors follow the
word "which".
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sized
from datetime import datetime, time, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np

from jitnet.data.table.sources import Cells, Factored, Place, Value, factored, value_of
from jitnet.support.arrays import INDEX_NAME
from jitnet.support.notation import (
    CLOCK,
    DATE_ORDERS,
    clock_seconds,
    looks_like_quantity,
    moments,
    quantity_of,
)

SAMPLED_CELLS = 64
FEWEST_IDS = 20  # fewer numbers may all differ by chance
GAP_WORDS = frozenset({"", "?", "-", "--", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
HOUR, DAY = 3600, 86400

_KEY_NAME = re.compile(
    r"(?i:index|level_0|row[ _.]?(names?|number|nr|no)|(.*[ _.])?id)|.*[a-z]I[dD]"
)
_CODE = re.compile(r"0\d+")
_MONTH = re.compile(r"\d{4}-\d\d")
# As ISO 8601 writes it, and as Python and pandas do.
_DURATION = re.compile(
    r"(-?)P(?=.*\d)(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
    r"|(-?\d+) days?,? \+?(\d+):(\d\d):(\d\d(?:\.\d+)?)"
)


class Reading(NamedTuple):
    """How the cells of one column are read."""

    kind: str = "number"
    form: str = ""

    def of(self, cell: Any) -> float:
        """Return a cell's quantity, or NaN for a gap."""
        value = value_of(cell)
        if isinstance(value, str):
            value = None if value.strip().lower() in GAP_WORDS else value.strip()
        return math.nan if value is None else READERS[self.kind](value, self.form)


def is_index(name: str, cells: Cells) -> bool:
    """Spot numbers that only name the rows. In a sorted file they would give the labels away."""
    if not (INDEX_NAME.fullmatch(name) or _KEY_NAME.fullmatch(name)):
        return False
    distinct = factored(cells).distinct
    if not all(re.fullmatch(r"\d+(\.0)?", str(cell)) for cell in distinct):
        return False
    return bool(INDEX_NAME.fullmatch(name)) or len(distinct) == len(cells) >= FEWEST_IDS


def reading_of(cells: Cells, place: Place, min_count: int) -> Reading | None:
    """Return how to read a column's quantities, or None if it holds categories.

    A column of nothing but gaps counts as categories, so that later it can hold anything.
    """
    if isinstance(cells, np.ndarray):
        if cells.dtype.kind == "b" or np.isnan(cells).all():
            return None
        return Reading(kind_of_array(cells))
    values = place.convert(value_of, cells)
    texts = [value.strip() for value in values if isinstance(value, str)]
    spelled = [text for text in texts if text.lower() not in GAP_WORDS]
    sample = spelled[:: len(spelled) // SAMPLED_CELLS + 1]
    typed = next((value for value in values if not isinstance(value, str | bool | None)), None)
    if typed is not None:
        return _reading_like(typed, sample)

    candidates = _readings_of_text(sample)
    is_useless_as_categories = len(spelled) > 2 and recurring_share(cells, min_count) < 0.5
    if candidates == [Reading()]:  # bare numerals, which may be codes
        are_measures = len(spelled) < len(texts) or any("." in text for text in sample)
        if any(map(_CODE.fullmatch, spelled)) or len(spelled) <= 2:
            return None
        if not (are_measures or is_useless_as_categories):
            return None
    return _only_fit(candidates, cells, place, must_fit=is_useless_as_categories)


def recurring_share(cells: Factored, min_count: int) -> float:
    """Return the share of the cells, gaps apart, that come often enough to learn from."""
    pairs = zip(cells.distinct, cells.counts(), strict=True)
    counts = [count for cell, count in pairs if value_of(cell) not in (None, "")]
    return sum(n for n in counts if n >= max(min_count, 2)) / sum(counts) if counts else 1.0


def _reading_like(value: Value, texts: list[str]) -> Reading:
    if isinstance(value, datetime):
        return Reading("zoned date" if value.tzinfo else "date")
    if isinstance(value, time | timedelta):
        return Reading("time" if isinstance(value, time) else "duration")
    return Reading("number", _commonest_unit(texts))


def _commonest_unit(texts: list[str]) -> str:
    units = Counter(quantity[1] for quantity in map(quantity_of, texts) if quantity and quantity[1])
    return max(units, key=units.__getitem__, default="")


def _readings_of_text(texts: list[str]) -> list[Reading]:
    """List the ways to read a column, if nearly all of it looks like one kind of quantity."""

    def mostly(matches: Sized) -> bool:
        return len(matches) > 0.75 * len(texts)

    if mostly(dates := [found for found in map(_moments_of, texts) if found]):
        kind = "zoned date" if next(iter(dates[0].values())).tzinfo else "date"
        fits_all = all(
            len(found) == len(DATE_ORDERS) and len({*found.values()}) == 1 for found in dates
        )
        return [Reading(kind, order) for order in (("",) if fits_all else DATE_ORDERS)]
    for kind, pattern in ("time", CLOCK), ("duration", _DURATION):
        if mostly([text for text in texts if pattern.fullmatch(text)]):
            return [Reading(kind)]
    if mostly([text for text in texts if looks_like_quantity(text)]):
        return [Reading("number", _commonest_unit(texts))]
    return []


def _only_fit(
    candidates: list[Reading], cells: Factored, place: Place, *, must_fit: bool
) -> Reading | None:
    """Return the one reading that takes every cell. Without one, the cells stay categories."""
    fitting, errors = [], []
    for reading in candidates:
        try:
            place.convert(reading.of, cells)
            fitting.append(reading)
        except (TypeError, ValueError) as error:
            errors.append(error)
    if len(fitting) == 1:
        return fitting[0]
    if not (must_fit and candidates):
        return None
    if not fitting:
        raise errors[0]
    unordered = fitting[0]._replace(form="")  # which raises at a date whose orders disagree
    place.convert(unordered.of, cells)
    return unordered


# Readers


def kind_of_array(cells: Any) -> str:
    return {"M": "date", "m": "duration"}.get(cells.dtype.kind, "number")


def _number(value: Value, unit: str) -> float:
    if isinstance(value, str):
        if (quantity := quantity_of(value)) is None or not math.isfinite(quantity[0]):
            raise TypeError(
                "is text in a column of numbers; give a number, such as 1234.5, or None for a gap, "
                "or if the column holds codes, name it in categorical="
            )
        if quantity[1] not in ("", unit):
            raise ValueError(f"is in {quantity[1]}, but the column is in {unit or 'no unit'}")
        return quantity[0]
    if not isinstance(value, int | float):
        raise TypeError("is a date, a time or a duration in a column of numbers")
    try:
        return float(value)
    except OverflowError:
        raise ValueError("is too large for float64") from None


def _duration(value: Value, _: str) -> float:
    if isinstance(value, timedelta):
        return value / timedelta(seconds=1)
    match = isinstance(value, str) and (_DURATION.fullmatch(value) or CLOCK.fullmatch(value))
    if not match:
        raise TypeError("is no duration; give a timedelta, or text such as 'P1DT2H30M'")
    if match.re is CLOCK:
        return clock_seconds(match)
    is_iso = match[6] is None
    days, hours, minutes, seconds = map(float, match.groups("0")[1 if is_iso else 5 :][:4])
    return (days * DAY + hours * HOUR + minutes * 60 + seconds) * (-1 if match[1] else 1)


def _time(value: Value, _: str) -> float:
    if isinstance(value, time):
        return value.hour * HOUR + value.minute * 60 + value.second + value.microsecond / 1e6
    if not (isinstance(value, str) and (match := CLOCK.fullmatch(value))):
        raise TypeError("is no time of day; give a time, or text such as '18:30'")
    return clock_seconds(match)


def _date(value: Value, order: str) -> float:
    if (moment := _moment(value, order)).tzinfo:
        raise ValueError("has a time zone, but the column's dates have none; leave it out")
    return moment.replace(tzinfo=timezone.utc).timestamp()


def _zoned_date(value: Value, order: str) -> float:
    if not (moment := _moment(value, order)).tzinfo:
        raise ValueError(
            "has no time zone, but the column's dates have one; add it, as in '2026-03-01T00:00Z'"
        )
    return moment.timestamp()


def _moments_of(text: str) -> dict[str, datetime]:
    """Return what text means under each order of its fields. A month stands for its first day."""
    return moments(f"{text}-01" if _MONTH.fullmatch(text) else text)


def _moment(value: Value, order: str) -> datetime:
    if isinstance(value, datetime):
        return value
    if not (isinstance(value, str) and (found := _moments_of(value))):
        raise TypeError("is no date; give a datetime, text such as '2026-03-01', or None for a gap")
    if order and order not in found:
        raise ValueError(f"is no date in the order of the column's others, {order}")
    if not order and len(set(found.values())) > 1:
        raise ValueError("may have its day or its month first; write it as in '2026-03-01'")
    return found[order or next(iter(found))]


READERS: dict[str, Callable[[Value, str], float]] = {
    "number": _number,
    "duration": _duration,
    "time": _time,
    "date": _date,
    "zoned date": _zoned_date,
}
