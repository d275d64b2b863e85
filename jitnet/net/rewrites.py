"""Changes to a graph that leave its results as they are, to rounding. `rewritten` makes them."""

import math
from collections.abc import Container, Hashable, Mapping, Set
from typing import NamedTuple

from jitnet.data import Head
from jitnet.engine import Mode
from jitnet.graph import Graph, Node, Spec
from jitnet.kernels.epilogue import Epilogue
from jitnet.layers import (
    Activation,
    Add,
    AsSequence,
    AvgPool1D,
    Concat,
    Conv,
    Dense,
    Dropout,
    Layer,
    LayerNorm,
    MaxPool,
    Multiply,
    Rescale,
    Reshape,
    RMSNorm,
    SequencePool,
    Slice,
)
from jitnet.layers.activation import Clip, limits_of
from jitnet.layers.dense import Adapter
from jitnet.layers.embedding import TableProduct
from jitnet.layers.fused import BinnedDense, ConvPool
from jitnet.layers.table import Bins

CLAMPS = {"relu": Epilogue(0, math.inf), "relu6": Epilogue(0, 6), "hardtanh": Epilogue(-1, 1)}
# Ops that take each step by itself.
STEPWISE = (
    Activation,
    Adapter,
    Add,
    Dense,
    Dropout,
    LayerNorm,
    Multiply,
    Rescale,
    Reshape,
    RMSNorm,
    Slice,
    TableProduct,
)


class BeforeLink(NamedTuple):
    """The name of a further output: a head's value before its own softmax or sigmoid."""

    name: str


def rewritten(graph: Graph, mode: Mode, scored: Mapping[str, Head]) -> Graph:
    """Return what a plan of this mode runs, in which the `scored` heads are given a loss."""
    graph = _with_outputs_before_links(graph, scored)
    if not mode.fast:
        return graph
    if mode.gradients:  # nothing but the losses reads a step's outputs
        names = [scored_output(graph.outputs, name) for name in scored]
        graph = graph.giving({name: graph.outputs[name] for name in names})
    graph = _with_first_steps_alone(graph)
    graph = _with_bins_fused(graph)
    graph = _with_relus_after_pools(graph)
    graph = _with_pools_fused(graph)
    return _with_epilogues(graph, mode.gradients)


def _is_activation(node: Node, name: str) -> bool:
    return isinstance(node.op, Activation) and node.op.name == name


def before_link(graph: Graph, name: Hashable, link: str | None) -> Graph:
    """If an output ends in its loss's softmax or sigmoid, end it just before that instead.

    The loss applies its link itself, which is more accurate. Whoever else reads it keeps it.
    """
    node = output = graph.nodes[graph.outputs[name]]
    while isinstance(node.op, Reshape | AsSequence):
        node = graph.nodes[node.inputs[0]]
        if link == "softmax" and node.spec.depth != output.spec.depth:
            return graph
    if link is None or not _is_activation(node, link):
        return graph
    return graph.with_output(name, Node(Reshape(output.spec.shape), node.inputs, output.spec))


def _with_outputs_before_links(graph: Graph, heads: Mapping[str, Head]) -> Graph:
    """Keep the outputs, and add a `BeforeLink` for each of these heads that ends in its link."""
    for name, head in heads.items():
        if (before := before_link(graph, name, head.link)) is not graph:
            graph = before.giving({**graph.outputs, BeforeLink(name): before.outputs[name]})
    return graph


def scored_output(outputs: Container[Hashable], name: str) -> Hashable:
    """Name the output that a head's loss reads: the one before its link, if it ends in that."""
    return before if (before := BeforeLink(name)) in outputs else name


def with_link(graph: Graph, name: Hashable, link: str | None) -> Graph:
    """Have an output end in its loss's softmax or sigmoid, once."""
    if link is None or before_link(graph, name, link) is not graph:
        return graph
    z = graph.outputs[name]
    return graph.with_output(name, Node(Activation(link), (z,), graph.nodes[z].spec, is_tail=True))


def at_last_step(graph: Graph) -> Graph:
    """Give only each sequence's last step."""
    return _with_steps_picked_early(graph, {None}, SequencePool("last"))


def _is_first_step(node: Node) -> bool:
    return isinstance(node.op, SequencePool) and node.op.how == "first"


def _with_first_steps_alone(graph: Graph) -> Graph:
    """Where only a first step is pooled, as in BERT's classifier, compute no others for it.

    It is picked as a sequence of one step, for which dropout draws the same mask.
    """
    pools = {n for n, node in graph.steps if _is_first_step(node)}
    return _with_steps_picked_early(graph, pools, AvgPool1D(1, stride=1 << 30)) if pools else graph


def _with_steps_picked_early(graph: Graph, readers: Set[int | None], picker: Layer) -> Graph:
    """These readers want only what `picker` picks. Put it before the stepwise nodes that feed them.

    Values get new numbers.
    """
    late = set(readers)
    for number, node in reversed(graph.steps):
        reads_steps = all(spec.steps for spec in (node.spec, *graph.specs_into(node)))
        if isinstance(node.op, STEPWISE) and reads_steps and late >= set(graph.readers[number]):
            late.add(number)
    nodes, whole, picked = list[Node](), dict[int, int](), dict[int, int]()

    def added(node: Node) -> int:
        nodes.append(node)
        return len(nodes) - 1

    def narrowed(spec: Spec) -> Spec:
        return picker._layout(spec).output._replace(shape=spec.shape)

    def read(source: int, reader: int | None) -> int:
        spec = graph.nodes[source].spec
        if reader not in late or not spec.steps:
            return whole[source]
        if source not in picked:
            picked[source] = added(Node(picker, (whole[source],), narrowed(spec)))
        return picked[source]

    for number in sorted({*graph.inputs.values(), *graph.readers}):
        node = graph.nodes[number]
        node = node._replace(inputs=tuple(read(source, number) for source in node.inputs))
        if number in late and number not in readers:
            picked[number] = added(node._replace(spec=narrowed(node.spec)))
        else:
            whole[number] = added(node)
    outputs = {name: read(number, None) for name, number in graph.outputs.items()}
    return Graph(tuple(nodes), {name: whole[n] for name, n in graph.inputs.items()}, outputs)


def _with_relus_after_pools(graph: Graph) -> Graph:
    """A ReLU and a maximum commute, and after the pool there is less to do and less to keep."""
    swapped = {}
    for number, pool in graph.steps:
        relu = graph.nodes[source := pool.inputs[0]]
        is_pair = isinstance(pool.op, MaxPool) and _is_activation(relu, "relu")
        if is_pair and graph.only_reader(source) == number:
            swapped[source] = pool._replace(inputs=relu.inputs)
            swapped[number] = relu._replace(inputs=(source,), spec=pool.spec)
    return graph.replacing(swapped)


def _with_bins_fused(graph: Graph) -> Graph:
    """Join a Table's bins with a dense layer that alone reads what they are joined to."""
    changes = {}
    for number, node in graph.steps:
        joined = graph.nodes[source := node.inputs[0]]
        if type(node.op) is not Dense or not isinstance(joined.op, Concat):
            continue
        *others, last = joined.inputs
        bins = graph.nodes[last]
        is_pair = isinstance(bins.op, Bins) and graph.only_reader(source) == number
        if is_pair and BinnedDense.suits(bins.op):
            rest = joined.spec.shaped(joined.spec.size - bins.spec.size)
            changes[source] = joined._replace(inputs=tuple(others), spec=rest)
            op = BinnedDense(bins.op)
            changes[number] = node._replace(op=op, inputs=(source, *bins.inputs))
    return graph.replacing(changes)


def _with_pools_fused(graph: Graph) -> Graph:
    """Join each convolution with a max pool that alone reads it."""
    changes = {}
    for number, pool in graph.steps:
        conv = graph.nodes[source := pool.inputs[0]]
        is_pair = isinstance(pool.op, MaxPool) and isinstance(conv.op, Conv)
        if is_pair and graph.only_reader(source) == number:
            op = ConvPool(conv.op, pool.op._slide(conv.spec.shape)[0])
            changes[number] = conv._replace(op=op, spec=pool.spec)
    return graph.replacing(changes)


def _with_epilogues(graph: Graph, gradients: bool) -> Graph:
    """Leave a ReLU, or its like, to the pass before it, if nothing else reads that one's result."""
    finishing, absorbed = {}, set()
    for number, node in graph.steps:
        before = graph.nodes[source := node.inputs[0]]
        epilogue = CLAMPS.get(node.op.name) if isinstance(node.op, Activation) else None
        # A Clip passes on the gradient of a value that was at its limit, which y alone cannot tell.
        if isinstance(node.op, Clip) and not gradients:
            epilogue = limits_of(node.op)
        is_pair = before.inputs and before.op._traits.takes_epilogue
        if epilogue and is_pair and graph.only_reader(source) == number:
            finishing[source] = before._replace(epilogue=epilogue)
            absorbed.add(number)
    return graph.replacing(finishing).skipping(absorbed)
