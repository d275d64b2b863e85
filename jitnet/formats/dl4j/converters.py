"""A function for each kind of DL4J's vertices, which adds our layers and takes their weights."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jitnet import layers, losses
from jitnet.formats.builder import Arrays
from jitnet.formats.dl4j import conversion, settings
from jitnet.formats.dl4j.conversion import Activations, Conversion, flat_order, flattened, shaped
from jitnet.formats.dl4j.description import FOLD, RECURRENT, UNFOLD, Vertex
from jitnet.formats.reading import Record, as_weights, field, require_stated
from jitnet.graph import VARYING
from jitnet.kernels.normalize import SHORTEST
from jitnet.layers.resize import slide
from jitnet.support import arguments
from jitnet.support.arguments import SMALLEST_FLOAT


def stated_inputs(spec: Record, actual: int) -> int:
    require_stated(spec, "nin", actual)
    return actual


# Dense layers and embeddings, and the output layers with their losses


def dense(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    settings.require_no_layer_norm(vertex.spec)
    order = flat_order(x.spec.shape, x.channels_last) if x.form == "image" else x.order
    inputs, units = stated_inputs(vertex.spec, x.spec.size), field(vertex.spec, "nout", int)
    y, weights = c.weighted(vertex, c.dropout(vertex, x), layers.Dense, units)
    matrix = c.take(units, inputs).T
    weights["W"] = matrix if order is None else matrix[order]
    weights |= c.bias(vertex.spec, units)
    return y._replace(order=None)


def embedding(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """The bias becomes part of every row."""
    if not x.spec.ids:
        raise ValueError("jitnet can look up only an input of the net that nothing else reads.")
    ids, width = stated_inputs(vertex.spec, x.spec.ids), field(vertex.spec, "nout", int)
    y = c.add(layers.Embedding(width), x)
    c.weights(y)["W"] = c.take(width, ids).T + c.bias(vertex.spec, width).get("b", 0)
    if vertex.kind == "embeddingsequence":
        y = y._replace(channels_last=settings.channels_last(vertex.spec), folded=False)
    return c.activation(vertex, y)


def output(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    return dense(c, vertex, x)._replace(loss=_loss(c, vertex))


def loss_layer(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    return c.activation(vertex, x)._replace(loss=_loss(c, vertex))


def output_of_steps(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    convert = output if vertex.kind == "rnnoutput" else loss_layer
    return convert(c, vertex, x._replace(folded=True))._replace(folded=False)


def _loss(c: Conversion, vertex: Vertex) -> str | None:
    """Our cross-entropies bring their activation, so they serve only where DL4J had it too."""
    function = settings.typed(vertex.spec.get("lossFn") or field(vertex.spec, "lossFunction", str))
    name = settings.LOSSES.get(function.key(prefix="loss"))
    activation = settings.activation(vertex.spec).name
    if name is None or losses.NAMED[name]._link not in (None, activation):
        note_lost_loss(c, f"{function.name} after {activation}")
        return None
    if function.fields.get("weights") is not None:
        note_lost_loss(c, f"{function.name} with weights (for classes, fit has class_weight)")
        return None
    return name


def note_lost_loss(c: Conversion, described: str) -> None:
    c.notes.append(
        f"jitnet has no loss like {described}. The net predicts, and to train it you must "
        "choose one: Net.from_graph(net.inputs, net.outputs, loss=...)."
    )


# Images


def convolution(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    channels, window = stated_inputs(vertex.spec, x.spec.depth), settings.window(vertex.spec)
    if is_depthwise := vertex.kind == "depthwiseconvolution2d":
        filters = channels * field(vertex.spec, "depthMultiplier", int, 1)
    else:
        filters = field(vertex.spec, "nout", int)
    options = window._asdict() | {"groups": channels if is_depthwise else 1}
    y, weights = c.weighted(vertex, c.dropout(vertex, x), layers.Conv, filters, **options)
    weights |= c.bias(vertex.spec, filters)
    if is_depthwise:
        weights["W"] = c.take(*window.size, 1, filters)
    else:
        weights["W"] = c.take(filters, channels, *window.size).transpose(2, 3, 1, 0)
    return y


def separable(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    channels, window = stated_inputs(vertex.spec, x.spec.depth), settings.window(vertex.spec)
    copies, filters = field(vertex.spec, "depthMultiplier", int, 1), field(vertex.spec, "nout", int)
    first = layers.Conv(channels * copies, **window._asdict(), groups=channels, bias=False)
    between = c.add(first, c.dropout(vertex, x))
    y, pointwise = c.weighted(vertex, between, layers.Conv, filters, size=1)
    pointwise |= c.bias(vertex.spec, filters)
    taps = c.take(copies, channels, *window.size).transpose(2, 3, 1, 0)
    c.weights(between)["W"] = taps.reshape(*window.size, 1, channels * copies)
    pointwise["W"] = c.take(filters, channels * copies, 1, 1).transpose(2, 3, 1, 0)
    return y


# Norms


NOTICEABLE = 1e-4  # as a share of a variance


def batch_norm(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """DL4J ignores this layer's activation."""
    spec, depth = vertex.spec, x.spec.depth
    x.require(x.form, settings.channels_last(spec))
    require_stated(spec, "nout", depth)
    is_locked = field(spec, "lockGammaBeta", bool, False)
    *learned, mean, variance = c.take(2 if is_locked else 4, depth)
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
    y = c.add(layers.BatchNorm(momentum=momentum, eps=eps or SMALLEST_FLOAT), x)
    if is_locked:
        y.value._layer.lr_multiplier = 0.0
    c.weights(y).update(gamma=gamma, beta=beta, mean=mean, var=variance)
    return y


def local_response(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """DL4J sums over n // 2 channels to each side, and we take a mean."""
    n, alpha, beta, k = (field(vertex.spec, key, float) for key in ("n", "alpha", "beta", "k"))
    size = int(n) // 2 * 2 + 1
    return c.add(layers.LRN(size, alpha=alpha * size, beta=beta, k=k), x)


# Pools


WAYS = {"MAX": "max", "AVG": "mean", "SUM": "sum"}


def _way(vertex: Vertex, *known: str) -> str:
    if (kind := field(vertex.spec, "poolingType", str)) not in known:
        raise ValueError(f"jitnet has no {kind} pooling.")
    return WAYS[kind]


def _pool_settings(c: Conversion, vertex: Vertex, dilation: tuple[int, int]) -> tuple[str, bool]:
    """Return a pool's way, and whether it counts its padding, which our pools ignore.

    DL4J's took it for zeros: its maximum before 1.0, and its average unless a file says otherwise.
    """
    if dilation != (1, 1):
        raise ValueError(f"jitnet's pools have no dilation, and this one's is {dilation}.")
    way = _way(vertex, "MAX", "AVG")
    counted = field(vertex.spec, "avgPoolIncludePadInDivisor", bool, True)
    return way, counted if way == "mean" else c.before_1_0


def pool(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    size, stride, dilation, pad = settings.window(vertex.spec)
    way, counts_padding = _pool_settings(c, vertex, dilation)
    if counts_padding:
        _, margins = slide(x.spec.shape, size, stride, pad)
        pad = (0, 0), (0, 0)
        if margins != pad:
            x = c.add(layers.Pad(margins), x)
    kind = layers.AvgPool if way == "mean" else layers.MaxPool
    return c.add(kind(size, stride=stride, pad=pad), x)


def pool_1d(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    (size, _), (stride, _), dilation, margins = settings.window_of_steps(vertex.spec)
    way, counts_padding = _pool_settings(c, vertex, dilation)
    pad = margins if isinstance(margins, str) else margins[0]
    if counts_padding:
        ends = _same_ends(x, size, stride) if isinstance(pad, str) else pad
        x, pad = c.add(layers.Pad1D(ends), x) if any(ends) else x, (0, 0)
    kind = layers.AvgPool1D if way == "mean" else layers.MaxPool1D
    return c.add(kind(size, stride=stride, pad=pad), x)


def _same_ends(x: Activations, size: int, stride: int) -> tuple[int, int]:
    if stride == 1 or size <= 2:  # the windows then start where they do for any length
        return (size - 1) // 2, size // 2
    if x.spec.steps == VARYING:
        raise ValueError("its zeros depend on the length; pass input_shape=(steps, features).")
    return slide((x.spec.steps, 1, 1), (size, 1), (stride, 1), "same")[1][0]


def global_pool(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    x.require("sequence" if x.spec.steps else "image")
    way, usual = _way(vertex, *WAYS), [2] if x.spec.steps else [2, 3]
    axes = field(vertex.spec, "poolingDimensions", list, usual)
    if axes != [axis - x.channels_last for axis in usual]:
        raise ValueError(f"jitnet pools only over time or height and width, not over axes {axes}.")
    collapsed, depth = field(vertex.spec, "collapseDimensions", bool, True), x.spec.depth
    if x.spec.steps:
        y = c.add(layers.SequencePool(way), x)
        return y if collapsed else shaped(c, y, (1, depth), x.channels_last)
    height, width, _ = x.spec.shape
    y = c.add(layers.MaxPool((height, width)) if way == "max" else layers.GlobalAvgPool(), x)
    if way == "sum":
        y = c.add(layers.Rescale(x.spec.pixels), y)
    shape = (depth,) if collapsed else (1, 1, depth)
    return y if y.spec.shape == shape else c.add(layers.Reshape(shape), y)


# Sequences


# DL4J's blocks are candidate, forget, output and input, and its peepholes forget, output and input.
GATES, PEEPHOLES = [3, 1, 0, 2], [2, 0, 1]


def recurrent(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    settings.require_no_layer_norm(vertex.spec)
    inputs, units = stated_inputs(vertex.spec, x.spec.depth), field(vertex.spec, "nout", int)
    activation = _function(vertex, "activationFn")
    options: dict[str, Any] = {"activation": activation, "sequences": not vertex.last_step}
    options["bidirectional"] = bool(vertex.mode)
    peepholes = vertex.kind.startswith("graves")
    layer: layers.Layer
    if vertex.kind == "simplernn":
        layer, functions = layers.RNN(units, **options), [activation]
    elif activation == "hardsigmoid":  # no weight comes between it and the memory
        raise ValueError("jitnet's LSTM has DL4J's hardsigmoid only for its gates.")
    else:
        is_stated = vertex.spec.get("gateActivationFn")
        gate = _function(vertex, "gateActivationFn") if is_stated else "sigmoid"
        layer = layers.LSTM(units, gate_activation=gate, peepholes=peepholes, **options)
        functions = [gate, gate, activation, gate]
    y = c.add(layer, c.dropout(vertex, x))
    scales = [conversion.HARD_SIGMOID_SCALE if name == "hardsigmoid" else 1.0 for name in functions]
    ways = [_direction(c, inputs, units, scales, peepholes) for _ in range(1 + bool(vertex.mode))]
    for name in ways[0]:
        axis = 1 if name == "W" else 0
        c.weights(y)[name] = as_weights(np.concatenate([way[name] for way in ways], axis))
    return _joined(c, vertex.mode, y, units) if vertex.mode else y


def _function(vertex: Vertex, key: str) -> str:
    function = settings.activation(vertex.spec, key)
    if function.alpha is not None:
        raise ValueError(f"jitnet's recurrent layers have no {function!r}.")
    return function.name


def _direction(
    c: Conversion, inputs: int, units: int, scales: list[float], peepholes: bool
) -> Arrays:
    """Take one direction's weights. `scales` has a factor for each of our gates."""
    gates = GATES if len(scales) > 1 else [0]

    def columns(rows: int) -> Any:
        blocks = c.take(len(gates), units, rows)[gates] * np.reshape(scales, (-1, 1, 1))
        return blocks.reshape(-1, rows).T

    weights = {"W": columns(inputs), "U": columns(units)}
    if peepholes:
        weights["P"] = np.float64(c.take(3, units)[PEEPHOLES]).ravel() * scales[0]
    return weights | {"b": columns(1)[0]}


def _joined(c: Conversion, mode: str, y: Activations, units: int) -> Activations:
    if arguments.choice(mode, "mode", ["CONCAT", "ADD", "MUL", "AVERAGE"]) == "CONCAT":
        return y
    halves = c.add(layers.Slice(0, units), y), c.add(layers.Slice(units, None), y)
    joined = c.add(layers.Multiply() if mode == "MUL" else layers.Add(), *halves)
    return c.add(layers.Rescale(0.5), joined) if mode == "AVERAGE" else joined


def convolution_1d(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    features, filters = stated_inputs(vertex.spec, x.spec.depth), field(vertex.spec, "nout", int)
    (size, _), (stride, _), (dilation, _), pad = settings.window_of_steps(vertex.spec, causal=True)
    options: dict[str, Any] = {"size": size, "stride": stride, "dilation": dilation}
    options["pad"] = pad if isinstance(pad, str) else pad[0]
    y, weights = c.weighted(vertex, c.dropout(vertex, x), layers.Conv1D, filters, **options)
    weights |= c.bias(vertex.spec, filters)
    weights["W"] = c.take(filters, features, size).T
    return y


def last_step(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    # DL4J's vertex knows only NCW. The wrapper, which has no settings here, follows its layer.
    x.require("sequence", False if vertex.spec else None)
    return c.add(layers.SequencePool("last"), x)


def duplicate(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """A merge gives a flat value to every step. The feature that it is merged with then goes."""
    x.require("flat")
    steps = c.add(layers.Slice(0, 1), c.as_long_as(field(vertex.spec, "inputName", str)))
    return c.add(layers.Slice(1, None), c.add(layers.Concat(), steps, x))


# Vertices that join, cut or scale


OPERATIONS: dict[str, type[layers.Layer]] = {
    "Add": layers.Add,
    "Average": layers.Add,
    "Max": layers.Maximum,
    "Product": layers.Multiply,
    "Subtract": layers.Subtract,
}


def merge(c: Conversion, vertex: Vertex, x: Activations, *others: Activations) -> Activations:
    axis = field(vertex.spec, "mergeAxis", int, 1)
    if x.form != "flat" and axis not in ((len(x.value.shape), -1) if x.channels_last else (1,)):
        raise ValueError(f"jitnet joins only along the channels, not along axis {axis}.")
    return c.add(layers.Concat(), x, *others) if others else x


def element_wise(
    c: Conversion, vertex: Vertex, x: Activations, *others: Activations
) -> Activations:
    operation = arguments.choice(field(vertex.spec, "op", str), "op", OPERATIONS)
    if not others:
        return x
    y = c.add(OPERATIONS[operation](), x, *others)
    return c.add(layers.Rescale(1 / (1 + len(others))), y) if operation == "Average" else y


def distance(c: Conversion, vertex: Vertex, x: Activations, *others: Activations) -> Activations:
    """A vector's length is its dot product with its own direction."""
    difference = flattened(c, c.add(layers.Subtract(), x, *others))._replace(order=None)
    return c.add(layers.Dot(), difference, c.add(layers.Normalize(), difference))


def subset(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    x.require(x.form, False)
    first, last = (
        arguments.whole(field(vertex.spec, key, int), key, least=0) for key in ("from", "to")
    )
    return c.add(layers.Slice(first, last + 1), x)


def normalize(c: Conversion, vertex: Vertex, x: Activations) -> Activations:
    """x / max(its length, eps), over a whole sample."""
    axes = field(vertex.spec, "dimension", list, [])
    if x.form == "sequence" or axes not in ([], list(range(1, 1 + len(x.spec.shape)))):
        raise ValueError("jitnet gives unit length only to a whole row or image.")
    eps = arguments.real(field(vertex.spec, "eps", float, 1e-8), "eps", least=SHORTEST)
    y = c.add(layers.Rescale(SHORTEST / eps), flattened(c, x))  # our least length is now DL4J's
    y = c.add(layers.Normalize(), y)._replace(order=None)
    return c.add(layers.Reshape(x.spec.shape), y) if x.form == "image" else y


# Every kind that can be read


Converter: TypeAlias = Callable[..., Activations]  # takes a Conversion, a Vertex and inputs
Converters: TypeAlias = dict[str, Converter]


def plain(layer_for: Callable[[Record], layers.Layer]) -> Converter:
    """For a vertex that is one layer without weights, made from its settings."""
    return lambda c, vertex, x: c.add(layer_for(vertex.spec), x)


OF_IMAGES: Converters = {
    "cnnloss": loss_layer,
    "convolution": convolution,
    "cropping2d": plain(lambda spec: layers.Crop(settings.margins(spec, "cropping"))),
    "depthwiseconvolution2d": convolution,
    "localresponsenormalization": local_response,
    "poolhelpervertex": plain(lambda spec: layers.Crop(((1, 0), (1, 0)))),
    "separableconvolution2d": separable,
    "subsampling": pool,
    "upsampling2d": plain(lambda spec: layers.Upsample(settings.upsampling(spec))),
    "zeropadding": plain(lambda spec: layers.Pad(settings.margins(spec, "padding"))),
}
OF_SEQUENCES: Converters = {
    **dict.fromkeys(RECURRENT, recurrent),
    "convolution1d": convolution_1d,
    "cropping1d": plain(lambda spec: layers.Crop1D(settings.ends(spec, "cropping"))),
    "reversetimeseriesvertex": plain(lambda spec: layers.Reverse()),
    "rnnloss": output_of_steps,
    "rnnoutput": output_of_steps,
    "subsampling1d": pool_1d,
    "zeropadding1d": plain(lambda spec: layers.Pad1D(settings.ends(spec, "padding"))),
}
# These can take a flat value whose cells are in another order than DL4J's.
OF_ANY_ORDER: Converters = {
    "activation": Conversion.activation,
    "dense": dense,
    "dropout": Conversion.dropout,
    "output": output,
    "cnntofeedforwardpreprocessor": conversion.image_to_flat,
    "feedforwardtocnnpreprocessor": conversion.flat_to_image,
    "tensorflowcnntofeedforwardpreprocessor": conversion.image_to_flat,
}
# These are also told how their result is read.
RESHAPES: Converters = dict.fromkeys(("reshapepreprocessor", "reshapevertex"), conversion.reshape)
OF_SEVERAL: Converters = {
    "elementwisevertex": element_wise,
    "l2vertex": distance,
    "mergevertex": merge,
}
CONVERTERS: Converters = {
    **OF_IMAGES,
    **OF_SEQUENCES,
    **OF_ANY_ORDER,
    **RESHAPES,
    **OF_SEVERAL,
    "batchnormalization": batch_norm,
    "embedding": embedding,
    "embeddingsequence": embedding,
    "globalpooling": global_pool,
    "loss": loss_layer,
    "repeatvector": conversion.repeat,
    FOLD: conversion.fold,
    UNFOLD: conversion.unfold,
    "cnntornnpreprocessor": conversion.unfold,
    "kerasflattenrnnpreprocessor": lambda c, vertex, x: flattened(c, x),
    "duplicatetotimeseriesvertex": duplicate,
    "l2normalizevertex": normalize,
    "lasttimestepvertex": last_step,
    "scalevertex": plain(lambda spec: layers.Rescale(field(spec, "scaleFactor", float))),
    "shiftvertex": plain(lambda spec: layers.Rescale(1, field(spec, "shiftFactor", float))),
    "subsetvertex": subset,
}
FORMS = dict.fromkeys(OF_IMAGES, "image") | dict.fromkeys(OF_SEQUENCES, "sequence")
