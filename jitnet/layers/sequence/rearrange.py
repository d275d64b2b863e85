"""Layers that make, add, drop or reorder steps, and learn nothing."""

from jitnet.engine import Cost, NodePlan, Signal, Traits
from jitnet.graph import Spec
from jitnet.kernels.sequence.steps import Slide, reverse_steps, shift_steps
from jitnet.layers.arrays import Layout
from jitnet.layers.base import Layer
from jitnet.layers.sequence.specs import require_sequence, slid
from jitnet.support import Fixed, Pair, arguments


class AsSequence(Fixed, Layer):
    """The same values in the same order, as a sequence of (steps, `features`). It undoes `Flatten`.

    >>> jn.AsSequence(16).build((7, 7, 16)).output_shape  # a step for each pixel
    (49, 16)
    """

    _traits = Traits(is_view=True)

    def __init__(self, features: int) -> None:
        self.features = arguments.whole(features, "AsSequence: features")

    def _layout(self, x: Spec) -> Layout:
        if x.steps:
            raise ValueError("its input is a sequence already; put a Flatten first.")
        steps, left_over = divmod(x.size, self.features)
        if left_over:
            raise ValueError(
                f"its input, {x.shape}, has {x.size} values, which make no whole number of steps "
                f"of {self.features}."
            )
        return Layout(Spec((self.features,), steps=steps, timeline=(steps,)))

    def _cost(self, y: Spec, *xs: Spec) -> Cost:
        return Cost(y.size)  # of one step, though its input is all of them


class Ends(Fixed, Layer):
    def __init__(self, steps: Pair) -> None:
        self.steps = arguments.pair(steps, f"{type(self).__name__}: steps", least=0)

    @property
    def _slide(self) -> Slide:
        """A window that has as many places as the output has steps."""
        raise NotImplementedError

    @property
    def _shift(self) -> int:
        """How much later each step comes in the output."""
        raise NotImplementedError

    @property
    def _traits(self) -> Traits:
        return Traits(backward_reads="", is_view=self.steps == (0, 0))

    def _layout(self, x: Spec) -> Layout:
        return Layout(slid(x, self._slide, x.depth))

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        old, new = plan.starts_of(x.spec), plan.starts_of(y.spec)
        sizes = x.depth, plan.batch.samples
        plan.forward(shift_steps.bind(y.w, x.w, new, old, self._shift, *sizes))
        if x.dw is not None:
            plan.backward(shift_steps.bind(x.dw, y.gradient, old, new, -self._shift, *sizes))


class Pad1D(Ends):
    """Adds steps of zeros at each end of a sequence, (steps, features), next to its real steps.

    `steps` says how many: a number, or (before, after).

    >>> jn.Pad1D((4, 0)).build(jn.Input(3, steps=96)).output_shape
    (100, 3)
    """

    @property
    def _slide(self) -> Slide:
        return Slide(1, 1, 1, *self.steps)

    @property
    def _shift(self) -> int:
        return self.steps[0]


class Crop1D(Ends):
    """Cuts real steps off each end of a sequence, (steps, features).

    `steps` says how many: a number, or (before, after).

    >>> jn.Crop1D(8).build(jn.Input(3, steps=96)).output_shape
    (80, 3)
    """

    @property
    def _slide(self) -> Slide:
        return Slide(1 + sum(self.steps), 1, 1, 0, 0)

    @property
    def _shift(self) -> int:
        return -self.steps[0]

    def _layout(self, x: Spec) -> Layout:
        if 0 < x.steps <= sum(self.steps):
            raise ValueError(f"cropping {self.steps} leaves nothing of its {x.steps} steps.")
        return super()._layout(x)


class Reverse(Fixed, Layer):
    """Each sequence's real steps, from the last to the first. The shape is kept.

    >>> net = jn.Net(jn.Input(1, steps=3), [jn.Reverse()])
    >>> net.predict(np.array([[[1], [2], [3]]])).tolist()
    [[[3.0], [2.0], [1.0]]]
    """

    _traits = Traits(backward_reads="", looks_ahead=True)

    def _layout(self, x: Spec) -> Layout:
        require_sequence(x)
        return Layout(x)

    def _wire(self, plan: NodePlan, y: Signal, x: Signal) -> None:
        shared = plan.starts_of(x.spec), x.depth, plan.batch.samples
        plan.forward(reverse_steps.bind(y.w, x.w, *shared))
        if x.dw is not None:
            plan.backward(reverse_steps.bind(x.dw, y.gradient, *shared))
