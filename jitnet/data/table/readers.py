"""Reading a cell as a quantity: a number, or the seconds of a date, a time of day or a duration.

A reader takes a value and its column's *form*, which is a number's unit or the order of a date's
fields. Its errors follow the word "which".
"""

import math
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta, timezone
from typing import Any, NamedTuple

from jitnet.data.table.cells import Value, value_of
from jitnet.support.notation import CLOCK, clock_seconds, moments, quantity_of

GAP_WORDS = frozenset({"", "?", "-", "--", "na", "n/a", "#n/a", "nan", "nat", "null", "none"})
HOUR, DAY = 3600, 86400

_MONTH = re.compile(r"\d{4}-\d\d")
# As ISO 8601 writes it, and as Python and pandas do.
DURATION = re.compile(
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
    if not (
        isinstance(value, str) and (match := DURATION.fullmatch(value) or CLOCK.fullmatch(value))
    ):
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


def moments_of(text: str) -> dict[str, datetime]:
    """Return what text means under each order of its fields. A month stands for its first day."""
    return moments(f"{text}-01" if _MONTH.fullmatch(text) else text)


def _moment(value: Value, order: str) -> datetime:
    if isinstance(value, datetime):
        return value
    if not (isinstance(value, str) and (found := moments_of(value))):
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
