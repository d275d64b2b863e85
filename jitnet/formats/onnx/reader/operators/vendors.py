"""Operators that are not ONNX's own: scikit-learn's scaler and labels, and what ONNX Runtime's
optimiser makes of a Conv or Gemm and the activation after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats.onnx.reader.node import OnnxNode, idiom, operator
from jitnet.formats.onnx.reader.operators.activations import hard_sigmoid
from jitnet.formats.onnx.reader.operators.arithmetic import (
    activated,
    added,
    clipped,
    multiplied,
    subtracted,
)
from jitnet.formats.onnx.reader.operators.products import gemm
from jitnet.formats.onnx.reader.operators.windows import conv
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tracked import Tracked, constant


class Likeliest(NamedTuple):
    """The label of the largest score, which `classify` gives."""

    scores: Tracked
    labels: Any = None
    what: str = "the number of the largest score"


@operator("ArgMax")
def _likeliest(node: OnnxNode) -> Tracked:
    x, axis = node[0], node[0].axis(node.attribute("axis"))
    x.require_fixed(axis)
    channels = x.rank - 1 if x.channels is None else x.channels
    if axis != channels or not isinstance(x.source, Source):
        raise ValueError("jitnet finds the largest only among the channels of a layer's result.")
    y = replace(x.taken([0], axis), source=Likeliest(x))
    return y if node.attribute("keepdims") else y.squeezed(axis)


@idiom(("ai.onnx.ml.ArrayFeatureExtractor", "labels", "index"))
def _labelled(labels: Tracked, index: Tracked) -> Tracked | None:
    if not (labels.is_constant and isinstance(index.source, Likeliest)):
        return None
    y = replace(index, source=index.source._replace(labels=labels.array.tolist()))
    return y.reshaped([1, np.prod(y.shape, dtype=object)])


@operator("ai.onnx.ml.ZipMap")
def _by_label(node: OnnxNode) -> Tracked:
    node.ignore("classlabels_int64s", "classlabels_strings")
    return node[0]


@operator("ai.onnx.ml.Scaler")
def _scaler(node: OnnxNode) -> Tracked:
    offset, scale = (constant(np.float32(node.attribute(name))) for name in ("offset", "scale"))
    return multiplied(subtracted(node[0], offset), scale)


def _finished(node: OnnxNode, y: Tracked, numbers: Sequence[float]) -> Tracked:
    with_numbers: dict[str, Callable[..., Tracked]] = {"Clip": clipped, "HardSigmoid": hard_sigmoid}
    name = node.choice("activation", [*with_numbers, "LeakyRelu", "Relu", "Sigmoid", "Tanh"])
    if name == "LeakyRelu":
        return activated(y, "leaky_relu", numbers[0])
    return with_numbers[name](y, *numbers) if name in with_numbers else activated(y, name.lower())


@operator("com.microsoft.FusedConv")
def _fused_conv(node: OnnxNode) -> Tracked:
    node.defaults["auto_pad"] = "NOTSET"
    y = conv(node) if (other := node.optional(3)) is None else added(conv(node), other)
    return _finished(node, y, node.attribute("activation_params", []))


@operator("com.microsoft.FusedGemm")
def _fused_gemm(node: OnnxNode) -> Tracked:
    node.defaults.update(alpha=1, beta=1)
    numbers = (node.attribute(f"activation_{name}") for name in ("alpha", "beta"))
    return _finished(node, gemm(node), [each for each in numbers if each is not None])
