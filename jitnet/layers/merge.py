"""Layers that join several values."""

import functools
import math

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels import merge as kernels
from jitnet.kernels.channels import Move, move_channels, spread_backward, spread_forward
from jitnet.kernels.sequence.pool import SUM, Pooling, pool_steps_backward, pool_steps_forward
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.channels import Normalize
from jitnet.layers.tracing import Tracer
from jitnet.runtime import NOTHING
from jitnet.support import Fixed, arguments


class Spread(Layer):
    """Gives every pixel or step the same flat sample. Only merges make these."""

    _traits = Traits(backward_reads="")

    def __init__(self, like: Spec) -> None:
        self.like = like

    def _layout(self, x: Spec) -> Layout:
        return Layout(self.like.shaped(*self.like.shape[:-1], x.depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if y.spec.steps:  # it is a sum over the steps, run backwards
            starts = plan.starts_of(y.spec), plan.starts_of(x.spec)
            summing = *starts, Pooling(SUM, x.depth), plan.batch.samples
            plan.forward(pool_steps_backward.bind(y.w, x.w, NOTHING, *summing))
            if x.dw is not None:
                plan.backward(pool_steps_forward.bind(x.dw, NOTHING, y.gradient, *summing))
            return
        sizes = y.pixels, x.depth
        plan.forward(spread_forward.bind(y.w, x.w, *sizes, plan.cuts.image_rows(y.shape, y.size)))
        if x.dw is not None:
            plan.backward(spread_backward.bind(x.dw, y.gradient, *sizes, plan.samples))


class Merge(Fixed, Layer):
    """A value of one pixel is spread over the pixels or steps of the others."""

    _input_counts = 2, math.inf

    def _layout(self, a: Spec, b: Spec) -> Layout:
        if a.depth != b.depth:
            raise ValueError(
                f"its inputs must have the same channels, got {a.shape} and {b.shape}."
            )
        return Layout(a)

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        return functools.reduce(lambda a, b: tracer.node(self, a, b), self._spread(tracer, xs))

    @staticmethod
    def _spread(tracer: Tracer, xs: tuple[int, ...]) -> list[int]:
        specs = [tracer.spec(x) for x in xs]
        largest = max(specs, key=lambda spec: (spec.pixels, abs(spec.steps), len(spec.shape)))
        spread = []
        for x, spec in zip(xs, specs, strict=True):
            if spec.steps and (largest.pixels > 1 or 0 < spec.steps != largest.steps > 0):
                raise ValueError(f"it cannot join {largest.described()} and {spec.described()}.")
            fits = spec.shape[:-1] == largest.shape[:-1] and bool(spec.steps) == bool(largest.steps)
            if not fits and spec.pixels > 1:
                raise ValueError(
                    f"its inputs must have the same height and width, got {largest.shape} and "
                    f"{spec.shape}; add a Pad or a Crop."
                )
            spread.append(x if fits else tracer.node(Spread(largest), x))
        return spread


class Add(Merge):
    """The sum of two or more values of one shape. A flat one is added to every pixel or step.

    >>> x = jn.Input(16)
    >>> jn.Add()(x, jn.Dense(16)(x)).shape
    (16,)
    """

    _traits = Traits(backward_reads="", elementwise=True, by_pixel=True, takes_epilogue=True)
    _sign = 1.0

    def _wire(self, plan: NodePlan, y: Signal, a: Signal, b: Signal) -> None:
        sizes = y.size, plan.samples
        plan.forward(kernels.add_forward.bind(y.w, a.w, b.w, self._sign, y.epilogue, *sizes))
        for x, sign in ((a, 1.0), (b, self._sign)):
            if x.dw is not None and x.dw is not y.dw:
                plan.backward(kernels.add_backward.bind(x.dw, y.gradient, sign, *sizes))


class Subtract(Add):
    """The first value less the second, of the same shape. A flat one serves every pixel or step.

    >>> series = jn.Input(3, steps=96)
    >>> jn.Subtract()(series, jn.SequencePool("mean")(series)).shape
    (96, 3)
    """

    _input_counts, _sign = (2, 2), -1.0


class Multiply(Merge):
    """The product of two or more values of one shape. A flat one scales every pixel or step.

    >>> image = jn.Input((8, 8, 16))
    >>> gates = jn.Dense(16, activation="sigmoid")(jn.GlobalAvgPool()(image))
    >>> jn.Multiply()(image, gates).shape
    (8, 8, 16)
    """

    _traits = Traits(backward_reads="x", by_pixel=True)

    def _wire(self, plan: NodePlan, y: Signal, a: Signal, b: Signal) -> None:
        sizes = y.size, plan.samples
        plan.forward(kernels.multiply_elements.bind(y.w, a.w, b.w, *sizes))
        for x, other in ((a, b), (b, a)):
            if x.dw is not None:
                plan.backward(kernels.multiply_elements.bind(x.dw, y.gradient, other.w, *sizes))


class Divide(Merge):
    """The first value over the second, of the same shape. A flat one serves every pixel or step.

    >>> image = jn.Input((8, 8, 3))
    >>> jn.Divide()(image, jn.GlobalMaxPool()(image)).shape
    (8, 8, 3)
    """

    _input_counts, _traits = (2, 2), Traits(backward_reads="x", by_pixel=True)

    def _wire(self, plan: NodePlan, y: Signal, a: Signal, b: Signal) -> None:
        shared = b.w, y.size, plan.samples
        plan.forward(kernels.divide_elements.bind(y.w, a.w, *shared))
        if a.dw is not None:
            plan.backward(kernels.divide_elements.bind(a.dw, y.gradient, *shared))
        if b.dw is not None:
            plan.backward(kernels.divisor_backward.bind(b.dw, y.gradient, a.w, *shared))


class Maximum(Merge):
    """The largest of two or more values of one shape, element by element.

    A flat one serves every pixel or step. Of equal ones, the first wins and gets the gradient.

    >>> x = jn.Input(10)
    >>> jn.Maximum()(jn.Dense(4)(x), jn.Dense(4)(x)).shape
    (4,)
    """

    _traits = Traits(backward_reads="x", by_pixel=True)

    def _wire(self, plan: NodePlan, y: Signal, a: Signal, b: Signal) -> None:
        sizes = y.size, plan.samples
        plan.forward(kernels.maximum_forward.bind(y.w, a.w, b.w, *sizes))
        for x, is_second in ((a, False), (b, True)):
            if x.dw is not None:
                plan.backward(
                    kernels.maximum_backward.bind(x.dw, y.gradient, a.w, b.w, is_second, *sizes)
                )


class Dot(Merge):
    """The dot product of two values' channels, or with `normalize` their cosine.

    Two of (..., channels) become one of (..., 1). A flat one serves every pixel or step.

    >>> jn.Dot(normalize=True)(jn.Input(16), jn.Input(16)).shape
    (1,)
    """

    _input_counts, _traits = (2, 2), Traits(backward_reads="x")

    def __init__(self, *, normalize: bool = False) -> None:
        self.normalize = arguments.flag(normalize, "Dot: normalize")

    def _layout(self, a: Spec, b: Spec) -> Layout:
        return Layout(super()._layout(a, b).output.shaped(*a.shape[:-1], 1))

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        if self.normalize:
            xs = tuple(tracer.node(Normalize(), x) for x in xs)
        return super()._expand(tracer, *xs)

    def _wire(self, plan: NodePlan, y: Signal, a: Signal, b: Signal) -> None:
        sizes = a.pixels, a.depth, plan.samples
        plan.forward(kernels.dot_forward.bind(y.w, a.w, b.w, *sizes))
        for x, other in ((a, b), (b, a)):
            if x.dw is not None:
                plan.backward(kernels.dot_backward.bind(x.dw, y.gradient, other.w, *sizes))


class Concat(Merge):
    """The channels of several values, side by side.

    Their other axes must match, except that a flat value is joined to every pixel or step.

    >>> jn.Concat()(jn.Input((8, 8, 3)), jn.Input((8, 8, 4)), jn.Input(2)).shape
    (8, 8, 9)
    """

    _input_counts, _traits = (1, math.inf), Traits(backward_reads="", by_pixel=True)

    def _layout(self, *xs: Spec) -> Layout:
        return Layout(xs[0].shaped(*xs[0].shape[:-1], sum(x.depth for x in xs)))

    def _expand(self, tracer: Tracer, *xs: int) -> int:
        return tracer.node(self, *self._spread(tracer, xs))

    def _wire(self, plan: NodePlan, y: Signal, *xs: Signal) -> None:
        first = 0
        for x in xs:
            move = Move(x.pixels, x.depth, x.depth, 0, y.depth, first)
            plan.forward(move_channels.bind(y.w, x.w, move, False, plan.samples))
            if x.dw is not None:
                back = move.inverse(), False, plan.samples
                plan.backward(move_channels.bind(x.dw, y.gradient, *back))
            first += x.depth
