"""Building a graph by following shapes through layers, and then giving the layers their arrays."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from jitnet.graph import Graph, Node, Spec
from jitnet.graph.graph import learns
from jitnet.layers.arrays import Layout
from jitnet.support import blaming
from jitnet.weights import Store, Supplies, Weights
from jitnet.weights.memory import require_memory, zeros
from jitnet.weights.store import size_of


class Use(NamedTuple):
    """One call of a layer. One that contains others has a layout with no arrays."""

    layer: Any
    inputs: tuple[int, ...]
    output: int
    specs: tuple[Spec, ...]  # of the inputs
    result: Spec
    layout: Layout
    owners: tuple[Any, ...]
    label: str
    name: str  # of its own arrays in the store


class Tracer:
    """Collects nodes. A value is the number of the node that gives it."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.inputs: dict[str, int] = {}
        self.uses: list[Use] = []  # each after those of the layers that it contains
        self._layouts: dict[int, Layout] = {}
        self._owners: tuple[Any, ...] = ()
        self._labels: list[str] = []
        self._names: dict[int, str] = {}
        self._outermost = 0  # how many layers it has met that are inside no other

    def input(self, name: str, spec: Spec) -> int:
        self.inputs[name] = len(self.nodes)
        self.nodes.append(Node(None, (), spec._replace(timeline=(name,)) if spec.steps else spec))
        return self.inputs[name]

    def spec(self, x: int) -> Spec:
        return self.nodes[x].spec

    def node(
        self, op: Any, *xs: int, is_tail: bool = False, tied_to: Use | None = None, **sizes: Any
    ) -> int:
        """An op that is `tied_to` an earlier layer works on that one's weights."""
        specs = list(map(self.spec, xs))
        if any(spec.ids for spec in specs) and not op._traits.takes_ids:
            raise ValueError("its input is ids, which are no quantities; put an Embedding first.")
        layout = self._layouts[id(op)] = op._layout(*specs, **sizes)
        if layout.output.steps and len(layout.output.shape) > 1:
            raise ValueError(
                f"a sequence's steps must be flat, and cannot be {layout.output.shape}."
            )
        owners, weights = self._owners, self._names[id(op)] if layout.arrays else ""
        if tied_to:
            owners, weights = tied_to.owners, tied_to.name
        label = ": ".join(self._labels)
        self.nodes.append(Node(op, xs, layout.output, owners, label, is_tail, weights))
        return len(self.nodes) - 1

    def call(self, layer: Any, *xs: int, **sizes: int) -> int:
        """Add the nodes of a user's layer, or of one inside it that takes `sizes` from there."""
        fewest, most = layer._input_counts
        if not fewest <= len(xs) <= most:
            up_to = " or more" if most == math.inf else f" to {most}"
            wanted = f"{fewest}" if most == fewest else f"{fewest}{up_to}"
            advice = "; call it on values, and use Net.from_graph" if len(xs) == 1 else ""
            raise ValueError(f"it takes {wanted} input{'s' * (most > 1)}, got {len(xs)}{advice}.")
        if id(layer) not in self._names:
            self._name(layer, str(self._outermost))
            self._outermost += 1
        self._owners = owners = (*self._owners, layer)
        y = int(layer._expand(self, *xs, **sizes))
        if layer._target_scale:
            y = self.node(layer._target_scale, y)
        self._owners = owners[:-1]
        layout = self._layouts.get(id(layer), Layout(self.spec(y)))
        specs, label = tuple(map(self.spec, xs)), ": ".join(self._labels)
        name = self._names[id(layer)]
        self.uses.append(Use(layer, xs, y, specs, self.spec(y), layout, owners, label, name))
        return y

    def earlier_use(self, layer: Any, called: str) -> Use:
        """Find the layer to whose weights an op is tied."""
        for use in self.uses:
            if use.layer is layer:
                return use
        raise ValueError(f"its {called} must be among the layers before it.")

    def _name(self, layer: Any, name: str) -> None:
        self._names[id(layer)] = name
        for path, child in layer._children().items():
            self._name(child, f"{name}.{path}")

    def numbered_call(self, layers: Sequence[Any], number: int, *xs: int) -> int:
        with self.naming(f"{type(layers[number]).__name__} (layer {number})"):
            return self.call(layers[number], *xs)

    def row(self, layers: Sequence[Any], *xs: int) -> int:
        for number in range(len(layers)):
            xs = (self.numbered_call(layers, number, *xs),)
        return xs[0]

    @contextmanager
    def naming(self, label: str) -> Iterator[None]:
        """Have errors about what is added here, now or later, start with this label."""
        self._labels.append(label)
        with blaming(label):
            yield
        self._labels.pop()

    def graph(self, outputs: dict[Any, int]) -> Graph:
        return Graph(tuple(self.nodes), self.inputs, outputs)


class Segment(NamedTuple):
    """One array's place in the flat buffers. The settings of all its owners reach it."""

    start: int
    stop: int
    penalised: bool
    owners: tuple[Any, ...]

    @property
    def trainable(self) -> bool:
        return learns(self.owners)

    @property
    def factors(self) -> tuple[float, float, float]:
        """The multipliers of its learning rate, its L1 and L2 penalties, and its weight decay."""
        decay = math.prod(owner.penalty_multiplier for owner in self.owners)
        penalty = decay if self.penalised and self.trainable else 0.0
        return math.prod(owner.lr_multiplier for owner in self.owners), penalty, decay


def first_uses(uses: Sequence[Use]) -> list[Use]:
    """Keep one use of each layer. Its others must need arrays of the same shapes."""
    firsts: dict[int, Use] = {}
    for use in uses:
        first = firsts.setdefault(id(use.layer), use)
        if use.layout.shapes != first.layout.shapes:
            a, b = (each.specs[0] for each in (first, use))
            kinds = f"{a.ids} and {b.ids} ids" if a.ids else f"inputs of {a.shape} and {b.shape}"
            raise ValueError(f"{use.label}: it is called on {kinds}, which cannot share weights.")
    return list(firsts.values())


def store_of(graph: Graph) -> Store:
    """Return the arrays that a graph's layers, which are built, have now."""
    return {node.weights: node.owners[-1]._own_weights for node in graph.nodes if node.weights}


def draw_weights(uses: Sequence[Use], new: Store, rng: np.random.Generator) -> None:
    """Give their first values to the layers that are `new`, in the order of their first uses."""
    # A file holds the seed, and not what a user's `setup` has kept of its draws. So those must
    # follow from the seed alone, whichever layers before it are new.
    setups = [n for n, use in enumerate(uses) if use.layer._has_setup and use.name in new]
    for number, use in enumerate(uses):
        if use.name in new or (setups and number < setups[-1]):
            arrays = (new.get(use.name) or Weights.blank(use.layout.shapes)).arrays
            with blaming(use.label):
                for role, array in use.layer._first_arrays(use, rng).arrays.items():
                    array.fill(arrays[role], rng)
        use.layer._seed_passes(int(rng.integers(2**63)))


class Parameters:
    """Three flat buffers, in which the traced layers keep their arrays from now on.

    A layer's values come from `supplies`. Or else it brings its own, if it was built, or they are
    drawn from `rng`.
    """

    def __init__(
        self, uses: Sequence[Use], rng: np.random.Generator | None, supplies: Supplies | None = None
    ) -> None:
        uses = first_uses(uses)
        size = sum(size_of(use.layout.shapes.params) for use in uses)
        require_memory(size, f"A net of {size:,} parameters")
        self.values, self.grads = zeros(size), zeros(size)
        self.state = zeros(sum(size_of(use.layout.shapes.state) for use in uses))
        self.segments: list[Segment] = []
        self.store: dict[str, Weights] = {}
        at = state_at = 0
        for use in uses:
            start, shapes = at, use.layout.shapes
            for array in use.layout.params.values():
                stop = at + math.prod(array.shape)
                self.segments.append(Segment(at, stop, array.penalised, use.owners))
                at = stop
            state = self.state[state_at : (state_at := state_at + size_of(shapes.state))]
            own = self.values[start:at], state, self.grads[start:at]
            self.store[use.name] = Weights(shapes, *own)
        if rng is not None:
            new = {use.name: self.store[use.name] for use in uses if not use.layer._specs}
            draw_weights(uses, new, rng)
        self.has_gradients = False
        for use in uses:
            if supplies and use.name in supplies:
                self.store[use.name].fill(supplies[use.name])
            elif use.layer._specs:
                self._carry_over(use)
            use.layer._move_into(use, self.store[use.name])

    def _carry_over(self, use: Use) -> None:
        own, weights = use.layer._own_weights, self.store[use.name]
        if weights.shapes != own.shapes:
            raise ValueError(
                f"{use.label}: its weights were made for an input of shape "
                f"{use.layer.input_shape}, and do not fit {use.specs[0].shape}; "
                "use a new layer here."
            )
        weights.params[:], weights.state[:] = own.params, own.state
        if own.grads.any():  # zeros that are never written take no memory
            weights.grads[:], self.has_gradients = own.grads, True
