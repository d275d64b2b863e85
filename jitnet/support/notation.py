"""Numbers and dates as people write them.

A number may have either decimal mark, grouped thousands, a sign or a unit.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone

OTHER_MARK = {".": ",", ",": "."}
TRUTH_VALUES = {"false": 0, "true": 1}

_TYPOGRAPHY = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
_TYPOGRAPHY |= {code + 0xFEE0: code for code in b"0123456789+-.,%$"}  # their full-width forms
_CURRENCY = (
    r"[A-Z]{0,2}[$¢£¤¥฿\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|BRL|SEK|NOK|DKK|PLN"
    r"|Rs\.?|Kč|zł|kr\.?"
)
# These may touch their number. Other words need a space and a small letter, unlike 3rd or 5 Elm.
_UNITS = (
    r"[%‰]|° ?[CF]?|[kmµμ]?g|[kcmµμn]?m[²³23]?|[mµμn]?s|[mcd][lL]|l|h|min|lbs?|oz|ft|in|mi|km/h|mph"
    r"|[kKMGT]i?B|[kMG]?Hz|[kMG]Wh?|[hkM]?Pa|mAh|dB|px|cc|hp"
)
_AMOUNT = re.compile(
    rf"(?P<sign>[+-]?)(?:(?P<before>{_CURRENCY}) ?)?(?P<open>\()?"
    r"(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*[\d.,])?(?:[eE][+-]?\d+)?)(?(open)\)|(?P<minus>-)?)"
    rf"(?: ?(?P<after>{_CURRENCY}|{_UNITS})| (?P<word>(?![ap]m$)[a-zµμ][A-Za-z/²³]*|[AJKLNVW]))?",
    re.ASCII,
)
_MAGNITUDE = re.compile(r"(?<=\d) ?(?:[kKM]|bn|[mb]illion)\b|(?:(?<=\.\d)|(?<=\.\d\d))B\b")
_CODE = re.compile(r"0\d+|\+\d[\d ]{8,}|\d{3}([ .])\d{3}(?:\1\d{3})+")  # 007, and phone numbers


def _grammar(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{OTHER_MARK[mark]} '])\d{{3}}(?:\1\d{{3}})*"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    mantissa = rf"(?:\d+|{grouped}{lakhs})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:{mantissa})(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {mark: _grammar(mark) for mark in OTHER_MARK}


def readings(text: str) -> tuple[dict[str, float], str]:
    """Return the value of `text` under each decimal mark that fits it, if any does, and its unit.

    >>> readings("1,250 kg"), readings("(0,5)")
    (({'.': 1250.0, ',': 1.25}, 'kg'), ({',': -0.5}, ''))
    """
    text = (text if text.isascii() else text.translate(_TYPOGRAPHY)).strip()
    bracketed = text.startswith("(") and text.endswith(")")  # an accountant's minus
    parts = _AMOUNT.fullmatch(text[1:-1] if bracketed else text)
    if parts is None:
        return {}, ""
    units = [unit for unit in parts.group("before", "after", "word") if unit]
    minuses = bracketed + sum(map(bool, parts.group("open", "minus")))
    numeral = "-" * minuses + parts["sign"] + parts["digits"]
    values = {
        mark: float(re.sub(f"[{other} ']", "", numeral).replace(mark, "."))
        for mark, other in OTHER_MARK.items()
        if _NUMBER[mark].fullmatch(numeral)
    }
    if parts["before"] in ("$", "£", "¥", "₹") and "," in numeral and "." in values:
        values.pop(",", None)  # $250,000 is never $250.
    return values, " ".join(units)


def quantity_of(text: str) -> tuple[float, str] | None:
    """Return the number and unit of text with a decimal point and any thousands commas, or None.

    >>> quantity_of("$250,000"), quantity_of("12%"), quantity_of("(1,200)"), quantity_of("3rd")
    ((250000.0, '$'), (12.0, '%'), (-1200.0, ''), None)
    """
    values, unit = readings(text)
    if "." not in values or _MAGNITUDE.search(text) or _CODE.fullmatch(text.strip()):
        return None
    if unit in ("€", "EUR", "R$", "kr", "kr.") and "." in text and "," in values:
        return None  # Where these are spent, 250.000 is usually thousands.
    return values["."], unit


def looks_like_quantity(text: str) -> bool:
    """Spot what `quantity_of` reads, and also spellings that it leaves, such as 3,5 kg and 1.2M."""
    return bool(readings(_MAGNITUDE.sub("", text))[0]) and not _CODE.fullmatch(text.strip())


# Dates and times of day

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
