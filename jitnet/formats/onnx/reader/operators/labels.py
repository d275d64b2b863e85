"""What scikit-learn's exporter puts around a net: its scaler, and the labels of its classes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jitnet.formats.onnx.reader.idioms import idiom
from jitnet.formats.onnx.reader.node import Node, operator
from jitnet.formats.onnx.reader.operators.arithmetic import multiplied, subtracted
from jitnet.formats.onnx.reader.source import Source
from jitnet.formats.onnx.reader.tensor import Tensor, constant


class Likeliest(NamedTuple):
    """The label of the largest score, which `classify` gives."""

    scores: Tensor
    labels: Any = None

    def is_of(self, y: Tensor) -> bool:
        return y.source is self.scores.source and np.array_equal(y.cells, self.scores.cells)

    def __str__(self) -> str:
        return "the number of the largest score"


@operator("ArgMax")
def _likeliest(node: Node) -> Tensor:
    x, axis = node[0], node[0].axis(node.attribute("axis"))
    x.require_fixed(axis)
    channels = x.rank - 1 if x.channels is None else x.channels
    if axis != channels or not isinstance(x.source, Source):
        raise ValueError("jitnet finds the largest only among the channels of a layer's result.")
    y = replace(x.taken([0], axis), source=Likeliest(x))
    return y if node.attribute("keepdims") else y.squeezed(axis)


@idiom(("ai.onnx.ml.ArrayFeatureExtractor", "labels", "index"))
def _labelled(labels: Tensor, index: Tensor) -> Tensor | None:
    if not (labels.is_constant and isinstance(index.source, Likeliest)):
        return None
    y = replace(index, source=index.source._replace(labels=labels.cells.tolist()))
    return y.reshaped([1, np.prod(y.shape, dtype=object)])


@operator("ai.onnx.ml.ZipMap")
def _by_label(node: Node) -> Tensor:
    node.ignore("classlabels_int64s", "classlabels_strings")
    return node[0]


@operator("ai.onnx.ml.Scaler")
def _scaler(node: Node) -> Tensor:
    offset, scale = (constant(np.float32(node.attribute(name))) for name in ("offset", "scale"))
    return multiplied(subtracted(node[0], offset), scale)
