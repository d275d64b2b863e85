"""The steps of a batch of sequences, whose number changes from one run of a plan to the next."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from jitnet.engine.cuts import Cost, Cuts
from jitnet.graph import Spec
from jitnet.kernels.sequence.steps import Slide
from jitnet.runtime import Floats, Ints, ceil_div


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
