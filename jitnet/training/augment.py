"""Random changes to training images."""

from typing import Any

from jitnet.data import Batch, Signature, batch_of
from jitnet.engine import NodePlan, Signal
from jitnet.graph import Spec
from jitnet.kernels.channels import spread_forward
from jitnet.kernels.resize import Frame
from jitnet.kernels.step.augment import augment
from jitnet.losses import LossInputs
from jitnet.runtime import Floats
from jitnet.support import Fixed, Pair, Shape, arguments


class Augment(Fixed):
    """What `Trainer(augment=...)` does to each training image, anew at every step.

    - With `crop`, images may be larger than the net's input, and a random window is taken.
      Validation images get their middle taken.
    - `shift` moves the window by up to this many pixels, or (vertical, horizontal). Zeros fill what
      it uncovers.
    - With `flip`, half the images are mirrored left to right.

    Targets that are images move with the input, and uncovered pixels count for nothing.

    >>> net = jn.Net((28, 28, 1), [jn.Conv(8, 3), jn.Dense(10)], loss="cross_entropy")
    >>> jn.Trainer(net, jn.Adam(), augment=jn.Augment(shift=2, flip=True)).augment
    Augment(shift=2, flip=True)
    """

    def __init__(self, *, crop: bool = False, shift: Pair = 0, flip: bool = False) -> None:
        self.crop = arguments.flag(crop, "Augment: crop")
        self.shift = arguments.pair(shift, "Augment: shift", least=0)
        self.flip = arguments.flag(flip, "Augment: flip")

    @staticmethod
    def _require_images(signature: Signature) -> None:
        taken = {each.shape[:2] for each in signature.inputs.values() if len(each.shape) == 3}
        given = {h.target_shape[:2] for h in signature.scored.values() if h.has_image_targets}
        if not taken or (given and len(taken | given) > 1):
            raise ValueError(
                "augment needs a net that takes images, and gives none of another size."
            )

    def _source_shape(self, x: Any, shape: Shape) -> Shape:
        """Return the shape of x's images if they are to be cropped to `shape`, else `shape`."""
        given = (*x.shape[1:], 1)[:3] if x.ndim in (3, 4) else ()
        larger = given[2:] == shape[2:] and given[0] >= shape[0] and given[1] >= shape[1]
        if self.shift[0] >= shape[0] or self.shift[1] >= shape[1]:
            raise ValueError(
                f"Augment: a shift of {self.shift} can leave nothing of a "
                f"{shape[0]}x{shape[1]} image."
            )
        return given if self.crop and larger else shape

    def _moved(self, plan: NodePlan, x: Floats, source: Shape, spec: Spec, depth: int) -> Floats:
        """All of a sample's images get the same draws, and so the same window."""
        y = plan.per_row(spec.pixels * depth)
        frame = Frame(source[0], source[1], depth, spec.shape[0], spec.shape[1], *self.shift)
        plan.forward(augment.bind(y, x, frame, self.flip, plan.clock, 0, plan.samples))
        return y

    def _wire(self, plan: NodePlan, x: Signal, spec: Spec) -> Signal:
        return Signal(spec, self._moved(plan, x.w, x.shape, spec, x.depth), None)

    def _wire_kept(self, plan: NodePlan, kept: Floats, source: Shape, spec: Spec) -> Floats:
        """Move the marks of the pixels that count. Those that a shift uncovers get none."""
        if not kept.size:
            kept = plan.lasting(plan.rows * source[0] * source[1])
            kept[:] = 1
        return self._moved(plan, kept, source, spec, 1)

    def _wire_targets(
        self, plan: NodePlan, given: LossInputs, source: Shape, spec: Spec
    ) -> LossInputs:
        """`source` is the height and width of the targets, and `spec` is as they must end up."""
        weights, mask, by_pixel = given.weights, given.mask, given.by_pixel
        if any(self.shift) and not by_pixel:
            by_sample, weights = weights, plan.per_row(source[0] * source[1])
            if not by_sample.size:
                by_sample = plan.lasting(plan.rows)
                by_sample[:] = 1
            sizes = source[0] * source[1], 1, plan.samples
            plan.forward(spread_forward.bind(weights, by_sample, *sizes))
            by_pixel = True
        depth = 1 if given.by_index else spec.depth
        return given._replace(
            targets=self._moved(plan, given.targets, source, spec, depth),
            weights=self._moved(plan, weights, source, spec, 1) if by_pixel else weights,
            mask=self._moved(plan, mask, source, spec, spec.depth) if mask.size else mask,
            by_pixel=by_pixel,
        )


def center_crops(data: Batch, signature: Signature) -> Batch:
    """Return the data as inference takes it: of each image that training crops, its middle."""
    columns = {}
    for column, array in data.items():
        name, source = column.name, column.shape
        spec = signature.inputs[name]._spec if column.role == "x" else signature.heads[name].spec
        shape = spec.shape
        if len(shape) == 3 and len(source) > 1 and source[:2] != shape[:2]:
            top, left = (source[0] - shape[0]) // 2, (source[1] - shape[1]) // 2
            array = array.reshape(-1, *source)[:, top : top + shape[0], left : left + shape[1]]
            column = column._replace(shape=array.shape[1:])
        columns[column] = array
    return batch_of(columns)
