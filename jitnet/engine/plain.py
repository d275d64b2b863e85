"""Forward and backward passes one call at a time, for `Net` and for a layer used alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.plan import Action, Plan, Wirable
from jitnet.engine.program import run_plainly
from jitnet.runtime.arrays import Floats, Ints
from jitnet.runtime.clock import STEP, new_clock
from jitnet.support.arguments import Shape
from jitnet.vol import Vol


def as_image(shape: Shape) -> tuple[int, int, int]:
    """Return (height, width, channels): a flat shape is a single pixel."""
    height, width, depth = (1, 1, *shape)[-3:]
    return height, width, depth


class PlainPasses:
    """A plain plan. Values are copied in and out, so no kernel ever sees a user's buffer."""

    def __init__(
        self, layers: Sequence[Wirable], shape: Shape, rows: int, train: bool, clock: Ints
    ) -> None:
        self.plan = Plan(layers, rows, clock, train=train, gradients=True, fast=False)
        self.signals = [self.plan.signal(shape, gradient=True)]
        for layer in layers:
            self.signals.append(self.plan.add([layer], self.signals[-1]))
        self.scoring: tuple[Floats, Floats, Action] | None = None  # losses, targets, their call

    def values(self, number: int) -> Floats:
        """View the input (0) or a layer's output (1 and on) as (rows, *shape)."""
        return self.plan.expose(self.signals[number].w, self.signals[number].shape)

    def gradients(self, number: int) -> Floats:
        signal = self.signals[number]
        assert signal.dw is not None
        return self.plan.expose(signal.dw, signal.shape)

    def forward(self, x: NDArray[Any]) -> Vol:
        np.copyto(self.values(0).reshape(x.shape), x, casting="unsafe")
        run_plainly([self.plan.preparations, *self.plan.forward_actions])
        shape = self.signals[-1].shape
        return Vol._over(self.values(-1).flatten(), None, (self.plan.rows, *as_image(shape)))

    def backward(self, dy: NDArray[Any]) -> None:
        np.copyto(self.gradients(-1).reshape(dy.shape), dy, casting="unsafe")
        run_plainly(self.plan.backward_actions())


class Tape:
    """Remembers the last forward pass, which a backward pass needs, and reuses its buffers."""

    def __init__(self, shape: Shape, seed: int) -> None:
        self.shape, self.clock = shape, new_clock(seed)
        self.clock[STEP] = -1  # counts the forward passes in training mode
        self.passes: PlainPasses | None = None
        self.input: Vol | None = None
        self.output: Vol | None = None
        self._key: object = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | dict.fromkeys(("passes", "input", "output", "_key"))

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self.clock = np.array(self.clock, np.int64)  # it may have come on read-only memory

    def forward(
        self,
        layers: Sequence[Wirable],
        x: NDArray[Any] | Vol,
        train: bool,
        frozen: object,
    ) -> Vol:
        """`frozen` is anything that changes when a layer's `trainable` does."""
        values = np.asarray(x)
        rows = values.size // math.prod(self.shape)
        self.output = None
        if self.passes is None or self._key != (rows, train, frozen):
            self.passes = PlainPasses(layers, self.shape, rows, train, self.clock)
            self._key = rows, train, frozen
        self.clock[STEP] += train
        self.input, self.output = x if isinstance(x, Vol) else None, self.passes.forward(values)
        return self.output

    def pending(self, owner: str) -> tuple[PlainPasses, Vol]:
        """Return the passes and the output of the last forward pass."""
        if self.passes is None or self.output is None:
            raise ValueError(f"{owner}: backward needs a forward pass first.")
        return self.passes, self.output

    def hand_back(self) -> None:
        """Give the input's gradient to the Vol that it came from."""
        if self.input is not None and self.passes is not None:
            self.input.dw[:] = self.passes.gradients(0).ravel()
