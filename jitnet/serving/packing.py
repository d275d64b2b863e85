"""A Predictor's store, which holds each weight once: packed, if all its readers can use that."""

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from jitnet.engine.routes import packed
from jitnet.engine.routes.fast_conv import winograd_fits
from jitnet.graph import Graph, Node
from jitnet.kernels.math.matmul import L1_FLOATS
from jitnet.layers import Conv, Dense, Embedding
from jitnet.layers.embedding import TableProduct
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.layers.table import Bins
from jitnet.runtime import Floats
from jitnet.support import Shape
from jitnet.weights import Shapes, Supplies, Supply, Weights
from jitnet.weights.formats import Packed, pack, packed_size
from jitnet.weights.memory import require_memory, zeros
from jitnet.weights.store import size_of


class Packing(NamedTuple):
    """How one layer's W is to be held."""

    terms: int
    units: int
    format: str
    is_transpose: bool = False

    @property
    def floats(self) -> int:
        return packed_size(self.terms, self.units, self.format)


def filled_store(
    graph: Graph, shapes: Mapping[str, Shapes], supplies: Supplies, as_is: Set[str]
) -> dict[str, Weights]:
    """Read the weights, one array at a time."""
    packings = {n: how for n, how in _packings(graph, shapes, supplies).items() if n not in as_is}
    count = sum(size_of(each.all) for each in shapes.values())
    packed_floats = sum(each.floats for each in packings.values())
    plain_floats = count - sum(each.terms * each.units for each in packings.values())
    require_memory(plain_floats + packed_floats, f"Serving a net of {count:,} parameters")
    # The largest first, so that its copy in float32 is gone before the memory has filled.
    block, apart = zeros(packed_floats), {}
    for name, how in sorted(packings.items(), key=lambda item: -item[1].terms * item[1].units):
        memory, block = block[: how.floats], block[how.floats :]
        apart[name] = {"W": _packed(supplies[name]["W"], shapes[name].params["W"], how, memory)}
    store = {name: Weights.blank(each, apart.get(name, {})) for name, each in shapes.items()}
    for name, weights in store.items():
        weights.fill(supplies[name])
    return store


def _packed(supply: Supply, shape: Shape, how: Packing, memory: Floats) -> Packed:
    matrix = supply.values(shape).reshape(-1, shape[-1])
    held = pack(matrix.T if how.is_transpose else matrix, how.format, memory)
    return held._replace(is_transpose=how.is_transpose)


def _packings(graph: Graph, shapes: Mapping[str, Shapes], supplies: Supplies) -> dict[str, Packing]:
    readers, packings = defaultdict(list), {}
    for _, node in graph.steps:
        if node.weights:
            readers[node.weights].append(node)
    for name, nodes in readers.items():
        if not all(_reads_packed(graph, node) for node in nodes):
            continue
        *rest, columns = shapes[name].params["W"]
        rows, format = math.prod(rest), supplies[name]["W"].stored_as
        how = Packing(rows, columns, format)
        if any(isinstance(node.op, TableProduct) for node in nodes):
            how = Packing(columns, rows, format, is_transpose=True)
        gains = packed.suits(how.terms, how.units)
        if all(isinstance(node.op, Embedding) for node in nodes):  # a lookup gains only memory
            gains = format != "float32" and rows * columns > L1_FLOATS
        if gains:
            packings[name] = how
    return packings


def _reads_packed(graph: Graph, node: Node) -> bool:
    """Whether every route that a node may take, for any batch, works from a packed W."""
    op = node.op
    if isinstance(op, Conv):  # Winograd's route transforms plain filters, and falls back on them
        return op.groups == 1 and not winograd_fits(op.size, *op.stride, *op.dilation)
    if isinstance(op, Dense):  # on a Table's bins, it takes running sums of the plain rows
        joined = graph.nodes[node.inputs[0]].inputs
        return not any(isinstance(graph.nodes[part].op, Bins) for part in joined)
    return isinstance(op, Embedding | TableProduct | Recurrent)
