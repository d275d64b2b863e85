"""Numbers as people write them: with a decimal point or comma, and perhaps grouped thousands."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from jitnet.support.arrays import FLOAT32_OVERFLOW

TRUTH_VALUES = {"false": 0.0, "true": 1.0}

_OTHER_MARK = {".": ",", ",": "."}
_TYPOGRAPHY = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{NO-BREAK SPACE}": " ",
        "\N{NARROW NO-BREAK SPACE}": " ",
        "\N{THIN SPACE}": " ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
    }
)


def _grammar(mark: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER_MARK[mark]} '])\d{{3}}(?:\1\d{{3}})*"
    mantissa = rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:{mantissa})(?:[eE][+-]?\d+)?", re.ASCII)


_NUMBER = {mark: _grammar(mark) for mark in _OTHER_MARK}
_PLAIN_CHARACTERS = {mark: re.compile(rf"[0-9{mark}eE+\- \t]*") for mark in _OTHER_MARK}


def marks_that_fit(cell: str) -> list[str]:
    """List the decimal marks under which a cell is a number: none, one, or both."""
    text = _tidy(cell)
    return [mark for mark, grammar in _NUMBER.items() if grammar.fullmatch(text)]


def is_number(cell: str) -> bool:
    return bool(marks_that_fit(cell))


def is_amount(cell: str) -> bool:
    """Spot a number with a currency or percent sign."""
    bare = "".join(c for c in cell if c != "%" and unicodedata.category(c) != "Sc")
    return bare != cell and is_number(bare)


def has_mark(text: str) -> bool:
    return "." in text or "," in text


def find_mark(cells: Iterable[str], delimiter: str) -> str:
    """Take the decimal mark from the first cell that settles it, as 0,5 does and 1,234 does not."""
    for cell in filter(has_mark, cells):
        if len(marks := marks_that_fit(cell)) == 1:
            return marks[0]
    return "," if delimiter == ";" else "."  # Semicolons are used where the comma is taken.


def parse_plain(cells: list[str], mark: str) -> NDArray[np.float64] | None:
    """Convert many cells quickly, or return None if any of them needs `parse`."""
    if not _PLAIN_CHARACTERS[mark].fullmatch("".join(cells)):
        return None  # float() alone would let in nan, inf and 1_000.
    if mark == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        values = np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return None
    return values if np.all(np.abs(values) < FLOAT32_OVERFLOW) else None


def parse(cell: str, mark: str, *, mark_is_certain: bool) -> float:
    """Convert one cell, or raise a ValueError that ends the sentence "The cell ..."."""
    if cell.lower() in TRUTH_VALUES:
        return TRUTH_VALUES[cell.lower()]
    text, marks, other = _tidy(cell), marks_that_fit(cell), _OTHER_MARK[mark]
    if not marks:
        raise ValueError("is not a number")
    if mark not in marks:
        raise ValueError(f"does not fit the file's decimal mark, {mark!r}")
    if other in text and other in marks and not mark_is_certain:
        raise ValueError("may be a fraction or thousands; pass decimal='.' or decimal=','")
    value = float(re.sub(f"[{other} ']", "", text).replace(mark, "."))
    if abs(value) >= FLOAT32_OVERFLOW:
        raise ValueError("is too large for float32")
    return value


def _tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_TYPOGRAPHY)).strip()
