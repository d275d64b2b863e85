"""Dates and times of day as people write them."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

DATE_ORDERS = ("dmy", "mdy", "ymd")
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{3}|\.\d{6})?)?)?")
CLOCK = re.compile(r"(?P<h>\d\d?):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?", re.I)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_ZONE = r"(?P<zone>z|utc|(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)"
_DATE = re.compile(
    rf"(?!\d\.\d+\.\d\d?$|\d+\.\d\.\d\d?$|\d+ \d+ )(?:[a-z]+day,? )?"  # 3.11.12 is a version.
    rf"{_PART}[-/. ]+{_PART}[-/., ]+(\d\d?|\d{{4}})(?:,?[ t]{CLOCK.pattern} ?{_ZONE}?)?"
)


def clock_seconds(match: re.Match[str]) -> float:
    """Return the seconds since midnight in a match of `CLOCK`."""
    hours, minutes, seconds = (float(field or 0) for field in match.group("h", "m", "s"))
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"].lower() == "pm")
    return 3600 * hours + 60 * minutes + seconds


def moments(text: str) -> dict[str, datetime]:
    """Return what `text` means under each order of day, month and year that fits it.

    >>> [(order, moment.month) for order, moment in moments("1/3/2024 6:30 pm").items()]
    [('dmy', 3), ('mdy', 1)]
    """
    if ISO_DATE.fullmatch(text):  # the usual case, quickly
        with suppress(ValueError):
            return dict.fromkeys(DATE_ORDERS, datetime.fromisoformat(text))
    if not (match := _DATE.fullmatch(text.lower())):
        return {}
    parts, found = match.group(1, 2, 3), {}
    offset = timedelta(hours=int(match["zone_h"] or 0), minutes=int(match["zone_m"] or 0))
    for order in DATE_ORDERS:
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        century = {2: 1900 if year >= "69" else 2000, 4: 0}.get(len(year))
        if century is None or (order == "ymd" and century and month.isalpha()):
            continue  # 15-Jan-24 is not in 2015.
        with suppress(ValueError, OverflowError):
            number = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
            zone = timezone(-offset if match["sign"] == "-" else offset) if match["zone"] else None
            midnight = datetime(century + int(year), number, int(day), tzinfo=zone)
            found[order] = midnight + timedelta(seconds=clock_seconds(match))
    if len(found) == 1 and (len(parts[0]) == 4 or not all(map(str.isdigit, parts))):
        return dict.fromkeys(DATE_ORDERS, *found.values())  # It says nothing of other dates.
    return found
