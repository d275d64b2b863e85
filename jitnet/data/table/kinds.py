"""Deciding what a column holds. It goes by the cells, since dtypes differ between sources."""

import re
from collections import Counter
from collections.abc import Sized
from datetime import datetime, time, timedelta

import numpy as np

from jitnet.data.table import readers
from jitnet.data.table.cells import Cells, Factored, Place, Value, factored, value_of
from jitnet.data.table.readers import GAP_WORDS, Reading
from jitnet.support.arrays import INDEX_NAME
from jitnet.support.notation import CLOCK, DATE_ORDERS, looks_like_quantity, quantity_of

SAMPLED_CELLS = 64
FEWEST_IDS = 20  # fewer numbers may all differ by chance

_KEY_NAME = re.compile(
    r"(?i:index|level_0|row[ _.]?(names?|number|nr|no)|(.*[ _.])?id)|.*[a-z]I[dD]"
)
_CODE = re.compile(r"0\d+")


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
        return Reading(readers.kind_of_array(cells))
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

    if mostly(dates := [found for found in map(readers.moments_of, texts) if found]):
        kind = "zoned date" if next(iter(dates[0].values())).tzinfo else "date"
        fits_all = all(
            len(found) == len(DATE_ORDERS) and len({*found.values()}) == 1 for found in dates
        )
        return [Reading(kind, order) for order in (("",) if fits_all else DATE_ORDERS)]
    for kind, pattern in ("time", CLOCK), ("duration", readers.DURATION):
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
