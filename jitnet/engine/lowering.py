"""Lowering: from a graph to a plan.

An op only binds its passes to the signals that it is handed. What depends on its neighbours is
decided here, from the graph and from each op's `Traits`: who has a gradient, what runs in place,
and how the gradients of a fork are added.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from jitnet.engine.cuts import Cost
from jitnet.engine.plan import LazyTable, NodePlan, Plan, Signal
from jitnet.graph import Graph, Node
from jitnet.kernels.embedding import densify
from jitnet.kernels.epilogue import NO_EPILOGUE, epilogue_backward
from jitnet.kernels.merge import add_forward
from jitnet.runtime.native.words import address
from jitnet.weights import NO_WEIGHTS, Store


class Traits(NamedTuple):
    """What an op's passes allow. The defaults allow nothing, and so are safe for any op."""

    backward_reads: str = "xy"  # which of its inputs, x, and its output, y, must be kept for it
    elementwise: bool = False  # y may overwrite the first x, and that one's gradient may be dy
    by_pixel: bool = False  # out of training, each pixel of y follows from that pixel of each x
    takes_epilogue: bool = False  # it applies `y.epilogue`, and its backward pass reads no y
    is_view: bool = False  # y is x as it lies in memory, so there is nothing to run
    only_trains: bool = False  # out of training, it is a view
    takes_ids: bool = False  # its input is ids, and not numbers
    takes_sparse: bool = False
    takes_any_lengths: bool = False  # the sequences that it reads need not be equally long
    most_steps: int = 0  # if it takes no longer sequences than that
    looks_ahead: bool = False  # its output at one step depends on later ones
    forgets_steps: bool = False  # it needs earlier steps, and keeps none for a session


def costs_of(graph: Graph) -> list[Cost]:
    costs = []
    for node in (node for _, node in graph.steps if not node.is_tail):
        specs = node.spec, *graph.specs_into(node)
        along = next((spec for spec in specs if spec.steps), None)
        costs.append(node.op._cost(*specs)._replace(along=along))
    return costs


def lazy_tables_of(
    graph: Graph, store: Store, sparse_inputs: Collection[str]
) -> dict[int, LazyTable]:
    """Find the weights that every reader uses by rows, and key them as `Plan.lazy_tables`."""
    sparse = {graph.inputs[name] for name in sparse_inputs if name in graph.needed_inputs}
    sparse = {number for number in sparse if _may_stay_sparse(graph, number)}
    tables, read_whole = {}, set()
    for node in (node for _, node in graph.steps if node.weights):
        x, start = graph.nodes[node.inputs[0]].spec, address(store[node.weights].grads)
        if x.ids or node.inputs[0] in sparse:
            tables[start] = LazyTable(x.ids or x.size, node.spec.size, [])
        else:
            read_whole.add(start)
    return {start: table for start, table in tables.items() if start not in read_whole}


def lower(
    graph: Graph, store: Store, plan: Plan, inputs: Mapping[str, Signal]
) -> dict[Hashable, Signal]:
    """Add a graph's calls to a plan, and return its outputs. The inputs may be overwritten."""
    unread: dict[int, list[Signal]] = {}  # a signal for each of a value's readers
    spare: set[int] = set()  # values that their one reader may overwrite

    def offer(number: int, signal: Signal, is_needed_later: bool) -> None:
        unread[number] = _forked(plan.node(signal.spec), signal, len(graph.readers[number]))
        if graph.only_reader(number) is not None and not is_needed_later:
            spare.add(number)

    uses = Counter(node.weights for _, node in graph.steps if node.weights)
    plan.disturbed.update(address(store[name].grads) for name, count in uses.items() if count > 1)
    for name, number in graph.inputs.items():
        if number in graph.readers:
            x = inputs[name]
            if x.sparse is not None and not _may_stay_sparse(graph, number):
                x = _densified(plan.node(), x)
            offer(number, x, is_needed_later=False)

    for number, node in graph.steps:
        xs, traits = [unread[source].pop(0) for source in node.inputs], node.op._traits
        x_is_spare = node.inputs[0] in spare
        if traits.is_view or (traits.only_trains and not plan.mode.train):
            offer(number, Signal(node.spec, xs[0].w, xs[0].dw), not x_is_spare)
            continue
        weights = store[node.weights] if node.weights else NO_WEIGHTS
        own = plan.node(node.spec, weights, node.is_frozen)
        y = _output(own, node, xs, x_is_spare)
        signals = [y._replace(epilogue=node.epilogue), *xs]
        if traits.by_pixel and (lines := own.cuts.of_lines(y.shape)):
            own, signals = own.under(lines), list(map(_one_line, signals))
        node.op._wire(own, *signals)
        has_epilogue = node.epilogue != NO_EPILOGUE
        if has_epilogue and y.dw is not None:
            own.backward(epilogue_backward.bind(y.dw, y.w, node.epilogue, y.size, own.samples))
        offer(number, y, y.dw is not None and (has_epilogue or "y" in traits.backward_reads))
    return {name: unread[number].pop(0) for name, number in graph.outputs.items()}


def _one_line(image: Signal) -> Signal:
    return image._replace(spec=image.spec.shaped(1, *image.shape[1:]))


def _may_stay_sparse(graph: Graph, number: int) -> bool:
    return all(n and graph.nodes[n].op._traits.takes_sparse for n in graph.readers[number])


def _densified(plan: NodePlan, x: Signal) -> Signal:
    assert x.sparse is not None
    dense = plan.signal(x.spec, gradient=False)
    plan.forward(densify.bind(dense.w, x.w, x.sparse, x.size, plan.samples))
    return dense


def _output(plan: NodePlan, node: Node, xs: list[Signal], x_is_spare: bool) -> Signal:
    x, size, traits = xs[0], node.spec.size, node.op._traits
    learns = plan.learning and plan.weights.grads.size > 0
    has_gradient = (learns or any(x.dw is not None for x in xs)) and not node.spec.ids
    shares = plan.fast and traits.elementwise and x.spec == node.spec
    in_place = shares and x_is_spare and not (has_gradient and "x" in traits.backward_reads)
    if lines := plan.cuts.of_lines(node.spec.shape):  # so that a band may live in a thread's frame
        plan, size = plan.under(lines), size // node.spec.shape[0]
    w = x.w if in_place else plan.per_row(size)
    if shares and x.dw is not None:
        return Signal(node.spec, w, x.dw)
    return Signal(node.spec, w, plan.per_row(size) if has_gradient else None)


def _forked(plan: NodePlan, signal: Signal, readers: int) -> list[Signal]:
    """Backward passes overwrite, so each reader gets its own gradient, and these are then added."""
    if signal.dw is None:
        return [signal] * readers
    others = [signal._replace(dw=plan.per_row(signal.size)) for _ in range(readers - 1)]
    sizes = 1.0, NO_EPILOGUE, signal.size, plan.samples
    plan.backward(*(add_forward.bind(signal.dw, signal.dw, x.gradient, *sizes) for x in others))
    return [*others, signal]
