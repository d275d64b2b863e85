"""The exceptions that jitnet adds to Python's own, and its warnings."""

import inspect
import warnings

__all__ = ["DivergenceError", "FormatError"]


class FormatError(ValueError):
    """A file is damaged, inconsistent or of another format. The message names it and the cause.

    >>> open("empty.idx", "w").close()
    >>> jn.datasets.read_idx("empty.idx")
    Traceback (most recent call last):
    jitnet.errors.FormatError: empty.idx: the file is empty.
    """


class DivergenceError(ArithmeticError):
    """A loss, gradient or update was not finite, and was not applied.

    `message` says which. `step` is the training step at which it happened, or None outside
    training.

    >>> trainer = jn.Trainer(jn.Net(1, [jn.Dense(1, init=1.0)], loss="mse"), jn.SGD())
    >>> try:
    ...     trainer.step([[1e30]], [0])
    ... except jn.DivergenceError as error:
    ...     print(error.step, trainer.net.params)
    0 [1. 0.]
    """

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn in the name of the nearest caller outside jitnet."""
    inner = "jitnet", "contextlib"  # which runs our context managers
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in inner:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
