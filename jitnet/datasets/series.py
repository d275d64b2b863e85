"""Cutting a long series or text into inputs and targets."""

from collections.abc import Collection, Iterable, Sequence, Sized
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from jitnet.support import arguments, as_numeric, blaming

Array = NDArray[Any]


def windows(
    series: ArrayLike | Sequence[ArrayLike],
    steps: int,
    *,
    horizon: int | Iterable[int] = 1,
    stride: int = 1,
    targets: ArrayLike | Sequence[ArrayLike] | None = None,
    every_step: bool = False,
) -> tuple[Array, Array]:
    """Return x, every `stride`th run of `steps` steps, and y, the value `horizon` steps after each.

    `series` is (length,) or (length, features), and x is (n, steps) or (n, steps, features). y is
    taken from `targets`, which is as long as the series, or else from the series itself. With
    `every_step`, y has such a value for each step of x, as a language model needs.

    `horizon` may be a list or a range. The last axis of y then has the values at the first horizon,
    then those at the second, and so on.

    `series`, and `targets` with it, may be a list of arrays of any lengths. Their windows follow
    each other, and none spans two. A series that is too short for a window gives none.

    The windows of one series are read-only views, and `fit` trains on them without a copy for each.

    >>> x, y = jn.datasets.windows(np.arange(6), 3, horizon=2)
    >>> x.tolist(), y.tolist()
    ([[0, 1, 2], [1, 2, 3]], [4, 5])
    >>> x, y = jn.datasets.windows([np.arange(4), np.arange(10, 15)], 2, horizon=[1, 2])
    >>> x.tolist(), y.tolist()
    ([[0, 1], [10, 11], [11, 12]], [[2, 3], [12, 13], [13, 14]])
    """
    steps, stride = arguments.whole(steps, "steps"), arguments.whole(stride, "stride")
    every_step, is_listed = arguments.flag(every_step, "every_step"), np.iterable(horizon)
    given: Any = horizon if is_listed else [horizon]
    horizons = [arguments.whole(each, "horizon", least=0) for each in given]
    if not horizons:
        raise ValueError("horizon must have at least one number of steps in it.")
    pairs, farthest = _checked_series(series, targets, steps), max(horizons)
    if (longest := max(len(values) for values, _ in pairs)) < steps + farthest:
        which = "series" if len(pairs) == 1 else "The longest series"
        raise ValueError(
            f"{which} has {longest} steps, but a window and its target need {steps + farthest}."
        )

    def cut(values: Array, aims: Array) -> tuple[Array, Array]:
        length = len(values) - farthest
        ahead = [aims[each : each + length] for each in horizons]
        aims = np.hstack([each.reshape(length, -1) for each in ahead]) if is_listed else ahead[0]
        x, y = (
            np.moveaxis(sliding_window_view(part, steps, axis=0), -1, 1)[::stride]
            for part in (values[:length], aims)
        )
        return x, y if every_step else y[:, -1]

    xs, ys = zip(*(cut(*pair) for pair in pairs if len(pair[0]) >= steps + farthest), strict=True)
    return (xs[0], ys[0]) if len(xs) == 1 else (np.concatenate(xs), np.concatenate(ys))


def _checked_series(series: Any, targets: Any, steps: int) -> list[tuple[Array, Array]]:
    """Return the values and the targets of each series."""
    if not _are_several(series, steps):
        return [_checked(series, targets)]
    targets = [None] * len(series) if targets is None else targets
    if not isinstance(targets, Collection) or len(targets) != len(series):
        raise ValueError(f"There are {len(series)} series, so targets must be a list of as many.")
    pairs: list[tuple[Array, Array]] = []
    for number, pair in enumerate(zip(series, targets, strict=True)):
        with blaming(f"Series {number}"):
            pairs.append(_checked(*pair))
            own, first = ([array.shape[1:] for array in pairs[at]] for at in (-1, 0))
            if own != first:
                raise ValueError(
                    f"its steps and targets have the shapes {own}, but the first's {first}."
                )
    return pairs


def _are_several(series: Any, steps: int) -> bool:
    """Tell a list of series from one series that is a list of its steps."""
    if not isinstance(series, list | tuple) or not series or not np.ndim(series[0]):
        return False
    if np.ndim(series[0]) > 1 or len({len(each) for each in series if isinstance(each, Sized)}) > 1:
        return True
    count, length = len(series), len(series[0])
    if min(count, length) <= steps:  # only one reading has room for a window
        return length > steps or count < steps
    is_nested = isinstance(series[0], list | tuple)
    if is_nested and length > count:
        raise ValueError(
            f"series may be {count} series of {length} steps, or one of {count} steps with "
            f"{length} features. For the first, make each an array; for the second, "
            "give np.array(series)."
        )
    return not is_nested


def _checked(series: Any, targets: Any) -> tuple[Array, Array]:
    values = as_numeric(series, "series")
    aims = values if targets is None else np.asarray(targets)
    if values.ndim not in (1, 2):
        raise ValueError(f"series must be (length,) or (length, features), got {values.shape}.")
    if aims.shape[:1] != values.shape[:1]:
        raise ValueError(f"series has {len(values)} steps, but targets has shape {aims.shape}.")
    return values, aims
