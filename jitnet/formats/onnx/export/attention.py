"""Attention between its projections, and the positions that it relies on."""

import math

import numpy as np

from jitnet import layers
from jitnet.formats.onnx.export.writer import Entries, Value, Writer
from jitnet.layers.sequence.attention import Mixing
from jitnet.layers.sequence.positions import Rotation, speeds_of
from jitnet.runtime import Doubles


def _mixing(writer: Writer, op: Mixing, keys: Value, values: Value) -> None:
    """Every query sees the first key, which is real, so no softmax is over nothing."""
    node, steps, width = writer.node, writer.steps, writer.input_spec.depth // op.heads

    def by_head(x: str, order: list[int]) -> str:
        parted = node("Reshape", x, writer.integers([0, 0, op.heads, width]))
        return node("Transpose", parted, perm=order)

    def see_only(mask: str) -> None:
        writer.x = node("Where", mask, writer.x, writer.constant(-np.inf))

    writer.x = node("MatMul", by_head(writer.x, [0, 2, 1, 3]), by_head(keys.name, [0, 2, 3, 1]))
    writer.apply("Mul", writer.constant(1 / math.sqrt(width)))  # (batch, heads, queries, keys)
    if op.causal:
        places = steps.places(keys.spec)
        see_only(node("LessOrEqual", places, writer.unsqueezed(places, 1)))
    if steps.is_padded(keys.spec):
        see_only(writer.unsqueezed(steps.is_real(keys.spec), 1, 2))
    writer.apply("Softmax", axis=-1)
    writer.apply("MatMul", by_head(steps.masked(values.name, values.spec), [0, 2, 1, 3]))
    writer.apply("Transpose", perm=[0, 2, 1, 3])
    writer.reshape(writer.output_shape)


def _sines(writer: Writer, speeds: Doubles, phases: Doubles | float) -> str:
    """Return sin(place * speed + phase), as (steps, speeds). Far places need float64's angles."""
    places = writer.unsqueezed(writer.cast(writer.steps.places(writer.input_spec), np.float64), 1)
    angles = writer.node("Mul", places, writer.constant(speeds, np.float64))
    angles = writer.node("Add", angles, writer.constant(phases, np.float64))
    return writer.cast(writer.node("Sin", angles), np.float32)


def _positions(writer: Writer, layer: layers.Positions) -> None:
    steps, spec = writer.steps, writer.input_spec
    if not layer.learned:
        waves, is_cosine = np.divmod(np.arange(spec.depth), 2)
        writer.apply("Add", _sines(writer, speeds_of(spec.depth)[waves], is_cosine * np.pi / 2))
        return
    places = steps.places(spec)
    if layer.skips_pad and spec.timeline in steps.padded_ids:
        is_pad = writer.node("Equal", *steps.padded_ids[spec.timeline])
        pads_so_far = writer.node("CumSum", writer.cast(is_pad, np.int64), 1)
        places = writer.node("Where", is_pad, layer.steps, writer.node("Sub", places, pads_so_far))
    if steps.is_padded(spec):  # padding may reach beyond the table
        places = writer.node("Where", steps.is_real(spec), places, 0)
    writer.apply("Add", writer.node("Gather", *writer.weights(layer, layer.params["W"]), places))


def _rotation(writer: Writer, op: Rotation) -> None:
    """(a, b) becomes (a, b) cos + (-b, a) sin, where a and b are the halves of a head."""
    width = writer.input_spec.depth // op.heads
    speeds = op.speeds(width)

    def for_all_heads(first_half: Doubles, phase: float) -> str:
        return writer.unsqueezed(_sines(writer, np.append(first_half, speeds), phase), 1)

    writer.reshape((op.heads, width))
    swapped = writer.node(
        "Gather", writer.x, writer.integers(np.roll(np.arange(width), width // 2)), axis=-1
    )
    writer.apply("Mul", for_all_heads(speeds, np.pi / 2))
    writer.apply("Add", writer.node("Mul", swapped, for_all_heads(-speeds, 0)))
    writer.reshape(writer.output_shape)


LAYERS: Entries = {Mixing: _mixing, layers.Positions: _positions, Rotation: _rotation}
