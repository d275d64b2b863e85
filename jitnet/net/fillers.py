"""What stands at the padding of a pretrained model's results, so that no decision falls on it."""

from typing import Any

import numpy as np

from jitnet.data import Array, Head
from jitnet.layers import (
    Activation,
    Add,
    Concat,
    Dense,
    Dropout,
    Layer,
    Rescale,
    Slice,
    Unembedding,
)
from jitnet.layers.gather import Gather
from jitnet.net.wiring import Wiring

LOWEST_SCORE = -1e18  # its square is finite in float32, so a mask's 0 still takes it out
KEEPING_SCORES = Add, Concat, Dropout, Gather, Rescale, Slice


def output_filler(wiring: Wiring, name: str, head: Head) -> float:
    """No probability is below 0, and hidden states are added up. Scores may be negative."""
    if head.link:
        return 0.0
    return LOWEST_SCORE if head.loss or _are_scores(wiring, wiring.outputs[name]) else 0.0


def _are_scores(wiring: Wiring, value: int) -> bool:
    """Follow a value back, to see whether all of it was read out by plain products."""
    waiting = {value}
    while waiting:
        waiting.remove(value := max(waiting))
        if value < len(wiring.inputs):
            return False
        number, *sources = wiring.calls[value - len(wiring.inputs)]
        layer = wiring.layers[number]
        if isinstance(layer, KEEPING_SCORES):
            waiting.update(sources)
        elif not _reads_out(layer):
            return False
    return True


def _reads_out(layer: Layer) -> bool:
    if isinstance(layer, Dense):
        return layer.activation in (None, "log_softmax")
    return (
        layer.name == "log_softmax"
        if isinstance(layer, Activation)
        else isinstance(layer, Unembedding)
    )


def with_label_filler(labels: Array, head: Head) -> tuple[Array, Any]:
    """Return something that is no class, and the labels in a type that can hold it too."""
    classes, kind = head.classes or (), labels.dtype.kind
    if kind in "if":
        return labels, min(map(labels.dtype.type, classes)) - 1 if -1 in classes else -1
    if kind in "SU" and (empty := labels.dtype.type()) not in classes:
        return labels, empty
    return labels.astype(np.object_), None
