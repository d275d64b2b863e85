"""The routes on weights that a Predictor has packed. They have no backward passes."""

from jitnet.engine import Cost, NodePlan, Signal
from jitnet.engine.cuts import PRODUCT_ROWS
from jitnet.kernels.fast import int8
from jitnet.kernels.fast.packed import MOST_TERMS, STRIP
from jitnet.kernels.math.matmul import L1_FLOATS, WIDEST_PANEL
from jitnet.kernels.window import Window
from jitnet.runtime import Chunks, Floats, ceil_div
from jitnet.runtime.native.codes import BLOCK
from jitnet.runtime.native.target import BYTE_PRODUCT
from jitnet.runtime.native.words import address
from jitnet.weights.formats import Packed, pack
from jitnet.weights.int8 import PackedBlocks

MOST_LONE_ROWS = 2  # with more, a taller tile is quicker, even if it has a row to spare
INT8_SPEEDS = {"vnni": 3, "sdot": 2, "pairs": 1.4, "portable": 0.5}  # over float32's, on many rows
TILE_TERMS = 16  # starting and storing a tile takes as long as adding so many terms
QUANTIZING_UNITS = 40  # quantising a row takes as long as multiplying it by so many columns


def suits(terms: int, units: int) -> bool:
    """A plain matrix is read as quickly if it fits the L1 cache, or is no wider than a panel."""
    return terms * units > L1_FLOATS and units > WIDEST_PANEL and terms <= MOST_TERMS


def int8_gains(terms: int, units: int) -> bool:
    """Whether a product is quicker in 8 bits on this CPU, with its blocks and strips padded."""
    columns = ceil_div(units, STRIP) * STRIP + QUANTIZING_UNITS
    work = (ceil_div(terms, BLOCK) * BLOCK + TILE_TERMS) * columns
    fits = suits(terms, units) and terms <= int8.MOST_TERMS
    return fits and work < INT8_SPEEDS[BYTE_PRODUCT] * terms * units


def copy_of(plan: NodePlan, w: Floats, units: int) -> Packed:
    """Pack fixed weights that are held plain for another route's sake, once for all plans."""
    key, arrays = (pack, address(w)), plan.prepared.arrays
    if key not in arrays:
        arrays.setdefault(key, pack(w.reshape(-1, units), "float32").values)
    return Packed(arrays[key], w.size // units, units, "float32")


def dense(plan: NodePlan, x: Signal, z: Signal, w: Packed, b: Floats) -> None:
    chunks = plan.cuts.product(Cost(z.size, 1, w.size))
    if plan.samples.last > 1 and plan.samples.size >= PRODUCT_ROWS:
        chunks = plan.samples  # with nothing to pack, each block is worth a product of its own
    if isinstance(w, PackedBlocks):
        coded = plan.per_row(int8.coded_width(w.terms))
        plan.forward(int8.quantize_rows.bind(coded, x.w, w.strips, plan.samples))
        across, chunks = _in_grid(plan, chunks, chunks.size, w.units)
        plan.forward(w.passes.product.bind(z.w, coded, w.strips, b, z.epilogue, across, chunks))
        return
    pixel = Window(1, 1, w.terms, 1, 1, w.units, 1, 1, 1, 1, 0, 0, 1, 1, 1)
    convolution(plan, x, z, w, b, pixel, chunks)


def convolution(
    plan: NodePlan, x: Signal, z: Signal, w: Packed, b: Floats, window: Window, chunks: Chunks
) -> None:
    rows = chunks.size * window.out_height * window.out_width
    across, chunks = _in_grid(plan, chunks, rows, w.units)
    operands = z.w, x.w, w.strips, b, z.epilogue
    if rows <= MOST_LONE_ROWS and rows == chunks.size and x.size == w.terms:
        plan.forward(w.passes.row_product.bind(*operands, chunks))
    else:
        plan.forward(w.passes.product.bind(*operands, window, across, chunks))


def _in_grid(plan: NodePlan, chunks: Chunks, rows: int, units: int) -> tuple[int, Chunks]:
    """Return how many parts lie side by side, and a cut whose parts make a whole grid."""
    down, across = _grid(rows, units, chunks.parts)
    if down * across == chunks.parts:
        return across, chunks
    return across, plan.cuts.evenly(chunks.last // chunks.parts, down * across)


def _grid(rows: int, units: int, parts: int) -> tuple[int, int]:
    """Return how many rectangles, of whole strips, a product is cut into: down and across."""
    down, across, strips = 1, 1, ceil_div(units, STRIP)
    while down * across < parts:
        is_tall = rows // down >= PRODUCT_ROWS  # so its halves may each read the same weights
        halves_evenly = units % (2 * across * STRIP) == 0 or strips >= 8 * across
        if is_tall and not (halves_evenly and 2 * units // across >= rows // down):
            down *= 2
        elif 2 * across <= strips:
            across *= 2
        else:
            return down, strips
    return down, across


def sparse_product(plan: NodePlan, x: Signal, z: Signal, w: Packed, b: Floats) -> None:
    operands = z.w, x.w, x.sparse, w.strips, b, z.epilogue
    plan.forward(w.passes.sparse_product.bind(*operands, plan.samples))


def lookup(plan: NodePlan, ids: Floats, y: Signal, table: Packed) -> None:
    kernel = table.passes.columns if table.is_transpose else table.passes.rows
    plan.forward(kernel.bind(y.w, ids, table.strips, plan.samples))
