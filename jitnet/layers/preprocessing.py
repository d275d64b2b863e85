"""Layers that scale a network's input, so that the scaling is saved with the model."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jitnet.engine import NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels import batch_norm as bn
from jitnet.layers.arrays import Declared, Layout
from jitnet.layers.base import Layer
from jitnet.runtime import Floats
from jitnet.support import Fixed, arguments, as_numeric

PerChannel: TypeAlias = float | tuple[float, ...]
# The std of a channel that never varied. Nothing was learned about it, and dividing by this hides
# it. Unlike an infinity, it can be averaged and written in any format.
UNSEEN = 2.0**127


def _per_channel(values: Any, name: str, **limits: float) -> PerChannel:
    array = as_numeric(values, name)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"{name} must be one number or one for each channel, got {array.shape}.")
    numbers = tuple(arguments.real(float(value), name, **limits) for value in array.flat)
    return numbers if array.ndim else numbers[0]


def _for_depth(values: PerChannel, name: str, depth: int) -> Floats:
    if np.size(values) not in (1, depth):
        raise ValueError(f"{name} has {np.size(values)} values for {depth} channels.")
    return np.broadcast_to(np.asarray(values, np.float32), depth)


SCALING = Traits(backward_reads="", elementwise=True, by_pixel=True, takes_epilogue=True)


def _scale(plan: NodePlan, y: Signal, x: Signal, table: Floats) -> None:
    sizes = x.pixels, x.depth, plan.samples
    plan.forward(bn.affine_forward.bind(y.w, x.w, table, y.epilogue, *sizes))
    if x.dw is not None:
        plan.backward(bn.affine_backward.bind(x.dw, y.gradient, table, *sizes))


class Rescale(Fixed, Layer):
    """Scales and shifts by constants: x * `scale` + `offset`. The shape is kept.

    Each is one number, or one for each channel.

    >>> print(jn.Net(3, [jn.Rescale(1 / 8, -1)]).predict([0, 8, 16]))
    [-1.  0.  1.]
    """

    _traits = SCALING

    def __init__(self, scale: ArrayLike, offset: ArrayLike = 0.0) -> None:
        self.scale = _per_channel(scale, "Rescale: scale")
        self.offset = _per_channel(offset, "Rescale: offset")

    def _layout(self, x: Spec) -> Layout:
        self._by_channel(x.depth)
        return Layout(x)

    def _by_channel(self, depth: int) -> tuple[Floats, Floats]:
        return _for_depth(self.scale, "scale", depth), _for_depth(self.offset, "offset", depth)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        _scale(plan, y, x, bn.constant_coefficients(*self._by_channel(x.depth)))


class TargetScale(Rescale):
    """Takes a layer's result from standard units to those of the targets.

    A Trainer's step multiplies the gradient by `slope` and not by `scale`. That gives the gradient
    of the loss on standardised targets, so rates and penalties mean the same in any units.
    """

    def __init__(self, scale: ArrayLike, offset: ArrayLike, slope: ArrayLike) -> None:
        super().__init__(scale, offset)
        self.slope = _per_channel(slope, "The targets' slope")

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        super()._wire(plan, y, x._replace(dw=None))
        if x.dw is not None:
            slope = _for_depth(self.slope if plan.fast else self.scale, "slope", x.depth)
            table, sizes = bn.constant_coefficients(slope, slope), (x.pixels, x.depth)
            plan.backward(bn.affine_backward.bind(x.dw, y.gradient, table, *sizes, plan.samples))


class Standardize(Fixed, Layer):
    """Standardises each channel: (x - `mean`) / `std`. The shape is kept.

    Each is one number, or one for each channel. Without them, the layer learns them at the first
    `fit`. The values in use are `state["mean"]` and `state["std"]`. Until they are learned, std is
    0. A channel that is constant gives 0, whatever it later holds, until a `fit` sees it vary.

    >>> net = jn.Net(1, [jn.Standardize(), jn.Dense(1)], loss="mse")
    >>> history = jn.Trainer(net, jn.Adam()).fit(np.array([10, 30]), np.array([0, 1]))
    >>> print(net.layers[0].state["mean"], net.layers[0].state["std"])
    [20.] [10.]
    """

    _traits = SCALING

    def __init__(self, *, mean: ArrayLike | None = None, std: ArrayLike | None = None) -> None:
        if (mean is None) != (std is None):
            raise ValueError("Standardize: give both mean and std, or neither.")
        self.mean = None if mean is None else _per_channel(mean, "Standardize: mean")
        self.std = None if std is None else _per_channel(std, "Standardize: std", above=0)

    def _layout(self, x: Spec) -> Layout:
        given = {"mean": self.mean or 0.0, "std": self.std or 0.0}
        state = {k: Declared((x.depth,), _for_depth(v, k, x.depth)) for k, v in given.items()}
        return Layout(x, state=state)

    @property
    def _is_learned(self) -> bool:
        return bool(self.state["std"].all())

    @property
    def _unmeasured(self) -> Any:
        """Mark the channels whose spread is not known."""
        std = self.state["std"]
        return (std == 0) | ((std > UNSEEN / 2) & (self.std is None))

    def _learn(self, blocks: Iterable[Any], *, may_change: bool = False) -> None:
        """Measure those channels. One that `may_change` as weights learn is never hidden."""
        depth, count = self.input_shape[-1], 0
        origin, total, squares = np.zeros((3, depth))
        for block in blocks:
            values = np.array(block, np.float64).reshape(-1, depth)
            if count == 0:  # sums about a typical value keep a large mean from swamping the std
                origin = values[0].copy()
            values -= origin
            count, total = count + len(values), total + values.sum(axis=0)
            squares += np.square(values, out=values).sum(axis=0)
        std = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
        std[std <= 1e-30] = 1 if may_change else UNSEEN
        wanted = self._unmeasured
        self.state["mean"][wanted] = (origin + total / count)[wanted]
        self.state["std"][wanted] = std[wanted]

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        if not self._is_learned:
            raise ValueError(
                "Standardize has no mean and std yet: give them, or first call fit on arrays."
            )
        size = bn.coefficients_size(x.depth)
        mean, std = plan.weights.flat("mean", "std")
        _scale(plan, y, x, plan.prepare(bn.standardizing_coefficients, size, mean, std))
