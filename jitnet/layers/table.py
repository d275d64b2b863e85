"""The first layer of a net that takes a `Table`."""

from collections.abc import Sequence

from jitnet.engine import Plan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.math.spans import clear_all
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.channels import Slice, sliced
from jitnet.layers.embedding import Embedding
from jitnet.layers.merge import Concat
from jitnet.layers.rows import Container
from jitnet.layers.tracing import Tracer
from jitnet.support import arguments
from jitnet.support.arrays import MOST_IDS

WIDEST = 32


class IdColumn(Layer):
    """One column of a table's numbers, taken as ids."""

    _traits = Traits(backward_reads="")

    def __init__(self, column: int, ids: int) -> None:
        self.column, self.ids = column, ids

    def _layout(self, x: Spec) -> Layout:
        return Layout(x.shaped(1)._replace(ids=self.ids))

    def _wire(self, plan: Plan, y: Signal, x: Signal) -> None:
        sliced(plan, y, x._replace(dw=None), self.column)
        if x.dw is not None:
            plan.backward(clear_all.bind(x.dw))


class TableEmbedding(Container):
    """Passes on some `numbers`, and joins to them an embedding of each further column.

    `slots` is how many ids each of those has. Its embedding is about their square root wide.
    """

    def __init__(self, numbers: int, slots: Sequence[int]) -> None:
        self.numbers = arguments.whole(numbers, "numbers", least=0)
        self.slots = tuple(arguments.whole(count, "slots", most=MOST_IDS) for count in slots)
        widths = [min(round(1.5 * count**0.5), WIDEST) for count in self.slots]
        (self._embeddings,) = self._adopt([Embedding(width) for width in widths])

    def _children(self) -> dict[str, Layer]:
        return {f"columns.{i}": layer for i, layer in enumerate(self._embeddings)}

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        if tracer.spec(xs[0]).shape != (self.numbers + len(self.slots),):
            raise ValueError("its input must be the Table that it was made for.")
        parts = [tracer.node(Slice(0, self.numbers), *xs)] if self.numbers else []
        for i, (embedding, ids) in enumerate(zip(self._embeddings, self.slots, strict=True)):
            parts.append(tracer.call(embedding, tracer.node(IdColumn(self.numbers + i, ids), *xs)))
        return tracer.node(Concat(), *parts)


def users_own(layers: Sequence[Layer]) -> list[Layer]:
    """Leave out the layers that Tables have added, which are new in each net."""
    return [layer for layer in layers if not isinstance(layer, TableEmbedding)]
