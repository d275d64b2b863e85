"""The exceptions that jitnet adds to Python's own."""

__all__ = ["DivergenceError", "FormatError"]


class FormatError(ValueError):
    """A file is damaged, inconsistent or of another format. The message names it and the cause."""


class DivergenceError(ArithmeticError):
    """A loss, gradient or update was not finite, and was not applied.

    `step` is the training step at which it happened, or None outside training.
    """

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step
