"""Losses. A Net takes one of these, or its name in `NAMED`.

Each gives one loss for each sample. A batch's loss is their sum, weighted if there are weights,
over the number of samples. For image outputs it is the mean over all pixels, and for a sequence
that over all real steps. A sample, pixel or step whose targets are all masked is not counted.
"""

from collections.abc import Iterable
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jitnet.engine import Action, NodePlan, Signal
from jitnet.graph import Spec
from jitnet.kernels import losses as kernels
from jitnet.kernels.fast import few_classes
from jitnet.kernels.losses import Scoring
from jitnet.kernels.sequence.pool import SUM, Pooling, pool_steps_forward
from jitnet.kernels.sequence.steps import weigh_steps
from jitnet.layers.arrays import assign
from jitnet.layers.channels import gaussian_depth
from jitnet.layers.custom import read_only
from jitnet.runtime import NOTHING, Floats, Ints
from jitnet.support import Configured, Fixed, Shape, arguments

__all__ = [
    "MAE",
    "MSE",
    "SVM",
    "BinaryCrossEntropy",
    "Cosine",
    "CrossEntropy",
    "CustomLoss",
    "GaussianKL",
    "GaussianNLL",
    "HalfSquaredError",
    "Hinge",
    "Huber",
    "KLDivergence",
    "Loss",
    "Poisson",
    "Quantile",
    "SquaredHinge",
]

Task = Literal["classes", "labels", "values"]  # one of k; any of k; numbers


class LossInputs(NamedTuple):
    """What a loss compares an output with, as buffers of a plan. Any of them may be empty."""

    targets: Floats
    by_index: bool
    weights: Floats = NOTHING
    mask: Floats = NOTHING
    by_pixel: bool = False  # each pixel has a weight of its own
    gain: float = 1.0  # the loss's weight among a net's losses
    step_weights: Floats = NOTHING  # in a sequence, each step is a row of the targets and the mask
    # For a mean over some other number than that of the samples or their pixels: the whole batch's
    # steps or pixels that count, and its rows.
    divisor: tuple[Ints, int] | None = None


class Loss(Configured):
    """The base of all losses. To write one of your own, subclass `CustomLoss`.

    A Net takes a loss, or its name. The loss's `task` says what y holds for an output of (n, k).
    For "classes" it is (n,) labels or (n, k) probabilities, for "labels" a yes or no for each
    output, and for "values" (n, k) numbers. With one output, y may be (n,).

    >>> loss = jn.Net(4, [jn.Dense(3)], loss="cross_entropy").loss
    >>> loss, loss.task
    (CrossEntropy(), 'classes')
    """

    task: ClassVar[Task] = "values"
    _link: ClassVar[str | None] = None  # the activation that turns outputs into probabilities
    _target_range: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    _kernel: ClassVar[kernels.LossPass]

    def target_shape(self, output_shape: Shape) -> int | Shape | None:
        """Return the shape of one sample's target, for an output of `output_shape`.

        It is None if the loss takes no target.
        """
        return output_shape

    def _target_shape(self, output_shape: Shape) -> Shape:
        """The same, checked. No target is one of size 0."""
        if (shape := self.target_shape(output_shape)) is output_shape:
            return output_shape
        return (0,) if shape is None else arguments.shape(shape, "the result of target_shape")

    def _estimates(self, outputs: Floats) -> Floats:
        """Return what a net's predictions say that the targets are."""
        return outputs

    def _pass(self) -> tuple[kernels.LossPass, float]:
        """Return the kernel, and the value of its option."""
        return type(self)._kernel, 0.0

    def _actions(
        self, plan: NodePlan, losses: Floats, z: Signal, given: LossInputs
    ) -> list[Action]:
        """Return what fills the gradient of z, and `losses`, which has a value for each sample."""
        if z.spec.steps:  # each step is scored as a row, and a sample's loss is their sum
            weights, by_step, starts = plan.per_row(1), plan.per_row(1), plan.starts_of(z.spec)
            divisor = given.divisor or (starts[:0], 0)
            weighing = given.weights, given.step_weights, starts, *divisor
            summing = starts, plan.starts_of(Spec(())), Pooling(SUM, 1), plan.batch.samples
            return [
                weigh_steps.bind(weights, *weighing, plan.samples),
                self._action(plan, by_step, z, given._replace(weights=weights)),
                pool_steps_forward.bind(losses, NOTHING, by_step, *summing),
            ]
        if given.divisor:
            (count, rows), width = given.divisor, z.pixels if given.by_pixel else 1
            weights, sizes = plan.per_row(width), (width, count, rows * z.pixels, plan.samples)
            return [
                kernels.weigh_kept.bind(weights, given.weights, *sizes),
                self._action(plan, losses, z, given._replace(weights=weights)),
            ]
        return [self._action(plan, losses, z, given)]

    def _action(self, plan: NodePlan, losses: Floats, z: Signal, given: LossInputs) -> Action:
        kernel, option = self._pass()
        few = plan.fast and few_classes.applies(plan.samples.size, z.pixels, z.depth)
        if few and not given.mask.size and kernel is kernels.cross_entropy:
            kernel = few_classes.few_cross_entropy
        scoring = self._scoring(plan, z, given, option)
        return kernel.bind(losses, *_operands(plan, z, given), scoring, plan.samples)

    def _scoring(self, plan: NodePlan, z: Signal, given: LossInputs, option: float) -> Scoring:
        form = given.by_index, given.by_pixel, given.gain
        extra_depth = z.depth - self._target_shape(z.shape)[-1]
        return Scoring(z.pixels, z.depth, plan.batch.rows, option, *form, extra_depth)


def _operands(
    plan: NodePlan, z: Signal, given: LossInputs
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    dz = plan.per_row(z.size) if z.dw is None else z.dw
    return dz, z.w, given.targets, given.weights, given.mask


class CrossEntropy(Fixed, Loss):
    """The loss for one class of k, "cross_entropy": a softmax, then -sum(target * log p).

    The output is (n, k) raw scores, and y is (n,) labels or (n, k) probabilities. `predict` gives
    p. `label_smoothing` spreads that share of the target over all classes.

    >>> net = jn.Net(2, [], loss=jn.losses.CrossEntropy(label_smoothing=0.1))
    >>> round(net.mean_loss([[0, 0]], [1]), 3)  # an even guess costs log 2
    0.693
    """

    task, _link, _target_range = "classes", "softmax", (0, 1)

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = arguments.real(label_smoothing, "label_smoothing", least=0, most=1)

    def _pass(self) -> tuple[kernels.LossPass, float]:
        return kernels.cross_entropy, self.label_smoothing


class BinaryCrossEntropy(Fixed, Loss):
    """The loss for yes or no, "binary_cross_entropy": a sigmoid on each output, then the log loss.

    The output is (n, 1) raw scores for two classes, or (n, k) for k labels, whose losses are
    averaged. y is alike, from 0 to 1. `predict` gives the probabilities.

    >>> round(jn.Net(2, [], loss="binary_cross_entropy").mean_loss([[2, -2]], [[1, 0]]), 3)
    0.127
    """

    task, _link, _target_range = "labels", "sigmoid", (0, 1)
    _kernel = kernels.binary_cross_entropy


class SVM(Fixed, Loss):
    """ConvNetJS's loss for one class of k, "svm", which wants the true class to lead by `margin`.

    It is the sum over wrong classes of max(0, score - true class's score + margin). The output is
    (n, k) scores, and y is (n,) labels.

    >>> jn.Net(3, [], loss=jn.losses.SVM(margin=2)).mean_loss([[3, 2, 0]], [0])
    1.0
    """

    task, _target_range = "classes", (0, 1)

    def __init__(self, *, margin: float = 1.0) -> None:
        self.margin = arguments.real(margin, "SVM: margin", least=0)

    def _pass(self) -> tuple[kernels.LossPass, float]:
        return kernels.svm, self.margin


class Hinge(Fixed, Loss):
    """A loss for yes or no, "hinge": the mean of max(0, 1 - side * output).

    The output and y are (n, k). The side is +1 for a target of 1, and -1 for 0 or -1.

    >>> jn.Net(2, [], loss="hinge").mean_loss([[2, 2]], [[1, -1]])
    1.5
    """

    task, _target_range = "labels", (-1, 1)
    _kernel = kernels.hinge


class SquaredHinge(Hinge):
    """The loss "squared_hinge": the mean of the squares of `Hinge`'s terms, on the same shapes.

    >>> jn.Net(2, [], loss="squared_hinge").mean_loss([[2, 2]], [[1, -1]])
    4.5
    """

    _kernel = kernels.squared_hinge


class KLDivergence(Fixed, Loss):
    """The loss "kl_divergence": sum(target * log(target / output)).

    The output and y are (n, k) probabilities, so end the net with a softmax.

    >>> net = jn.Net(2, [jn.Activation("softmax")], loss="kl_divergence")
    >>> round(net.mean_loss([[0, 0]], [[0.9, 0.1]]), 3)
    0.368
    """

    task, _target_range = "classes", (0, 1)
    _kernel = kernels.kl_divergence


class MSE(Fixed, Loss):
    """The usual loss for numbers, "mse": the mean of (output - target)². Both are (n, k).

    >>> jn.Net(2, [], loss="mse").mean_loss([[1, 3]], [[0, 0]])
    5.0
    """

    _kernel = kernels.mse


class HalfSquaredError(Fixed, Loss):
    """ConvNetJS's regression loss, "half_squared_error": half the sum of (output - target)².

    The output and y are (n, k).

    >>> jn.Net(3, [], loss="half_squared_error").mean_loss([[1, 2, 3]], [[0, 0, 0]])
    7.0
    """

    _kernel = kernels.half_squared_error


class MAE(Fixed, Loss):
    """A loss that outliers sway little, "mae": the mean of |output - target|. Both are (n, k).

    >>> jn.Net(2, [], loss="mae").mean_loss([[1, -3]], [[0, 0]])
    2.0
    """

    _kernel = kernels.mae


class Huber(Fixed, Loss):
    """The loss "huber": the mean of half the squared error, continued straight beyond `delta`.

    The output and y are (n, k).

    >>> jn.Net(1, [], loss=jn.losses.Huber(delta=2)).mean_loss([[10]], [0])
    18.0
    """

    def __init__(self, *, delta: float = 1.0) -> None:
        self.delta = arguments.real(delta, "Huber: delta", above=0)

    def _pass(self) -> tuple[kernels.LossPass, float]:
        return kernels.huber, self.delta


class Quantile(Fixed, Loss):
    """The pinball loss, under which each output learns one of the `quantiles` of a target.

    For the quantile q, it is q * (target - output) where the output is too low, and (1 - q) *
    (output - target) where it is too high. The loss is the mean over the outputs.

    For y of (n, k), the output is (n, k * len(quantiles)): all quantiles of the first target, then
    all of the second, so that the last axis reshapes to (k, len(quantiles)). A mask is shaped like
    y. `evaluate` judges the median, which it interpolates if 0.5 is not among the quantiles.

    >>> net = jn.Net(2, [], loss=jn.losses.Quantile([0.1, 0.9]))
    >>> round(net.mean_loss([[2, 8]], [4]), 3)  # the mean of 0.1 * 2 and 0.1 * 4
    0.3
    """

    def __init__(self, quantiles: float | Iterable[float]) -> None:
        listed = quantiles if isinstance(quantiles, Iterable) else [quantiles]
        self.quantiles = tuple(
            arguments.real(each, "Quantile: each of quantiles", above=0, below=1) for each in listed
        )
        if not 0 < len(self.quantiles) == len(set(self.quantiles)):
            raise ValueError(
                f"Quantile: quantiles must be one or more that all differ, got {self.quantiles}."
            )

    def target_shape(self, output_shape: Shape) -> Shape:
        targets, spare = divmod(output_shape[-1], len(self.quantiles))
        if spare:
            raise ValueError(
                f"each target needs an output for each of {len(self.quantiles)} quantiles, but "
                f"there are {output_shape[-1]} outputs; give the last layer a multiple of that."
            )
        return *output_shape[:-1], targets

    def _estimates(self, outputs: Floats) -> Floats:
        count, order = len(self.quantiles), np.argsort(self.quantiles)
        shares = [np.interp(0.5, sorted(self.quantiles), order == each) for each in range(count)]
        by_target = outputs.reshape(*outputs.shape[:-1], outputs.shape[-1] // count, count)
        return np.asarray((by_target * np.array(shares, np.float32)).sum(axis=-1))

    def _action(self, plan: NodePlan, losses: Floats, z: Signal, given: LossInputs) -> Action:
        levels, scoring = np.array(self.quantiles, np.float32), self._scoring(plan, z, given, 0.0)
        operands = _operands(plan, z, given)
        return kernels.pinball.bind(losses, *operands, levels, scoring, plan.samples)


class Poisson(Fixed, Loss):
    """The loss for counts, "poisson": the mean of rate - target * log(rate).

    The output and y are (n, k). The output is the rate, which must be positive; with `log_input`,
    it is the rate's logarithm.

    >>> net = jn.Net(1, [], loss=jn.losses.Poisson(log_input=True))
    >>> round(net.mean_loss([[1]], [2]), 3)  # e - 2
    0.718
    """

    _target_range = 0, np.inf

    def __init__(self, *, log_input: bool = False) -> None:
        self.log_input = arguments.flag(log_input, "Poisson: log_input")

    def _pass(self) -> tuple[kernels.LossPass, float]:
        return kernels.poisson_of_log if self.log_input else kernels.poisson, 0.0

    def _estimates(self, outputs: Floats) -> Floats:
        return np.exp(outputs) if self.log_input else outputs


class Cosine(Fixed, Loss):
    """The loss "cosine": 1 - the cosine of the angle between output and target. Both are (n, k).

    >>> round(jn.Net(2, [], loss="cosine").mean_loss([[3, 4]], [[1, 0]]), 3)
    0.4
    """

    _kernel = kernels.cosine


class GaussianNLL(Fixed, Loss):
    """The loss for a net that also says how sure it is, "gaussian_nll".

    It is the mean of (log var + (mean - target)² / var) / 2. For y of (n, k), the output is
    (n, 2k): the means, and then the logarithms of the variances.

    >>> net = jn.Net(2, [], loss="gaussian_nll")
    >>> round(net.mean_loss([[3, 0]], [1]), 3)  # a mean of 3 and a variance of 1
    2.0
    """

    _kernel = kernels.gaussian_nll

    def target_shape(self, output_shape: Shape) -> Shape:
        return *output_shape[:-1], gaussian_depth(output_shape[-1])

    def _estimates(self, outputs: Floats) -> Floats:
        return outputs[..., : outputs.shape[-1] // 2]


class GaussianKL(Fixed, Loss):
    """A VAE's KL term, "gaussian_kl", on the input of its `GaussianSample`. It takes no target.

    It is sum(mean² + var - 1 - log var) / 2: how far that Gaussian is from the standard one. The
    output is (n, 2k): the means, and then the logarithms of the variances.

    >>> image = jn.Input(64)
    >>> gaussian = jn.Dense(2 * 3)(image)
    >>> outputs = {"image": jn.Dense(64)(jn.GaussianSample()(gaussian)), "kl": gaussian}
    >>> jn.Net.from_graph(image, outputs, loss={"image": "mse", "kl": "gaussian_kl"}).loss
    {'image': MSE(), 'kl': GaussianKL()}
    """

    _kernel = kernels.gaussian_kl

    def target_shape(self, output_shape: Shape) -> None:
        gaussian_depth(output_shape[-1])


class CustomLoss(Loss):
    """The base of your own losses: write `value` and `gradient`, in NumPy or with Numba functions.

    Both get float32 arrays with the batch on axis 0. Set the class attribute `task` to "classes" to
    get class labels as one-hot targets. Override `target_shape` if the targets are not shaped like
    the output, or if there are none.

    >>> class Quartic(jn.CustomLoss):
    ...     def value(self, output, target):
    ...         return (output - target) ** 4
    ...
    ...     def gradient(self, output, target):
    ...         return 4 * (output - target) ** 3
    >>> round(jn.Net(1, [], loss=Quartic()).mean_loss([[3]], [1]), 3)
    16.0
    """

    def value(self, output: Floats, target: Floats) -> ArrayLike:
        """Return each sample's loss on `target`, (n,), or its terms, shaped like `output`."""
        raise NotImplementedError(f"{type(self).__name__} must define value(output, target).")

    def gradient(self, output: Floats, target: Floats) -> ArrayLike:
        """Return the gradient of each sample's own loss on `target`, shaped like `output`."""
        raise NotImplementedError(f"{type(self).__name__} must define gradient(output, target).")

    def _action(self, plan: NodePlan, losses: Floats, z: Signal, given: LossInputs) -> Action:
        kind, samples, real = type(self).__name__, plan.batch.rows, plan.real_rows()
        targets, by_index, weights, mask, by_pixel, gain = given[:6]
        shape = self._target_shape(z.shape)
        pixels, each = (*z.shape[:-1], 1), (1,) * len(z.shape)
        if mask.size and shape not in (z.shape, pixels):
            raise ValueError(f"{kind}: a mask needs a target for each output, or for each pixel.")
        ones = np.ones(plan.rows, np.float32)
        views = (
            plan.expose(losses, ()),
            plan.expose(plan.per_row(z.size) if z.dw is None else z.dw, z.shape),
            read_only(plan.expose(z.w, z.shape)),
            plan.expose(targets, pixels if by_index else shape),
            plan.expose(weights if weights.size else ones, pixels if by_pixel else each),
            plan.expose(mask, shape) if mask.size else plan.expose(ones, each),
        )

        def score() -> None:
            own, dz, output, y, weight, counted = map(real, views)
            one_hot = (y == np.arange(z.depth)).astype(np.float32) if by_index else y
            target: Any = read_only(one_hot) if y.size else None
            terms = np.asarray(self.value(output, target))
            if terms.shape == output.shape:
                # What a shift uncovers has no weight and a target of 0, so may not be finite.
                terms = np.where(weight, terms, 0) if by_pixel else terms
                assign(own, (terms * counted * weight).reshape(len(own), -1).sum(axis=1), kind)
            elif mask.size or by_pixel:
                raise ValueError(
                    f"{kind}: under a mask, value must return a term for each output. "
                    "So it must for images under class_weight, or when augment shifts them."
                )
            else:
                assign(own, terms, f"{kind}'s value")
                own *= weight.ravel()
            if z.dw is not None:
                assign(dz, self.gradient(output, target), f"{kind}'s gradient")
                if by_pixel:
                    np.copyto(dz, 0, where=weight == 0)
                dz *= counted * (weight * np.float32(gain)) / samples

        return score


NAMED: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": BinaryCrossEntropy,
    "svm": SVM,
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "kl_divergence": KLDivergence,
    "mse": MSE,
    "half_squared_error": HalfSquaredError,
    "mae": MAE,
    "huber": Huber,
    "poisson": Poisson,
    "cosine": Cosine,
    "gaussian_nll": GaussianNLL,
    "gaussian_kl": GaussianKL,
}


def as_loss(loss: str | Loss | None) -> Loss | None:
    if loss is None or isinstance(loss, Loss):
        return loss
    return NAMED[arguments.choice(loss, "loss", NAMED)]()
