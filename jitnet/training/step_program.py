"""One training step as a program: gather, forward, loss, backward, update."""

from typing import NamedTuple

import numpy as np

from jitnet.data import Column
from jitnet.engine import Action, Block, Mode, Plan, Prepared, Program, Signal, costs_of, lower
from jitnet.engine.cuts import Cuts
from jitnet.graph import OUTPUT
from jitnet.net import Net
from jitnet.net.feed import Feed
from jitnet.net.rewrites import before_link, with_pools_fused
from jitnet.runtime import Floats
from jitnet.training.augment import Augment
from jitnet.training.update import MOST_STEPS, Update

RUN_SECONDS = 0.1  # how long Python, and with it Ctrl-C and the progress bar, may have to wait


class StepKey(NamedTuple):
    """All that a step's program is made from, apart from the net's graph."""

    rows: int
    own_rows: int  # fewer than `rows` when processes share the batch
    columns: tuple[Column, ...]
    augment: Augment | None
    clips_norm: bool
    winograd: bool
    trainable: tuple[bool, ...]  # each layer's


class StepProgram:
    def __init__(
        self, net: Net, update: Update, prepared: Prepared, key: StepKey, block: Block
    ) -> None:
        self.seconds: float | None = None  # what one step took, when last timed
        costs, mode = costs_of(net._graph), Mode(True, True, True, key.winograd)
        plan = Plan(costs, key.own_rows or 1, update.clock, mode, prepared)
        self.feed = Feed(plan, key.columns)
        gradient, losses = self._gradient(net, key, plan)
        # Cut by the whole batch, so that processes which share it all round alike.
        spans = Cuts(key.rows, costs, True).flat(net._params.size, streams=2)
        ending = update.actions(losses, key.rows, spans, key.clips_norm)
        self.program = Program([*gradient, *ending], plan, block)
        self.own_floats = self.program.own_floats

    def affordable(self, most: int) -> int:
        """Return how many steps, up to `most`, fit in the time of one run."""
        return max(min(most, MOST_STEPS, int(RUN_SECONDS / (self.seconds or np.inf))), 1)

    def run_length(self, most: int) -> int:
        return self.affordable(most) if self.program.is_compiled else 1

    def _gradient(self, net: Net, key: StepKey, plan: Plan) -> tuple[list[Action], Floats]:
        """Return the actions that fill the net's gradient, and the losses that they give."""
        loss, losses = net._required_loss(), plan.allocate(plan.rows)
        graph = with_pools_fused(before_link(net._graph, OUTPUT, loss._link))
        inputs = {name: self._input(net, name, key.augment, plan) for name in graph.inputs}
        z = lower(graph, plan, inputs)[OUTPUT]
        plan.forward(loss._action(plan, losses, z, self.feed.truth(OUTPUT)))
        return [plan.preparation, *plan.forward_actions, *plan.backward_actions], losses

    def _input(self, net: Net, name: str, augment: Augment | None, plan: Plan) -> Signal:
        x, spec = self.feed.input(name), net._signature.inputs[name]
        if x.spec != spec and not (augment and augment.crop):
            raise ValueError(
                f"augment stopped cropping during fit, but x has samples of {x.shape}."
            )
        return augment._wire(plan, x, spec.shape) if augment else x
