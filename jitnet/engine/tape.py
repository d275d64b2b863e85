"""Forward and backward passes one call at a time, for `Net` and for a layer used alone."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.plan import Action, Mode, Plan, Signal
from jitnet.engine.stages import calls_in
from jitnet.graph import Graph, as_image
from jitnet.runtime import Floats, Ints
from jitnet.runtime.clock import STEP, new_clock
from jitnet.vol import Vol


def run_plainly(actions: Sequence[Action]) -> None:
    """Run each pass by itself, in its parallel build."""
    for action in actions:
        if callable(action):
            action()
        for call in calls_in(action):
            call.run()


class PlainPasses:
    """A plain plan. Values are copied in and out, so no kernel ever sees a user's buffer."""

    def __init__(self, graph: Graph, rows: int, train: bool, clock: Ints) -> None:
        self.plan = plan = Plan(costs_of(graph), rows, clock, Mode(train, True, fast=False))
        self.inputs = {
            name: plan.signal(graph.nodes[number].spec, gradient=True)
            for name, number in graph.inputs.items()
        }
        self.outputs = lower(graph, plan, self.inputs)

    def values(self, signal: Signal) -> Floats:
        return self.plan.expose(signal.w, signal.shape)

    def gradients(self, signal: Signal) -> Floats:
        return self.plan.expose(signal.gradient, signal.shape)

    def forward(self, xs: Mapping[str, NDArray[Any]]) -> None:
        for name, x in xs.items():
            np.copyto(self.values(self.inputs[name]).reshape(x.shape), x, casting="unsafe")
        run_plainly([self.plan.preparation, *self.plan.forward_actions])

    def backward(self, dys: Mapping[Hashable, NDArray[Any]], first: Sequence[Action] = ()) -> None:
        """An output's gradient is in `dys`, or is written by the actions `first`, or else is 0."""
        for name, signal in self.outputs.items():
            dy = self.gradients(signal)
            dy[...] = dys[name].reshape(dy.shape) if name in dys else 0
        run_plainly([*first, *self.plan.backward_actions])


class Tape:
    """Remembers the last forward pass, which a backward pass needs, and reuses its buffers."""

    def __init__(self, graph: Graph, seed: int, training_passes: int = 0) -> None:
        self.graph, self.seed, self.training_passes = graph, seed, training_passes
        self._clock = new_clock(seed)
        self._passes: PlainPasses | None = None
        self._key: object = None
        self._inputs: Mapping[str, NDArray[Any] | Vol] = {}
        self._outputs: dict[Hashable, Vol] = {}

    def forward(
        self, xs: Mapping[str, NDArray[Any] | Vol], rows: int, train: bool
    ) -> dict[Hashable, Vol]:
        self._outputs = {}
        key = rows, train, [node.is_frozen for node in self.graph.nodes]
        if self._passes is None or self._key != key:
            self._passes, self._key = PlainPasses(self.graph, rows, train, self._clock), key
        self._clock[STEP] = self.training_passes
        self.training_passes += train
        passes, self._inputs = self._passes, xs
        passes.forward({name: np.asarray(x) for name, x in xs.items()})
        self._outputs = {
            name: Vol._over(passes.values(y).flatten(), None, (rows, *as_image(y.shape)))
            for name, y in passes.outputs.items()
        }
        return self._outputs

    def pending(self, owner: str) -> tuple[PlainPasses, dict[Hashable, Vol]]:
        """Return the passes and the outputs of the last forward pass."""
        if self._passes is None or not self._outputs:
            raise ValueError(f"{owner}: backward needs a forward pass first.")
        return self._passes, self._outputs

    def hand_back(self) -> None:
        """Give each input's gradient to the Vol that it came from."""
        for name, x in self._inputs.items():
            if isinstance(x, Vol) and self._passes:
                x.dw[:] = self._passes.gradients(self._passes.inputs[name]).ravel()
