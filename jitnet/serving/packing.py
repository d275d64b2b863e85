"""A Predictor's store, which holds each weight once: packed, if all its readers can use that."""

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

from jitnet.engine.routes import packed
from jitnet.engine.routes.fast_conv import winograd_fits
from jitnet.graph import Graph, Node
from jitnet.kernels.math.matmul import L1_FLOATS
from jitnet.layers import Conv, Dense, Embedding, LayerNorm, RMSNorm
from jitnet.layers.embedding import TableProduct
from jitnet.layers.sequence.recurrent import Recurrent
from jitnet.layers.table import Bins
from jitnet.runtime import Floats
from jitnet.runtime.native.codes import BLOCK
from jitnet.support import Shape
from jitnet.weights import Shapes, Supplies, Supply, Weights, int8
from jitnet.weights.formats import Packed, pack, packed_size
from jitnet.weights.int8 import INT8, Blocks, PackedBlocks
from jitnet.weights.memory import require_memory, zeros
from jitnet.weights.store import size_of

INT8_READERS = Dense, Embedding, TableProduct
WIDEST_DENSE_INPUT = 4096  # a wider one is likely to be given sparse rows, on which int8 is slower


class Packing(NamedTuple):
    """How one layer's W is to be held."""

    terms: int
    units: int
    format: str
    is_transpose: bool = False
    gains: Supply | None = None  # of the norm whose result it multiplies

    @property
    def floats(self) -> int:
        if self.format == INT8:
            return int8.floats_for(self.terms, self.units)
        return packed_size(self.terms, self.units, self.format)


def filled_store(
    graph: Graph, shapes: Mapping[str, Shapes], supplies: Supplies, as_is: Set[str], precision: str
) -> dict[str, Weights]:
    """Read the weights, one array at a time."""
    packings = _packings(graph, shapes, supplies, as_is, precision)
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
    def matrix() -> Floats:
        values = supply.values(shape).reshape(-1, shape[-1])
        return values.T if how.is_transpose else values

    if how.format != INT8:
        return pack(matrix(), how.format, memory)._replace(is_transpose=how.is_transpose)
    blocks = supply.blocks() if supply.blocks else None
    if blocks is None or blocks.is_transpose != how.is_transpose:
        gains = how.gains.values((how.terms,)) if how.gains else None
        blocks = Blocks.of(matrix(), gains).transposed(how.is_transpose)
    return PackedBlocks.of(blocks, memory)


def _packings(
    graph: Graph, shapes: Mapping[str, Shapes], supplies: Supplies, as_is: Set[str], precision: str
) -> dict[str, Packing]:
    readers, packings = defaultdict(list), {}
    for _, node in graph.steps:
        if node.weights and node.weights not in as_is:
            readers[node.weights].append(node)
    rounded = _gaining_from_int8(graph, readers) if precision == INT8 else {}
    for name, nodes in readers.items():
        if not all(_reads_packed(graph, node) for node in nodes):
            continue
        *rest, columns = shapes[name].params["W"]
        rows, format = math.prod(rest), INT8 if name in rounded else supplies[name]["W"].stored_as
        if format == INT8 and not all(isinstance(node.op, INT8_READERS) for node in nodes):
            format = "float32"
        norm = rounded.get(name)
        how = Packing(rows, columns, format, gains=supplies[norm]["gamma"] if norm else None)
        if any(isinstance(node.op, TableProduct) for node in nodes):
            how = how._replace(terms=columns, units=rows, is_transpose=True)
        gains = packed.suits(how.terms, how.units)
        if all(isinstance(node.op, Embedding) for node in nodes):  # a lookup gains only memory
            gains = format != "float32" and rows * columns > L1_FLOATS
        if gains or format == INT8:
            packings[name] = how
    return packings


def _gaining_from_int8(graph: Graph, readers: Mapping[str, list[Node]]) -> dict[str, str]:
    """Name the weights to round, each with those of the norm just before its product, if any."""
    chosen, timelines = {}, set()
    for name, nodes in readers.items():
        for node in nodes:
            source = graph.nodes[node.inputs[0]]
            is_product = isinstance(node.op, Dense | TableProduct)
            may_be_sparse = not (source.inputs or source.spec.steps)
            if not is_product or (may_be_sparse and source.spec.size > WIDEST_DENSE_INPUT):
                continue
            if packed.int8_gains(source.spec.size, node.spec.size):
                is_norm = isinstance(source.op, LayerNorm | RMSNorm) and len(source.spec.shape) == 1
                chosen[name] = source.weights if is_norm else ""
                timelines.add(node.spec.timeline)
    # A rounded table is a little slower to read, so each of its rows must meet a quicker product.
    for name, nodes in readers.items():
        if all(isinstance(n.op, Embedding) and n.spec.timeline in timelines for n in nodes):
            ids, width = graph.nodes[nodes[0].inputs[0]].spec.ids, nodes[0].spec.size
            if ids >= BLOCK and packed.suits(min(ids, L1_FLOATS), width):
                chosen[name] = ""
    return chosen


def _reads_packed(graph: Graph, node: Node) -> bool:
    """Whether every route that a node may take, for any batch, works from a packed W."""
    op = node.op
    if isinstance(op, Conv):  # Winograd's route transforms plain filters, and falls back on them
        return op.groups == 1 and not winograd_fits(op.size, *op.stride, *op.dilation)
    if isinstance(op, Dense):  # on a Table's bins, it takes running sums of the plain rows
        joined = graph.nodes[node.inputs[0]].inputs
        return not any(isinstance(graph.nodes[part].op, Bins) for part in joined)
    return isinstance(op, Embedding | TableProduct | Recurrent)
