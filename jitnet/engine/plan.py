"""A plan: the buffers and kernel calls of a graph, for one size of batch.

Each node is handed a `NodePlan`, which knows its rows and its weights. Through that it takes
memory, and adds its forward calls, and beside them its backward calls, which will run in the
opposite order. The `Plan` collects what all the nodes add.
"""

import copy
import itertools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from jitnet.engine.buffers import Buffer, Prepared, SessionState, buffer_of
from jitnet.engine.cuts import Cost, Cuts, Timeline, capacity_of, costs_by_sample
from jitnet.graph import Spec
from jitnet.kernels.epilogue import NO_EPILOGUE, Epilogue
from jitnet.kernels.math import sum_partials
from jitnet.kernels.merge import add_forward
from jitnet.kernels.sequence.steps import Slide, slide_starts
from jitnet.runtime import Call, Chunks, Floats, Ints, Kernel, cut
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
    """What a plan is for.

    A *plain* plan, for `forward` and `backward`, gives every value its own buffers and every
    gradient. A *fast* one, for `fit` and `predict`, leaves out what nobody reads, works in place,
    and may take the routes in `kernels.fast`.
    """

    train: bool  # dropout drops, and batch norms learn
    gradients: bool
    fast: bool


PLAIN = Mode(train=True, gradients=True, fast=False)
TRAINING = Mode(train=True, gradients=True, fast=True)
SERVING = Mode(train=False, gradients=False, fast=True)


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
        self.clock, self.mode, self.prepared = clock, mode, prepared or Prepared()
        self.batch = Cuts(rows, costs_by_sample(costs, rows, capacities), mode.gradients)
        self.session = SessionState(session_steps, rows)
        self.floats = 0  # how much has been allocated
        self.streams = itertools.count(1)  # of random numbers; 0 is augmentation's
        self._costs, self._capacities = costs, capacities
        self._timelines: dict[Hashable, Timeline] = {}
        self._starts: dict[Hashable, Ints] = {}

        # The calls, in the order in which they run.
        self.preparations: dict[Hashable, Call] = {}  # depend on the weights alone
        self.forward_actions: list[Action] = []
        self.backward_groups: list[Sequence[Action]] = []  # from the last group to the first
        self.weight_gradients: list[Call] = []
        self.partial_sums: list[Call] = []
        self.conversions: list[Call] = []  # bring a route's summed gradient into the usual layout
        self._further_uses: dict[int, list[Call]] = {}

        # Layers are known here by the address of their gradient.
        self.disturbed: set[int] = set()  # something adds to it, after its own pass has written it
        self.lazy_tables: dict[int, LazyTable] = {}

    def node(
        self, spec: Spec | None = None, weights: Weights = NO_WEIGHTS, frozen: bool = False
    ) -> "NodePlan":
        """Begin a node that gives this value, or with none, one that has a row for each sample.

        Whatever else adds calls, such as a loss, does so as a node with no weights.
        """
        cuts = self.timeline(spec).cuts if spec and spec.steps else self.batch
        return NodePlan(self, cuts, weights, frozen)

    def allocate(self, size: int, chunks: Chunks | None, dtype: DTypeLike) -> NDArray[Any]:
        """Return a new buffer's values: zeros that last or, given its chunks, transient ones."""
        floats = size * np.dtype(dtype).itemsize // 4
        self.floats += floats
        require_memory(self.floats, f"The buffers for a batch of {self.batch.rows}")
        # A program moves transient values into its block. Clearing them here would waste pages.
        buffer = Buffer(floats, chunks, cleared=chunks is None or not self.mode.fast)
        return np.asarray(buffer).view(dtype)

    def gradient_for_one_use(self, grads: Floats) -> Floats:
        """Passes overwrite, so each further use of a layer gets a gradient of its own to add."""
        if (additions := self._further_uses.get(address(grads))) is None:
            self._further_uses[address(grads)] = []
            return grads
        own, spans = self.allocate(grads.size, None, np.float32), self.batch.flat(grads.size, 2)
        additions.append(add_forward.bind(grads, grads, own, 1.0, NO_EPILOGUE, 1, spans))
        return own

    # Sequences

    def timeline(self, spec: Spec) -> Timeline:
        """Return where a value's sequences start. Whoever feeds an input fills in its `starts`."""
        if spec.timeline not in self._timelines:
            starts = self._starts_along(spec.timeline)
            capacity = capacity_of(spec, self.batch.rows, self._capacities)
            costs = [c for c in self._costs if c.along and c.along.timeline == spec.timeline]
            cuts = Cuts(capacity, costs, self.mode.gradients, starts[-1:], self.batch.serial)
            self._timelines[spec.timeline] = Timeline(starts, cuts)
        return self._timelines[spec.timeline]

    def _starts_along(self, timeline: tuple[Any, ...]) -> Ints:
        """They follow from the inputs' alone, so they may be asked for before any op is added."""
        if timeline not in self._starts:
            starts = self._starts[timeline] = self.allocate(self.batch.rows + 1, None, np.int64)
            earlier, last = timeline[:-1], timeline[-1]
            if earlier:
                call = slide_starts.bind(starts, self._starts_along(earlier), Slide(*last))
                self.forward_actions.append(call)
            elif isinstance(last, int):  # each sample is cut into so many steps
                starts[:] = last * np.arange(starts.size)
        return self._starts[timeline]

    def starts_of(self, spec: Spec) -> Ints:
        """Return where each sample's rows start. A value that is no sequence has one for each."""
        if spec.steps:
            return self.timeline(spec).starts
        return np.arange(self.batch.rows + 1, dtype=np.int64)

    # Once all nodes are added

    @property
    def aligned_cuts(self) -> list[Chunks]:
        """Those under which a pass touches nothing but its own rows."""
        steps = (each.cuts for each in self._timelines.values())
        return [cuts.samples for cuts in (self.batch, *self.batch.by_lines.values(), *steps)]

    @property
    def preparation(self) -> Action:
        return list(self.preparations.values())

    @property
    def backward_actions(self) -> list[Action]:
        in_order = [action for group in reversed(self.backward_groups) for action in group]
        turns = itertools.zip_longest(*self._further_uses.values())
        additions: list[Action] = [list(filter(None, turn)) for turn in turns]
        return [*in_order, self.weight_gradients, self.partial_sums, self.conversions, *additions]


class NodePlan:
    """One node's part of a plan. Its attributes never change."""

    def __init__(self, plan: Plan, cuts: Cuts, weights: Weights, frozen: bool) -> None:
        self.whole = plan
        self.train, self.gradients, self.fast = plan.mode
        self.clock, self.batch, self.session = plan.clock, plan.batch, plan.session
        # Its rows are the batch's samples, or their steps if it gives a sequence.
        self.cuts, self.rows, self.samples = cuts, cuts.rows, cuts.samples

        self.weights, self.frozen, self.prepared = weights, frozen, plan.prepared
        self.learning = self.gradients and not (self.fast and frozen)  # so it must write `grads`
        self.lazy_table, grads = plan.lazy_tables.get(address(weights.grads)), weights.grads
        if self.lazy_table:  # only a bias is left
            grads = grads[self.lazy_table.rows * self.lazy_table.width :]
        self.grads = plan.gradient_for_one_use(grads) if self.learning and grads.size else grads

    def along(self, spec: Spec) -> "NodePlan":
        """Return the same node's plan, with a row for each step of this sequence."""
        return self.under(self.timeline(spec).cuts)

    def under(self, cuts: Cuts) -> "NodePlan":
        other = copy.copy(self)
        other.cuts, other.rows, other.samples = cuts, cuts.rows, cuts.samples
        return other

    def timeline(self, spec: Spec) -> Timeline:
        return self.whole.timeline(spec)

    def starts_of(self, spec: Spec) -> Ints:
        return self.whole.starts_of(spec)

    def new_stream(self) -> int:
        """Return the number of a random stream that nothing else uses."""
        return next(self.whole.streams)

    def undisturbed_steps(self) -> Ints:
        """Return what counts this run's steps, if only this node writes `grads`, or else 0."""
        is_alone = self.fast and address(self.grads) not in self.whole.disturbed
        return self.clock[TAKEN : TAKEN + 1] if is_alone else np.zeros(1, np.int64)

    # Memory. The first three kinds are transient: a run must write them before it reads them.

    def per_row(self, width: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Allocate `width` values for each row."""
        if self.cuts.count is not None:  # where a chunk's steps start changes from run to run
            return self.per_run(width * self.rows, dtype)
        return self.per_chunk(width * self.samples.size, self.samples, dtype)

    def per_chunk(self, size: int, chunks: Chunks, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Allocate `size` values for each chunk."""
        return self.whole.allocate(size * chunks.last, chunks, dtype)

    def per_run(self, size: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Allocate values that any chunk may use."""
        return self.per_chunk(size, cut(1, 1), dtype)

    def lasting(self, size: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """Allocate zeros that stay in place, and keep their values from one run to the next."""
        return self.whole.allocate(size, None, dtype)

    def signal(self, spec: Spec, gradient: bool) -> Signal:
        """Allocate a further value, on the same rows."""
        return Signal(spec, self.per_row(spec.size), self.per_row(spec.size) if gradient else None)

    # For calls in Python

    def expose(self, values: Floats, shape: Shape) -> Floats:
        """View a buffer as (rows, *shape), and have it last and stay in place."""
        if buffer := buffer_of(values):
            buffer.make_lasting()
        return values[: self.rows * math.prod(shape)].reshape(self.rows, *shape)

    def real_rows(self) -> Callable[[Floats], Floats]:
        """Return a function that cuts an exposed buffer down to the rows then in use."""
        count = self.cuts.count
        return (lambda rows: rows) if count is None else (lambda rows: rows[: count[0]])

    # Calls

    def prepare(self, kernel: Kernel[...], size: int, weights: Floats, *others: Any) -> Floats:
        """Return the `size` values that `kernel(values, weights, *others)` makes of the weights."""
        key, arrays = (kernel, address(weights), size), self.prepared.arrays
        values = arrays[key] if key in arrays else arrays.setdefault(key, zeros(size))
        if key not in self.prepared.filled:
            self.whole.preparations[key] = kernel.bind(values, weights, *others)
        return values

    def forward(self, *actions: Action) -> None:
        self.whole.forward_actions += actions

    def backward(self, *actions: Action) -> None:
        """Add actions to run in this order, and before those that were added earlier."""
        self.whole.backward_groups.append(actions)

    def weight_gradient(self, call: Call) -> None:
        """Add a backward call whose result no other needs, so that it may wait for the end."""
        if call.arguments.get("chunks") is self.samples:
            self.backward(call)
        else:
            self.whole.weight_gradients.append(call)

    def partials(self, gradient: Floats, chunks: Chunks) -> Floats:
        """Return a copy of `gradient` for each block of samples, to be summed into it."""
        blocks = chunks.last // chunks.parts
        if blocks == 1:
            return gradient
        partials = self.lasting(blocks * gradient.size)
        spans = self.cuts.flat(gradient.size, blocks)
        self.whole.partial_sums.append(sum_partials.bind(gradient, partials, spans))
        return partials

    def convert_gradient(self, call: Call) -> None:
        """Add a call that runs once the partials are summed."""
        self.whole.conversions.append(call)
