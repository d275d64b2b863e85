"""What a file may ask for. A reader refuses more before it allocates anything for it."""

import math
from typing import Any

from jitnet.engine.routes.conv import needs_totals
from jitnet.graph import VARYING, Spec
from jitnet.kernels.sequence.steps import Slide, output_steps
from jitnet.layers import Conv, Conv1D, ConvTranspose, Layer
from jitnet.layers.merge import Merge
from jitnet.layers.resize import NO_MARGINS, canvas_shape, padded_shape
from jitnet.layers.sequence.steps import Ends, Pool1D
from jitnet.layers.tracing import Tracer
from jitnet.support import Shape

MOST_FILE_BYTES = 16 << 30
MOST_UNPACKED_BYTES = 2 << 30
MOST_JSON_BYTES = 512 << 20
MOST_DESCRIPTION_BYTES = 64 << 20  # JSON that holds no weights
MOST_NESTING = 100
MOST_LAYERS = 10_000
MOST_SLIDES = 250  # changes of one sequence's length, all of which each later value's spec lists
MOST_CHANNELS = 1 << 24
MOST_CELLS = 1 << 28  # of one sample, summed over the input and every layer's output


def require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it has {count:,} {what}, and the limit is {most:,}.")


class LimitedTracer(Tracer):
    """Follows a sample's shape through layers, and holds them to the limits, without building them.

    `stored` is the most weights that the file can supply.
    """

    def __init__(self, stored: int) -> None:
        super().__init__()
        self._weights_left, self._layers, self.sample_size = stored, 0, 0
        self._met: set[int] = set()
        self._fewest_steps: dict[tuple[Any, ...], int] = {}  # by timeline, where lengths vary

    def input(self, name: str, spec: Spec) -> int:
        self._count_value(spec)
        return super().input(name, spec)

    def call(self, layer: Layer, *xs: int, **sizes: int) -> int:
        self._layers += max(len(xs) - 1, 1)
        require_at_most(self._layers, MOST_LAYERS, "layers or more")
        first = len(self.nodes)
        y = super().call(layer, *xs, **sizes)
        for node in self.nodes[first:y] if isinstance(layer, Merge) else ():
            self._count_value(node.spec)  # a value that is spread, or a result so far
        if id(layer) not in self._met:
            self._met.add(id(layer))
            self._count_weights([each.shape for each in self.uses[-1].layout.params.values()])
        if isinstance(layer, Conv1D | Pool1D | Ends):
            self._count_slide(layer._slide, self.spec(xs[0]), self.spec(y))
        if isinstance(layer, Conv):
            shape = self.spec(xs[0]).shape
            if (margins := layer._slide(shape)[1]) != NO_MARGINS:
                self._count(padded_shape(shape, margins))
        if isinstance(layer, ConvTranspose):
            window, margins = layer._spread(self.spec(xs[0]).shape)
            # Its canvas, unless that is its output, and a copy in float64 at twice the size.
            for _ in range((margins != NO_MARGINS) + 2 * needs_totals(window)):
                self._count(canvas_shape(window))
        self._count_value(self.spec(y))
        return y

    def _count_weights(self, shapes: list[Shape]) -> None:
        """Count the matrices, or else one vector: a reader may add a bias that the file lacks."""
        for shape in [each for each in shapes if len(each) > 1] or shapes[:1]:
            self._weights_left -= math.prod(shape)
            if self._weights_left < 0:
                raise ValueError(f"it needs weights of shape {shape}, more than the file holds.")

    def _count_slide(self, slide: Slide, x: Spec, y: Spec) -> None:
        """Count the padded sequence, which is at least as long as the window reaches."""
        require_at_most(len(y.timeline) - 1, MOST_SLIDES, "changes of a sequence's length")
        steps, reach = self._steps_of(x), (slide.size - 1) * slide.dilation + 1
        if (padded := max(steps + slide.before + slide.after, reach)) > steps:
            self._count((padded, x.depth))
        if y.steps == VARYING:
            self._fewest_steps[y.timeline] = max(output_steps(slide, steps), 1)

    def _steps_of(self, spec: Spec) -> int:
        return self._fewest_steps.get(spec.timeline, max(spec.steps, 1))

    def _count_value(self, spec: Spec) -> None:
        self._count((self._steps_of(spec), *spec.shape))

    def _count(self, shape: Shape) -> None:
        self.sample_size += math.prod(shape)
        require_at_most(shape[-1], MOST_CHANNELS, "channels or units")
        require_at_most(self.sample_size, MOST_CELLS, "cells for each sample")
