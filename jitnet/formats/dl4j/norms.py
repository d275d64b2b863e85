"""Batch normalisation and local response normalisation."""

import numpy as np

from jitnet import layers
from jitnet.formats.dl4j import settings
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.description import Node
from jitnet.formats.reading import as_weights, field, require_stated
from jitnet.support.arguments import SMALLEST_FLOAT

NOTICEABLE = 1e-4  # as a share of a variance


def batch_norm(b: Builder, node: Node, x: Signal) -> Signal:
    """DL4J ignores this layer's activation."""
    spec, depth = node.spec, x.spec.depth
    x.require(x.form, settings.channels_last(spec))
    require_stated(spec, "nout", depth)
    is_locked = field(spec, "lockGammaBeta", bool, False)
    *learned, mean, variance = b.take(2 if is_locked else 4, depth)
    if is_locked:
        fixed = field(spec, "gamma", float, 1.0), field(spec, "beta", float, 0.0)
        is_used = fixed[0] != 1 and fixed[1] != 0  # or else DL4J skips both
        gamma, beta = (as_weights(np.full(depth, each)) for each in (fixed if is_used else (1, 0)))
    else:
        gamma, beta = learned
    eps = field(spec, "eps", float, 1e-5)
    if field(spec, "useLogStd", bool, False):
        with np.errstate(over="ignore"):
            variance = as_weights(100 ** variance.astype(np.float64))
    elif spec.get("useLogStd") is None:  # these releases keep eps inside the variance
        if (least := float(variance.min())) <= 0:
            raise ValueError("it divides by a variance that is not positive.")
        if "@class" in spec and eps > NOTICEABLE * least:
            raise ValueError(
                "it does not say whether its variances include eps, and some are small enough for "
                "that to matter. To add eps, as today's DL4J does, give the layer "
                '"useLogStd": false in configuration.json. To take them as they are, as older '
                'releases did, give it "eps": 0 too.'
            )
        eps = min(eps, least)
        variance = variance - np.float32(eps)
    if variance.min() < 0:
        raise ValueError("it has a negative variance.")
    momentum = round(1 - field(spec, "decay", float, 0.9), 12)
    y = b.add(layers.BatchNorm(momentum=momentum, eps=eps or SMALLEST_FLOAT), x)
    if is_locked:
        y.value._layer.lr_multiplier = 0.0
    b.weights(y).update(gamma=gamma, beta=beta, mean=mean, var=variance)
    return y


def local_response(b: Builder, node: Node, x: Signal) -> Signal:
    """DL4J sums over n // 2 channels to each side, and we take a mean."""
    n, alpha, beta, k = (field(node.spec, key, float) for key in ("n", "alpha", "beta", "k"))
    size = int(n) // 2 * 2 + 1
    return b.add(layers.LRN(size, alpha=alpha * size, beta=beta, k=k), x)
