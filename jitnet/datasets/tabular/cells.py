"""What one cell holds: a gap, a number, a quantity, a truth value, a date or a word."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime

from jitnet.support.numerals import looks_like_quantity, readings

GAPS = frozenset({"", "?", "#n/a", "n/a", "na", "nan", "null"})
TRUTH_VALUES = {"false": 0.0, "true": 1.0}
DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?!\d\.\d+\.\d\d?$|\d+\.\d\.\d\d?$|\d+ \d+ )(?:[a-z]+day,? )?"  # 3.11.12 is a version.
    rf"{_PART}[-/. ]+{_PART}[-/., ]+(\d\d?|\d{{4}})"
    r"(?:,?[ t](\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?)\s?([ap]m)? ?(z|utc|[+-]\d\d:?\d\d)?)?"
)


def folded(name: str) -> str:
    """Reduce a name to what a reader sees in it, whatever its case, spacing and composition."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_gap(cell: str, gaps: frozenset[str]) -> bool:
    return cell.lower().removesuffix(".0") in gaps  # pandas writes -999 as -999.0 among floats.


def counts_up(cells: list[str]) -> bool:
    return any(cells == [str(start + i) for i in range(len(cells))] for start in (0, 1))


def kind_of(cell: str) -> str:
    if cell.isascii() and cell.removeprefix("-").replace(".", "", 1).isdigit():
        return "number"  # the usual case, quickly
    values, unit = readings(cell)
    if values or looks_like_quantity(cell):
        return "number" if values and not unit else "quantity"
    if cell.lower() in TRUTH_VALUES:
        return "truth"
    return "date" if iso_dates(cell) else "word"


def iso_dates(cell: str) -> dict[str, str]:
    """Spell a date as ISO 8601 does, for each order of day, month and year that fits it."""
    if not (match := _DATE.fullmatch(cell.lower())):
        return {}
    *parts, hour, minutes, half, zone = match.groups("")
    time = ""
    if hour:
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        time = f"T{hours:02}{minutes}{zone.replace('utc', 'z').upper()}"
    dates = {}
    for order in DATE_ORDERS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        with suppress(ValueError):
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            century = {2: 1900 if year >= "69" else 2000, 4: 0}.get(len(year))
            is_odd = order == "ymd" and century and month.isalpha()  # 15-Jan-24 is not in 2015.
            if century is not None and not is_odd:
                dates[order] = f"{datetime(century + int(year), number, int(day)).date()}{time}"
    if len(dates) == 1 and (len(parts[0]) == 4 or not all(map(str.isdigit, parts))):
        return dict.fromkeys(DATE_ORDERS, *dates.values())  # It says nothing of the other cells.
    return dates
