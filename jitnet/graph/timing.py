"""How long each sequence in a graph is, given how long those at its inputs are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitnet.graph.graph import Graph
from jitnet.graph.spec import Spec
from jitnet.kernels.sequence.steps import Slide, output_steps
from jitnet.runtime import Ints
from jitnet.support.ragged import Ragged, SequenceForm


def _slid(lengths: Any, spec: Spec) -> Ints:
    for slide in spec.timeline[1:]:
        lengths = output_steps(Slide(*slide), lengths)
    return np.asarray(lengths)


def lengths_of(spec: Spec, xs: Mapping[str, Ragged], rows: int) -> Ints:
    if spec.is_cut_from_sample:
        return np.full(rows, spec.steps, np.int64)
    return _slid(xs[spec.timeline[0]].lengths, spec)


def form_of(spec: Spec, xs: Mapping[str, Ragged], rows: int) -> SequenceForm:
    """Where a layer has changed the number of steps, any padding comes last."""
    if spec.is_cut_from_sample:
        lengths = lengths_of(spec, xs, rows)
        return SequenceForm(lengths, np.zeros_like(lengths), lengths, is_list=False)
    given = xs[spec.timeline[0]].form
    if len(spec.timeline) == 1:
        return given
    lengths, totals = _slid(given.lengths, spec), _slid(given.totals, spec)
    return SequenceForm(lengths, np.zeros_like(lengths), totals, given.is_list)


class Timing:
    """What a graph asks of its sequences' lengths. Each demand is kept once, with who makes it."""

    def __init__(self, graph: Graph) -> None:
        self._slid: dict[Spec, str] = {}
        self._most: dict[tuple[Spec, int], str] = {}
        self._equal: dict[tuple[Spec, Spec], str] = {}
        for _, node in graph.steps:
            traits = node.op._traits
            read = [spec.shaped() for spec in graph.specs_into(node) if spec.steps]
            if len(node.spec.timeline) > 1:
                self._slid.setdefault(node.spec.shaped(), node.label)
            if traits.most_steps:
                self._most.setdefault((read[0], traits.most_steps), node.label)
            for other in () if traits.takes_any_lengths else read[1:]:
                if other != read[0]:
                    self._equal.setdefault((read[0], other), node.label)

    @property
    def most_steps(self) -> int | None:
        return min((most for _, most in self._most), default=None)

    def check(self, xs: Mapping[str, Ragged], rows: int) -> None:
        for spec, label in self._slid.items():
            if (lengths := lengths_of(spec, xs, rows)).min(initial=1) < 1:
                row = int(lengths.argmin())
                steps = xs[spec.timeline[0]].lengths[row]
                raise ValueError(f"x: row {row} has {steps} steps, which is too few for {label}.")
        for (spec, most), label in self._most.items():
            if (lengths := lengths_of(spec, xs, rows)).max(initial=0) > most:
                raise ValueError(
                    f"x: row {lengths.argmax()} has {lengths.max()} steps at {label}, "
                    f"which takes at most {most}."
                )
        for specs, label in self._equal.items():
            a, b = (lengths_of(spec, xs, rows) for spec in specs)
            if (a != b).any():
                row = int((a != b).argmax())
                raise ValueError(
                    f"x: in row {row}, {label} is given sequences of {a[row]} and {b[row]} steps; "
                    "they must be equally long. Only an Input with pad= loses its padding, so "
                    "give any other as a list of its real steps."
                )
