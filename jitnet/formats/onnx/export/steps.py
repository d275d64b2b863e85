"""Which steps of a sequence are real, worked out by the model from the ids that it is given.

A sequence is (batch, steps, features). Padding is moved to the end as soon as it comes in, since
ONNX's recurrent operators know only lengths, and a step's index is then its place. What padded
steps hold after that is arbitrary, even NaN, so a layer that looks along the steps masks them.
"""

from typing import Any

import numpy as np

from jitnet.formats.onnx.export.nodes import Nodes
from jitnet.graph import Spec
from jitnet.kernels.sequence.steps import Slide, output_steps


class Steps:
    """Counts are int64. Each is worked out once for a timeline, which decides a value's length."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._totals: dict[tuple[Any, ...], str] = {}
        self._lengths: dict[tuple[Any, ...], str] = {}
        self._offsets: dict[tuple[Any, ...], str] = {}  # the padding before an input's real steps
        self.padded_ids: dict[tuple[Any, ...], tuple[str, int]] = {}  # with the padding id

    def is_padded(self, spec: Spec) -> bool:
        return spec.timeline[:1] in self._offsets

    def total(self, spec: Spec) -> str:
        """Return the number of steps with any padding, as (1,)."""
        if spec.is_cut_from_sample:
            return self._nodes.integers([spec.steps])
        if spec.timeline[:1] not in self._totals:
            shape = self._nodes.node("Shape", spec.timeline[0], start=1, end=2)
            self._totals[spec.timeline[:1]] = shape
        return self._slid(self._totals, spec.timeline)

    def lengths(self, spec: Spec) -> str:
        """Return the number of real steps, as (batch, 1), or as (1,) if there is no padding."""
        if not self.is_padded(spec):
            return self.total(spec)
        return self._slid(self._lengths, spec.timeline)

    def _slid(self, counts: dict[tuple[Any, ...], str], timeline: tuple[Any, ...]) -> str:
        """Take a count through `output_steps` for each slide."""
        if timeline not in counts:
            node, slide = self._nodes.node, Slide(*timeline[-1])
            spare = output_steps(slide._replace(stride=1), 0) + slide.stride - 1
            steps = node("Add", self._slid(counts, timeline[:-1]), spare)
            counts[timeline] = node("Div", steps, slide.stride)
        return counts[timeline]

    def up_to(self, count: str) -> str:
        return self._nodes.node("Range", 0, self._nodes.squeezed(count, 0), 1)

    def places(self, spec: Spec) -> str:
        """Return 0, 1, 2 and so on, as (steps,)."""
        return self.up_to(self.total(spec))

    def is_real(self, spec: Spec) -> str:
        """Return a mask of (batch, steps) for a padded sequence."""
        return self._nodes.node("Less", self.places(spec), self.lengths(spec))

    def masked(self, x: str, spec: Spec, filling: float = 0) -> str:
        """Return x with `filling` at any padded steps."""
        return self._where(self.is_real(spec), x, filling) if self.is_padded(spec) else x

    def _where(self, mask: str, x: str, filling: float) -> str:
        nodes = self._nodes
        return nodes.node("Where", nodes.unsqueezed(mask, -1), x, nodes.constant(filling))

    def taken(self, x: str, places: str) -> str:
        """Return each sample's steps at its own row of `places`."""
        return self._nodes.node("GatherND", x, self._nodes.unsqueezed(places, -1), batch_dims=1)

    def shifted(self, x: str, spec: Spec, zeros: str, total: str, filling: float = 0) -> str:
        """Return `total` steps: for each sample so many `zeros`, its real steps, and more zeros."""
        node = self._nodes.node
        places = node("Sub", self.up_to(total), zeros)
        started, unfinished = node("Greater", places, -1), node("Less", places, self.lengths(spec))
        is_real = node("And", started, unfinished)
        places = node("Where", is_real, places, 0)
        x = self.taken(x, places) if self.is_padded(spec) else node("Gather", x, places, axis=1)
        return self._where(is_real, x, filling)

    def as_long_as(self, like: str, wanted: Spec, x: str, spec: Spec) -> str:
        """Sequences that are joined have the same real steps, but may differ in their padding."""
        node = self._nodes.node
        if wanted.timeline != spec.timeline and (self.is_padded(wanted) or self.is_padded(spec)):
            places = node("Min", self.places(wanted), node("Sub", self.total(spec), 1))
            x = node("Gather", x, places, axis=1)
        if wanted.steps != spec.steps:  # one length is fixed, and a single step must not broadcast
            depth = self._nodes.integers([spec.depth])
            x = node("Reshape", x, node("Concat", node("Shape", like, end=2), depth, axis=0))
        return x

    def padded_last(self, ids: str, spec: Spec) -> str:
        """Return an input of the model, with any padding moved to the end."""
        if not spec.steps or spec.pad is None:
            return ids
        nodes, node = self._nodes, self._nodes.node
        is_real = nodes.cast(node("Not", node("Equal", ids, spec.pad)), np.int32)
        offsets = self._offsets[spec.timeline] = node("ArgMax", is_real, axis=1)  # the first 1
        lasts = node("ArgMax", is_real, axis=1, select_last_index=1)
        self._lengths[spec.timeline] = node("Add", node("Sub", lasts, offsets), 1)
        places = node("Mod", node("Add", self.places(spec), offsets), self.total(spec))
        moved = node("GatherElements", ids, places, axis=1)
        self.padded_ids[spec.timeline] = moved, spec.pad
        return moved

    def padded_as_given(self, x: str, spec: Spec, filling: float) -> str:
        """Return an output of the model. As in `predict`, padding stays last after a slide."""
        if spec.timeline not in self._offsets:
            return self.masked(x, spec, filling)
        return self.shifted(x, spec, self._offsets[spec.timeline], self.total(spec), filling)
