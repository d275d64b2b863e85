"""Running layers over any number of samples, a slab at a time, from any number of threads."""

from collections.abc import Iterator

import numpy as np

from jitnet.data.samples import Array, is_flat_memory
from jitnet.data.targets import Targets
from jitnet.engine.buffers import Prepared, buffer_of
from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.plan import Mode, Plan
from jitnet.engine.program import Program
from jitnet.engine.workspace import Block, Workspace
from jitnet.graph import INPUT, OUTPUT, Graph
from jitnet.kernels.step.batches import gather_floats
from jitnet.losses import Loss
from jitnet.net.rewrites import before_link, with_link, with_pools_fused
from jitnet.runtime.arrays import NOTHING, Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support.arrays import require_finite

SLAB_FLOATS = 8 << 20
MOST_ROWS = 2048
COPIED_FLOATS = 4096  # copying this much is quicker than pointing the kernels at it
IN_TURN = np.zeros(0, np.int64)


class SlabProgram:
    """The program for one slab of samples, and its outputs."""

    def __init__(self, owner: "Inference", rows: int, scored: bool, block: Block) -> None:
        loss, self.clock, self.prepared = owner.loss, new_clock(), owner.prepared
        plan = Plan(owner.costs, rows, self.clock, owner.mode, owner.prepared)
        x = plan.signal(owner.graph.nodes[0].spec, gradient=False)
        self.port = plan.allocate(rows * x.size)
        self.staging, self.borrowing = self.port.reshape(rows, x.size), False
        plan.forward(gather_floats.bind(x.w, self.port, IN_TURN, self.clock, x.size, plan.samples))

        link = loss._link if loss else None
        graph = with_link(owner.graph, OUTPUT, link)
        if scored:
            before = before_link(graph, OUTPUT, link)
            graph = before.giving({**graph.outputs, "z": before.outputs[OUTPUT]})
        outputs = lower(with_pools_fused(graph), plan, {INPUT: x})
        if loss and scored:
            z = outputs["z"]
            targets, self.losses = plan.buffer(z.size), plan.allocate(rows)
            self.targets = plan.expose(targets, (z.size,))
            plan.forward(loss._action(plan, self.losses, z, targets, NOTHING, NOTHING))
        self.output = plan.expose(outputs[OUTPUT].w, outputs[OUTPUT].shape)
        self.program = Program(plan.forward_actions, plan, block)
        self.own_floats = self.program.own_floats
        self.preparation = Program([plan.preparation], plan, block) if plan.preparations else None
        if self.preparation and owner.prepared.fixed:
            self.preparation.run()
            self.preparation = None
            owner.prepared.filled.update(plan.preparations)

    def run(self, x: Array, first_row: int) -> None:
        if x.size > COPIED_FLOATS and is_flat_memory(x, np.float32):
            self.program.connect(buffer_of(self.port), x)
            self.borrowing = True
        elif x.itemsize <= 4:
            self.staging[: len(x)] = x.reshape(len(x), -1)
        else:
            with np.errstate(over="ignore"):  # an overflow is an infinity, which is caught below
                self.staging[: len(x)] = x.reshape(len(x), -1)
        self.program.run()
        if self.borrowing:
            self.program.connect(buffer_of(self.port), self.port)
            self.borrowing = False
        if self.clock[HALT]:
            require_finite(x, "x", first_row=first_row)
            raise ValueError("x was changed while the net was reading it.")


class Inference:
    """`fixed` says that the weights never change, so are prepared once."""

    def __init__(
        self,
        graph: Graph,
        loss: Loss | None,
        *,
        fixed: bool = False,
        winograd: bool = True,
        fewest_rows: int = 1,
    ) -> None:
        self.graph, self.loss, self.costs = graph, loss, costs_of(graph)
        self.mode, self.prepared = Mode(False, False, True, winograd), Prepared(fixed=fixed)
        self.output_shape, self._fewest_rows = (
            graph.nodes[graph.outputs[OUTPUT]].spec.shape,
            fewest_rows,
        )
        floats = graph.nodes[0].spec.size + sum(cost.outputs for cost in self.costs)
        self.slab = min(1 << max((SLAB_FLOATS // floats).bit_length() - 1, 0), MOST_ROWS)
        # Taking from and adding to a list is atomic, so threads need no lock here.
        self._idle: list[Workspace[SlabProgram]] = []

    def _new_program(self, key: tuple[int, bool], block: Block) -> SlabProgram:
        return SlabProgram(self, *key, block)

    def _take(self, rows: int, scored: bool) -> tuple[Workspace[SlabProgram], SlabProgram]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        grain = 1 << max(rows.bit_length() - 3, 0)
        key = max(-(-rows // grain) * grain, self._fewest_rows), scored
        program = workspace.get(key, self._new_program)
        if program.preparation:
            program.preparation.run()
        return workspace, program

    def slabs(
        self, x: Array, targets: Targets | None = None
    ) -> Iterator[tuple[int, Floats, Floats]]:
        whole = len(x) // self.slab * self.slab
        for first, last in ((0, whole), (whole, len(x))):
            if first == last:
                continue
            rows = min(self.slab, last - first)
            workspace, program = self._take(rows, targets is not None)
            for start in range(first, last, rows):
                if targets is not None:
                    program.targets[:rows] = targets.dense(
                        start, start + rows, self.output_shape[-1]
                    )
                program.run(x[start : start + rows], start)
                losses = NOTHING if targets is None else program.losses[:rows]
                yield start, program.output[:rows], losses
            self._idle.append(workspace)

    def predict(self, x: Array) -> Floats:
        rows = len(x)
        if 0 < rows <= self.slab:  # serving: every microsecond of Python shows
            workspace, program = self._take(rows, False)
            program.run(x, 0)
            result = program.output[:rows].copy()
            self._idle.append(workspace)
            return result
        result = np.empty((rows, *self.output_shape), np.float32)
        for start, outputs, _ in self.slabs(x):
            result[start : start + len(outputs)] = outputs
        return result
