"""Cutting a long series or text into inputs and targets."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from jitnet.support import arguments, as_numeric


def windows(
    series: ArrayLike,
    steps: int,
    *,
    horizon: int = 1,
    stride: int = 1,
    targets: ArrayLike | None = None,
    every_step: bool = False,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return x, every `stride`th run of `steps` steps, and y, the value `horizon` steps after each.

    `series` is (length,) or (length, features), and x is (n, steps) or (n, steps, features). y is
    taken from `targets`, which is as long as the series, or else from the series itself. With
    `every_step`, y has such a value for each step of x, as a language model needs.

    Both are read-only views, and `fit` trains on them without a copy for each window.

    >>> x, y = jn.datasets.windows(np.arange(6), 3, horizon=2)
    >>> x.tolist(), y.tolist()
    ([[0, 1, 2], [1, 2, 3]], [4, 5])
    """
    steps, stride = arguments.whole(steps, "steps"), arguments.whole(stride, "stride")
    horizon = arguments.whole(horizon, "horizon", least=0)
    values = as_numeric(series, "series")
    y_series = values if targets is None else np.asarray(targets)
    if values.ndim not in (1, 2):
        raise ValueError(f"series must be (length,) or (length, features), got {values.shape}.")
    if y_series.shape[:1] != values.shape[:1]:
        raise ValueError(f"series has {len(values)} steps, but targets has shape {y_series.shape}.")
    if len(values) < steps + horizon:
        raise ValueError(
            f"series has {len(values)} steps, but a window and its target need {steps + horizon}."
        )
    x, y = (
        np.moveaxis(sliding_window_view(part, steps, axis=0), -1, 1)[::stride]
        for part in (values[: len(values) - horizon], y_series[horizon:])
    )
    return x, y if arguments.flag(every_step, "every_step") else y[:, -1]
