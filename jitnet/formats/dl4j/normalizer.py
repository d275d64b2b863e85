"""`normalizer.bin`: how a model's author scaled its inputs, and perhaps its labels."""

import struct
from typing import IO, Any, NamedTuple

import numpy as np

from jitnet import layers, losses
from jitnet.formats.dl4j import nd4j
from jitnet.formats.dl4j.builder import Builder, Signal
from jitnet.formats.dl4j.dense import note_lost_loss
from jitnet.formats.dl4j.reshaping import flattened
from jitnet.formats.reading import as_weights
from jitnet.runtime import Floats

HEADER = b"\x00\x0aNORMALIZER\x00\x00\x00\x01"  # a Java string, and the version
KINDS = "STANDARDIZE", "MIN_MAX", "IMAGE_MIN_MAX", "MULTI_STANDARDIZE", "MULTI_MIN_MAX"
LEAST_SPREAD = 1e-5  # ND4J's floor for a deviation or a range
ADVICE = "Remove it from the zip, and scale the data yourself."


class Scaling(NamedTuple):
    """(x - origin) / unit + start"""

    origin: Floats
    unit: Floats
    start: float


class Normalizer(NamedTuple):
    inputs: list[Scaling]
    labels: list[Scaling]


def read(stream: IO[bytes], size: int) -> Normalizer:
    def numbers(layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, nd4j.read_exactly(stream, struct.calcsize(layout)))

    def scaling(target: tuple[float, ...] | None) -> Scaling:
        origin, other = (as_weights(nd4j.next_array(stream, size)).ravel() for _ in range(2))
        if origin.size != other.size:
            raise ValueError(f"it pairs {origin.size:,} values with {other.size:,}.")
        if target is None:
            return Scaling(origin, np.maximum(other, LEAST_SPREAD), 0.0)
        low, high = target
        spread = np.maximum(other.astype(np.float64) - origin, LEAST_SPREAD)
        return Scaling(origin, as_weights(spread / max(high - low, LEAST_SPREAD)), low)

    if stream.read(len(HEADER)) != HEADER:
        raise ValueError(f"it is damaged, or a Java object as DL4J wrote before 0.9. {ADVICE}")
    if (kind := nd4j.read_text(stream)) not in KINDS:
        raise ValueError(f"jitnet cannot read a normaliser of the kind {kind[:20]!r}. {ADVICE}")
    if kind == "IMAGE_MIN_MAX":
        low, high, brightest = numbers(">ddd")
        if not low < high:
            raise ValueError(f"it scales pixels to the empty range from {low} to {high}.")
        found = Normalizer([Scaling(as_weights(0), as_weights(brightest / (high - low)), low)], [])
    else:
        (scales_labels,) = numbers(">?")
        inputs, labels = numbers(">ii") if kind.startswith("MULTI") else (1, 1)
        if inputs < 1 or (scales_labels and labels < 1):
            raise ValueError("it has statistics for no input, or for no label that it scales.")
        target = numbers(">dd") if kind.endswith("MIN_MAX") else None
        counts = inputs, labels * scales_labels
        found = Normalizer(*([scaling(target) for _ in range(count)] for count in counts))
    if stream.read(1):
        raise ValueError("it goes on after its last value.")
    return found


def _require_fit(x: Signal, scaling: Scaling) -> None:
    """Statistics are for DL4J's second axis, unless one number serves everything."""
    if scaling.origin.ndim:
        x.require(x.form, False)
        if (count := scaling.origin.size) != x.spec.depth:
            raise ValueError(f"it has statistics for {count:,} features, not for {x.spec.depth:,}.")


def scaled(b: Builder, x: Signal, scaling: Scaling) -> Signal:
    origin, unit, start = scaling
    if x.form == "image" and origin.size == x.spec.size > x.spec.depth:  # DL4J took flat rows
        flat = flattened(b, x)
        cells = slice(None) if flat.order is None else flat.order
        y = scaled(b, flat._replace(order=None), Scaling(origin[cells], unit[cells], start))
        return b.add(layers.Reshape(x.spec.shape), y)
    _require_fit(x, scaling)
    y = b.add(layers.Standardize(mean=origin, std=unit), x)
    return b.add(layers.Rescale(1, start), y) if start else y


def restored(b: Builder, y: Signal, scaling: Scaling) -> Signal:
    """Give an output the units that its labels had."""
    _require_fit(y, scaling)
    scale = scaling.unit.astype(np.float64)
    offset, loss = scaling.origin - scaling.start * scale, y.loss
    if (scale == 1).all() and not offset.any():
        return y
    if loss and losses.NAMED[loss]._link:
        note_lost_loss(b, f"{loss} on scaled labels")
        loss = None
    return b.add(layers.Rescale(scale, offset), y)._replace(loss=loss)
