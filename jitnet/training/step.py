"""One training step as a program: gather, forward, loss, backward, update."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from jitnet.engine.plan import Action, Plan, Signal
from jitnet.engine.program import Program
from jitnet.gradient import segments
from jitnet.inference import IN_TURN
from jitnet.kernels import batches, updates
from jitnet.kernels.buffers import NOTHING, Floats, Ints
from jitnet.kernels.rules import Hyper
from jitnet.net import Net
from jitnet.training.augment import Augment
from jitnet.training.data import Data, Format

MOST_STEPS = 4096  # in one run of the program


class Recipe(NamedTuple):
    """All that a step's program is made from, apart from the net's layers."""

    rows: int
    format: Format
    rule: updates.Rule
    hyper: Hyper
    shaping: updates.Shaping
    augment: Augment | None
    layer_settings: tuple[tuple[bool, float, float], ...]  # only tells one recipe from another


class Step:
    """Reads `rates[i]` for its step number i, and writes that step's loss and score to `record[i]`."""

    def __init__(self, net: Net, recipe: Recipe, moments: Floats, clock: Ints) -> None:
        self.rates, self.record = np.zeros(MOST_STEPS, np.float32), np.zeros((MOST_STEPS, 2))
        self.seconds: float | None = None  # what one step took, when last timed
        self._order = np.zeros(0, np.int64)
        x_type = np.uint8 if recipe.format.bytes else np.float32
        self._ports = [np.zeros(0, dtype) for dtype in (x_type, np.float32, np.float32, np.float32)]
        self._plan = plan = Plan(
            net.layers, recipe.rows, clock, train=True, gradients=True, fast=True
        )

        loss, losses = net._required_loss(), plan.allocate(recipe.rows)
        z = plan.before_activation(plan.add(net.layers, self._inputs(net, recipe)), loss._link)
        plan.forward(loss._action(plan, losses, z, *self._targets(z, recipe.format)))
        gradient = [plan.preparations, *plan.forward_actions, *plan.backward_actions()]
        self.program = Program([*gradient, *self._update(net, recipe, moments, losses)], plan)
        net._grads[:] = 0  # a frozen layer's are never written

    @contextmanager
    def reading(self, data: Data, order: Ints = IN_TURN) -> Iterator[None]:
        """Connect the program to data for a while. Afterwards it keeps none of it alive."""
        for port, array in zip([*self._ports, self._order], [*data[:4], order], strict=True):
            self.program.connect(port, array)
        try:
            yield
        finally:
            self.program.release()

    def _gathered(self, port: int, width: int) -> Floats:
        plan, source = self._plan, self._ports[port]
        gather = batches.gather_bytes if source.dtype == np.uint8 else batches.gather_floats
        batch = plan.buffer(width)
        plan.forward(gather.bind(batch, source, self._order, plan.clock, width, plan.samples))
        return batch

    def _inputs(self, net: Net, recipe: Recipe) -> Signal:
        shape = recipe.format.shape
        x = Signal(shape, self._gathered(0, int(np.prod(shape))), None)
        return recipe.augment._wire(self._plan, x, net.input_shape) if recipe.augment else x

    def _targets(self, z: Signal, format: Format) -> tuple[Floats, Floats, Floats]:
        plan = self._plan
        if format.indices:
            targets, place = plan.buffer(z.size), (self._ports[1], self._order, plan.clock)
            plan.forward(
                batches.gather_one_hot.bind(targets, *place, z.pixels, z.depth, plan.samples)
            )
        else:
            targets = self._gathered(1, z.size)
        weights = self._gathered(2, 1) if format.weighted else NOTHING
        return targets, weights, self._gathered(3, z.size) if format.masked else NOTHING

    def _update(self, net: Net, recipe: Recipe, moments: Floats, losses: Floats) -> list[Action]:
        trained, clock, shaping = segments(net.layers), self._plan.clock, recipe.shaping
        if not trained:
            raise ValueError("There is nothing to train: no trainable layer has parameters.")
        bounds = np.array([segment[:2] for segment in trained], np.int64).ravel()
        factors = np.array([segment[2:] for segment in trained], np.float32).ravel()
        spans = self._plan.cuts.flat(net._params.size, streams=2)
        penalties, squares = np.zeros(spans.last), np.zeros(0)
        gradient = net._grads, bounds, factors

        actions: list[Action] = []
        if shaping.clip_norm < np.inf:
            squares = np.zeros(spans.last)
            actions.append(
                updates.gradient_squares.bind(squares, net._params, *gradient, shaping, spans)
            )
        moved = net._params, moments[0], moments[-1], penalties
        settings = self.rates, clock, recipe.hyper, shaping
        return [
            *actions,
            recipe.rule.update.bind(*moved, *gradient, squares, *settings, spans),
            updates.finish_step.bind(
                self.record.ravel(), clock, losses, penalties, net._state, recipe.rows
            ),
        ]
