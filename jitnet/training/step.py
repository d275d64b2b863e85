"""One training step as a program: gather, forward, loss, backward, update."""

from typing import NamedTuple

import numpy as np

from jitnet.data.samples import Array
from jitnet.engine.buffers import Buffer
from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.plan import Action, Mode, Plan, Signal
from jitnet.engine.program import Program
from jitnet.engine.workspace import Block
from jitnet.graph import INPUT, OUTPUT, Spec
from jitnet.kernels.step import batches
from jitnet.net import Net
from jitnet.net.rewrites import before_link, with_pools_fused
from jitnet.runtime.arrays import NOTHING, Floats, Ints
from jitnet.training.augment import Augment
from jitnet.training.data import Data, Format
from jitnet.training.update import MOST_STEPS, Update

BURST_SECONDS = 0.1  # how long Python, and with it Ctrl-C and the progress bar, may have to wait


class Recipe(NamedTuple):
    """All that a step's program is made from, apart from the net's layers."""

    rows: int
    format: Format
    clips_norm: bool
    augment: Augment | None
    net_settings: tuple[bool, ...]  # only tells one recipe from another
    own_rows: int  # fewer than `rows` when processes share the batch


def training_plan(net: Net, rows: int, clock: Ints) -> Plan:
    return Plan(costs_of(net._graph), rows, clock, Mode(True, True, True, net.winograd))


class Step:
    def __init__(self, net: Net, recipe: Recipe, update: Update, clock: Ints) -> None:
        self.record = update.record
        self.seconds: float | None = None  # what one step took, when last timed
        self._order_buffer, self._buffers = Buffer(0), [Buffer(0) for _ in range(4)]
        self._order, self._was_ordered = np.asarray(self._order_buffer).view(np.int64), False
        self._lasting_data: Data | None = None
        x_type = np.uint8 if recipe.format.bytes else np.float32
        self._ports: list[Array] = [
            np.asarray(b).view(t)
            for b, t in zip(self._buffers, (x_type, *[np.float32] * 3), strict=True)
        ]
        self._plan = training_plan(net, recipe.own_rows or 1, clock)
        gradient, losses = self._gradient(net, recipe)
        # Cut by the whole batch, so that processes which share it all round alike.
        spans = training_plan(net, recipe.rows, clock).cuts.flat(net._params.size, streams=2)
        ending = update.actions(losses, recipe.rows, spans, recipe.clips_norm)
        self.program = Program([*gradient, *ending], self._plan, Block())

    def affordable(self, most: int) -> int:
        """Return how many steps, up to `most`, fit in the time of one burst."""
        return max(min(most, MOST_STEPS, int(BURST_SECONDS / (self.seconds or np.inf))), 1)

    def burst_length(self, most: int) -> int:
        return self.affordable(most) if self.program.is_compiled else 1

    def connect(self, data: Data, order: Ints) -> None:
        """Have the program read this data, until it is released."""
        if data is self._lasting_data:
            return
        self._lasting_data = None
        for port, array in zip(self._buffers, data[:4], strict=True):
            if array.size:
                self.program.connect(port, array)
        if order.size or self._was_ordered:
            self._was_ordered = True
            self.program.connect(self._order_buffer, order)
        self._lasting_data = data if data.lasting else None

    def _gradient(self, net: Net, recipe: Recipe) -> tuple[list[Action], Floats]:
        """Return the actions that fill the net's gradient, and the losses that they give."""
        plan, loss = self._plan, net._required_loss()
        losses = plan.allocate(plan.rows)
        graph = with_pools_fused(before_link(net._graph, OUTPUT, loss._link))
        z = lower(graph, plan, {INPUT: self._inputs(net, recipe)})[OUTPUT]
        plan.forward(loss._action(plan, losses, z, *self._targets(z, recipe.format)))
        return [plan.preparation, *plan.forward_actions, *plan.backward_actions], losses

    def _gathered(self, port: int, width: int) -> Floats:
        plan, source = self._plan, self._ports[port]
        gather = batches.gather_bytes if source.dtype == np.uint8 else batches.gather_floats
        batch = plan.buffer(width)
        plan.forward(gather.bind(batch, source, self._order, plan.clock, width, plan.samples))
        return batch

    def _inputs(self, net: Net, recipe: Recipe) -> Signal:
        shape = recipe.format.shape
        if shape != net.input_shape and not (recipe.augment and recipe.augment.crop):
            raise ValueError(f"augment stopped cropping during fit, but x has samples of {shape}.")
        x = Signal(Spec(shape), self._gathered(0, Spec(shape).size), None)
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
