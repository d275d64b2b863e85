"""How to cut a batch and its matrix products into chunks, from their shapes alone.

Work is counted in floating-point operations. A core does about 100,000 in a microsecond.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitnet.graph import Spec
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import Chunks, Floats, Ints, LiveChunks, ceil_div, cut
from jitnet.support import Shape
from jitnet.weights.memory import LINE_FLOATS

SERIAL_WORK = 2.5e6  # a prediction below this is not worth a second thread
TASK_WORK = 5e6  # the least that is worth a task of its own
LARGE_TASK_WORK = 3e8  # a task this large can afford to be halved for a larger machine
USUAL_TASKS, MOST_TASKS = 16, 64
PRODUCT_ROWS = 48  # with fewer rows, a product spends its time fetching weights
PARTIAL_ROWS = 128  # with fewer, adding up each chunk's own dW costs too much of the work
CACHED_FLOATS = 48 * 1024  # a chunk's signal of this size stays in the L2 cache
ELEMENT_WORK = 24  # what one element costs a pass that is bound by memory
SPAN_FLOATS = 16 * 1024
PARTIAL_STEPS, PARTIAL_FLOATS = 512, 1 << 19
FEWEST_BANDED_PIXELS, BAND_PIXELS = 96, 192


class Cost(NamedTuple):
    """What a layer's forward pass takes for one sample."""

    outputs: int
    pixels: int = 1  # the rows that a sample adds to the layer's product
    weights: int = 0
    along: Spec | None = None  # the sequence, if all that is for one of its steps

    def times(self, steps: int) -> "Cost":
        return Cost(self.outputs * steps, self.pixels * steps, self.weights)

    def work(self, samples: int) -> float:
        # Fetching a weight takes as long as using it on a dozen rows.
        product = 2 * self.weights * max(samples * self.pixels, 12)
        return product + ELEMENT_WORK * self.outputs * samples


def power_of_two(amount: float) -> int:
    """Round down to a power of two, but not below 1."""
    return 1 << max(int(amount).bit_length() - 1, 0)


def _task_count(work: float) -> int:
    most = min(max(work / LARGE_TASK_WORK, USUAL_TASKS), MOST_TASKS)
    return power_of_two(min(work / TASK_WORK, most))


def _part_count(work: float) -> int:
    """Parts of one product are larger than other tasks, since each fetches its operands anew."""
    return max(min(_task_count(work), power_of_two(work / (2 * TASK_WORK))), 2)


def _even_size(total: int, blocks: int) -> int:
    return ceil_div(total, min(blocks, total))


class Bands(Chunks):
    """Parts of some images that are just the chunks of `lines`, whose passes may go on from it."""

    lines: Chunks


class Cuts:
    """The cuts of one batch. Passes that share `samples` take each chunk through all of them.

    With `count`, which holds their number in each run, the rows are the steps of its sequences.
    """

    def __init__(
        self,
        rows: int,
        costs: Sequence[Cost],
        gradients: bool,
        count: Ints | None = None,
        serial: bool | None = None,
    ) -> None:
        work = sum(cost.work(rows) for cost in costs) * (3 if gradients else 1)
        if serial is None:
            # A step must be larger: its threads also hand each other gradients and weights.
            serial = work < SERIAL_WORK * (2 if gradients else 1)
        self.rows, self.count, self.serial = rows, count, serial
        blocks = 1
        if costs and not self.serial:
            blocks = max(_task_count(work), 2)
            if not gradients:  # nothing is kept by chunk, so chunks may be as small as the cache
                widest = max(cost.outputs for cost in costs)
                blocks = max(blocks, power_of_two(rows * widest / CACHED_FLOATS))
            heaviest = max(costs, key=lambda cost: cost.work(rows))
            if heaviest.weights:
                blocks = min(blocks, power_of_two(rows * heaviest.pixels / PRODUCT_ROWS))
        self.samples = self.evenly(blocks)
        self.by_lines: dict[Shape, Cuts] = {}
        self._has_bands = not (gradients or serial) and self.samples.last == 1

    def evenly(self, blocks: int, parts: int = 1) -> Chunks:
        chunks = cut(self.rows, _even_size(self.rows, blocks), parts)
        return chunks if self.count is None else LiveChunks.like(chunks, self.count)

    def _is_minor(self, cost: Cost) -> bool:
        least = TASK_WORK / 4 if self.samples.last > 1 else TASK_WORK / 8
        return self.serial or cost.work(self.rows) < least

    def of_lines(self, shape: Shape) -> "Cuts | None":
        """With too few images to share out, return cuts whose rows are their lines of pixels.

        A thread then takes a *band* of lines through several layers, while it is in its cache.
        """
        if not self._has_bands or len(shape) < 3:
            return None
        lines, pixels = self.rows * shape[0], self.rows * shape[0] * shape[1]
        if lines < 2 or pixels < FEWEST_BANDED_PIXELS:
            return None
        if shape[:2] not in self.by_lines:
            most = min(power_of_two(pixels / BAND_PIXELS), USUAL_TASKS)
            own = self.by_lines[shape[:2]] = Cuts(lines, [], gradients=False, serial=False)
            own.samples, own._has_bands = own.evenly(max(math.gcd(lines, most), 2)), False
        return self.by_lines[shape[:2]]

    def image_rows(self, shape: Shape, floats: int) -> Chunks:
        """Cut a pass that gives images of this shape by their lines, and reads so many floats."""
        if self.serial or self.samples.last > 1 or self.rows * floats < SPAN_FLOATS / 4:
            return self.samples
        if (own := self.of_lines(shape)) and own.rows % own.samples.last == 0:
            bands = Bands(*self.evenly(1, own.samples.last))
            bands.lines = own.samples
            return bands
        return self.evenly(1, self.parts(self.rows * floats / SPAN_FLOATS, 1))

    def product(self, cost: Cost) -> Chunks:
        """Cut a product that gives each sample its own outputs."""
        work, blocks = cost.work(self.rows), self.samples.last
        enough = PRODUCT_ROWS if cost.weights <= 2 * CACHED_FLOATS else PARTIAL_ROWS
        tall = self.samples.size * cost.pixels >= enough
        spread = blocks > 1 and blocks * 2 >= _task_count(work)
        if self._is_minor(cost) or (tall and spread):
            return self.samples
        return self.evenly(1, _part_count(work))

    def whole_samples(self, cost: Cost) -> Chunks:
        """Cut a product that cannot be shared within a sample."""
        chunks = self.product(cost)
        if chunks.parts == 1:
            return chunks
        blocks = max(power_of_two(self.rows * cost.pixels / PRODUCT_ROWS), 2)
        return self.evenly(min(blocks, chunks.last))

    def weight_gradient(self, cost: Cost) -> Chunks:
        """Cut a product that sums over samples. Each block of samples needs a copy of dW."""
        blocks = self.samples.last
        tall = blocks > 1 and self.samples.size * cost.pixels >= PARTIAL_ROWS
        is_steps = self.count is not None
        if self.serial or (tall and not is_steps) or cost.weights * blocks <= 2 * SPAN_FLOATS:
            return self.samples
        tasks = _part_count(cost.work(self.rows))
        parts = min(tasks, power_of_two(cost.weights / 2048))
        if is_steps:  # there are so many that each copy of dW can serve far more
            blocks = power_of_two(min(self.rows / PARTIAL_STEPS, PARTIAL_FLOATS / cost.weights))
            if blocks > 1:
                return self.evenly(min(blocks, tasks), min(parts, max(tasks // (2 * blocks), 1)))
        return self.evenly(tasks // parts, parts)

    def in_blocks(self, most: float) -> Chunks:
        """Cut the samples into fewer, larger blocks than usual."""
        return self.evenly(min(power_of_two(most), MOST_TASKS))

    @staticmethod
    def parts(most: float, blocks: int) -> int:
        """Return how many parts to cut each of a few blocks into, so that two threads have work."""
        return max(power_of_two(min(most, USUAL_TASKS / blocks)), 2 // blocks)

    def items(self, count: int, each: Cost) -> Chunks:
        """Cut some other list than the samples, such as a layer's filters."""
        return cut(count, _even_size(count, 1 if self.serial else _task_count(each.work(count))))

    def flat(self, size: int, streams: int = 1) -> Chunks:
        """Cut a pass over a flat buffer, which reads `streams` values for each element."""
        blocks = 1 if self.serial else min(power_of_two(size * streams / SPAN_FLOATS), MOST_TASKS)
        return cut(size, max(ceil_div(size, blocks * LINE_FLOATS), 1) * LINE_FLOATS)


# The steps of a batch of sequences, whose number changes from one run of a plan to the next.


@dataclass
class Timeline:
    """Sample i has steps `starts[i]` to `starts[i + 1]`. There is room for `cuts.rows` in all."""

    starts: Ints
    cuts: Cuts
    shared: dict[Hashable, Floats] = field(default_factory=dict)  # what layers work out only once
    padded_ids: tuple[Floats, int] | None = None  # the ids at these steps, and the padding id


def capacity_of(spec: Spec, rows: int, capacities: Mapping[str, int]) -> int:
    """Return the most steps that a value can have, given the most that each input has."""
    if spec.steps > 0:
        return rows * spec.steps
    source, *slides = spec.timeline
    capacity = capacities.get(source, rows)  # an MPI rank with no rows has no columns
    for slide in map(Slide._make, slides):
        growth = max(slide.before + slide.after - (slide.size - 1) * slide.dilation, 0)
        capacity = (capacity + rows * (growth + slide.stride - 1)) // slide.stride
    return capacity


def costs_by_sample(costs: Sequence[Cost], rows: int, capacities: Mapping[str, int]) -> list[Cost]:
    def steps_each(spec: Spec) -> int:
        return ceil_div(capacity_of(spec, rows, capacities), rows)

    return [cost.times(steps_each(cost.along)) if cost.along else cost for cost in costs]
