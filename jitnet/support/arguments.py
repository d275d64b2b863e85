"""Checks of the sizes and numbers that constructors take. `name` says whose argument it is."""

import inspect
import math
import numbers
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = int | tuple[int, int]
Margins: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
LARGEST_SIZE = 2**31 - 1
LARGEST_FLOAT = float(np.finfo(np.float32).max)
SMALLEST_FLOAT = float(np.finfo(np.float32).smallest_normal)


def whole(value: Any, name: str, *, least: int = 1, most: int = LARGEST_SIZE) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if not least <= int(value) <= most:
        limit = f"at least {least}" if int(value) < least else f"at most {most}"
        raise ValueError(f"{name} must be {limit}, got {value}.")
    return int(value)


def real(
    value: Any,
    name: str,
    *,
    least: float = -math.inf,
    above: float = -math.inf,
    most: float = math.inf,
    below: float = math.inf,
) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not abs(value) <= LARGEST_FLOAT:  # type: ignore[operator]
        raise ValueError(f"{name} must be finite in float32, got {value}.")
    number = float(value)
    if not (least <= number <= most and above < number < below):
        bounds = {"at least": least, "above": above, "at most": most, "below": below}
        limits = " and ".join(
            f"{w} {bound:g}" for w, bound in bounds.items() if math.isfinite(bound)
        )
        raise ValueError(f"{name} must be {limits}, got {value}.")
    if number > above == 0 and number < SMALLEST_FLOAT:
        raise ValueError(f"{name} must be above 0, and {value} counts as 0 in float32.")
    return number


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def choice(value: Any, name: str, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be one of {', '.join(known)}; got {value!r}.")
    return value


def function(value: Callable[..., Any], name: str, *parameters: str) -> Callable[..., Any]:
    """Refuse now a function that could not be called with these arguments later."""
    try:
        inspect.signature(value).bind(*parameters)
    except TypeError:
        raise TypeError(f"{name} must take ({', '.join(parameters)}), got {value!r}.") from None
    except ValueError:
        pass  # some compiled functions have no signature to read
    return value


def pair(value: Any, name: str, *, least: int = 1) -> tuple[int, int]:
    """Read a number, or two: (vertical, horizontal)."""
    first, second = _two(value, name)
    return whole(first, name, least=least), whole(second, name, least=least)


def margins(value: Any, name: str) -> Margins:
    """Read a number, (vertical, horizontal), or ((top, bottom), (left, right))."""
    vertical, horizontal = _two(value, name)
    return pair(vertical, name, least=0), pair(horizontal, name, least=0)


def shape(value: Any, name: str) -> Shape:
    """Read the shape of one sample: (k,) or (height, width, channels)."""
    if _is_sequence(value) and len(value) == 2 and value[0] is None:  # as Keras users write
        raise TypeError(
            f"{name} must be whole numbers, with no batch axis; got {value!r}. A sequence of any "
            f"length is jn.Input({value[1]}, sequence=True)."
        )
    sides = tuple(whole(side, name) for side in (value if _is_sequence(value) else [value]))
    if not 1 <= len(sides) <= 3:
        raise ValueError(f"{name} must be a size or (height, width, channels), got {value!r}.")
    return (*sides, 1) if len(sides) == 2 else sides


def seed(value: Any, name: str) -> int:
    """Read a seed. None draws a fresh one, without touching NumPy's global state."""
    if value is None:
        return int(np.random.default_rng().integers(2**32))
    return whole(value, name, least=0, most=2**63 - 1)


@contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Put a name before the message of a bad argument's error, keeping its type and traceback."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if error.args and isinstance(error.args[0], str):
            error.args = f"{culprit}: {error.args[0]}", *error.args[1:]
        raise


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _two(value: Any, name: str) -> tuple[Any, Any]:
    if not _is_sequence(value):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one number or two, got {value!r}.")
    return value[0], value[1]
