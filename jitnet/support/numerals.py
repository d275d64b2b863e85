"""Numbers as people write them: with either decimal mark, grouped thousands, a sign or a unit."""

import re

OTHER_MARK = {".": ",", ",": "."}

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
