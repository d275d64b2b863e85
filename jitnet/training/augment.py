"""Random changes to training images."""

from typing import Any

from jitnet.data import Array
from jitnet.engine import Plan, Signal
from jitnet.kernels.resize import Frame
from jitnet.kernels.step.augment import augment
from jitnet.support import Fixed, Pair, Shape, arguments


class Augment(Fixed):
    """What `Trainer(augment=...)` does to each training image, anew at every step.

    `crop`: images may be larger than the net's input, and a random window is taken. Validation
    images get their middle taken.
    `shift`: the window moves by up to this many pixels, and zeros fill what it uncovers.
    `flip`: half the images are mirrored left to right.
    """

    def __init__(self, *, crop: bool = False, shift: Pair = 0, flip: bool = False) -> None:
        self.crop = arguments.flag(crop, "Augment: crop")
        self.shift = arguments.pair(shift, "Augment: shift", least=0)
        self.flip = arguments.flag(flip, "Augment: flip")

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

    @staticmethod
    def _middle(images: Array, source_shape: Shape, shape: Shape) -> Array:
        top, left = (source_shape[0] - shape[0]) // 2, (source_shape[1] - shape[1]) // 2
        return images[:, top : top + shape[0], left : left + shape[1]]

    def _wire(self, plan: Plan, x: Signal, shape: Shape) -> Signal:
        y = plan.signal(x.spec.shaped(*shape), gradient=False)
        frame = Frame(x.shape[0], x.shape[1], x.depth, shape[0], shape[1], *self.shift)
        plan.forward(augment.bind(y.w, x.w, frame, self.flip, plan.clock, 0, plan.samples))
        return y
