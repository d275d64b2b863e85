"""The norms: those that are one operator, and those that exporters spell out."""

import math
from dataclasses import replace

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.reader.arranging import along, by_rows, is_whole, picked
from jitnet.formats.onnx.reader.node import Either, OnnxNode, Pattern, idiom, operator, scalar
from jitnet.formats.onnx.reader.operators import arithmetic
from jitnet.formats.onnx.reader.tracked import Tracked, constant
from jitnet.kernels.normalize import SHORTEST
from jitnet.support.arguments import SMALLEST_FLOAT


def _eps(given: float) -> float:
    """An eps of 0 becomes one that is too small to change any sum."""
    return given or SMALLEST_FLOAT


def standardized(x: Tracked, axes: list[int], eps: float) -> Tracked:
    """Give x a mean of 0 and a variance of 1 over some axes."""
    if any(map(x.is_along_steps, axes)):
        x = arithmetic.subtracted(x, arithmetic.reduced(x, axes, "mean"))
        variance = arithmetic.reduced(arithmetic.raised(x, 2), axes, "mean")
        return arithmetic.divided(
            x, arithmetic.activated(arithmetic.added(variance, constant(eps)), "sqrt")
        )
    x.require_fixed(*axes)
    source, width = x.computed, math.prod(x.shape[axis] for axis in axes)
    depth, count = source.spec.depth, x.array.size // width
    if source.varies and count > 1:
        layer = layers.GroupNorm(count, eps=_eps(eps))
        return along(x, axes, lambda x: x.holding(picked(source, x.array).then(layer)))
    if width != depth and is_whole(x) and depth % count == 0:
        group_of = np.moveaxis(x.array, axes, range(-len(axes), 0)).reshape(count, -1)
        group_of = group_of % depth // (depth // count)
        if (group_of == group_of[:, :1]).all():
            image = source.reshaped((1, *source.shape)) if len(source.shape) == 2 else source
            return x.with_source(image.then(layers.GroupNorm(count, eps=_eps(eps))))
    return by_rows(x, axes, layers.LayerNorm(eps=_eps(eps), bias=False))


def _scaled_and_shifted(node: OnnxNode, x: Tracked, *new_axes: int) -> Tracked:
    x = arithmetic.multiplied(x, node[1].unsqueezed(*new_axes))
    return (
        x if (beta := node.optional(2)) is None else arithmetic.added(x, beta.unsqueezed(*new_axes))
    )


@operator("BatchNormalization")
def _batch_norm(node: OnnxNode) -> Tracked:
    if any(node.is_read[1:]):
        raise ValueError("it uses the batch's statistics; export in evaluation mode.")
    weights = {name: node.weights(n) for n, name in enumerate(("gamma", "beta", "mean", "var"), 1)}
    momentum = min(max(round(1 - node.attribute("momentum"), 6), 0), 1)
    layer = layers.BatchNorm(momentum=momentum, eps=_eps(node.attribute("epsilon")))
    return by_rows(replace(node[0], channels=1), [1], layer, **weights)


@operator("LayerNormalization", "RMSNormalization")
def _layer_norm(node: OnnxNode, x: Tracked | None = None) -> Tracked:
    x, eps = x or node[0], node.attribute("epsilon")
    axes = list(range(x.axis(node.attribute("axis")), x.rank))
    node.ignore("stash_type")
    if node.op == "RMSNormalization":
        return _scaled_and_shifted(node, by_rows(x, axes, layers.RMSNorm(eps=_eps(eps))))
    return _scaled_and_shifted(node, standardized(x, axes, eps))


@operator("InstanceNormalization")
def _instance_norm(node: OnnxNode) -> Tracked:
    x = replace(node[0], channels=1)
    y = standardized(x, list(range(2, x.rank)), node.attribute("epsilon"))
    is_bare = (node.weights(1) == 1).all() and not node.weights(2).any()
    return y if is_bare else _scaled_and_shifted(node, y, *range(1, x.rank - 1))


@operator("GroupNormalization", since=21)
def _group_norm(node: OnnxNode) -> Tracked:
    x, groups = node[0], node.attribute("num_groups")
    node.ignore("stash_type")
    parted = x.reshaped([x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    y = standardized(parted, list(range(2, parted.rank)), node.attribute("epsilon"))
    y = replace(y.reshaped(x.shape), channels=1)
    return _scaled_and_shifted(node, y, *range(1, x.rank - 1))


@idiom(("Reshape:last", ("InstanceNormalization", ("Reshape", "x", ...), ...), "shape"))
def _group_norm_by_instances(last: OnnxNode, x: Tracked, shape: Tracked) -> Tracked | None:
    """Only so that the channels are still known."""
    if not isinstance(last.inputs[0], Tracked) or tuple(shape.array.flat) != x.shape:
        return None
    return replace(last[0].reshaped(x.shape), channels=1)


@operator("LRN")
def _lrn(node: OnnxNode) -> Tracked:
    size, alpha, beta, k = map(node.attribute, ("size", "alpha", "beta", "bias"))
    if size % 2 == 0:
        raise ValueError("its size is even, and jitnet's window would lean the other way.")
    return by_rows(replace(node[0], channels=1), [1], layers.LRN(size, alpha=alpha, beta=beta, k=k))


@operator("LpNormalization")
def _lp_norm(node: OnnxNode) -> Tracked:
    """A length of 0 gives zeros."""
    x, axes = node[0], [node[0].axis(node.attribute("axis"))]
    if (p := node.attribute("p")) not in (1, 2):
        raise ValueError(f"its p is {p}, and ONNX defines it only for 1 and 2.")
    length = arithmetic.REDUCTIONS[f"ReduceL{p}"](x, axes)
    return arithmetic.divided(x, arithmetic.clipped(length, SMALLEST_FLOAT, None))


def _mean(x: Pattern, name: str) -> Pattern:
    return f"ReduceMean:{name}", x, ..., {"keepdims": 1}


def _centred(x: Pattern, name: str) -> Pattern:
    return "Sub", x, _mean(x, name)


def _over_rms(x: Pattern) -> list[Pattern]:
    rms = "Sqrt", ("Add", _mean(Either(("Mul", x, x), ("Pow", x, 2)), "squares"), "eps")
    return [("Div", x, rms), ("Mul", x, Either(("Reciprocal", rms), ("Div", 1, rms)))]


@idiom(*_over_rms(_centred(_centred("x", "first"), "second")), *_over_rms(_centred("x", "first")))
def _spelled_layer_norm(x: Tracked, eps: Tracked, **means: OnnxNode) -> Tracked | None:
    axes, *others = (arithmetic.axes_of(mean, x) for mean in means.values())
    if x.is_constant or scalar(eps) is None or any(each != axes for each in others):
        return None
    return standardized(x, axes, scalar(eps))


@idiom(*_over_rms("x"))
def _spelled_rms_norm(x: Tracked, eps: Tracked, squares: OnnxNode) -> Tracked | None:
    axes = arithmetic.axes_of(squares, x)
    if x.is_constant or scalar(eps) is None or any(map(x.is_along_steps, axes)):
        return None
    return by_rows(x, axes, layers.RMSNorm(eps=_eps(scalar(eps))))


@idiom(("LayerNormalization:norm", _centred("x", "mean"), ..., {"axis": -1}))
def _layer_norm_of_centred(norm: OnnxNode, x: Tracked, mean: OnnxNode) -> Tracked | None:
    are_known = all(isinstance(each, Tracked) for each in norm.inputs)
    is_usual = arithmetic.axes_of(mean, x) == [x.rank - 1] and are_known
    return _layer_norm(norm, x) if is_usual else None


LENGTH = "ReduceL2:length", "x", ..., {"keepdims": 1}
SOME_LENGTH = Either(("Max", LENGTH, SHORTEST), ("Clip", LENGTH, SHORTEST))


@idiom(("Div", "x", Either(*SOME_LENGTH, ("Expand", SOME_LENGTH, ("Shape", "x")))))
def _unit_length(x: Tracked, length: OnnxNode) -> Tracked | None:
    axes = arithmetic.axes_of(length, x)
    if x.is_constant or any(map(x.is_along_steps, axes)):
        return None
    return by_rows(x, axes, layers.Normalize())


SQUARES = "Conv:sums", ("Reshape", ("Mul", "x", "x"), "rows"), "taps", "k"


@idiom(("Mul", "x", ("Pow", ("Reshape", SQUARES, ("Shape", "x")), "power")))
def _spelled_lrn(
    x: Tracked, sums: OnnxNode, rows: Tracked, taps: Tracked, k: Tracked, power: Tracked
) -> Tracked | None:
    """As jitnet writes it."""
    size = taps.array.size
    if None in (scalar(k), scalar(power)) or not taps.is_constant or np.ptp(taps.array):
        return None
    if sums.attributes != {"pads": [size // 2, (size - 1) // 2]} or taps.shape != (1, 1, size):
        return None
    if not rows.is_constant or rows.array.tolist() != [-1, 1, x.shape[-1]]:
        return None
    alpha = size * float(taps.array.flat[0])
    return by_rows(x, [x.rank - 1], layers.LRN(size, alpha=alpha, beta=-scalar(power), k=scalar(k)))
