"""What each of jitnet's layers computes.

A rule takes the layer, the Variables that it is called on and, by name, its parameters and state.
To add a layer, add its rule to RULES.
"""

import numpy as np

from tests.reference import layers as ops
from tests.reference import noise, sequences


def call(layer, *xs):
    y = RULES[type(layer).__name__](layer, *xs, **xs[0].tape.arrays.get(layer, {}))
    return in_target_units(layer._target_scale, y) if layer._target_scale else y


def in_target_units(scale, y):
    slope = np.array(scale.slope if y.tape.updates else scale.scale)
    return y.through(lambda y: (y * scale.scale + scale.offset, lambda dy: dy * slope))


def row(layers, *xs):
    for layer in layers:
        xs = [call(layer, *xs)]
    return xs[0]


def plain(operation, *settings):
    """The rule of one operation on the input, the layer's arrays, and these of its settings."""

    def rule(layer, x, **arrays):
        arrays |= {} if getattr(layer, "bias", True) else {"b": 0}
        y = x.through(operation, *arrays.values(), *(getattr(layer, name) for name in settings))
        return y.activated(getattr(layer, "activation", None))

    return rule


def merge(operation):
    """A sample of one pixel is spread over the others' pixels or steps."""

    def spread(x, like):
        if like.lengths is None or x.lengths is not None:
            return x.through(ops.spread, like.value)
        samples = np.repeat(np.arange(len(like.lengths)), like.lengths)
        return x.reshaped(len(x.value), -1)[samples].as_steps(like.lengths)

    def rule(layer, *xs):
        if getattr(layer, "normalize", False):
            xs = [normalize(layer, x) for x in xs]
        like = max(xs, key=lambda x: (x.lengths is not None, x.value[..., 0].size, x.value.ndim))
        first, *others = (spread(x, like) for x in xs)
        return first.through(operation, *others)

    return rule


def batch_norm(layer, x, gamma, beta, mean, var):
    tape, cells = x.tape, ops.all_but_channels(x.value)
    moments = tape.state.get(layer, {"mean": mean.value, "var": var.value})  # of an earlier call
    if not tape.noise or layer in tape.frozen or x.value[..., 0].size == 1:
        return x.through(ops.batch_norm, gamma, beta, layer.eps, tuple(moments.values()))
    moved = ops.running_moments(x.value, *moments.values(), layer.momentum)
    tape.state[layer] = dict(zip(moments, moved, strict=True))

    def by_batch(x, gamma, beta):
        y, exact = ops.batch_norm(x, gamma, beta, layer.eps)

        def backward(dy):  # a channel's mean gradient is rounded once, for all its cells
            (dx, *grads), std = exact(dy), np.sqrt(x.var(cells) + layer.eps)
            return dx + tape.error(dy.mean(cells) * gamma / std), *grads

        return y, backward

    return x.through(by_batch, gamma, beta)


def embedding(layer, x, W):
    x.tape.pads.setdefault(layer, x.pad)
    y = W.through(ops.embedding, x.value, x.pad).as_steps(x.lengths)
    y.is_pad = x.value.ravel() == x.pad
    return y


def table_embedding(layer, x, **tables):
    ids = np.rint(x.value[:, layer.numbers :]).T
    embedded = [W.through(ops.embedding, own) for W, own in zip(tables.values(), ids, strict=True)]
    binned = x.through(ops.bins, *layer.bins.astype(np.float64).T)
    return x[:, : layer.numbers].through(ops.concat, *embedded, binned)


def unembedding(layer, x):
    table, pad = x.tape.arrays[layer.embedding]["W"], x.tape.pads[layer.embedding]
    learns = np.arange(len(table.value))[:, np.newaxis] != pad
    return x.through(lambda x, w: (x @ w.T, lambda dy: (dy @ w, dy.T @ x * learns)), table)


def flatten(_, x):
    return x.reshaped(len(x.value if x.lengths is None else x.lengths), -1).as_steps(None)


def gaussian_sample(_, x):
    *pixels, depth = x.value.shape
    drawn = noise.normal(next(x.tape.noise), *pixels, depth // 2) if x.tape.noise else 0
    return x.through(ops.gaussian_sample, drawn)


def normalize(_, x):
    def operation(values):  # over few channels, the terms of dx nearly cancel
        (y, exact), length = ops.normalize(values), np.linalg.norm(values, axis=-1, keepdims=True)
        return y, lambda dy: exact(dy) + x.tape.error(dy) / np.maximum(length, ops.SHORTEST)

    return x.through(operation)


def residual(layer, x):
    return (row(layer.layers, x) + row(layer.shortcut, x)).activated(layer.activation)


def standardize(_, x, mean, std):
    return x.through(ops.affine, 1 / std.value, -mean.value / std.value)


def upsample(layer, x):
    if layer.mode == "bilinear":
        return x.through(ops.bilinear, layer.factor, layer.align_corners)
    return x.through(ops.upsample, layer.factor)


RULES = sequences.RULES | {
    "Activation": lambda layer, x: x.activated(layer.name, layer.alpha),
    "Add": merge(ops.add),
    "AvgPool": plain(ops.avg_pool, "size", "stride", "pad"),
    "BatchNorm": batch_norm,
    "Block": lambda layer, *xs: row(layer.layers, *xs),
    "Clip": plain(ops.clip, "low", "high"),
    "Concat": merge(ops.concat),
    "Conv": plain(ops.conv, "stride", "pad", "dilation", "groups"),
    "ConvTranspose": plain(ops.conv_transpose, "stride", "pad", "output_pad"),
    "Crop": plain(ops.crop, "cells"),
    "Dense": plain(ops.dense),
    "Divide": merge(ops.divide),
    "Dot": merge(ops.dot),
    "Dropout": lambda layer, x: noise.dropped(x, layer.rate),
    "Embedding": embedding,
    "Flatten": flatten,
    "Gather": plain(ops.gather, "indices"),
    "GaussianSample": gaussian_sample,
    "GlobalAvgPool": plain(ops.global_avg_pool),
    "GlobalMaxPool": plain(ops.global_max_pool),
    "GroupNorm": plain(ops.group_norm, "groups", "eps"),
    "LRN": plain(ops.lrn, "size", "alpha", "beta", "k"),
    "MaxPool": plain(ops.max_pool, "size", "stride", "pad"),
    "Maximum": merge(ops.maximum),
    "Maxout": plain(ops.maxout, "group"),
    "Multiply": merge(ops.multiply),
    "Normalize": normalize,
    "PReLU": plain(ops.prelu),
    "Pad": plain(ops.pad, "cells"),
    "RMSNorm": plain(ops.rms_norm, "eps"),
    "Rescale": plain(ops.affine, "scale", "offset"),
    "Reshape": plain(ops.reshape, "shape"),
    "Residual": residual,
    "Slice": plain(ops.channels, "start", "stop"),
    "Standardize": standardize,
    "Subtract": merge(ops.subtract),
    "TableEmbedding": table_embedding,
    "Unembedding": unembedding,
    "Upsample": upsample,
}
