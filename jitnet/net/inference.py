"""Running layers over any number of samples, a slab at a time, from any number of threads."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from jitnet.data.samples import Array, is_flat_memory
from jitnet.data.targets import Targets
from jitnet.engine.plan import Plan
from jitnet.engine.program import Program
from jitnet.kernels.step.batches import gather_floats
from jitnet.layers.activation import activate
from jitnet.layers.base import Layer
from jitnet.losses import Loss
from jitnet.runtime.arrays import NOTHING, Floats
from jitnet.runtime.clock import HALT, new_clock
from jitnet.support.arguments import Shape
from jitnet.support.arrays import require_finite

SLAB_FLOATS = 8 << 20
MOST_ROWS = 2048
COPIED_FLOATS = 4096  # copying this much is quicker than pointing the kernels at it
IDLE_SIZES = 12
IN_TURN = np.zeros(0, np.int64)


class Workspace:
    """The buffers and the program for one slab of samples. One thread uses it at a time."""

    def __init__(self, owner: "Inference", rows: int, scored: bool) -> None:
        shape, loss = owner.input_shape, owner.loss
        self.clock, self.key, self.prepared = new_clock(), (rows, scored), False
        plan = Plan(
            owner.layers,
            rows,
            self.clock,
            train=False,
            gradients=False,
            fast=True,
            fixed_weights=owner.fixed,
            winograd=owner.winograd,
        )
        x = plan.signal(shape, gradient=False)
        self.port = plan.allocate(rows * x.size)
        self.staging, self.borrowing = self.port.reshape(rows, x.size), False
        plan.forward(gather_floats.bind(x.w, self.port, IN_TURN, self.clock, x.size, plan.samples))

        link = loss._link if loss else None
        z = plan.before_activation(plan.add(owner.layers, x), link)
        if loss and scored:
            targets, self.losses = plan.buffer(z.size), plan.allocate(rows)
            self.targets = plan.expose(targets, (z.size,))
            plan.forward(loss._action(plan, self.losses, z, targets, NOTHING, NOTHING))
        self.output = plan.expose(activate(plan, z, link).w, z.shape)
        self.preparation = Program([plan.preparations], plan) if plan.preparations else None
        self.program = Program(plan.forward_actions, plan)

    def run(self, x: Array, first_row: int) -> None:
        if x.size > COPIED_FLOATS and is_flat_memory(x, np.float32):
            self.program.connect(self.port, x)
            self.borrowing = True
        elif x.itemsize <= 4:
            self.staging[: len(x)] = x.reshape(len(x), -1)
        else:
            with np.errstate(over="ignore"):  # an overflow is an infinity, which is caught below
                self.staging[: len(x)] = x.reshape(len(x), -1)
        self.program.run()
        if self.borrowing:
            self.program.connect(self.port, self.port)
            self.borrowing = False
        if self.clock[HALT]:
            require_finite(x, "x", first_row=first_row)
            raise ValueError("x was changed while the net was reading it.")


class Inference:
    """A pool of workspaces. `fixed` says that the weights never change, so are prepared once."""

    def __init__(
        self,
        layers: Sequence[Layer],
        input_shape: Shape,
        loss: Loss | None,
        *,
        fixed: bool = False,
        winograd: bool = True,
    ) -> None:
        self.winograd = winograd
        self.layers, self.input_shape, self.loss, self.fixed = layers, input_shape, loss, fixed
        self.output_shape = layers[-1].output_shape if layers else input_shape
        floats = math.prod(input_shape) + sum(c.outputs for each in layers for c in each._costs())
        self.slab = min(1 << max((SLAB_FLOATS // floats).bit_length() - 1, 0), MOST_ROWS)
        # Taking from and adding to a dict or a list is atomic, so threads need no lock here.
        self._idle: dict[tuple[int, bool], list[Workspace]] = {}

    def _take(self, rows: int, scored: bool) -> Workspace:
        # Only three leading bits of the size count, so that few workspaces serve all sizes.
        grain = 1 << max(rows.bit_length() - 3, 0)
        key = -(-rows // grain) * grain, scored
        try:
            workspace = self._idle[key].pop()
        except (KeyError, IndexError):
            workspace = Workspace(self, *key)
        if workspace.preparation and not (self.fixed and workspace.prepared):
            workspace.preparation.run()
            workspace.prepared = True
        return workspace

    def _give_back(self, workspace: Workspace) -> None:
        """One that an exception has left in an unknown state is never given back."""
        idle = self._idle.pop(workspace.key, [])
        idle.append(workspace)
        self._idle[workspace.key] = idle
        if len(self._idle) > IDLE_SIZES:
            self._idle.pop(next(iter(self._idle.copy())), None)

    def slabs(
        self, x: Array, targets: Targets | None = None
    ) -> Iterator[tuple[int, Floats, Floats]]:
        """Yield each slab's first row, outputs and losses. They are good until the next one."""
        whole = len(x) // self.slab * self.slab
        for first, last in ((0, whole), (whole, len(x))):
            if first == last:
                continue
            rows = min(self.slab, last - first)
            workspace = self._take(rows, targets is not None)
            for start in range(first, last, rows):
                if targets is not None:
                    workspace.targets[:rows] = targets.dense(
                        start, start + rows, self.output_shape[-1]
                    )
                workspace.run(x[start : start + rows], start)
                losses = NOTHING if targets is None else workspace.losses[:rows]
                yield start, workspace.output[:rows], losses
            self._give_back(workspace)

    def predict(self, x: Array) -> Floats:
        rows = len(x)
        if 0 < rows <= self.slab:  # serving: every microsecond of Python shows
            workspace = self._take(rows, False)
            workspace.run(x, 0)
            result = workspace.output[:rows].copy()
            self._give_back(workspace)
            return result
        result = np.empty((rows, *self.output_shape), np.float32)
        for start, outputs, _ in self.slabs(x):
            result[start : start + len(outputs)] = outputs
        return result
