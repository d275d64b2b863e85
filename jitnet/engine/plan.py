"""A plan: the buffers and kernel calls of some layers, for one batch size.

Each layer adds its forward calls, and beside them its backward calls, which will run in the
opposite order. A *plain* plan gives every layer its own buffers and every gradient, for `forward`
and `backward`. A *fast* plan, for `fit` and `predict`, leaves out what nobody reads, works in
place, and may take the routes in `kernels.fast`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from jitnet.engine import memory
from jitnet.engine.cuts import Cost, Cuts
from jitnet.kernels.math.spans import sum_partials
from jitnet.runtime.arrays import Doubles, Floats, Ints
from jitnet.runtime.chunks import Chunks
from jitnet.runtime.jit import Call
from jitnet.support.arguments import Shape

# A kernel call; calls that are independent of each other; or Python, such as a user's layer.
Action: TypeAlias = Call | list[Call] | Callable[[], None]


@dataclass
class Signal:
    """The values that flow between two layers, and their gradients if anyone needs them."""

    shape: Shape
    w: Floats
    dw: Floats | None
    spare: bool = True  # only the next layer reads the values, so it may overwrite them
    activated_from: "tuple[str, Signal] | None" = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def depth(self) -> int:
        return self.shape[-1]

    @property
    def pixels(self) -> int:
        return self.size // self.depth

    @property
    def gradient(self) -> Floats:
        """`dw`, where the signal is known to have one."""
        assert self.dw is not None
        return self.dw

    def viewed_as(self, shape: Shape) -> "Signal":
        return Signal(shape, self.w, self.dw, self.spare)

    def before(self, activation: str | None) -> "Signal":
        """Return the input of the named activation, if that has just made this signal."""
        name, source = self.activated_from or ("", self)
        return source if name == activation else self


class Wirable(Protocol):
    trainable: bool

    def _costs(self) -> list[Cost]: ...
    def _wire(self, plan: "Plan", x: Signal) -> Signal: ...
    def _wire_together(
        self, plan: "Plan", x: Signal, following: Sequence["Wirable"]
    ) -> tuple[Signal, int] | None: ...


class Plan:
    def __init__(
        self,
        layers: Sequence[Wirable],
        rows: int,
        clock: Ints,
        *,
        train: bool,
        gradients: bool,
        fast: bool,
        fixed_weights: bool = False,
        winograd: bool = True,
    ) -> None:
        self.winograd = winograd
        self.fixed_weights = fixed_weights  # so that the preparations will run only once
        self.rows, self.clock = rows, clock
        self.train, self.gradients, self.fast = train, gradients, fast
        self.cuts = Cuts(rows, [cost for layer in layers for cost in layer._costs()], gradients)
        self.samples = self.cuts.samples
        self.frozen = False
        self.preparations: list[Call] = []  # depend on the weights alone
        self.conversions: list[Call] = []  # bring a route's summed gradient into the usual layout
        self.forward_actions: list[Action] = []
        self.backward_groups: list[list[Action]] = []
        self.chunk_floats: dict[int, int] = {}  # by id, the buffers that have a slot for each chunk
        self._buffers: list[Floats] = []
        self._weight_gradients: list[Call] = []
        self._partial_sums: list[Call] = []
        self._streams = self.floats = 0

    # Buffers

    def allocate(self, size: int) -> Floats:
        self.floats += size
        memory.require_memory(self.floats, f"The buffers for a batch of {self.rows}")
        self._buffers.append(memory.zeros(size))
        return self._buffers[-1]

    def scratch(self, size: int, chunks: Chunks) -> Floats:
        """Allocate `size` values for each chunk."""
        buffer = self.allocate(size * chunks.last)
        self.chunk_floats[id(buffer)] = size
        return buffer

    def totals(self, size: int, chunks: Chunks) -> Doubles:
        """Allocate `size` sums in float64 for each chunk."""
        return self.allocate(2 * size * chunks.last).view(np.float64)

    def buffer(self, width: int) -> Floats:
        """Allocate `width` values for each sample."""
        return self.scratch(width * self.samples.size, self.samples)

    def expose(self, buffer: Floats, shape: Shape) -> Floats:
        """View a buffer as (rows, *shape) for Python, which needs each row to stay in its place."""
        self.chunk_floats.pop(id(buffer), None)
        return buffer[: self.rows * math.prod(shape)].reshape(self.rows, *shape)

    def signal(self, shape: Shape, gradient: bool) -> Signal:
        size = math.prod(shape)
        return Signal(shape, self.buffer(size), self.buffer(size) if gradient else None)

    def output(self, x: Signal, shape: Shape, *, has_params: bool = False) -> Signal:
        """Allocate a layer's output, with gradients if its input or its parameters need them."""
        return self.signal(shape, x.dw is not None or (has_params and self.learning))

    def output_over(self, x: Signal, *, in_place: bool, has_params: bool = False) -> Signal:
        """The same for an element-wise layer, whose dx may overwrite dy. `in_place`: y may be x."""
        if not self.fast or (x.dw is None and has_params and self.learning):
            return self.output(x, x.shape, has_params=has_params)
        overwrite = x.spare and (in_place or x.dw is None)
        return Signal(x.shape, x.w if overwrite else self.buffer(x.size), x.dw)

    # Calls

    @property
    def learning(self) -> bool:
        """Whether the layer being added must give its parameters' gradients."""
        return self.gradients and not (self.fast and self.frozen)

    def add(self, layers: Iterable[Wirable], x: Signal) -> Signal:
        """Add layers in a row, and return their output."""
        frozen, waiting = self.frozen, list(layers)
        while waiting:
            layer = waiting.pop(0)
            self.frozen = frozen or not layer.trainable
            together = layer._wire_together(self, x, waiting) if self.fast and waiting else None
            x, taken = together or (layer._wire(self, x), 0)
            del waiting[:taken]
        self.frozen = frozen
        return x

    def forward(self, *actions: Action) -> None:
        self.forward_actions += actions

    def backward(self, *actions: Action) -> None:
        """Add actions to run in this order, and before those that were added earlier."""
        self.backward_groups.append(list(actions))

    def partials(self, gradient: Floats, chunks: Chunks) -> Floats:
        """Return a copy of `gradient` for each block of samples, to be summed into it."""
        blocks = chunks.last // chunks.parts
        if blocks == 1:
            return gradient
        partials = self.allocate(blocks * gradient.size)
        spans = self.cuts.flat(gradient.size, blocks)
        self._partial_sums.append(sum_partials.bind(gradient, partials, spans))
        return partials

    def weight_gradient(self, call: Call) -> None:
        """Add a backward call whose result no other needs, so that it may wait for the end."""
        if call.arguments["chunks"] is self.samples:
            self.backward(call)
        else:
            self._weight_gradients.append(call)

    def fold_relu(self, x: Signal) -> bool:
        """Have the pass that writes x apply a ReLU as it does so. Return whether it can."""
        last = self.forward_actions[-1] if self.forward_actions else None
        if not (self.fast and x.spare and isinstance(last, Call) and "floor" in last.arguments):
            return False
        if next(iter(last.arguments.values())) is not x.w:
            return False
        last.arguments["floor"] = 0.0
        return True

    def new_stream(self) -> int:
        """Return the number of a random stream that nothing else uses. 0 is augmentation's."""
        self._streams += 1
        return self._streams

    def backward_actions(self, *, skip_last: bool = False) -> list[Action]:
        groups = self.backward_groups[:-1] if skip_last else self.backward_groups
        in_order: list[Any] = [action for group in reversed(groups) for action in group]
        return [*in_order, self._weight_gradients, self._partial_sums, self.conversions]

    def before_activation(self, y: Signal, name: str | None) -> Signal:
        """If the last thing added is the named activation, take it out. Return the output then."""
        z = y.before(name)
        if z is not y:
            del self.forward_actions[-1], self.backward_groups[-1]
        return z
