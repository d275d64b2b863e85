"""A plan: the buffers and kernel calls of a graph, for one batch size.

Each op adds its forward calls, and beside them its backward calls, which will run in the opposite
order. A *plain* plan gives every value its own buffers and every gradient, for `forward` and
`backward`. A *fast* plan, for `fit` and `predict`, leaves out what nobody reads, works in place,
and may take the routes in `kernels.fast`.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jitnet.engine.buffers import Buffer, Prepared, buffer_of
from jitnet.engine.cuts import Cost, Cuts
from jitnet.engine.timeline import Timeline, capacity_of, costs_by_sample
from jitnet.graph import Spec
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.math import sum_partials
from jitnet.kernels.merge import add_forward
from jitnet.kernels.sequence.steps import Slide, slide_starts
from jitnet.runtime import NOTHING, Call, Chunks, Doubles, Floats, Ints, Kernel, cut
from jitnet.runtime.clock import TAKEN
from jitnet.runtime.native.words import address
from jitnet.support import Shape
from jitnet.weights import NO_WEIGHTS, Weights
from jitnet.weights.memory import require_memory, zeros

# A kernel call; calls that are independent of each other; or Python, such as a user's layer.
Action: TypeAlias = Call | list[Call] | Callable[[], None]


class Signal(NamedTuple):
    """A value of the graph, as buffers: its numbers, and their gradients if anyone needs them."""

    spec: Spec
    w: Floats
    dw: Floats | None
    epilogue: Epilogue = NO_EPILOGUE  # for the pass that writes w to apply
    sparse: Ints | None = None  # if w holds the entries of sparse rows: where each row's start

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def depth(self) -> int:
        return self.spec.depth

    @property
    def pixels(self) -> int:
        return self.spec.pixels

    @property
    def gradient(self) -> Floats:
        """`dw`, where the signal is known to have one."""
        assert self.dw is not None
        return self.dw


class Mode(NamedTuple):
    train: bool  # dropout drops, and batch norms learn
    gradients: bool
    fast: bool


class RowUse(NamedTuple):
    """A node's share of a lazy table's gradient: `kernel(sums, used, width, *operands)`."""

    most: int  # how many rows it may use
    kernel: Kernel[...]
    operands: tuple[Any, ...]


class LazyTable(NamedTuple):
    """Weights whose gradient is only wanted for the rows that a batch uses."""

    rows: int
    width: int
    uses: list[RowUse]


class Plan:
    def __init__(
        self,
        costs: Sequence[Cost],
        rows: int,
        clock: Ints,
        mode: Mode,
        prepared: Prepared | None = None,
        capacities: Mapping[str, int] = {},
        session_steps: int = 0,
    ) -> None:
        """`capacities` is the most steps of each input that is a sequence, over all its rows."""
        self.rows, self.clock, self.prepared = rows, clock, prepared or Prepared()
        self.train, self.gradients, self.fast = mode
        self._costs, self._capacities = costs, capacities
        self.batch = Cuts(rows, costs_by_sample(costs, rows, capacities), self.gradients)
        self._timelines: dict[Hashable, Timeline] = {}
        self._starts: dict[Hashable, Ints] = {}
        # In a session: the most steps that it takes, how many it has had, and what it must keep.
        self.session_steps, self.fed = session_steps, np.zeros(1, np.int64)
        self.memories: dict[Buffer, tuple[int, type[np.generic]]] = {}
        # Of the node that is being added: its rows, which are steps if it gives a sequence, how
        # they are cut, whether it is frozen, its weights, and where their gradient goes.
        self.cuts, self.samples = self.batch, self.batch.samples
        self.frozen, self.weights, self.grads = False, NO_WEIGHTS, NOTHING
        self.preparations: dict[Hashable, Call] = {}  # depend on the weights alone
        self.conversions: list[Call] = []  # bring a route's summed gradient into the usual layout
        self.forward_actions: list[Action] = []
        self._backward_groups: list[Sequence[Action]] = []
        self._weight_gradients: list[Call] = []
        self._partial_sums: list[Call] = []
        self._further_uses: dict[int, list[Call]] = {}
        self._streams = 0
        self.floats = 0  # how much has been allocated
        # Where gradients start that something adds to, after their own pass has written them.
        self.disturbed: set[int] = set()
        self.lazy_tables: dict[int, LazyTable] = {}  # by where their gradients start
        self.lazy_table: LazyTable | None = None  # that of the node that is being added

    # Rows

    def over(self, spec: Spec | None) -> None:
        """Until the next call, let the rows be this value's steps, or else the batch's samples."""
        self.cuts = self.timeline(spec).cuts if spec and spec.steps else self.batch
        self.rows, self.samples = self.cuts.rows, self.cuts.samples

    def timeline(self, spec: Spec) -> Timeline:
        """Return where a value's sequences start. Whoever feeds an input fills in its `starts`."""
        if spec.timeline not in self._timelines:
            starts = self._starts_along(spec.timeline)
            capacity = capacity_of(spec, self.batch.rows, self._capacities)
            costs = [c for c in self._costs if c.along and c.along.timeline == spec.timeline]
            cuts = Cuts(capacity, costs, self.gradients, starts[-1:], self.batch.serial)
            self._timelines[spec.timeline] = Timeline(starts, cuts)
        return self._timelines[spec.timeline]

    def _starts_along(self, timeline: tuple[Any, ...]) -> Ints:
        """They follow from the inputs' alone, so they may be asked for before any op is added."""
        if timeline not in self._starts:
            starts = self._starts[timeline] = self.allocate(2 * self.batch.rows + 2).view(np.int64)
            earlier, last = timeline[:-1], timeline[-1]
            if earlier:
                self.forward(slide_starts.bind(starts, self._starts_along(earlier), Slide(*last)))
            elif isinstance(last, int):  # each sample is cut into so many steps
                starts[:] = last * np.arange(starts.size)
        return self._starts[timeline]

    def starts_of(self, spec: Spec) -> Ints:
        """Return where each sample's rows start. A value that is no sequence has one for each."""
        if spec.steps:
            return self.timeline(spec).starts
        return np.arange(self.batch.rows + 1, dtype=np.int64)

    @property
    def aligned_cuts(self) -> list[Chunks]:
        """Those under which a pass touches nothing but its own rows."""
        return [self.batch.samples, *(each.cuts.samples for each in self._timelines.values())]

    def real_rows(self) -> Callable[[Floats], Floats]:
        """Return a function that cuts an exposed buffer down to the rows then in use."""
        count = self.cuts.count
        return (lambda rows: rows) if count is None else (lambda rows: rows[: count[0]])

    # Buffers

    def remembered(self, size: int, dtype: type[np.generic] = np.float32) -> Any:
        """Return an empty buffer. In a session it stands for `size` values that are kept."""
        buffer = Buffer(0)
        if self.session_steps and size:
            self.memories[buffer] = size, dtype
        return np.asarray(buffer).view(dtype)

    def allocate(self, size: int, chunks: Chunks | None = None) -> Floats:
        """Return a new buffer's values: zeros that last or, given its chunks, transient ones."""
        self.floats += size
        require_memory(self.floats, f"The buffers for a batch of {self.rows}")
        # A program moves transient values into its block. Clearing them here would waste pages.
        return np.asarray(Buffer(size, chunks, cleared=chunks is None or not self.fast))

    def scratch(self, size: int, chunks: Chunks) -> Floats:
        """Allocate `size` transient values for each chunk."""
        return self.allocate(size * chunks.last, chunks)

    def totals(self, size: int, chunks: Chunks) -> Doubles:
        """The same in float64, for long sums."""
        return self.scratch(2 * size, chunks).view(np.float64)

    def unchunked(self, size: int) -> Floats:
        """Allocate transient values that any chunk may use."""
        return self.scratch(size, cut(1, 1))

    def indices(self, size: int) -> Ints:
        """The same for whole numbers."""
        return self.unchunked(2 * size).view(np.int64)

    def buffer(self, width: int) -> Floats:
        """Allocate `width` transient values for each row."""
        if self.cuts.count is not None:  # where a chunk's steps start changes from run to run
            return self.unchunked(width * self.rows)
        return self.scratch(width * self.samples.size, self.samples)

    def signal(self, spec: Spec, gradient: bool) -> Signal:
        self.over(spec)
        return Signal(spec, self.buffer(spec.size), self.buffer(spec.size) if gradient else None)

    def expose(self, values: Floats, shape: Shape) -> Floats:
        """View a buffer as (rows, *shape) for Python, which needs it to last and stay in place."""
        if buffer := buffer_of(values):
            buffer.make_lasting()
        return values[: self.rows * math.prod(shape)].reshape(self.rows, *shape)

    def prepare(self, kernel: Kernel[...], size: int, weights: Floats, *others: Any) -> Floats:
        """Return the `size` values that `kernel(values, weights, *others)` makes of the weights."""
        key, arrays = (kernel, address(weights), size), self.prepared.arrays
        values = arrays[key] if key in arrays else arrays.setdefault(key, zeros(size))
        if key not in self.prepared.filled:
            self.preparations[key] = kernel.bind(values, weights, *others)
        return values

    # Calls

    @property
    def learning(self) -> bool:
        """Whether the node that is being added must give its parameters' gradients."""
        return self.gradients and not (self.fast and self.frozen)

    def begin_node(self, weights: Weights, frozen: bool) -> None:
        """Passes overwrite, so each further use of a layer gets a gradient of its own to add."""
        self.weights, grads = weights, weights.grads
        self.lazy_table = self.lazy_tables.get(address(grads))
        if self.lazy_table:  # only a bias is left
            grads = grads[self.lazy_table.rows * self.lazy_table.width :]
        self.frozen, self.grads = frozen, grads
        if not (self.learning and grads.size):
            return
        if (additions := self._further_uses.get(address(grads))) is None:
            self._further_uses[address(grads)] = []
            return
        self.grads, spans = self.allocate(grads.size), self.cuts.flat(grads.size, 2)
        additions.append(add_forward.bind(grads, grads, self.grads, 1.0, NO_EPILOGUE, 1, spans))

    def forward(self, *actions: Action) -> None:
        self.forward_actions += actions

    def backward(self, *actions: Action) -> None:
        """Add actions to run in this order, and before those that were added earlier."""
        self._backward_groups.append(actions)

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
        if call.arguments.get("chunks") is self.samples:
            self.backward(call)
        else:
            self._weight_gradients.append(call)

    def undisturbed_steps(self) -> Ints:
        """Return what counts this run's steps, if only this node writes `grads`, or else 0."""
        is_alone = self.fast and address(self.grads) not in self.disturbed
        return self.clock[TAKEN : TAKEN + 1] if is_alone else np.zeros(1, np.int64)

    def new_stream(self) -> int:
        """Return the number of a random stream that nothing else uses. 0 is augmentation's."""
        self._streams += 1
        return self._streams

    @property
    def preparation(self) -> Action:
        return list(self.preparations.values())

    @property
    def backward_actions(self) -> list[Action]:
        in_order = [action for group in reversed(self._backward_groups) for action in group]
        turns = itertools.zip_longest(*self._further_uses.values())
        additions: list[Action] = [list(filter(None, turn)) for turn in turns]
        return [*in_order, self._weight_gradients, self._partial_sums, self.conversions, *additions]
