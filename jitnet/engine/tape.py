"""Forward and backward passes one call at a time, for `Net` and for a layer used alone."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitnet.engine.buffers import KEPT_PROGRAMS, Workspace
from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.placement import calls_in
from jitnet.engine.plan import PLAIN, Action, Plan, Signal
from jitnet.graph import Graph, Spec, as_image
from jitnet.graph.timing import form_of
from jitnet.runtime import Floats, Ints
from jitnet.runtime.clock import STEP, new_clock
from jitnet.runtime.jit import Calls
from jitnet.support.ragged import Ragged, SequenceForm
from jitnet.vol import Vol
from jitnet.weights import Store

Samples = NDArray[Any] | Ragged


class PlainRun:
    """Runs each pass by itself, in its parallel build."""

    def __init__(self, actions: Sequence[Action]) -> None:
        self._parts: list[Callable[[], None]] = []
        for is_python, group in itertools.groupby(actions, callable):
            if is_python:
                self._parts += [action for action in group if callable(action)]
            else:
                self._parts.append(Calls([call for action in group for call in calls_in(action)]))

    def __call__(self) -> None:
        for part in self._parts:
            part()


class PlainKey(NamedTuple):
    """All that plain passes are made from, apart from the graph."""

    rows: int
    train: bool
    capacities: tuple[int, ...]  # for each input: the room for its entries, if it is ragged
    input_gradients: bool = False
    trainable: tuple[bool, ...] = ()

    @classmethod
    def of(cls, xs: Mapping[str, Samples], train: bool, *rest: Any) -> "PlainKey":
        rows = len(next(iter(xs.values())))
        capacities = [x.capacity(rows) if isinstance(x, Ragged) else 0 for x in xs.values()]
        return cls(rows, train, tuple(capacities), *rest)


class PlainPasses:
    """A plain plan. Values are copied in and out, so no kernel ever sees a user's buffer."""

    def __init__(self, graph: Graph, store: Store, key: PlainKey, clock: Ints) -> None:
        capacities = dict(zip(graph.inputs, key.capacities, strict=True))
        mode = PLAIN._replace(train=key.train)
        self.plan = plan = Plan(costs_of(graph), key.rows, clock, mode, None, capacities)
        self.inputs = {
            name: self._input(graph.nodes[number].spec, capacities[name], key.input_gradients)
            for name, number in graph.inputs.items()
        }
        self.outputs, self._values, self._gradients = {}, {}, {}
        for name, y in lower(graph, store, plan, self.inputs).items():
            node = plan.node(y.spec)
            if y.dw is None:
                y = y._replace(dw=node.per_row(y.size))
            self.outputs[name] = y
            self._values[name] = node.expose(y.w, y.shape)
            self._gradients[name] = node.expose(y.gradient, y.shape)
        # As of the last forward pass. A sequence has a row for each real step.
        self.values, self.gradients = dict(self._values), dict(self._gradients)
        self.sequences: dict[str, Ragged] = {}
        self.forms: dict[Hashable, SequenceForm] = {}
        self._gives_steps = any(y.spec.steps for y in self.outputs.values())
        self.losses: dict[Any, Any] = {}  # what `Net` has made to score these outputs
        self.own_floats = plan.floats
        self._forward = PlainRun([plan.preparation, *plan.forward_actions])
        self.backward = PlainRun(plan.backward_actions)  # from `gradients`

    def _input(self, spec: Spec, capacity: int, gradient: bool) -> Signal:
        plan = self.plan.node(spec)
        if capacity and not spec.steps:
            entries, starts = (
                plan.lasting(2 * capacity),
                plan.per_run(plan.batch.rows + 1, np.int64),
            )
            return Signal(spec, entries, None, sparse=starts)
        return plan.signal(spec, gradient and not spec.ids)

    def forward(self, xs: Mapping[str, Samples]) -> None:
        for name, x in xs.items():
            signal = self.inputs[name]
            if isinstance(x, Ragged):
                x = self._entries_of(name, x)
            np.copyto(signal.w[: x.size].reshape(x.shape), x, casting="unsafe")
        if self._gives_steps:
            self._show_real_steps()
        self._forward()

    def _entries_of(self, name: str, x: Ragged) -> NDArray[Any]:
        """Return a ragged input's entries, and tell the plan where each row starts."""
        signal, (entries, starts) = self.inputs[name], x.packed()
        if signal.sparse is None:
            self.sequences[name], self.plan.starts_of(signal.spec)[:] = x, starts
        else:
            signal.sparse[:] = starts
        return entries

    def _show_real_steps(self) -> None:
        """The buffers have room for more steps than this batch has."""
        for name, y in self.outputs.items():
            if y.spec.steps:
                self.forms[name] = form_of(y.spec, self.sequences, self.plan.batch.rows)
                steps = self.forms[name].lengths.sum()
                self.values[name] = self._values[name][:steps]
                self.gradients[name] = self._gradients[name][:steps]

    def as_vol_holds(self, name: Hashable, rows: Floats) -> Floats:
        """Return an output's values or gradients with a row for each sample."""
        form = self.forms.get(name)
        return rows if form is None else form.as_grid().filled_with(rows)

    def real_steps(self, name: Hashable, flat: Floats) -> Floats:
        """Undo `as_vol_holds`."""
        if (form := self.forms.get(name)) is None:
            return flat
        return flat.reshape(-1, self.outputs[name].size)[form.as_grid().places()]

    def set_gradients(self, dys: Mapping[Hashable, NDArray[Any]]) -> None:
        """Give the outputs these gradients, and 0 if they have none."""
        for name, dy in self.gradients.items():
            dy[...] = dys[name].reshape(dy.shape) if name in dys else 0


class Tape:
    """Remembers the last forward pass, which a backward pass needs, and reuses its buffers."""

    def __init__(self, graph: Graph, store: Store, seed: int, training_passes: int = 0) -> None:
        self.graph, self.seed, self.training_passes = graph, seed, training_passes
        self._store, self._clock = store, new_clock(seed)
        self._owners = list({id(o): o for node in graph.nodes for o in node.owners}.values())
        self._workspace: Workspace[PlainPasses] = Workspace()
        self._has_met_a_vol = False  # until then, nobody can see an input's gradient
        self._pending: tuple[PlainPasses, dict[Hashable, Vol]] | None = None
        self._vols: Mapping[str, Vol] = {}

    def forward(
        self, given: Mapping[str, Samples | Vol], train: bool, single: bool = False
    ) -> dict[Hashable, Vol]:
        """The inputs are `given` in the graph's order. `single`: they had no batch axis."""
        self._pending = None
        self._vols = {name: x for name, x in given.items() if isinstance(x, Vol)}
        self._has_met_a_vol |= bool(self._vols)
        xs = {
            name: self._samples(name, x) if isinstance(x, Vol) else x for name, x in given.items()
        }
        trainable = tuple([owner.trainable for owner in self._owners])
        key = PlainKey.of(xs, train, self._has_met_a_vol, trainable)
        # Plain passes share no memory, so several large ones are kept only where lengths vary.
        room = KEPT_PROGRAMS if any(key.capacities) else 1
        passes = self._workspace.get(key, self._new_passes, room)
        self._clock[STEP] = self.training_passes
        self.training_passes += train
        passes.forward(xs)
        outputs = {
            name: _as_vol(passes.as_vol_holds(name, y), single) for name, y in passes.values.items()
        }
        self._pending = passes, outputs
        return outputs

    def _samples(self, name: str, vol: Vol) -> Samples:
        spec = self.graph.nodes[self.graph.inputs[name]].spec
        return as_steps(vol) if spec.steps else np.asarray(vol)

    def _new_passes(self, key: PlainKey, _: object) -> PlainPasses:
        return PlainPasses(self.graph, self._store, key, self._clock)

    def pending(self, owner: str) -> tuple[PlainPasses, dict[Hashable, Vol]]:
        """Return the passes and the outputs of the last forward pass."""
        if self._pending is None:
            raise ValueError(f"{owner}: backward needs a forward pass first.")
        return self._pending

    def hand_back(self, passes: PlainPasses) -> None:
        """Give each input's gradient to the Vol that it came from, which may be several inputs."""
        for vol in self._vols.values():
            vol.dw[:] = 0
        for name, vol in self._vols.items():
            if (dx := passes.inputs[name].dw) is not None:
                np.add(vol.dw, dx[: vol.dw.size], out=vol.dw)


def as_steps(vol: Vol) -> Ragged:
    return Ragged.end_to_end(vol.w.reshape(-1, vol.depth), np.full(vol.n, vol.sy * vol.sx))


def _as_vol(values: Floats, single: bool) -> Vol:
    shape = len(values), *as_image(values.shape[1:])
    return Vol._over(values.flatten(), None, shape, values.shape[single:])
