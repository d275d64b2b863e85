"""Changes to a graph that leave its results as they are, to rounding."""

from collections.abc import Container, Hashable, Mapping
from typing import NamedTuple

from jitnet.data import Head
from jitnet.graph import Graph, Node
from jitnet.layers import (
    Activation,
    AsSequence,
    Concat,
    Conv,
    Dense,
    MaxPool,
    Reshape,
)
from jitnet.layers.binned_dense import BinnedDense
from jitnet.layers.conv_pool import ConvPool
from jitnet.layers.table import Bins


class BeforeLink(NamedTuple):
    """The name of a further output: a head's value before its own softmax or sigmoid."""

    name: str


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


def with_outputs_before_links(graph: Graph, heads: Mapping[str, Head]) -> Graph:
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
    fused = {}
    for number, node in graph.steps:
        joined = graph.nodes[source := node.inputs[0]]
        if type(node.op) is not Dense or not isinstance(joined.op, Concat):
            continue
        *others, last = joined.inputs
        bins = graph.nodes[last]
        is_pair = isinstance(bins.op, Bins) and graph.only_reader(source) == number
        if is_pair and BinnedDense.suits(bins.op):
            rest = joined.spec.shaped(joined.spec.size - bins.spec.size)
            fused[source] = joined._replace(inputs=tuple(others), spec=rest)
            op = BinnedDense(bins.op)
            fused[number] = node._replace(op=op, inputs=(source, *bins.inputs))
    return graph.replacing(fused)


def with_pools_fused(graph: Graph) -> Graph:
    """Join each convolution with a max pool that alone reads it, and a ReLU on either side."""
    graph, fused = _with_relus_after_pools(_with_bins_fused(graph)), {}
    for number, node in graph.steps:
        if not isinstance(node.op, Conv) or (last := graph.only_reader(number)) is None:
            continue
        if not isinstance(pool := graph.nodes[last].op, MaxPool):
            continue
        relu = False
        if (reader := graph.only_reader(last)) and _is_activation(graph.nodes[reader], "relu"):
            last, relu = reader, True
        op = ConvPool(node.op, pool._slide(node.spec.shape)[0], relu)
        fused[last] = node._replace(op=op, spec=graph.nodes[last].spec)
    return graph.replacing(fused)
