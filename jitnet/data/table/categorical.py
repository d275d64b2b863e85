"""A column of categories, each of which becomes the id of its slot in an embedding."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from jitnet.data.table.kinds import GAP_WORDS
from jitnet.data.table.sources import Cells, Factored, Place, factored, value_of
from jitnet.support.arguments import LARGEST_FLOAT, flag
from jitnet.support.arrays import LARGEST_EXACT_INTEGER, MOST_IDS
from jitnet.support.notation import TRUTH_VALUES

Category: TypeAlias = str | int | float

UNKNOWN = 0  # the slot of the missing, the rare and the unseen
MAX_SLOTS = MOST_IDS

_NUMERAL = re.compile(r"([+-]?[0-9]{1,100})(\.[0-9]*)?")
_INTERVAL = re.compile(r"[(\[][-+.\w]+, [-+.\w]+[)\]]")


@dataclass(frozen=True)
class CategoricalColumn:
    """Text matches the same text, and a number the same number.

    Failing that, text and the number that it spells match each other, since a code often changes
    type on its way through a file or a web form. A kind of value that training never saw is
    refused, or else every row would land in the unknown slot unnoticed.
    """

    name: str
    categories: tuple[Category, ...]  # those of slots 1, 2, ...
    had_words: bool  # whether training saw text that spells no number
    had_numbers: bool  # whether it saw a number, a boolean, or text that spells one
    is_unused: bool = False  # hardly any cell recurs, as in free text

    @classmethod
    def learn(cls, cells: Factored, place: Place, min_count: int) -> "CategoricalColumn":
        counts = Counter[Any]()
        for category, count in zip(place.convert(_category_of, cells), cells.counts(), strict=True):
            counts[category] += count
        del counts[None]
        numbers = {category: as_number(category) for category in counts}
        for category, number in numbers.items():
            if isinstance(category, str) and number is not None and number in counts:
                counts[number] += counts.pop(category)
        common = [category for category, count in counts.items() if count >= min_count]
        if len(common) >= MAX_SLOTS:
            raise ValueError(
                f"{place.table}: column {place.column!r} has {len(common):,} categories, and the "
                f"limit is {MAX_SLOTS - 1:,}; raise min_count."
            )
        common.sort(key=lambda category: (isinstance(category, str), category))
        spells_number = {number is not None for number in numbers.values()}
        return cls(place.column, tuple(common), False in spells_number, True in spells_number)

    @classmethod
    def restore(
        cls, name: str, categories: Any, had_words: Any, had_numbers: Any, is_unused: Any
    ) -> "CategoricalColumn":
        """Build a column from fields that may be damaged."""
        if not isinstance(categories, list) or len(categories) >= MAX_SLOTS:
            raise ValueError(f"categories must be a list of at most {MAX_SLOTS - 1:,} values.")
        for category in categories:
            is_finite_float = type(category) is float and math.isfinite(category)
            if type(category) not in (str, int) and not is_finite_float:
                raise ValueError("each category must be text or a finite number.")
        if len(set(categories)) < len(categories):
            raise ValueError("a category is listed twice.")
        seen = flag(had_words, "had_words"), flag(had_numbers, "had_numbers")
        return cls(name, tuple(categories), *seen, flag(is_unused, "is_unused"))

    def encode_cell(self, cell: Any) -> int:
        category = _category_of(cell)
        if category is None:
            return UNKNOWN
        return self._slots.get(category) or self._slot_of_stranger(category)

    def encode(self, cells: Cells, place: Place) -> NDArray[np.int32]:
        """Do as `encode_cell` does, to a whole column, and once for each distinct cell."""
        cells = factored(cells)
        return np.array(place.convert(self.encode_cell, cells), np.int32)[cells.codes]

    def _slot_of_stranger(self, category: Category) -> int:
        number = as_number(category)
        if number is None:
            is_gap = str(category).strip().lower() in GAP_WORDS
            if self.had_numbers and not (self.had_words or is_gap):
                raise TypeError("is text, but the column held numbers or booleans in training")
            return UNKNOWN
        if isinstance(category, str):
            return self._slots.get(number, UNKNOWN)
        if self.had_words and not (self.had_numbers or self.is_unused):
            raise TypeError("is not text, but the column held text in training")
        spellings = self._spellings.get(number, [])
        if len(spellings) > 1:
            raise ValueError(f"may mean {spellings[0]!r} or {spellings[1]!r}; give it as text")
        return self._slots[spellings[0]] if spellings else UNKNOWN

    @cached_property
    def _slots(self) -> dict[Category, int]:
        return {_plain(category): slot for slot, category in enumerate(self.categories, 1)}

    @cached_property
    def _spellings(self) -> dict[float | None, list[Category]]:
        spellings: dict[float | None, list[Category]] = {}
        for category in self.categories:
            spellings.setdefault(as_number(category), []).append(category)
        return spellings


def as_number(category: Category) -> float | None:
    """Return the number that a category is or spells: 7 for "007" or "7.0", and 1 for "TRUE"."""
    if not isinstance(category, str):
        return category
    text = category.strip().lower()
    if not (numeral := _NUMERAL.fullmatch(text)):
        return TRUTH_VALUES.get(text)
    whole, fraction = numeral.groups("")
    return _shortest(float(text)) if fraction.strip(".0") else int(whole)


def _category_of(cell: Any) -> Category | None:
    value = value_of(cell)
    if isinstance(value, datetime | time | timedelta):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, float):
        return None if value is None else int(value) if isinstance(value, bool) else _plain(value)
    if abs(value) >= LARGEST_EXACT_INTEGER:
        raise ValueError(
            "is a float too large to keep a code's last digits; give the column as integers "
            "(pandas's Int64 allows gaps) or as text"
        )
    return int(value) if value.is_integer() else _shortest(value)


def _plain(category: Category) -> Category:
    """Make (18.0, 65.0] the same code as (18, 65]. pandas gives either, for one column."""
    if isinstance(category, str) and _INTERVAL.fullmatch(category):
        return re.sub(r"\.0(?=[,)\]])", "", category)
    return category


def _shortest(number: float) -> float:
    """Make float32's 0.1 the same code as float64's."""
    is_float32 = abs(number) < LARGEST_FLOAT and float(np.float32(number)) == number
    return float(str(np.float32(number))) if is_float32 else number
