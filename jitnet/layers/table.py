"""The first layer of a net that takes a `Table`."""

import math
from collections.abc import Sequence

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.bins import bins_backward, bins_forward
from jitnet.kernels.math.spans import clear_all
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.blocks import Container, numbered
from jitnet.layers.channels import Gather, Slice, sliced
from jitnet.layers.embedding import Embedding
from jitnet.layers.merge import Concat
from jitnet.layers.preprocessing import Rescale
from jitnet.layers.resize import Flatten
from jitnet.layers.tracing import Tracer
from jitnet.runtime import Floats, Ints
from jitnet.support import arguments
from jitnet.support.arrays import MOST_IDS

WIDEST = 32
NO_BINS: Floats = np.zeros((0, 4), np.float32)


class IdColumns(Layer):
    """`count` columns of a table's numbers from the `first` on, taken as ids."""

    _traits = Traits(backward_reads="")

    def __init__(self, first: int, count: int, ids: int) -> None:
        self.first, self.count, self.ids = first, count, ids

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(self.count)._replace(ids=self.ids))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        sliced(plan, y, x._replace(dw=None), self.first)
        if x.dw is not None:
            plan.backward(clear_all.bind(x.dw))


class IdSteps(Layer):
    """A row of ids as a sequence, which is how an embedding takes several."""

    _traits = Traits(is_view=True, takes_ids=True)

    def _layout(self, x: Spec) -> Layout:
        return Layout(Spec((1,), x.ids, steps=x.size, timeline=(x.size,)))


class Bins(Layer):
    """Spreads numbers over their bins. `rows` is as a `TableEmbedding` has it."""

    _traits = Traits(backward_reads="x")

    def __init__(self, rows: Floats) -> None:
        self.rows = rows

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(len(self.rows)))

    def tables(self, inputs: int) -> tuple[Floats, Ints]:
        """Return the bins' figures, and where each input's begin, as the passes take them."""
        numbers, lows, highs, means = self.rows.T
        starts = np.searchsorted(numbers, np.arange(inputs + 1)).astype(np.int64)
        return np.concatenate([lows, 1 / (highs - lows), means]), starts

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = x.w, *self.tables(x.size), plan.samples
        plan.forward(bins_forward.bind(y.w, *shared))
        if x.dw is not None:
            plan.backward(bins_backward.bind(x.dw, y.gradient, *shared))


class TableEmbedding(Container):
    """Passes on some `numbers`, and joins to them an embedding of each further column, and bins.

    `slots` is how many ids each of those columns has. Its embedding is about their square root
    wide. `bins` has a row for each bin: which number it is of, its two edges, and its mean fill.
    If `stacked`, the columns of each width have their slots one after another in one embedding, so
    that thousands of columns take only a few passes.
    """

    def __init__(
        self, numbers: int, slots: Sequence[int], bins: Floats = NO_BINS, stacked: bool = False
    ) -> None:
        self.numbers = arguments.whole(numbers, "numbers", least=0)
        self.slots = tuple(arguments.whole(count, "slots", most=MOST_IDS) for count in slots)
        self.bins = np.asarray(bins, np.float32).reshape(-1, 4)
        of, lows, highs, _ = self.bins.T
        is_in_order = (np.diff(of, prepend=0, append=max(numbers - 1, 0)) >= 0).all()
        if not (is_in_order and np.isfinite(self.bins).all() and (lows < highs).all()):
            raise ValueError("bins must be finite, in the order of their numbers, and not empty.")
        self.stacked = arguments.flag(stacked, "stacked")
        if self.stacked:
            arguments.whole(sum(self.slots), "the sum of stacked slots", most=MOST_IDS)
        widths = [_width_for(count) for count in self.slots]
        widths = sorted(set(widths)) if self.stacked else widths
        self._adopt(numbered("columns", map(Embedding, widths)))

    def __repr__(self) -> str:
        bins = f", <{len(self.bins)} bins>" if len(self.bins) else ""
        return f"TableEmbedding({self.numbers}, {self.slots}{bins})"

    def is_like(self, other: "TableEmbedding") -> bool:
        sizes_match = (self.numbers, self.slots) == (other.numbers, other.slots)
        return sizes_match and np.array_equal(self.bins, other.bins)

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        if tracer.spec(xs[0]).shape != (self.numbers + len(self.slots),):
            raise ValueError("its input must be the Table that it was made for.")
        parts = [tracer.node(Slice(0, self.numbers), *xs)] if self.numbers else []
        for i, embedding in enumerate(self._row("columns")):
            if self.stacked:
                assert isinstance(embedding, Embedding)
                parts.append(self._stack(tracer, embedding, *xs))
            else:
                ids = tracer.node(IdColumns(self.numbers + i, 1, self.slots[i]), *xs)
                parts.append(tracer.call(embedding, ids))
        if len(self.bins):
            parts.append(tracer.node(Bins(self.bins), *xs))
        return tracer.node(Concat(), *parts)

    def _stack(self, tracer: Tracer, embedding: Embedding, x: int) -> int:
        """Look up all the columns that are as wide as this embedding."""
        columns = np.flatnonzero([_width_for(count) == embedding.width for count in self.slots])
        starts = np.cumsum([0, *np.take(self.slots, columns)])
        as_ids = IdColumns(0, len(columns), int(starts[-1]))
        for op in Gather(self.numbers + columns), Rescale(1, starts[:-1]), as_ids, IdSteps():
            x = tracer.node(op, x)
        return tracer.node(Flatten(), tracer.call(embedding, x))


def _width_for(slots: int) -> int:
    return min(round(1.5 * math.sqrt(slots)), WIDEST)
