"""What one cell holds: a gap, a number, a quantity, a truth value, a date or a word."""

import unicodedata

from jitnet.support.notation import looks_like_quantity, moments, readings

GAPS = frozenset({"", "?", "#n/a", "n/a", "na", "nan", "null"})
TRUTH_VALUES = {"false": 0.0, "true": 1.0}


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
    return "date" if moments(cell) else "word"
