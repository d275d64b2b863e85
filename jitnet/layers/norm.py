"""Normalisation layers. All work over channels, with PyTorch's formulas."""

import numpy as np

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels import batch_norm as bn
from jitnet.kernels import layer_norm as ln
from jitnet.kernels.batch_norm import Norm, affine_backward, affine_forward, coefficients_size
from jitnet.kernels.group_norm import group_norm_backward, group_norm_forward
from jitnet.kernels.lrn import Response, lrn_backward, lrn_forward
from jitnet.kernels.merge import add_backward
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.runtime import Doubles, Floats, cut
from jitnet.support import Fixed, arguments


def gradient_buffers(plan: NodePlan, x: Signal) -> tuple[Floats, Floats, Doubles]:
    """Return dx, each chunk's copy of the parameters' gradient, and the same in float64.

    A gradient that nobody needs goes to scratch.
    """
    size, samples = plan.grads.size, plan.samples
    dx = plan.per_row(x.size) if x.dw is None else x.dw
    partials = (
        plan.partials(plan.grads, samples) if plan.learning else plan.per_chunk(size, samples)
    )
    return dx, partials, plan.per_chunk(size, samples, np.float64)


def _gamma_and_beta(depth: int) -> dict[str, Declared]:
    return {"gamma": Declared((depth,), 1.0), "beta": Declared((depth,))}


class BatchNorm(Fixed, Layer):
    """Normalises each channel by the batch's statistics in training, and otherwise by `state`.

    The shape is kept. Each training batch moves the stored mean and variance the share `momentum`
    of the way to its own. `eps` is added to the variance. A batch with only one value for each
    channel has no variance: it is normalised by the stored statistics, and leaves them alone.

    >>> layer = jn.BatchNorm().build((8, 8, 16))
    >>> list(layer.params), list(layer.state), layer.state["mean"].shape
    (['gamma', 'beta'], ['mean', 'var'], (16,))
    """

    _traits = Traits(backward_reads="x", elementwise=True, by_pixel=True, takes_epilogue=True)

    def __init__(self, *, momentum: float = 0.1, eps: float = 1e-5) -> None:
        self.momentum = arguments.real(momentum, "BatchNorm: momentum", least=0, most=1)
        self.eps = arguments.real(eps, "BatchNorm: eps", above=0)

    def _layout(self, x: Spec) -> Layout:
        state = {"mean": Declared((x.depth,)), "var": Declared((x.depth,), 1.0)}
        return Layout(x, _gamma_and_beta(x.depth), state)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        norm, samples = Norm(x.pixels, x.depth, self.eps, self.momentum), plan.samples
        size = coefficients_size(x.depth)
        back_table = plan.lasting(size)
        sums = plan.per_chunk(3 * x.depth, samples, np.float64)
        from_batch = plan.train and not plan.frozen and plan.rows * x.pixels > 1
        moments = plan.lasting(3 * x.depth) if from_batch else plan.weights.state

        if from_batch:
            table = plan.lasting(size)
            plan.forward(bn.batch_norm_sums.bind(sums, x.w, norm, samples))
            plan.forward(
                bn.batch_norm_statistics.bind(moments, plan.weights.state, sums, norm, samples)
            )
            plan.forward(bn.batch_norm_coefficients.bind(table, moments, plan.weights.params, norm))
        else:
            table = plan.prepare(
                bn.batch_norm_coefficients, size, moments, plan.weights.params, norm
            )
            if plan.train and not plan.frozen:  # another call may move them before backward runs
                copy = moments, 1.0, moments.size, cut(1, 1)
                moments = plan.prepare(add_backward, moments.size, *copy)
        plan.forward(affine_forward.bind(y.w, x.w, table, y.epilogue, x.pixels, x.depth, samples))

        if x.dw is not None and from_batch:
            plan.backward(
                bn.batch_norm_backward.bind(x.dw, y.gradient, x.w, back_table, norm, samples)
            )
        elif x.dw is not None:
            plan.backward(affine_backward.bind(x.dw, y.gradient, table, x.pixels, x.depth, samples))
        if plan.learning:
            plan.backward(
                bn.batch_norm_gradient_sums.bind(sums, y.gradient, x.w, moments, norm, samples),
                bn.batch_norm_backward_params.bind(
                    plan.grads, back_table, sums, moments, plan.weights.params, norm, samples
                ),
            )


class LayerNorm(Fixed, Layer):
    """Normalises the channels of each pixel, step or flat sample. The shape is kept.

    `eps` is added to the variance. It learns a scale, "gamma", and with `bias` a shift, "beta".

    >>> jn.LayerNorm().build(jn.Input(64, sequence=True)).params["gamma"].shape
    (64,)
    """

    _traits = Traits(backward_reads="x", elementwise=True, by_pixel=True)

    def __init__(self, *, eps: float = 1e-5, bias: bool = True) -> None:
        self.eps = arguments.real(eps, "LayerNorm: eps", above=0)
        self.bias = arguments.flag(bias, "LayerNorm: bias")

    def _layout(self, x: Spec) -> Layout:
        params = _gamma_and_beta(x.depth)
        return Layout(x, params if self.bias else {"gamma": params["gamma"]})

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        moments, samples = plan.per_row(2 * x.pixels), plan.samples
        shared = plan.weights.params, Norm(x.pixels, x.depth, self.eps, 0.0), samples
        plan.forward(ln.layer_norm_forward.bind(y.w, moments, x.w, *shared))
        if y.dw is not None:
            outputs = gradient_buffers(plan, x)
            plan.backward(ln.layer_norm_backward.bind(*outputs, y.gradient, x.w, moments, *shared))


class RMSNorm(Fixed, Layer):
    """Divides the channels of each pixel, step or flat sample by their root mean square.

    The shape is kept. `eps` is added to the mean square, and defaults as PyTorch's does.

    >>> print(jn.RMSNorm().build(4).params["gamma"])  # the scale that it learns
    [1. 1. 1. 1.]
    """

    _traits = Traits(backward_reads="x", elementwise=True, by_pixel=True)

    def __init__(self, *, eps: float = 2**-23) -> None:
        self.eps = arguments.real(eps, "RMSNorm: eps", above=0)

    def _layout(self, x: Spec) -> Layout:
        return Layout(x, {"gamma": Declared((x.depth,), 1.0)})

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        gamma = plan.weights.params  # which may be for one head of each step's several
        shrinks = plan.per_row(count := x.size // gamma.size)
        shared = gamma, Norm(count, gamma.size, self.eps, 0.0), plan.samples
        plan.forward(ln.rms_norm_forward.bind(y.w, shrinks, x.w, *shared))
        if y.dw is not None:
            outputs = gradient_buffers(plan, x)
            plan.backward(ln.rms_norm_backward.bind(*outputs, y.dw, x.w, shrinks, *shared))


class GroupNorm(Fixed, Layer):
    """Normalises each of a sample's `groups` of neighbouring channels, over all its pixels.

    The shape is kept, and groups must divide the channels. `eps` is added to the variance.

    >>> jn.GroupNorm(4).build((8, 8, 32)).params["gamma"].shape  # a scale for each channel
    (32,)
    """

    _traits = Traits(backward_reads="x", elementwise=True, takes_epilogue=True)

    def __init__(self, groups: int, *, eps: float = 1e-5) -> None:
        self.groups = arguments.whole(groups, "GroupNorm: groups")
        self.eps = arguments.real(eps, "GroupNorm: eps", above=0)

    def _layout(self, x: Spec) -> Layout:
        if x.depth % self.groups:
            raise ValueError(f"{self.groups} groups must divide its {x.depth} input channels.")
        return Layout(x, _gamma_and_beta(x.depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        samples = plan.samples
        moments = plan.per_row(2 * self.groups, np.float64)
        sums = plan.per_chunk(3 * x.depth, samples, np.float64)
        tables = plan.per_chunk(coefficients_size(x.depth), samples)
        shared = Norm(x.pixels, x.depth, self.eps, 0.0), self.groups, samples
        inputs = x.w, plan.weights.params, y.epilogue, *shared
        plan.forward(group_norm_forward.bind(y.w, moments, sums, tables, *inputs))
        if y.dw is not None:
            dx, partials, totals = gradient_buffers(plan, x)
            kept = y.gradient, x.w, moments, plan.weights.params, *shared
            plan.backward(group_norm_backward.bind(dx, partials, totals, sums, tables, *kept))


class LRN(Fixed, Layer):
    """Local response normalisation, as in AlexNet. The shape is kept.

    It gives x / (`k` + `alpha` * m) ** `beta`, where m is the mean of x² over `size` neighbouring
    channels.

    >>> jn.Net((32, 32, 3), [jn.Conv(16, 5, activation="relu"), jn.LRN(5, k=2)]).output_shape
    (28, 28, 16)
    """

    def __init__(
        self, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> None:
        self.size = arguments.whole(size, "LRN: size", most=2**16)
        self.alpha = arguments.real(alpha, "LRN: alpha", least=0)
        self.beta = arguments.real(beta, "LRN: beta")
        self.k = arguments.real(k, "LRN: k", above=0)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        bases = plan.per_row(x.size)
        lines = plan.per_chunk(x.depth + self.size - 1, plan.samples)
        shared = Response(x.pixels, x.depth, self.size, self.alpha, self.beta, self.k), plan.samples
        plan.forward(lrn_forward.bind(y.w, bases, lines, x.w, *shared))
        if x.dw is not None:
            plan.backward(lrn_backward.bind(x.dw, lines, y.gradient, x.w, y.w, bases, *shared))
