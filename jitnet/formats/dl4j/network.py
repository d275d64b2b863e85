"""DL4J's layers and its flat weights as ours.

DL4J keeps channels first and we keep them last. Filters are transposed, and where an image is
flattened or made from a flat signal, the dense layer beside it has its weights reordered.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jitnet import layers, losses
from jitnet.formats import limits
from jitnet.formats.assembly import Assembly, Weights
from jitnet.formats.dl4j import input_shape, settings
from jitnet.formats.dl4j.settings import Typed, kind_of, typed
from jitnet.formats.reading import Record, field
from jitnet.layers.sliding import require_image, slide
from jitnet.net import Net
from jitnet.runtime import Floats, Ints
from jitnet.support import Shape, blaming


class Converter:
    """Goes through the layers once, taking each one's weights from the front of the vector."""

    def __init__(
        self, configuration: Any, weights: Floats, shape: Shape | None, notes: list[str]
    ) -> None:
        if field(configuration, "vertices", object, None) is not None:
            raise ValueError("it is a ComputationGraph; jitnet reads only a MultiLayerNetwork.")
        self._confs = field(configuration, "confs", list)
        limits.require_at_most(len(self._confs), limits.MOST_LAYERS, "layers")
        self._layers = [_known_layer(conf, number) for number, conf in enumerate(self._confs)]
        if not self._layers:
            raise ValueError("it has no layers.")
        self._preprocessors = _preprocessors(configuration, len(self._layers))
        shape = shape or input_shape.inferred(self._layers, self._preprocessors)
        self._assembly = Assembly(shape, weights.size)
        self._weights, self._notes = weights, notes
        self._before_1_0 = "useRegularization" in self._confs[0]
        self._order: Ints | None = None  # of a flattened image: DL4J's index for each of our cells
        self._loss: str | None = None

    def net(self) -> Net:
        for number, layer in enumerate(self._layers):
            with blaming(f"layer {number} ({layer.name})"):
                if number in self._preprocessors:
                    self._preprocess(self._preprocessors[number], kind_of(layer))
                first = len(self._assembly.layers)
                LAYERS[kind_of(layer)](self, layer.fields)
            for added, _ in self._assembly.layers[first:]:
                added.trainable = not _is_frozen(typed(self._confs[number]["layer"]))
        if self._order is not None:
            raise ValueError("it ends on an image flattened channels first, as no Net does.")
        if self._weights.size:
            raise ValueError(f"it has {self._weights.size:,} more weights than its layers take.")
        return self._assembly.net(self._loss, field(self._confs[0], "seed", int, 0) % 2**63)

    def _take(self, *shape: int) -> Floats:
        count = math.prod(shape)
        if count > self._weights.size:
            raise ValueError(f"it needs {count:,} more weights, and {self._weights.size:,} remain.")
        taken, self._weights = self._weights[:count], self._weights[count:]
        return taken.reshape(shape)

    # Between images and flat signals

    def _preprocess(self, preprocessor: Typed, next_kind: str) -> None:
        stated, shape = settings.image_shape(preprocessor), self._assembly.shape
        last = field(preprocessor.fields, "format", str, "NCHW") == "NHWC"
        if preprocessor.key(suffix="preprocessor") == "cnntofeedforward":
            if any(stated) and stated != shape:
                raise ValueError(f"it expects an image of {stated}, but gets {shape}.")
            if last or next_kind not in ("dense", "output"):  # those flatten for themselves
                self._flatten(last)
        elif len(shape) == 1:
            self._unflatten(stated, last)
        elif stated != shape:
            raise ValueError(f"it expects an image of {stated}, but gets {shape}.")
        elif not last and _channels_first_order(shape) is not None:
            self._notes.append(
                f"DL4J took flat rows, channels first. This net takes images of {shape}: pass "
                f"x.reshape(-1, {shape[2]}, {shape[0]}, {shape[1]}).transpose(0, 2, 3, 1)."
            )

    def _flatten(self, channels_last: bool) -> None:
        if len(self._assembly.shape) == 3:
            self._order = None if channels_last else _channels_first_order(self._assembly.shape)
            self._assembly.flatten()

    def _unflatten(self, shape: Shape, channels_last: bool) -> None:
        before = [
            (layer, weights)
            for layer, weights in self._assembly.layers
            if not isinstance(layer, layers.Activation | layers.Dropout)
        ]
        self._assembly.reshape(shape)
        order = None if channels_last else _channels_first_order(shape)
        if self._order is not None:
            raise ValueError("jitnet cannot make an image straight from a flattened one.")
        if order is not None:
            if not before or not isinstance(before[-1][0], layers.Dense):
                raise ValueError(f"only a dense layer's output can become an image of {shape}.")
            _, weights = before[-1]
            weights.update({name: values[..., order] for name, values in weights.items()})

    # Layers with weights

    def _dense(self, spec: Record) -> None:
        if field(spec, "hasLayerNorm", bool, False):
            raise ValueError("jitnet cannot read its layer norm, hasLayerNorm.")
        shape = self._assembly.shape
        order = _channels_first_order(shape) if len(shape) == 3 else self._order
        inputs, units = _inputs(spec, math.prod(shape)), field(spec, "nout", int)
        weights = self._add_weighted(spec, layers.Dense, units)
        matrix = self._take(units, inputs).T
        weights["W"] = matrix if order is None else matrix[order]
        weights |= self._bias(spec, units)
        self._order = None

    def _convolution(self, spec: Record) -> None:
        channels, filters = self._channels(spec), field(spec, "nout", int)
        window = settings.window(spec)
        weights = self._add_weighted(spec, layers.Conv, filters, **window._asdict())
        weights |= self._bias(spec, filters)
        weights["W"] = self._take(filters, channels, *window.size).transpose(2, 3, 1, 0)

    def _depthwise(self, spec: Record) -> None:
        channels, window = self._channels(spec), settings.window(spec)
        filters = channels * field(spec, "depthMultiplier", int, 1)
        options = window._asdict() | {"groups": channels}
        weights = self._add_weighted(spec, layers.Conv, filters, **options)
        weights |= self._bias(spec, filters)
        weights["W"] = self._take(*window.size, 1, filters)

    def _separable(self, spec: Record) -> None:
        channels, window = self._channels(spec), settings.window(spec)
        copies, filters = field(spec, "depthMultiplier", int, 1), field(spec, "nout", int)
        self._dropout(spec)
        first = layers.Conv(channels * copies, **window._asdict(), groups=channels, bias=False)
        depthwise = self._assembly.add(first)
        no_dropout = spec | {"dropOut": None, "idropout": None}
        pointwise = self._add_weighted(no_dropout, layers.Conv, filters, size=1)
        pointwise |= self._bias(spec, filters)
        taps = self._take(copies, channels, *window.size).transpose(2, 3, 1, 0)
        depthwise["W"] = taps.reshape(*window.size, 1, channels * copies)
        pointwise["W"] = self._take(filters, channels * copies, 1, 1).transpose(2, 3, 1, 0)

    def _channels(self, spec: Record) -> int:
        return _inputs(spec, require_image(self._assembly.shape)[2])

    def _add_weighted(self, spec: Record, cls: type, outputs: int, **options: Any) -> Weights:
        self._dropout(spec)
        activation, bias = settings.activation(spec), field(spec, "hasBias", bool, True)
        own = activation.name if activation.alpha is None else None
        name = None if own == "identity" else own
        weights = self._assembly.add(cls(outputs, activation=name, bias=bias, **options))
        if own is None:
            self._assembly.add(activation)
        return weights

    def _bias(self, spec: Record, size: int) -> Weights:
        return {"b": self._take(size)} if field(spec, "hasBias", bool, True) else {}

    # Layers without

    def _dropout(self, spec: Record) -> None:
        """A layer's dropout acts on its input, and its number is the share that is kept."""
        kept = settings.number(spec, "dropOut")
        if spec.get("idropout") is not None:
            dropout = typed(spec["idropout"])
            if dropout.key() != "dropout":
                self._notes.append(f"{dropout.name} is left out, which changes only training.")
                return
            kept = settings.number(dropout.fields, "p")
        if kept and kept != 1:
            self._assembly.add(layers.Dropout(round(1 - kept, 12)))

    def _activation(self, spec: Record) -> None:
        activation = settings.activation(spec)
        if activation.name != "identity":
            self._assembly.add(activation)

    def _subsampling(self, spec: Record) -> None:
        size, stride, dilation, pad = settings.window(spec)
        if dilation != (1, 1):
            raise ValueError(f"jitnet's pools have no dilation, and this one's is {dilation}.")
        averages = _averages(spec)
        # Our pools ignore their padding. DL4J's took it for zeros: its maximum before 1.0, and
        # its average until a file could say otherwise.
        counted = field(spec, "avgPoolIncludePadInDivisor", bool, True)
        if counted if averages else self._before_1_0:
            _, margins = slide(self._assembly.shape, size, stride, pad)
            pad = (0, 0), (0, 0)
            if margins != pad:
                self._assembly.add(layers.Pad(margins))
        pool = layers.AvgPool if averages else layers.MaxPool
        self._assembly.add(pool(size, stride=stride, pad=pad))

    def _global_pooling(self, spec: Record) -> None:
        height, width, depth = require_image(self._assembly.shape)
        if (axes := field(spec, "poolingDimensions", list, [2, 3])) != [2, 3]:
            raise ValueError(f"jitnet pools only over height and width, not over axes {axes}.")
        average = _averages(spec)
        self._assembly.add(layers.GlobalAvgPool() if average else layers.MaxPool((height, width)))
        collapsed = field(spec, "collapseDimensions", bool, True)
        self._assembly.reshape((depth,) if collapsed else (1, 1, depth))

    def _padding(self, spec: Record) -> None:
        self._assembly.add(layers.Pad(settings.margins(spec, "padding")))

    def _cropping(self, spec: Record) -> None:
        self._assembly.add(layers.Crop(settings.margins(spec, "cropping")))

    def _upsampling(self, spec: Record) -> None:
        self._assembly.add(layers.Upsample(settings.upsampling(spec)))

    # The ends

    def _output(self, spec: Record) -> None:
        self._dense(spec)
        self._choose_loss(spec)

    def _loss_layer(self, spec: Record) -> None:
        self._activation(spec)
        self._choose_loss(spec)

    def _choose_loss(self, spec: Record) -> None:
        """Our cross-entropies bring their activation, so they serve only where DL4J had it too."""
        function = typed(spec.get("lossFn") or field(spec, "lossFunction", str))
        name = settings.LOSSES.get(function.key(prefix="loss"))
        activation = settings.activation(spec).name
        self._loss = name if name and losses.NAMED[name]._link in (None, activation) else None
        if self._loss is None:
            self._notes.append(
                f"jitnet has no loss like {function.name} after {activation}. The net predicts, "
                "and to train it you must choose one: Net(net.input_shape, net.layers, loss=...)."
            )
        elif function.fields.get("weights") is not None:
            self._notes.append("its loss has weights, which are left out; see fit's class_weight.")


LAYERS: dict[str, Callable[[Converter, Record], None]] = {
    "dense": Converter._dense,
    "output": Converter._output,
    "loss": Converter._loss_layer,
    "cnnloss": Converter._loss_layer,
    "convolution": Converter._convolution,
    "depthwiseconvolution2d": Converter._depthwise,
    "separableconvolution2d": Converter._separable,
    "subsampling": Converter._subsampling,
    "globalpooling": Converter._global_pooling,
    "zeropadding": Converter._padding,
    "cropping2d": Converter._cropping,
    "upsampling2d": Converter._upsampling,
    "activation": Converter._activation,
    "dropout": Converter._dropout,
}


def _is_frozen(layer: Typed) -> bool:
    return kind_of(layer) == "frozen"


def _known_layer(conf: Any, number: int) -> Typed:
    with blaming(f"layer {number}"):
        layer = typed(field(conf, "layer", dict))
        if _is_frozen(layer):
            layer = typed(field(layer.fields, "layer", dict))
        if kind_of(layer) not in LAYERS:
            raise ValueError(f"jitnet cannot read the layer type {layer.name}.")
    return layer


def _preprocessors(configuration: Record, count: int) -> dict[int, Typed]:
    found = {}
    for key, value in field(configuration, "inputPreProcessors", dict, {}).items():
        preprocessor = typed(value)
        if preprocessor.key(suffix="preprocessor") not in ("cnntofeedforward", "feedforwardtocnn"):
            raise ValueError(
                f"layer {key}: jitnet cannot read the preprocessor {preprocessor.name}."
            )
        if not (key.isdecimal() and int(key) < count):
            raise ValueError(f"it has a preprocessor for layer {key!r}, but {count} layers.")
        found[int(key)] = preprocessor
    return found


def _inputs(spec: Record, actual: int) -> int:
    if (stated := field(spec, "nin", int)) != actual:
        raise ValueError(f"its nin is {stated}, but the net's shapes make it {actual}.")
    return actual


def _averages(spec: Record) -> bool:
    kind = field(spec, "poolingType", str)
    if kind not in ("MAX", "AVG"):
        raise ValueError(f"jitnet has no {kind} pooling.")
    return bool(kind == "AVG")


def _channels_first_order(shape: Shape) -> Ints | None:
    """Return where DL4J flattens each of our cells to, or None if it is the same place."""
    height, width, depth = shape
    if depth == 1 or height * width == 1:
        return None
    return np.arange(height * width * depth).reshape(depth, height * width).T.ravel()
